//! The adapter for sources that cannot replay.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use koel::{Logged, Topology, bail, ensure};
use tempfile::tempdir;

use super::{QUICKLY, checkpointed, error, outcome, run, wait_until};

/// Sends the numbers of `range`, notes which were acknowledged, and stays open unless it is the `last`.
fn logged(range: std::ops::Range<u64>, acked: &Arc<AtomicU64>, last: bool) -> Logged<u64> {
    let acked = acked.clone();
    Logged::new(move |inlet| {
        for number in range {
            let acked = acked.clone();
            inlet.send(&number, move || acked.store(number + 1, Relaxed))?;
        }
        if !last {
            std::mem::forget(inlet);
        }
        Ok(())
    })
}

fn log_entries(state: &Path) -> usize {
    fs::read_dir(state.join("logs/source")).unwrap().count()
}

#[test]
fn what_a_logged_source_has_acknowledged_survives_restarts_and_aborts() {
    let (state, acked) = (tempdir().unwrap(), Arc::new(AtomicU64::new(0)));
    let has_failed = Arc::new(AtomicBool::new(false));
    for (range, last) in [(0..5000, false), (5000..9000, true)] {
        // The first run takes no checkpoint after its first, so only the log has its input.
        let interval = Duration::from_millis(if last { 5 } else { 3_600_000 });
        let topology = Topology::new().state(state.path()).checkpoint_interval(interval);
        let has_failed = has_failed.clone();
        let numbers = topology.spout("source", logged(range, &acked, last)).try_map(
            "flaky",
            move |&number| {
                ensure!(number != 7000 || has_failed.swap(true, Relaxed), "not this time");
                Ok(number)
            },
        );
        let out = numbers.retries(QUICKLY).collect("out");
        let run = topology.start().unwrap();
        if last {
            assert_eq!(outcome(run).unwrap().restarts, 1);
            assert!(out.take().into_iter().eq(0..9000));
        } else {
            wait_until(|| acked.load(Relaxed) == 5000);
            run.control().abort();
            outcome(run).unwrap_err();
        }
        assert_eq!(log_entries(state.path()) == 0, last);
    }
}

#[test]
fn finishing_a_logged_source_emits_all_that_it_acknowledged() {
    for stored in [true, false] {
        let topology = if stored { checkpointed("memory://") } else { Topology::new() };
        let acked = Arc::new(AtomicU64::new(0));
        let out = topology.spout("source", logged(0..u64::MAX, &acked, true)).collect("out");
        let run = topology.start().unwrap();
        out.wait_for(|numbers| !numbers.is_empty());
        run.control().finish();
        outcome(run).unwrap();
        assert!(out.take().into_iter().eq(0..acked.load(Relaxed)));
    }
}

#[test]
fn the_error_of_a_logged_source_ends_the_run() {
    let topology = checkpointed("memory://");
    topology.spout("source", Logged::<u8>::new(|_| bail!("no socket"))).collect("out");
    assert_eq!(error(topology), "`source` failed: no socket");
}

#[test]
fn dropping_a_logged_sources_state_removes_its_log() {
    let (state, acked) = (tempdir().unwrap(), Arc::new(AtomicU64::new(0)));
    let topology = checkpointed(state.path()).checkpoint_interval(Duration::from_secs(3600));
    topology.spout("source", logged(0..10, &acked, false));
    let first = topology.start().unwrap();
    wait_until(|| first.metrics().spouted() == 10);
    first.control().abort();
    outcome(first).unwrap_err();
    let topology = checkpointed(state.path()).drop_state("source");
    topology.iter("other", [1]);
    run(topology);
    assert_eq!(log_entries(state.path()), 0);
}
