//! Checkpoints inside one process: restarts, resumes at another parallelism, and their cost.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use koel::{
    Bolt, Context, Ending, ExecutorState, Next, Output, Replayable, Replicated, Result, Resume,
    Retries, Saved, Share, Snapshot, Spout, Stream, Topology, TwoPhaseSink, Value, ensure,
};
use proptest::prelude::*;
use tempfile::tempdir;

use super::{QUICKLY, checkpointed, files_under, outcome, run, seeded, stop_after, wait_until};

fn numbers(topology: &Topology, below: u64) -> Stream<u64> {
    let share = move |share: Share| (share.index() as u64..below).step_by(share.parallelism());
    topology.parallel_iter("numbers", share)
}

/// Emits the numbers below a limit that the test raises, and is done at `end`.
#[derive(Clone)]
pub struct Gate {
    pub limit: Arc<AtomicU64>,
    pub committed: Arc<AtomicU64>,
    end: u64,
    next: u64,
}

impl Gate {
    pub fn new(limit: u64, end: u64) -> Self {
        Self { limit: Arc::new(limit.into()), committed: Arc::default(), end, next: 0 }
    }

    /// Lets the numbers below `limit` through, and waits until a checkpoint has them.
    pub fn pass(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
        wait_until(|| self.committed.load(Relaxed) == limit);
    }
}

impl Spout for Gate {
    type Outputs = Output<u64>;

    fn next(&mut self, out: &mut Output<u64>) -> Result<Next> {
        if self.next == self.end {
            return Ok(Next::Done);
        } else if self.next >= self.limit.load(Relaxed) {
            return Ok(Next::Wait(Duration::from_millis(1)));
        }
        out.emit(&self.next);
        self.next += 1;
        Ok(Next::More)
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }
}

impl Replayable for Gate {
    type Position = u64;

    fn positions(&mut self) -> Result<Vec<u64>> {
        Ok(vec![self.next])
    }

    fn resume(&mut self, from: Resume<u64>, _: &mut Context) -> Result<()> {
        self.next = from.share[0];
        Ok(())
    }

    fn committed(&mut self, positions: Vec<u64>) -> Result<()> {
        self.committed.store(positions[0], Relaxed);
        Ok(())
    }
}

/// Runs until a checkpoint has the numbers below the gate's limit, and stops.
pub fn stop_at(topology: Topology, gate: &Gate) {
    let run = topology.start().unwrap();
    gate.pass(gate.limit.load(Relaxed));
    run.control().stop();
    assert_eq!(outcome(run).unwrap().ending, Ending::Stopped);
}

proptest! {
    #![proptest_config(seeded(12))]

    /// A diamond, so that barriers must be aligned, with a paused iterator, a future, a combiner
    /// and keyed state on the way.
    #[test]
    fn failures_stops_and_aborts_at_any_parallelism_change_no_result(
        legs in prop::collection::vec((1..6_usize, any::<bool>()), 1..4),
        bad in prop::collection::hash_set(0..30_000_u64, 0..4),
    ) {
        let (state, bad) = (tempdir().unwrap(), Arc::new(Mutex::new(bad)));
        let (mut totals, mut seen) = (Vec::new(), BTreeMap::new());
        let mut failed = Vec::new();
        for (leg, &(threads, abort)) in legs.iter().chain(&[(2, false)]).enumerate() {
            let (topology, bad) = (checkpointed(state.path()).threads(threads), bad.clone());
            let numbers = numbers(&topology, 30_000).try_map("flaky", move |number| {
                ensure!(!bad.lock().unwrap().remove(number), "not this time");
                Ok(*number)
            });
            let numbers = numbers.retries(QUICKLY);
            let twice = numbers.shuffle().flat_map("twice", |&number| [number; 2]);
            let both = twice.merge(&numbers.map_async("later", 64, async |number| Ok(number)));
            let by_rest = both.group_by_value(|number| number % 100);
            let total = by_rest.aggregate("sum", |number| *number, |sum, more| *sum += more).collect("sums");
            let counted = by_rest.bolt("running", |number, count: &mut Value<u64>, out| {
                *count.or_default() += 1;
                out.emit_owned((number % 100, *count.or_default()));
            });
            let counted = counted.collect("counts");
            let run = topology.start().unwrap();
            if leg < legs.len() {
                wait_until(|| run.metrics().spouted() > 4000 || total.has_ended());
                if abort { run.control().abort() } else { run.control().stop() }
                failed.push(outcome(run).is_err());
            } else {
                prop_assert_eq!(outcome(run).unwrap().ending, Ending::Finished);
            }
            // A run may fail between a commit and the note of it. This sink then repeats itself.
            for update in counted.take() {
                let earlier = seen.insert(update, leg);
                prop_assert!(earlier.is_none_or(|earlier| earlier < leg && failed[earlier]));
            }
            totals.extend(total.take());
        }
        totals.sort();
        totals.dedup();
        let sum = |rest: u64| 3 * (rest..30_000).step_by(100).sum::<u64>();
        prop_assert_eq!(totals, Vec::from_iter((0..100).map(|rest| (rest, sum(rest)))));
        prop_assert!(seen.into_keys().eq((0..100).flat_map(|rest| (1..=900).map(move |count| (rest, count)))));
    }
}

