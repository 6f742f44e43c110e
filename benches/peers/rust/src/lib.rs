//! The tuning that the Rust peers share: the allocator, the hash and the keyed state.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use koel_workloads::{Clock, CompactString, Digest, Histogram, Order, Tick, Totals};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The hash that picks a key's worker. Its seed differs from the tables', which would
/// otherwise use only a part of their buckets.
#[inline]
pub fn route(key: impl Hash) -> u64 {
    FixedState::with_seed(1).hash_one(key)
}

/// What one parallel instance of the stateful operator keeps.
pub trait KeyedState: Clone + Send + Sync + 'static {
    /// The tuple that crosses the exchange.
    type Tuple;

    /// The hash of the tuple's key.
    fn route(tuple: &Self::Tuple) -> u64;

    /// Takes one tuple in.
    fn update(&mut self, tuple: Self::Tuple);

    /// The lines that this instance prints at the end.
    fn summary(&self) -> String;
}

/// A count for each word.
#[derive(Clone, Default)]
pub struct WordCounts(pub hashbrown::HashMap<CompactString, u64>);

/// Totals for each customer.
#[derive(Clone, Default)]
pub struct CustomerTotals(hashbrown::HashMap<u64, Totals>);

/// A count for each key, and how late the ticks arrived.
#[derive(Clone)]
pub struct TickCounts {
    clock: Clock,
    counts: hashbrown::HashMap<u64, u64>,
    latencies: Histogram,
}

impl KeyedState for WordCounts {
    type Tuple = CompactString;

    #[inline]
    fn route(word: &CompactString) -> u64 {
        route(word)
    }

    #[inline]
    fn update(&mut self, word: CompactString) {
        *self.0.entry(word).or_default() += 1;
    }

    fn summary(&self) -> String {
        let mut digest = Digest::default();
        for (word, &count) in &self.0 {
            digest.add_word(word, count);
        }
        digest.to_string()
    }
}

impl KeyedState for CustomerTotals {
    type Tuple = Order;

    #[inline]
    fn route(order: &Order) -> u64 {
        route(order.customer)
    }

    #[inline]
    fn update(&mut self, order: Order) {
        self.0.entry(order.customer).or_default().add(&order);
    }

    fn summary(&self) -> String {
        let mut digest = Digest::default();
        for (&customer, totals) in &self.0 {
            digest.add_totals(customer, totals);
        }
        digest.to_string()
    }
}

impl TickCounts {
    /// Empty state that times ticks by this clock.
    pub fn new(clock: Clock) -> Self {
        Self { clock, counts: hashbrown::HashMap::new(), latencies: Histogram::default() }
    }
}

impl KeyedState for TickCounts {
    type Tuple = Tick;

    #[inline]
    fn route(tick: &Tick) -> u64 {
        route(tick.key)
    }

    #[inline]
    fn update(&mut self, tick: Tick) {
        *self.counts.entry(tick.key).or_default() += 1;
        self.clock.record(&tick, &mut self.latencies);
    }

    fn summary(&self) -> String {
        let mut digest = Digest::default();
        for (&key, &count) in &self.counts {
            digest.add_count(key, count);
        }
        format!("{digest}\n{}", self.latencies)
    }
}
