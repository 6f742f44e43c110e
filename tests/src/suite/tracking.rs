//! At least once: trees, anchors, acks, replays, and the bound on pending messages.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use koel::{
    Anchor, Bolt, Direct, Files, Guarantee, Next, Output, Result, Spout, Stream, Topology,
    anchored, anyhow, ensure,
};
use proptest::prelude::*;
use tempfile::tempdir;

use super::checkpoints::Gate;
use super::policies::Tries;
use super::{QUICKLY, checkpointed, error, lines_in, outcome, run, seeded, wait_until};

fn tracked() -> Topology {
    Topology::new().threads(2).guarantee(Guarantee::AtLeastOnce)
}

/// A queue that sends a failed message again, and notes what it hears.
#[derive(Clone, Default)]
struct Queue {
    waiting: Vec<u64>,
    acked: Arc<Mutex<Vec<u64>>>,
    failed: Arc<Mutex<Vec<u64>>>,
    pending: u64,
    most_pending: Arc<AtomicU64>,
}

impl Queue {
    fn of(messages: u64) -> Self {
        Self { waiting: (0..messages).rev().collect(), ..Self::default() }
    }

    fn heard(&self) -> [Vec<u64>; 2] {
        [&self.acked, &self.failed].map(|ids| {
            let mut ids = ids.lock().unwrap().clone();
            ids.sort();
            ids
        })
    }
}

impl Spout for Queue {
    type Outputs = Output<u64>;

    fn next(&mut self, out: &mut Output<u64>) -> Result<Next> {
        let Some(id) = self.waiting.pop() else { return Ok(Next::Done) };
        out.emit_message(id, &id);
        self.pending += 1;
        self.most_pending.fetch_max(self.pending, Relaxed);
        Ok(Next::More)
    }

    fn ack(&mut self, id: u64) -> Result<()> {
        self.pending -= 1;
        self.acked.lock().unwrap().push(id);
        Ok(())
    }

    fn fail(&mut self, id: u64, _: &mut Output<u64>) -> Result<()> {
        self.pending -= 1;
        self.failed.lock().unwrap().push(id);
        self.waiting.push(id);
        Ok(())
    }
}

