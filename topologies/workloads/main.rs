//! Workloads for a balancer: the four of Long, Zhou and Zheng, and a word count.

mod schedule;
mod work;

use std::fmt::Write;
use std::num::NonZero;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use koel::{Output, Stream, Topology, Value};
use xxhash_rust::xxh3::xxh3_64;

use self::schedule::{Schedule, Task, micros_now};
use self::work::{Units, Work};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORDS_PER_TASK: u64 = 10;

/// Runs a workload. At its end it prints a row for each period: the start in milliseconds since
/// 1970, the tuples done, and their mean and greatest latency in microseconds, from when they were due.
#[derive(Parser)]
#[command(name = "workloads")]
struct Args {
    kind: Kind,
    /// How many tasks to run
    #[arg(long, default_value_t = 600_000)]
    tasks: u64,
    /// Tasks a second [default: as many as it can]
    #[arg(long)]
    rate: Option<NonZero<u64>>,
    /// The milliseconds that a row covers
    #[arg(long, default_value = "1000")]
    period: NonZero<u64>,
    /// For words: how many there are
    #[arg(long, default_value = "10000")]
    keys: NonZero<u64>,
    /// For words: the percentage that are one and the same
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u64).range(0..=100))]
    hot: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Cpu,
    Memory,
    Disk,
    Network,
    /// Each task is a line of ten words, which are counted
    Words,
}

/// Returns when each tuple was due.
fn heavy(tasks: &Stream<Task>, [cpu, memory, disk, network]: [usize; 4]) -> Stream<u64> {
    let units = Units { cpu, memory, disk, network };
    let loaded = tasks.map("load", move |task| (*task, units.payload(task.id)));
    let by_task = loaded.group_by(|(task, _)| &task.id).stream();
    by_task.apply_with("work", move |_| Work::new(units)).blocking()
}

fn words(tasks: &Stream<Task>, keys: u64, hot: u64) -> Stream<u64> {
    let lines = tasks.map("lines", move |task| {
        let numbers = (0..WORDS_PER_TASK).map(|at| task.id * WORDS_PER_TASK + at);
        let word = |it: u64| if xxh3_64(&it.to_le_bytes()) % 100 < hot { 0 } else { it % keys };
        (Vec::from_iter(numbers.map(|it| format!("w{}", word(it)))).join(" "), task.due)
    });
    let words = lines.bolt("split", |(line, due), out: &mut Output<(String, u64)>| {
        line.split(' ').for_each(|word| out.emit_owned((word.to_owned(), *due)));
    });
    words.group_by(|(word, _)| word).bolt("count", |(_, due), count: &mut Value<u64>, out| {
        *count.or_default() += 1;
        out.emit_owned(*due);
    })
}

fn main() -> ExitCode {
    let (topology, args) = Topology::with_args::<Args>();
    let tasks = topology.spout("tasks", Schedule::new(args.tasks, args.rate));
    let dues = match args.kind {
        Kind::Cpu => heavy(&tasks, [9, 4, 4, 3]),
        Kind::Memory => heavy(&tasks, [5, 8, 3, 4]),
        Kind::Disk => heavy(&tasks, [5, 3, 8, 4]),
        Kind::Network => heavy(&tasks, [2, 4, 5, 9]),
        Kind::Words => words(&tasks, args.keys.get(), args.hot),
    };
    let period = args.period.get();
    let times = dues.map("time", move |due| {
        let now = micros_now();
        (now / 1000 / period * period, now.saturating_sub(*due))
    });
    let periods = times.group_by(|(start, _)| start).aggregate(
        "periods",
        |&(_, latency)| (1_u64, latency, latency),
        |sum, more| *sum = (sum.0 + more.0, sum.1 + more.1, sum.2.max(more.2)),
    );
    periods.parallelism(1).print_sorted(
        "report",
        |(start, _)| *start,
        |(start, (count, sum, most)), line| {
            write!(line, "{start}\t{count}\t{}\t{most}", sum / count)
        },
    );
    topology.run()
}
