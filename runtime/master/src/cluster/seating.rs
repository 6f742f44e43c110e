//! Which workers a topology is on, and which runners make up its epoch.
//!
//! One runner is started first, to learn the topology's shape. Then the executors are placed, and
//! the other runners started. When all are ready they are a roster. An executor moves only when its
//! worker is lost.

use std::collections::{BTreeMap, BTreeSet};

use koel_protocol::{
    Code, Figures, Member, Name, Roster, RunnerReport, RunnerState, Shape, TopologyId,
};
use serde::{Deserialize, Serialize};

use super::workers::Workers;
use crate::placement::{Candidate, Placer};

/// The default parallelism stays below this, since links grow with its square.
const MOST_BY_DEFAULT: u32 = 64;
const MAX_EXECUTORS: u64 = 1 << 16;

/// What all topologies are seated from.
pub(super) struct Hall<'a> {
    pub workers: &'a Workers,
    pub placer: &'a mut dyn Placer,
    /// How many executors each worker has.
    pub executors: BTreeMap<Name, usize>,
}

impl Hall<'_> {
    pub fn candidates(&self, code: &Code) -> Vec<Candidate> {
        let usable = self.workers.all.iter().filter(|(name, worker)| {
            self.workers.is_up(name)
                && worker.enrolment.registration.architecture == code.architecture
        });
        let candidates = usable.map(|(name, worker)| Candidate {
            name: name.clone(),
            capacity: worker.enrolment.registration.capacity,
            load: worker.heartbeat.load,
            executors: self.executors.get(name).copied().unwrap_or(0),
        });
        candidates.collect()
    }
}

/// A worker's place in a topology, from when it gets executors until it has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Seat {
    pub worker: Name,
    pub number: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Seating {
    /// Oldest first, so the runner that coordinates goes on doing so for as long as it can.
    pub seats: Vec<Seat>,
    pub parallelism: u32,
    pub shape: Option<Shape>,
    /// The worker of each executor.
    pub homes: Vec<Option<Name>>,
    pub roster: Option<Roster>,
    /// The last of each that was given out.
    pub epoch: u64,
    last_seat: u64,
}

impl Seating {
    pub fn clear(&mut self) {
        *self = Self { epoch: self.epoch, last_seat: self.last_seat, ..Self::default() };
    }

