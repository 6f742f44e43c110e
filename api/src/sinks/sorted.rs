//! The sorted report: each sender formats and sorts runs of lines, and one executor merges them.

use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use koel_engine::{Bolt, Context, Data, Ending, ExecutorState, Output, Saved, Snapshot, Tuple};
use koel_runner::write_stdout;
use serde::{Deserialize, Serialize};

use super::format::Format;
use crate::stream::{Sink, Stream};

/// About how many bytes are sorted at once. They fit in the cache.
const RUN_BYTES: usize = 1 << 20;
/// How many are printed at once. On a cluster, each time is a write to the master's disk.
const PRINTED_BYTES: usize = 512 << 10;

impl<T: Tuple + ?Sized> Stream<T> {
    /// Adds a sink that prints a line for each tuple when the run finishes, in order of `key` and
    /// then of their text. Until then it holds the lines in memory, and in checkpoints.
    /// Resuming a run that has finished prints them again.
    pub fn print_sorted<K: Data + Ord>(
        &self,
        name: &str,
        key: impl Fn(&T) -> K + Clone + Send + 'static,
        format: impl Fn(&T, &mut String) -> std::fmt::Result + Send + Sync + 'static,
    ) -> Sink {
        let format = Format::Function(Arc::new(format));
        let runs = self.with_helpers(name, move |_| Sorter {
            format: format.clone(),
            key: key.clone(),
            text: String::new(),
            lines: Vec::new(),
        });
        runs.global().sink(name, Merger { name: String::new(), runs: Vec::new(), saved: 0 })
    }
}

/// Sorted lines.
#[derive(Clone, Serialize, Deserialize)]
struct Run<K> {
    /// Each line's key and length.
    lines: Vec<(K, usize)>,
    text: String,
}

/// A line as it is ordered.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Line<'a, K> {
    key: &'a K,
    /// The start of the text, which settles most ties in one comparison.
    prefix: u64,
    text: &'a str,
}

/// The lines that `lines` cuts `text` into.
fn cut<'a, K>(lines: &'a [(K, usize)], mut text: &'a str) -> impl Iterator<Item = Line<'a, K>> {
    lines.iter().map(move |(key, length)| {
        // A line has at least its newline, and what follows it is masked off.
        let first = text.as_bytes().first_chunk().copied().unwrap_or_else(|| {
            std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
        });
        let prefix = u64::from_be_bytes(first) & u64::MAX << (8 * 8_usize.saturating_sub(*length));
        let line;
        (line, text) = text.split_at(*length);
        Line { key, prefix, text: line }
    })
}

struct Sorter<T: ?Sized, K, F> {
    format: Format<T>,
    key: F,
    text: String,
    lines: Vec<(K, usize)>,
}

impl<T: Tuple + ?Sized, K: Data + Ord, F: Fn(&T) -> K + 'static> Bolt for Sorter<T, K, F> {
    type Input = T;
    type Outputs = Output<Run<K>>;

    fn execute(&mut self, tuple: &T, out: &mut Self::Outputs) -> Result<()> {
        let start = self.text.len();
        self.format.append(tuple, &mut self.text)?;
        self.lines.push(((self.key)(tuple), self.text.len() - start));
        if self.text.len() + size_of_val(&*self.lines) >= RUN_BYTES {
            self.flush(out)
        } else {
            Ok(())
        }
    }

    fn flush(&mut self, out: &mut Self::Outputs) -> Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let mut run = Run {
            lines: Vec::with_capacity(self.lines.len()),
            text: String::with_capacity(self.text.len()),
        };
        for line in cut(&self.lines, &self.text).sorted_unstable() {
            run.lines.push((line.key.clone(), line.text.len()));
            run.text.push_str(line.text);
        }
        self.lines.clear();
        self.text.clear();
        out.emit_owned(run);
        Ok(())
    }
}

#[derive(Clone)]
struct Merger<K> {
    name: String,
    runs: Vec<Run<K>>,
    /// How many of them the last checkpoint has.
    saved: usize,
}

impl<K: Data> ExecutorState for Merger<K> {
    fn save(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let saved = std::mem::replace(&mut self.saved, self.runs.len());
        let new = if snapshot.keep_earlier() { &self.runs[saved..] } else { &self.runs };
        new.iter().try_for_each(|run| snapshot.add(run))
    }

    fn restore(&mut self, saved: &Saved, context: &mut Context) -> Result<()> {
        self.runs.restore(saved, context)
    }
}

impl<K: Data + Ord> Bolt for Merger<K> {
    type Input = Run<K>;
    type Outputs = ();

    /// The master tells repeats by the writer's name, so no two executors may share one.
    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.name = format!("{}#{}", context.name(), context.index());
        Ok(())
    }

    fn execute(&mut self, run: &Run<K>, (): &mut ()) -> Result<()> {
        self.runs.push(run.clone());
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }

    /// Printing may block here, because every executor has done its work.
    fn close(&mut self, ending: Ending) -> Result<()> {
        if ending != Ending::Finished {
            return Ok(());
        }
        // The same lines are cut the same way, so after a crash the master can skip what it has.
        let (mut buffer, mut number) = (String::new(), 0);
        for line in self.runs.iter().map(|run| cut(&run.lines, &run.text)).kmerge() {
            buffer.push_str(line.text);
            if buffer.len() >= PRINTED_BYTES {
                write_stdout(&self.name, number, buffer.as_bytes())?;
                number += 1;
                buffer.clear();
            }
        }
        Ok(write_stdout(&self.name, number, buffer.as_bytes())?)
    }
}
