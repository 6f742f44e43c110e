//! The master's state machine. It takes events and the time, says what to store and what each
//! worker should do, and does no I/O. Times are since 1970.

mod balancing;
mod code;
mod moving;
mod rates;
mod seating;
mod skew;
mod survey;
mod topology;
mod views;
mod workers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use koel_protocol::{
    Action, Chain, Code, FileHash, Heartbeat, HolderId, Name, Orders, Outcome, Refusal,
    Registration, RunnerId, Shape, TopologyId,
};

use self::balancing::Balancing;
use self::seating::Hall;
use self::topology::Phase;
pub use self::topology::Topology;
pub use self::workers::Enrolment;
use self::workers::Workers;
use crate::mesh::Host;
use crate::placement::Placer;

const MAX_TOPOLOGIES: usize = 10_000;

/// What has changed, and must be stored before any order that follows from it is given.
#[derive(Default)]
pub struct Changes {
    pub workers: BTreeSet<Name>,
    pub topologies: BTreeSet<Name>,
}

pub struct Cluster {
    workers: Workers,
    topologies: BTreeMap<Name, Topology>,
    placer: Arc<dyn Placer>,
    balancing: Balancing,
    pub changes: Changes,
}

impl Cluster {
    /// A cluster as it was stored. A worker that is silent for `timeout` is lost.
    pub fn new(
        enrolments: Vec<Enrolment>,
        topologies: Vec<Topology>,
        timeout: Duration,
        placer: Arc<dyn Placer>,
        now: Duration,
    ) -> Self {
        let mut workers = Workers::new(timeout, now);
        enrolments.into_iter().for_each(|enrolment| workers.enrol(enrolment));
        let topologies = topologies.into_iter().map(|it| (it.name.clone(), it)).collect();
        Self {
            workers,
            topologies,
            placer,
            balancing: Balancing::default(),
            changes: Changes::default(),
        }
    }

    /// Sets the time of the events that follow.
    pub fn at(&mut self, now: Duration) -> &mut Self {
        self.workers.now = now;
        self
    }

    pub fn register(
        &mut self,
        registration: Registration,
        holder: HolderId,
    ) -> Result<(), Refusal> {
        let name = registration.name.clone();
        let known = self.enrolment(&name);
        if known.is_some_and(|known| known.holder != holder) && self.workers.is_up(&name) {
            return Err(Refusal::Later(format!("another worker named `{name}` is up")));
        }
        let drained = known.is_some_and(|known| known.drained);
        self.workers.enrol(Enrolment { registration, holder, drained });
        self.changes.workers.insert(name);
        Ok(())
    }

    pub fn hear(&mut self, worker: &Name, heartbeat: Heartbeat) {
        if self.workers.hear(worker, heartbeat) {
            self.advance();
        }
    }

    /// Takes a worker out of use until it is heard again, and frees its name.
    pub fn hang_up(&mut self, worker: &Name) {
        self.workers.hang_up(worker);
    }

    /// Has all executors leave a worker, or lets it have some again.
    pub fn drain(&mut self, name: &Name, drained: bool) -> Result<(), Refusal> {
        for topology in self.topologies.values().filter(|_| drained) {
            let layout = &topology.seating.layout;
            let executors = layout.shape.iter().flat_map(Shape::executors).zip(&layout.homes);
            let mut own =
                executors.filter(|(_, home)| home.as_ref() == Some(name)).map(|(it, _)| it.0);
            let is_stuck =
                |it: &&Chain| self.workers.usable(&topology.code, &it.labels).all(|it| it == name);
            if let Some(chain) = own.find(is_stuck) {
                let (component, topology) = (&chain.components[0], &topology.name);
                return Err(Refusal::Invalid(format!(
                    "no other worker can take `{component}` of `{topology}`"
                )));
            }
        }
        let unknown = || Refusal::Invalid(format!("there is no worker named `{name}`"));
        self.workers.all.get_mut(name).ok_or_else(unknown)?.enrolment.drained = drained;
        self.changes.workers.insert(name.clone());
        self.advance();
        Ok(())
    }

