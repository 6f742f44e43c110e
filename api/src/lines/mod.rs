//! The spout for lines of text, and the reading of files and pipes that it shares with the record spout.

mod buffer;
mod follow;
mod gzip;
mod inputs;
mod listing;
mod logged;
mod piece;
mod pieces;
mod pipes;
mod rotation;
mod source;
mod stretches;
mod tail;
mod throttle;
mod turns;

use std::path::PathBuf;

use anyhow::Result;
use koel_engine::{Context, ExecutorState, Next, Output, Replayable, Resume, Spout};

pub(crate) use self::buffer::{Layout, LineBuffer, Survey};
pub(crate) use self::source::{LinesPosition, Source};

/// Emits the lines of files, folders and standard input, without their line endings.
///
/// The executors divide the bytes evenly, so lines keep their order only with a parallelism of
/// one, or with event time, when each file is read whole by one executor.
/// Folders are read with all that is below them, except names that start with a dot.
///
/// The text must be UTF-8, with or without a byte-order mark, and with LF or CRLF line endings.
/// Anything else, or a line of more than 64 MiB, ends the run with the file and place.
///
/// It can replay, at any parallelism. With checkpoints, pipes are read through a log in the store.
/// On a cluster it reads no pipes, and every worker must see the same files under the same paths.
#[derive(Clone)]
pub struct Lines(Source);

impl Lines {
    /// Reads these files and folders. No path, or the path `-`, is standard input.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(Source::new(paths))
    }

    /// Reads standard input.
    pub fn stdin() -> Self {
        Self::new([listing::STDIN])
    }

    /// Keeps reading as files grow, are rotated or truncated, or appear in a folder, until the run
    /// is told to end. Each path is then read by one executor.
    pub fn follow(mut self, follow: bool) -> Self {
        self.0.follow = follow;
        self
    }

    /// Caps the lines that all executors together emit in a second.
    pub fn rate(mut self, lines_per_second: impl Into<Option<f64>>) -> Self {
        self.0.rate = lines_per_second.into();
        self
    }
}

#[inline(always)]
fn take(buffer: &mut LineBuffer, most: usize, before: u64, out: &mut Output<str>) -> Result<usize> {
    buffer.take(most, before, |line| out.emit(line))
}

impl Spout for Lines {
    type Outputs = Output<str>;

    const PARALLEL: bool = true;
    const PARTITIONED: bool = true;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.0.open(context)
    }

    fn next(&mut self, out: &mut Output<str>) -> Result<Next> {
        self.0.next(out, take)
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }

    fn finish(&mut self, out: &mut Output<str>) -> Result<()> {
        self.0.finish(out, take)
    }
}

impl Replayable for Lines {
    type Position = LinesPosition;

    fn positions(&mut self) -> Result<Vec<LinesPosition>> {
        Ok(self.0.positions())
    }

    fn resume(&mut self, from: Resume<LinesPosition>, context: &mut Context) -> Result<()> {
        self.0.resume(from, context)
    }

    fn committed(&mut self, positions: Vec<LinesPosition>) -> Result<()> {
        self.0.committed(positions);
        Ok(())
    }
}