#[test]
fn a_bounded_branch_finishes_once_while_the_rest_goes_on() {
    let (state, gate) = (tempdir().unwrap(), Gate::new(10, 20));
    let mut results = Vec::new();
    for threads in [3, 2] {
        let topology = checkpointed(state.path()).threads(threads);
        let small = numbers(&topology, 1000).group_by_value(|number| number % 2).count("small");
        let large = topology.spout("gate", gate.clone()).group_by(|_| &7).count("large");
        let both = small.merge(&large).collect("out");
        let run = topology.start().unwrap();
        if threads == 3 {
            both.wait_for(|counts| counts.len() == 2);
            run.control().stop();
        }
        gate.limit.store(if threads == 3 { 10 } else { 20 }, Relaxed);
        outcome(run).unwrap();
        results.push(both.sorted());
    }
    assert_eq!(results, [vec![(0, 500), (1, 500)], vec![(7, 20)]]);
}

/// Keeps the numbers, or their sum, and emits that at the finish.
#[derive(Clone, Default)]
struct Hoard<S>(S);

impl Bolt for Hoard<Vec<u64>> {
    type Input = u64;
    type Outputs = Output<u64>;

    fn execute(&mut self, number: &u64, _: &mut Output<u64>) -> Result<()> {
        self.0.push(*number);
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(&mut self.0)
    }

    fn finish(&mut self, out: &mut Output<u64>) -> Result<()> {
        out.emit_all(std::mem::take(&mut self.0));
        Ok(())
    }
}

impl Bolt for Hoard<Replicated<u64>> {
    type Input = u64;
    type Outputs = Output<u64>;

    fn execute(&mut self, number: &u64, _: &mut Output<u64>) -> Result<()> {
        *self.0 += number;
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(&mut self.0)
    }

    fn finish(&mut self, out: &mut Output<u64>) -> Result<()> {
        out.emit(&self.0);
        Ok(())
    }
}

#[test]
fn executor_state_is_dealt_out_again_or_copied() {
    let state = tempdir().unwrap();
    for (threads, limit) in [(2, 100), (5, 200), (5, 250), (3, 300)] {
        let (topology, gate) = (checkpointed(state.path()).threads(threads), Gate::new(limit, 300));
        let numbers = topology.spout("gate", gate.clone());
        let kept = numbers.shuffle().apply("list", Hoard(Vec::new())).collect("kept");
        let sums = numbers.all().apply("copy", Hoard(Replicated(0))).collect("sums");
        if limit < 300 {
            stop_at(topology, &gate);
            continue;
        }
        run(topology);
        assert!(kept.sorted().into_iter().eq(0..300));
        assert_eq!(sums.take(), [(0..300).sum::<u64>(); 3]);
    }
}