    /// Drops the workers that `is_unwanted`, and moves their executors.
    pub fn dismiss(&mut self, is_unwanted: impl Fn(&Enrolment) -> bool) {
        let gone = self.workers.all.extract_if(.., |_, worker| is_unwanted(&worker.enrolment));
        self.changes.workers.extend(gone.map(|(name, _)| name));
        self.advance();
    }

    /// Draws the conclusions from all that has been heard, and from the time.
    pub fn advance(&mut self) {
        let live = self.topologies.values().filter(|it| !matches!(it.phase, Phase::Ended(_)));
        let (executors, names) = (self.executors(), Vec::from_iter(live.map(|it| it.name.clone())));
        for name in names {
            let step = |Self { topologies, workers, .. }: &mut Self| {
                let topology = topologies.get_mut(&name).expect("it was just listed");
                topology.measure(workers);
                topology.advance(&Hall { workers, executors: &executors })
            };
            while step(self) || self.house(&name) {
                self.changes.topologies.insert(name.clone());
            }
        }
    }

    fn executors(&self) -> BTreeMap<Name, usize> {
        let mut counts = BTreeMap::<&Name, usize>::new();
        let homes =
            self.topologies.values().flat_map(|it| it.seating.layout.homes.iter().flatten());
        homes.for_each(|home| *counts.entry(home).or_default() += 1);
        counts.into_iter().map(|(name, count)| (name.clone(), count)).collect()
    }

    /// Starts a topology under the number `new`, or resumes a stopped one that has the same code.
    /// Returns its number, and that of one which it has replaced.
    pub fn submit(
        &mut self,
        name: Name,
        code: Code,
        awaited: bool,
        new: TopologyId,
    ) -> Result<(TopologyId, Option<TopologyId>), Refusal> {
        code::check(&code)?;
        self.check_workers(&code)?;
        if self.topologies.len() >= MAX_TOPOLOGIES {
            return Err(Refusal::Invalid(format!(
                "the cluster has its limit of {MAX_TOPOLOGIES} topologies: remove some"
            )));
        }
        let (now, known) = (self.workers.now, self.topologies.get_mut(&name));
        let ids = match known.as_ref().map(|it| (&it.phase, it.has_run)) {
            // One that never started has no state, and its submit is being corrected.
            None | Some((Phase::Ended(Outcome::Failed(_)), false)) => {
                let mut topology = Topology::new(new, name.clone(), code, awaited);
                topology.note(now, "submitted");
                (new, self.topologies.insert(name.clone(), topology).map(|old| old.id))
            }
            Some((phase, _)) => {
                let advice = match phase {
                    Phase::Ended(Outcome::Finished) => {
                        "has finished: `koel remove` it, or choose another name"
                    }
                    Phase::Ended(_) => {
                        "has state of other code or arguments: `koel update` keeps that, and `koel remove` deletes it"
                    }
                    _ => "is running: `koel update` gives it new code",
                };
                let resumes = |it: &&mut Topology| {
                    it.code == code
                        && matches!(it.phase, Phase::Ended(Outcome::Stopped | Outcome::Failed(_)))
                };
                let Some(topology) = known.filter(resumes) else {
                    return Err(Refusal::Invalid(format!(
                        "the name `{name}` is already taken by a topology that {advice}"
                    )));
                };
                topology.awaited = awaited;
                topology.act(Action::Activate, &self.workers)?;
                (topology.id, None)
            }
        };
        self.changes.topologies.insert(name);
        self.advance();
        Ok(ids)
    }

    fn check_workers(&self, code: &Code) -> Result<(), Refusal> {
        let up = self.workers.takers();
        let kinds =
            BTreeSet::from_iter(up.map(|(_, it)| it.enrolment.registration.architecture.as_str()));
        let Code { binary, architecture, .. } = code;
        match kinds.first() {
            _ if kinds.contains(architecture.as_str()) => Ok(()),
            None => Err(Refusal::Later(
                "no worker is up to take executors: start `koel-worker` first".into(),
            )),
            Some(other) => Err(Refusal::Invalid(format!(
                "`{}` is built for another platform: it is for {architecture}, and the workers are {other}",
                binary.name
            ))),
        }
    }

