//! Keyed state: one table for each key group, so that a group can be saved or moved by itself.

mod combiner;
mod kinds;
mod table;

use std::marker::PhantomData;

use anyhow::Result;
pub use combiner::{Aggregate, Combiner, Partial, PartialKey};
pub use kinds::{List, Map, State, Value};
use table::Table;

use crate::batch::Tuples;
use crate::context::Context;
use crate::key::{EncodedKey, KEY_GROUPS, KeyFn, key_group};
use crate::tuple::{Data, Tuple};

/// How many tuples ahead an entry is prefetched. Its index slot is fetched twice as far ahead.
const AHEAD: usize = 12;
/// State with fewer keys than this stays in the cache, where prefetching only costs.
const CACHED_KEYS: usize = 4096;

/// The state `S` of each key `K` that one executor owns.
pub struct KeyedState<K, S> {
    groups: Box<[Table<S>; KEY_GROUPS]>,
    keys: usize,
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
        Self { groups, keys: 0, seed, scratch: Vec::new(), key: PhantomData }
    }

    /// The number of keys that have state.
    pub fn len(&self) -> usize {
        self.keys
    }

    /// Whether no key has state.
    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    /// Calls `visit` with every key and its state, in no particular order.
    pub fn for_each(&mut self, mut visit: impl FnMut(K, &mut S)) -> Result<()> {
        for table in self.groups.iter_mut() {
            // Backwards, because a removal moves the last entry.
            for position in (0..table.len()).rev() {
                let key = table.key(position).decode()?;
                change(table, position, &mut self.keys, |state| visit(key, state));
            }
        }
        Ok(())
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
        access(&mut self.groups, &mut self.keys, key, key.hash(self.seed), execute)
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
        let hashes = &tuples.hashes()[tuples.reached()..];
        let groups = &mut *self.groups;
        let ahead = if self.keys < CACHED_KEYS { &[] } else { hashes };
        for &hash in ahead.iter().take(2 * AHEAD) {
            groups[key_group(hash)].prefetch_slot(hash);
        }
        for (index, (&hash, tuple)) in hashes.iter().zip(tuples).enumerate() {
            if let Some(&near) = ahead.get(index + AHEAD) {
                groups[key_group(near)].prefetch_entry(near);
                if let Some(&far) = ahead.get(index + 2 * AHEAD) {
                    groups[key_group(far)].prefetch_slot(far);
                }
            }
            let key = key.encode(tuple, &mut self.scratch);
            debug_assert_eq!(
                key.hash(self.seed),
                hash,
                "the key function gave one tuple two different keys"
            );
            access(groups, &mut self.keys, key, hash, |state| execute(tuple, state))?;
        }
        Ok(())
    }

    /// Moves all state out. Each key group's memory is freed as the iterator passes it.
    #[doc(hidden)]
    pub fn drain(&mut self) -> impl Iterator<Item = Result<(K, S)>> + use<K, S> {
        self.keys = 0;
        let drain = |table: &mut Table<S>| table.drain(|key, state| Ok((key.decode()?, state)));
        self.groups.iter_mut().map(drain).collect::<Vec<_>>().into_iter().flatten()
    }
}

#[inline(always)]
fn access<S: State, R>(
    groups: &mut [Table<S>; KEY_GROUPS],
    keys: &mut usize,
    key: EncodedKey<'_>,
    hash: u32,
    execute: impl FnOnce(&mut S) -> R,
) -> R {
    let table = &mut groups[key_group(hash)];
    let position = match table.find(key, hash) {
        Some(position) => position,
        None => {
            *keys += 1;
            table.insert(key, hash, S::default())
        }
    };
    change(table, position, keys, execute)
}

/// The one place where user code gets to change a key's state.
#[inline(always)]
fn change<S: State, R>(
    table: &mut Table<S>,
    position: usize,
    keys: &mut usize,
    change: impl FnOnce(&mut S) -> R,
) -> R {
    let state = table.value(position);
    let result = change(state);
    if state.is_empty() {
        table.remove(position);
        *keys -= 1;
    }
    result
}
