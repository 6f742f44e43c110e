//! Pre-aggregation: sums up tuples by key on the sender's side of a keyed edge.

use std::marker::PhantomData;
use std::mem;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::table::Table;
use crate::component::Bolt;
use crate::context::Context;
use crate::key::{EncodedKey, KeyFn, OwnedKey, Short};
use crate::output::Output;
use crate::tuple::{Data, Tuple};

/// The table is sent on when its keys and totals take this many bytes.
const TABLE_BYTES: usize = 4 << 20;
/// How many tuples wait while their part of the table is being prefetched.
const STAGED: usize = 64;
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

/// A bolt that turns tuples into [`Partial`] totals, in bounded memory.
pub struct Combiner<T: ?Sized, X, A: Aggregate<T>> {
    key: X,
    aggregate: A,
    running: bool,
    table: Table<A::Total>,
    staged: Vec<(Short, u32, A::Total)>,
    seed: u64,
    scratch: Vec<u8>,
}

impl<T: Tuple + ?Sized, X: KeyFn<T>, A: Aggregate<T>> Combiner<T, X, A> {
    /// With `running`, totals also leave whenever the input pauses, and ten times a second.
    pub fn new(key: X, aggregate: A, running: bool, context: &mut Context) -> Self {
        if running {
            context.tick_every(RUNNING_DELAY);
        }
        let seed = context.seed;
        let staged = Vec::with_capacity(STAGED);
        Self { key, aggregate, running, table: Table::new(seed), staged, seed, scratch: Vec::new() }
    }

    #[inline(never)]
    fn merge_staged(&mut self) {
        for &(_, hash, _) in &self.staged {
            self.table.prefetch_entry(hash);
        }
        for (key, hash, total) in self.staged.drain(..) {
            let key = EncodedKey::Short(key);
            match self.table.find(key, hash) {
                Some(position) => self.aggregate.merge(self.table.value(position), &total),
                None => _ = self.table.insert(key, hash, total),
            }
        }
    }

    #[inline(never)]
    fn flush(&mut self, out: &mut Output<Partial<A::Total>>) -> Result<()> {
        self.merge_staged();
        if self.table.len() > 0 {
            out.emit_all(self.table.drain(|key, total| Partial { key: OwnedKey::new(key), total }));
        }
        Ok(())
    }
}

impl<T: Tuple + ?Sized, X: KeyFn<T>, A: Aggregate<T>> Bolt for Combiner<T, X, A> {
    type Input = T;
    type Outputs = Output<Partial<A::Total>>;

    #[inline(always)]
    fn execute(&mut self, tuple: &T, out: &mut Self::Outputs) -> Result<()> {
        let key = self.key.encode(tuple, &mut self.scratch);
        let hash = key.hash(self.seed);
        match key {
            // Staging makes a total for each tuple, which pays only if that allocates nothing.
            EncodedKey::Short(short) if !mem::needs_drop::<A::Total>() => {
                self.table.prefetch_slot(hash);
                self.staged.push((short, hash, self.aggregate.first(tuple)));
                if self.staged.len() < STAGED {
                    return Ok(());
                }
                self.merge_staged();
            }
            _ => match self.table.find(key, hash) {
                Some(position) => self.aggregate.add(self.table.value(position), tuple),
                None => _ = self.table.insert(key, hash, self.aggregate.first(tuple)),
            },
        }
        if self.table.bytes() >= TABLE_BYTES { self.flush(out) } else { Ok(()) }
    }

    fn tick(&mut self, out: &mut Self::Outputs) -> Result<()> {
        self.flush(out)
    }

    fn idle(&mut self, out: &mut Self::Outputs) -> Result<()> {
        if self.running { self.flush(out) } else { Ok(()) }
    }

    fn finish(&mut self, out: &mut Self::Outputs) -> Result<()> {
        self.flush(out)
    }
}
