//! Follows one path as its files grow, appear, and are rotated by renaming or by copying.
//!
//! A file is known by its inode, so one that is renamed is neither lost nor read again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use koel_engine::{Next, Partition};

use super::buffer::{LineBuffer, Survey};
use super::listing::{files, is_missing};
use super::rotation;
use super::source::{News, Position, Reader, Supply};
use super::tail::{Refill, Tail, file_id};

/// How often the path is looked at.
const POLL: Duration = Duration::from_millis(100);
/// How long a file that was rotated away or deleted is kept after it last grew. Its writer may
/// not have moved on yet.
const AFTERLIFE: Duration = Duration::from_secs(30);
/// How long a new file that looks like a copy of another waits for that one to be truncated.
const COPY_WAIT: Duration = Duration::from_secs(2);
/// The endings of compressed old logs, which are left out of a followed folder.
const ARCHIVES: [&str; 5] = ["gz", "bz2", "xz", "zst", "zip"];

pub(super) struct Follow {
    root: PathBuf,
    /// In order of discovery, so that a rotated file is read before the one that replaces it.
    tails: Vec<Tail>,
    /// The tail whose turn it is.
    turn: usize,
    /// Whether this round of turns has found a line.
    found: bool,
    started: Instant,
    scanned: Instant,
    next_scan: Instant,
    survey: Option<Survey>,
}

impl Follow {
    /// `saved` are the positions of all executors at the checkpoint.
    pub fn new(root: PathBuf, saved: &[Position], survey: Option<Survey>) -> Result<Self> {
        let now = Instant::now();
        let mut follow = Self {
            root,
            tails: Vec::new(),
            turn: 0,
            found: false,
            started: now,
            scanned: now,
            next_scan: now,
            survey,
        };
        // All that is found now is announced by `partitions`.
        follow.scan(now, &mut News::new())?;
        rotation::resume(&follow.root, &mut follow.tails, saved, now)?;
        follow.begin_round(now, &mut News::new())?;
        Ok(follow)
    }

    /// Opens the files that have appeared.
    fn scan(&mut self, now: Instant, news: &mut News) -> Result<()> {
        let mut known: HashMap<_, _> =
            self.tails.iter().enumerate().map(|(at, tail)| (tail.id, at)).collect();
        for file in files(&self.root) {
            let noted = file.and_then(|(path, metadata)| {
                if let Some(&at) = known.get(&file_id(&metadata)) {
                    self.tails[at].alive = now;
                    self.tails[at].buffer.rename(path);
                    return Ok(());
                }
                if *path != *self.root
                    && path
                        .extension()
                        .is_some_and(|ending| ARCHIVES.iter().any(|archive| ending == *archive))
                {
                    return Ok(());
                }
                // A known file may have been renamed to this path since it was listed.
                let tail = Tail::open(path, now)?;
                known.entry(tail.id).or_insert_with(|| {
                    news.push((tail.partition(), Partition::Waiting));
                    self.tails.push(tail);
                    self.tails.len() - 1
                });
                Ok(())
            });
            // Rotation leaves a path empty for a moment.
            noted.or_else(|error| if is_missing(&error) { Ok(()) } else { Err(error) })?;
        }
        self.scanned = now;
        // A large folder is looked at less often, so that looking takes little of the time.
        self.next_scan = now + POLL.max(now.elapsed() * 20);
        Ok(())
    }

    /// Notes how far to read each file, and lets go of those that are gone.
    fn begin_round(&mut self, now: Instant, news: &mut News) -> Result<()> {
        self.tails.iter_mut().try_for_each(|tail| tail.measure(now))?;
        self.tails.retain_mut(|tail| {
            let gone = tail.is_caught_up() && self.scanned - tail.alive > AFTERLIFE;
            if gone {
                tail.buffer.cut_off();
            }
            if !tail.is_caught_up() {
                news.push((tail.partition(), Partition::Waiting));
            } else if gone {
                news.push((tail.partition(), Partition::Ended));
            }
            !gone || tail.buffer.has_line()
        });
        (self.turn, self.found) = (0, false);
        Ok(())
    }

    /// Whether the tail whose turn it is has a line.
    fn take_turn(&mut self, now: Instant, news: &mut News) -> Result<bool> {
        let tail = &self.tails[self.turn];
        let new = tail.is_unread() && tail.changed > self.started && now - tail.changed < COPY_WAIT;
        if new && tail.copied_from(&self.tails[..self.turn])?.is_some() {
            return Ok(false);
        }
        loop {
            let tail = &mut self.tails[self.turn];
            match tail.refill(self.survey.as_ref())? {
                Refill::Line => return Ok(true),
                Refill::CaughtUp => {
                    news.extend(
                        tail.is_measured().then(|| (tail.partition(), Partition::CaughtUp)),
                    );
                    return Ok(false);
                }
                Refill::Truncated => self.after_truncation(now, news)?,
            }
        }
    }

    /// If the file was copied first, the copy has what we had not read yet.
    fn after_truncation(&mut self, now: Instant, news: &mut News) -> Result<()> {
        self.scan(now, news)?;
        let (earlier, later) = self.tails.split_at_mut(self.turn + 1);
        let original = &mut earlier[self.turn];
        for copy in later {
            copy.measure(now)?;
            if copy.is_unread()
                && copy.changed > self.started
                && copy.copied_from([&*original])?.is_some()
            {
                copy.succeed(original)?;
                break;
            }
        }
        original.restart()
    }
}

impl Reader for Follow {
    fn positions(&mut self, positions: &mut Vec<Position>) {
        positions.extend(
            self.tails.iter().map(|tail| tail.bookmark(&self.root)).map(Position::Followed),
        );
    }

    fn partitions(&self) -> Vec<u64> {
        self.tails.iter().map(Tail::partition).collect()
    }

    fn supply(&mut self, news: &mut News) -> Result<Supply<'_>> {
        let now = Instant::now();
        if now >= self.next_scan {
            self.scan(now, news)?;
        }
        if self.turn == self.tails.len() {
            self.begin_round(now, news)?;
        }
        while self.turn < self.tails.len() {
            if self.take_turn(now, news)? {
                self.found = true;
                return Ok(Supply::Lines {
                    partition: self.tails[self.turn].partition(),
                    buffer: &mut self.tails[self.turn].buffer,
                    before: u64::MAX,
                });
            }
            self.turn += 1;
        }
        let wait = if self.found { Duration::ZERO } else { self.next_scan - now };
        Ok(Supply::None(Next::Wait(wait)))
    }

    fn unfinished_lines(&mut self) -> Vec<(u64, &mut LineBuffer)> {
        // Where there is more to read, the bytes in the buffer are merely where a read ended.
        self.tails
            .iter_mut()
            .filter(|tail| tail.is_caught_up())
            .map(|tail| (tail.partition(), &mut tail.buffer))
            .update(|(_, buffer)| buffer.cut_off())
            .collect()
    }
}
