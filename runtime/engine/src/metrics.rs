//! Counters that executors add to and anyone may read while they run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

const SHARDS: usize = 16;

/// A number that only grows. Clones share it, and threads add to it without contention.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<[CachePadded<AtomicU64>; SHARDS]>);

impl Counter {
    /// Adds `amount`.
    pub fn add(&self, amount: u64) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS);
        self.0[SHARD.with(|shard| *shard)].fetch_add(amount, Ordering::Relaxed);
    }

    /// Adds one.
    pub fn increment(&self) {
        self.add(1);
    }

    pub(crate) fn reset(&self) {
        self.0.iter().for_each(|shard| shard.store(0, Ordering::Relaxed));
    }

    /// The sum so far.
    pub fn get(&self) -> u64 {
        self.0.iter().map(|shard| shard.load(Ordering::Relaxed)).sum()
    }
}

/// Counters by name.
#[derive(Debug, Default)]
pub(crate) struct Family(Mutex<BTreeMap<String, Counter>>);

impl Family {
    pub fn counter(&self, name: &str) -> Counter {
        let mut counters = self.0.lock();
        counters.entry(name.to_owned()).or_default().clone()
    }

    pub fn read(&self) -> BTreeMap<String, u64> {
        let counters = self.0.lock();
        counters.iter().map(|(name, counter)| (name.clone(), counter.get())).collect()
    }
}

/// The live figures of one topology.
#[derive(Debug, Default)]
pub struct Metrics {
    pub(crate) custom: Family,
    pub(crate) emitted: Family,
    /// In a cluster, the bytes of each component's state. These also shrink, by wrapping around.
    pub(crate) state: Family,
    pub(crate) spouted: Counter,
    pub(crate) input_total: Counter,
    pub(crate) input_read: Counter,
    /// How often all executors have opened.
    pub(crate) starts: Counter,
    pub(crate) checkpoints: Counter,
    pub(crate) restarts: Counter,
    pub(crate) replayed: Counter,
    pub(crate) dead_letters: Counter,
    pub(crate) dropped: Counter,
    pub(crate) late: Counter,
    pub(crate) strays: Counter,
}

impl Metrics {
    /// The user's counter of this name. It is created at first use.
    pub fn counter(&self, name: &str) -> Counter {
        self.custom.counter(name)
    }

    /// How many tuples all spouts have emitted.
    pub fn spouted(&self) -> u64 {
        self.spouted.get()
    }

    /// About how many bytes of state each component has here. Only a runner in a cluster measures it.
    pub fn state_sizes(&self) -> BTreeMap<String, u64> {
        self.state.read().into_iter().filter(|&(_, size)| size as i64 > 0).collect()
    }

    /// How many checkpoints have been stored and committed.
    pub fn checkpoints(&self) -> u64 {
        self.checkpoints.get()
    }

    /// The bytes of input read and the bytes there are, if the spouts know.
    pub fn input(&self) -> Option<(u64, u64)> {
        let total = self.input_total.get();
        (total > 0).then(|| (self.input_read.get(), total))
    }
}
