//! Squares a stream of numbers. It shows dead letters, and files that hold each result once however
//! often a run with `--state` is killed.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use koel::{Files, Lines, Retries, Topology};

/// Reads a number from each line, and writes it with its square.
#[derive(clap::Parser)]
#[command(name = "squares")]
struct Args {
    /// What to read [default: standard input]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// Write the squares to DIR/*.tsv, and the lines that are not numbers to DIR/*.rejected
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// Read no faster than this
    #[arg(long, value_name = "LINES_PER_SECOND")]
    rate: Option<f64>,
}

fn main() -> ExitCode {
    let (topology, args) = Topology::with_args::<Args>();
    let numbers = topology
        .spout("lines", Lines::new(args.files).rate(args.rate))
        .try_map("parse", |line| Ok(line.trim().parse::<i64>()?));
    // Text that is not a number will not become one, so it gets no second try.
    numbers.dead_letters(Retries::NONE).sink("rejects", Files::display(&args.output, "rejected"));
    numbers.sink(
        "squares",
        Files::new(&args.output, "tsv", |&number: &i64, line| {
            write!(line, "{number}\t{}", i128::from(number).pow(2))
        }),
    );
    topology.run()
}
