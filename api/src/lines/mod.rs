//! The spout for lines of text.

mod buffer;
mod follow;
mod inputs;
mod listing;
mod logged;
mod pieces;
mod pipes;
mod rotation;
mod stretches;
mod tail;
mod throttle;

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use koel_engine::{Context, ExecutorState, Next, Output, Replayable, Resume, Spout, permanent};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::buffer::{LineBuffer, MAX_TAKE};
use self::follow::Follow;
use self::inputs::Inputs;
use self::listing::{StoredPath, identity};
use self::logged::{LoggedPipes, Seen};
use self::pieces::Pieces;
use self::pipes::{Feed, Pipes, pipe_name};
use self::stretches::Stretch;
use self::tail::Bookmark;
use self::throttle::Throttle;
use crate::folders::Folders;
use crate::logged::cursor::Place;

/// Emits the lines of files, folders and standard input, without their line endings.
///
/// The executors divide the bytes evenly, so lines keep their order only with a parallelism of
/// one. Folders are read with all that is below them, except names that start with a dot.
///
/// The text must be UTF-8, with or without a byte-order mark, and with LF or CRLF line endings.
/// Anything else, or a line of more than 64 MiB, ends the run with the file and place.
///
/// It can replay, at any parallelism. With checkpoints, pipes are read through a log in the store.
/// On a cluster it reads no pipes, and every worker must see the same files under the same paths.
pub struct Lines {
    paths: Vec<PathBuf>,
    follow: bool,
    rate: Option<f64>,
    readers: VecDeque<Box<dyn Reader>>,
    /// Those that are done still have positions.
    done: Vec<Box<dyn Reader>>,
    /// The positions that belong to no reader.
    settled: Vec<Position>,
    throttle: Option<Arc<Mutex<Throttle>>>,
}

/// A part of where the line spout is in its input.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinesPosition(Position);

#[derive(Clone, Serialize, Deserialize)]
enum Position {
    /// What the spout was given.
    Input {
        paths: Vec<StoredPath>,
        follow: bool,
    },
    Read(Stretch),
    Followed(Bookmark),
    Log(Place),
    Pipe(Seen),
}

/// One kind of input of one executor.
trait Reader: Send {
    fn supply(&mut self) -> Result<Supply<'_>>;

    /// Adds how far it has got.
    fn positions(&mut self, positions: &mut Vec<Position>);

    /// Hears that a checkpoint now holds this place in the log.
    fn release(&mut self, _place: Place) {}

    /// Ends the last lines that have no newline, when the run finishes, and returns their buffers.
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
        let (readers, done, settled) = Default::default();
        Self { paths, follow: false, rate: None, readers, done, settled, throttle: None }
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

    /// `all` are the positions of all executors at the checkpoint, and `own` this one's share of them.
    fn begin(
        &mut self,
        all: &[Position],
        own: &[Position],
        finished: bool,
        context: &Context,
    ) -> Result<()> {
        let Inputs { pipes, roots, files, throttle } =
            context.shared(|| Inputs::find(self, context))?;
        let first = context.index() == 0;
        all.iter().try_for_each(|position| self.check_input(position, finished))?;
        if first && (self.follow || context.has_store()) {
            roots.iter().try_for_each(|root| Folders::of(context)?.read(root))?;
        }
        self.throttle = throttle;
        let paths = self.paths.iter().map(|path| StoredPath::new(path)).collect();
        self.settled.extend(first.then_some(Position::Input { paths, follow: self.follow }));
        if !self.follow {
            self.readers.push_back(Box::new(Pieces::new(&files, all, own, finished, context)?));
        } else if !finished {
            for root in roots.into_iter().skip(context.index()).step_by(context.parallelism()) {
                self.readers.push_back(Box::new(Follow::new(root, all)?));
            }
        }
        if pipes.is_empty() || finished {
            return Ok(());
        }
        if !context.has_store() {
            let feed = context.shared(|| Feed::start(pipes))?;
            self.readers.push_back(Box::new(Pipes::new(feed, context.waker())));
        } else if first {
            self.readers.push_back(Box::new(LoggedPipes::open(&pipes, all, context)?));
        }
        Ok(())
    }

    #[inline(always)]
    fn read(&mut self, out: &mut Output<str>) -> Result<Next> {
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
                Supply::None(Next::Done) => self.done.extend(self.readers.pop_back()),
                Supply::None(next) => wanted = sooner(wanted, next),
            }
        }
        Ok(wanted)
    }

    /// Paths may be added to a run that has not finished, but none taken away.
    fn check_input(&self, position: &Position, finished: bool) -> Result<()> {
        let Position::Input { paths, follow } = position else { return Ok(()) };
        let now: HashSet<_> = self.paths.iter().map(|path| identity(path)).collect();
        let change = match paths.iter().find(|path| !now.contains(&identity(path.path()))) {
            Some(gone) => {
                format!("was reading {}, which is not given now", pipe_name(gone.path()).display())
            }
            None if *follow != self.follow => {
                format!("was {}following its files", if *follow { "" } else { "not " })
            }
            None if finished && paths.len() < self.paths.len() => {
                "has finished, and there is more input now".into()
            }
            None => return Ok(()),
        };
        bail!(
            "the stored run {change}: give the same input, or start over (another `--state`, or `koel remove`)"
        )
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
        Self::new(&self.paths).follow(self.follow).rate(self.rate)
    }
}

impl Spout for Lines {
    type Outputs = Output<str>;

    const PARALLEL: bool = true;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        if context.resumes() { Ok(()) } else { self.begin(&[], &[], false, context) }
    }

    /// No restart mends a file that is not text.
    fn next(&mut self, out: &mut Output<str>) -> Result<Next> {
        self.read(out).map_err(permanent)
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }

    fn finish(&mut self, out: &mut Output<str>) -> Result<()> {
        for buffer in self
            .readers
            .iter_mut()
            .chain(&mut self.done)
            .flat_map(|reader| reader.unfinished_lines())
        {
            if buffer.has_line() {
                buffer.take(1, u64::MAX, |line| out.emit(line)).map_err(permanent)?;
            }
        }
        Ok(())
    }
}

impl Replayable for Lines {
    type Position = LinesPosition;

    fn positions(&mut self) -> Result<Vec<LinesPosition>> {
        let mut positions = self.settled.clone();
        self.readers
            .iter_mut()
            .chain(&mut self.done)
            .for_each(|reader| reader.positions(&mut positions));
        Ok(positions.into_iter().map(LinesPosition).collect())
    }

    fn resume(&mut self, from: Resume<LinesPosition>, context: &mut Context) -> Result<()> {
        let [all, own] =
            [from.all, from.share].map(|list| Vec::from_iter(list.into_iter().map(|it| it.0)));
        self.begin(&all, &own, from.finished, context).map_err(permanent)
    }

    fn committed(&mut self, positions: Vec<LinesPosition>) -> Result<()> {
        for position in positions {
            if let Position::Log(place) = position.0 {
                self.readers
                    .iter_mut()
                    .chain(&mut self.done)
                    .for_each(|reader| reader.release(place));
            }
        }
        Ok(())
    }
}
