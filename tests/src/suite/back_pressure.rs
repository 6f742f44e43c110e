//! Queues stay bounded, and nothing deadlocks or stays paused.
//!
//! Memory is judged by the tuples under way, which does not depend on the machine's speed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use koel::{Bolt, Context, Counter, Data, Next, Output, RunError, Stream, Topology};

use super::{outcome, run, wait_until};

type Group<T> = fn(&Stream<T>) -> Stream<T>;

fn groupings<T: Data + Eq + std::hash::Hash>() -> [Group<T>; 5] {
    [
        |stream| stream.filter("forward", |_| true),
        Stream::shuffle,
        |stream| stream.group_by(|tuple| tuple).stream(),
        |stream| stream.custom(|_, executors| [executors - 1]),
        Stream::global,
    ]
}

/// Ends `stream` in a slow sink, and returns the most tuples that were ever made and not yet taken.
fn slow_sink<T: Data>(stream: &Stream<T>, made: Counter, taken: Counter) -> Arc<AtomicU64> {
    let peak = Arc::new(AtomicU64::new(0));
    let seen = peak.clone();
    let sink = stream.for_each("slow", move |_| {
        seen.fetch_max(made.get().saturating_sub(taken.get()), SeqCst);
        taken.increment();
        thread::sleep(Duration::from_micros(100));
    });
    sink.blocking();
    peak
}

#[test]
fn a_slow_sink_holds_an_endless_spout_back() {
    for group in groupings() {
        let topology = Topology::new().threads(2);
        let (made, taken) = (topology.counter("made"), topology.counter("taken"));
        let counter = made.clone();
        let numbers = topology.iter("numbers", (0_u64..).inspect(move |_| counter.increment()));
        let peak = slow_sink(&group(&numbers), made, taken.clone());
        let run = topology.start().unwrap();
        wait_until(|| taken.get() > 4000);
        run.control().stop();
        let report = outcome(run).unwrap();
        assert_eq!(report.counters["made"], report.counters["taken"]);
        // Forty milliseconds of this sink's work is at most 400 tuples an executor.
        assert!(peak.load(SeqCst) < 1200, "{peak:?} tuples were under way");
    }
}

#[test]
fn large_tuples_are_held_back_by_their_size() {
    for group in groupings() {
        let topology = Topology::new().threads(2);
        let (made, taken) = (topology.counter("made"), topology.counter("taken"));
        let counter = made.clone();
        let pages = (0..200).map(|page| format!("{page}{}", "x".repeat(1 << 20)));
        let pages = topology.iter("pages", pages.inspect(move |_| counter.increment()));
        let peak = slow_sink(&group(&pages), made, taken);
        assert_eq!(run(topology).counters["taken"], 200);
        assert!(peak.load(SeqCst) <= 6, "{peak:?} tuples were under way");
    }
}

#[test]
fn an_endless_flat_map_pauses_and_resumes_in_order() {
    let topology = Topology::new().threads(1);
    let (made, taken) = (topology.counter("made"), topology.counter("taken"));
    let counter = made.clone();
    let endless = topology.iter("start", [0_u64, 1]).flat_map("endless", move |_| {
        let counter = counter.clone();
        (0_u64..).inspect(move |_| counter.increment())
    });
    let mut expected = 0..;
    let checked = endless.filter("check", move |number| {
        assert_eq!(Some(*number), expected.next());
        true
    });
    let peak = slow_sink(&checked, made, taken.clone());
    let run = topology.start().unwrap();
    wait_until(|| taken.get() > 4000);
    run.control().abort();
    assert!(matches!(outcome(run), Err(RunError::Aborted)));
    assert!(peak.load(SeqCst) < 1200, "{peak:?} tuples were under way");
}

#[test]
fn an_endless_fused_flat_map_shares_its_thread() {
    let topology = Topology::new().threads(1);
    topology.iter("start", [()]).flat_map("endless", |()| 0_u64..).for_each("drop", |_| ());
    let other = topology.iter("other", 0..50_000).shuffle().collect("out");
    let run = topology.start().unwrap();
    other.wait_for(|numbers| numbers.len() == 50_000);
    run.control().abort();
    assert!(matches!(outcome(run), Err(RunError::Aborted)));
}

