//! A token bucket that caps the rate of lines.

use std::time::{Duration, Instant};

/// How much unused time may be made up for. It covers late timers, and allows no real burst.
const CATCH_UP: f64 = 0.02;

pub(super) struct Throttle {
    per_second: f64,
    tokens: f64,
    filled: Option<Instant>,
}

impl Throttle {
    pub fn new(per_second: f64) -> Self {
        Self { per_second, tokens: 1.0, filled: None }
    }

    /// Takes up to `most` tokens, or says how long it is until there is one.
    pub fn take(&mut self, most: usize, now: Instant) -> Result<usize, Duration> {
        let earned = self
            .filled
            .replace(now)
            .map_or(0.0, |before| (now - before).as_secs_f64() * self.per_second);
        self.tokens = (self.tokens + earned).min(1.0 + self.per_second * CATCH_UP);
        let taken = most.min(self.tokens as usize);
        self.tokens -= taken as f64;
        if taken == 0 {
            let wait = Duration::try_from_secs_f64((1.0 - self.tokens) / self.per_second)
                .unwrap_or(Duration::MAX);
            return Err(wait.max(Duration::from_millis(1)));
        }
        Ok(taken)
    }

    /// Returns tokens that were not used.
    pub fn put_back(&mut self, tokens: usize) {
        self.tokens += tokens as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines allowed in ten seconds to a reader whose timers are a millisecond late.
    fn allowed(per_second: f64) -> usize {
        let mut throttle = Throttle::new(per_second);
        let start = Instant::now();
        let (mut now, mut lines) = (start, 0);
        while now - start < Duration::from_secs(10) {
            match throttle.take(32, now) {
                Ok(taken) => lines += taken,
                Err(wait) => now += wait + Duration::from_millis(1),
            }
        }
        lines
    }

    #[test]
    fn the_rate_is_reached_and_not_passed() {
        assert_eq!(allowed(0.5), 5);
        assert_eq!(allowed(10.0), 100);
        assert!((999_000..=1_000_000).contains(&allowed(100_000.0)));
    }

    #[test]
    fn idleness_earns_no_burst() {
        let mut throttle = Throttle::new(1000.0);
        let start = Instant::now();
        assert_eq!(throttle.take(1, start), Ok(1));
        assert_eq!(throttle.take(5000, start + Duration::from_secs(60)), Ok(21));
    }
}
