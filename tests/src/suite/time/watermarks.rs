//! What holds windows open and what does not.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use koel::test::Collected;
use koel::{Bolt, EventTime, Next, Output, Partition, Result, Run, Spout, Stream, Topology};

use super::{Event, events, seconds, tens};
use crate::suite::{outcome, run, wait_until};

const SOON: Duration = Duration::from_millis(20);

fn event(second: i64) -> Event {
    events(&[second])[0]
}

enum Order {
    Emit(u64, &'static [i64]),
    Say(u64, Partition),
}

/// Its first executor does as it is told, and the others have no partition.
struct Puppet {
    orders: Option<mpsc::Receiver<Order>>,
    unnamed: Vec<u64>,
    caught_up: Option<u64>,
}

impl Spout for Puppet {
    type Outputs = Output<Event>;

    const PARALLEL: bool = true;
    const PARTITIONED: bool = true;

    fn next(&mut self, out: &mut Output<Event>) -> Result<Next> {
        let Some(orders) = &self.orders else { return Ok(Next::Idle) };
        self.unnamed.drain(..).for_each(|id| out.partition(id, Partition::Waiting));
        match orders.try_recv() {
            Ok(Order::Emit(id, seconds)) => {
                out.partition(id, Partition::Reading);
                out.emit_all(events(seconds));
                self.caught_up.take_if(|other| *other == id);
            }
            Ok(Order::Say(id, Partition::CaughtUp)) => self.caught_up = Some(id),
            Ok(Order::Say(id, status)) => out.partition(id, status),
            Err(_) => {}
        }
        self.caught_up.inspect(|&id| out.partition(id, Partition::CaughtUp));
        Ok(Next::Wait(Duration::from_millis(1)))
    }
}

/// A run of a puppet with two partitions, and a bolt of some kind between it and event time.
fn puppet(
    between: fn(Stream<Event>) -> Stream<Event>,
) -> (mpsc::Sender<Order>, Collected<(i64, u64)>, Run) {
    let (topology, (orders, inbox)) = (Topology::new().threads(3), mpsc::channel());
    let mut inbox = Some(inbox);
    let events = topology.spout_with("puppet", move |it| {
        Ok(Puppet {
            orders: inbox.take_if(|_| it.index() == 0),
            unnamed: vec![0, 1],
            caught_up: None,
        })
    });
    let settings = EventTime::lateness(seconds(0)).idle_after(SOON);
    let counts = tens(&between(events).event_time("clock", settings)).collect("counts");
    (orders, counts, topology.start().unwrap())
}

const BETWEEN: [fn(Stream<Event>) -> Stream<Event>; 2] =
    [|events| events, |events| events.map("copy", |it| *it).unfused()];

#[test]
fn a_partition_that_is_not_yet_open_holds_windows_and_an_executor_with_none_does_not() {
    for (orders, counts, run) in BETWEEN.map(puppet) {
        orders.send(Order::Emit(0, &[1, 2, 15, 45])).unwrap();
        wait_until(|| run.metrics().spouted() == 4);
        std::thread::sleep(3 * SOON);
        orders.send(Order::Emit(1, &[3, 4, 12])).unwrap();
        counts.wait_for(|counts| !counts.is_empty());
        assert_eq!(counts.take(), [(0, 4)]);
        orders.send(Order::Say(1, Partition::Ended)).unwrap();
        counts.wait_for(|counts| counts == [(10, 2)]);
    }
}

#[test]
fn a_partition_that_is_caught_up_holds_no_window_until_it_has_tuples_again() {
    for (orders, counts, run) in BETWEEN.map(puppet) {
        orders.send(Order::Emit(0, &[1, 2, 15])).unwrap();
        orders.send(Order::Say(1, Partition::CaughtUp)).unwrap();
        counts.wait_for(|counts| counts == [(0, 2)]);
        for order in [Order::Emit(1, &[16, 17]), Order::Emit(0, &[55])] {
            orders.send(order).unwrap();
        }
        wait_until(|| run.metrics().spouted() == 6);
        std::thread::sleep(3 * SOON);
        orders.send(Order::Emit(1, &[18, 20])).unwrap();
        counts.wait_for(|counts| counts == [(0, 2), (10, 4)]);
    }
}

#[test]
fn a_spout_that_names_no_partition_goes_idle_by_itself() {
    let topology = Topology::new().threads(2);
    let quiet = topology.spout_fn("quiet", |_: &mut Output<Event>| Ok(Next::Idle));
    let quiet = quiet.event_time("quiet-clock", EventTime::lateness(seconds(0)).idle_after(SOON));
    let busy = topology.iter("busy", (0..).map(event)).event_time("busy-clock", seconds(0));
    let counts = tens(&busy.merge(&quiet)).collect("counts");
    let _run = topology.start().unwrap();
    counts.wait_for(|counts| counts.starts_with(&[(0, 10), (10, 10)]));
}

#[test]
fn a_partition_under_back_pressure_is_not_idle() {
    let (topology, released) = (Topology::new().threads(2), Arc::new(AtomicBool::new(false)));
    let (settings, mut next) = (EventTime::lateness(seconds(0)).idle_after(SOON), 0);
    let slow = topology.spout_fn("slow", move |out| {
        out.emit_owned(event(next));
        next += 1;
        Ok(if next < 100 { Next::Wait(Duration::ZERO) } else { Next::Done })
    });
    let gate = released.clone();
    slow.shuffle().for_each("stall", move |_| wait_until(|| gate.load(Relaxed))).blocking();
    let fast = topology.iter("fast", (0..100).map(event)).event_time("fast-clock", settings);
    let counts = tens(&slow.event_time("slow-clock", settings).merge(&fast)).collect("counts");
    let run = topology.start().unwrap();
    wait_until(|| run.metrics().spouted() > 100);
    std::thread::sleep(5 * SOON);
    assert!(run.metrics().spouted() < 150);
    released.store(true, Relaxed);
    outcome(run).unwrap();
    assert_eq!(counts.sorted(), Vec::from_iter((0..10).map(|ten| (10 * ten, 20))));
}

/// Emits what it has gathered only when it must.
#[derive(Clone, Default)]
struct Gather(Vec<Event>);

impl Bolt for Gather {
    type Input = Event;
    type Outputs = Output<Event>;

