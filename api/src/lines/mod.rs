//! The spout for lines of text.

mod buffer;
mod follow;
mod listing;
mod pieces;
mod pipes;
mod tail;
mod throttle;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use koel_engine::{Context, Next, Output, Spout};
use parking_lot::Mutex;

use self::buffer::{LineBuffer, MAX_TAKE};
use self::follow::Follow;
use self::pieces::Pieces;
use self::pipes::{Feed, Pipes};
use self::throttle::Throttle;

/// Emits the lines of files, folders and standard input, without their line endings.
///
/// The executors divide the bytes evenly, so lines keep their order only with a parallelism of
/// one. Folders are read with all that is below them, except names that start with a dot.
///
/// The text must be UTF-8, with or without a byte-order mark, and with LF or CRLF line endings.
/// Anything else, or a line of more than 64 MiB, ends the run with the file and place.
pub struct Lines {
    paths: Vec<PathBuf>,
    follow: bool,
    rate: Option<f64>,
    readers: VecDeque<Box<dyn Reader>>,
    throttle: Option<Arc<Mutex<Throttle>>>,
}

/// What the executors of one spout have in common.
#[derive(Clone)]
struct Inputs {
    /// The paths that are not pipes, and the files under them with their sizes.
    roots: Vec<PathBuf>,
    files: Arc<[(Arc<Path>, u64)]>,
    feed: Option<Feed>,
    throttle: Option<Arc<Mutex<Throttle>>>,
}

/// One kind of input of one executor.
trait Reader: Send {
    fn supply(&mut self) -> Result<Supply<'_>>;

    /// The buffers that hold a last line with no newline, when the run is told to finish.
    fn unfinished_lines(&mut self) -> Vec<&mut LineBuffer> {
        Vec::new()
    }
}

enum Supply<'a> {
    /// At least one line that starts before the offset `before`.
    Lines { buffer: &'a mut LineBuffer, before: u64 },
    /// No line now, and when to ask again.
    None(Next),
}

impl Lines {
    /// Reads these files and folders. No path, or the path `-`, is standard input.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let mut paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        if paths.is_empty() {
            paths.push(listing::STDIN.into());
        }
        Self { paths, follow: false, rate: None, readers: VecDeque::new(), throttle: None }
    }

    /// Reads standard input.
    pub fn stdin() -> Self {
        Self::new([listing::STDIN])
    }

    /// Keeps reading as files grow, are rotated or truncated, or appear in a folder, until the run
    /// is told to end. Each path is then read by one executor.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Caps the lines that all executors together emit in a second.
    pub fn rate(self, lines_per_second: impl Into<Option<f64>>) -> Self {
        Self { rate: lines_per_second.into(), ..self }
    }

    fn find_inputs(&self) -> Result<Inputs> {
        if let Some(rate) = self.rate {
            ensure!(
                rate > 0.0 && rate.is_finite(),
                "the rate must be a number above zero, not {rate}"
            );
        }
        let (mut pipes, mut roots, mut files) = (Vec::new(), Vec::new(), Vec::new());
        for path in &self.paths {
            if listing::is_pipe(path)? {
                pipes.push(path.clone());
                continue;
            }
            roots.push(path.clone());
            for file in listing::files(path) {
                files.push(file.map(|(path, metadata)| (path, metadata.len()))?);
            }
        }
        let feed = (!pipes.is_empty()).then(|| Feed::start(pipes)).transpose()?;
        let throttle = self.rate.map(|rate| Arc::new(Mutex::new(Throttle::new(rate))));
        Ok(Inputs { roots, files: files.into(), feed, throttle })
    }
}

/// A timed wait also serves a reader that is idle, if a little late.
fn sooner(one: Next, other: Next) -> Next {
    match (one, other) {
        (Next::Wait(one), Next::Wait(other)) => Next::Wait(one.min(other)),
        (Next::Wait(_), _) => one,
        _ => other,
    }
}

impl Clone for Lines {
    fn clone(&self) -> Self {
        Self { paths: self.paths.clone(), readers: VecDeque::new(), throttle: None, ..*self }
    }
}

impl Spout for Lines {
    type Outputs = Output<str>;

    const PARALLEL: bool = true;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        let Inputs { roots, files, feed, throttle } = context.shared(|| self.find_inputs())?;
        self.throttle = throttle;
        if let Some(feed) = feed {
            self.readers.push_back(Box::new(Pipes::new(feed, context.waker())));
        }
        if !self.follow {
            self.readers.push_back(Box::new(Pieces::new(&files, context)));
        } else {
            for root in roots.into_iter().skip(context.index()).step_by(context.parallelism()) {
                self.readers.push_back(Box::new(Follow::new(root)?));
            }
        }
        Ok(())
    }

    fn next(&mut self, out: &mut Output<str>) -> Result<Next> {
        let mut wanted = Next::Done;
        // The readers take turns, so that a busy one starves no other.
        for _ in 0..self.readers.len() {
            self.readers.rotate_left(1);
            let Some(reader) = self.readers.back_mut() else { break };
            match reader.supply()? {
                Supply::Lines { buffer, before } => {
                    let throttle = self.throttle.as_deref();
                    let allowed = match throttle.map_or(Ok(MAX_TAKE), |throttle| {
                        throttle.lock().take(MAX_TAKE, Instant::now())
                    }) {
                        Ok(allowed) => allowed,
                        Err(wait) => return Ok(Next::Wait(wait)),
                    };
                    let taken = buffer.take(allowed, before, |line| out.emit(line))?;
                    throttle.inspect(|throttle| throttle.lock().put_back(allowed - taken));
                    return Ok(Next::More);
                }
                Supply::None(Next::Done) => _ = self.readers.pop_back(),
                Supply::None(next) => wanted = sooner(wanted, next),
            }
        }
        Ok(wanted)
    }

    fn finish(&mut self, out: &mut Output<str>) -> Result<()> {
        for buffer in self.readers.iter_mut().flat_map(|reader| reader.unfinished_lines()) {
            buffer.cut_off();
            if buffer.has_line() {
                buffer.take(1, u64::MAX, |line| out.emit(line))?;
            }
        }
        Ok(())
    }
}
