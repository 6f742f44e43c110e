//! The life of one topology: what users ask of it, and how it ends and starts again.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use koel_protocol::{
    Action, Assignment, Change, Code, Direction, EventView, Figures, Name, Outcome, Progress,
    Refusal, RunnerState, TopologyId, Wish,
};
use serde::{Deserialize, Serialize};

use super::rates::Rates;
use super::seating::{Hall, Seating};
use super::workers::Workers;

/// How long a topology may take over its last checkpoint. After that it stops at the one before.
const STOP: Duration = Duration::from_secs(60);
const KILLED: &str = "the topology was killed first";
const EVENTS_KEPT: usize = 20;
/// The most characters of a message that are kept.
const LONGEST_TEXT: usize = 4000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    Active,
    /// It is taking a last checkpoint, since this time.
    Stopping(Duration),
    /// Its runners are exiting, and their last output is on its way.
    Closing(Outcome),
    Ended(Outcome),
}

/// What an update goes back to, until the new code has taken a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fallback {
    code: Code,
    has_run: bool,
    /// How it had ended, if it was not running.
    ended: Option<Outcome>,
}

/// All of it but the rates is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topology {
    pub id: TopologyId,
    pub name: Name,
    pub(super) code: Code,
    pub(super) phase: Phase,
    pub(super) paused: bool,
    /// Whether it was submitted by someone who reads all its output.
    pub(super) awaited: bool,
    pub(super) has_run: bool,
    /// The code to start once it has stopped.
    pub(super) next: Option<Code>,
    pub(super) fallback: Option<Fallback>,
    pub(super) update_error: Option<String>,
    pub(super) seating: Seating,
    /// Its runners' last figures, once it has ended.
    pub(super) figures: Figures,
    pub(super) events: VecDeque<EventView>,
    #[serde(skip)]
    pub(super) rates: Rates,
}

impl Topology {
    pub(super) fn new(id: TopologyId, name: Name, code: Code, awaited: bool) -> Self {
        let (paused, has_run, next, fallback, update_error, seating, figures, events, rates) =
            Default::default();
        let phase = Phase::Active;
        Self {
            id,
            name,
            code,
            phase,
            paused,
            awaited,
            has_run,
            next,
            fallback,
            update_error,
            seating,
            figures,
            events,
            rates,
        }
    }

    pub(super) fn note(&mut self, now: Duration, text: impl Into<String>) {
        let text: String = text.into().chars().take(LONGEST_TEXT).collect();
        tracing::info!("{}: {text}", self.name);
        self.events.drain(..(self.events.len() + 1).saturating_sub(EVENTS_KEPT));
        self.events.push_back(EventView { time: now.as_secs(), text });
    }

    /// The files that it may yet need.
    pub(super) fn codes(&self) -> impl Iterator<Item = &Code> {
        [&self.code].into_iter().chain(&self.next).chain(self.fallback.as_ref().map(|it| &it.code))
    }

    pub(super) fn is_updating(&self) -> bool {
        self.next.is_some() || self.fallback.is_some()
    }

