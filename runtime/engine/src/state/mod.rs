//! Keyed state: one table for each key group, so that a group can be saved or moved by itself.

mod combiner;
mod kinds;
mod table;

use std::marker::PhantomData;

use anyhow::Result;
pub use combiner::{Aggregate, Combiner, Partial, PartialKey};
pub use kinds::{List, Map, State, Value};
use table::Table;

use crate::batch::{Batch, Tuples};
use crate::context::Context;
use crate::key::{EncodedKey, KEY_GROUPS, KeyFn, key_group};
use crate::tuple::{Data, Tuple};

/// How many tuples have their state prefetched together, a stride before they are executed.
const STRIDE: usize = 16;

/// The state `S` of each key `K` that one executor owns.
pub struct KeyedState<K, S> {
    groups: Box<[Table<S>; KEY_GROUPS]>,
    seed: u64,
    scratch: Vec<u8>,
    key: PhantomData<fn() -> K>,
}

impl<K: Data, S: State> KeyedState<K, S> {
    /// Empty state for the executor that `context` describes.
    #[doc(hidden)]
    pub fn new(context: &Context) -> Self {
        let seed = context.seed;
        let groups = Box::new(std::array::from_fn(|_| Table::new(seed)));
        Self { groups, seed, scratch: Vec::new(), key: PhantomData }
    }

    /// The number of keys that have state.
    pub fn len(&self) -> usize {
        self.groups.iter().map(Table::len).sum()
    }

    /// Whether no key has state.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Calls `visit` with every key and its state, in no particular order.
    pub fn for_each(&mut self, mut visit: impl FnMut(K, &mut S)) -> Result<()> {
        let mut outcome = Ok(());
        for table in self.groups.iter_mut() {
            table.for_each(|key, state| match key.decode() {
                Ok(key) => visit(key, state),
                Err(error) => outcome = Err(error),
            });
            table.remove_all(S::is_empty);
        }
        outcome
    }

    /// Calls `execute` with the state of one tuple's key.
    #[doc(hidden)]
    pub fn execute<T: ?Sized, R>(
        &mut self,
        tuple: &T,
        key: &impl KeyFn<T>,
        execute: impl FnOnce(&mut S) -> R,
    ) -> R {
        let key = key.encode(tuple, &mut self.scratch);
        let hash = key.hash(self.seed);
        change(&mut self.groups[key_group(hash)], key, hash, execute)
    }

    /// Calls `execute` with each tuple from a keyed edge and the state of its key. It reuses the
    /// sender's hashes, and loads the state of later tuples while it works on earlier ones.
    #[doc(hidden)]
    #[inline(always)]
    pub fn execute_batch<T: Tuple + ?Sized>(
        &mut self,
        tuples: &mut Tuples<'_, T>,
        key: &impl KeyFn<T>,
        mut execute: impl FnMut(&T, &mut S) -> Result<()>,
    ) -> Result<()> {
        loop {
            let (batch, hashes, stride) = tuples.peek(STRIDE);
            if stride.is_empty() {
                return Ok(());
            }
            // The first stride of a batch has had none before it.
            let ahead = if stride.start == 0 { 0 } else { stride.end }
                ..hashes.len().min(stride.end + STRIDE);
            self.prefetch(&hashes[ahead]);
            let Self { groups, scratch, seed, .. } = self;
            let groups = &mut **groups;
            for (index, &hash) in (stride.start..).zip(&hashes[stride.clone()]) {
                let tuple = batch.get(index);
                let key = key.encode_packed(tuple, batch.packed(index), scratch);
                debug_assert_eq!(
                    key.hash(*seed),
                    hash,
                    "the key function gave one tuple two different keys"
                );
                change(&mut groups[key_group(hash)], key, hash, |state| execute(tuple, state))?;
                if tuples.is_paused() {
                    tuples.reach(index + 1);
                    return Ok(());
                }
            }
            tuples.reach(stride.end);
        }
    }

    #[inline(never)]
    fn prefetch(&self, hashes: &[u32]) {
        hashes.iter().for_each(|&hash| self.groups[key_group(hash)].prefetch(hash));
    }

    /// Moves all state out. Each key group's memory is freed as the iterator passes it.
    #[doc(hidden)]
    pub fn drain(&mut self) -> impl Iterator<Item = Result<(K, S)>> + use<K, S> {
        let drain = |table: &mut Table<S>| table.drain(|key, state| Ok((key.decode()?, state)));
        self.groups.iter_mut().map(drain).collect::<Vec<_>>().into_iter().flatten()
    }
}

/// The one place where a tuple gets to change its key's state.
#[inline(always)]
fn change<S: State, R>(
    table: &mut Table<S>,
    key: EncodedKey<'_>,
    hash: u32,
    change: impl FnOnce(&mut S) -> R,
) -> R {
    let position = table.entry(key, hash);
    let state = table.value(position);
    let result = change(state);
    if state.is_empty() {
        table.remove(position);
    }
    result
}