/// Passes each number on `copies` times, in some way.
fn hop(numbers: &Stream<u64>, way: usize, name: &str) -> (Stream<u64>, u32) {
    let same = |numbers: Stream<u64>| numbers.map(name, |number| *number);
    match way {
        0 => (same(numbers.shuffle()), 1),
        1 => (same(numbers.group_by(|number| number).stream()), 1),
        2 => (same(numbers.all()), 2),
        3 => (same(numbers.global()), 1),
        4 => (numbers.flat_map(name, |&number| [number; 3]), 3),
        5 => (numbers.filter(name, |_| true).merge(numbers), 2),
        6 => (
            numbers.map_async_unordered(name, 4, async |number| {
                tokio::task::yield_now().await;
                Ok(number)
            }),
            1,
        ),
        _ => (
            numbers.fork(name, |number, out: &mut Direct<u64>| {
                out.emit_to(out.receivers() - 1, number)
            }),
            1,
        ),
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_message_is_acked_only_when_its_whole_tree_is_done(
        ways in prop::collection::vec(0..8_usize, 0..5),
        bad in prop::collection::btree_set(0..300_u64, 0..5),
        max_pending in prop_oneof![Just(1), Just(7), Just(1000)],
    ) {
        let (topology, queue, done) = (tracked().max_pending(max_pending), Queue::of(300), Tries::default());
        let (mut numbers, mut leaves) = (topology.spout("queue", queue.clone()), 1);
        for (at, &way) in ways.iter().enumerate() {
            let (next, copies) = hop(&numbers, way, &format!("hop-{at}"));
            (numbers, leaves) = (next, leaves * copies);
        }
        let (acked, failing, counting) = (queue.acked.clone(), bad.clone(), done.clone());
        let early = Arc::new(AtomicBool::new(false));
        let noting = early.clone();
        // The last leaf of a bad message fails, when all the others are done.
        let sink = numbers.for_each("leaf", move |&number| {
            noting.fetch_or(acked.lock().unwrap().contains(&number), Relaxed);
            ensure!(counting.next(number) != leaves || !failing.contains(&number), "not this time");
            Ok(())
        });
        sink.retries(QUICKLY);
        prop_assert_eq!(run(topology).replayed, bad.len() as u64);
        prop_assert!(!early.load(Relaxed));
        prop_assert_eq!(queue.heard(), [Vec::from_iter(0..300), Vec::from_iter(bad.clone())]);
        prop_assert!((0..300).all(|number| done.of(number) == leaves << u32::from(bad.contains(&number))));
        prop_assert!(queue.most_pending.load(Relaxed) <= max_pending as u64);
    }
}

#[test]
fn untracked_messages_are_acked_at_once() {
    for guarantee in [Guarantee::ExactlyOnce, Guarantee::AtMostOnce] {
        let (topology, queue) = (Topology::new().guarantee(guarantee), Queue::of(5000));
        topology.spout("queue", queue.clone()).shuffle().for_each("out", |_| ());
        run(topology);
        assert_eq!(queue.heard(), [Vec::from_iter(0..5000), vec![]]);
    }
}

#[test]
fn the_engine_replays_tuples_that_have_no_id() {
    let (topology, tries) = (tracked().max_pending(10), Tries::default());
    let burst = topology.spout_fn("burst", |out| {
        out.emit_all((0..2000_u64).map(|number| number.to_string()));
        Ok(Next::Done)
    });
    let numbers = burst.shuffle().try_map("flaky", move |text| {
        let number = text.parse()?;
        ensure!(number % 100 != 0 || tries.next(number) > 2, "not this time");
        Ok(number)
    });
    let out = numbers.retries(QUICKLY).collect("out");
    assert_eq!(run(topology).replayed, 40);
    assert!(out.sorted().into_iter().eq(0..2000));
}

/// Emits one tuple for every three, anchored to all of them.
#[derive(Default)]
struct Threes(Vec<(u64, Anchor)>);

impl Bolt for Threes {
    type Input = u64;
    type Outputs = Output<Vec<u64>>;

    fn execute(&mut self, number: &u64, out: &mut Self::Outputs) -> Result<()> {
        self.0.push((*number, Anchor::current()));
        if self.0.len() == 3 {
            let (numbers, anchors): (_, Vec<_>) = self.0.drain(..).unzip();
            anchored(&anchors, || out.emit_owned(numbers));
            anchors.into_iter().for_each(Anchor::ack);
        }
        Ok(())
    }
}

#[test]
fn a_tuple_with_several_anchors_fails_all_their_messages_and_each_once() {
    // With three copies of each message, all anchors of a tuple are of one tree.
    for (copies, failed) in [(1, vec![3, 4, 5]), (3, vec![4])] {
        let (topology, queue, tries) = (tracked(), Queue::of(9), Tries::default());
        let numbers =
            topology.spout("queue", queue.clone()).flat_map("copy", move |&n| vec![n; copies]);
        let threes = numbers.global().apply_with("threes", |_| Ok(Threes::default()));
        let sink = threes.shuffle().for_each("picky", move |three| {
            ensure!(!three.contains(&4) || tries.next(4) > 1, "not this time");
            Ok(())
        });
        sink.retries(QUICKLY);
        run(topology);
        assert_eq!(queue.heard(), [Vec::from_iter(0..9), failed]);
    }
}

#[test]
fn an_anchor_may_be_settled_on_another_thread_and_fails_if_it_is_dropped() {
    let (topology, queue, tries) = (tracked(), Queue::of(6), Tries::default());
    let (sender, anchors) = mpsc::channel::<(u64, Anchor)>();
    thread::spawn(move || {
        for (number, anchor) in anchors {
            match (number, tries.next(number)) {
                (1, 1) => anchor.fail(anyhow!("not this time")).unwrap(),
                (2, 1) => drop(anchor),
                _ => anchor.ack(),
            }
        }
    });
    let numbers = topology.spout("queue", queue.clone());
    numbers
        .for_each("hand-over", move |&n| sender.send((n, Anchor::current())).unwrap())
        .retries(QUICKLY);
    run(topology);
    assert_eq!(queue.heard(), [Vec::from_iter(0..6), vec![1, 2]]);
}

#[test]
fn a_lost_tuple_times_out_and_one_that_is_always_lost_ends_the_run() {
    for times in [1, u32::MAX] {
        let (topology, tries) =
            (tracked().message_timeout(Duration::from_millis(10)), Tries::default());
        let (numbers, counted) = (topology.iter("numbers", 0..100_u64), tries.clone());
        numbers.shuffle().for_each("leaky", move |&number| {
            if counted.next(number) <= times && number == 50 {
                std::mem::forget(Anchor::current());
            }
        });
        if times == 1 {
            run(topology);
            assert!(tries.of(50) >= 2);
        } else {
            assert!(
                error(topology)
                    .starts_with("`numbers` failed 6 times on 50: the message timed out")
            );
        }
    }
}

/// All 300 messages queue at once behind a worker, so the last waits for 30 timeouts or more.
#[test]
fn queueing_far_past_the_timeout_causes_few_replays() {
    let topology = tracked().message_timeout(Duration::from_millis(20));
    let (sender, queue) = mpsc::channel::<(u64, Anchor)>();
    let worker = thread::spawn(move || {
        let work = queue.into_iter().map(|(number, anchor)| {
            thread::sleep(Duration::from_millis(2));
            anchor.ack();
            number
        });
        work.collect::<Vec<_>>()
    });
    topology
        .iter("numbers", 0..300)
        .for_each("queue", move |&n| sender.send((n, Anchor::current())).unwrap());
    run(topology);
    let done = worker.join().unwrap();
    assert!(done.len() <= 315, "{} tuples were worked on for 300", done.len());
    assert!(BTreeSet::from_iter(done).into_iter().eq(0..300));
}

#[test]
fn a_position_is_stored_only_when_all_before_it_is_acked() {
    let (state, held) = (tempdir().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let mut seen = Vec::new();
    for last in [false, true] {
        let gate = Gate::new(if last { 30 } else { 10 }, 30);
        let topology = checkpointed(state.path()).guarantee(Guarantee::AtLeastOnce);
        let holding = held.clone();
        let numbers = topology.spout("gate", gate.clone()).shuffle().map("hold", move |&number| {
            holding.lock().unwrap().extend((number == 15 && !last).then(Anchor::current));
            number
        });
        let out = numbers.collect("out");
        let run = topology.start().unwrap();
        if !last {
            gate.pass(10);
            gate.limit.store(20, Relaxed);
            out.wait_for(|numbers| numbers.len() == 20);
            let since = std::time::Instant::now();
            wait_until(|| since.elapsed() > Duration::from_millis(50));
            run.control().abort();
        }
        let _ = outcome(run);
        seen = out.sorted();
    }
    assert!((10..=15).contains(&seen[0]) && seen.iter().copied().eq(seen[0]..30), "{seen:?}");
}

#[test]
fn a_two_phase_sink_acks_only_what_it_has_committed() {
    #[derive(Clone)]
    struct Checking(Queue, std::path::PathBuf);

    impl Spout for Checking {
        type Outputs = Output<u64>;

        fn next(&mut self, out: &mut Output<u64>) -> Result<Next> {
            self.0.next(out)
        }

        fn ack(&mut self, id: u64) -> Result<()> {
            ensure!(lines_in(&self.1, "txt").contains(&id.to_string()), "{id} is in no file");
            Ok(())
        }
    }

    let folder = tempdir().unwrap();
    let topology = tracked().max_pending(40).checkpoint_interval(Duration::from_millis(20));
    let numbers = topology.spout("queue", Checking(Queue::of(205), folder.path().into()));
    numbers.shuffle().sink("out", Files::display(folder.path(), "txt"));
    run(topology);
    assert_eq!(lines_in(folder.path(), "txt").len(), 205);
}

#[test]
fn a_position_is_not_stored_past_a_message_that_its_spout_has_yet_to_send_again() {
    /// Sends a failed message again at once, or never gets round to it.
    #[derive(Clone)]
    struct Offsets(u64, bool);

    impl Spout for Offsets {
        type Outputs = Output<u64>;

        fn next(&mut self, out: &mut Output<u64>) -> Result<Next> {
            while self.0 < 10 {
                out.emit_message(self.0, &self.0);
                self.0 += 1;
            }
            Ok(Next::Idle)
        }

        fn fail(&mut self, id: u64, out: &mut Output<u64>) -> Result<()> {
            self.1.then(|| out.emit_message(id, &id));
            Ok(())
        }

        fn state(&mut self) -> Option<&mut dyn koel::ExecutorState> {
            Some(self)
        }
    }

    impl koel::Replayable for Offsets {
        type Position = u64;

        fn positions(&mut self) -> Result<Vec<u64>> {
            Ok(vec![self.0])
        }

        fn resume(&mut self, from: koel::Resume<u64>, _: &mut koel::Context) -> Result<()> {
            self.0 = from.share[0];
            Ok(())
        }
    }

    for at_once in [true, false] {
        let state = tempdir().unwrap();
        for mended in [false, true] {
            let topology = checkpointed(state.path()).guarantee(Guarantee::AtLeastOnce);
            let numbers =
                topology.spout("offsets", Offsets(0, at_once)).try_map("picky", move |&number| {
                    ensure!(number != 5 || mended, "not yet");
                    Ok(number)
                });
            let out = numbers
                .retries(koel::Retries::times(2).back_off(Duration::from_millis(20)))
                .collect("out");
            let run = topology.start().unwrap();
            if mended {
                out.wait_for(|numbers| numbers.contains(&5));
            } else {
                wait_until(|| out.has_ended() || run.metrics().checkpoints() > 5);
            }
            run.control().stop();
            let _ = outcome(run);
        }
    }
}
