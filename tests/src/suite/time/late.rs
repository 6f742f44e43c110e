//! Late tuples, corrections, and times far in the future.

use std::collections::BTreeMap;

use koel::test::Script;
use koel::{EventTime, Retries, Timestamp, Topology, Tumbling};
use proptest::collection::vec;
use proptest::prelude::*;
use tempfile::tempdir;

use super::queries::{Shape, shapes, with_kind};
use super::{Event, at, events, seconds, tens};
use crate::suite::{checkpointed, error, run, seeded, stop_after};

/// The tuple of second 9 is in time for its window, and that of second 8 is not.
const TIMES: [i64; 7] = [1, 2, 14, 9, 15, 8, 12];

fn stamped(topology: &Topology, times: &[i64]) -> koel::Stream<Event> {
    topology.iter("events", events(times)).event_time("clock", seconds(5))
}

#[test]
fn a_late_tuple_ends_the_run_by_default_and_is_named() {
    let topology = Topology::new();
    tens(&stamped(&topology, &TIMES)).collect("counts");
    assert_eq!(
        error(topology),
        "`count` failed on (second:8,key:0,id:5): it is late: its time is 1970-01-01T00:00:08Z, and event time had reached 1970-01-01T00:00:10Z (allow more lateness, or use `.late()` or `.drop_late()`)"
    );
}

