//! Reads one piece of a file that is not followed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use koel_engine::Counter;

use super::buffer::{LineBuffer, Survey, cannot_read};
use super::gzip::Gzip;
use super::listing::{Kind, Listed};
use super::stretches::{Stretch, Unpacked};

/// How many blocks are passed over before the thread's other executors have a turn.
const SKIPPED_AT_ONCE: usize = 16;

/// The lines of a file that start within `bytes`. In gzip those are offsets in what is unpacked.
#[derive(Clone)]
pub(super) struct Piece {
    pub file: Listed,
    pub bytes: Range<u64>,
    /// How much of the file counts as progress already.
    counted: u64,
}

impl Piece {
    pub fn new(file: Listed, bytes: Range<u64>) -> Self {
        Self { file, bytes, counted: 0 }
    }
}

enum Input {
    Plain(File),
    Gzip(Gzip<File>),
}

pub(super) enum Refill {
    Line,
    /// It is still on its way to the start of the piece.
    Busy,
    Ended,
}

pub(super) struct Open {
    pub piece: Piece,
    pub buffer: LineBuffer,
    input: Input,
    hashing: bool,
    /// Where its first line starts, once that is found, and how far the file has been read.
    start: Option<u64>,
    position: u64,
    ended: bool,
}

impl Open {
    pub fn new(piece: Piece, hashing: bool) -> Result<Self> {
        let Listed { path, kind, .. } = &piece.file;
        let file = File::open(path).with_context(|| cannot_read(path))?;
        let input =
            if *kind == Kind::Gzip { Input::Gzip(Gzip::new(file)) } else { Input::Plain(file) };
        let buffer = LineBuffer::new(path.clone(), 0);
        Ok(Self { piece, buffer, input, hashing, start: None, position: 0, ended: false })
    }

    /// What has been taken, if checkpoints need to know.
    pub fn stretch(&self) -> Option<Stretch> {
        let (file, taken) = (&self.piece.file, self.start?..self.buffer.offset());
        match &self.input {
            Input::Plain(_) if taken.is_empty() => None,
            Input::Plain(_) => Some(Stretch::new(file, taken, self.buffer.digest()?)),
            Input::Gzip(gzip) => self.hashing.then(|| {
                let all = self.ended && !self.buffer.has_line();
                let stretch = Stretch::new(file, 0..gzip.length(), gzip.digest());
                stretch.unpacking_to(Unpacked { length: taken.end, all })
            }),
        }
    }

    /// Closes the file, and returns what has not been taken.
    pub fn rest(self) -> Piece {
        let bytes = self.buffer.offset()..self.piece.bytes.end;
        Piece { bytes, counted: self.position, ..self.piece }
    }

    /// Reads until there is a line.
    pub fn refill(&mut self, survey: Option<&Survey>, progress: &Counter) -> Result<Refill> {
        if self.start.is_none() {
            if !self.find_start(survey, progress)? {
                return Ok(Refill::Busy);
            }
            self.start = Some(self.buffer.offset());
            if self.hashing && self.piece.file.kind != Kind::Gzip {
                self.buffer.start_hashing();
            }
        }
        while self.buffer.offset() < self.piece.bytes.end {
            match (self.buffer.has_line(), self.ended) {
                (true, _) => return Ok(Refill::Line),
                (false, true) => break,
                (false, false) => self.fill(survey, progress)?,
            }
        }
        Ok(Refill::Ended)
    }

    /// Any newline ends a line of text or JSON, so those can be entered anywhere. In CSV it may be
    /// within quotes, which only a look at all that is before it can tell.
    fn find_start(&mut self, survey: Option<&Survey>, progress: &Counter) -> Result<bool> {
        let Range { start, end } = self.piece.bytes;
        for _ in 0..SKIPPED_AT_ONCE {
            if self.buffer.offset() >= start {
                // Only a last row with no newline can have grown since it was taken.
                ensure!(
                    self.piece.file.kind != Kind::Gzip || self.buffer.offset() == start,
                    "{} has been changed since the checkpoint",
                    self.piece.file.path.display()
                );
                return Ok(true);
            }
            let by_lines = match survey {
                None => true,
                Some(survey) if self.buffer.has_line() => {
                    self.buffer.layout(survey)?.table.is_none()
                }
                Some(_) if self.ended => return Ok(true),
                Some(_) => {
                    self.fill(survey, progress)?;
                    continue;
                }
            };
            if let (true, Input::Plain(file)) = (by_lines, &mut self.input) {
                let found = seek_line(file, start..end);
                self.position = found.with_context(|| cannot_read(&self.piece.file.path))?;
                (self.buffer, self.ended) = (self.buffer.moved_to(self.position), false);
                return Ok(true);
            }
            self.buffer.skip_rows(start);
        }
        Ok(false)
    }

    fn fill(&mut self, survey: Option<&Survey>, progress: &Counter) -> Result<()> {
        let Piece { file: listed, bytes, counted } = &self.piece;
        let before = self.position.max(*counted);
        let read = match &mut self.input {
            Input::Plain(file) => {
                let read = self.buffer.fill(file, survey)?.len();
                self.position += read as u64;
                progress.add(self.position.min(bytes.end).saturating_sub(before.max(bytes.start)));
                if read == 0 {
                    let (path, size) = (&listed.path, listed.stamp.size);
                    let now = file.metadata().with_context(|| cannot_read(path))?.len();
                    ensure!(
                        now >= size,
                        "{} shrank from {size} to {now} bytes while it was being read",
                        path.display()
                    );
                }
                read
            }
            Input::Gzip(gzip) => {
                let read = self.buffer.fill(gzip, survey)?.len();
                self.position = gzip.length();
                progress.add(self.position.saturating_sub(before));
                read
            }
        };
        if read == 0 {
            self.ended = true;
            self.buffer.end();
        }
        Ok(())
    }
}

/// Goes to the first line that starts in `bytes`. The one that runs into them is the piece before's.
fn seek_line(file: &mut File, bytes: Range<u64>) -> io::Result<u64> {
    let before = file.seek(SeekFrom::Start(bytes.start - 1))?;
    let skipped = BufReader::new((&*file).take(bytes.end - before)).skip_until(b'\n')?;
    file.seek(SeekFrom::Start(before + skipped as u64))
}
