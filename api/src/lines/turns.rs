//! Decides which of an executor's files is read next.
//!
//! Without event time they are read one after another. With it, the one that is furthest behind goes
//! first, since all windows from there on stay open until it has been read.

use std::collections::{BTreeMap, VecDeque};

use koel_engine::{Context, Reached, Timestamp};

use super::piece::{Open, Piece};
use super::stretches::Stretch;

/// How many takes of lines a file gets before another can have a turn.
const TAKES: u32 = 16;
/// How many files the executors of a spout keep open between turns.
const MOST_OPEN: usize = 256;

/// What is left of one file.
pub(super) struct Turn {
    pub partition: u64,
    pub open: Option<Box<Open>>,
    pub pieces: VecDeque<Piece>,
    place: usize,
    /// How many takes it has had in this turn. Its first lasts only until it has a time.
    takes: Option<u32>,
}

pub(super) struct Turns {
    pub current: Option<Turn>,
    /// The others, by their times and their places in the list.
    waiting: BTreeMap<(Timestamp, usize), Turn>,
    /// How many of those are open, and may be.
    open: usize,
    most_open: usize,
    reached: Reached,
}

impl Turns {
    pub fn new(pieces: Vec<Piece>, context: &Context) -> Self {
        let files = pieces.chunk_by(|one, next| one.file.partition() == next.file.partition());
        let waiting = files.enumerate().map(|(place, pieces)| {
            let (partition, pieces) = (pieces[0].file.partition(), pieces.to_vec().into());
            ((Timestamp::MIN, place), Turn { partition, open: None, pieces, place, takes: None })
        });
        let most_open = MOST_OPEN.div_ceil(context.parallelism());
        Self {
            current: None,
            waiting: waiting.collect(),
            open: 0,
            most_open,
            reached: context.reached(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Turn> {
        self.current.iter().chain(self.waiting.values())
    }

    /// The file whose turn it is.
    pub fn choose(&mut self) -> Option<&mut Turn> {
        if self.current.is_none() {
            let (_, turn) = self.waiting.pop_first()?;
            self.open -= usize::from(turn.open.is_some());
            self.current = Some(turn);
        }
        self.current.as_mut()
    }

    /// Hears that the current file has another line, and says whether it must wait with that. If it is
    /// closed meanwhile, what has been taken of it goes to `read`.
    pub fn gives_way(&mut self, read: &mut Vec<Stretch>) -> bool {
        let (Some(turn), Some((&(slowest, _), _))) =
            (&mut self.current, self.waiting.first_key_value())
        else {
            return false;
        };
        if let Some(takes) = turn.takes.as_mut().filter(|takes| **takes < TAKES) {
            *takes += 1;
            return false;
        }
        let Some(time) = self.reached.of(turn.partition) else { return false };
        // Only near its start is a file cheap to open again.
        let closes = turn.takes.replace(0).is_none() && self.waiting.len() >= self.most_open;
        let must_wait = slowest < time && (closes || self.open < self.most_open);
        let Some(mut turn) = self.current.take_if(|_| must_wait) else { return false };
        if let Some(open) = turn.open.take_if(|_| closes) {
            read.extend(open.stretch());
            turn.pieces.push_front(open.rest());
        }
        self.open += usize::from(turn.open.is_some());
        self.waiting.insert((time, turn.place), turn);
        true
    }
}
