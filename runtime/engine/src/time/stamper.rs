//! The `event_time` step: it follows the times of each partition's tuples, and sends watermarks.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::mem;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Activity, Front, Mark, Partition, TimeRole, Timed, Timestamp, Watermark};
use crate::batch::Tuples;
use crate::checkpoint::{ExecutorState, Saved, Snapshot};
use crate::component::{Bolt, Feed};
use crate::context::Context;
use crate::executor::Pace;
use crate::metrics::Counter;
use crate::output::Output;
use crate::policy::Warnings;
use crate::tuple::Data;

/// The least time between two watermarks, unless a late tuple needs one.
const SPACING: Duration = Duration::from_millis(1);
/// How many tuples in a row must make a leap before event time follows.
const WITNESSES: u32 = 4;

/// So many late tuples behind one newest time put that time in doubt.
const SUSPICIOUS: u64 = 5;

/// How far one partition has come.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Clock {
    partition: u64,
    /// The latest time that is believed.
    newest: Timestamp,
    /// The earliest time among the last tuples, and their number, if all of those are far ahead.
    leap: Option<(Timestamp, u32)>,
}

impl Clock {
    fn new(partition: u64) -> Self {
        Self { partition, newest: Timestamp::MIN, leap: None }
    }

    /// Takes in a tuple's time. If that shows the last ones to be strays, returns their time and number.
    fn observe(&mut self, time: Timestamp, max_leap: Duration) -> Option<(Timestamp, u32)> {
        let is_first = self.newest == Timestamp::MIN;
        let is_near = |from: Timestamp| time < from + max_leap;
        let strays = self
            .leap
            .take_if(|&mut (to, _)| time + max_leap <= to || (!is_first && is_near(self.newest)));
        match self.leap.take() {
            // With no past to go by, two that agree are enough.
            Some((to, _)) if is_first && is_near(to) => self.newest = to.max(time),
            Some((to, _)) if is_first => (self.newest, self.leap) = (to, Some((time, 1))),
            Some((to, count)) if count + 1 == WITNESSES => self.newest = to.min(time),
            Some((to, count)) => self.leap = Some((to.min(time), count + 1)),
            None if !is_first && is_near(self.newest) => self.newest = self.newest.max(time),
            None => self.leap = Some((time, 1)),
        }
        strays
    }
}

/// A bolt that passes its tuples on, with watermarks between them.
pub struct Stamper<T> {
    lateness: Duration,
    max_leap: Duration,
    /// The partition that tuples are from. Its entry in `partitions` may be out of date.
    current: Clock,
    /// The times that need nothing but a place in `current.newest`, as microseconds: how far before
    /// that they start, and how many there are. There are none if the next tuple needs a close look.
    usual: (i64, u64),
    /// Each with whether it is idle.
    partitions: HashMap<u64, (Clock, bool)>,
    /// Whether the current one is active for its tuples alone, which a bolt may have made on a tick. Its
    /// spout would not say again that it is idle.
    is_roused: bool,
    /// The clocks from a checkpoint or an earlier list, until the spout has listed its partitions.
    unlisted: Option<HashMap<u64, Clock>>,
    /// The latest time of the partitions that have ended.
    ended: Timestamp,
    front: Front,
    sent: (Watermark, Instant),
    /// Whether anything but the current clock has changed since then, and where that stood.
    changed: (bool, Timestamp),
    /// The newest time when a tuple was last behind, and how many have been since it was that.
    behind: (Timestamp, u64),
    pace: Rc<Pace>,
    name: String,
    strays: Counter,
    warnings: Warnings,
    tuple: PhantomData<fn(&T)>,
}

impl<T: Data + Timed> Stamper<T> {
    /// A tuple may be `lateness` behind the newest of its partition, and one alone less than
    /// `max_leap` ahead.
    pub fn new(lateness: Duration, max_leap: Duration, context: &Context) -> Self {
        Self {
            lateness,
            max_leap,
            current: Clock::new(0),
            usual: (0, 0),
            partitions: HashMap::new(),
            is_roused: false,
            unlisted: Some(HashMap::new()),
            ended: Timestamp::MIN,
            front: Front::default(),
            sent: (Watermark::START, Instant::now()),
            changed: (false, Timestamp::MIN),
            behind: (Timestamp::MIN, 0),
            pace: context.policy.site().pace.clone(),
            name: context.name().into(),
            strays: context.metrics.strays.clone(),
            warnings: Warnings::default(),
            tuple: PhantomData,
        }
    }

