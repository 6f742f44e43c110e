//! Finds the keys whose timers are due, and fires those.
//!
//! Timers are stored in their keys' state alone. The agenda is an index of that, made again as state is
//! restored. It has each key at or before its first timer, so putting a timer off costs nothing.

use std::collections::BTreeMap;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use smallvec::SmallVec;

use super::timers::{MOMENT, NEVER, Timer, Timers};
use super::{KeyedState, STRIDE, State, change};
use crate::fault::permanent;
use crate::key::{EncodedKey, OwnedKey, key_group};
use crate::time::{Timestamp, Watermark};
use crate::tuple::Data;

/// The machine's clock may be set, so it is looked at again after this long at most.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Keys with their hashes.
type Keys = SmallVec<[(OwnedKey, u32); 1]>;

/// For each clock, keys by time.
#[derive(Default)]
pub(super) struct Agenda {
    keys: [BTreeMap<Timestamp, Keys>; 2],
    /// How many there are, stale ones included, and how many there may be before those are cleared out.
    count: usize,
    most: usize,
}

impl Agenda {
    /// Sees to it that the key is found in time for its timers.
    #[inline(always)]
    pub fn note(&mut self, timers: &mut Timers, key: EncodedKey<'_>, hash: u32) {
        for clock in 0..2 {
            if timers.first[clock] < timers.queued[clock] {
                timers.queued[clock] = timers.first[clock];
                self.add(clock, timers.first[clock], key, hash);
            }
        }
    }

    #[inline(never)]
    fn add(&mut self, clock: usize, time: Timestamp, key: EncodedKey<'_>, hash: u32) {
        self.keys[clock].entry(time).or_default().push((OwnedKey::new(key), hash));
        self.count += 1;
    }

    pub fn first(&self, clock: usize) -> Option<Timestamp> {
        self.keys[clock].first_key_value().map(|(&time, _)| time)
    }
}

impl<K: Data, S: State> KeyedState<K, S> {
    /// Takes in the bolt's watermark.
    #[doc(hidden)]
    pub fn advance(&mut self, to: Watermark) {
        self.watermark = Watermark { time: to.time.max(self.watermark.time), ..to };
        self.is_timed = true;
    }

    /// The bolt's watermark, which checkpoints keep.
    #[doc(hidden)]
    pub fn watermark(&self) -> Timestamp {
        self.watermark.time
    }

    /// Where time stands for the tuples of the current batch. Their own link may be further than
    /// others, and judging them by that does not depend on how fast the others go.
    #[doc(hidden)]
    pub fn moment(&self) -> Watermark {
        let (own, link) = (self.watermark, self.pace.promise.get());
        Watermark { time: own.time.max(link.time), now: own.now.max(link.now), ..own }
    }

    /// Calls `fire` for the timers that are due, until the executor pauses.
    #[doc(hidden)]
    pub fn fire(
        &mut self,
        mut fire: impl FnMut(K, Timer, &mut S) -> Result<()>,
    ) -> Result<Poll<()>> {
        if S::TIMERS == 0 || self.agenda.count == 0 {
            return Ok(Poll::Ready(()));
        }
        if !self.is_timed && self.agenda.first(0).is_some() {
            return Err(permanent(anyhow!(
                "it has a timer in event time, but its input has none: put `.event_time()` after the spout"
            )));
        }
        self.clear_out();
        MOMENT.set(self.watermark);
        let now = self.watermark.now.unwrap_or_else(Timestamp::now);
        for (clock, until) in [self.watermark.time, now].into_iter().enumerate() {
            while let Some(mut due) = self.agenda.keys[clock].first_entry()
                && *due.key() <= until
            {
                if self.pace.is_paused() {
                    return Ok(Poll::Pending);
                }
                let (time, keys) = (*due.key(), due.get_mut());
                let (key, hash) = keys.pop().expect("the agenda has no time without a key");
                if let Some(&(_, next)) = keys.get(keys.len().wrapping_sub(STRIDE)) {
                    self.groups[key_group(next)].prefetch(next, self.marked);
                } else if keys.is_empty() {
                    due.remove();
                }
                self.agenda.count -= 1;
                let (table, timer) = (&mut self.groups[key_group(hash)], Timer::on(clock, time));
                let position = table.entry(key.encoded(), hash);
                let timers = table.value(position).timers().expect("the state has timers");
                let is_due = timers.queued[clock] == time && {
                    timers.queued[clock] = NEVER;
                    timers.cancel(timer)
                };
                change(table, &mut self.agenda, key.encoded(), hash, |state| match is_due {
                    true => fire(key.encoded().decode()?, timer, state),
                    false => Ok(()),
                })?;
                self.pace.count();
            }
        }
        if let Some(next) = self.agenda.first(1).filter(|_| self.watermark.now.is_none()) {
            self.pace.wake_at(Instant::now() + next.since(now).min(LONGEST_SLEEP));
        }
        Ok(Poll::Ready(()))
    }

