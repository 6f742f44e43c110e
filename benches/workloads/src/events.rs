//! The two ends of a pub/sub row. Each event has 128 bytes: its number, when it was due, and padding.

use std::time::{Duration, SystemTime};
use std::{env, thread};

use crate::{Histogram, Pace};

/// The topic, in a form that every system takes.
pub const TOPIC: &str = "events";
/// The bytes of an event.
pub const SIZE: usize = 128;

/// One process's part: `pub|paced|sub ADDRESS RATE SECONDS WARM_UP_SECONDS`.
pub struct Part {
    /// Whether it is the subscriber.
    pub subscribes: bool,
    /// Its broker.
    pub address: String,
    /// Whether it keeps to the rate, and does not send the same events as fast as it can.
    is_paced: bool,
    pace: Pace,
}

/// Both ends are on one machine, and so share this clock.
fn nanos_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

impl Part {
    /// The arguments that give a process its part.
    pub fn args(role: &str, address: &str, pace: Pace) -> Vec<String> {
        let numbers = [pace.rate, pace.seconds, pace.warm_up_seconds].map(|it| it.to_string());
        [role.into(), address.into()].into_iter().chain(numbers).collect()
    }

    /// This process's part, if its arguments give it one.
    pub fn from_env() -> Option<Self> {
        let [_, role, address, numbers @ ..] =
            <[String; 6]>::try_from(Vec::from_iter(env::args())).ok()?;
        let [rate, seconds, warm_up_seconds] = numbers.map(|it| it.parse().ok());
        let pace = Pace { rate: rate?, seconds: seconds?, warm_up_seconds: warm_up_seconds? };
        Some(Self { subscribes: role == "sub", address, is_paced: role == "paced", pace })
    }

    /// Gives `send` each event, and `None` before each wait and at the end.
    pub fn publish(&self, mut send: impl FnMut(Option<&[u8; SIZE]>)) {
        let (start, mut event) = (nanos_now(), [b'.'; SIZE]);
        for number in 0..self.pace.sent() {
            let due = start + if self.is_paced { self.pace.tick(number).due } else { 0 };
            if self.is_paced && nanos_now() < due {
                send(None);
                thread::sleep(Duration::from_nanos(due.saturating_sub(nanos_now())));
            }
            event[..8].copy_from_slice(&number.to_le_bytes());
            event[8..16].copy_from_slice(&due.to_le_bytes());
            send(Some(&event));
        }
        send(None);
    }

    /// Says on standard error that the subscription stands.
    pub fn tally(&self) -> Tally {
        eprintln!("subscribed");
        Tally { pace: self.pace, next: 0, start: 0, latencies: Histogram::default() }
    }
}

/// Checks that each event comes once and in order, and times them.
pub struct Tally {
    pace: Pace,
    next: u64,
    start: u64,
    latencies: Histogram,
}

impl Tally {
    /// Says whether more are to come. After the last it prints `seconds S` and the latencies.
    #[inline]
    pub fn take(&mut self, event: &[u8]) -> bool {
        let field = |at: usize| u64::from_le_bytes(std::array::from_fn(|byte| event[at + byte]));
        assert!(event.len() == SIZE && field(0) == self.next, "event {} is not the next", field(0));
        if self.next == 0 {
            self.start = field(8);
        }
        // Events that are not paced are all due at the start.
        if field(8) > self.start + self.pace.warm_up_seconds * 1_000_000_000 {
            self.latencies.record(nanos_now().saturating_sub(field(8)));
        }
        self.next += 1;
        if self.next == self.pace.sent() {
            println!("seconds {}\n{}", (nanos_now() - self.start) as f64 / 1e9, self.latencies);
        }
        self.next < self.pace.sent()
    }
}