    /// Does what a user asks, or says why not. Removing is left to the caller.
    pub(super) fn act(&mut self, action: Action, workers: &Workers) -> Result<(), Refusal> {
        let now = workers.now;
        let refuse = |why: &str| Err(Refusal::Invalid(format!("`{}` {why}", self.name)));
        match (action, &self.phase) {
            (Action::Kill { .. }, Phase::Ended(_)) | (Action::Remove, Phase::Ended(_)) => {}
            (Action::Remove, _) => return refuse("has not stopped: `koel kill` stops it"),
            (Action::Kill { now: at_once }, phase) => {
                match phase {
                    Phase::Closing(_) => {}
                    _ if at_once => self.phase = Phase::Closing(Outcome::Stopped),
                    Phase::Active => self.phase = Phase::Stopping(now),
                    _ => {}
                }
                if self.next.take().is_some() {
                    self.update_error = Some(KILLED.into());
                }
                self.fallback
                    .iter_mut()
                    .for_each(|fallback| fallback.ended = Some(Outcome::Stopped));
                self.note(now, "told to stop");
            }
            (_, Phase::Ended(Outcome::Finished)) => {
                return refuse(
                    "has finished: to run it again, `koel remove` it and submit it anew",
                );
            }
            (_, Phase::Stopping(_) | Phase::Closing(_)) => {
                return refuse("is stopping: try again when it has");
            }
            (Action::Deactivate, Phase::Ended(_)) => return refuse("is not running"),
            (Action::Rebalance(_), _)
                if !self.progress(workers).is_some_and(|(it, _)| it.running)
                    && !self.seating.moves.is_busy() =>
            {
                return refuse("is not running");
            }
            (Action::Rebalance(_), _) if self.seating.moves.is_busy() => {
                return Err(Refusal::Later(format!(
                    "`{}` is moving: try again when it has",
                    self.name
                )));
            }
            (Action::Rebalance(wish), _) => {
                let asked = self.seating.rebalance(wish, &self.code, workers);
                asked.map_err(|why| Refusal::Invalid(format!("`{}` {why}", self.name)))?;
            }
            (action @ (Action::Activate | Action::Deactivate), _) => {
                (self.phase, self.paused) = (Phase::Active, matches!(action, Action::Deactivate));
                self.note(now, if self.paused { "deactivated" } else { "activated" });
            }
            (Action::Update(_), _) if self.is_updating() => {
                return refuse("is being updated: wait, or `koel kill` it");
            }
            (Action::Update(change), phase) => {
                let code = self.changed(*change);
                super::code::check(&code)?;
                match phase.clone() {
                    Phase::Ended(outcome) => self.switch(code, Some(outcome)),
                    _ => (self.next, self.phase) = (Some(code), Phase::Stopping(now)),
                }
                self.update_error = None;
                self.note(now, "updating");
            }
        }
        Ok(())
    }

    fn changed(&self, Change { mut code, keeps_arguments }: Change) -> Code {
        let old = self.code.clone();
        let kept = Vec::from_iter(
            old.files.into_iter().filter(|old| code.files.iter().all(|new| new.name != old.name)),
        );
        code.files.extend(kept);
        Code {
            arguments: if keeps_arguments { old.arguments } else { code.arguments },
            secrets: old.secrets.into_iter().chain(code.secrets).collect(),
            memory: code.memory.or(old.memory),
            parallelism: code.parallelism.or(old.parallelism),
            ..code
        }
    }

    fn switch(&mut self, code: Code, ended: Option<Outcome>) {
        let (code, has_run) = (mem::replace(&mut self.code, code), mem::take(&mut self.has_run));
        self.paused &= ended.is_none();
        (self.fallback, self.phase) = (Some(Fallback { code, has_run, ended }), Phase::Active);
    }

