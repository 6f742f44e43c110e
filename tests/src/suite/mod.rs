//! The test modules, and the few helpers that all of them use.

mod asynchronous;
mod back_pressure;
mod checkpoints;
mod cluster;
mod crashes;
mod endings;
mod examples;
mod failures;
mod files;
mod follow;
mod format;
mod groupings;
mod lines;
mod logged;
mod operators;
mod policies;
mod readings;
mod record_sinks;
mod records;
mod refusals;
mod resuming;
mod state;
mod time;
mod topics;
mod tracking;
mod wiring;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use koel::test::Collected;
use koel::{Report, Retries, Run, RunError, Topology};
use koel_rig::{DEADLINE, wait_until};
use proptest::test_runner::{Config, RngSeed};

const QUICKLY: Retries = Retries::times(5).back_off(Duration::from_millis(1));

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

fn checkpointed(state: impl AsRef<OsStr>) -> Topology {
    Topology::new().state(state).checkpoint_interval(Duration::from_millis(5))
}

/// Runs until `out` has this many tuples, and stops.
#[track_caller]
fn stop_after<T>(topology: Topology, out: &Collected<T>, tuples: usize) {
    let run = topology.start().unwrap();
    wait_until(|| out.has_ended() || out.look(<[T]>::len) >= tuples);
    run.control().stop();
    outcome(run).unwrap();
}

/// The files in and below `folder`, in order, with their sizes. They may be coming and going.
fn files_under(folder: &Path) -> Vec<(PathBuf, u64)> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.filter_map(|file| Some((file.path().to_owned(), file.metadata().ok()?.len()))).collect()
}

/// The sorted lines of the files in `folder` that have this extension.
fn lines_in(folder: &Path, extension: &str) -> Vec<String> {
    let files = files_under(folder).into_iter().map(|(path, _)| path);
    let files = files.filter(|path| path.extension().is_some_and(|own| own == extension));
    let text: String = files.map(|path| fs::read_to_string(path).unwrap()).collect();
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}
