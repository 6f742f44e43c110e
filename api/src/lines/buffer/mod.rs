//! Cuts bytes into lines of text, and says where they are not text.

mod rows;

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use bytes::Bytes;
use memchr::{memchr, memrchr};
use serde::{Deserialize, Serialize};
use wide::u8x16;
use xxhash_rust::xxh3::Xxh3;

pub(crate) use self::rows::{Layout, Survey};
use crate::formats::csv::cells::Scan;

/// The longest line, in bytes.
pub(super) const MAX_LINE: usize = 64 << 20;
/// The most lines that one `take` gives.
pub(super) const MAX_TAKE: usize = 64;
/// How much is read at once. It fits the second-level cache beside the rest of the work.
pub(super) const BLOCK: usize = 64 << 10;
/// How many bytes are searched for newlines at once.
const CHUNK: usize = 64;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Bytes of one input that have been read and not yet taken.
pub(crate) struct LineBuffer {
    name: Arc<Path>,
    bytes: Vec<u8>,
    /// The part of `bytes` that is not taken. Up to `whole`, it is whole lines.
    unread: Range<usize>,
    whole: usize,
    /// Where in the input the unread bytes start, and on which line if that is known.
    offset: u64,
    line: Option<u64>,
    /// If it is wanted, the hash of what was taken before the start of `bytes`.
    taken: Option<Box<Xxh3>>,
    /// If it holds rows, how they are written, and how far past `whole` none has been found to end.
    layout: Option<Layout>,
    scan: Scan,
}

/// A buffer as a checkpoint keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unread {
    bytes: Bytes,
    whole: usize,
    offset: u64,
    line: Option<u64>,
    #[serde(default)]
    layout: Option<Layout>,
}

impl LineBuffer {
    /// An empty buffer for the input called `name`, whose next line starts at `offset`.
    pub fn new(name: Arc<Path>, offset: u64) -> Self {
        Self {
            name,
            bytes: Vec::new(),
            unread: 0..0,
            whole: 0,
            offset,
            line: (offset == 0).then_some(1),
            taken: None,
            layout: None,
            scan: Scan::default(),
        }
    }

    pub(super) fn resume(name: Arc<Path>, unread: &Unread) -> Self {
        let Unread { bytes, whole, offset, line, layout } = unread.clone();
        let (unread, bytes) = (0..bytes.len(), bytes.to_vec());
        let scan = Scan { spans_lines: true, ..Scan::default() };
        Self { bytes, unread, whole, line, layout, scan, ..Self::new(name, offset) }
    }

    pub(super) fn unread(&self) -> Unread {
        let bytes = Bytes::copy_from_slice(&self.bytes[self.unread.clone()]);
        let whole = self.whole.saturating_sub(self.unread.start);
        Unread { bytes, whole, offset: self.offset, line: self.line, layout: self.layout.clone() }
    }

    /// Hashes the lines that are taken from now on.
    pub fn start_hashing(&mut self) {
        self.drop_taken();
        self.taken = Some(Box::default());
    }

    /// The hash of all that was taken, if it is kept.
    pub fn digest(&self) -> Option<u64> {
        let mut hasher = self.taken.clone()?;
        hasher.update(&self.bytes[..self.unread.start]);
        Some(hasher.digest())
    }

    pub fn name(&self) -> &Arc<Path> {
        &self.name
    }