    /// Returns the topology's number if it has been removed.
    pub fn act(&mut self, name: &Name, action: Action) -> Result<Option<TopologyId>, Refusal> {
        let removes = matches!(action, Action::Remove);
        self.find(name)?;
        if let Action::Update(change) = &action {
            self.check_workers(&change.code)?;
        }
        self.topologies.get_mut(name).expect("it was just found").act(action, &self.workers)?;
        self.changes.topologies.insert(name.clone());
        self.advance();
        Ok(removes.then(|| self.topologies.remove(name)).flatten().map(|removed| removed.id))
    }

    pub fn find(&self, name: &Name) -> Result<&Topology, Refusal> {
        let unknown = || Refusal::Invalid(format!("there is no topology named `{name}`"));
        self.topologies.get(name).ok_or_else(unknown)
    }

    fn by_id(&self, id: TopologyId) -> Result<&Topology, Refusal> {
        let found = self.topologies.values().find(|topology| topology.id == id);
        found.ok_or_else(|| Refusal::Invalid("the topology has been removed".into()))
    }

    pub fn enrolment(&self, worker: &Name) -> Option<&Enrolment> {
        self.workers.all.get(worker).map(|worker| &worker.enrolment)
    }

    /// The zone of the worker with this certificate, if there is such a worker.
    pub fn zone_of(&self, holder: HolderId) -> Option<Option<Name>> {
        let mut enrolments = self.workers.all.values().map(|worker| &worker.enrolment);
        enrolments.find(|it| it.holder == holder).map(|it| it.registration.zone.clone())
    }

    /// The workers whose brokers may be in the mesh.
    pub fn hosts(&self) -> Vec<Host> {
        let hosts = self.workers.all.iter().filter(|(name, _)| !self.workers.is_lost(name));
        Vec::from_iter(hosts.map(|(name, worker)| {
            let Enrolment { registration, holder, .. } = &worker.enrolment;
            let (zone, is_up) = (registration.zone.clone(), self.workers.is_up(name));
            let spare = (registration.capacity.cpu - worker.heartbeat.load.cpu).max(0.0);
            Host { id: *holder, name: name.clone(), zone, is_up, spare }
        }))
    }

    /// Passes only for a runner of the topology's current epoch, or of the one that it is moving to.
    pub fn fence(&self, id: TopologyId, runner: RunnerId) -> Result<(), Refusal> {
        let seating = &self.by_id(id).map_err(|_| Refusal::Fenced)?.seating;
        let rosters =
            seating.roster.iter().chain(seating.moves.current.iter().flat_map(|it| &it.roster));
        let is_member =
            rosters.flat_map(|roster| &roster.members).any(|member| member.runner == runner);
        if is_member { Ok(()) } else { Err(Refusal::Fenced) }
    }

    /// Whether someone reads all the topology's output, and whether there will be no more of it.
    pub fn output(&self, id: TopologyId) -> Result<(bool, bool), Refusal> {
        self.by_id(id).map(|topology| (topology.awaited, matches!(topology.phase, Phase::Ended(_))))
    }

    /// The binaries and side files that may yet be needed.
    pub fn files(&self) -> HashSet<FileHash> {
        let codes = self.topologies.values().flat_map(Topology::codes);
        codes.flat_map(Code::uploads).map(|file| file.hash).collect()
    }

    /// What each worker should be doing.
    pub fn orders(&self) -> HashMap<Name, Orders> {
        let topologies = Vec::from_iter(self.topologies.values().map(|topology| topology.id));
        let none = Orders { assignments: Vec::new(), topologies };
        let mut orders =
            HashMap::from_iter(self.workers.all.keys().map(|name| (name.clone(), none.clone())));
        for (worker, assignment) in self.topologies.values().flat_map(Topology::assignments) {
            orders
                .entry(worker.clone())
                .or_insert_with(|| none.clone())
                .assignments
                .push(assignment);
        }
        orders
    }
}

#[cfg(test)]
mod tests;
