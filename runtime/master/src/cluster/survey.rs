//! The whole cluster as a problem for the balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use koel_balancer::{CPU, DISK, Executor, Flow, MEMORY, NETWORK, Problem, Scenario};
use koel_protocol::{Name, Refusal, Shape};

use super::rates::Measured;
use super::seating::Layout;
use super::workers::amounts;
use super::{Cluster, Topology};

/// The part of a worker's memory that is planned for. The rest is for growth, and for the copies that a move makes.
const PLANNED_MEMORY: f64 = 0.75;
/// The part of the cluster's cores that a topology is taken to need until it is measured.
const GUESS: f64 = 0.25;
/// A worker that has more of its cores than this has them all. The rest is noise.
const NEARLY_ALL: f64 = 0.85;
/// The part of its network that a worker's runners would get however much others want it.
const FAIR_SHARE: f64 = 0.25;

pub(super) struct Survey {
    /// At the rates that the topologies run at.
    pub problem: Problem,
    pub workers: Vec<Name>,
    pub parts: Vec<Part>,
}

/// One topology's executors in the problem.
#[derive(Clone)]
pub(super) struct Part {
    pub name: Name,
    pub epoch: u64,
    pub executors: Range<usize>,
    offered: f64,
}

/// Which executors may be given another worker.
#[derive(Clone, Copy)]
pub(super) enum Open<'a> {
    /// Those of this topology that have none.
    Homeless(&'a Name),
    /// Those that are measured and can move, in the topologies that pass.
    Movable(&'a dyn Fn(&Topology) -> bool),
}

impl Topology {
    /// Where its executors are about to be.
    pub(super) fn next_layout(&self) -> &Layout {
        let moving = self.seating.moves.current.as_ref().map(|it| &it.layout);
        moving.filter(|layout| layout.shape.is_some()).unwrap_or(&self.seating.layout)
    }

    /// What was measured in the current epoch.
    pub(super) fn measured(&self) -> Option<&Measured> {
        let epoch = self.seating.roster.as_ref()?.epoch;
        self.rates.latest.as_ref().filter(|measured| measured.epoch == epoch)
    }
}

impl Survey {
    /// The problem at the rates that are offered.
    pub fn offered(&self) -> Problem {
        let mut problem = self.problem.clone();
        let factors =
            self.parts.iter().flat_map(|part| part.executors.clone().map(|_| part.offered));
        let factors = Vec::from_iter(factors);
        for (executor, factor) in problem.executors.iter_mut().zip(&factors) {
            [CPU, DISK].into_iter().for_each(|resource| executor.demand[resource] *= factor);
        }
        problem.flows.iter_mut().for_each(|flow| flow.rate *= factors[flow.from]);
        problem
    }

    /// Where the executors are. All must have a home.
    pub fn present(&self) -> Vec<usize> {
        self.problem.executors.iter().filter_map(|executor| executor.home).collect()
    }
}

impl Cluster {
    /// It leaves out the topologies that wait for a worker.
    pub(super) fn survey(&self, open: Open<'_>) -> Survey {
        let up = Vec::from_iter(self.workers.takers());
        let numbers = BTreeMap::from_iter(up.iter().map(|(name, _)| *name).zip(0..));
        let capacities = Vec::from_iter(up.iter().map(|(_, worker)| {
            let (mut has, all) =
                (worker.available, amounts(worker.enrolment.registration.capacity));
            has[CPU] = if has[CPU] > all[CPU] * NEARLY_ALL { all[CPU] } else { has[CPU] };
            has[MEMORY] *= PLANNED_MEMORY;
            has.map(|amount| amount.max(1e-3))
        }));
        let cores: f64 = capacities.iter().map(|has| has[CPU]).sum();
        let mut problem =
            Problem { capacities, link_cpu: self.balancing.link_cpu, ..Problem::default() };
        let mut parts = Vec::new();
        for topology in self.topologies.values() {
            let Layout { shape: Some(shape), homes, .. } = topology.next_layout() else { continue };
            let measured =
                topology.rates.latest.as_ref().filter(|it| it.fingerprint == shape.fingerprint);
            let Some(mut executors) = self.executors_of(topology, shape, open, &numbers) else {
                continue;
            };
            for (at, executor) in executors.iter_mut().enumerate() {
                match measured.map(|it| &it.executors[at]) {
                    Some(measure) => {
                        (executor.demand, executor.state) = (measure.demand, measure.state)
                    }
                    None => executor.demand[CPU] = GUESS * cores / homes.len() as f64,
                }
            }
            let first = problem.executors.len();
            problem.executors.extend(executors);
            let flows = measured.iter().flat_map(|it| &it.flows);
            problem.flows.extend(flows.map(|it| Flow {
                from: first + it.from,
                to: first + it.to,
                rate: it.rate,
            }));
            parts.push(Part {
                name: topology.name.clone(),
                epoch: topology.seating.epoch,
                executors: first..problem.executors.len(),
                offered: measured.map_or(1.0, |it| it.offered),
            });
        }
        // Only here is it known how much of a worker's traffic is between executors.
        if let Some(present) =
            problem.executors.iter().map(|it| it.home).collect::<Option<Vec<_>>>()
        {
            for (at, used) in problem.usage(&present).into_iter().enumerate() {
                let others = (amounts(up[at].1.heartbeat.load)[NETWORK] - used[NETWORK]).max(0.0);
                let has = &mut problem.capacities[at][NETWORK];
                *has = (*has - others).max(*has * FAIR_SHARE);
            }
        }
        Survey { problem, workers: up.into_iter().map(|(name, _)| name.clone()).collect(), parts }
    }

    /// Where each is and may be. There are none if one has nowhere to be.
    fn executors_of(
        &self,
        topology: &Topology,
        shape: &Shape,
        open: Open<'_>,
        numbers: &BTreeMap<&Name, usize>,
    ) -> Option<Vec<Executor>> {
        let (homes, mut executors) = (&topology.next_layout().homes, Vec::new());
        let movable =
            topology.measured().filter(|_| matches!(open, Open::Movable(may) if may(topology)));
        let movable = movable.filter(|measured| measured.fingerprint == shape.fingerprint);
        for chain in &shape.chains {
            let usable = BTreeSet::from_iter(
                self.workers.usable(&topology.code, &chain.labels).map(|it| numbers[it]),
            );
            let usable: Arc<[_]> = usable.into_iter().collect();
            let own = executors.len()..executors.len() + chain.parallelism as usize;
            for at in own.clone() {
                // Spouts move all together, or not at all.
                let together = if chain.is_spout { own.clone() } else { at..at + 1 };
                let moves =
                    movable.is_some_and(|it| !it.executors[together].iter().any(|it| it.pinned));
                let home = match &homes[at] {
                    Some(home) => Some(*numbers.get(home)?),
                    None if matches!(open, Open::Homeless(name) if *name == topology.name) => None,
                    None => return None,
                };
                let allowed = match home {
                    Some(home) if !moves || usable.is_empty() => Some([home].into()),
                    None if usable.is_empty() => return None,
                    _ => (usable.len() < numbers.len()).then(|| usable.clone()),
                };
                executors.push(Executor { home, allowed, ..Executor::default() });
            }
        }
        Some(executors)
    }

    /// Gives the topology's executors that have no worker one, and says whether it has.
    pub(super) fn house(&mut self, name: &Name) -> bool {
        if !self.topologies[name].next_layout().homes.contains(&None) {
            return false;
        }
        let survey = self.survey(Open::Homeless(name));
        let Some(part) = survey.parts.iter().find(|part| part.name == *name) else { return false };
        let plan = self.placer.place(&survey.offered());
        self.balancing.weights = plan.weights;
        let seating = &mut self.topologies.get_mut(name).expect("it was just read").seating;
        let layout =
            seating.moves.current.as_mut().map_or(&mut seating.layout, |it| &mut it.layout);
        layout.homes = survey.homes(&plan.placement, part);
        true
    }

    /// What `koel plan` reads.
    pub fn scenario(&self) -> Result<String, Refusal> {
        let survey = self.survey(Open::Movable(&|_| true));
        let topologies = survey.parts.iter().map(|part| &self.topologies[&part.name]);
        if let Some(new) =
            topologies.clone().find(|it| it.measured().is_none() || it.seating.moves.is_busy())
        {
            return Err(Refusal::Later(format!(
                "`{}` has yet to be measured where it is",
                new.name
            )));
        }
        let executors = topologies.flat_map(|topology| {
            let names = topology.next_layout().shape.iter().flat_map(Shape::names);
            names.map(|executor| format!("{}/{executor}", topology.name))
        });
        let workers = survey.workers.iter().map(Name::to_string).collect();
        Ok(Scenario { problem: survey.offered(), workers, executors: executors.collect() }
            .to_json())
    }
}

impl Survey {
    pub fn homes(&self, placement: &[usize], part: &Part) -> Vec<Option<Name>> {
        placement[part.executors.clone()].iter().map(|&at| Some(self.workers[at].clone())).collect()
    }
}
