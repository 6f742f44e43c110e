//! The state of a run: open, start, checkpoints, the last barrier, close. It decides, and does no I/O.
//!
//! One barrier is under way at a time: all executors save, the checkpoint is stored, all commit.
//! With a store, a spout is told to end only just ahead of a barrier, in all its executors at once.
//! So in every checkpoint each component has either finished in all its executors or in none, and
//! a resume can deal its state out again.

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
    /// It is time for a checkpoint.
    Due,
    /// Whether the checkpoint is durable. If not, the writer has the reason.
    Stored(bool),
}

pub(super) enum Effect {
    /// To every executor.
    Tell(Command),
    Store(Job),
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
    pub spouts: Vec<Spout>,
    /// Whether barriers save state, as opposed to there being just the last, for the sinks.
    pub storing: bool,
    /// Whether a checkpoint must be stored before any input is read.
    pub checkpoint_first: bool,
    /// Whether the sinks, as they open, commit what the store holds.
    pub uncommitted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// Each number counts the executors that have yet to answer.
    Opening(usize),
    Running,
    Saving(usize),
    Storing,
    Committing(usize),
    Closing,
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
    pub severed: bool,
    pub ending: Ending,
    pub error: Option<RunError>,
    pub started: bool,
    closed: usize,
}

impl Lifecycle {
    pub fn new(run: Outset) -> Self {
        Self {
            phase: Phase::Opening(run.executors),
            savings: Savings::default(),
            due: run.checkpoint_first,
            hurried: false,
            paused: false,
            flowing: false,
            asked: None,
            severed: false,
            ending: Ending::Finished,
            error: None,
            started: false,
            closed: 0,
            run,
        }
    }

    pub fn has_closed(&self) -> bool {
        self.closed == self.run.executors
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
            (Event::Due, _) => self.due = true,
            (Event::Status(Status::WantsCheckpoint), _) => (self.due, self.hurried) = (true, true),
            (Event::Status(Status::Exhausted(id)), _) => {
                let spout = self.run.spouts.iter_mut().find(|spout| spout.id == id);
                spout.expect("only a spout runs out").live -= 1;
            }
            (Event::Opened, Phase::Opening(1)) => self.start(&mut effects),
            (Event::Opened, Phase::Opening(left)) => self.phase = Phase::Opening(left - 1),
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
        if self.started && self.phase != Phase::Closing {
            self.consider_flow(&mut effects);
        }
        if self.phase == Phase::Running {
            self.consider_barrier(&mut effects);
        }
        effects
    }

