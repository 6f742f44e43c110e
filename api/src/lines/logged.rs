//! Reads pipes through the log, so that a resume can go back in them.
//!
//! Bytes are logged as they come, parts of lines included, so stopping loses none.
//!
//! Someone who runs `zcat big.gz | wordcount --state S` again pipes in everything again. So a pipe
//! that starts with all the bytes it had before is taken as a repeat, and those are skipped.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::task::Poll;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use itertools::Itertools;
use koel_engine::{Context, Next, Partition};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::buffer::{BLOCK, LineBuffer, MAX_TAKE, Survey, Unread, cannot_read};
use super::listing::partition_of;
use super::pipes::{open_pipe, pipe_name};
use super::source::{News, Position, Reader, Supply};
use crate::logged::Inlet;
use crate::logged::cursor::{Cursor, Place};

/// An input that begins with this many of the same bytes must be a repeat.
const HEAD: usize = 4 << 10;

/// What one read gave. At the end of the input that is nothing.
#[derive(Clone, Serialize, Deserialize)]
struct Chunk {
    pipe: String,
    bytes: Bytes,
    /// How many bytes the input had before these, and the hash of all with these.
    offset: u64,
    digest: u64,
}

/// What has come through one pipe.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Seen {
    pipe: String,
    /// The start of the latest input, its length, its hash, and whether it has ended.
    head: Bytes,
    length: u64,
    digest: u64,
    ended: bool,
    unread: Unread,
}

struct Pipe {
    seen: Seen,
    buffer: LineBuffer,
    survey: Option<Survey>,
    partition: u64,
}

impl Pipe {
    fn new(path: &Path, saved: &[Position], survey: Option<Survey>) -> Self {
        let name = pipe_name(path);
        let pipe = name.display().to_string();
        let seen = saved.iter().find_map(|position| match position {
            Position::Pipe(seen) if seen.pipe == pipe => Some(seen.clone()),
            _ => None,
        });
        let unread = LineBuffer::new(name.into(), 0).unread();
        let seen = seen.unwrap_or(Seen {
            pipe,
            head: Bytes::new(),
            length: 0,
            digest: 0,
            ended: false,
            unread,
        });
        let buffer = LineBuffer::resume(name.into(), &seen.unread);
        Self { buffer, seen, survey, partition: partition_of(path, 0) }
    }

    /// All whole lines must have been taken.
    fn accept(&mut self, Chunk { bytes, offset, digest, .. }: &Chunk) -> Result<()> {
        let seen = &mut self.seen;
        // An input with nothing in it, as in a resume that is given none, leaves the last one known.
        if *offset > 0 || !bytes.is_empty() {
            if let Some(room) = (HEAD as u64).checked_sub(*offset).filter(|room| *room > 0) {
                let new = &bytes[..bytes.len().min(room as usize)];
                seen.head = [&seen.head[..*offset as usize], new].concat().into();
            }
            (seen.length, seen.digest, seen.ended) =
                (offset + bytes.len() as u64, *digest, bytes.is_empty());
        }
        // The end of the input ends no line yet. Ctrl-C also kills the writer, anywhere in a line,
        // and the rest of that comes after the resume.
        self.buffer.fill(&mut &bytes[..], self.survey.as_ref()).map(drop)
    }

    /// Like `accept`, and fails if a line is not text. Such a chunk must not get into the log,
    /// where every resume would meet it again.
    fn check(&mut self, chunk: Option<&Chunk>) -> Result<()> {
        chunk.map_or(Ok(()), |chunk| self.accept(chunk))?;
        while self.buffer.has_line() {
            self.buffer.take(MAX_TAKE, u64::MAX, |_| ())?;
        }
        Ok(())
    }
}

/// Reads what repeats the earlier input. Returns the hash and the number of the bytes skipped, and
/// the bytes that were read and turned out to be new.
fn skip_repeat(input: &mut File, seen: &Seen) -> Result<(Xxh3, u64, Vec<u8>)> {
    let (mut hasher, mut start) = (Xxh3::new(), Vec::new());
    if seen.head.len() < HEAD && (!seen.ended || seen.head.is_empty()) {
        return Ok((hasher, 0, start));
    }
    let mut block = [0; HEAD];
    while start.len() < seen.head.len() {
        let read = input.read(&mut block[..seen.head.len() - start.len()])?;
        start.extend_from_slice(&block[..read]);
        if read == 0 || !seen.head.starts_with(&start) {
            return Ok((hasher, 0, start));
        }
    }
    hasher.update(&start);
    io::copy(&mut input.take(seen.length - start.len() as u64), &mut hasher)?;
    ensure!(
        hasher.digest() == seen.digest,
        "it begins as it did before the resume, but does not repeat all {} bytes: pipe in the same input again, or only what is new",
        seen.length
    );
    tracing::info!("{} repeats its first {} bytes, so they are skipped", seen.pipe, seen.length);
    Ok((hasher, seen.length, Vec::new()))
}

