//! Reads one executor's share of files that are not followed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::{Context as _, Result, anyhow, ensure};
use koel_engine::{Context, Counter, Next};

use super::buffer::{LineBuffer, cannot_read};
use super::listing::Listed;
use super::stretches::{Remainder, Stretch, remainder};
use super::{Position, Reader, Supply};

/// The lines of a file that start within `bytes`.
struct Piece {
    file: Listed,
    bytes: Range<u64>,
}

/// Lays the ranges end to end, and cuts out the part number `index` of `parts` equal ones.
fn share(ranges: Vec<(Listed, Range<u64>)>, index: usize, parts: usize) -> VecDeque<Piece> {
    // An empty file takes up a byte, so that someone reads it: those under /proc only seem empty.
    let length = |(file, range): &(Listed, Range<u64>)| file.length_of(range).max(1);
    let total: u64 = ranges.iter().map(length).sum();
    let cut = |index: usize| (u128::from(total) * index as u128 / parts as u128) as u64;
    let (from, to) = (cut(index), cut(index + 1));
    let mut pieces = VecDeque::new();
    let mut start = 0;
    for range in ranges {
        let (end, (file, range)) = (start + length(&range), range);
        if from.max(start) < to.min(end) {
            let last = if to >= end { range.end } else { range.start + (to - start) };
            pieces.push_back(Piece { file, bytes: range.start + from.saturating_sub(start)..last });
        }
        start = end;
    }
    pieces
}

struct Open {
    piece: Piece,
    file: File,
    buffer: LineBuffer,
    /// Where its first line starts, and how far the file has been read.
    start: u64,
    position: u64,
    ended: bool,
}

impl Open {
    fn new(piece: Piece, hashing: bool) -> Result<Self> {
        let open = || {
            let mut file = File::open(&piece.file.path)?;
            let Some(before) = piece.bytes.start.checked_sub(1) else { return Ok((file, 0)) };
            // The line that runs into the piece belongs to the piece before.
            file.seek(SeekFrom::Start(before))?;
            let skipped =
                BufReader::new((&file).take(piece.bytes.end - before)).skip_until(b'\n')?;
            let start = file.seek(SeekFrom::Start(before + skipped as u64))?;
            std::io::Result::Ok((file, start))
        };
        let (file, position) = open().with_context(|| cannot_read(&piece.file.path))?;
        Ok(Self {
            buffer: LineBuffer::new(piece.file.path.clone(), position).hashing(hashing),
            start: position,
            piece,
            file,
            position,
            ended: false,
        })
    }

    /// What has been taken, if checkpoints need to know.
    fn stretch(&self) -> Option<Stretch> {
        let (bytes, digest) = (self.start..self.buffer.offset(), self.buffer.digest()?);
        (!bytes.is_empty()).then(|| Stretch::new(&self.piece.file, bytes, digest))
    }

    /// Reads until there is a line, and says whether there is one.
    fn refill(&mut self, progress: &Counter) -> Result<bool> {
        while self.buffer.offset() < self.piece.bytes.end {
            if self.buffer.has_line() || self.ended {
                return Ok(self.buffer.has_line());
            }
            let read = self.buffer.fill(&mut self.file)?.len() as u64;
            progress.add(read.min(self.piece.bytes.end.saturating_sub(self.position)));
            self.position += read;
            if read == 0 {
                let (path, size) = (&self.piece.file.path, self.piece.file.stamp.size);
                let now = self.file.metadata().with_context(|| cannot_read(path))?.len();
                ensure!(
                    now >= size,
                    "{} shrank from {size} to {now} bytes while it was being read",
                    path.display()
                );
                self.ended = true;
                self.buffer.end();
            }
        }
        Ok(false)
    }
}

pub(super) struct Pieces {
    waiting: VecDeque<Piece>,
    open: Option<Open>,
    /// What this executor answers for of all that has been read, in this run or an earlier one.
    read: Vec<Stretch>,
    hashing: bool,
    progress: Counter,
}

impl Pieces {
    /// `all` are the positions of all executors at the checkpoint, and `own` this one's share of them.
    pub fn new(
        files: &[Listed],
        all: &[Position],
        own: &[Position],
        finished: bool,
        context: &Context,
    ) -> Result<Self> {
        let mut read: Vec<_> = stretches(own).cloned().collect();
        let Remainder { left, new } =
            remainder(files, &Vec::from_iter(stretches(all)), &mut read, finished).map_err(
                |error| {
                    anyhow!("{error:#}: put the input back as it was, or start over (another `--state`, or `koel remove`)")
                },
            )?;
        if context.has_store() && context.index() == 0 {
            read.extend(new);
        }
        let waiting = share(left, context.index(), context.parallelism());
        let progress =
            context.track_input(waiting.iter().map(|it| it.file.length_of(&it.bytes)).sum());
        Ok(Self { waiting, open: None, read, hashing: context.has_store(), progress })
    }
}

fn stretches(positions: &[Position]) -> impl Iterator<Item = &Stretch> {
    positions.iter().filter_map(|position| match position {
        Position::Read(stretch) => Some(stretch),
        _ => None,
    })
}

impl Reader for Pieces {
    fn positions(&mut self, positions: &mut Vec<Position>) {
        let open = self.open.as_ref().and_then(Open::stretch);
        positions.extend(self.read.iter().cloned().chain(open).map(Position::Read));
    }

    fn supply(&mut self) -> Result<Supply<'_>> {
        while !self.open.as_mut().map_or(Ok(false), |open| open.refill(&self.progress))? {
            self.read.extend(self.open.take().and_then(|open| open.stretch()));
            let Some(piece) = self.waiting.pop_front() else { break };
            self.open = Some(Open::new(piece, self.hashing)?);
        }
        Ok(match &mut self.open {
            Some(open) => Supply::Lines { buffer: &mut open.buffer, before: open.piece.bytes.end },
            None => Supply::None(Next::Done),
        })
    }
}