    fn start(&mut self, effects: &mut Vec<Effect>) {
        (self.phase, self.started) = (Phase::Running, true);
        if self.run.uncommitted {
            effects.push(Effect::Store(Job::NoteCommit));
        }
        for spout in &self.run.spouts {
            let end = spout.ending.map(|ending| Command::End { spout: spout.id, ending });
            effects.extend(end.map(Effect::Tell));
        }
        effects.push(Effect::Tell(Command::Start));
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
        let mut due = mem::take(&mut self.due);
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
mod tests {
    use super::*;

    /// Two spouts of one executor each.
    fn lifecycle(storing: bool) -> Lifecycle {
        let spout = |id: usize| Spout { id, name: format!("s{id}"), live: 1, ending: None };
        let spouts = vec![spout(0), spout(1)];
        let outset =
            Outset { executors: 2, spouts, storing, checkpoint_first: storing, uncommitted: false };
        Lifecycle::new(outset)
    }

    fn after<const N: usize>(lifecycle: &mut Lifecycle, events: [Event; N]) -> String {
        let effects = events.into_iter().flat_map(|event| lifecycle.handle(event));
        let shown = effects.map(|effect| match effect {
            Effect::Tell(Command::End { spout, ending }) => format!("{ending:?}({spout})"),
            Effect::Tell(Command::Flow(flowing)) => if flowing { "Flow" } else { "Hold" }.into(),
            Effect::Tell(command) => format!("{command:?}"),
            Effect::Store(Job::Write { finished, .. }) => format!("Write{finished:?}"),
            Effect::Store(Job::NoteCommit) => "NoteCommit".into(),
            Effect::Rest => "Rest".into(),
        });
        shown.collect::<Vec<_>>().join(" ")
    }

    fn saved(uncommitted: bool, ending: Option<Ending>) -> Event {
        Event::Status(Status::Saved { savings: Savings { parts: Vec::new(), uncommitted }, ending })
    }

    fn exhausted(spout: usize) -> Event {
        Event::Status(Status::Exhausted(spout))
    }

    #[test]
    fn spouts_end_only_ahead_of_a_barrier_and_sinks_commit_only_what_is_stored() {
        let run = &mut lifecycle(true);
        assert_eq!(after(run, [Event::Opened, Event::Opened]), "Start Barrier");
        assert_eq!(after(run, [saved(false, None), saved(false, None)]), "Write{}");
        assert_eq!(after(run, [Event::Stored(true), Event::Committed]), "Commit");
        assert_eq!(after(run, [Event::Committed, Event::Due]), "Rest Flow Barrier");
        assert_eq!(after(run, [saved(true, None), exhausted(0), saved(false, None)]), "Write{}");
        assert_eq!(
            after(run, [Event::Stored(true), Event::Committed, Event::Committed]),
            "Commit NoteCommit Rest Finished(0) Barrier"
        );
        let stop = Event::Asked(Ending::Stopped);
        assert_eq!(after(run, [stop, saved(false, None), saved(false, None)]), "Write{\"s0\"}");
        assert_eq!(
            after(run, [exhausted(1), Event::Stored(true), Event::Committed, Event::Committed]),
            "Commit Rest Stopped(1) Barrier"
        );
        let last = [Ending::Stopped, Ending::Finished].map(|ending| saved(false, Some(ending)));
        assert_eq!(after(run, last), "Write{\"s0\"}");
        assert_eq!(
            after(run, [Event::Stored(true), Event::Committed, Event::Committed]),
            "Commit Rest Close(Stopped)"
        );
    }

    #[test]
    fn with_no_store_the_only_barrier_is_the_last() {
        let run = &mut lifecycle(false);
        assert_eq!(after(run, [Event::Opened, Event::Opened]), "Start Flow");
        assert_eq!(after(run, [exhausted(1), Event::Due]), "Finished(1)");
        assert_eq!(after(run, [exhausted(0), saved(true, None)]), "Finished(0) Barrier");
        assert_eq!(
            after(run, [saved(false, None), Event::Committed, Event::Committed]),
            "Commit Close(Finished)"
        );
    }

    #[test]
    fn spouts_wait_only_when_paused_or_when_a_sink_is_full_and_the_store_is_behind() {
        let run = &mut lifecycle(true);
        let stored = || [Event::Stored(true), Event::Committed, Event::Committed];
        after(run, [Event::Opened, Event::Opened, saved(false, None), saved(false, None)]);
        assert_eq!(after(run, stored()), "Commit Rest Flow");
        let full = || Event::Status(Status::WantsCheckpoint);
        assert_eq!(after(run, [full(), saved(false, None), saved(false, None)]), "Barrier Write{}");
        assert_eq!(after(run, [Event::Due, full()]), "Hold");
        assert_eq!(after(run, stored()), "Commit Rest Flow Barrier");
        assert_eq!(after(run, [true, true, false].map(Event::Paused)), "Hold Flow");
    }

    #[test]
    fn a_failure_before_the_store_answers_commits_nothing() {
        let run = &mut lifecycle(true);
        after(run, [Event::Opened, Event::Opened, saved(true, None), saved(true, None)]);
        assert_eq!(after(run, [Event::Lost, Event::Stored(true), Event::Due]), "Close(Failed)");
    }

    #[test]
    fn a_failure_while_opening_starts_nothing() {
        let events = [Event::Opened, Event::Lost, Event::Opened];
        assert_eq!(after(&mut lifecycle(true), events), "Close(Failed)");
    }
}
