//! Problems of any size, for tests and benchmarks.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Random;
use crate::problem::{Executor, Flow, Problem, each};

/// Unequal workers, and chains of executors that take about 60% of each resource. A flow joins each
/// executor to the next in its chain.
pub fn synthetic(workers: usize, executors: usize, seed: u64) -> Problem {
    let random = &mut Random::seed_from_u64(seed);
    let sizes =
        [[2.0, 4.0, 8.0], [4096.0, 8192.0, 16384.0], [150.0, 300.0, 500.0], [250.0, 500.0, 1250.0]];
    let capacities =
        Vec::from_iter((0..workers).map(|_| each(|it| *sizes[it].choose(random).unwrap())));
    let mean =
        each(|it| 0.6 * capacities.iter().map(|has| has[it]).sum::<f64>() / executors as f64);
    let flows = (1..executors).filter_map(|to| {
        let rate = mean[3] * random.random_range(0.1..1.0);
        random.random_bool(0.8).then_some(Flow { from: to - 1, to, rate })
    });
    let flows = flows.collect();
    let executors = (0..executors).map(|_| {
        let demand = each(|it| mean[it] * random.random_range(0.2..1.8) * [1.0, 1.0, 1.0, 0.5][it]);
        Executor { demand, ..Executor::default() }
    });
    Problem { executors: executors.collect(), capacities, flows, link_cpu: 0.003 }
}
