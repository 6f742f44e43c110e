//! What the file spouts have in common: their paths, their readers and their positions.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use koel_engine::{Context, Next, Output, Partition, Resume, Tuple, permanent};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::buffer::{LineBuffer, MAX_TAKE, Survey};
use super::follow::Follow;
use super::inputs::Inputs;
use super::listing::{STDIN, StoredPath, identity};
use super::logged::{LoggedPipes, Seen};
use super::pieces::Pieces;
use super::pipes::{Feed, Pipes, pipe_name};
use super::stretches::Stretch;
use super::tail::Bookmark;
use super::throttle::Throttle;
use crate::folders::Folders;
use crate::logged::cursor::Place;

/// One executor's input, as buffers of whole lines or rows.
pub(crate) struct Source {
    pub(super) paths: Vec<PathBuf>,
    pub follow: bool,
    pub rate: Option<f64>,
    /// With this the input is rows, and may be gzip.
    pub survey: Option<Survey>,
    readers: VecDeque<Box<dyn Reader>>,
    /// Those that are done still have positions.
    done: Vec<Box<dyn Reader>>,
    /// The positions that belong to no reader.
    settled: Vec<Position>,
    throttle: Option<Arc<Mutex<Throttle>>>,
    news: News,
}

/// What event time has yet to be told of partitions.
pub(super) type News = Vec<(u64, Partition)>;

/// A part of where a file spout is in its input.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinesPosition(Position);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Position {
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
pub(super) trait Reader: Send {
    /// Its partitions, when it is new.
    fn partitions(&self) -> Vec<u64>;

    fn supply(&mut self, news: &mut News) -> Result<Supply<'_>>;

    /// Adds how far it has got.
    fn positions(&mut self, positions: &mut Vec<Position>);

    /// Hears that a checkpoint now holds this place in the log.
    fn release(&mut self, _place: Place) {}

    /// Ends the last lines that have no newline, when the run finishes, and returns their partitions and buffers.
    fn unfinished_lines(&mut self) -> Vec<(u64, &mut LineBuffer)> {
        Vec::new()
    }
}

pub(super) enum Supply<'a> {
    /// At least one line that starts before the offset `before`.
    Lines { buffer: &'a mut LineBuffer, before: u64, partition: u64 },
    /// No line now, and when to ask again.
    None(Next),
}

impl Source {
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let mut paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        if paths.is_empty() {
            paths.push(STDIN.into());
        }
        let (follow, rate, survey, readers, done, settled, throttle, news) = Default::default();
        Self { paths, follow, rate, survey, readers, done, settled, throttle, news }
    }

    pub fn open(&mut self, context: &Context) -> Result<()> {
        if context.resumes() { Ok(()) } else { self.begin(&[], &[], false, context) }
    }

    pub fn resume(&mut self, from: Resume<LinesPosition>, context: &Context) -> Result<()> {
        let [all, own] =
            [from.all, from.share].map(|list| Vec::from_iter(list.into_iter().map(|it| it.0)));
        self.begin(&all, &own, from.finished, context).map_err(permanent)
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
        let survey = self.survey.as_ref();
        let (index, parallelism) = (context.index(), context.parallelism());
        if !self.follow {
            let pieces = Pieces::new(&files, all, own, finished, survey.cloned(), context)?;
            self.readers.push_back(Box::new(pieces));
        } else if !finished {
            for root in roots.into_iter().skip(index).step_by(parallelism) {
                self.readers.push_back(Box::new(Follow::new(root, all, survey.cloned())?));
            }
        }
        match context.has_store() {
            _ if pipes.is_empty() || finished => {}
            true if first => {
                self.readers.push_back(Box::new(LoggedPipes::open(&pipes, all, survey, context)?));
            }
            true => {}
            false if context.has_event_time() => {
                for pipe in pipes.into_iter().skip(index).step_by(parallelism) {
                    let feed = Feed::start(vec![pipe], survey)?;
                    self.readers.push_back(Box::new(Pipes::new(feed, context.waker())));
                }
            }
            false => {
                let feed = context.shared(|| Feed::start(pipes, survey))?;
                self.readers.push_back(Box::new(Pipes::new(feed, context.waker())));
            }
        }
        let partitions = self.readers.iter().flat_map(|reader| reader.partitions());
        self.news.extend(partitions.map(|partition| (partition, Partition::Waiting)));
        Ok(())
    }

    /// Has `take` emit up to so many lines of a buffer that start before an offset, and say how
    /// many it took. No restart mends an input that cannot be read.
    #[inline(always)]
    pub fn next<T: Tuple + ?Sized>(
        &mut self,
        out: &mut Output<T>,
        take: impl FnOnce(&mut LineBuffer, usize, u64, &mut Output<T>) -> Result<usize>,
    ) -> Result<Next> {
        let mut wanted = Next::Done;
        // The readers take turns, so that a busy one starves no other.
        for _ in 0..self.readers.len() {
            self.readers.rotate_left(1);
            let Some(reader) = self.readers.back_mut() else { break };
            let supply = reader.supply(&mut self.news).map_err(permanent)?;
            self.news.drain(..).for_each(|(partition, status)| out.partition(partition, status));
            match supply {
                Supply::Lines { buffer, before, partition } => {
                    out.partition(partition, Partition::Reading);
                    let throttle = self.throttle.as_deref();
                    let allowed = match throttle.map_or(Ok(MAX_TAKE), |throttle| {
                        throttle.lock().take(MAX_TAKE, Instant::now())
                    }) {
                        Ok(allowed) => allowed,
                        Err(wait) => return Ok(Next::Wait(wait)),
                    };
                    let taken = take(buffer, allowed, before, out).map_err(permanent)?;
                    throttle.inspect(|throttle| throttle.lock().put_back(allowed - taken));
                    return Ok(Next::More);
                }
                Supply::None(Next::Done) => self.done.extend(self.readers.pop_back()),
                Supply::None(next) => wanted = sooner(wanted, next),
            }
        }
        Ok(wanted)
    }

    /// Has `take` emit the last lines that have no newline.
    pub fn finish<T: Tuple + ?Sized>(
        &mut self,
        out: &mut Output<T>,
        mut take: impl FnMut(&mut LineBuffer, usize, u64, &mut Output<T>) -> Result<usize>,
    ) -> Result<()> {
        for (partition, buffer) in self.all_readers().flat_map(|it| it.unfinished_lines()) {
            while buffer.has_line() {
                out.partition(partition, Partition::Reading);
                take(buffer, MAX_TAKE, u64::MAX, out).map_err(permanent)?;
            }
        }
        Ok(())
    }

    pub fn positions(&mut self) -> Vec<LinesPosition> {
        let mut positions = self.settled.clone();
        self.all_readers().for_each(|reader| reader.positions(&mut positions));
        positions.into_iter().map(LinesPosition).collect()
    }

    pub fn committed(&mut self, positions: Vec<LinesPosition>) {
        for position in positions {
            if let Position::Log(place) = position.0 {
                self.all_readers().for_each(|reader| reader.release(place));
            }
        }
    }

    fn all_readers(&mut self) -> impl Iterator<Item = &mut Box<dyn Reader>> {
        self.readers.iter_mut().chain(&mut self.done)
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

impl Clone for Source {
    fn clone(&self) -> Self {
        Self { follow: self.follow, rate: self.rate, ..Self::new(&self.paths) }
    }
}
