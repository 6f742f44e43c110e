//! The arithmetic of back-pressure.
//!
//! Credit is counted in bytes. A tuple is charged its size or the receiver's price, whichever is
//! more, and the price makes a full window of tuples worth `QUEUED_WORK`. One number thus caps a
//! queue both in memory and in time.

use std::time::Duration;

/// How much work all of an executor's senders together may have queued for it.
const QUEUED_WORK: Duration = Duration::from_millis(40);
/// About how much of a receiver's latest work its speed is measured over.
const MEMORY: Duration = Duration::from_millis(10);

/// The credit of one link.
#[derive(Clone, Copy)]
pub(crate) struct Window(usize);

impl Window {
    /// Windows shrink as an edge gets wider, so that its memory stays moderate. Between runners
    /// they are larger, as credit takes longer to return and each batch wakes two more threads.
    pub fn new(width: usize, remote: bool) -> Self {
        let most = if remote { 4 << 20 } else { 512 << 10 };
        Self((8 * most / width).clamp(64 << 10, most))
    }

    pub fn bytes(self) -> usize {
        self.0
    }

    /// The charge at which a batch is full. A window holds 4 to 16 of them.
    #[inline(always)]
    pub fn batch(self) -> usize {
        (self.0 / 4).min(32 << 10).max(self.0 / 16)
    }

    /// The most batches in flight, however small they are.
    pub fn max_in_flight(self) -> usize {
        2 * self.0.div_ceil(self.batch())
    }

    /// The least that a batch is charged.
    pub fn least_charge(self) -> usize {
        self.0.div_ceil(self.max_in_flight())
    }

    /// The price that lets two tuples be in flight. Links start there, knowing nothing of the receiver.
    pub fn top_price(self) -> usize {
        self.0 / 2
    }
}

/// Measures how long a receiver takes over the tuples of one input.
#[derive(Default)]
pub(super) struct Meter {
    /// Both are sums in which older batches fade.
    seconds: f64,
    tuples: f64,
}

impl Meter {
    pub fn record(&mut self, tuples: usize, took: Duration) {
        // By work done and not by batches, so that under light load, where a batch is one tuple,
        // one interruption does not pass for a slow receiver.
        let kept = 1.0 / (1.0 + took.div_duration_f64(MEMORY));
        self.seconds = self.seconds * kept + took.as_secs_f64();
        self.tuples = self.tuples * kept + tuples as f64;
    }

    /// The price of a tuple on a link that is one of `senders`.
    pub fn price(&self, window: Window, senders: usize) -> usize {
        let affordable = QUEUED_WORK.as_secs_f64() / senders as f64 / (self.seconds / self.tuples);
        // A few quick tuples say little about the next thousand.
        let trusted = affordable.min(self.tuples * window.max_in_flight() as f64);
        ((window.bytes() as f64 / trusted) as usize).clamp(1, window.top_price())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tuples in flight once the meter has seen a while of this cost.
    fn settled(cost: Duration, senders: usize) -> usize {
        let window = Window::new(senders, false);
        let mut meter = Meter::default();
        let mut price = window.top_price();
        for _ in 0..50 {
            let tuples = window.batch().div_ceil(price);
            meter.record(tuples, cost * tuples as u32);
            price = meter.price(window, senders);
        }
        window.bytes() / price
    }

    #[test]
    fn a_window_holds_about_forty_milliseconds_of_work() {
        assert!((390..=410).contains(&settled(Duration::from_micros(100), 1)));
        assert!((95..=105).contains(&settled(Duration::from_micros(100), 4)));
    }

    #[test]
    fn an_interruption_under_light_load_leaves_the_window_open() {
        let (window, mut meter) = (Window::new(2, false), Meter::default());
        (0..50_000).for_each(|_| meter.record(1, Duration::from_nanos(300)));
        meter.record(1, Duration::from_millis(5));
        assert!(window.bytes() / meter.price(window, 2) > 20_000);
    }

    #[test]
    fn a_very_slow_receiver_has_one_tuple_waiting() {
        assert_eq!(settled(Duration::from_secs(1), 1), 2);
    }

    #[test]
    fn a_very_fast_receiver_is_limited_by_bytes_alone() {
        assert_eq!(settled(Duration::ZERO, 1), Window::new(1, false).bytes());
    }
}
