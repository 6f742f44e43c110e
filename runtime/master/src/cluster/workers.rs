//! The workers, and which of them have failed.
//!
//! A worker is lost when it is silent for too long while others are heard. When all are silent,
//! the master itself was probably down, frozen or cut off. Then none is blamed, and once the first
//! is heard again the rest get time to follow.

use std::collections::BTreeMap;
use std::time::Duration;

use koel_protocol::{Heartbeat, HolderId, Name, Registration, RunnerReport, TopologyId};
use serde::{Deserialize, Serialize};

/// How long workers have to come back after a time in which none was heard.
pub(super) const GRACE: Duration = Duration::from_secs(10);

/// What is stored of a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    pub registration: Registration,
    pub holder: HolderId,
}

pub(super) struct Worker {
    pub enrolment: Enrolment,
    pub heartbeat: Heartbeat,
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
        self.all.insert(
            name,
            Worker { enrolment, heartbeat: Heartbeat::default(), heard: None, deadline },
        );
    }

    /// Says whether it changes the state of any runner.
    pub fn hear(&mut self, name: &Name, heartbeat: Heartbeat) -> bool {
        if !self.is_in_touch() {
            self.all.values_mut().for_each(|worker| worker.deadline = self.now + GRACE);
        }
        let Some(worker) = self.all.get_mut(name) else { return false };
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
