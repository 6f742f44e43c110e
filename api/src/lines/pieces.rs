//! Reads one executor's share of files that are not followed.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow};
use koel_engine::{Context, Counter, Next, Partition};

use super::buffer::Survey;
use super::listing::{Kind, Listed};
use super::piece::{Open, Piece, Refill};
use super::source::{News, Position, Reader, Supply};
use super::stretches::{Remainder, Stretch, remainder};
use super::turns::{Turn, Turns};

/// Lays the ranges end to end, and cuts out the part for this executor.
/// Gzip is not cut, and with event time no file is: it goes to the part that has its middle.
fn share(ranges: Vec<(Listed, Range<u64>)>, context: &Context) -> Vec<Piece> {
    let (index, parts) = (context.index(), context.parallelism());
    // An empty file takes up a byte, so that someone reads it: those under /proc only seem empty.
    let length = |(file, range): &(Listed, Range<u64>)| file.length_of(range).max(1);
    let total: u64 = ranges.iter().map(length).sum();
    let cut = |index: usize| (u128::from(total) * index as u128 / parts as u128) as u64;
    let (from, to) = (cut(index), cut(index + 1));
    let mut pieces = Vec::new();
    let mut end = 0;
    for ranges in ranges.chunk_by(|(one, _), (next, _)| one.partition() == next.partition()) {
        let middle = end + ranges.iter().map(length).sum::<u64>() / 2;
        for range in ranges {
            let (start, (file, bytes)) = (end, range.clone());
            end += length(range);
            if context.has_event_time() || file.kind == Kind::Gzip {
                pieces.extend((from..to).contains(&middle).then_some(Piece::new(file, bytes)));
            } else if from.max(start) < to.min(end) {
                let last = if to >= end { bytes.end } else { bytes.start + (to - start) };
                let bytes = bytes.start + from.saturating_sub(start)..last;
                pieces.push(Piece::new(file, bytes));
            }
        }
    }
    pieces
}

pub(super) struct Pieces {
    turns: Turns,
    survey: Option<Survey>,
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
        survey: Option<Survey>,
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
        let waiting = share(left, context);
        let progress =
            context.track_input(waiting.iter().map(|it| it.file.length_of(&it.bytes)).sum());
        Ok(Self {
            turns: Turns::new(waiting, context),
            survey,
            read,
            hashing: context.has_store(),
            progress,
        })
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
        let open = self.turns.all().filter_map(|turn| turn.open.as_ref()?.stretch());
        positions.extend(self.read.iter().cloned().chain(open).map(Position::Read));
    }

    fn partitions(&self) -> Vec<u64> {
        self.turns.all().map(|turn| turn.partition).collect()
    }

    fn supply(&mut self, news: &mut News) -> Result<Supply<'_>> {
        while let Some(turn) = self.turns.choose() {
            let Some(open) = &mut turn.open else {
                match turn.pieces.pop_front() {
                    Some(piece) => turn.open = Some(Box::new(Open::new(piece, self.hashing)?)),
                    None => {
                        news.push((turn.partition, Partition::Ended));
                        self.turns.current = None;
                    }
                }
                continue;
            };
            match open.refill(self.survey.as_ref(), &self.progress)? {
                Refill::Line => {
                    if !self.turns.gives_way(&mut self.read) {
                        break;
                    }
                }
                Refill::Busy => return Ok(Supply::None(Next::Wait(Duration::ZERO))),
                Refill::Ended => self.read.extend(turn.open.take().and_then(|open| open.stretch())),
            }
        }
        Ok(match &mut self.turns.current {
            Some(Turn { open: Some(open), partition, .. }) => Supply::Lines {
                before: open.piece.bytes.end,
                buffer: &mut open.buffer,
                partition: *partition,
            },
            _ => Supply::None(Next::Done),
        })
    }
}
