//! One followed file: how far it has been read, and whether it is still the file that was read.

use std::fs::{File, Metadata};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::mem;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::buffer::{BLOCK, LineBuffer, Survey, Unread, cannot_read};
use super::listing::StoredPath;

/// How many bytes are compared to tell whether two stretches of a file are the same.
const SAMPLE: usize = 256;

pub(super) type FileId = (u64, u64);

pub(super) fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// Whether `copy` is a name that rotation gives to `original`, such as `app.log.1` or `app-1.log`.
pub(super) fn is_named_after(copy: &Path, original: &Path) -> bool {
    let [copy, original] = [copy, original].map(|path| path.file_name().unwrap_or_default());
    let stem = Path::new(original).file_stem().unwrap_or_default().as_encoded_bytes();
    let rest = copy.as_encoded_bytes().strip_prefix(stem);
    copy.len() > original.len() && matches!(rest, Some([b'.' | b'-' | b'_', ..]))
}

pub(super) fn nanoseconds(time: SystemTime) -> u128 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()
}

pub(super) enum Refill {
    Line,
    CaughtUp,
    Truncated,
}

/// A tail as a checkpoint keeps it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// The followed path that it was found under.
    pub root: StoredPath,
    pub path: StoredPath,
    pub id: FileId,
    pub position: u64,
    /// When the file had last been written, in nanoseconds since 1970.
    pub modified: u128,
    head: Bytes,
    last: Bytes,
    unread: Unread,
}

pub(super) struct Tail {
    pub id: FileId,
    pub buffer: LineBuffer,
    /// When the file last grew or was last seen under its path.
    pub alive: Instant,
    /// When its size was last seen to change.
    pub changed: Instant,
    file: File,
    position: u64,
    /// The size to read up to before the next file has its turn.
    size: u64,
    measured: bool,
    modified: u128,
    /// The first and the last bytes read.
    head: Vec<u8>,
    last: Vec<u8>,
}

