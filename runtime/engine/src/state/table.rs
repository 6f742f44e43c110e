//! The hash table behind keyed state.
//!
//! Entries lie side by side in order of arrival, under an open-addressed index of four bytes a
//! slot. Unlike a library table, it lets a caller prefetch both from the hash alone.

use std::ops::Range;

use crate::key::{EncodedKey, Short};
use crate::raw::prefetch;

/// A slot is zero, or a tag byte from the hash above an entry's position plus one.
const POSITION: u32 = 0x00ff_ffff;
/// The most keys in one table, which is as many as the hash's 24 free bits can spread.
const MAX_KEYS: usize = 1 << 23;
/// Tags an entry whose key is in `Table::long`. MessagePack never uses this marker.
const LONG: u8 = 0xc1;

struct Entry<V> {
    key: Short,
    value: V,
}

pub(crate) struct Table<V> {
    /// A power of two in length, and at most half full.
    index: Box<[u32]>,
    entries: Vec<Entry<V>>,
    /// The bytes of long keys, of which `garbage` belong to removed ones.
    long: Vec<u8>,
    garbage: usize,
    seed: u64,
}

#[inline(always)]
fn tag(hash: u32) -> u32 {
    (hash ^ hash << 8) & !POSITION
}

/// The entry in an occupied slot.
#[inline(always)]
fn position(slot: u32) -> usize {
    ((slot & POSITION) as usize).wrapping_sub(1)
}

/// What an entry holds in place of a long key: its hash, and where its bytes are.
fn stub(hash: u32, bytes: Range<usize>) -> Short {
    let length = u32::try_from(bytes.len()).expect("a key is longer than 4 GiB");
    Short::new([u64::from(hash) << 32 | u64::from(length), bytes.start as u64], LONG)
}

/// The hash and the place of the long key that `key` stands for, if it is a stub.
#[inline(always)]
fn unstub(key: Short) -> Option<(u32, Range<usize>)> {
    let [head, start] = key.payload();
    let start = start as usize;
    (key.tag() == LONG).then(|| ((head >> 32) as u32, start..start + head as u32 as usize))
}

#[inline(always)]
fn resolve(key: Short, long: &[u8]) -> EncodedKey<'_> {
    match unstub(key) {
        Some((_, bytes)) => EncodedKey::Long(&long[bytes]),
        None => EncodedKey::Short(key),
    }
}

impl<V> Table<V> {
    pub fn new(seed: u64) -> Self {
        Self { index: Box::new([0; 16]), entries: Vec::new(), long: Vec::new(), garbage: 0, seed }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The bytes in use, not counting what the values have on the heap.
    pub fn bytes(&self) -> usize {
        size_of_val(self.entries.as_slice()) + self.long.len()
    }

    #[inline(always)]
    fn wrap(&self, slot: usize) -> usize {
        slot & (self.index.len() - 1)
    }

    /// The first step in getting ready for `find`.
    #[inline(always)]
    pub fn prefetch_slot(&self, hash: u32) {
        prefetch(self.index.as_ptr().wrapping_add(self.wrap(hash as usize)));
    }

    /// The second step, once the first has had time to finish.
    #[inline(always)]
    pub fn prefetch_entry(&self, hash: u32) {
        let home = self.index[self.wrap(hash as usize)];
        let next = self.index[self.wrap(hash as usize + 1)];
        let likely = std::hint::select_unpredictable(home & !POSITION == tag(hash), home, next);
        let entry = self.entries.as_ptr().wrapping_add(position(likely));
        prefetch(entry);
        prefetch(entry.wrapping_add(1).cast::<u8>().wrapping_sub(1));
    }

    /// The position of `key`'s entry.
    #[inline(always)]
    pub fn find(&self, key: EncodedKey<'_>, hash: u32) -> Option<usize> {
        match key {
            EncodedKey::Short(short) => self.probe(hash, |stored| stored == short),
            EncodedKey::Long(_) => self.find_long(key, hash),
        }
    }

    #[inline(never)]
    fn find_long(&self, key: EncodedKey<'_>, hash: u32) -> Option<usize> {
        self.probe(hash, |stored| resolve(stored, &self.long) == key)
    }

    #[inline(always)]
    fn probe(&self, hash: u32, matches: impl Fn(Short) -> bool) -> Option<usize> {
        let mut at = hash as usize;
        loop {
            let slot = self.index[self.wrap(at)];
            if slot == 0 {
                return None;
            }
            if slot & !POSITION == tag(hash) && matches(self.entries[position(slot)].key) {
                return Some(position(slot));
            }
            at += 1;
        }
    }

    /// Adds a key that is not in the table, and returns its position.
    #[inline(always)]
    pub fn insert(&mut self, key: EncodedKey<'_>, hash: u32, value: V) -> usize {
        let key = match key {
            EncodedKey::Short(short) => short,
            EncodedKey::Long(bytes) => self.store_long(bytes, hash),
        };
        self.push(key, hash, value)
    }

    #[inline(never)]
    fn store_long(&mut self, bytes: &[u8], hash: u32) -> Short {
        let start = self.long.len();
        self.long.extend_from_slice(bytes);
        stub(hash, start..self.long.len())
    }

    #[inline(never)]
    fn push(&mut self, key: Short, hash: u32, value: V) -> usize {
        let position = self.entries.len();
        if position >= self.index.len() / 2 {
            assert!(position < MAX_KEYS, "a key group is past the limit of {MAX_KEYS} keys");
            self.reindex(self.index.len() * 2);
        }
        self.entries.push(Entry { key, value });
        self.link(hash, position);
        position
    }

    #[inline(always)]
    fn link(&mut self, hash: u32, position: usize) {
        let mut at = self.wrap(hash as usize);
        while self.index[at] != 0 {
            at = self.wrap(at + 1);
        }
        self.index[at] = tag(hash) | (position as u32 + 1);
    }

    /// Older keys are linked first. They tend to be the frequent ones, and get their home slots.
    #[cold]
    fn reindex(&mut self, slots: usize) {
        self.index = vec![0; slots].into();
        for position in 0..self.entries.len() {
            self.link(self.hash_at(position), position);
        }
    }

    #[inline(always)]
    fn hash_at(&self, position: usize) -> u32 {
        let key = self.entries[position].key;
        unstub(key).map_or_else(|| EncodedKey::Short(key).hash(self.seed), |(hash, _)| hash)
    }

    #[inline(always)]
    pub fn value(&mut self, position: usize) -> &mut V {
        &mut self.entries[position].value
    }

    pub fn key(&self, position: usize) -> EncodedKey<'_> {
        resolve(self.entries[position].key, &self.long)
    }

