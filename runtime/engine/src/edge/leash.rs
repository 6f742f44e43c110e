//! Keeps a sender from running far ahead of the others in event time.
//!
//! What it sends meanwhile can only pile up as open windows. So its credit is kept back, and
//! back-pressure does the rest. The others may in fact be waiting for it, as when one spout feeds two
//! inputs, or be live and merely lag. So the leash gets longer unless event time is catching up.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::time::Timestamp;

/// How many tuples a sender may be ahead, at least.
const SHORTEST: u64 = 1 << 15;
/// How long event time may stand still before the leash is doubled, and how long it must then have
/// been moving before it is halved.
const STALL: Duration = Duration::from_millis(100);
const CALM: Duration = Duration::from_secs(10);
/// Event time that gains less than this in a `STALL` counts as standing still.
const PROGRESS: Duration = Duration::from_millis(400);

/// How far one sender is ahead.
#[derive(Default)]
pub(super) struct Lead {
    pub tuples: u64,
    /// Some of its watermarks that the bolt has not reached, each after so many tuples.
    marks: VecDeque<(Timestamp, u64)>,
}

impl Lead {
    pub fn mark(&mut self, time: Timestamp) {
        if self.marks.back().is_none_or(|&(_, tuples)| self.tuples - tuples >= SHORTEST / 32) {
            self.marks.push_back((time, self.tuples));
        }
    }

    /// About how many tuples it has sent since it passed `time`.
    pub fn beyond(&mut self, time: Timestamp) -> u64 {
        while self.marks.pop_front_if(|(mark, _)| *mark <= time).is_some() {}
        self.marks.front().map_or(0, |&(_, tuples)| self.tuples - tuples)
    }
}

pub(super) struct Leash {
    pub length: u64,
    changed: Instant,
    /// While a sender is held: the bolt's watermark, and since when it has been about that.
    stuck: Option<(Timestamp, Instant)>,
}

impl Leash {
    pub fn new() -> Self {
        Self { length: SHORTEST, changed: Instant::now(), stuck: None }
    }

    /// Hears where the bolt's watermark is, if a sender is held.
    pub fn adjust(&mut self, held_at: Option<Timestamp>, now: Instant) {
        let same = self.stuck.filter(|&(time, _)| held_at.is_some_and(|at| at <= time + PROGRESS));
        self.stuck = same.or(held_at.map(|time| (time, now)));
        if self.stuck.take_if(|(_, since)| now - *since >= STALL).is_some() {
            (self.length, self.changed) = (self.length.saturating_mul(2), now);
            self.stuck = held_at.map(|time| (time, now));
        } else if self.length > SHORTEST && now - self.changed >= CALM {
            (self.length, self.changed) = (self.length / 2, now);
        }
    }

    pub fn next_adjustment(&self) -> Option<Instant> {
        self.stuck.map(|(_, since)| since + STALL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_behind_a_live_stream_and_not_behind_one_that_catches_up() {
        for (speed, doublings) in [(0, 5), (1, 5), (10, 0)] {
            let (mut leash, start) = (Leash::new(), Instant::now());
            for millis in 0..=500 {
                let time = Timestamp::from_micros(speed * millis * 1000);
                leash.adjust(Some(time), start + Duration::from_millis(millis as u64));
            }
            assert_eq!(leash.length, SHORTEST << doublings);
        }
    }
}
