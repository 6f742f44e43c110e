//! The state of a run: open, start, checkpoints, the last barrier, close. It decides, and does no I/O.
//!
//! One barrier is under way at a time: all executors save, the checkpoint is stored, all commit.
//! With a store, a spout is told to end only just ahead of a barrier, in all its executors at once.
//! So in every checkpoint each component has either finished in all its executors or in none, and
//! a resume can deal its state out again.
//!
//! Between two checkpoints an attempt may yield to a move. That begins with one barrier of its own,
//! at which the executors switch and save nothing.

use std::mem;

use serde::{Deserialize, Serialize};

use crate::checkpoint::Job;
use crate::component::Ending;
use crate::executor::{Command, Savings, Status};
use crate::run::RunError;

/// What the coordinator hears.
#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    Opened,
    Status(Status),
    Committed,
    Closed,
    /// An executor's actor died without closing.
    Lost,
    /// The user wants this ending.
    Asked(Ending),
    /// Whether the user wants the spouts to wait.
    Paused(bool),
    /// Another runner could not use the store, for this reason.
    StoreFailed(String),
    /// The attempt has lost touch with another runner.
    Severed,
    /// Whether a move is waiting to take over.
    Yield(bool),
    /// It is time for a checkpoint.
    Due,
    /// Whether the checkpoint is durable. If not, the writer has the reason.
    Stored(bool),
}

pub(super) enum Effect {
    /// To every executor.
    Tell(Command),
    Store(Job),
    /// All executors are at work.
    Started,
    /// The checkpoint is complete, and the next is to be scheduled.
    Rest,
}

/// One spout, in all its executors.
pub(crate) struct Spout {
    /// Its number in the plan.
    pub id: usize,
    pub name: String,
    /// How many of its executors have not run out.
    pub live: usize,
    pub ending: Option<Ending>,
}

/// What a run starts from.
pub(crate) struct Outset {
    pub executors: usize,
    /// In a move, how many of them arrive, and how many others leave.
    pub moving: Option<(usize, usize)>,
    pub spouts: Vec<Spout>,
    /// Whether barriers save state, as opposed to there being just the last, for the sinks.
    pub storing: bool,
    /// Whether a checkpoint must be stored before any input is read.
    pub checkpoint_first: bool,
    /// Whether the sinks, as they open, commit what the store holds.
    pub uncommitted: bool,
}

impl Outset {
    fn everyone(&self) -> usize {
        self.executors + self.moving.map_or(0, |(_, leaving)| leaving)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// Each number counts the executors that have yet to answer.
    Opening(usize),
    Copying(usize),
    Switching(usize),
    Running,
    Saving(usize),
    Storing,
    Committing(usize),
    Closing,
    Yielded,
}

pub(super) struct Lifecycle {
    run: Outset,
    phase: Phase,
    savings: Savings,
    due: bool,
    /// Whether a sink has asked for the next checkpoint because it holds so much.
    hurried: bool,
    paused: bool,
    /// What the spouts were last told.
    flowing: bool,
    asked: Option<Ending>,
    yielding: bool,
    has_stored: bool,
    pub severed: bool,
    pub ending: Ending,
    pub error: Option<RunError>,
    pub started: bool,
    closed: usize,
}

impl Lifecycle {
    pub fn new(run: Outset) -> Self {
        Self {
            phase: Phase::Opening(run.everyone()),
            savings: Savings::default(),
            due: run.checkpoint_first,
            hurried: false,
            paused: false,
            flowing: false,
            asked: None,
            yielding: false,
            has_stored: false,
            severed: false,
            ending: Ending::Finished,
            error: None,
            started: false,
            closed: 0,
            run,
        }
    }

    pub fn has_closed(&self) -> bool {
        self.closed == self.run.everyone()
    }

    pub fn has_yielded(&self) -> bool {
        self.phase == Phase::Yielded
    }

    /// How many executors the barrier has yet to pass.
    pub fn unsaved(&self) -> usize {
        if let Phase::Saving(left) = self.phase { left } else { 0 }
    }

    /// Takes in an event, and returns what follows from it.
    pub fn handle(&mut self, event: Event) -> Vec<Effect> {
        let mut effects = Vec::new();
        match (event, self.phase) {
            (Event::Closed, _) => self.closed += 1,
            (Event::Lost, _) => {
                self.closed += 1;
                self.fail(RunError::Lost, &mut effects);
            }
            (Event::Status(Status::Failed(fault)), _) => {
                self.fail(RunError::Failed(fault), &mut effects)
            }
            (Event::Asked(Ending::Failed), _) => self.fail(RunError::Aborted, &mut effects),
            (Event::Stored(false), _) => self.fail(RunError::Lost, &mut effects),
            (Event::Asked(ending), _) => _ = self.asked.get_or_insert(ending),
            (Event::StoreFailed(reason), _) => {
                self.fail(RunError::Store(anyhow::Error::msg(reason)), &mut effects)
            }
            (Event::Severed, _) => {
                self.severed = true;
                self.fail(RunError::Severed, &mut effects);
            }
            (Event::Paused(paused), _) => self.paused = paused,
            (Event::Yield(yielding), _) => self.yielding = yielding,
            (Event::Due, _) => self.due = true,
            (Event::Status(Status::WantsCheckpoint), _) => (self.due, self.hurried) = (true, true),
            (Event::Status(Status::Exhausted(id)), _) => {
                let spout = self.run.spouts.iter_mut().find(|spout| spout.id == id);
                spout.expect("only a spout runs out").live -= 1;
            }
            (Event::Opened, Phase::Opening(1)) => self.start(&mut effects),
            (Event::Opened, Phase::Opening(left)) => self.phase = Phase::Opening(left - 1),
            (Event::Status(Status::Copied), Phase::Copying(left)) => {
                self.copy(left - 1, &mut effects)
            }
            (Event::Status(Status::Switched), Phase::Switching(left)) => {
                self.switch(left - 1, &mut effects)
            }
            (Event::Status(Status::Saved { savings, ending }), Phase::Saving(left)) => {
                self.savings.parts.extend(savings.parts);
                self.savings.uncommitted |= savings.uncommitted;
                self.ending = self.ending.max(ending.unwrap_or(self.ending));
                self.phase = Phase::Saving(left - 1);
                if left == 1 {
                    self.store(&mut effects);
                }
            }
            (Event::Stored(true), Phase::Storing) => self.commit(&mut effects),
            (Event::Committed, Phase::Committing(1)) => self.complete(&mut effects),
            (Event::Committed, Phase::Committing(left)) => self.phase = Phase::Committing(left - 1),
            (_, phase) => assert_eq!(phase, Phase::Closing, "an answer came out of turn"),
        }
        if !matches!(self.phase, Phase::Opening(_) | Phase::Closing) {
            self.consider_flow(&mut effects);
        }
        if self.phase == Phase::Running {
            self.consider_barrier(&mut effects);
        }
        effects
    }

