//! The first stage, after Long, Zhou and Zheng: weights give loads, loads give shares of the
//! executors, and cuckoo search finds the weights whose placement responds soonest.

use rand::RngExt;

use crate::cuckoo::{self, ABANDON, Limits, Space, levy};
use crate::problem::{Amounts, MEMORY, Problem, each};
use crate::{Effort, Random};

const NESTS: usize = 8;
const MOST_ROUNDS: usize = 40;
/// How many times an executor is held against a worker, at an effort of 1.
const COMPARISONS: f64 = 8e7;
/// A worker that is fuller still has some share, or a cluster that is full would have none.
const FULLEST: f64 = 0.9;

struct Weights<'a> {
    problem: &'a Problem,
    /// For each worker, the part of each resource that is in use, and its part of the cluster's.
    used: Vec<Amounts>,
    owned: Vec<Amounts>,
}

/// The best weights, and the placement that they lead to.
pub fn search(
    problem: &Problem,
    Effort(effort): Effort,
    random: &mut Random,
) -> (Amounts, Vec<usize>) {
    let (usage, capacities) = (problem.usage_now(), &problem.capacities);
    let total = each(|it| capacities.iter().map(|capacity| capacity[it]).sum());
    let space = Weights {
        problem,
        used: usage
            .iter()
            .zip(capacities)
            .map(|(used, has)| each(|it| used[it] / has[it]))
            .collect(),
        owned: capacities.iter().map(|has| each(|it| has[it] / total[it])).collect(),
    };
    let corners = (0..4).map(|resource| each(|it| f64::from(it == resource)));
    let mut starts = Vec::from_iter([[0.25; 4]].into_iter().chain(corners));
    starts.resize_with(NESTS, || normalised(random.random()));
    let per_round = NESTS * problem.executors.len() * (capacities.len() + 8);
    let rounds = ((effort * COMPARISONS / per_round as f64) as usize).min(MOST_ROUNDS);
    let limits = Limits { rounds, good_enough: 0.0, abandon: ABANDON };
    let weights = cuckoo::search(&space, &starts, limits, random);
    (weights, space.deal(&weights).0)
}

fn normalised(weights: Amounts) -> Amounts {
    let weights = weights.map(|weight| weight.clamp(1e-9, 1.0));
    weights.map(|weight| weight / weights.iter().sum::<f64>())
}

fn dot(one: &Amounts, other: &Amounts) -> f64 {
    (0..4).map(|it| one[it] * other[it]).sum()
}

impl Problem {
    /// What the executors that are running use.
    fn usage_now(&self) -> Vec<Amounts> {
        let mut usage = vec![[0.0; 4]; self.capacities.len()];
        for (executor, home) in self.executors.iter().filter_map(|it| Some((it, it.home?))) {
            usage[home] = each(|it| usage[home][it] + executor.demand[it]);
        }
        usage
    }

    /// An entry of the ETC matrix: how long a second's work of an executor takes on a worker.
    fn expected_time(&self, executor: usize, worker: usize) -> f64 {
        dot(&self.executors[executor].demand, &self.capacities[worker].map(f64::recip))
    }
}

impl Weights<'_> {
    /// The placement, and its mean response time.
    fn deal(&self, weights: &Amounts) -> (Vec<usize>, f64) {
        let Problem { executors, capacities, .. } = self.problem;
        let share = |(used, owned)| dot(weights, owned) * (1.0 - dot(weights, used).min(FULLEST));
        let shares = Vec::from_iter(self.used.iter().zip(&self.owned).map(share));
        let all_shares: f64 = shares.iter().sum();
        // How far each worker is behind: its share times the total, less all shares times its own.
        let mut behind = vec![0.0; shares.len()];
        let mut free = Vec::from_iter(capacities.iter().map(|capacity| capacity[MEMORY]));
        let (mut ready, mut placement) = (vec![0.0; shares.len()], vec![0; executors.len()]);
        let (fixed, open): (Vec<_>, Vec<_>) =
            (0..executors.len()).partition(|&at| executors[at].fixed().is_some());
        let mut responses = 0.0;
        for at in fixed.into_iter().chain(open) {
            let (executor, memory) = (&executors[at], executors[at].demand[MEMORY]);
            let worker = executor.fixed().unwrap_or_else(|| {
                behind.iter_mut().zip(&shares).for_each(|(behind, share)| *behind += share);
                let allowed = |worker| executor.may_be_on(worker);
                let fitting = highest(&behind, |worker| free[worker] >= memory && allowed(worker));
                let worker = fitting.or_else(|| highest(&free, allowed)).expect("one is allowed");
                behind[worker] -= all_shares;
                worker
            });
            (placement[at], free[worker]) = (worker, free[worker] - memory);
            let time = self.problem.expected_time(at, worker);
            // Each part of its work waits for all that the worker was given before.
            responses += time * (ready[worker] + time / 2.0);
            ready[worker] += time;
        }
        (placement, responses / ready.len() as f64)
    }
}

/// The position of the first of the highest `values` that are `eligible`.
fn highest(values: &[f64], eligible: impl Fn(usize) -> bool) -> Option<usize> {
    let (mut found, mut most) = (None, f64::NEG_INFINITY);
    for (at, &value) in values.iter().enumerate() {
        if value > most && eligible(at) {
            (found, most) = (Some(at), value);
        }
    }
    found
}

impl Space for Weights<'_> {
    type Nest = Amounts;

    fn fitness(&self, weights: &Amounts) -> f64 {
        self.deal(weights).1
    }

    fn fly(&self, from: &Amounts, step: f64, random: &mut Random) -> Amounts {
        normalised(from.map(|weight| weight + step * levy(random)))
    }

    fn rebuild(&self, _: &Amounts, _: &Amounts, random: &mut Random) -> Amounts {
        normalised(random.random())
    }

    fn distance(&self, one: &Amounts, other: &Amounts) -> f64 {
        (0..4).map(|it| (one[it] - other[it]).abs()).sum::<f64>() / 4.0
    }
}
