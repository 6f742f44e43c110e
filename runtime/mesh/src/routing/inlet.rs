//! A subscriber, as its broker sees it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::wire::Ticket;
use crate::{Party, Subscription};

/// The cost that a live subscriber may be behind before its publishers wait for it.
const LIVE_BACKLOG: u64 = 8 << 20;
/// How long a parcel waits for it.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long it may go on holding publishers up, without ever halving its backlog.
const SLOWNESS: Duration = Duration::from_secs(10);
/// Nobody waits for a durable one. This far behind it is dropped, and reads from the store.
pub const DURABLE_BACKLOG: u64 = 32 << 20;

pub struct Inlet {
    pub subscription: Arc<Subscription>,
    pub party: Party,
    pub is_confirmed: bool,
    /// The cost of all that it has been given, and of what it has dealt with.
    given: u64,
    taken: u64,
    /// The waves that wait for it, each with what it must have taken, and since when.
    waiting: VecDeque<(Ticket, u64, Duration)>,
    slow_since: Option<Duration>,
}

impl Inlet {
    pub fn new(subscription: Arc<Subscription>, party: Party) -> Self {
        Self {
            subscription,
            party,
            is_confirmed: false,
            given: 0,
            taken: 0,
            waiting: VecDeque::new(),
            slow_since: None,
        }
    }

    /// Says whether the wave has to wait.
    pub fn give(&mut self, ticket: Ticket, cost: usize, now: Duration) -> bool {
        self.given += cost as u64;
        let waits = !self.subscription.durable && self.given - self.taken > LIVE_BACKLOG;
        if waits {
            self.waiting.push_back((ticket, self.given - LIVE_BACKLOG, now));
            self.slow_since.get_or_insert(now);
        }
        waits
    }

    /// Returns the waves that need wait no longer.
    pub fn took(&mut self, cost: u64) -> impl Iterator<Item = Ticket> {
        self.taken = cost.clamp(self.taken, self.given);
        self.slow_since.take_if(|_| self.given - self.taken < LIVE_BACKLOG / 2);
        let (taken, waiting) = (self.taken, &mut self.waiting);
        std::iter::from_fn(move || waiting.pop_front_if(|it| it.1 <= taken).map(|it| it.0))
    }

    pub fn is_too_slow(&self, now: Duration) -> bool {
        self.subscription.durable && self.given - self.taken > DURABLE_BACKLOG
            || self.waiting.front().is_some_and(|(.., since)| now > *since + PATIENCE)
            || !self.waiting.is_empty()
                && self.slow_since.is_some_and(|since| now > since + SLOWNESS)
    }
}
