//! Koel's side of the benchmarks, on the public API with default settings.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use compact_str::CompactString;
use hashbrown::HashMap;
use koel::{Bolt, Guarantee, KeyedBolt, Lines, Next, Result, Stream, Topology, Value};
use koel_workloads::{Clock, Digest, Histogram, Order, Task, Tick, Totals, Work};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let task = Task::from_env();
    let mut topology = Topology::new().threads(task.threads);
    if let Some(folder) = &task.state {
        topology = topology.state(folder);
    }
    if let Work::OwnMapWords { tracked: true, .. } = task.work {
        topology = topology.guarantee(Guarantee::AtLeastOnce);
    }
    let is_plain = matches!(task.work, Work::KeyedWords(_)) && task.state.is_none();
    match task.work {
        Work::KeyedWords(file) => {
            words(&topology, file).group_by(|word| word).apply("count", CountWords::default())
        }
        Work::OwnMapWords { file, .. } => {
            words(&topology, file).group_by(|word| word).stream().sink("count", OwnMap::default())
        }
        Work::Orders(orders) => topology
            .parallel_iter("orders", move |share| {
                orders.share(share.index(), share.parallelism()).map(move |id| orders.order(id))
            })
            .group_by(|order| &order.customer)
            .apply("totals", SumOrders::default()),
        Work::Latency(pace) => {
            let clock = pace.start();
            let ticks = topology.spout_with("ticks", move |context| {
                Ok(Schedule(clock.ticks(context.index(), context.parallelism())))
            });
            ticks.group_by(|tick| &tick.key).apply(
                "count",
                TimeTicks { clock, digest: Digest::default(), histogram: Histogram::default() },
            )
        }
        Work::Nexmark { .. } => {
            eprintln!("Koel's entry for this work is the `nexmark` topology");
            return ExitCode::FAILURE;
        }
        Work::WordCount(_) => {
            eprintln!("Koel's entry for this work is the `wordcount` example");
            return ExitCode::FAILURE;
        }
    };
    if is_plain {
        // This one is also submitted to clusters.
        return topology.run();
    }
    match topology.try_run() {
        Ok(report) if report.replayed > 0 => eprintln!("{} lines were replayed", report.replayed),
        Ok(report) => {
            // The first comes before any input, and the last after all of it.
            task.state.inspect(|_| println!("checkpoints {}", report.checkpoints - 2));
            return ExitCode::SUCCESS;
        }
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

fn words(topology: &Topology, file: PathBuf) -> Stream<str> {
    let lines = topology.spout("lines", Lines::new([file]));
    lines.bolt("split", |line, out| line.split_ascii_whitespace().for_each(|word| out.emit(word)))
}

/// Managed state cannot be tracked, so this counts as a Storm bolt does.
#[derive(Clone, Default)]
struct OwnMap(HashMap<CompactString, u64>);

impl Bolt for OwnMap {
    type Input = str;
    type Outputs = ();

    fn execute(&mut self, word: &str, (): &mut ()) -> Result<()> {
        match self.0.get_mut(word) {
            Some(count) => *count += 1,
            None => _ = self.0.insert(word.into(), 1),
        }
        Ok(())
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        let mut digest = Digest::default();
        self.0.iter().for_each(|(word, count)| digest.add_word(word, *count));
        println!("{digest}");
        Ok(())
    }
}

#[derive(Clone, Default)]
struct CountWords(Digest);

impl KeyedBolt for CountWords {
    type Input = str;
    type Key = String;
    type State = Value<u64>;
    type Outputs = ();

    fn execute(&mut self, _: &str, count: &mut Value<u64>, (): &mut ()) -> Result<()> {
        *count.or_default() += 1;
        Ok(())
    }

    fn finish_key(&mut self, word: String, mut count: Value<u64>, (): &mut ()) -> Result<()> {
        self.0.add_word(&word, *count.or_default());
        Ok(())
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        println!("{}", self.0);
        Ok(())
    }
}

#[derive(Clone, Default)]
struct SumOrders(Digest);

impl KeyedBolt for SumOrders {
    type Input = Order;
    type Key = u64;
    type State = Value<Totals>;
    type Outputs = ();

    fn execute(&mut self, order: &Order, totals: &mut Value<Totals>, (): &mut ()) -> Result<()> {
        totals.or_default().add(order);
        Ok(())
    }

    fn finish_key(&mut self, customer: u64, mut totals: Value<Totals>, (): &mut ()) -> Result<()> {
        self.0.add_totals(customer, totals.or_default());
        Ok(())
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        println!("{}", self.0);
        Ok(())
    }
}

/// Polls the schedule, as the peers' sources do.
struct Schedule(koel_workloads::Ticks);

impl koel::Spout for Schedule {
    type Outputs = koel::Output<Tick>;

    const PARALLEL: bool = true;

    fn next(&mut self, out: &mut Self::Outputs) -> Result<Next> {
        Ok(match self.0.poll() {
            Some(tick) => {
                out.emit_owned(tick);
                Next::More
            }
            None if self.0.is_done() => Next::Done,
            None => Next::Wait(Duration::ZERO),
        })
    }
}

#[derive(Clone)]
struct TimeTicks {
    clock: Clock,
    digest: Digest,
    histogram: Histogram,
}

impl KeyedBolt for TimeTicks {
    type Input = Tick;
    type Key = u64;
    type State = Value<u64>;
    type Outputs = ();

    fn execute(&mut self, tick: &Tick, count: &mut Value<u64>, (): &mut ()) -> Result<()> {
        *count.or_default() += 1;
        self.clock.record(tick, &mut self.histogram);
        Ok(())
    }

    fn finish_key(&mut self, key: u64, mut count: Value<u64>, (): &mut ()) -> Result<()> {
        self.digest.add_count(key, *count.or_default());
        Ok(())
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        println!("{}\n{}", self.digest, self.histogram);
        Ok(())
    }
}
