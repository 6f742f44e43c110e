//! Pre-aggregation: sums up tuples by key on the sender's side of a keyed edge.

use std::marker::PhantomData;
use std::mem;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::STRIDE;
use crate::batch::{Batch, Tuples};
use crate::component::{Bolt, Feed};
use crate::context::Context;
use crate::key::{EncodedKey, KeyFn, OwnedKey, Short};
use crate::output::Output;
use crate::raw::prefetch;
use crate::tuple::{Data, Tuple};

/// The number of slots starts here, and doubles while keys keep displacing each other.
const MIN_SLOTS: usize = 256;
/// The slots of one combiner stay about this small, so that they stay in the cache.
const MAX_BYTES: usize = 1 << 20;
/// A longer key is not kept, so that memory stays bounded.
const MAX_KEY: usize = 256;
/// The longest that a busy executor holds back part of a running aggregate.
const RUNNING_DELAY: Duration = Duration::from_millis(100);

/// An associative way to sum up tuples.
///
/// Merging the totals of two runs of tuples must give the total of both runs.
pub trait Aggregate<T: ?Sized>: Clone + Send + 'static {
    /// The sum of some tuples.
    type Total: Data;

    /// The total of one tuple.
    fn first(&self, tuple: &T) -> Self::Total;

    /// Adds a tuple to a total. Override it if `first` allocates.
    fn add(&self, total: &mut Self::Total, tuple: &T) {
        self.merge(total, &self.first(tuple));
    }

    /// Adds a later total to an earlier one.
    fn merge(&self, total: &mut Self::Total, later: &Self::Total);

    /// Whether a tuple may be added to this total of its key.
    #[inline(always)]
    fn belongs(&self, _total: &Self::Total, _tuple: &T) -> bool {
        true
    }

    /// A number that mostly differs between tuples that do not belong to one total.
    #[inline(always)]
    fn salt(&self, _tuple: &T) -> u32 {
        0
    }
}

/// A pair of closures is an aggregate: `first`, and then `merge`.
impl<T: ?Sized, A: Data, F, M> Aggregate<T> for (F, M)
where
    F: Fn(&T) -> A + Clone + Send + 'static,
    M: Fn(&mut A, &A) + Clone + Send + 'static,
{
    type Total = A;

    #[inline(always)]
    fn first(&self, tuple: &T) -> A {
        (self.0)(tuple)
    }

    #[inline(always)]
    fn merge(&self, total: &mut A, later: &A) {
        (self.1)(total, later);
    }
}

/// The total of some of one key's tuples.
#[derive(Clone, Serialize, Deserialize)]
pub struct Partial<A> {
    key: OwnedKey,
    /// The total.
    pub total: A,
}

impl<A> Partial<A> {
    /// The key.
    pub fn key<K: Data>(&self) -> Result<K> {
        self.key.encoded().decode()
    }
}

/// Finds the key, of type `K`, of a [`Partial`].
#[derive(Clone)]
pub struct PartialKey<K>(PhantomData<fn() -> K>);

impl<K> Default for PartialKey<K> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<K: Data, A> KeyFn<Partial<A>> for PartialKey<K> {
    type Key = K;

    #[inline(always)]
    fn encode<'a>(&self, partial: &'a Partial<A>, _: &'a mut Vec<u8>) -> EncodedKey<'a> {
        partial.key.encoded()
    }
}

struct Slot<A> {
    /// The key, or a stub for the one in `Cache::long`.
    key: Short,
    total: Option<A>,
}

/// Totals by key, where each hash has one slot and a new key displaces the old.
struct Cache<A> {
    /// A power of two in length.
    slots: Box<[Slot<A>]>,
    /// The long key of each slot. It is empty until there is one.
    long: Vec<Box<[u8]>>,
    /// The slots that hold a total.
    used: Vec<usize>,
    displaced: usize,
}

impl<A: Data> Cache<A> {
    fn new(slots: usize) -> Self {
        let slots = std::iter::repeat_with(|| Slot { key: Short::VACANT, total: None })
            .take(slots)
            .collect();
        Self { slots, long: Vec::new(), used: Vec::new(), displaced: 0 }
    }

