//! Makes attempts at a run until one ends well or there is no point in another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::restarts::Restarts;
use super::threads::Threads;
use super::{Control, Restored, RunError};
use crate::component::Ending;
use crate::coordinator::Conclusion;
use crate::fault::Outlook;
use crate::layout::Chain;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::team::Cluster;

pub(super) struct Supervisor {
    pub plan: Arc<Plan>,
    pub chains: Vec<Chain>,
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
        self.plan.components.iter().for_each(|component| component.lasting.clear());
        stopped.map_err(RunError::System).and(outcome)
    }

    fn persist(&self, threads: &mut Threads) -> Result<Ending, RunError> {
        let metrics = &self.plan.metrics;
        let (mut restarts, mut dropped, mut has_run) = (Restarts::default(), Vec::new(), false);
        loop {
            let attempt = Attempt::gather(self, threads).ok_or(RunError::Aborted)?;
            if let Some(team) = attempt.team.clone().filter(|team| team.here() > 0) {
                attempt.follow(team).map_err(|_| RunError::Severed)?;
                continue;
            }
            has_run |= attempt.team.as_ref().is_some_and(|team| team.has_run());
            let (restored, stored) =
                Restored::load(&self.plan, &self.chains, &self.settings, &dropped)?;
            if restarts.failures == 0 && dropped.is_empty() {
                self.say_if_resuming(!restored.storing, !stored.components.is_empty());
            }
            let Conclusion { outcome, started, closed, .. } = attempt.lead(restored, stored)?;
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
