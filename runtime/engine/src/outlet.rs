//! The first step of an emitted tuple: a call to a fused bolt, or a place in a buffer for an edge.
//!
//! Emitting to an edge only appends to that buffer, in code that is inlined into the user's.
//! Hashing and routing then run over the whole buffer in tight loops.

use std::any::Any;
use std::borrow::Borrow;
use std::collections::VecDeque;
use std::mem;

use crate::batch::Batch;
use crate::edge::{Fan, Quota, Router, Signal};
use crate::tracking::Tag;
use crate::tuple::Tuple;

/// A copy of a message, after the executor that a direct output sent it to.
pub(crate) type Kept<T> = (usize, <T as ToOwned>::Owned);

/// For each edge out of a component, in the order of its outputs, a `Target` to replace the one that
/// it has. A fused one has none.
pub type NewTargets = VecDeque<Option<Box<dyn Any>>>;

/// Takes tuples by reference, or a buffer of them.
pub(crate) trait Callee<T: Tuple + ?Sized> {
    fn push(&mut self, tuple: &T);

    /// Takes a tuple of a direct output.
    fn push_to(&mut self, _executor: usize, tuple: &T) {
        self.push(tuple);
    }

    /// Takes a message that has an id.
    fn push_message(&mut self, _id: u64, tuple: &T) {
        self.push(tuple);
    }

    /// How many executors `push_to` can choose from, if it matters.
    fn receivers(&self) -> Option<usize> {
        None
    }

    /// Takes what is staged, and returns the next quota.
    fn take(&mut self, staged: &mut T::Batch) -> Quota {
        (0..staged.len()).for_each(|index| self.push(staged.get(index)));
        staged.clear();
        Quota::NONE
    }

    /// How much to stage for `take`.
    fn quota(&self) -> Quota {
        Quota::NONE
    }

    fn signal(&mut self, _signal: Signal) {}

    /// Relinks the outlet that it stands in front of, and says whether there is one.
    fn relink(&mut self, _targets: &mut NewTargets) -> bool {
        false
    }

    /// Gives up its copies of the tracked messages that are not complete.
    fn take_pending(&mut self) -> Vec<Kept<T>> {
        Vec::new()
    }
}

/// What an outlet leads to.
pub(crate) enum Target<T: Tuple + ?Sized> {
    /// A fused bolt, or a grouping that copies a tuple to any number of executors.
    Call(Box<dyn Callee<T>>),
    /// An edge that takes tuples by the buffer.
    Edge(Box<dyn Router<T>>),
    /// An edge on which the sender picks the executor.
    Direct(Fan<T>),
    /// No target, or several.
    Many(Vec<Outlet<T>>),
}

pub(crate) struct Outlet<T: Tuple + ?Sized> {
    staged: T::Batch,
    /// What the staged tuples have been charged.
    charge: usize,
    /// How much to stage. With no quota, each tuple is handed on at once.
    quota: Quota,
    target: Target<T>,
    handed_on: u64,
    /// The tags of the staged tuples, if they are tracked.
    pub tags: Vec<Tag>,
}

/// An outlet's buffer while it is set aside.
pub(crate) struct Parked<T: Tuple + ?Sized>(T::Batch, usize, Quota);

impl<T: Tuple + ?Sized> Default for Parked<T> {
    fn default() -> Self {
        Self(T::Batch::default(), 0, Quota::NONE)
    }
}

impl<T: Tuple + ?Sized> Outlet<T> {
    /// An outlet that gives each tuple to all of `targets`.
    pub fn to_all(targets: Vec<Target<T>>) -> Self {
        let new = |target| Self {
            staged: T::Batch::default(),
            charge: 0,
            quota: Quota::NONE,
            target,
            handed_on: 0,
            tags: Vec::new(),
        };
        match <[_; 1]>::try_from(targets) {
            Ok([target]) => new(target),
            Err(targets) => new(Target::Many(targets.into_iter().map(new).collect())),
        }
    }

    /// Whether `push` goes straight to the buffer.
    #[inline(always)]
    pub fn packs(&self) -> bool {
        self.quota.copies
    }

    pub fn emitted(&self) -> u64 {
        self.handed_on + self.staged.len() as u64
    }

    #[inline(always)]
    pub fn push(&mut self, tuple: &T) {
        if self.packs() {
            self.pack(tuple);
        } else if let (Target::Call(callee), 0) = (&mut self.target, self.charge) {
            self.handed_on += 1;
            callee.push(tuple);
        } else {
            self.push_to(0, tuple);
        }
    }

    #[inline(always)]
    fn pack(&mut self, tuple: &T) {
        let bytes = self.staged.push(tuple);
        if self.charge_for(bytes) {
            self.spill();
        }
    }

    pub fn push_message(&mut self, id: u64, tuple: &T) {
        self.spill_to_callee();
        let Target::Call(callee) = &mut self.target else { return self.push(tuple) };
        self.handed_on += 1;
        callee.push_message(id, tuple);
    }

    /// Sends to `executor` on a direct edge. Other targets route the tuple as they always do.
    #[inline(never)]
    pub fn push_to(&mut self, executor: usize, tuple: &T) {
        self.spill_to_callee();
        match &mut self.target {
            Target::Call(callee) => callee.push_to(executor, tuple),
            Target::Direct(fan) => fan.push_to(executor, tuple),
            Target::Many(outlets) => {
                outlets.iter_mut().for_each(|outlet| outlet.push_to(executor, tuple))
            }
            Target::Edge(_) => return self.pack(tuple),
        }
        self.handed_on += 1;
    }

