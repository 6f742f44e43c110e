//! The workers, and which of them have failed.
//!
//! A worker is lost when it is silent for too long while others are heard. When all are silent,
//! the master itself was probably down, frozen or cut off. Then none is blamed, and once the first
//! is heard again the rest get time to follow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use koel_balancer::Amounts;
use koel_protocol::{
    Code, Heartbeat, HolderId, Name, Registration, Resources, RunnerReport, TopologyId,
};
use serde::{Deserialize, Serialize};

/// How long workers have to come back after a time in which none was heard.
pub(super) const GRACE: Duration = Duration::from_secs(10);

/// About how long what a worker has available is averaged over.
const MEMORY: Duration = Duration::from_secs(2);

/// The balancer counts in MB.
pub(super) const MB: f64 = 1e6;

pub(super) fn amounts(Resources { cpu, memory, disk, network }: Resources) -> Amounts {
    [cpu, memory as f64 / MB, disk as f64 / MB, network as f64 / MB]
}

/// What is stored of a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub registration: Registration,
    pub holder: HolderId,
    /// Whether it is to have no executors.
    pub drained: bool,
}

pub(super) struct Worker {
    pub enrolment: Enrolment,
    pub heartbeat: Heartbeat,
    /// What its runners could have, as a mean over the last few seconds.
    pub available: Amounts,
    heard: Option<Duration>,
    deadline: Duration,
}

pub(super) struct Workers {
    pub all: BTreeMap<Name, Worker>,
    timeout: Duration,
    /// The time of the event that is being handled, and of the last heartbeat from anyone.
    pub now: Duration,
    last_heard: Option<Duration>,
}

impl Workers {
    pub fn new(timeout: Duration, now: Duration) -> Self {
        Self { all: BTreeMap::new(), timeout, now, last_heard: None }
    }

    /// Adds or replaces a worker, which is not up until it is heard.
    pub fn enrol(&mut self, enrolment: Enrolment) {
        let name = enrolment.registration.name.clone();
        // One that keeps connecting and never reports must not put its deadline off for ever.
        let deadline = self.all.get(&name).map_or(self.now + GRACE, |known| known.deadline);
        let (available, heartbeat) =
            (amounts(enrolment.registration.capacity), Heartbeat::default());
        self.all.insert(name, Worker { enrolment, heartbeat, available, heard: None, deadline });
    }

    /// Says whether it changes the state of any runner.
    pub fn hear(&mut self, name: &Name, heartbeat: Heartbeat) -> bool {
        if !self.is_in_touch() {
            self.all.values_mut().for_each(|worker| worker.deadline = self.now + GRACE);
        }
        let Some(worker) = self.all.get_mut(name) else { return false };
        // Until it has measured, it reports nothing.
        if heartbeat.available.cpu > 0.0 {
            let since = worker.heard.map_or(MEMORY, |time| self.now.saturating_sub(time));
            let weight = since.div_duration_f64(MEMORY).min(1.0);
            for (mean, latest) in worker.available.iter_mut().zip(amounts(heartbeat.available)) {
                *mean += (latest - *mean) * weight;
            }
        }
        (worker.heard, worker.deadline, self.last_heard) =
            (Some(self.now), self.now + self.timeout, Some(self.now));
        let earlier = std::mem::replace(&mut worker.heartbeat, heartbeat);
        let states = earlier.runners.iter().map(|runner| &runner.state);
        states.ne(worker.heartbeat.runners.iter().map(|runner| &runner.state))
    }

    /// Its connection has ended. It is not lost until its time is up, as it may call again.
    pub fn hang_up(&mut self, name: &Name) {
        self.all.get_mut(name).into_iter().for_each(|worker| worker.heard = None);
    }

    fn is_in_touch(&self) -> bool {
        self.last_heard.is_some_and(|time| self.now < time + self.timeout / 2)
    }

    pub fn is_up(&self, name: &Name) -> bool {
        let heard = self.all.get(name).and_then(|worker| worker.heard);
        heard.is_some_and(|time| self.now <= time + self.timeout)
    }

    /// The workers that are up, and are not only brokers.
    pub fn takers(&self) -> impl Iterator<Item = (&Name, &Worker)> {
        self.all
            .iter()
            .filter(|(name, it)| self.is_up(name) && !it.enrolment.registration.broker_only)
    }

    /// Whether it may be given executors that need these labels.
    pub fn suits(&self, name: &Name, code: &Code, labels: &BTreeSet<String>) -> bool {
        self.all.get(name).is_some_and(
            |Worker { enrolment: Enrolment { registration, drained, .. }, .. }| {
                let has = |label: &String| {
                    label.parse().is_ok_and(|it| registration.labels.contains::<Name>(&it))
                };
                !drained
                    && !registration.broker_only
                    && registration.architecture == code.architecture
                    && labels.iter().all(has)
            },
        )
    }

    /// The workers that can be given such executors now.
    pub fn usable(&self, code: &Code, labels: &BTreeSet<String>) -> impl Iterator<Item = &Name> {
        self.all.keys().filter(|name| self.is_up(name) && self.suits(name, code, labels))
    }

    /// Whether its executors should go elsewhere.
    pub fn is_lost(&self, name: &Name) -> bool {
        self.all.get(name).is_none_or(|worker| self.now > worker.deadline && self.is_in_touch())
    }

    /// Whether there is no point in waiting for it to finish something.
    pub fn is_gone(&self, name: &Name) -> bool {
        self.is_lost(name) || self.now > self.all[name].deadline + GRACE
    }

    pub fn report(&self, name: &Name, topology: TopologyId, seat: u64) -> Option<&RunnerReport> {
        let runners = &self.all.get(name)?.heartbeat.runners;
        runners.iter().find(|runner| (runner.topology, runner.seat) == (topology, seat))
    }
}