#[test]
fn a_million_tuples_from_one_input_do_not_deadlock() {
    for threads in [1, 2] {
        let topology = Topology::new().threads(threads);
        let burst = topology
            .iter("start", [1_000_000_u64])
            .bolt("burst", |&count, out| (0..count).for_each(|number| out.emit(&number)));
        let sums = burst
            .group_by(|number| number)
            .stream()
            .filter("pass", |_| true)
            .group_by(|_| &())
            .reduce("sum", |sum, more| *sum += more)
            .collect("out");
        run(topology);
        assert_eq!(sums.take(), [((), 499_999_500_000)]);
    }
}

#[test]
fn tuples_emitted_behind_a_paused_iterator_keep_their_place() {
    let topology = Topology::new().threads(2);
    let mixed = topology.iter("start", [0_u64, 100_000]).bolt("mix", |&base, out| {
        out.emit(&base);
        out.emit_all(base + 1..base + 50_000);
        out.emit(&(base + 50_000));
        out.emit_owned(base + 50_001);
        out.emit_all(base + 50_002..base + 100_000);
    });
    let (fused, apart) = (
        mixed.flat_map("again", |&number| [number]).collect("fused"),
        mixed.global().collect("apart"),
    );
    run(topology);
    assert!(fused.take().into_iter().eq(0..200_000));
    assert!(apart.take().into_iter().eq(0..200_000));
}

#[test]
fn the_spout_resumes_after_overload_and_idleness_in_turn() {
    for group in groupings() {
        let topology = Topology::new().threads(2);
        let (made, taken) = (topology.counter("made"), topology.counter("taken"));
        let (allowed, shut) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (give_waker, waker) = mpsc::channel();
        let (limit, counter) = (allowed.clone(), made.clone());
        let numbers = topology.spout_with("numbers", move |context| {
            give_waker.send(context.waker())?;
            Ok(Allowance { limit: limit.clone(), made: counter.clone() })
        });
        let (gate, counter) = (shut.clone(), taken.clone());
        let sink = group(&numbers).for_each("gate", move |_| {
            wait_until(|| !gate.load(SeqCst));
            counter.increment();
        });
        sink.blocking();
        let run = topology.start().unwrap();
        let waker = waker.recv().unwrap();
        for burst in [200_000, 1, 3, 200_000, 1, 70_000] {
            shut.store(true, SeqCst);
            let before = allowed.fetch_add(burst, SeqCst);
            waker.wake_by_ref();
            // Overload: the spout stops getting further.
            let mut last = before;
            wait_until(|| {
                made.get() > before && std::mem::replace(&mut last, made.get()) == made.get()
            });
            assert!(burst < 200_000 || made.get() < before + burst);
            shut.store(false, SeqCst);
            wait_until(|| taken.get() == before + burst);
        }
        run.control().finish();
        outcome(run).unwrap();
    }

    struct Allowance {
        limit: Arc<AtomicU64>,
        made: Counter,
    }

    impl koel::Spout for Allowance {
        type Outputs = koel::Output<u64>;

        fn next(&mut self, out: &mut Self::Outputs) -> koel::Result<Next> {
            let (from, limit) = (self.made.get(), self.limit.load(SeqCst));
            let to = limit.min(from + 16);
            (from..to).for_each(|number| out.emit(&number));
            self.made.add(to - from);
            Ok(if to == limit { Next::Idle } else { Next::More })
        }
    }
}

#[test]
fn a_rare_tuple_leaves_a_busy_executor() {
    let topology = Topology::new().threads(1);
    let rare = topology
        .iter("numbers", 0_u64..)
        .filter("rare", |number| [1, 5000].contains(number))
        .group_by(|number| number)
        .stream()
        .collect("out");
    let run = topology.start().unwrap();
    rare.wait_for(|numbers| numbers.len() == 2);
    run.control().stop();
    outcome(run).unwrap();
}