    #[inline(always)]
    pub fn push_owned(&mut self, tuple: T::Owned) {
        if self.stage_owned(tuple) {
            self.spill();
        }
    }

    /// Adds a tuple to the buffer, and says whether the caller must now `spill` or `unstage`.
    #[inline(always)]
    pub fn stage_owned(&mut self, tuple: T::Owned) -> bool {
        let bytes = self.staged.push_owned(tuple);
        self.charge_for(bytes)
    }

    /// Stages up to `most` plain tuples, and fewer if that fills the buffer, in one tight loop. Returns
    /// their number, and whether the caller must now `spill` or `unstage`.
    #[inline(always)]
    pub fn stage_run(
        &mut self,
        tuples: impl Iterator<Item = T::Owned>,
        most: usize,
    ) -> (usize, bool) {
        let each = size_of::<T::Owned>().max(self.quota.price).max(1);
        let room = self.quota.bytes.saturating_sub(self.charge).div_ceil(each).max(1);
        let before = self.staged.len();
        self.staged.extend(tuples.take(room.min(most)));
        let count = self.staged.len() - before;
        self.charge += count * each;
        (count, count == room)
    }

    /// Whether a fused bolt would as soon borrow a tuple as be given it.
    #[inline(always)]
    pub fn lends(&self) -> bool {
        self.quota.lends
    }

    /// Takes back the tuple that a stalled outlet has just staged.
    pub fn unstage(&mut self) -> T::Owned {
        self.charge = 0;
        self.staged.take_only()
    }

    #[inline(always)]
    fn charge_for(&mut self, bytes: usize) -> bool {
        self.charge += bytes.max(self.quota.price);
        self.charge >= self.quota.bytes
    }

    /// Hands on what is staged, which must be something.
    #[inline(never)]
    pub fn spill(&mut self) {
        self.handed_on += self.staged.len() as u64;
        let charge = mem::take(&mut self.charge);
        match &mut self.target {
            Target::Call(callee) => self.quota = callee.take(&mut self.staged),
            Target::Edge(router) => {
                router.take(&mut self.staged, &mut self.tags, charge);
                self.quota = router.quota();
            }
            Target::Direct(fan) => fan.push_to(0, self.staged.take_only().borrow()),
            Target::Many(outlets) => {
                let tuple = self.staged.take_only();
                if let Some((last, others)) = outlets.split_last_mut() {
                    others.iter_mut().for_each(|outlet| outlet.push(tuple.borrow()));
                    last.push_owned(tuple);
                }
            }
        }
    }

    /// Empties the buffer and gives up the quota, so that the caller sees the next tuple.
    pub fn stall(&mut self) {
        if self.staged.len() > 0 {
            self.spill();
        }
        self.quota = Quota::NONE;
    }

    /// Swaps the buffer with `parked`. The first call stalls the outlet and sends nothing, and a
    /// second undoes it.
    pub fn swap(&mut self, parked: &mut Parked<T>) {
        mem::swap(&mut self.staged, &mut parked.0);
        mem::swap(&mut self.charge, &mut parked.1);
        mem::swap(&mut self.quota, &mut parked.2);
    }

    fn spill_to_callee(&mut self) {
        if matches!(self.target, Target::Call(_)) && self.staged.len() > 0 {
            self.spill();
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        self.spill_to_callee();
        if let Target::Edge(router) = &mut self.target
            && self.staged.len() > 0
            && router.wants_rest(signal)
        {
            self.spill();
        }
        match &mut self.target {
            Target::Call(callee) => {
                callee.signal(signal);
                self.quota = callee.quota();
            }
            Target::Edge(router) => {
                router.signal(signal);
                self.quota = router.quota();
            }
            Target::Direct(fan) => fan.signal(signal),
            Target::Many(outlets) => outlets.iter_mut().for_each(|outlet| outlet.signal(signal)),
        }
    }

    /// Takes its own from the front of `targets`. All that it was given must have left.
    pub fn relink(&mut self, targets: &mut NewTargets) {
        let is_end = match &mut self.target {
            Target::Many(outlets) => return outlets.iter_mut().for_each(|it| it.relink(targets)),
            Target::Call(callee) => !callee.relink(targets),
            Target::Edge(_) | Target::Direct(_) => true,
        };
        if is_end && let Some(target) = targets.pop_front().flatten() {
            self.target = *target.downcast().expect("both ends of an edge have one tuple type");
            self.quota = Quota::NONE;
        }
    }

    /// Lets go of its targets, and returns the tracked messages that they have not completed.
    pub fn detach(&mut self) -> Vec<Kept<T>> {
        match mem::replace(self, Self::to_all(Vec::new())).target {
            Target::Call(mut callee) => callee.take_pending(),
            _ => Vec::new(),
        }
    }

    /// How many executors `push_to` can choose from.
    pub fn receivers(&self) -> usize {
        self.direct_receivers().unwrap_or(1)
    }

    fn direct_receivers(&self) -> Option<usize> {
        match &self.target {
            Target::Direct(fan) => Some(fan.width()),
            Target::Many(outlets) => outlets.iter().filter_map(Self::direct_receivers).min(),
            Target::Call(callee) => callee.receivers(),
            Target::Edge(_) => None,
        }
    }
}
