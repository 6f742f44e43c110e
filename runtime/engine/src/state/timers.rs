//! The kind of state that holds a key's timers.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::kinds::{Sealed, State};
use crate::time::{Timestamp, Watermark};

/// Stands for no timer.
pub(super) const NEVER: Timestamp = Timestamp::MAX;

thread_local! {
    /// Where time stands for the keyed bolt that this thread is running.
    pub(super) static MOMENT: Cell<Watermark> = const { Cell::new(Watermark::START) };
}

/// A time at which a keyed bolt wants its `timer` hook called for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Timer {
    /// When the watermark reaches this time: all tuples from before it have come.
    Event(Timestamp),
    /// When the machine's clock reaches this time.
    Processing(Timestamp),
}

impl Timer {
    /// The time that it is set for.
    pub fn time(self) -> Timestamp {
        let (Self::Event(time) | Self::Processing(time)) = self;
        time
    }

    /// The number of its clock, and a time that can be told from none.
    #[inline]
    fn split(self) -> (usize, Timestamp) {
        let last = Timestamp::from_micros(NEVER.as_micros() - 1);
        (usize::from(matches!(self, Self::Processing(_))), self.time().min(last))
    }

    pub(super) fn on(clock: usize, time: Timestamp) -> Self {
        if clock == 0 { Self::Event(time) } else { Self::Processing(time) }
    }
}

/// A key's timers. As a part of its state they are in checkpoints, and move with it.
///
/// Each fires once, and a key's timers on one clock fire in order. When the run finishes all that are
/// set fire, and any that are set from then on do not.
#[derive(Clone, Debug)]
pub struct Timers {
    /// For each clock, the earliest time, the others, and the time under which the agenda has the key.
    pub(super) first: [Timestamp; 2],
    later: Option<Box<[BTreeSet<Timestamp>; 2]>>,
    pub(super) queued: [Timestamp; 2],
}

impl Default for Timers {
    #[inline]
    fn default() -> Self {
        Self { first: [NEVER; 2], later: None, queued: [NEVER; 2] }
    }
}

impl Timers {
    /// Sets a timer, unless it is set. One whose time has passed fires soon.
    #[inline]
    pub fn set(&mut self, timer: Timer) {
        let (clock, time) = timer.split();
        let first = self.first[clock];
        self.first[clock] = first.min(time);
        if first != NEVER && first != time {
            self.later.get_or_insert_default()[clock].insert(first.max(time));
        }
    }

    /// Sets a timer in place of all others on its clock, as a timeout that starts again needs.
    #[inline]
    pub fn reset(&mut self, timer: Timer) {
        let (clock, time) = timer.split();
        self.first[clock] = time;
        self.later.iter_mut().for_each(|later| later[clock].clear());
    }

    /// Keeps one timer in event time, at this time or the earlier one that it had.
    #[doc(hidden)]
    #[inline]
    pub fn bring_forward(&mut self, time: Timestamp) {
        self.first[0] = self.first[0].min(Timer::Event(time).split().1);
    }

    /// Removes a timer, and says whether it was set.
    #[inline]
    pub fn cancel(&mut self, timer: Timer) -> bool {
        let (clock, time) = timer.split();
        let later = self.later.as_mut().map(|later| &mut later[clock]);
        if self.first[clock] != time {
            return later.is_some_and(|later| later.remove(&time));
        }
        self.first[clock] = later.and_then(BTreeSet::pop_first).unwrap_or(NEVER);
        true
    }

    /// Removes all timers.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// The time of the earliest timer in event time.
    #[inline]
    pub fn next_event(&self) -> Option<Timestamp> {
        Some(self.first[0]).filter(|&time| time != NEVER)
    }

    /// The timers in event time, earliest first, and then those in processing time.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Timer> {
        (0..2).flat_map(move |clock| {
            let later = self.later.iter().flat_map(move |later| &later[clock]);
            let times = [&self.first[clock]].into_iter().chain(later).filter(|&&it| it != NEVER);
            times.map(move |&time| Timer::on(clock, time))
        })
    }

    /// How far event time has come: a tuple from before this is late. At the finish it is
    /// [`Timestamp::MAX`].
    pub fn watermark(&self) -> Timestamp {
        MOMENT.get().time
    }

    /// The processing time, which a test can set.
    pub fn now(&self) -> Timestamp {
        MOMENT.get().now.unwrap_or_else(Timestamp::now)
    }
}

impl Serialize for Timers {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeSeq;

        let mut timers = to.serialize_seq(Some(self.iter().count()))?;
        self.iter().try_for_each(|timer| timers.serialize_element(&timer))?;
        timers.end()
    }
}

impl<'de> Deserialize<'de> for Timers {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut timers = Self::default();
        Vec::deserialize(from)?.into_iter().for_each(|timer| timers.set(timer));
        Ok(timers)
    }
}

impl Sealed for Timers {}

impl State for Timers {
    const TIMERS: usize = 1;

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.first == [NEVER; 2]
    }

    #[inline(always)]
    fn timers(&mut self) -> Option<&mut Timers> {
        Some(self)
    }

    fn timers_set(&self) -> Option<&Timers> {
        Some(self).filter(|timers| !timers.is_empty())
    }
}
