//! Reads one executor's share of files that are not followed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use koel_engine::{Context, Counter, Next};

use super::buffer::{LineBuffer, cannot_read};
use super::{Reader, Supply};

/// The lines of a file that start within `bytes`.
struct Piece {
    path: Arc<Path>,
    /// The file's size when it was listed.
    size: u64,
    bytes: Range<u64>,
}

/// Lays the files end to end, and cuts out the part number `index` of `parts` equal ones.
fn share(files: &[(Arc<Path>, u64)], index: usize, parts: usize) -> VecDeque<Piece> {
    // An empty file takes up a byte, so that someone reads it: those under /proc only seem empty.
    let total: u64 = files.iter().map(|(_, size)| size.max(&1)).sum();
    let cut = |index: usize| (u128::from(total) * index as u128 / parts as u128) as u64;
    let (from, to) = (cut(index), cut(index + 1));
    let mut pieces = VecDeque::new();
    let mut start = 0;
    for (path, size) in files {
        let end = start + size.max(&1);
        if from.max(start) < to.min(end) {
            let bytes = from.saturating_sub(start)..if to >= end { u64::MAX } else { to - start };
            pieces.push_back(Piece { path: path.clone(), size: *size, bytes });
        }
        start = end;
    }
    pieces
}

struct Open {
    piece: Piece,
    file: File,
    buffer: LineBuffer,
    /// How far the file has been read.
    position: u64,
    ended: bool,
}

impl Open {
    fn new(piece: Piece) -> Result<Self> {
        let open = || {
            let mut file = File::open(&piece.path)?;
            let Some(before) = piece.bytes.start.checked_sub(1) else { return Ok((file, 0)) };
            // The line that runs into the piece belongs to the piece before.
            file.seek(SeekFrom::Start(before))?;
            let skipped =
                BufReader::new((&file).take(piece.bytes.end - before)).skip_until(b'\n')?;
            let start = file.seek(SeekFrom::Start(before + skipped as u64))?;
            std::io::Result::Ok((file, start))
        };
        let (file, position) = open().with_context(|| cannot_read(&piece.path))?;
        Ok(Self {
            buffer: LineBuffer::new(piece.path.clone(), position),
            piece,
            file,
            position,
            ended: false,
        })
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
                let Piece { path, size, .. } = &self.piece;
                let now = self.file.metadata().with_context(|| cannot_read(path))?.len();
                ensure!(
                    now >= *size,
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
    progress: Counter,
}

impl Pieces {
    pub fn new(files: &[(Arc<Path>, u64)], context: &Context) -> Self {
        let waiting = share(files, context.index(), context.parallelism());
        let bytes =
            waiting.iter().map(|piece| piece.bytes.end.min(piece.size) - piece.bytes.start).sum();
        Self { waiting, open: None, progress: context.track_input(bytes) }
    }
}

impl Reader for Pieces {
    fn supply(&mut self) -> Result<Supply<'_>> {
        while !self.open.as_mut().map_or(Ok(false), |open| open.refill(&self.progress))? {
            self.open = self.waiting.pop_front().map(Open::new).transpose()?;
            if self.open.is_none() {
                break;
            }
        }
        Ok(match &mut self.open {
            Some(open) => Supply::Lines { buffer: &mut open.buffer, before: open.piece.bytes.end },
            None => Supply::None(Next::Done),
        })
    }
}