    /// Fires the timers that a key has at the finish, but none that those set.
    #[doc(hidden)]
    pub fn fire_last(
        &self,
        state: &mut S,
        mut fire: impl FnMut(Timer, &mut S) -> Result<()>,
    ) -> Result<()> {
        let Some(timers) = state.timers() else { return Ok(()) };
        MOMENT.set(Watermark { time: Timestamp::MAX, ..self.watermark });
        for timer in Vec::from_iter(timers.iter()) {
            if state.timers().is_some_and(|timers| timers.cancel(timer)) {
                fire(timer, state)?;
            }
        }
        state.timers().into_iter().for_each(Timers::clear);
        Ok(())
    }

    /// Makes the agenda anew once cancelled timers could be most of it.
    fn clear_out(&mut self) {
        if self.agenda.count <= self.agenda.most {
            return;
        }
        let most = 4 * self.len() + 4096;
        if self.agenda.count > most {
            self.agenda = Agenda::default();
            for table in self.groups.iter_mut() {
                table.for_each(|key, state| {
                    let timers = state.timers().expect("the state has timers");
                    timers.queued = [NEVER; 2];
                    self.agenda.note(timers, key, key.hash(self.seed));
                });
            }
        }
        self.agenda.most = most;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::key::{ComputedKey, KEY_GROUPS};
    use crate::state::AnyKeyed;

    fn fresh() -> KeyedState<u8, Timers> {
        KeyedState::with(7, true, None, false, Default::default())
    }

    /// What fires when event time gets to `seconds`.
    fn fired(state: &mut KeyedState<u8, Timers>, seconds: i64) -> Vec<(i64, u8)> {
        state.advance(Watermark { time: Timestamp::from_secs(seconds), ..Watermark::START });
        let (mut fired, mut polled) = (Vec::new(), Poll::Pending);
        while polled.is_pending() {
            state.pace.begin_turn(Instant::now());
            let note = |key, timer: Timer, _: &mut _| {
                fired.push((timer.time().as_secs(), key));
                Ok(())
            };
            polled = state.fire(note).unwrap();
        }
        fired
    }

    proptest! {
        #![proptest_config(crate::seeded(48))]

        #[test]
        fn timers_fire_as_a_sorted_set_says_through_checkpoints(
            rounds in vec((vec((0..6_u8, 0..4_u8, 0..30_i64), 0..30), any::<bool>()), 1..12),
        ) {
            let (mut state, mut model, mut chain) = (fresh(), BTreeSet::new(), Vec::new());
            for (now, (changes, restarts)) in (0..).step_by(7).zip(rounds) {
                for (key, action, ahead) in changes {
                    let (at, timer) = (now + ahead - 9, Timer::Event(Timestamp::from_secs(now + ahead - 9)));
                    state.execute(&key, &ComputedKey(u8::clone), |timers| match action {
                        0 => assert_eq!(timers.cancel(timer), model.remove(&(at, key))),
                        1 => {
                            timers.reset(timer);
                            model.retain(|&(_, other)| other != key);
                            model.insert((at, key));
                        }
                        _ => _ = (timers.set(timer), model.insert((at, key))),
                    });
                }
                let (pieces, continues) = state.save().unwrap();
                chain.truncate(if continues { chain.len() } else { 0 });
                chain.extend(pieces);
                if restarts {
                    let before = std::mem::replace(&mut state, fresh()).watermark();
                    chain.iter().for_each(|piece| state.restore(piece, &(0..KEY_GROUPS)).unwrap());
                    prop_assert_eq!(state.watermark(), before);
                }
                let fired = fired(&mut state, now);
                prop_assert!(fired.is_sorted_by_key(|(time, _)| time));
                let later = model.split_off(&(now + 1, 0));
                let due = std::mem::replace(&mut model, later);
                prop_assert_eq!((fired.len(), BTreeSet::from_iter(fired)), (due.len(), due));
            }
        }
    }

    #[test]
    fn cancelled_timers_leave_the_agenda() {
        let mut state = fresh();
        for seconds in 1..20_000 {
            let timer = Timer::Event(Timestamp::from_secs(seconds));
            state.execute(&0, &ComputedKey(u8::clone), |timers| timers.clear());
            state.execute(&0, &ComputedKey(u8::clone), |timers| timers.set(timer));
            assert_eq!(fired(&mut state, 0), []);
        }
        assert!(state.agenda.count < 5000);
        assert_eq!(fired(&mut state, 20_000), [(19_999, 0)]);
    }
}