    fn execute(&mut self, event: &Event, _: &mut Output<Event>) -> Result<()> {
        self.0.push(*event);
        Ok(())
    }

    fn flush(&mut self, out: &mut Output<Event>) -> Result<()> {
        out.emit_all(std::mem::take(&mut self.0));
        Ok(())
    }
}

#[test]
fn watermarks_pass_bolts_that_buffer_await_and_shuffle_but_never_their_tuples() {
    let topology = Topology::new().threads(3);
    let events = topology.iter("events", (0..).map(event)).event_time("clock", seconds(0));
    let events =
        events.apply("gather", Gather::default()).map_async_unordered("call", 500, async |event| {
            tokio::time::sleep(Duration::from_millis(event.second as u64 % 7)).await;
            Ok(event)
        });
    let counts = tens(&events.shuffle().flat_map("twice", |it| [*it; 2])).collect("counts");
    let run = topology.start().unwrap();
    counts.wait_for(|counts| counts.len() >= 300);
    run.control().stop();
    assert_eq!(outcome(run).unwrap().late, 0);
    assert!(counts.take().into_iter().zip(0..).all(|(count, ten)| count == (10 * ten, 20)));
}

#[test]
fn a_fast_partition_is_kept_near_a_slow_one() {
    let (topology, [slowest, lead]) =
        (Topology::new().threads(2), [(); 2].map(|()| Arc::new(AtomicI64::new(0))));
    let (place, most) = (slowest.clone(), lead.clone());
    let mut next = 0;
    let slow = topology.spout_fn("slow", move |out| {
        next += 1000;
        out.emit_owned(event(next));
        place.store(next, Relaxed);
        Ok(if next < 1_000_000 { Next::Wait(Duration::from_millis(2)) } else { Next::Done })
    });
    let fast = topology.iter("fast", (0..1_000_000).map(event)).filter("watch", move |it| {
        most.fetch_max(it.second - slowest.load(Relaxed), Relaxed);
        true
    });
    let both =
        slow.event_time("slow-clock", seconds(0)).merge(&fast.event_time("fast-clock", seconds(0)));
    let windows =
        both.group_by(|it| &it.key).window(koel::Tumbling::of(seconds(1000))).uncombined();
    let total = Arc::new(AtomicU64::new(0));
    let sum = total.clone();
    windows.count("count").for_each("sum", move |it| _ = sum.fetch_add(it.value, Relaxed));
    run(topology);
    assert_eq!(total.load(Relaxed), 1_001_000);
    assert!(lead.load(Relaxed) < 700_000, "{lead:?}");
}

#[test]
fn each_topic_of_a_subscription_is_a_partition() {
    let topics = tempfile::tempdir().unwrap();
    for (topic, seconds) in
        [("time.early", 0..30), ("time.late", 5000..5030), ("time.middle", 90..120)]
    {
        let topology = Topology::new().topics(topics.path());
        topology.iter("events", seconds.map(event)).publish(topic);
        run(topology);
    }
    let topology = Topology::new().topics(topics.path());
    let events = topology.subscribe::<Event>("events", "time.*");
    let counts =
        tens(&events.event_time("clock", EventTime::lateness(seconds(0)).idle_after(SOON)));
    let (counts, _run) = (counts.collect("counts"), topology.start().unwrap());
    let closed = [0, 10, 20, 90, 100, 110, 5000, 5010].map(|start| (start, 10));
    counts.wait_for(|counts| counts == closed);
}

#[test]
fn windows_that_are_open_when_their_input_ends_are_in_time_for_a_merge() {
    for threads in [1, 3] {
        let topology = Topology::new().threads(threads);
        let counts = |name: &str, end| {
            let events = topology.iter(name, (0..end).map(event));
            let events = events.event_time(&format!("{name}-clock"), seconds(0));
            let windows = events.group_by(|it| &it.key).window(koel::Tumbling::of(seconds(10)));
            windows.count(&format!("{name}-count"))
        };
        let both = counts("short", 25).merge(&counts("long", 50_000));
        let windows = both.group_by(|it| &it.key).window(koel::Tumbling::of(seconds(10)));
        let sums = windows.aggregate("sum", |it| it.value, |sum, more| *sum += more);
        let sums = sums.map("plain", |it| it.value).collect("sums");
        run(topology);
        assert_eq!(sums.take()[..4], [20, 20, 15, 10]);
    }
}

#[test]
fn a_bolt_that_awaits_keeps_tuples_with_their_partitions() {
    let (orders, counts, _run) = puppet(|events| {
        events.map_async("call", 100, async |event| {
            tokio::time::sleep(SOON).await;
            Ok(event)
        })
    });
    for order in [Order::Emit(0, &[1, 2, 45]), Order::Emit(1, &[3, 4, 12]), Order::Emit(0, &[46])] {
        orders.send(order).unwrap();
    }
    counts.wait_for(|counts| counts == [(0, 4)]);
}
