//! The test modules, and the few helpers that all of them use.

mod asynchronous;
mod back_pressure;
mod endings;
mod examples;
mod failures;
mod files;
mod follow;
mod groupings;
mod lines;
mod operators;
mod refusals;
mod state;
mod wiring;

use std::thread;
use std::time::{Duration, Instant};

use koel::{Report, Run, RunError, Topology};
use proptest::test_runner::{Config, RngSeed};

const DEADLINE: Duration = Duration::from_secs(60);

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The outcome of a run. A hang fails the test.
#[track_caller]
fn outcome(run: Run) -> Result<Report, RunError> {
    let Ok(outcome) = run.wait_for(DEADLINE) else { panic!("the run hangs") };
    outcome
}

#[track_caller]
fn run(topology: Topology) -> Report {
    outcome(topology.start().unwrap()).unwrap()
}

#[track_caller]
fn error(topology: Topology) -> String {
    topology.start().and_then(outcome).unwrap_err().to_string()
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}
