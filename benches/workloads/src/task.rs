//! The command line that every benchmark program takes.

use std::{env, error::Error, fmt, num::NonZero, path::PathBuf, process, str::FromStr};

use crate::{Orders, Pace, Spread};

const USAGE: &str = "usage: PROGRAM keyed-words THREADS FILE
       PROGRAM wordcount THREADS FILE
       PROGRAM own-map-words THREADS FILE
       PROGRAM tracked-words THREADS FILE
       PROGRAM orders THREADS TUPLES KEYS even|skewed
       PROGRAM latency THREADS RATE SECONDS [WARM_UP_SECONDS]
       PROGRAM nexmark THREADS QUERY EVENTS
A trailing `--state DIR` asks for a checkpoint in DIR every second.";

/// What one run of a program is asked to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// The parallelism of the sources and of the stateful operator. At least one.
    pub threads: usize,
    /// The work and its input.
    pub work: Work,
    /// The folder that gets a checkpoint every second, or `None` for no checkpoints.
    pub state: Option<PathBuf>,
}

/// A kind of work with its input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work {
    /// Send every word of the file over a keyed exchange, count, and print digests.
    KeyedWords(PathBuf),
    /// Count the file's words by any built-in means, and print the ranking.
    WordCount(PathBuf),
    /// Emit the file's lines, split them, send every word over a keyed exchange into a bolt that
    /// counts in its own hash map, and print digests.
    OwnMapWords {
        /// The text.
        file: PathBuf,
        /// Whether every line is a tracked message, with its words anchored to it.
        tracked: bool,
    },
    /// Send every order over a keyed exchange, keep totals, and print digests.
    Orders(Orders),
    /// Send ticks on a schedule over a keyed exchange, count, and print digests and histograms.
    Latency(Pace),
    /// Run a query of the `koel-nexmark` crate, and print digests of its rows.
    Nexmark {
        /// The query's number.
        query: u8,
        /// How many events it reads.
        events: u64,
    },
}

/// A command line that names no [`Task`].
#[derive(Debug, PartialEq, Eq)]
pub struct UsageError(String);

impl Task {
    /// Reads the process's arguments, or prints the usage and exits with status 2.
    pub fn from_env() -> Self {
        let args: Vec<String> = env::args().skip(1).collect();
        Self::parse(&args).unwrap_or_else(|error| {
            eprintln!("{error}");
            process::exit(2)
        })
    }

    /// Parses the arguments that follow the program's name.
    pub fn parse(args: &[impl AsRef<str>]) -> Result<Self, UsageError> {
        let args: Vec<&str> = args.iter().map(AsRef::as_ref).collect();
        let (args, state) = match args.as_slice() {
            [args @ .., "--state", folder] => (args, Some(folder.into())),
            args => (args, None),
        };
        if args.contains(&"--state") {
            return Err(UsageError("`--state DIR` must come last, and once".into()));
        }
        let [name, threads, rest @ ..] = args else {
            return Err(UsageError("too few arguments".into()));
        };
        let work = match (*name, rest) {
            ("keyed-words", [file]) => Work::KeyedWords(file.into()),
            ("wordcount", [file]) => Work::WordCount(file.into()),
            ("own-map-words", [file]) => Work::OwnMapWords { file: file.into(), tracked: false },
            ("tracked-words", [file]) => Work::OwnMapWords { file: file.into(), tracked: true },
            ("orders", [tuples, keys, spread]) => Work::Orders(Orders {
                tuples: number("TUPLES", tuples)?,
                keys: number::<NonZero<u32>>("KEYS", keys)?.get(),
                spread: match *spread {
                    "even" => Spread::Even,
                    "skewed" => Spread::Skewed,
                    other => return Err(UsageError(format!("no spread is called `{other}`"))),
                },
            }),
            ("latency", [rate, seconds, warm_up @ ..]) if warm_up.len() <= 1 => {
                Work::Latency(Pace {
                    rate: number::<NonZero<u64>>("RATE", rate)?.get(),
                    seconds: number("SECONDS", seconds)?,
                    warm_up_seconds: number("WARM_UP_SECONDS", warm_up.first().unwrap_or(&"1"))?,
                })
            }
            ("nexmark", [query, events]) => {
                Work::Nexmark { query: number("QUERY", query)?, events: number("EVENTS", events)? }
            }
            _ => return Err(UsageError(format!("cannot run `{}`", args.join(" ")))),
        };
        let threads = number::<NonZero<usize>>("THREADS", threads)?.get();
        Ok(Self { threads, work, state })
    }