    /// Takes in the times of `tuples` up to the first unusual one, and returns how many.
    #[inline(always)]
    fn observe_usual(&mut self, tuples: &[T]) -> usize {
        let (mut newest, (before, span)) = (self.current.newest.as_micros(), self.usual);
        let usual = tuples.iter().map(|tuple| tuple.time().as_micros()).take_while(|&time| {
            let is_usual = (time.wrapping_sub(newest).wrapping_add(before) as u64) < span;
            if is_usual {
                newest = newest.max(time);
            }
            is_usual
        });
        let count = usual.count();
        self.current.newest = Timestamp::from_micros(newest);
        count
    }

    #[inline(always)]
    fn observe(&mut self, tuple: &T, out: &mut Output<T>) {
        if self.observe_usual(std::slice::from_ref(tuple)) == 0 {
            self.observe_unusual(tuple.time(), out);
        }
    }

    #[cold]
    #[inline(never)]
    fn observe_unusual(&mut self, time: Timestamp, out: &mut Output<T>) {
        if let Some((ahead, count)) = self.current.observe(time, self.max_leap) {
            self.strays.add(count.into());
            self.warnings.give(|| {
                let name = &self.name;
                format!("`{name}` had a tuple of {ahead} before one of {time}; event time does not follow it")
            });
        }
        let partition = self.partitions.entry(self.current.partition);
        let is_woken = mem::take(&mut partition.or_insert((self.current, true)).1);
        // A tuple is judged by the watermark in front of it, which must then not depend on timing.
        let Clock { newest, leap, .. } = self.current;
        self.pace.reached.note(self.current.partition, newest);
        self.is_roused |= is_woken;
        let is_behind = time < newest - self.lateness;
        if is_woken || is_behind {
            self.send(out);
        }
        if is_behind {
            self.behind = (newest, 1 + if self.behind.0 == newest { self.behind.1 } else { 0 });
            if self.behind.1 == SUSPICIOUS {
                self.warnings.give(|| format!(
                    "`{}` has had {SUSPICIOUS} tuples too far behind one of {newest}, and none after it; if that time is wrong, it has made them late", self.name
                ));
            }
        }
        let [back, on] = [self.lateness, self.max_leap].map(|it| it.as_micros().min(1 << 61));
        self.usual = (back as i64, if leap.is_some() { 0 } else { (back + on) as u64 });
    }

    /// Writes the current clock back, and has the next tuple looked at closely.
    fn settle(&mut self) {
        if let Some((clock, _)) = self.partitions.get_mut(&self.current.partition) {
            *clock = self.current;
            self.pace.reached.note(clock.partition, clock.newest);
        }
        self.usual.1 = 0;
    }

    fn send(&mut self, out: &mut Output<T>) {
        self.settle();
        self.changed = (false, self.current.newest);
        let mark = |newest: Timestamp, activity| Watermark {
            time: newest - self.lateness,
            activity,
            now: None,
        };
        let members = self.partitions.values().map(|&(clock, is_idle)| {
            mark(clock.newest, if is_idle { Activity::Idle } else { Activity::Active })
        });
        let (members, now) = (members.chain([mark(self.ended, Activity::Absent)]), Instant::now());
        if let Some(mut new) = self.front.of(members, now).filter(|_| self.unlisted.is_none()) {
            new.time = new.time.max(self.sent.0.time);
            if new != self.sent.0 {
                self.sent = (new, now);
                out.mark(Mark::Watermark(new));
            }
        }
    }

    fn has_news(&self) -> bool {
        self.changed != (false, self.current.newest)
    }
}

impl<T: Data + Timed> Bolt for Stamper<T> {
    type Input = T;
    type Outputs = Output<T>;

    const FEED: Feed = if mem::needs_drop::<T>() { Feed::Owned } else { Feed::Borrowed };
    const TIME: TimeRole = TimeRole::Stamps;

    #[inline(always)]
    fn execute(&mut self, tuple: &T, out: &mut Output<T>) -> Result<()> {
        self.observe(tuple, out);
        out.emit(tuple);
        Ok(())
    }

    #[inline(always)]
    fn execute_owned(&mut self, tuple: T, out: &mut Output<T>) -> Result<()> {
        self.observe(&tuple, out);
        out.pass_on(tuple);
        Ok(())
    }