#[test]
fn sixty_four_executors_a_side_share_two_threads() {
    let topology = Topology::new().threads(2);
    let numbers = topology.parallel_iter("numbers", |_| 0..2000_u32).parallelism(64);
    let counts = numbers
        .shuffle()
        .map("key", |number| number % 500)
        .parallelism(64)
        .group_by(|key| key)
        .count("count")
        .parallelism(64)
        .collect("out");
    run(topology);
    assert!(counts.sorted().into_iter().eq((0..500).map(|key| (key, 256))));
}

#[test]
fn ticks_that_outrun_the_sink_neither_pile_up_nor_starve_the_input() {
    /// Each tick emits far more than the sink takes in a period.
    #[derive(Clone)]
    struct Chatty {
        lazily: bool,
        taken: Counter,
        made: u64,
    }

    impl Bolt for Chatty {
        type Input = u64;
        type Outputs = Output<u64>;

        fn open(&mut self, context: &mut Context) -> koel::Result<()> {
            context.tick_every(Duration::from_millis(1));
            Ok(())
        }

        fn execute(&mut self, _: &u64, _: &mut Output<u64>) -> koel::Result<()> {
            Ok(())
        }

        fn tick(&mut self, out: &mut Output<u64>) -> koel::Result<()> {
            assert!(self.made - self.taken.get() < 1000);
            self.made += 1000;
            if self.lazily {
                out.emit_all(0..1000)
            } else {
                (0..1000).for_each(|n| out.emit(&n))
            }
            Ok(())
        }
    }

    for lazily in [false, true] {
        let topology = Topology::new().threads(2);
        let taken = topology.counter("taken");
        let chatty = Chatty { lazily, taken: taken.clone(), made: 0 };
        let chatter = topology.iter("numbers", 0..).global().apply("chatty", chatty);
        slow_sink(&chatter, Counter::default(), taken.clone());
        let run = topology.start().unwrap();
        wait_until(|| taken.get() > 3000);
        run.control().finish();
        outcome(run).unwrap();
    }
}

#[test]
fn a_stuck_branch_does_not_hold_back_a_partly_filled_batch_for_another() {
    let topology = Topology::new().threads(1);
    let gate = Arc::new(AtomicBool::new(false));
    let open = gate.clone();
    // By its last tuple the free branch has large batches, and the other has never been used.
    let numbers = topology.iter("numbers", 0..=100_000_u64);
    let (stuck, free) =
        numbers.fork("split", |number, (stuck, free): &mut (Output<u64>, Output<u64>)| {
            free.emit(number);
            if *number == 100_000 {
                (0..100).for_each(|number| stuck.emit(&number));
            }
        });
    stuck.for_each("stuck", move |_| wait_until(|| open.load(SeqCst))).blocking();
    let free = free.shuffle().collect("free");
    let run = topology.start().unwrap();
    free.wait_for(|numbers| numbers.len() == 100_001);
    gate.store(true, SeqCst);
    outcome(run).unwrap();
}

#[test]
fn a_burst_travels_in_full_batches() {
    /// Counts the batches that reach it.
    #[derive(Clone)]
    struct Batches(Counter);

    impl Bolt for Batches {
        type Input = u64;
        type Outputs = ();

        fn execute(&mut self, _: &u64, (): &mut ()) -> koel::Result<()> {
            Ok(())
        }

        fn execute_batch(
            &mut self,
            tuples: &mut koel_engine::Tuples<'_, u64>,
            (): &mut (),
        ) -> koel::Result<()> {
            self.0.increment();
            tuples.for_each(drop);
            Ok(())
        }
    }

    for group in &groupings()[1..] {
        let topology = Topology::new().threads(1);
        let burst = topology
            .iter("start", [()])
            .bolt("burst", |(), out| (0..1_000_000).for_each(|number| out.emit(&number)));
        group(&burst).sink("batches", Batches(topology.counter("batches"))).parallelism(2);
        let batches = run(topology).counters["batches"];
        assert!((200..1500).contains(&batches), "{batches} batches");
    }
}