    #[inline(always)]
    fn position(&self, hash: u32) -> usize {
        hash as usize & self.slots.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn add<T: ?Sized>(
        &mut self,
        aggregate: &impl Aggregate<T, Total = A>,
        tuple: &T,
        key: EncodedKey<'_>,
        hash: u32,
        out: &mut Output<Partial<A>>,
    ) {
        let position = self.position(hash);
        let slot = &mut self.slots[position];
        let found = match key {
            EncodedKey::Short(short) => slot.key == short,
            EncodedKey::Long(bytes) => {
                slot.key == Short::stub(hash, 0..bytes.len()) && *self.long[position] == *bytes
            }
        };
        match (&mut slot.total, key) {
            (Some(total), _) if found && aggregate.belongs(total, tuple) => {
                aggregate.add(total, tuple)
            }
            (_, EncodedKey::Short(short)) => {
                self.replace(position, short, aggregate.first(tuple), out)
            }
            (_, EncodedKey::Long(bytes)) => {
                self.replace_long(hash, bytes, aggregate.first(tuple), out)
            }
        }
    }

    #[inline(always)]
    fn replace(&mut self, position: usize, key: Short, total: A, out: &mut Output<Partial<A>>) {
        match self.put(position, Slot { key, total: Some(total) }) {
            Some(displaced) => {
                self.displaced += 1;
                out.emit_owned(displaced);
            }
            None => self.used.push(position),
        }
    }

    #[inline(never)]
    fn replace_long(&mut self, hash: u32, key: &[u8], total: A, out: &mut Output<Partial<A>>) {
        if key.len() > MAX_KEY {
            return out.emit_owned(Partial { key: OwnedKey::Long(key.into()), total });
        }
        let position = self.position(hash);
        self.replace(position, Short::stub(hash, 0..key.len()), total, out);
        self.long.resize_with(self.slots.len(), Box::default);
        self.long[position] = key.into();
    }

    /// Fills a slot, and returns what it held.
    #[inline(always)]
    fn put(&mut self, position: usize, slot: Slot<A>) -> Option<Partial<A>> {
        let Slot { key, total } = mem::replace(&mut self.slots[position], slot);
        let total = total?;
        let key = if key.unstub().is_some() {
            OwnedKey::Long(mem::take(&mut self.long[position]))
        } else {
            OwnedKey::Short(key)
        };
        Some(Partial { key, total })
    }

    fn grow_if_crowded(&mut self, out: &mut Output<Partial<A>>) {
        if self.displaced > self.slots.len() / 2 && size_of_val(&*self.slots) * 2 <= MAX_BYTES {
            self.flush(out);
            *self = Self::new(self.slots.len() * 2);
        }
    }

    #[inline(never)]
    fn flush(&mut self, out: &mut Output<Partial<A>>) {
        if !self.used.is_empty() {
            let used = mem::take(&mut self.used).into_iter();
            out.emit_all(
                used.filter_map(|position| {
                    self.put(position, Slot { key: Short::VACANT, total: None })
                })
                .collect::<Vec<_>>(),
            );
        }
    }
}

/// A bolt that turns tuples into [`Partial`] totals, in bounded memory.
pub struct Combiner<T: ?Sized, X, A: Aggregate<T>> {
    key: X,
    aggregate: A,
    running: bool,
    cache: Cache<A::Total>,
    seed: u64,
    scratch: Vec<u8>,
}

impl<T: Tuple + ?Sized, X: KeyFn<T>, A: Aggregate<T>> Combiner<T, X, A> {
    /// With `running`, totals also leave whenever the input pauses, and ten times a second.
    pub fn new(key: X, aggregate: A, running: bool, context: &mut Context) -> Self {
        if running {
            context.tick_every(RUNNING_DELAY);
        }
        Self {
            key,
            aggregate,
            running,
            cache: Cache::new(MIN_SLOTS),
            seed: context.seed,
            scratch: Vec::new(),
        }
    }
}

impl<T: Tuple + ?Sized, X: KeyFn<T>, A: Aggregate<T>> Bolt for Combiner<T, X, A> {
    type Input = T;
    type Outputs = Output<Partial<A::Total>>;

    const FEED: Feed = Feed::Batches;

    fn execute(&mut self, tuple: &T, out: &mut Self::Outputs) -> Result<()> {
        let key = self.key.encode(tuple, &mut self.scratch);
        let hash = key.hash(self.seed) ^ self.aggregate.salt(tuple);
        self.cache.add(&self.aggregate, tuple, key, hash, out);
        self.cache.grow_if_crowded(out);
        Ok(())
    }

    fn execute_batch(&mut self, tuples: &mut Tuples<'_, T>, out: &mut Self::Outputs) -> Result<()> {
        let Self { key, aggregate, cache, scratch, .. } = self;
        let mut hashes = [0; 8 * STRIDE];
        loop {
            let (batch, _, stride) = tuples.peek(hashes.len());
            if stride.is_empty() {
                cache.grow_if_crowded(out);
                return Ok(());
            }
            let (hashes, seed) = (&mut hashes[..stride.len()], self.seed);
            for (index, hash) in (stride.start..).zip(&mut *hashes) {
                // So that a failure names this tuple.
                tuples.reach(index + 1);
                let tuple = batch.get(index);
                *hash = key.encode_packed(tuple, batch.packed(index), scratch).hash(seed)
                    ^ aggregate.salt(tuple);
            }
            hashes.iter().for_each(|&hash| {
                prefetch(cache.slots.as_ptr().wrapping_add(cache.position(hash)))
            });
            for (index, &hash) in (stride.start..).zip(&*hashes) {
                tuples.reach(index + 1);
                let tuple = batch.get(index);
                cache.add(
                    aggregate,
                    tuple,
                    key.encode_packed(tuple, batch.packed(index), scratch),
                    hash,
                    out,
                );
            }
        }
    }

    fn tick(&mut self, out: &mut Self::Outputs) -> Result<()> {
        self.flush(out)
    }

    fn idle(&mut self, out: &mut Self::Outputs) -> Result<()> {
        if self.running { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut Self::Outputs) -> Result<()> {
        self.cache.flush(out);
        Ok(())
    }
}