impl Tail {
    /// Nothing is read until it has been measured.
    pub fn open(path: Arc<Path>, now: Instant) -> Result<Self> {
        let opened = File::open(&path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = opened.with_context(|| cannot_read(&path))?;
        let (id, buffer) = (file_id(&metadata), LineBuffer::new(path, 0));
        Ok(Self {
            id,
            buffer,
            alive: now,
            changed: now,
            file,
            position: 0,
            size: 0,
            measured: false,
            modified: 0,
            head: Vec::new(),
            last: Vec::new(),
        })
    }

    pub fn bookmark(&self, root: &Path) -> Bookmark {
        Bookmark {
            root: StoredPath::new(root),
            path: StoredPath::new(self.buffer.name()),
            id: self.id,
            position: self.position,
            head: self.head.clone().into(),
            last: self.last.clone().into(),
            unread: self.buffer.unread(),
            modified: self.modified,
        }
    }

    /// Goes to `bookmark`, if this file has the bytes that were read there. Says whether it has.
    pub fn go_to(&mut self, bookmark: &Bookmark) -> Result<bool> {
        let Bookmark { position, head, last, unread, .. } = bookmark;
        let has = |end, bytes: &Bytes| {
            Ok::<_, anyhow::Error>(self.sample(end)?.is_some_and(|it| it == *bytes))
        };
        let found = self.position == 0 && has(head.len() as u64, head)? && has(*position, last)?;
        if found {
            (self.position, self.head, self.last) = (*position, head.to_vec(), last.to_vec());
            self.buffer = LineBuffer::resume(self.buffer.name().clone(), unread);
        }
        Ok(found)
    }

    /// Whether this file, which has been measured, starts as `other` does.
    pub fn starts_like(&self, other: &Self) -> Result<bool> {
        let end = self.size.min(SAMPLE as u64);
        Ok(self.sample(end)? == other.sample(end)?)
    }

    pub fn measure(&mut self, now: Instant) -> Result<()> {
        let metadata = self.file.metadata().with_context(|| cannot_read(self.buffer.name()))?;
        let size = metadata.len();
        (self.modified, self.measured) = (nanoseconds(metadata.modified()?), true);
        if mem::replace(&mut self.size, size) != size {
            (self.changed, self.alive) = (now, now);
        }
        Ok(())
    }

    /// What event time knows it by.
    pub fn partition(&self) -> u64 {
        xxh3_64_with_seed(&self.id.1.to_le_bytes(), self.id.0)
    }

    pub fn is_measured(&self) -> bool {
        self.measured
    }

    pub fn is_unread(&self) -> bool {
        self.position == 0 && self.size > 0
    }

    pub fn is_caught_up(&self) -> bool {
        self.position >= self.size && !self.buffer.has_line()
    }

    /// Reads until there is a line, or no reason to go on.
    pub fn refill(&mut self, survey: Option<&Survey>) -> Result<Refill> {
        while !self.buffer.has_line() {
            let mut block = Vec::new();
            if self.position < self.size {
                block.reserve(BLOCK);
                let mut file = &self.file;
                let read = file
                    .seek(SeekFrom::Start(self.position))
                    .and_then(|_| file.take(BLOCK as u64).read_to_end(&mut block));
                read.with_context(|| cannot_read(self.buffer.name()))?;
            }
            // After the read, so that no byte from after a truncation is taken for one from before.
            if self.was_truncated()? {
                return Ok(Refill::Truncated);
            }
            if block.is_empty() {
                self.buffer.shrink();
                return Ok(Refill::CaughtUp);
            }
            let new = self.buffer.fill(&mut block.as_slice(), survey)?;
            self.position += new.len() as u64;
            self.head.extend(new.iter().take(SAMPLE - self.head.len()));
            self.last.extend_from_slice(&new[new.len().saturating_sub(SAMPLE)..]);
            self.last.drain(..self.last.len().saturating_sub(SAMPLE));
        }
        Ok(Refill::Line)
    }

    /// Comparing bytes also notices a file that has grown back past its old size.
    fn was_truncated(&self) -> Result<bool> {
        Ok(self.sample(self.position)?.as_ref() != Some(&self.last))
    }

    /// The bytes before offset `end`, if the file is that long.
    fn sample(&self, end: u64) -> Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; end.min(SAMPLE as u64) as usize];
        let start = end - bytes.len() as u64;
        match self.file.read_exact_at(&mut bytes, start) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some(bytes)).with_context(|| cannot_read(self.buffer.name())),
        }
    }

    /// The first of `others` of which this unread file may be a copy, whole or in the making.
    pub fn copied_from<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Option<&'a Self>> {
        let mut others = others
            .into_iter()
            .filter(|other| is_named_after(self.buffer.name(), other.buffer.name()))
            .peekable();
        if others.peek().is_none() {
            return Ok(None);
        }
        let Some(head) = self.sample(self.size.min(SAMPLE as u64))? else { return Ok(None) };
        for other in others {
            if other.head.is_empty()
                || !head.iter().zip(&other.head).all(|(ours, theirs)| ours == theirs)
            {
                continue;
            }
            let agrees = self.sample(other.position)?.is_none_or(|sample| sample == other.last);
            if agrees
                && (self.sample(self.size)? == other.sample(self.size)? || other.was_truncated()?)
            {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    /// Carries on in this copy from where `original` was when it was truncated.
    pub fn succeed(&mut self, original: &mut Self) -> Result<()> {
        self.position = original.position.min(self.size);
        self.last = self.sample(self.position)?.unwrap_or_default();
        self.head = original.head.clone();
        self.buffer.take_over(&mut original.buffer);
        Ok(())
    }

    /// Starts again after a truncation, once the unfinished line from before it has been taken.
    pub fn restart(&mut self) -> Result<()> {
        self.buffer.cut_off();
        if !self.buffer.has_line() {
            self.buffer = LineBuffer::new(self.buffer.name().clone(), 0);
            (self.position, self.head, self.last) = (0, Vec::new(), Vec::new());
        }
        Ok(())
    }
}
