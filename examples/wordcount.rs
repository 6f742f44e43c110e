//! Counts words. It shows a spout, a closure bolt, a grouping, an aggregate and the sinks.

use std::cmp::Reverse;
use std::fmt::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use koel::{Files, Lines, Stdout, Topology};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Counts the words in UTF-8 text, and prints them most frequent first.
#[derive(clap::Parser)]
#[command(name = "wordcount")]
struct Args {
    /// What to read [default: standard input]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// Write the counts, in any order, to DIR/*.tsv
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Read no faster than this
    #[arg(long, value_name = "LINES_PER_SECOND")]
    rate: Option<f64>,
    /// Keep reading as files grow, and report running counts
    #[arg(long)]
    follow: bool,
}

fn main() -> ExitCode {
    // Freed state then goes back to the system at once, while the report takes its place.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let (topology, args) = Topology::with_args::<Args>();
    let words = topology
        .spout("lines", Lines::new(args.files).follow(args.follow).rate(args.rate))
        .bolt("split", |line, out| {
            for word in line.split_ascii_whitespace() {
                out.emit(word); // borrowed: no allocation per word
            }
        })
        .group_by(|word| word);
    let counts = if args.follow { words.running_count("count") } else { words.count("count") };
    let roll = args.follow.then_some(Duration::from_secs(1));
    match args.output {
        Some(folder) => counts.sink("report", Files::new(folder, "tsv", row).roll_every(roll)),
        None if args.follow => counts.sink("report", Stdout::new(row)),
        None => counts.print_sorted("report", |(_, count)| Reverse(*count), row),
    };
    topology.run()
}

fn row((word, count): &(String, u64), line: &mut String) -> fmt::Result {
    write!(line, "{word}\t{count}")
}
