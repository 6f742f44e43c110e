//! Keyed timers on both clocks, real and virtual.

use std::time::Duration;

use koel::test::{BoltTest, Script};
use koel::{KeyedBolt, Output, Result, Timer, Timers, Timestamp, Topology, Value};
use tempfile::tempdir;

use super::{Event, at, events, seconds};
use crate::suite::{checkpointed, error, outcome, stop_after};

/// Reports a key's count after it has been quiet for so long, on one clock or the other.
#[derive(Clone)]
struct Quiet {
    in_event_time: bool,
    after: Duration,
}

const EVENT: Quiet = Quiet { in_event_time: true, after: Duration::from_secs(10) };
const PROCESSING: Quiet = Quiet { in_event_time: false, ..EVENT };

impl KeyedBolt for Quiet {
    type Input = Event;
    type Key = u8;
    type State = (Value<u64>, Timers);
    type Outputs = Output<(i64, u64)>;

    fn execute(
        &mut self,
        event: &Event,
        (count, timers): &mut Self::State,
        _: &mut Self::Outputs,
    ) -> Result<()> {
        *count.or_default() += 1;
        timers.reset(match self.in_event_time {
            true => Timer::Event(at(event.second) + self.after),
            false => Timer::Processing(timers.now() + self.after),
        });
        Ok(())
    }

    fn timer(
        &mut self,
        _: &u8,
        timer: Timer,
        (count, _): &mut Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        out.emit_owned((timer.time().as_secs(), count.take().unwrap()));
        Ok(())
    }
}

#[test]
fn a_bolt_under_test_has_only_the_time_that_it_is_given() {
    let test = |bolt: Quiet| {
        let test = BoltTest::keyed(bolt, |it| &it.key)
            .feed(events(&[1]))
            .watermark(at(10))
            .advance(seconds(9));
        test.feed(events(&[12]))
            .watermark(at(22))
            .advance(seconds(10))
            .feed(events(&[30]))
            .advance(seconds(9))
    };
    assert_eq!(test(EVENT).stop().unwrap(), [(22, 2)]);
    assert_eq!(test(EVENT).finish().unwrap(), [(22, 2), (40, 1)]);
    assert_eq!(test(PROCESSING).stop().unwrap(), [(19, 2)]);
    assert_eq!(test(PROCESSING).finish().unwrap(), [(19, 2), (29, 1)]);
}

#[test]
fn virtual_processing_time_reaches_every_executor_of_a_topology() {
    let keys = |keys: std::ops::Range<u8>| keys.map(|key| Event { second: 0, key, id: 0 });
    let script =
        Script::new().feed(keys(0..20)).advance(seconds(6)).feed(keys(0..5)).advance(seconds(4));
    let fired = script.stop(|events| {
        let events = events.shuffle().map("copy", |it| *it).parallelism(2);
        events.group_by(|it| &it.key).apply("quiet", PROCESSING).parallelism(3)
    });
    assert_eq!(fired.unwrap(), [(10, 1); 15]);
}

#[derive(Clone)]
struct Forever;

impl KeyedBolt for Forever {
    type Input = u8;
    type Key = u8;
    type State = Timers;
    type Outputs = Output<(i64, bool)>;

    fn execute(&mut self, _: &u8, timers: &mut Timers, _: &mut Self::Outputs) -> Result<()> {
        timers.set(Timer::Event(at(1)));
        Ok(())
    }

    fn timer(
        &mut self,
        _: &u8,
        timer: Timer,
        timers: &mut Timers,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        out.emit_owned((timer.time().as_secs(), timers.watermark() == Timestamp::MAX));
        timers.set(Timer::Event(timer.time() + seconds(1)));
        Ok(())
    }
}

#[test]
fn a_timer_that_sets_the_next_keeps_up_and_lets_the_run_finish() {
    let fired = BoltTest::keyed(Forever, |it| it).feed([7]).watermark(at(50_000)).finish().unwrap();
    assert!(fired.into_iter().eq((1..=50_001).map(|second| (second, second > 50_000))));
}

#[test]
fn a_timer_in_event_time_needs_event_time() {
    let topology = Topology::new();
    topology.iter("keys", [7]).group_by(|it| it).apply("forever", Forever);
    assert!(error(topology).contains("has a timer in event time, but its input has none"));
}

#[test]
fn timers_in_processing_time_outlast_a_stop_a_rescale_and_the_time_to_live() {
    let state = tempdir().unwrap();
    let start = |threads, after| {
        let topology = checkpointed(state.path()).threads(threads);
        let keys = topology.iter("keys", (0..50).map(|key| Event { second: 0, key, id: 0 }));
        let endless = topology
            .iter("endless", 0_u64..)
            .bolt("none", |_, _: &mut Output<Event>| std::thread::sleep(Duration::from_millis(1)));
        let quiet = keys.merge(&endless);
        let fired = quiet.group_by(|it| &it.key).apply("quiet", Quiet { after, ..PROCESSING });
        (
            fired.time_to_live(Duration::from_millis(1)).collect("fired"),
            keys.collect("seen"),
            topology,
        )
    };
    let (early, seen, topology) = start(2, Duration::from_millis(400));
    stop_after(topology, &seen, 50);
    let (fired, _, topology) = start(3, seconds(1000));
    let (early, run) = (early.take().len(), topology.start().unwrap());
    fired.wait_for(|fired| fired.len() + early >= 50);
    run.control().stop();
    outcome(run).unwrap();
    assert!(fired.take().iter().map(|it| it.1).eq(vec![1; 50 - early]));
}