    fn start(&mut self, effects: &mut Vec<Effect>) {
        if self.run.uncommitted {
            effects.push(Effect::Store(Job::NoteCommit));
        }
        for spout in &self.run.spouts {
            let end = spout.ending.map(|ending| Command::End { spout: spout.id, ending });
            effects.extend(end.map(Effect::Tell));
        }
        effects.push(Effect::Tell(Command::Start));
        let Some((arriving, _)) = self.run.moving else { return self.switch(0, effects) };
        self.flowing = !self.paused;
        effects.push(Effect::Tell(Command::Flow(self.flowing)));
        self.copy(arriving, effects);
    }

    /// So many executors that arrive have yet to get their copies.
    fn copy(&mut self, left: usize, effects: &mut Vec<Effect>) {
        self.phase = Phase::Copying(left);
        if left == 0 {
            effects.push(Effect::Tell(Command::Switch));
            self.phase = Phase::Switching(self.run.everyone());
        }
    }

    fn switch(&mut self, left: usize, effects: &mut Vec<Effect>) {
        self.phase = Phase::Switching(left);
        if left == 0 {
            (self.phase, self.started) = (Phase::Running, true);
            effects.push(Effect::Started);
        }
    }

    /// Spouts go on while the store is slow or out of reach, until a sink has all that it can hold.
    fn consider_flow(&mut self, effects: &mut Vec<Effect>) {
        let backlogged = self.hurried && self.phase != Phase::Running;
        let held = self.run.checkpoint_first || self.paused || backlogged;
        let flowing = !held && (self.flowing || self.asked.is_none());
        if mem::replace(&mut self.flowing, flowing) != flowing {
            effects.push(Effect::Tell(Command::Flow(flowing)));
        }
    }

    fn consider_barrier(&mut self, effects: &mut Vec<Effect>) {
        // The checkpoint must know all components, and commits must not wait for move after move.
        // Those that left in the last move would be counted by the next if they closed later.
        let have_left = self.closed + self.run.executors >= self.run.everyone();
        if self.yielding && self.has_stored && have_left && self.asked.is_none() {
            self.phase = Phase::Yielded;
            return;
        }
        let mut due = mem::take(&mut self.due) || (self.yielding && !self.has_stored);
        self.hurried = false;
        for spout in self.run.spouts.iter_mut().filter(|spout| spout.ending.is_none()) {
            // Asking comes first, because Ctrl-C also ends what feeds a pipe.
            spout.ending = self.asked.or((spout.live == 0).then_some(Ending::Finished));
            if let Some(ending) = spout.ending {
                effects.push(Effect::Tell(Command::End { spout: spout.id, ending }));
                due = true;
            }
        }
        if (due && self.run.storing) || self.is_last() {
            self.phase = Phase::Saving(self.run.executors);
            effects.push(Effect::Tell(Command::Barrier));
        }
    }

    fn is_last(&self) -> bool {
        self.run.spouts.iter().all(|spout| spout.ending.is_some())
    }

    fn store(&mut self, effects: &mut Vec<Effect>) {
        if !self.run.storing {
            return self.commit(effects);
        }
        let finished =
            self.run.spouts.iter().filter(|spout| spout.ending == Some(Ending::Finished));
        effects.push(Effect::Store(Job::Write {
            parts: mem::take(&mut self.savings.parts),
            finished: finished.map(|spout| spout.name.clone()).collect(),
            uncommitted: self.savings.uncommitted,
        }));
        self.phase = Phase::Storing;
    }

    fn commit(&mut self, effects: &mut Vec<Effect>) {
        self.phase = Phase::Committing(self.run.executors);
        effects.push(Effect::Tell(Command::Commit));
    }

    fn complete(&mut self, effects: &mut Vec<Effect>) {
        if self.run.storing {
            if mem::take(&mut self.savings.uncommitted) {
                effects.push(Effect::Store(Job::NoteCommit));
            }
            effects.push(Effect::Rest);
            self.has_stored = true;
        }
        if self.is_last() {
            self.phase = Phase::Closing;
            return effects.push(Effect::Tell(Command::Close(self.ending)));
        }
        (self.phase, self.run.checkpoint_first) = (Phase::Running, false);
    }

    /// The first failure is the one reported. Later ones tend to follow from it.
    fn fail(&mut self, error: RunError, effects: &mut Vec<Effect>) {
        if self.error.is_none() {
            (self.error, self.phase) = (Some(error), Phase::Closing);
            effects.push(Effect::Tell(Command::Close(Ending::Failed)));
        }
    }
}

#[cfg(test)]
mod tests;