    /// The arguments that [`Task::parse`] turns back into this task.
    pub fn to_args(&self) -> Vec<String> {
        let (name, rest) = match &self.work {
            Work::KeyedWords(file) => ("keyed-words", vec![file.display().to_string()]),
            Work::WordCount(file) => ("wordcount", vec![file.display().to_string()]),
            Work::OwnMapWords { file, tracked } => {
                let name = if *tracked { "tracked-words" } else { "own-map-words" };
                (name, vec![file.display().to_string()])
            }
            Work::Orders(orders) => {
                let (tuples, keys) = (orders.tuples.to_string(), orders.keys.to_string());
                ("orders", vec![tuples, keys, orders.spread.to_string()])
            }
            Work::Latency(pace) => {
                let numbers = [pace.rate, pace.seconds, pace.warm_up_seconds];
                ("latency", numbers.map(|n| n.to_string()).into())
            }
            Work::Nexmark { query, events } => {
                ("nexmark", vec![query.to_string(), events.to_string()])
            }
        };
        let mut args = [vec![name.into(), self.threads.to_string()], rest].concat();
        if let Some(folder) = &self.state {
            args.extend(["--state".into(), folder.display().to_string()]);
        }
        args
    }
}

fn number<T: FromStr<Err: fmt::Display>>(name: &str, text: &str) -> Result<T, UsageError> {
    text.parse().map_err(|error| UsageError(format!("{name} cannot be `{text}`: {error}")))
}

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{USAGE}", self.0)
    }
}

impl Error for UsageError {}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Task, UsageError> {
        Task::parse(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn arguments_round_trip() {
        for line in [
            "keyed-words 2 text",
            "wordcount 1 text",
            "orders 3 500 10 even",
            "orders 3 500 10 skewed",
            "latency 2 1000 5 3",
            "nexmark 2 5 1000",
            "own-map-words 2 text",
            "tracked-words 2 text",
            "keyed-words 2 text --state folder",
            "orders 3 500 10 even --state folder",
        ] {
            assert_eq!(parse(line).unwrap().to_args().join(" "), line);
        }
    }

    #[test]
    fn tracking_and_checkpoints_are_off_unless_asked_for() {
        let work = |tracked| Work::OwnMapWords { file: "text".into(), tracked };
        assert_eq!(
            parse("own-map-words 2 text"),
            Ok(Task { threads: 2, work: work(false), state: None })
        );
        assert_eq!(
            parse("tracked-words 2 text --state folder"),
            Ok(Task { threads: 2, work: work(true), state: Some("folder".into()) })
        );
    }

    #[test]
    fn the_warm_up_defaults_to_a_second() {
        assert_eq!(parse("latency 2 1000 5"), parse("latency 2 1000 5 1"));
    }

    #[test]
    fn bad_lines_are_refused() {
        for line in [
            "wordcount",
            "wordcount 0 text",
            "sort 2 text",
            "orders 2 500 0 even",
            "orders 2 500 10 lumpy",
            "latency 2 0 5",
            "latency 2 1000 5 1 1",
            "nexmark 2 q5 1000",
            "tracked-words 2",
            "keyed-words 2 --state",
            "keyed-words 2 text --state",
            "keyed-words 2 --state folder text",
            "keyed-words 2 text --state one --state other",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