    /// Each seat's worker, and what that has said of it.
    pub fn reports<'a>(
        &self,
        id: TopologyId,
        workers: &'a Workers,
    ) -> impl Iterator<Item = (&Name, Option<&'a RunnerReport>)> {
        self.seats
            .iter()
            .map(move |seat| (&seat.worker, workers.report(&seat.worker, id, seat.number)))
    }

    pub fn figures(&self, id: TopologyId, workers: &Workers) -> Figures {
        let mut sum = Figures::default();
        self.reports(id, workers)
            .filter_map(|(_, report)| report)
            .for_each(|it| sum.add(&it.figures));
        sum
    }

    /// Takes one step towards a roster of live runners, if there is one to take. Returns what
    /// users should hear of it, or why the topology cannot run.
    pub fn advance(
        &mut self,
        id: TopologyId,
        code: &Code,
        has_run: bool,
        hall: &mut Hall<'_>,
    ) -> Result<Option<Vec<String>>, String> {
        let lost =
            Vec::from_iter(self.seats.extract_if(.., |seat| hall.workers.is_lost(&seat.worker)));
        if !lost.is_empty() {
            for home in &mut self.homes {
                home.take_if(|home| lost.iter().any(|seat| seat.worker == *home));
            }
            return Ok(Some(
                lost.iter().map(|seat| format!("lost worker `{}`", seat.worker)).collect(),
            ));
        }
        let stepped = match self.shape.clone() {
            None if self.seats.is_empty() => self.scout(code, hall),
            None => self.learn_shape(id, hall.workers)?,
            Some(shape) if self.homes.contains(&None) => self.place(&shape, code, hall),
            Some(shape) => return self.muster(id, &shape, has_run, hall.workers),
        };
        Ok(stepped.then(Vec::new))
    }

    fn add_seat(&mut self, worker: Name) {
        self.last_seat += 1;
        self.seats.push(Seat { worker, number: self.last_seat });
    }

    fn scout(&mut self, code: &Code, hall: &Hall<'_>) -> bool {
        let workers = hall.candidates(code);
        // At least two for each worker, so that there is something to balance.
        let slots = workers.iter().map(|worker| worker.capacity.cpu.ceil().max(2.0)).sum::<f64>();
        let Some(first) = workers.iter().min_by_key(|worker| worker.executors) else {
            return false;
        };
        self.parallelism = code.parallelism.unwrap_or((slots as u32).min(MOST_BY_DEFAULT));
        self.add_seat(first.name.clone());
        true
    }

    fn learn_shape(&mut self, id: TopologyId, workers: &Workers) -> Result<bool, String> {
        let report = self.reports(id, workers).find_map(|(_, report)| report);
        let Some(RunnerState::Ready { shape, .. }) = report.map(|it| &it.state) else {
            return Ok(false);
        };
        let executors: u64 = shape.chains.iter().map(|chain| u64::from(chain.parallelism)).sum();
        if !(1..=MAX_EXECUTORS).contains(&executors) {
            return Err(format!("it has {executors} executors, but the limit is {MAX_EXECUTORS}"));
        }
        (self.shape, self.homes) = (Some(shape.clone()), vec![None; executors as usize]);
        Ok(true)
    }

    fn place(&mut self, shape: &Shape, code: &Code, hall: &mut Hall<'_>) -> bool {
        let workers = hall.candidates(code);
        if workers.is_empty() {
            return false;
        }
        let homeless = Vec::from_iter((0..self.homes.len()).filter(|&at| self.homes[at].is_none()));
        for (&executor, worker) in
            homeless.iter().zip(hall.placer.place(shape, &homeless, &workers))
        {
            *hall.executors.entry(workers[worker].name.clone()).or_default() += 1;
            self.homes[executor] = Some(workers[worker].name.clone());
        }
        let mut used = BTreeSet::from_iter(self.homes.iter().flatten().cloned());
        self.seats.retain(|seat| used.remove(&seat.worker));
        used.into_iter().for_each(|worker| self.add_seat(worker));
        true
    }

    /// Starts an epoch if every runner is ready, and they are not those of the last.
    fn muster(
        &mut self,
        id: TopologyId,
        shape: &Shape,
        has_run: bool,
        workers: &Workers,
    ) -> Result<Option<Vec<String>>, String> {
        let mut members = Vec::new();
        for (worker, report) in self.reports(id, workers) {
            let Some(RunnerState::Ready { runner, address, shape: its, .. }) =
                report.map(|it| &it.state)
            else {
                return Ok(None);
            };
            if its != shape {
                return Err(format!(
                    "the runner on worker `{worker}` has built another graph than the first did: the graph must depend only on the arguments, side files and secrets"
                ));
            }
            let holder = workers.all[worker].enrolment.holder;
            members.push(Member {
                runner: *runner,
                worker: worker.clone(),
                holder,
                address: address.clone(),
            });
        }
        let earlier = self.roster.as_ref().map_or(&[][..], |roster| &roster.members);
        if earlier == members {
            return Ok(None);
        }
        let replaced = members
            .iter()
            .filter(|new| earlier.iter().any(|old| old.worker == new.worker && old != *new));
        let mut news = Vec::from_iter(
            replaced.map(|it| format!("the runner on worker `{}` was restarted", it.worker)),
        );
        self.epoch += 1;
        news.push(format!(
            "epoch {} has {} executors on {} workers",
            self.epoch,
            self.homes.len(),
            members.len()
        ));
        let numbers = BTreeMap::from_iter(members.iter().map(|member| &member.worker).zip(0..));
        let homes = self.homes.iter().flatten().map(|home| numbers[home]).collect();
        self.roster = Some(Roster { epoch: self.epoch, members, homes, has_run });
        Ok(Some(news))
    }
}
