//! State that belongs to an executor and not to a key, a spout's position included.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

use super::{Section, sections};
use crate::codec;
use crate::context::Context;
use crate::tuple::Data;

/// What an executor keeps between tuples, as a list of items that can be dealt out again when
/// the parallelism changes. A bolt returns it from [`Bolt::state`](crate::Bolt::state).
///
/// `Vec<T>` and [`Replicated<T>`] have this trait, and so has every [`Replayable`] spout.
pub trait ExecutorState {
    /// Adds all that must survive to `snapshot`.
    fn save(&mut self, snapshot: &mut Snapshot) -> Result<()>;

    /// Replaces the state with what was saved. It is called after `open` when a run resumes or the
    /// executor has moved, and after a failed tuple in a bolt that has dead letters.
    fn restore(&mut self, saved: &Saved, context: &mut Context) -> Result<()>;

    /// The first phase of a commit, at each barrier. Says whether there is anything to commit.
    #[doc(hidden)]
    fn prepare(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// The second phase, once what this executor has `saved` is durable.
    #[doc(hidden)]
    fn commit(&mut self, _saved: &Saved) -> Result<()> {
        Ok(())
    }

    /// Whether it stands for tuples that were taken, which tracking would ack too early.
    #[doc(hidden)]
    fn absorbs_tuples(&self) -> bool {
        true
    }
}

/// The items are dealt out in turn when the parallelism changes.
impl<T: Data> ExecutorState for Vec<T> {
    fn save(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.iter().try_for_each(|item| snapshot.add(item))
    }

    fn restore(&mut self, saved: &Saved, _: &mut Context) -> Result<()> {
        saved.share().map(|items| *self = items)
    }
}

/// State that is the same in every executor, such as rules that are sent to all of them. A new
/// executor starts with a copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replicated<T>(pub T);

impl<T> Deref for Replicated<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Replicated<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Data> ExecutorState for Replicated<T> {
    fn save(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.add(&self.0)
    }

    fn restore(&mut self, saved: &Saved, _: &mut Context) -> Result<()> {
        let twin = &saved.executors[saved.index % saved.executors.len()];
        items([twin])?.into_iter().for_each(|copy| self.0 = copy);
        Ok(())
    }
}

/// A spout that can go back to an earlier place in its input.
///
/// Its [`Spout::state`](crate::Spout::state) returns `Some(self)`.
pub trait Replayable {
    /// How far one part of the input has been read, such as a partition and an offset.
    type Position: Data;

    /// Where this executor is in each of its parts: just past what it has emitted.
    fn positions(&mut self) -> Result<Vec<Self::Position>>;

    /// Called after `open` when the run resumes or the spout has moved, to go on from these positions.
    fn resume(&mut self, from: Resume<Self::Position>, context: &mut Context) -> Result<()>;

    /// Called when positions of this executor are durable: what lies before them is not needed again.
    fn committed(&mut self, _positions: Vec<Self::Position>) -> Result<()> {
        Ok(())
    }
}

/// The positions that a spout resumes from.
#[non_exhaustive]
pub struct Resume<P> {
    /// This executor's share: its own at the same parallelism, and otherwise dealt out in turn.
    pub share: Vec<P>,
    /// Those of all executors, for a spout that divides its input by itself.
    pub all: Vec<P>,
    /// Whether the spout had finished. If so it is not asked for tuples again.
    pub finished: bool,
}

impl<R: Replayable> ExecutorState for R {
    fn save(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.positions()?.save(snapshot)
    }

    fn restore(&mut self, saved: &Saved, context: &mut Context) -> Result<()> {
        let from = Resume { share: saved.share()?, all: saved.all()?, finished: saved.finished };
        self.resume(from, context)
    }

    fn commit(&mut self, saved: &Saved) -> Result<()> {
        // With no store there is nothing to resume from, so no position is ever durable.
        if saved.executors.is_empty() { Ok(()) } else { self.committed(saved.all()?) }
    }
}

/// The items that one executor saves.
pub struct Snapshot {
    section: Section,
    follows_another: bool,
    continues: bool,
    /// Whether an item has been seen to decode.
    pub(crate) proven: bool,
}

impl Snapshot {
    pub(crate) fn new(follows_another: bool, proven: bool) -> Self {
        Self { section: Section::after(Vec::new()), follows_another, continues: false, proven }
    }

    /// Adds an item.
    pub fn add<T: Data>(&mut self, item: &T) -> Result<()> {
        if !std::mem::replace(&mut self.proven, true) {
            codec::prove(item)?;
        }
        Ok(self.section.encoder.value(item)?)
    }

    /// For a list that only grows: keeps the items of the previous `save`, so that only new ones
    /// need adding. If it returns false, all must be added.
    pub fn keep_earlier(&mut self) -> bool {
        self.continues = self.follows_another;
        self.continues
    }

    /// The items, and whether they add to the earlier ones.
    pub(crate) fn end(self) -> (Bytes, bool) {
        (self.section.end().into(), self.continues)
    }
}

/// The items that the executors of a component saved.
pub struct Saved {
    /// The pieces from each of them.
    pub(crate) executors: Arc<[Vec<Bytes>]>,
    pub(crate) index: usize,
    pub(crate) parallelism: usize,
    pub(crate) finished: bool,
    pub(crate) uncommitted: bool,
    pub(crate) handed_over: bool,
}

impl Saved {
    /// One executor's own snapshot, if it took one.
    pub(crate) fn alone(items: Option<Bytes>) -> Self {
        let executors = items.into_iter().map(|items| vec![items]).collect();
        Self {
            executors,
            index: 0,
            parallelism: 1,
            finished: false,
            uncommitted: false,
            handed_over: false,
        }
    }

    /// This executor's items: its own at the same parallelism, and otherwise dealt out in turn.
    pub fn share<T: Data>(&self) -> Result<Vec<T>> {
        if self.executors.len() == self.parallelism {
            return items([&self.executors[self.index]]);
        }
        Ok(self.all()?.into_iter().skip(self.index).step_by(self.parallelism).collect())
    }

    /// The items of all executors. A bolt that moves, and is not rescaled, gets only its own.
    pub fn all<T: Data>(&self) -> Result<Vec<T>> {
        items(self.executors.iter())
    }

    /// Whether it comes straight from executors that were running, and is in no checkpoint.
    #[doc(hidden)]
    pub fn is_handed_over(&self) -> bool {
        self.handed_over
    }

    /// Whether the run ended before sinks were known to have committed this checkpoint.
    #[doc(hidden)]
    pub fn is_uncommitted(&self) -> bool {
        self.uncommitted
    }
}

fn items<'a, T: Data>(executors: impl IntoIterator<Item = &'a Vec<Bytes>>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for section in executors.into_iter().flatten().flat_map(|piece| sections(piece)) {
        let mut section = section?;
        while !section.is_empty() {
            items.push(section.value()?);
        }
    }
    Ok(items)
}