#[test]
fn a_late_tuple_goes_where_the_author_says_at_any_thread_count() {
    for (choice, threads) in (0..4).flat_map(|choice| [(choice, 1), (choice, 4)]) {
        let topology = Topology::new().threads(threads);
        let windows =
            stamped(&topology, &TIMES).group_by(|it| &it.key).window(Tumbling::of(seconds(10)));
        let counts = match choice {
            0 => windows.count("count"),
            1 => windows.count("count").drop_late(),
            2 => windows.correct_for(seconds(1)).count("count"),
            _ => windows.uncombined().count("count"),
        };
        let late = match choice {
            0 => counts.late::<Event>().map("second", |it| it.second),
            3 => counts
                .dead_letters(Retries::NONE)
                .try_map("second", |it| Ok(it.tuple::<Event>()?.second)),
            _ => topology.iter("none", []),
        };
        let late = late.collect("late");
        let counts =
            counts.map("plain", |it| (it.window.start.as_secs(), it.value)).collect("counts");
        assert_eq!(run(topology).late, u64::from(choice != 3));
        // A correction replaces the result before it.
        let expected = BTreeMap::from([(0, 3 + u64::from(choice == 2)), (10, 3)]);
        assert_eq!(BTreeMap::from_iter(counts.take()), expected);
        assert_eq!(late.take(), Vec::from_iter((choice % 3 == 0).then_some(8)));
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn each_tuple_is_in_its_last_results_or_among_the_late(
        shape in shapes(),
        keep in prop_oneof![Just(0), 0..40_i64],
        steps in vec((0..3_i64, -45..8_i64, 0..2_u8), 0..100),
    ) {
        let (mut script, mut watermark, mut taken, mut late) = (Script::new(), 0, Vec::new(), Vec::new());
        for (id, (step, offset, key)) in (0..).zip(steps) {
            watermark += step;
            let event = Event { second: watermark + offset.max(-offset % 7 - 45 * (id as i64 % 2)), key, id };
            script = script.watermark(at(watermark)).feed([event]);
            let is_late = match shape {
                Shape::Sessions(_) => event.second + keep < watermark,
                _ => shape.windows(&[event]).keys().any(|&(.., end)| end + keep <= watermark),
            };
            if is_late { &mut late } else { &mut taken }.push(event);
        }
        let seen = script.finish(|events| with_kind!(shape, kind => {
            let windows = events.group_by(|it| &it.key).window(kind).correct_for(seconds(keep));
            let sums = windows.aggregate("sum", |it| u64::from(it.id) + 1, |sum, more| *sum += more);
            sums.map("result", |it| Ok(it.clone())).merge(&sums.late::<Event>().map("late", |it| Err(*it)))
        })).unwrap();
        let mut last = BTreeMap::new();
        for result in seen.iter().flatten() {
            let (start, end, before) = (result.window.start.as_secs(), result.window.end.as_secs(), last.len());
            last.retain(|&(key, from, to), _| key != result.key || from < start || to > end);
            prop_assert!(result.is_correction || last.len() == before);
            last.insert((result.key, start, end), result.value);
        }
        let sums = shape.windows(&taken).into_iter().map(|(at, events)| (at, events.iter().map(|it| u64::from(it.id) + 1).sum()));
        prop_assert_eq!(last, sums.collect());
        prop_assert_eq!(Vec::from_iter(seen.into_iter().filter_map(Result::err)), late);
    }
}

#[test]
fn each_side_of_a_join_has_its_own_late_tuples() {
    let topology = Topology::new();
    let left = stamped(&topology, &[20, 21, 3]);
    let right = [21, 22, 4].map(|second| koel::At { time: at(second), value: 0_u8 });
    let right = topology.iter("right", right).event_time("right-clock", seconds(0));
    let (left, right) = (left.group_by(|it| &it.key), right.group_by(|it| &it.value));
    let pairs = left.interval_join("join", &right, seconds(0), seconds(0)).drop_late();
    let late = pairs.late::<koel::At<u8>>().map("time", |it| it.time).collect("late");
    let pairs = pairs.map("second", |it| it.left.second).collect("pairs");
    assert_eq!((run(topology).late, pairs.take(), late.take()), (2, vec![21], vec![at(4)]));
}

#[test]
fn one_time_far_ahead_makes_nothing_late_and_is_counted() {
    const FAR: i64 = 4_000_000_000;
    for place in 0..5 {
        let (topology, mut times) = (Topology::new(), vec![1, 2, 3, 11, 12]);
        times.insert(place, FAR);
        let counts = tens(&stamped(&topology, &times)).collect("counts");
        let report = run(topology);
        assert_eq!((counts.sorted(), report.late), (vec![(0, 3), (10, 2), (FAR, 1)], 0));
        assert_eq!(report.strays, 1, "{times:?}");
    }
}

#[test]
fn a_shorter_leap_can_be_doubted_too() {
    let topology = Topology::new();
    let settings = EventTime::lateness(seconds(0)).max_leap(seconds(60));
    let counts =
        tens(&topology.iter("events", events(&[1, 2, 70, 3])).event_time("clock", settings));
    let counts = counts.collect("counts");
    assert_eq!((run(topology).strays, counts.sorted()), (1, vec![(0, 3), (70, 1)]));
}

#[test]
fn the_first_and_last_of_all_times_are_not_lost() {
    let times = [Timestamp::MIN, at(0), Timestamp::MAX].map(|time| koel::At { time, value: 0_u8 });
    let counted = Script::new().feed(times).finish(|times| {
        let (keyed, long) = (times.group_by(|it| &it.value), std::time::Duration::MAX);
        let counts =
            |counts: koel::Stream<koel::Windowed<u8, u64>>, name| counts.map(name, |it| it.value);
        counts(keyed.window(Tumbling::of(seconds(9))).count("fixed"), "a")
            .merge(&counts(keyed.window(koel::Sessions::with_gap(seconds(9))).count("gaps"), "b"))
            .merge(&keyed.in_time_order("order").map("c", |_| 1))
            .merge(&keyed.latest_join("latest", &keyed).map("d", |_| 1))
            .merge(&keyed.left_interval_join("near", &keyed, seconds(1), long).map("e", |_| 1))
    });
    assert_eq!(counted.unwrap().iter().sum::<u64>(), 4 * 3 + 6);
}

#[test]
fn a_window_that_has_closed_stays_closed_after_a_resume_at_another_parallelism() {
    let state = tempdir().unwrap();
    let topology = checkpointed(state.path()).threads(2);
    let endless = events(&[1, 2, 30]).into_iter().chain(std::iter::repeat(events(&[31])[0]));
    let counts =
        tens(&topology.iter("events", endless).event_time("clock", seconds(5))).collect("counts");
    stop_after(topology, &counts, 1);
    assert_eq!(counts.take(), [(0, 2)]);

    let topology = checkpointed(state.path()).threads(3).drop_state("events").drop_state("clock");
    tens(&topology.iter("others", events(&[3])).event_time("new-clock", seconds(5)))
        .collect("counts");
    assert!(error(topology).contains("it is late"));
}

#[test]
fn open_windows_are_not_resumed_with_other_measures() {
    let state = tempdir().unwrap();
    let start = |size| {
        let topology = checkpointed(state.path());
        let events = topology.iter("events", (0..).map(|second| events(&[second])[0]));
        let windows = events
            .event_time("clock", seconds(5))
            .group_by(|it| &it.key)
            .window(Tumbling::of(seconds(size)));
        (windows.count("count").collect("counts"), topology)
    };
    let (counts, topology) = start(10);
    stop_after(topology, &counts, 1);
    let error = error(start(60).1);
    assert!(
        error.contains("it had windows of 10 s every 10 s")
            && error.contains("has windows of 60 s"),
        "{error}"
    );
}