    /// Removes an entry. The last entry takes its position.
    #[inline(never)]
    pub fn remove(&mut self, removed: usize) {
        self.unlink(removed);
        let last = self.entries.len() - 1;
        if removed != last {
            let at = self.slot_of(last);
            self.index[at] = self.index[at] & !POSITION | (removed as u32 + 1);
        }
        if let Some((_, bytes)) = unstub(self.entries.swap_remove(removed).key) {
            self.garbage += bytes.len();
            // A compaction visits every entry, so it waits for at least that much garbage.
            if self.garbage > (self.long.len() / 2).max(self.entries.len()) {
                self.compact();
            }
        }
        if self.index.len() > 64 && self.entries.len() < self.index.len() / 16 {
            self.reindex(self.index.len() / 4);
            self.entries.shrink_to(self.index.len() / 2);
        }
    }

    fn slot_of(&self, entry: usize) -> usize {
        let mut at = self.wrap(self.hash_at(entry) as usize);
        while position(self.index[at]) != entry {
            at = self.wrap(at + 1);
        }
        at
    }

    /// Empties an entry's slot, and moves back the slots that had been pushed past it.
    fn unlink(&mut self, entry: usize) {
        let mut hole = self.slot_of(entry);
        let mut at = self.wrap(hole + 1);
        while self.index[at] != 0 {
            let home = self.hash_at(position(self.index[at])) as usize;
            if self.wrap(at.wrapping_sub(home)) >= self.wrap(at.wrapping_sub(hole)) {
                self.index[hole] = self.index[at];
                hole = at;
            }
            at = self.wrap(at + 1);
        }
        self.index[hole] = 0;
    }

    fn compact(&mut self) {
        let old = std::mem::take(&mut self.long);
        for position in 0..self.entries.len() {
            if let Some((hash, bytes)) = unstub(self.entries[position].key) {
                self.entries[position].key = self.store_long(&old[bytes], hash);
            }
        }
        self.garbage = 0;
    }

    /// Moves every entry out through `convert`. The table is empty at once, and keeps its index.
    pub fn drain<R, F>(&mut self, mut convert: F) -> impl Iterator<Item = R> + use<V, R, F>
    where
        F: FnMut(EncodedKey<'_>, V) -> R,
    {
        self.index.fill(0);
        self.garbage = 0;
        let long = std::mem::take(&mut self.long);
        let entries = std::mem::take(&mut self.entries);
        entries.into_iter().map(move |entry| convert(resolve(entry.key, &long), entry.value))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    /// Every third key is long.
    fn name(id: u16) -> String {
        format!("{id:0width$}", width = if id.is_multiple_of(3) { 30 } else { 4 })
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn behaves_like_a_map(seed: u64, steps in prop::collection::vec((0..300_u16, 0..100_usize), 0..3000)) {
            let mut table = Table::new(seed);
            let mut model = BTreeMap::new();
            let mut scratch = Vec::new();
            for (step, &(id, dice)) in steps.iter().enumerate() {
                let key = EncodedKey::new(&name(id), &mut scratch);
                let hash = key.hash(seed);
                let found = table.find(key, hash);
                prop_assert_eq!(found.map(|at| *table.value(at)), model.get(&name(id)).copied());
                // Growing and shrinking take turns.
                let adding = dice < if step / 1000 == 1 { 3 } else { 80 };
                match (found, adding) {
                    (Some(at), true) => *table.value(at) = step,
                    (None, true) => _ = table.insert(key, hash, step),
                    (Some(at), false) => table.remove(at),
                    (None, false) => {}
                }
                if adding { model.insert(name(id), step) } else { model.remove(&name(id)) };
            }
            let drained: BTreeMap<String, _> = table.drain(|key, value| (key.decode().unwrap(), value)).collect();
            prop_assert_eq!(drained, model);
        }
    }

    #[test]
    fn removed_keys_give_their_memory_back() {
        let mut table = Table::new(0);
        let mut scratch = Vec::new();
        for id in 0..30_000 {
            let key = EncodedKey::new(&name(id), &mut scratch);
            table.insert(key, key.hash(0), ());
        }
        while table.len() > 10 {
            table.remove(0);
        }
        assert!(
            table.index.len() <= 256 && table.entries.capacity() <= 128 && table.long.len() <= 700
        );
    }
}
