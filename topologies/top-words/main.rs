//! Rolling top words: the most frequent words of a sliding window.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use compact_str::CompactString;
use koel::{
    At, Bolt, Context, Lines, Output, Result, Sliding, Stdout, Timestamp, Topology, Windowed,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Prints the end of each window and its most frequent words, each with its count, with tabs between.
#[derive(Parser)]
#[command(name = "top-words")]
struct Args {
    /// What to read [default: standard input]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// How far back a ranking looks
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    window: Duration,
    /// The time between two rankings
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    every: Duration,
    /// How many words a ranking has
    #[arg(long, default_value_t = 5)]
    top: usize,
    /// Take each line's time from its first word, in RFC 3339, and not from when it is read
    #[arg(long)]
    timestamps: bool,
    /// How far a line may be behind the newest of its file
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    lateness: Duration,
    /// Keep reading as files grow
    #[arg(long)]
    follow: bool,
}

type Ranking = Windowed<(), Vec<(CompactString, u64)>>;

const HEARTBEAT: Duration = Duration::from_millis(250);

/// Gives each line its time.
#[derive(Clone)]
struct Stamp {
    timestamps: bool,
}

impl Bolt for Stamp {
    type Input = str;
    type Outputs = Output<At<String>>;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        context.tick_every(HEARTBEAT);
        Ok(())
    }

    fn execute(&mut self, line: &str, out: &mut Self::Outputs) -> Result<()> {
        let line = line.trim_ascii();
        let (first, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        match self.timestamps {
            _ if line.is_empty() => {}
            true => out.emit_owned(At { time: first.parse()?, value: rest.into() }),
            false => out.emit_owned(At { time: Timestamp::now(), value: line.into() }),
        }
        Ok(())
    }

    /// The machine's time passes when no line comes, too.
    fn tick(&mut self, out: &mut Self::Outputs) -> Result<()> {
        out.emit_all(
            (!self.timestamps).then(|| At { time: Timestamp::now(), value: String::new() }),
        );
        Ok(())
    }
}

fn main() -> ExitCode {
    let (topology, Args { files, window, every, top, timestamps, lateness, follow }) =
        Topology::with_args();
    topology
        .spout("lines", Lines::new(files).follow(follow))
        .apply("stamp", Stamp { timestamps })
        .event_time("clock", lateness)
        .bolt("split", |line, out| {
            for word in line.value.split_ascii_whitespace() {
                out.emit_owned(At { time: line.time, value: CompactString::new(word) });
            }
        })
        .group_by(|word| &word.value)
        .window(Sliding::of(window, every))
        .count("count")
        .top("rank", top, |&count| count)
        // Each window is ranked by one executor, and the next perhaps by another.
        .group_by_value(|_| 0_u8)
        .in_time_order("order")
        .sink(
            "report",
            Stdout::new(|ranking: &Ranking, line| {
                write!(line, "{}", ranking.window.end)?;
                ranking.value.iter().try_for_each(|(word, count)| write!(line, "\t{word} {count}"))
            }),
        );
    topology.run()
}