#[test]
fn a_checkpoint_costs_what_changed_and_leaves_few_files() {
    const KEYS: u64 = 200_000;
    let (state, gate) = (tempdir().unwrap(), Gate::new(KEYS, u64::MAX));
    let topology = |threads| {
        let topology = checkpointed(state.path()).threads(threads);
        let keys = topology.spout("gate", gate.clone()).group_by_value(|number| number % KEYS);
        let counts = keys.count("count").collect("out");
        (topology, counts)
    };
    stop_at(topology(2).0, &gate);
    let mut written: HashMap<_, _> = files_under(state.path()).into_iter().collect();
    let whole: u64 = written.values().sum();
    assert!(whole > 5 * KEYS);

    // A resume and 100 checkpoints of 400 keys each. Saving everything would take 100 times `whole`.
    let run = topology(2).0.start().unwrap();
    for round in 1..=100 {
        gate.pass(KEYS + round * 400);
        written.extend(files_under(&state.path().join("data")));
    }
    run.control().stop();
    outcome(run).unwrap();
    let added = written.values().sum::<u64>() - whole;
    assert!(added < 3 * whole, "{added} bytes were added to {whole}");
    assert!(files_under(state.path()).len() < 40);

    // Changing everything, again and again, must not pile up.
    let (topology, counts) = topology(3);
    let run = topology.start().unwrap();
    (2..=6).for_each(|round| gate.pass(round * KEYS));
    let kept: u64 = files_under(state.path()).iter().map(|(_, size)| size).sum();
    assert!(kept < 5 * whole, "{kept} bytes are kept for {whole}");
    run.control().finish();
    outcome(run).unwrap();
    assert!(counts.sorted().into_iter().eq((0..KEYS).map(|key| (key, 6))));
}

#[test]
fn an_idle_topology_writes_nothing() {
    let (state, gate) = (tempdir().unwrap(), Gate::new(5, 10));
    let topology = checkpointed(state.path());
    topology.spout("gate", gate.clone()).group_by(|number| number).count("count").collect("out");
    let run = topology.start().unwrap();
    gate.pass(5);
    let [before, after] = [(); 2].map(|()| {
        let checkpoints = run.metrics().checkpoints();
        wait_until(|| run.metrics().checkpoints() > checkpoints + 3);
        files_under(state.path())
    });
    assert_eq!(before, after);
}

#[test]
fn checkpoints_keep_completing_under_back_pressure() {
    let topology = checkpointed("memory://").threads(2);
    let endless = numbers(&topology, u64::MAX).flat_map("fan", |&number| [number; 50]);
    let counts = endless.shuffle().map("same", |number| *number).group_by(|number| number);
    let slow = topology.counter("slow");
    let taken = slow.clone();
    let sink = counts.stream().merge(&endless).for_each("slow", move |_| {
        thread::sleep(Duration::from_millis(1));
        slow.increment();
    });
    sink.blocking();
    let run = topology.start().unwrap();
    wait_until(|| run.metrics().checkpoints() >= 8);
    // The barriers got through because little was queued, not because the sink caught up with much.
    assert!(taken.get() < 100_000);
    run.control().stop();
    assert_eq!(outcome(run).unwrap().emitted["fan"] * 2, taken.get());
}

/// An executor, and the number of one of its transactions.
type Id = (usize, u64);

/// A ledger of committed numbers, whose first commits fail.
#[derive(Clone, Default)]
struct Fickle {
    open: Vec<u64>,
    committed: Arc<Mutex<BTreeMap<Id, Vec<u64>>>>,
    commits: Arc<AtomicU64>,
    failures: u64,
    executor: usize,
}

impl TwoPhaseSink for Fickle {
    type Input = u64;
    type Transaction = (Id, Vec<u64>);

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.executor = context.index();
        Ok(())
    }

    fn write(&mut self, number: &u64) -> Result<()> {
        self.open.push(*number);
        Ok(())
    }

    fn prepare(&mut self, number: u64) -> Result<Option<Self::Transaction>> {
        let numbers = std::mem::take(&mut self.open);
        Ok((!numbers.is_empty()).then_some(((self.executor, number), numbers)))
    }

    fn commit(&mut self, (id, numbers): &Self::Transaction) -> Result<()> {
        ensure!(self.commits.fetch_add(1, Relaxed) >= self.failures, "the line is down");
        self.committed.lock().unwrap().insert(*id, numbers.clone());
        Ok(())
    }
}

#[test]
fn what_was_stored_but_not_committed_is_committed_by_the_next_run() {
    let (state, sink) = (tempdir().unwrap(), Fickle { failures: 1, ..Fickle::default() });
    for threads in [3, 1] {
        let topology = checkpointed(state.path()).threads(threads);
        numbers(&topology, 50_000).sink("ledger", sink.clone()).retries(Retries::NONE);
        let error = outcome(topology.start().unwrap()).err().map(|error| error.to_string());
        assert_eq!(error.as_deref(), (threads == 3).then_some("`ledger` failed: the line is down"));
    }
    let mut all: Vec<_> = sink.committed.lock().unwrap().values().flatten().copied().collect();
    all.sort();
    assert!(all.into_iter().eq(0..50_000));
}

