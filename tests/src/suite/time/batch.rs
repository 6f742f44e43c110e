//! Windows and joins against naive computations, whatever the arrival, parallelism and restarts.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use koel::test::Script;
use koel::{Stream, Topology};
use proptest::collection::vec;
use proptest::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use super::queries::{Query, Shape, queries};
use super::{Event, at, seconds};
use crate::suite::resuming::copy_folder;
use crate::suite::{QUICKLY, checkpointed, outcome, run, seeded, wait_until};

/// Events in order of arrival, none more than `disorder` behind an earlier one.
fn shuffled(disorder: i64, times: Vec<(i64, i64, u8)>) -> Vec<Event> {
    let numbered = (0..).zip(times).map(|(id, (second, delay, key))| {
        (second + delay % (disorder + 1), Event { second, key, id })
    });
    let mut arrivals = Vec::from_iter(numbered);
    arrivals.sort_by_key(|(arrival, event)| (*arrival, event.id.wrapping_mul(0x9e37_79b9)));
    arrivals.into_iter().map(|(_, event)| event).collect()
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn with_a_watermark_after_each_tuple(
        query in queries(),
        disorder in prop_oneof![0..12_i64, Just(500)],
        times in vec((-40..80_i64, 0..500_i64, 0..3_u8), 0..150),
        executors in 1..4_usize,
    ) {
        let events = shuffled(disorder, times);
        let script = events.iter().fold(Script::new(), |script, event| {
            script.feed([*event]).watermark(at(event.second - disorder))
        });
        let mut rows = script.finish(|events| query.build(&events, executors)).unwrap();
        rows.sort();
        prop_assert_eq!(rows, query.expected(&events));
    }
}

const DISORDER: i64 = 5;
const SLIDING: Shape = Shape::Sliding { size: 21, step: 2, offset: 1 };
const ALL: [Query; 10] = [
    Query::Sum(SLIDING),
    Query::Sum(Shape::Sessions(6)),
    Query::Collect(Shape::Sliding { size: 7, step: 7, offset: 0 }),
    Query::TopKeys(SLIDING),
    Query::Twice(Shape::Sessions(3), 25),
    Query::Join(Shape::Sliding { size: 8, step: 4, offset: 0 }),
    Query::Interval { before: 2, after: 4, outer: true },
    Query::Latest,
    Query::Distinct(9),
    Query::Count { size: 9, step: 1 },
];

/// Three partitions of different lengths, each with its own disorder.
fn partitions() -> [Vec<Event>; 3] {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(7);
    let mut draw =
        || (random.random_range(0..400), random.random_range(0..99), random.random_range(0..9));
    let events = shuffled(DISORDER, (0..900).map(|_| draw()).collect());
    [0..3, 3..6, 6..7]
        .map(|part| events.iter().filter(|it| part.contains(&(it.id % 7))).copied().collect())
}

/// Counts the events as they go by, at a pace that lets watermarks and checkpoints come between them.
/// If it `fails`, the run rolls back once.
fn add(
    topology: &Topology,
    query: Query,
    [spouts, bolts]: [usize; 2],
    seen: &Arc<AtomicUsize>,
    fails: bool,
) -> Stream<String> {
    let (partitions, seen) = (partitions(), seen.clone());
    let events = topology.parallel_iter("events", move |share| partitions[share.index()].clone());
    let events = events.parallelism(spouts).try_map("pace", move |event| {
        let number = seen.fetch_add(1, Ordering::Relaxed);
        if number.is_multiple_of(4) {
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
        koel::ensure!(number != 100 || !fails, "planned");
        Ok(*event)
    });
    let events = events.retries(QUICKLY);
    query.build(&events.event_time("clock", seconds(DISORDER)), bolts)
}

#[test]
fn from_partitions_that_go_at_their_own_pace() {
    for (query, threads) in ALL.into_iter().zip([1, 2, 3].into_iter().cycle()) {
        let topology = Topology::new().threads(threads);
        let rows = add(&topology, query, [3, 4 - threads], &Arc::default(), false).collect("rows");
        assert_eq!(run(topology).late, 0);
        assert!(rows.sorted() == query.expected(&partitions().concat()), "{query:?}");
    }
}

#[test]
fn through_roll_backs_and_rescales_with_timers_pending() {
    for query in ALL {
        let (state, mut rows) = (tempdir().unwrap(), Vec::new());
        for (attempt, widths) in [[3, 2], [2, 5], [4, 1], [1, 3]].into_iter().enumerate() {
            let (topology, seen) = (checkpointed(state.path()).threads(2), Arc::default());
            let out = add(&topology, query, widths, &seen, true).collect("rows");
            let run = topology.start().unwrap();
            if attempt < 3 {
                wait_until(|| seen.load(Ordering::Relaxed) >= 120 || out.has_ended());
                // A stop that meets the failure would end the run with it.
                let before = run.metrics().checkpoints();
                wait_until(|| run.metrics().checkpoints() > before + 1 || out.has_ended());
                run.control().stop();
            }
            let report = outcome(run).unwrap();
            assert_eq!((report.late, report.restarts > 0 || attempt > 0), (0, true));
            rows.extend(out.take());
        }
        rows.sort();
        assert!(rows == query.expected(&partitions().concat()), "{query:?}");
    }
}

/// With `KOEL_NEW_SAMPLE` set, it first writes the samples that are missing.
#[test]
fn the_stored_sample_of_every_window_and_join_opens_whole() {
    let weigh = |row: &String| {
        row.bytes().fold(0_u64, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte))
    };
    for (number, query) in ALL.into_iter().enumerate() {
        let start = |state: &Path, widths, seen: &Arc<AtomicUsize>| {
            let topology = Topology::new().threads(2).state(state);
            let rows = add(&topology, query, widths, seen, false).group_by_value(|_| 0_u8);
            let sum = rows.aggregate("sum", weigh, |sum, more| *sum = sum.wrapping_add(*more));
            (sum.collect("out"), topology.start().unwrap())
        };
        let (sample, state) =
            (PathBuf::from(format!("samples/time-1/{number}")), tempdir().unwrap());
        if std::env::var_os("KOEL_NEW_SAMPLE").is_some() && !sample.exists() {
            let seen = Arc::default();
            let (_, run) = start(&sample, [3, 2], &seen);
            wait_until(|| seen.load(Ordering::Relaxed) >= 300);
            run.control().stop();
            outcome(run).unwrap();
        }
        copy_folder(&sample, state.path());
        let (sum, run) = start(state.path(), [2, 3], &Arc::default());
        assert!((1..700).contains(&outcome(run).unwrap().emitted["events"]));
        let rows = query.expected(&partitions().concat());
        assert_eq!(
            sum.take(),
            [(0, rows.iter().map(weigh).fold(0, u64::wrapping_add))],
            "{query:?}"
        );
    }
}