    /// Where the next line starts.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn has_line(&self) -> bool {
        self.whole > self.unread.start
    }

    /// Reads once, and returns the new bytes. There are none at the end of the input.
    /// All whole lines must have been taken. With a `survey`, the lines are rows.
    pub fn fill(&mut self, input: &mut impl Read, survey: Option<&Survey>) -> Result<&[u8]> {
        // A byte-order mark and a carriage return do not count towards the limit.
        if self.unread.len() > MAX_LINE + 4 {
            return Err(self.too_long(0));
        }
        self.drop_taken();
        let start = self.unread.end;
        self.bytes.resize(start + BLOCK, 0);
        self.unread.end += loop {
            match input.read(&mut self.bytes[start..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read.with_context(|| cannot_read(&self.name))?,
            }
        };
        let new = start..self.unread.end;
        if let Some(survey) = survey {
            self.find_rows(survey)?;
        } else if let Some(last) = memrchr(b'\n', &self.bytes[new.clone()]) {
            self.whole = start + last + 1;
        }
        Ok(&self.bytes[new])
    }

    fn drop_taken(&mut self) {
        let taken = self.unread.start;
        if taken > 0 {
            if let Some(hasher) = &mut self.taken {
                hasher.update(&self.bytes[..taken]);
            }
            self.bytes.copy_within(self.unread.clone(), 0);
            (self.unread, self.whole) = (0..self.unread.len(), self.whole - taken);
        }
    }

    /// Whether it holds not even a part of a line.
    pub fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    /// Makes a line of what follows the last newline, because no more will come.
    pub fn end(&mut self) {
        (self.whole, self.scan) = (self.unread.end, self.scan.restarted());
    }

    /// Like `end`, for a writer that was cut off, perhaps in the middle of a character.
    pub fn cut_off(&mut self) {
        if let Err(error) = str::from_utf8(&self.bytes[self.unread.clone()])
            && error.error_len().is_none()
        {
            self.unread.end = self.unread.start + error.valid_up_to();
        }
        self.end();
    }

    /// Notes that the file has been renamed.
    pub fn rename(&mut self, name: Arc<Path>) {
        self.name = name;
    }

    /// Takes the place and the unread bytes of `other`, which reads a file that this one is a copy of.
    pub fn take_over(&mut self, other: &mut Self) {
        let emptied = Self::new(other.name.clone(), 0);
        *self = Self { name: self.name.clone(), ..std::mem::replace(other, emptied) };
    }

    /// Frees the memory of a buffer that may not be used for a while.
    pub fn shrink(&mut self) {
        self.bytes.truncate(self.unread.end);
        self.bytes.shrink_to_fit();
    }

    /// Moves the whole lines to a buffer of their own.
    pub fn split_off_lines(&mut self) -> Self {
        let bytes = self.bytes[self.unread.start..self.whole].to_vec();
        let (length, line) = (bytes.len(), self.line);
        let lines =
            Self { bytes, unread: 0..length, whole: length, line, ..self.moved_to(self.offset) };
        self.advance(length, self.lines_in(length));
        lines
    }

    /// Passes up to `most` lines that start before offset `before` to `emit`, without their line
    /// endings, and returns how many. There must be at least one.
    #[inline]
    pub fn take(&mut self, most: usize, before: u64, mut emit: impl FnMut(&str)) -> Result<usize> {
        let bytes = &self.bytes[self.unread.start..self.whole];
        let starts_before = usize::try_from(before.saturating_sub(self.offset))
            .map_or(bytes.len(), |room| room.min(bytes.len()));
        let mut ends = [0; MAX_TAKE + CHUNK];
        let mut count = line_ends(bytes, &mut ends).min(most);
        if ends[count - 1] > starts_before {
            count = 1 + ends[..count].partition_point(|&end| end < starts_before);
        }
        let length = ends[count - 1];
        let text = self.check(&bytes[..length])?;
        let mut start = if self.offset == 0 && text.starts_with(BYTE_ORDER_MARK) {
            BYTE_ORDER_MARK.len_utf8()
        } else {
            0
        };
        // A file that holds only a byte-order mark has no line.
        let lines = if start == length { 0 } else { count };
        let carriage_returns = memchr(b'\r', text.as_bytes()).is_some();
        for &end in &ends[..lines] {
            let mut line = &text[start..end - usize::from(bytes[end - 1] == b'\n')];
            if carriage_returns {
                line = line.strip_suffix('\r').unwrap_or(line);
            }
            if line.len() > MAX_LINE {
                return Err(self.too_long(start));
            }
            emit(line);
            start = end;
        }
        self.advance(length, count as u64);
        Ok(count)
    }

    fn advance(&mut self, bytes: usize, lines: u64) {
        self.unread.start += bytes;
        self.offset += bytes as u64;
        self.line = self.line.map(|line| line + lines);
    }

    /// The first unread `bytes` as text.
    fn check<'a>(&self, bytes: &'a [u8]) -> Result<&'a str> {
        let advice = "convert the file to UTF-8";
        let text = simdutf8::compat::from_utf8(bytes).map_err(|error| {
            let at = error.valid_up_to();
            self.error_at(at, &format!("byte {:#04x} is not UTF-8 text; {advice}", bytes[at]))
        })?;
        match memchr(0, bytes) {
            Some(at) => {
                Err(self
                    .error_at(at, &format!("a zero byte is not text; if this is UTF-16, {advice}")))
            }
            None => Ok(text),
        }
    }

    fn too_long(&self, at: usize) -> Error {
        let what = if self.scan.quoted {
            "a quote is not closed within"
        } else {
            "the line is longer than"
        };
        self.error_at(at, &format!("{what} the limit of {} MiB", MAX_LINE >> 20))
    }

    /// An error about the unread byte number `at`.
    #[cold]
    fn error_at(&self, at: usize, cause: &str) -> Error {
        let within = self.lines_in(at);
        let line = self.line.or_else(|| line_at(&self.name, self.offset).ok());
        let line = line.map(|line| format!("line {}, ", line + within)).unwrap_or_default();
        anyhow!("{}, {line}byte offset {}: {cause}", self.name.display(), self.offset + at as u64)
    }
}

/// Notes where the first lines of `bytes` end, and returns how many: at least one.
///
/// Lines are mostly short, so one search that finds many beats a `memchr` for each.
fn line_ends(bytes: &[u8], ends: &mut [usize; MAX_TAKE + CHUNK]) -> usize {
    let mut count = 0;
    let (chunks, rest) = bytes.as_chunks::<CHUNK>();
    for (number, chunk) in chunks.iter().enumerate() {
        let parts = chunk
            .as_chunks()
            .0
            .iter()
            .map(|&part| u8x16::from_array(part).simd_eq(u8x16::splat(b'\n')).to_bitmask());
        let mut newlines = parts.rev().fold(0, |mask, part| mask << 16 | u64::from(part));
        let found = newlines.count_ones() as usize;
        // Four at a time, found or not, so that their number seldom decides a branch.
        for four in ends[count..].as_chunks_mut::<4>().0 {
            for end in four {
                *end = number * CHUNK + newlines.trailing_zeros() as usize + 1;
                newlines &= newlines.wrapping_sub(1);
            }
            if newlines == 0 {
                break;
            }
        }
        count += found;
        if count >= MAX_TAKE {
            return count;
        }
    }
    let mut end = bytes.len() - rest.len();
    for line in rest.split_inclusive(|&byte| byte == b'\n') {
        end += line.len();
        ends[count] = end;
        count += 1;
    }
    if ends[..count].last() != Some(&bytes.len()) {
        ends[count] = bytes.len();
        count += 1;
    }
    count
}

/// The number of the line at `offset`, for an executor that began in the middle of the file.
fn line_at(path: &Path, offset: u64) -> io::Result<u64> {
    let mut before = BufReader::with_capacity(BLOCK, File::open(path)?.take(offset));
    let mut line = 1;
    while before.skip_until(b'\n')? > 0 {
        line += 1;
    }
    Ok(line)
}

pub(super) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
