//! The load model: what workers have, what executors take, and what a placement makes of that.

use std::sync::Arc;

/// An amount of each resource: cores, MB of memory, and MB/s of disk and of network.
pub type Amounts = [f64; 4];

/// The names of the resources.
pub const RESOURCES: [&str; 4] = ["cpu", "memory", "disk", "network"];
/// A position in [`Amounts`].
pub const CPU: usize = 0;
/// A position in [`Amounts`].
pub const MEMORY: usize = 1;
/// A position in [`Amounts`].
pub const DISK: usize = 2;
/// A position in [`Amounts`].
pub const NETWORK: usize = 3;

/// Executors to place on workers, each known by its position.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    /// What each worker has. All amounts are above zero.
    pub capacities: Vec<Amounts>,
    /// The executors.
    pub executors: Vec<Executor>,
    /// The traffic between them.
    pub flows: Vec<Flow>,
    /// The cores that a MB/s between two workers takes on each.
    pub link_cpu: f64,
}

/// What is placed.
#[derive(Clone, Debug, Default)]
pub struct Executor {
    /// What it takes, apart from its traffic.
    pub demand: Amounts,
    /// Where it is now, if it is running.
    pub home: Option<usize>,
    /// The MB that would have to move with it.
    pub state: f64,
    /// The workers that it may be on, in order, if not any.
    pub allowed: Option<Arc<[usize]>>,
}

/// Traffic from one executor to another.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// The sender.
    pub from: usize,
    /// The receiver.
    pub to: usize,
    /// In MB/s.
    pub rate: f64,
}

/// The highest ratio of use to capacity. Load can grow by its inverse before something saturates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peak {
    /// The ratio.
    pub ratio: f64,
    /// Where it is.
    pub worker: usize,
    /// What of.
    pub resource: usize,
}

pub(crate) fn each(amount: impl FnMut(usize) -> f64) -> Amounts {
    std::array::from_fn(amount)
}

impl Executor {
    pub(crate) fn may_be_on(&self, worker: usize) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.binary_search(&worker).is_ok())
    }

    /// Its worker, if it has no choice.
    pub(crate) fn fixed(&self) -> Option<usize> {
        if let Some(&[only]) = self.allowed.as_deref() { Some(only) } else { None }
    }
}

impl Problem {
    /// What this much traffic to other workers takes.
    pub(crate) fn links(&self, rate: f64) -> Amounts {
        [rate * self.link_cpu, 0.0, 0.0, rate]
    }

    /// What is in use on each worker.
    pub fn usage(&self, placement: &[usize]) -> Vec<Amounts> {
        let mut usage = vec![[0.0; 4]; self.capacities.len()];
        let mut add =
            |worker: usize, more: Amounts| usage[worker] = each(|it| usage[worker][it] + more[it]);
        self.executors.iter().zip(placement).for_each(|(executor, &at)| add(at, executor.demand));
        for Flow { from, to, rate } in &self.flows {
            let ends = [placement[*from], placement[*to]];
            ends.into_iter()
                .filter(|_| ends[0] != ends[1])
                .for_each(|end| add(end, self.links(*rate)));
        }
        usage
    }

    /// The peak of a placement.
    pub fn peak(&self, placement: &[usize]) -> Peak {
        self.peak_of(&self.usage(placement))
    }

    pub(crate) fn peak_of(&self, usage: &[Amounts]) -> Peak {
        let ratios =
            usage.iter().zip(&self.capacities).enumerate().flat_map(|(worker, (used, has))| {
                (0..4).map(move |resource| Peak {
                    ratio: used[resource] / has[resource],
                    worker,
                    resource,
                })
            });
        ratios.max_by(|one, other| one.ratio.total_cmp(&other.ratio)).expect("there is a worker")
    }

    /// The MB by which a placement is past the workers' memory.
    pub fn overflow(&self, placement: &[usize]) -> f64 {
        self.overflow_of(&self.usage(placement))
    }

    pub(crate) fn overflow_of(&self, usage: &[Amounts]) -> f64 {
        usage
            .iter()
            .zip(&self.capacities)
            .map(|(used, has)| (used[MEMORY] - has[MEMORY]).max(0.0))
            .sum()
    }

    /// No placement has a lower peak.
    pub fn lower_bound(&self) -> f64 {
        let ratio = |resource: usize| {
            let demands = self.executors.iter().map(|executor| executor.demand[resource]);
            let capacities = self.capacities.iter().map(|capacity| capacity[resource]);
            let largest =
                demands.clone().fold(0.0, f64::max) / capacities.clone().fold(0.0, f64::max);
            largest.max(demands.sum::<f64>() / capacities.sum::<f64>())
        };
        each(ratio).into_iter().fold(0.0, f64::max)
    }

    /// Deals the executors that have a choice in turn, starting at the workers with the fewest that have none.
    pub(crate) fn round_robin(&self) -> Vec<usize> {
        let mut crowds = vec![0; self.capacities.len()];
        self.executors.iter().filter_map(Executor::fixed).for_each(|worker| crowds[worker] += 1);
        let mut turns = Vec::from_iter(0..crowds.len());
        turns.sort_by_key(|&worker| crowds[worker]);
        let mut turns = turns.into_iter().cycle();
        let workers = self.executors.iter().map(|executor| {
            executor.fixed().or_else(|| turns.find(|&worker| executor.may_be_on(worker)))
        });
        workers.flatten().collect()
    }

    /// Where the executors are, or `otherwise` for those that are nowhere or may not stay.
    pub(crate) fn homes_or(&self, otherwise: &[usize]) -> Vec<usize> {
        let homes = self.executors.iter().map(|it| it.home.filter(|&home| it.may_be_on(home)));
        homes.zip(otherwise).map(|(home, &other)| home.unwrap_or(other)).collect()
    }
}
