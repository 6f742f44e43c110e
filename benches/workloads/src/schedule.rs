//! The open-loop schedule of the `latency` work: which tuple is due when.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::{
    Histogram,
    random::{below, splitmix64},
};

const KEYS: u32 = 1000;
const NANOS: u64 = 1_000_000_000;

/// How fast and for how long all sources together emit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// Tuples a second, evenly spaced. At least one.
    pub rate: u64,
    /// The length of the measured part.
    pub seconds: u64,
    /// The length of the part before it, whose tuples are counted but not timed.
    pub warm_up_seconds: u64,
}

/// One tuple.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tick {
    /// One of 1,000 keys.
    pub key: u64,
    /// When the tuple is due to be sent, in nanoseconds on the run's [`Clock`].
    pub due: u64,
}

/// The time of one run. Start it once, and copy it to every source and operator.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pace: Pace,
    start: Instant,
}

/// One source's share of the schedule. It never skips a tuple, however late it is polled.
#[derive(Clone, Debug)]
pub struct Ticks {
    clock: Clock,
    next: u64,
    stride: u64,
}

impl Pace {
    /// How many tuples are sent, warm-up included.
    #[inline]
    pub fn sent(&self) -> u64 {
        self.rate * (self.warm_up_seconds + self.seconds)
    }

    /// How many tuples are timed.
    pub fn timed(&self) -> u64 {
        self.rate * self.seconds
    }

    /// Tuple number `n` of the whole schedule.
    #[inline]
    pub fn tick(&self, n: u64) -> Tick {
        Tick { key: below(KEYS, splitmix64(n)), due: n * NANOS / self.rate }
    }

    /// Starts the schedule now. The warm-up absorbs the engine's start.
    pub fn start(self) -> Clock {
        Clock { pace: self, start: Instant::now() }
    }
}

impl Clock {
    /// The tuples of source `index` of `sources`. The sources take turns.
    pub fn ticks(&self, index: usize, sources: usize) -> Ticks {
        Ticks { clock: *self, next: index as u64, stride: sources as u64 }
    }

    /// Records how long after its due time `tick` arrived, unless it belongs to the warm-up.
    #[inline]
    pub fn record(&self, tick: &Tick, histogram: &mut Histogram) {
        let late = self.now().saturating_sub(tick.due);
        if tick.due >= self.pace.warm_up_seconds * NANOS {
            histogram.record(late);
        }
    }

    #[inline]
    fn now(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }
}

impl Ticks {
    /// Takes the next tuple if its time has come. Never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<Tick> {
        let tick = self.peek().filter(|tick| tick.due <= self.clock.now())?;
        self.next += self.stride;
        Some(tick)
    }

    /// When the next tuple is due, or `None` once all are taken.
    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        let tick = self.peek()?;
        Some(self.clock.start + Duration::from_nanos(tick.due))
    }

    /// Whether all tuples are taken.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.next >= self.clock.pace.sent()
    }

    #[inline]
    fn peek(&self) -> Option<Tick> {
        (!self.is_done()).then(|| self.clock.pace.tick(self.next))
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    const PACE: Pace = Pace { rate: 30, seconds: 2, warm_up_seconds: 1 };

    #[test]
    fn late_sources_send_everything_and_the_stall_counts() {
        let clock = Clock { pace: PACE, start: Instant::now() - Duration::from_secs(4) };
        let mut histogram = Histogram::default();
        let mut sent = Vec::new();
        for index in 0..4 {
            let mut ticks = clock.ticks(index, 4);
            sent.extend(iter::from_fn(|| ticks.poll()));
            assert!(ticks.is_done() && ticks.next_due().is_none());
        }
        sent.sort_by_key(|tick| tick.due);
        assert!(sent.iter().copied().eq((0..90).map(|n| PACE.tick(n))));
        for tick in &sent {
            clock.record(tick, &mut histogram);
        }
        assert_eq!(histogram.count(), 60);
        assert!(histogram.quantile(0.0) >= Some(Duration::from_secs(1)));
    }

    #[test]
    fn nothing_is_sent_early() {
        let start = Instant::now() + Duration::from_secs(3600);
        let mut ticks = Clock { pace: PACE, start }.ticks(3, 4);
        assert_eq!(ticks.poll(), None);
        assert_eq!(ticks.next_due(), Some(start + Duration::from_millis(100)));
    }
}
