//! Reads standard input and other pipes on threads of their own, and shares the lines among executors.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::thread;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use koel_engine::{Next, Partition};
use parking_lot::Mutex;

use super::buffer::{LineBuffer, Survey, cannot_read};
use super::gzip;
use super::listing::{STDIN, partition_of};
use super::source::{News, Position, Reader, Supply};

/// How many blocks of lines may wait for an executor.
const WAITING_BLOCKS: usize = 8;

/// The executors that found no block, and want to hear of the next.
#[derive(Clone, Default)]
struct Hungry(Arc<Mutex<Vec<Waker>>>);

impl Hungry {
    fn add(&self, waker: &Waker) {
        let mut wakers = self.0.lock();
        if !wakers.iter().any(|other| other.data() == waker.data()) {
            wakers.push(waker.clone());
        }
    }

    fn wake(&self) {
        self.0.lock().drain(..).for_each(Waker::wake);
    }
}

/// The blocks of whole lines from all the pipes.
#[derive(Clone)]
pub(super) struct Feed {
    blocks: Receiver<Result<LineBuffer>>,
    hungry: Hungry,
    /// That of the first pipe. With event time a feed has only one.
    partition: u64,
}

impl Feed {
    /// Starts to read. A thread ends with its pipe, or at its first read after the run has ended.
    pub fn start(paths: Vec<PathBuf>, survey: Option<&Survey>) -> Result<Self> {
        let (sender, blocks) = bounded(WAITING_BLOCKS);
        let hungry = Hungry::default();
        let partition = partition_of(&paths[0], 0);
        for path in paths {
            let (sender, hungry, survey) = (sender.clone(), hungry.clone(), survey.cloned());
            thread::Builder::new().name("koel-pipe".into()).spawn(move || {
                if let Err(error) = pump(&path, survey.as_ref(), &sender, &hungry) {
                    // If nobody listens, the run has ended anyway.
                    let _ = sender.send(Err(error));
                }
                drop(sender);
                hungry.wake();
            })?;
        }
        Ok(Self { blocks, hungry, partition })
    }
}

/// What messages call a pipe.
pub(super) fn pipe_name(path: &Path) -> &Path {
    if path == Path::new(STDIN) { Path::new("standard input") } else { path }
}

pub(super) fn open_pipe(path: &Path) -> Result<File> {
    let opened = match path == Path::new(STDIN) {
        true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    let input = opened.with_context(|| cannot_read(pipe_name(path)))?;
    if input.is_terminal() {
        koel_runner::hide_progress();
    }
    Ok(input)
}

fn pump(
    path: &Path,
    survey: Option<&Survey>,
    blocks: &Sender<Result<LineBuffer>>,
    hungry: &Hungry,
) -> Result<()> {
    let (pipe, mut buffer) = (open_pipe(path)?, LineBuffer::new(pipe_name(path).into(), 0));
    let mut input: Box<dyn Read> = match survey {
        Some(_) => gzip::unpacked(pipe).with_context(|| cannot_read(pipe_name(path)))?,
        None => Box::new(pipe),
    };
    loop {
        let ended = buffer.fill(&mut input, survey)?.is_empty();
        if ended {
            buffer.end();
        }
        if buffer.has_line() {
            if blocks.send(Ok(buffer.split_off_lines())).is_err() {
                return Ok(());
            }
            hungry.wake();
        }
        if ended {
            return Ok(());
        }
    }
}

/// One executor's end of the feed.
pub(super) struct Pipes {
    feed: Feed,
    waker: Waker,
    block: Option<LineBuffer>,
}

impl Pipes {
    pub fn new(feed: Feed, waker: Waker) -> Self {
        Self { feed, waker, block: None }
    }
}

impl Reader for Pipes {
    /// A run with checkpoints reads its pipes through the log instead.
    fn positions(&mut self, _: &mut Vec<Position>) {}

    fn partitions(&self) -> Vec<u64> {
        vec![self.feed.partition]
    }

    fn supply(&mut self, news: &mut News) -> Result<Supply<'_>> {
        let partition = self.feed.partition;
        let block = match self.block.take().filter(LineBuffer::has_line) {
            Some(block) => block,
            None => {
                // Before looking, so that a block which comes just after still wakes us.
                self.feed.hungry.add(&self.waker);
                match self.feed.blocks.try_recv() {
                    Ok(block) => block?,
                    Err(TryRecvError::Empty) => {
                        news.push((partition, Partition::CaughtUp));
                        return Ok(Supply::None(Next::Idle));
                    }
                    Err(TryRecvError::Disconnected) => {
                        news.push((partition, Partition::Ended));
                        return Ok(Supply::None(Next::Done));
                    }
                }
            }
        };
        Ok(Supply::Lines { buffer: self.block.insert(block), before: u64::MAX, partition })
    }
}