    /// How far the coordinating runner has got with the current epoch, and its figures.
    pub(super) fn progress<'a>(&self, workers: &'a Workers) -> Option<(&'a Progress, &'a Figures)> {
        let roster = self.seating.roster.as_ref()?;
        let report = self.seating.reports(self.id, workers).next()?.1?;
        match &report.state {
            RunnerState::Ready { runner, progress, .. }
                if (*runner, progress.epoch) == (roster.members[0].runner, roster.epoch) =>
            {
                Some((progress, &report.figures))
            }
            _ => None,
        }
    }

    /// Takes one step that follows from what the workers have said, and says whether there was one.
    pub(super) fn advance(&mut self, hall: &Hall<'_>) -> bool {
        let (workers, now) = (hall.workers, hall.workers.now);
        let mut reports = self.seating.reports(self.id, workers);
        match self.phase.clone() {
            Phase::Ended(_) => return false,
            Phase::Closing(outcome) => {
                let has_exited = |state: &RunnerState| {
                    matches!(state, RunnerState::Exited | RunnerState::Failed(_))
                };
                if !reports.all(|(worker, report)| {
                    workers.is_gone(worker) || report.is_some_and(|it| has_exited(&it.state))
                }) {
                    return false;
                }
                drop(reports);
                self.figures = self.seating.figures(self.id, workers);
                self.end(outcome, now);
            }
            Phase::Active | Phase::Stopping(_) => {
                let failure = reports.find_map(|(worker, report)| match &report?.state {
                    RunnerState::Failed(why) if !self.seating.is_guest(worker) => {
                        Some(Outcome::Failed(format!("on worker `{worker}`, {why}")))
                    }
                    _ => None,
                });
                drop(reports);
                let (progress, figures) = self.progress(workers).unzip();
                let has_saved = figures.is_some_and(|figures| figures.checkpoints > 0);
                if !self.has_run && (has_saved || progress.is_some_and(|progress| progress.running))
                {
                    self.has_run = true;
                    self.note(now, "running");
                } else if has_saved && self.fallback.take().is_some() {
                    self.note(now, "updated");
                } else if let Some(outcome) = progress.and_then(|it| it.outcome.clone()).or(failure)
                {
                    self.phase = Phase::Closing(outcome);
                } else if self.phase == Phase::Active
                    && self.seating.moves.must_restart
                    && !self.is_updating()
                {
                    (self.next, self.phase) = (Some(self.code.clone()), Phase::Stopping(now));
                    self.note(now, "restarting from a checkpoint, in place of the move");
                } else if self.cannot_save(workers) {
                    self.phase = Phase::Closing(Outcome::Stopped);
                    self.note(now, "stopping without a last checkpoint");
                } else {
                    return self.seat(hall);
                }
            }
        }
        true
    }

    /// Takes in what its runners have last said that they use.
    pub(super) fn measure(&mut self, workers: &Workers) {
        let Seating { layout, roster, .. } = &self.seating;
        let Some((shape, roster)) = layout.shape.as_ref().zip(roster.as_ref()) else { return };
        let hosts = layout.workers();
        let runners =
            self.seating.reports(self.id, workers).filter(|(worker, _)| hosts.contains(worker));
        let runners =
            Vec::from_iter(runners.filter_map(|(worker, report)| Some((worker, report?))));
        self.rates.update(roster.epoch, shape, &runners);
    }

    fn cannot_save(&self, workers: &Workers) -> bool {
        let Phase::Stopping(since) = self.phase else { return false };
        self.seating.roster.is_none()
            || !self.has_run
            || workers.now > since + STOP
            || self.seating.reports(self.id, workers).all(|(worker, _)| workers.is_gone(worker))
    }

    fn seat(&mut self, hall: &Hall<'_>) -> bool {
        match self.seating.advance(self.id, &self.code, self.has_run, hall) {
            Ok(None) => return false,
            Ok(Some(news)) => news.into_iter().for_each(|text| self.note(hall.workers.now, text)),
            Err(why) => self.phase = Phase::Closing(Outcome::Failed(why)),
        }
        true
    }

    fn end(&mut self, outcome: Outcome, now: Duration) {
        self.seating.clear();
        self.rates = Rates::default();
        self.note(
            now,
            match &outcome {
                Outcome::Finished => "finished".into(),
                Outcome::Stopped => "stopped".into(),
                Outcome::Failed(why) => format!("failed: {why}"),
            },
        );
        match (outcome, self.next.take(), self.fallback.take()) {
            (Outcome::Finished, next, _) => {
                self.update_error = next.map(|_| "the topology finished first".into());
                (self.phase, self.has_run) = (Phase::Ended(Outcome::Finished), true);
            }
            (_, Some(next), _) => self.switch(next, None),
            (outcome, None, Some(Fallback { code, has_run, ended })) => {
                let why = if let Outcome::Failed(why) = outcome { why } else { KILLED.into() };
                (self.code, self.has_run, self.update_error) = (code, has_run, Some(why));
                self.phase = ended.map_or(Phase::Active, Phase::Ended);
                self.note(now, "going back to the code before the update");
            }
            (outcome, None, None) => self.phase = Phase::Ended(outcome),
        }
    }

    pub(super) fn assignments(&self) -> impl Iterator<Item = (&Name, Assignment)> {
        let wish = match &self.phase {
            Phase::Active if self.paused => Wish::Pause,
            Phase::Active => Wish::Run,
            Phase::Stopping(_) => Wish::Stop,
            Phase::Closing(outcome) | Phase::Ended(outcome) => {
                Wish::Exit { failed: matches!(outcome, Outcome::Failed(_)) }
            }
        };
        let moving = self.seating.moves.current.as_ref();
        let direction = Direction {
            roster: self.seating.roster.clone(),
            next: moving.and_then(|it| it.roster.clone()),
            wish,
            scale: moving.map_or(&self.seating.layout, |it| &it.layout).scale.clone(),
        };
        self.seating.seats.iter().map(move |seat| {
            let assignment = Assignment {
                topology: self.id,
                name: self.name.clone(),
                seat: seat.number,
                code: self.code.clone(),
                parallelism: self.seating.parallelism,
                has_run: self.has_run,
                direction: direction.clone(),
            };
            (&seat.worker, assignment)
        })
    }
}
