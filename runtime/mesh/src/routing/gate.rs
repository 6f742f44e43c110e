//! A gateway's rate limits. What waits here is not yet answered, so its publisher waits too.
//!
//! A durable publisher's commit must not wait for long. Its durable subscribers read the log, at the
//! same rate, and its live ones get a notice of loss for what would have to wait.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::wire::Ticket;
use crate::{BrokerId, Counters, Parcel};

/// How much of its rate a limit may save up.
const BURST: Duration = Duration::from_secs(1);
/// The longest that durable events wait.
const DURABLE_WAIT: Duration = Duration::from_secs(1);

/// One parcel's shares for the links of the core.
type Exports = Vec<(BrokerId, Parcel)>;

/// The time up to which a limit's rate is used.
#[derive(Clone, Copy, Default)]
pub struct Meter(Duration);

impl Meter {
    /// When so many more events may pass.
    pub fn charge(&mut self, rate: f64, events: u64, now: Duration) -> Duration {
        self.0 =
            now.saturating_sub(BURST).max(self.0) + Duration::from_secs_f64(events as f64 / rate);
        self.0
    }
}

#[derive(Default)]
pub struct Gate {
    /// By rule, each with when its last durable parcel leaves.
    meters: BTreeMap<usize, (Meter, Duration)>,
    waiting: BTreeMap<(Duration, Ticket), Exports>,
}

impl Gate {
    pub fn enter(
        &mut self,
        ticket: Ticket,
        mut exports: Exports,
        limit: Option<(usize, f64)>,
        now: Duration,
        counters: &mut Counters,
    ) {
        let mut due = now;
        if let Some((rule, rate)) = limit {
            let events = exports.iter().map(|(_, it)| it.batch.count.into()).max().unwrap_or(0);
            let is_durable = exports.iter_mut().filter_map(|(_, it)| it.kept.take()).count() > 0;
            let (meter, last_durable) = self.meters.entry(rule).or_default();
            let before = *meter;
            due = meter.charge(rate, events, now);
            if is_durable && due > now + DURABLE_WAIT {
                exports
                    .iter_mut()
                    .filter(|(_, it)| !it.batch.is_empty())
                    .for_each(|(_, it)| *it = it.loss());
                (*meter, due, counters.blocked) = (before, now, counters.blocked + events);
            } else if due > now {
                counters.delayed += events;
            }
            if is_durable {
                due = due.max(*last_durable);
                *last_durable = due;
            }
        }
        self.waiting.insert((due, ticket), exports);
    }

    pub fn leave(&mut self, now: Duration) -> Option<(Ticket, Exports)> {
        let first = self.waiting.first_entry().filter(|first| first.key().0 <= now)?;
        Some((first.key().1, first.remove()))
    }
}