fn pump(path: &Path, mut pipe: Pipe, inlet: &Inlet<Chunk>) -> Result<()> {
    let unreadable = || cannot_read(pipe_name(path));
    let mut input = open_pipe(path)?;
    let (mut hasher, mut offset, mut start) =
        skip_repeat(&mut input, &pipe.seen).with_context(unreadable)?;
    let (mut block, mut ended) = (vec![0; BLOCK], false);
    while !ended {
        if start.is_empty() {
            retry_on_intr(|| poll(&mut [PollFd::new(&input, PollFlags::IN)], None))
                .with_context(unreadable)?;
        }
        inlet.take_from(|| {
            let mut bytes = std::mem::take(&mut start);
            if bytes.is_empty() {
                let read = input.read(&mut block).with_context(unreadable)?;
                bytes.extend_from_slice(&block[..read]);
            }
            hasher.update(&bytes);
            let chunk = Chunk {
                pipe: pipe.seen.pipe.clone(),
                bytes: bytes.into(),
                offset,
                digest: hasher.digest(),
            };
            (offset, ended) = (offset + chunk.bytes.len() as u64, chunk.bytes.is_empty());
            pipe.check(Some(&chunk)).map(|()| chunk)
        })?;
    }
    Ok(())
}

fn find<'a>(pipes: &'a mut [Pipe], chunk: &Chunk) -> Result<&'a mut Pipe> {
    let pipe = pipes.iter_mut().find(|pipe| pipe.seen.pipe == chunk.pipe);
    pipe.with_context(|| format!("the log holds input from {}, which is not read now", chunk.pipe))
}

/// All of a spout's pipes. One executor reads them.
pub(super) struct LoggedPipes {
    cursor: Cursor<Chunk>,
    pipes: Vec<Pipe>,
    /// Whether the log has been read to the end of the input.
    done: bool,
}

impl LoggedPipes {
    pub fn open(
        paths: &[PathBuf],
        saved: &[Position],
        survey: Option<&Survey>,
        context: &Context,
    ) -> Result<Self> {
        let pipes =
            || paths.iter().map(|path| Pipe::new(path, saved, survey.cloned())).collect::<Vec<_>>();
        let from = saved.iter().find_map(|position| match position {
            Position::Log(place) => Some(*place),
            _ => None,
        });
        let cursor = Cursor::open(context, from, |cursor| {
            // The pumps go on from the end of the log, which is ahead of the checkpoint.
            let mut pipes = pipes();
            pipes.iter_mut().try_for_each(|pipe| pipe.check(None))?;
            cursor.peek_all(|chunk| find(&mut pipes, &chunk)?.check(Some(&chunk)))?;
            let inlet = cursor.inlet();
            paths.iter().cloned().zip(pipes).try_for_each(|(path, pipe)| {
                inlet.clone().feed_from(move |inlet| pump(&path, pipe, &inlet))
            })
        })?;
        Ok(Self { cursor, pipes: pipes(), done: false })
    }
}

impl Reader for LoggedPipes {
    fn partitions(&self) -> Vec<u64> {
        self.pipes.iter().map(|pipe| pipe.partition).collect()
    }

    fn supply(&mut self, news: &mut News) -> Result<Supply<'_>> {
        loop {
            if let Some(at) = self.pipes.iter().position(|pipe| pipe.buffer.has_line()) {
                let Pipe { buffer, partition, .. } = &mut self.pipes[at];
                return Ok(Supply::Lines { buffer, before: u64::MAX, partition: *partition });
            }
            let next = self.cursor.next()?;
            if let Poll::Ready(Some(chunk)) = next {
                find(&mut self.pipes, &chunk)?.accept(&chunk)?;
                continue;
            }
            self.done = next.is_ready();
            news.extend(self.pipes.iter().map(|pipe| match self.done && pipe.buffer.is_empty() {
                true => (pipe.partition, Partition::Ended),
                false => (pipe.partition, Partition::CaughtUp),
            }));
            return Ok(Supply::None(if self.done { Next::Done } else { Next::Idle }));
        }
    }

    fn unfinished_lines(&mut self) -> Vec<(u64, &mut LineBuffer)> {
        let ended = self.pipes.iter_mut().filter(|pipe| self.done || pipe.seen.ended);
        ended.map(|pipe| (pipe.partition, &mut pipe.buffer)).update(|(_, it)| it.end()).collect()
    }

    fn positions(&mut self, positions: &mut Vec<Position>) {
        positions.push(Position::Log(self.cursor.place()));
        positions.extend(self.pipes.iter().map(|Pipe { seen, buffer, .. }| {
            Position::Pipe(Seen { unread: buffer.unread(), ..seen.clone() })
        }));
    }

    fn release(&mut self, place: Place) {
        self.cursor.release(place);
    }
}
