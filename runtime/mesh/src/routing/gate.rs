//! A gateway's rate limits. What waits here is not yet answered, so its publisher waits too.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::wire::Ticket;
use crate::{BrokerId, Counters, Parcel};

/// How much of its rate a limit may save up.
const BURST: Duration = Duration::from_secs(1);

/// One parcel's shares for the links of the core.
type Exports = Vec<(BrokerId, Parcel)>;

/// For each limit, the time up to which its rate is used.
#[derive(Default)]
pub struct Meters(BTreeMap<usize, Duration>);

impl Meters {
    /// When so many more events may pass under a limit of this number and rate.
    pub fn charge(&mut self, (limit, rate): (usize, f64), events: u64, now: Duration) -> Duration {
        let used = self.0.entry(limit).or_default();
        *used =
            now.saturating_sub(BURST).max(*used) + Duration::from_secs_f64(events as f64 / rate);
        *used
    }
}

#[derive(Default)]
pub struct Gate {
    meters: Meters,
    waiting: BTreeMap<(Duration, Ticket), Exports>,
}

impl Gate {
    pub fn enter(
        &mut self,
        ticket: Ticket,
        exports: Exports,
        limit: Option<(usize, f64)>,
        now: Duration,
        counters: &mut Counters,
    ) {
        let events = exports.iter().map(|(_, it)| it.batch.count.into()).max().unwrap_or(0);
        let due = limit.map_or(now, |limit| self.meters.charge(limit, events, now));
        counters.delayed += if due > now { events } else { 0 };
        self.waiting.insert((due, ticket), exports);
    }

    pub fn leave(&mut self, now: Duration) -> Option<(Ticket, Exports)> {
        let first = self.waiting.first_entry().filter(|first| first.key().0 <= now)?;
        Some((first.key().1, first.remove()))
    }
}
