//! Makes attempts at a run until one ends well or there is no point in another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attempt::{Attempt, Succession};
use super::crew::Crew;
use super::restarts::Restarts;
use super::threads::Threads;
use super::{Control, Restored, RunError};
use crate::component::Ending;
use crate::context::Shared;
use crate::coordinator::Conclusion;
use crate::fault::Outlook;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::team::Cluster;

pub(super) struct Supervisor {
    pub plan: Arc<Plan>,
    pub settings: Arc<Settings>,
    pub control: Control,
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl Supervisor {
    /// An actix system takes over the calling thread.
    pub fn run(self) -> Result<Ending, RunError> {
        let mut threads = Threads::new();
        let outcome = loop {
            match (self.persist(&mut threads), &self.cluster) {
                (outcome @ Err(RunError::Aborted | RunError::Severed), _) | (outcome, None) => {
                    break outcome;
                }
                // The master may have formed a new team before it hears of this.
                (outcome, Some(cluster)) => cluster.conclude(outcome),
            }
        };
        let stopped = threads.stop();
        for component in &self.plan.components {
            [&component.shared, &component.agreed, &component.lasting]
                .into_iter()
                .for_each(Shared::clear);
        }
        stopped.map_err(RunError::System).and(outcome)
    }

    fn persist(&self, threads: &mut Threads) -> Result<Ending, RunError> {
        let metrics = &self.plan.metrics;
        let (mut restarts, mut dropped, mut has_run) = (Restarts::default(), Vec::new(), false);
        let mut succession = None;
        loop {
            if threads.stuck {
                return Err(RunError::Severed);
            }
            let (crew, earlier) = match succession.take() {
                Some(Succession { next, earlier }) => (next, Some(earlier)),
                None => (Crew::gather(self.cluster.as_deref()).ok_or(RunError::Aborted)?, None),
            };
            let mut attempt = Attempt::new(self, threads, crew, earlier)?;
            if let Some(team) = attempt.crew.team.clone().filter(|_| !attempt.crew.leads()) {
                match attempt.follow(team) {
                    Ok(next) => succession = next.map(|next| attempt.hand_over(next)),
                    Err(RunError::Severed) => {}
                    Err(_) => return Err(RunError::Severed),
                }
                continue;
            }
            has_run |= attempt.crew.team.as_ref().is_some_and(|team| team.has_run());
            let led = attempt.take_over().and_then(|()| {
                let (restored, stored) =
                    Restored::load(&self.plan, &attempt.spots.chains, &self.settings, &dropped)?;
                if restarts.failures == 0 && dropped.is_empty() && !attempt.is_move() {
                    self.say_if_resuming(!restored.storing, !stored.components.is_empty());
                }
                attempt.lead(restored, stored)
            });
            // What goes wrong on the way is the move's fault, and the executors start again where they were.
            let (Conclusion { outcome, started, closed, .. }, next) = match led {
                Ok((Conclusion { outcome: Err(error), started: false, closed: true, .. }, _))
                | Err(error)
                    if attempt.is_move() && !matches!(error, RunError::Aborted) =>
                {
                    if !matches!(error, RunError::Severed) {
                        attempt.crew.excuse = Some(error.to_string());
                    }
                    continue;
                }
                Ok((Conclusion { started: false, closed: false, .. }, _)) if attempt.is_move() => {
                    return Err(RunError::Severed);
                }
                led => led?,
            };
            attempt.crew.excuse = None;
            if let Some(next) = next {
                (has_run, succession) = (true, Some(attempt.hand_over(next)));
                continue;
            }
            drop(attempt);
            has_run |= started;
            if started {
                dropped.clear();
            }
            // An executor that is stuck might still write, so no other may take its place.
            let fault = match outcome {
                Err(RunError::Severed) if closed => continue,
                Err(RunError::Failed(fault)) if closed && self.settings.store.is_some() => fault,
                outcome => return outcome,
            };
            let name = &fault.component;
            if fault.outlook == Outlook::DropState
                && self.settings.drop_state.contains(name)
                && !dropped.contains(name)
            {
                tracing::warn!("dropping the state of `{name}`: {:#}", fault.cause);
                dropped.push(name.clone());
                continue;
            }
            // What cannot open the first time is set up wrongly, and the user is still watching.
            if fault.outlook != Outlook::Restart || !has_run {
                return Err(RunError::Failed(fault));
            }
            let retries = self.plan.find(name).expect("a fault has a component").retries;
            let wait = restarts.after(&fault, retries, metrics.checkpoints(), Instant::now());
            let Some(wait) = wait.filter(|_| !self.control.is_asked_within(Duration::ZERO)) else {
                return Err(RunError::Failed(fault.after(restarts.failures)));
            };
            tracing::warn!("{fault}; restarting from the last checkpoint in {wait:?}");
            if self.control.is_asked_within(wait) {
                return Err(RunError::Failed(fault.after(restarts.failures)));
            }
            metrics.restarts.increment();
        }
    }

    fn say_if_resuming(&self, finished: bool, resuming: bool) {
        match self.settings.store.as_ref().map(|store| store.place()) {
            Some(place) if finished => tracing::info!("the run in {place} has already finished"),
            Some(place) if resuming => tracing::info!("resuming from the checkpoint in {place}"),
            _ => {}
        }
    }
}