    fn execute_batch(&mut self, tuples: &mut Tuples<'_, T>, out: &mut Output<T>) -> Result<()> {
        loop {
            if !mem::needs_drop::<T>() {
                let unread = tuples.unread();
                let usual = self.observe_usual(unread);
                tuples.reach(tuples.reached() + usual);
                out.emit_copies(&unread[..usual]);
            }
            let Some(tuple) = tuples.next() else { return Ok(()) };
            self.execute(tuple, out)?;
        }
    }

    fn mark(&mut self, mark: Mark, out: &mut Output<T>) -> Result<Option<Mark>> {
        self.settle();
        self.changed.0 = true;
        match mark {
            Mark::Listing => {
                let known = self.partitions.drain().map(|(id, (clock, _))| (id, clock));
                self.unlisted.get_or_insert_default().extend(known);
            }
            Mark::Listed => self.unlisted = None,
            Mark::Partition(id, Partition::Ended) => {
                self.pace.reached.forget(id);
                let last = self.partitions.remove(&id).map(|(clock, _)| clock.newest);
                self.ended = self.ended.max(last.unwrap_or(self.ended));
            }
            Mark::Partition(id, status) => {
                let takes_over = status == Partition::Reading || id == self.current.partition;
                if takes_over && mem::take(&mut self.is_roused) {
                    self.partitions.entry(self.current.partition).and_modify(|it| it.1 = true);
                }
                let earlier = self.unlisted.as_mut().and_then(|clocks| clocks.remove(&id));
                let clock = earlier.unwrap_or(Clock::new(id));
                let (clock, is_idle) = self.partitions.entry(id).or_insert((clock, false));
                *is_idle = status == Partition::CaughtUp;
                if takes_over {
                    self.current = *clock;
                }
                // The bolts downstream must know before the tuples come that they are to wait.
                if !*is_idle && self.sent.0.activity != Activity::Active {
                    self.send(out);
                }
            }
            Mark::Watermark(_) => {}
        }
        Ok(None)
    }

    fn poll(&mut self, out: &mut Output<T>) -> Result<Poll<()>> {
        let due = |it: &Self| it.has_news().then(|| it.sent.1 + SPACING).or(it.front.grace_until);
        if due(self).is_some_and(|due| due <= Instant::now()) {
            self.send(out);
        }
        due(self).inspect(|&due| self.pace.wake_at(due));
        Ok(Poll::Ready(()))
    }

    fn idle(&mut self, _: &mut Output<T>) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self, out: &mut Output<T>) -> Result<()> {
        self.send(out);
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }
}

impl<T: Data + Timed> ExecutorState for Stamper<T> {
    fn save(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        self.settle();
        let unlisted = self.unlisted.iter().flat_map(HashMap::values);
        let mut clocks = Vec::from_iter(self.partitions.values().map(|it| &it.0).chain(unlisted));
        clocks.sort_by_key(|clock| clock.partition);
        clocks.into_iter().try_for_each(|clock| snapshot.add(clock))
    }

    /// It cannot know yet which partitions its spout will have.
    fn restore(&mut self, saved: &Saved, _: &mut Context) -> Result<()> {
        let clocks = saved.all::<Clock>()?.into_iter().map(|clock| (clock.partition, clock));
        self.unlisted = Some(clocks.collect());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clock after each of these times, and how many strays there were. A leap is 100 or more.
    fn follow(times: &[i64]) -> (Vec<i64>, u32) {
        let (mut clock, mut strays) = (Clock::new(0), 0);
        let newest = times.iter().map(|&time| {
            let found = clock.observe(Timestamp::from_secs(time), Duration::from_secs(100));
            strays += found.map_or(0, |(_, count)| count);
            clock.newest.as_secs().max(-1)
        });
        (newest.collect(), strays)
    }

    #[test]
    fn a_few_times_far_ahead_do_not_move_the_clock() {
        assert_eq!(follow(&[5, 3, 9000, 6, 7]), (vec![-1, 5, 5, 6, 7], 1));
        assert_eq!(follow(&[9000, 5, 6]), (vec![-1, -1, 6], 1));
        assert_eq!(follow(&[5, 9000, 6, 7]), (vec![-1, 5, 6, 7], 1));
        assert_eq!(follow(&[5, 6, 900, 901, 902, 7]), (vec![-1, 6, 6, 6, 6, 7], 3));
    }

    #[test]
    fn a_leap_that_lasts_is_followed() {
        assert_eq!(follow(&[5, 6, 901, 900, 9000, 902, 903]), (vec![-1, 6, 6, 6, 6, 900, 903], 0));
    }
}