#[test]
fn a_commit_that_fails_again_in_recovery_restarts_and_is_never_dropped() {
    let sink = Fickle { failures: 3, ..Fickle::default() };
    let topology = checkpointed("memory://").drop_state("ledger");
    topology.iter("numbers", 0..100).sink("ledger", sink.clone()).retries(QUICKLY);
    assert_eq!(run(topology).restarts, 3);
    assert!(sink.committed.lock().unwrap().values().flatten().copied().eq(0..100));
}

#[test]
fn a_full_sink_brings_the_checkpoint_forward() {
    #[derive(Clone)]
    struct Small(u64);

    impl TwoPhaseSink for Small {
        type Input = u64;
        type Transaction = u64;

        fn write(&mut self, _: &u64) -> Result<()> {
            self.0 += 1;
            Ok(())
        }

        fn prepare(&mut self, _: u64) -> Result<Option<u64>> {
            Ok(Some(std::mem::take(&mut self.0)))
        }

        fn commit(&mut self, _: &u64) -> Result<()> {
            Ok(())
        }

        fn is_full(&self) -> bool {
            self.0 >= 1000
        }
    }

    let topology = checkpointed("memory://").checkpoint_interval(Duration::from_secs(3600));
    numbers(&topology, u64::MAX).sink("small", Small(0));
    let run = topology.start().unwrap();
    wait_until(|| run.metrics().checkpoints() > 3);
}

#[test]
fn a_list_that_only_grows_survives_with_and_without_dead_letters() {
    #[derive(Clone, Default)]
    struct Growing(Vec<u64>, usize);

    impl ExecutorState for Growing {
        fn save(&mut self, snapshot: &mut Snapshot) -> Result<()> {
            let saved = std::mem::replace(&mut self.1, self.0.len());
            let from = if snapshot.keep_earlier() { saved } else { 0 };
            self.0[from..].iter().try_for_each(|number| snapshot.add(number))
        }

        fn restore(&mut self, saved: &Saved, context: &mut Context) -> Result<()> {
            self.0.restore(saved, context)
        }
    }

    impl Bolt for Growing {
        type Input = u64;
        type Outputs = Output<usize>;

        fn execute(&mut self, number: &u64, out: &mut Output<usize>) -> Result<()> {
            self.0.push(*number);
            out.emit(&self.0.len());
            Ok(())
        }

        fn state(&mut self) -> Option<&mut dyn ExecutorState> {
            Some(self)
        }
    }

    for dead_letters in [false, true] {
        let state = tempdir().unwrap();
        for limit in [10, 20] {
            let (topology, gate) = (checkpointed(state.path()), Gate::new(limit, 30));
            let lengths = topology.spout("gate", gate.clone()).apply("grow", Growing::default());
            dead_letters.then(|| lengths.dead_letters(QUICKLY).collect("dead"));
            let lengths = lengths.collect("lengths");
            stop_at(topology, &gate);
            assert_eq!(lengths.take().last(), Some(&(limit as usize)));
        }
    }
}

#[test]
fn a_barrier_waits_for_work_under_way() {
    /// Emits each number a few polls after it came.
    #[derive(Default)]
    struct Slow(Vec<u64>, u32, Option<std::task::Waker>);

    impl Bolt for Slow {
        type Input = u64;
        type Outputs = Output<u64>;

        fn execute(&mut self, number: &u64, _: &mut Output<u64>) -> Result<()> {
            self.0.push(*number);
            Ok(())
        }

        fn poll(&mut self, out: &mut Output<u64>) -> Result<Poll<()>> {
            self.1 += 1;
            if self.1.is_multiple_of(50) {
                out.emit_all(std::mem::take(&mut self.0));
            }
            if self.0.is_empty() {
                return Ok(Poll::Ready(()));
            }
            self.2.as_ref().unwrap().wake_by_ref();
            Ok(Poll::Pending)
        }
    }

    let (state, mut all) = (tempdir().unwrap(), Vec::new());
    for last in [false, false, true] {
        let topology = checkpointed(state.path()).threads(2);
        let slow = numbers(&topology, 60_000)
            .apply_with("slow", |context| Ok(Slow(vec![], 0, Some(context.waker()))));
        let out = slow.collect("out");
        if last {
            drop(run(topology))
        } else {
            stop_after(topology, &out, 1)
        }
        all.extend(out.take());
    }
    all.sort();
    assert!(all.into_iter().eq(0..60_000));
}
