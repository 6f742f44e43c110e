//! Follows files as they grow, appear, are rotated and are truncated.
//!
//! A file is known by its inode, so one that is renamed is neither lost nor read again.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Metadata};
use std::io::{ErrorKind, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use koel_engine::Next;

use super::buffer::{LineBuffer, cannot_read};
use super::listing::{files, is_missing};
use super::{Reader, Supply};

/// How often the paths are looked at.
const POLL: Duration = Duration::from_millis(100);
/// How long a file that was rotated away or deleted is kept after it last grew. Its writer may
/// not have moved on yet.
const AFTERLIFE: Duration = Duration::from_secs(30);
/// How many of the last bytes read are compared, to tell a file that was truncated and refilled.
const WITNESS: usize = 256;

type FileId = (u64, u64);

fn id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

struct Tail {
    /// Which of the followed paths it was found under, and the file's identity.
    id: (usize, FileId),
    file: File,
    buffer: LineBuffer,
    position: u64,
    witness: Vec<u8>,
    /// The size to read up to before the next file has its turn.
    goal: u64,
    /// When the file last grew or was last seen under its path.
    alive: Instant,
}

impl Tail {
    /// Reads until there is a line, and says whether there is one.
    fn refill(&mut self) -> Result<bool> {
        while !self.buffer.has_line() {
            if self.was_truncated()? {
                self.buffer.end();
                if self.buffer.has_line() {
                    break;
                }
                self.file.rewind().with_context(|| cannot_read(self.buffer.name()))?;
                self.buffer = LineBuffer::new(self.buffer.name().clone(), 0);
                (self.position, self.witness) = (0, Vec::new());
            }
            let new =
                if self.position < self.goal { self.buffer.fill(&mut self.file)? } else { &[] };
            if new.is_empty() {
                self.buffer.shrink();
                return Ok(false);
            }
            self.position += new.len() as u64;
            self.witness.extend_from_slice(&new[new.len().saturating_sub(WITNESS)..]);
            self.witness.drain(..self.witness.len().saturating_sub(WITNESS));
            self.alive = Instant::now();
        }
        Ok(true)
    }

    fn was_truncated(&self) -> Result<bool> {
        let found = &mut [0; WITNESS][..self.witness.len()];
        match self.file.read_exact_at(found, self.position - found.len() as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(true),
            read => read
                .map(|()| *found != self.witness)
                .with_context(|| cannot_read(self.buffer.name())),
        }
    }
}

pub(super) struct Follow {
    roots: Vec<PathBuf>,
    /// In order of discovery, so that a rotated file is read before the one that replaces it.
    tails: Vec<Tail>,
    /// The tail whose turn it is.
    turn: usize,
    /// Whether this round of turns has found a line.
    found: bool,
    scanned: Instant,
    next_scan: Instant,
}

impl Follow {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self {
            roots,
            tails: Vec::new(),
            turn: 0,
            found: false,
            scanned: Instant::now(),
            next_scan: Instant::now(),
        }
    }

    /// Opens the files that have appeared.
    fn scan(&mut self, now: Instant) -> Result<()> {
        let known: HashMap<_, _> =
            self.tails.iter().enumerate().map(|(at, tail)| (tail.id, at)).collect();
        let mut opened = HashSet::new();
        for (root, path) in self.roots.iter().enumerate() {
            for file in files(path) {
                let tail =
                    file.and_then(|(path, metadata)| match known.get(&(root, id(&metadata))) {
                        Some(&at) => {
                            self.tails[at].alive = now;
                            Ok(None)
                        }
                        None => open(root, path, now).map(Some),
                    });
                match tail {
                    // It may have been replaced by a known file since it was listed.
                    Ok(tail) => self.tails.extend(
                        tail.filter(|tail| !known.contains_key(&tail.id) && opened.insert(tail.id)),
                    ),
                    // Rotation leaves a path empty for a moment.
                    Err(error) if is_missing(&error) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        self.scanned = now;
        // A large folder is looked at less often, so that looking takes little of the time.
        self.next_scan = now + POLL.max(now.elapsed() * 20);
        Ok(())
    }

    /// Lets go of the files that are gone, and notes how far to read the others.
    fn begin_round(&mut self) -> Result<()> {
        for tail in &mut self.tails {
            tail.goal =
                tail.file.metadata().with_context(|| cannot_read(tail.buffer.name()))?.len();
        }
        self.tails.retain_mut(|tail| {
            let gone = tail.position >= tail.goal && self.scanned - tail.alive > AFTERLIFE;
            if gone {
                tail.buffer.end();
            }
            !gone || tail.buffer.has_line()
        });
        (self.turn, self.found) = (0, false);
        Ok(())
    }
}

fn open(root: usize, path: Arc<Path>, now: Instant) -> Result<Tail> {
    let opened = File::open(&path).and_then(|file| Ok((file.metadata()?, file)));
    let (metadata, file) = opened.with_context(|| cannot_read(&path))?;
    let buffer = LineBuffer::new(path, 0);
    Ok(Tail {
        id: (root, id(&metadata)),
        file,
        buffer,
        position: 0,
        witness: Vec::new(),
        goal: 0,
        alive: now,
    })
}

impl Reader for Follow {
    fn supply(&mut self) -> Result<Supply<'_>> {
        let now = Instant::now();
        if now >= self.next_scan {
            self.scan(now)?;
        }
        if self.turn == self.tails.len() {
            self.begin_round()?;
        }
        while self.turn < self.tails.len() {
            if self.tails[self.turn].refill()? {
                self.found = true;
                return Ok(Supply::Lines {
                    buffer: &mut self.tails[self.turn].buffer,
                    before: u64::MAX,
                });
            }
            self.turn += 1;
        }
        let wait = if self.found { Duration::ZERO } else { self.next_scan - now };
        Ok(Supply::None(Next::Wait(wait)))
    }

    fn unfinished_lines(&mut self) -> Vec<&mut LineBuffer> {
        // Where whole lines are still waiting, the bytes after them are merely where a read ended.
        let at_end = self
            .tails
            .iter_mut()
            .filter(|tail| !tail.buffer.has_line() && tail.position >= tail.goal);
        at_end.map(|tail| &mut tail.buffer).collect()
    }
}
