//! The hash table behind keyed state.
//!
//! It is one flat array, probed linearly, so a key costs one cache miss. Unlike a library table,
//! it lets a caller prefetch that from the hash alone.

mod changes;

use std::mem;

use super::marks::{Mark, Marks, Noted};
use crate::key::{EncodedKey, OwnedKey, Short};
use crate::raw::prefetch;

/// The most slots in one table, which is as many as the hash's 24 free bits can name.
const MAX_SLOTS: usize = 1 << 24;
const MIN_SLOTS: usize = 16;

struct Slot<V> {
    key: Short,
    value: V,
}

impl<V: Default> Default for Slot<V> {
    fn default() -> Self {
        Self { key: Short::VACANT, value: V::default() }
    }
}

pub(super) struct Table<V> {
    /// A power of two in length, and never full.
    slots: Box<[Slot<V>]>,
    /// They move with the slots.
    pub marks: Marks,
    /// Apart, so that the part above is small and many tables' stay in the cache.
    rest: Box<Rest>,
}

#[derive(Default)]
struct Rest {
    keys: usize,
    /// The bytes of long keys, of which `garbage` belong to removed ones.
    long: Vec<u8>,
    garbage: usize,
    seed: u64,
    noted: Noted,
    /// The keys that have gone since the last checkpoint, unless they came to outnumber the rest.
    removed: Option<Vec<OwnedKey>>,
    /// The key that was added last, if that was since the checkpoint.
    newest: Option<Short>,
}

fn vacant_slots<V: Default>(count: usize) -> Box<[Slot<V>]> {
    std::iter::repeat_with(Slot::default).take(count).collect()
}

/// How many keys fit in `slots`. Small tables are kept emptier, which costs little memory.
fn room(slots: usize) -> usize {
    if slots < 256 { slots / 4 } else { slots / 4 * 3 }
}

#[inline(always)]
fn resolve(key: Short, long: &[u8]) -> EncodedKey<'_> {
    match key.unstub() {
        Some((_, bytes)) => EncodedKey::Long(&long[bytes]),
        None => EncodedKey::Short(key),
    }
}

impl<V: Default> Table<V> {
    pub fn new(seed: u64, noted: Noted) -> Self {
        let rest = Box::new(Rest { seed, noted, ..Rest::default() });
        Self { slots: vacant_slots(MIN_SLOTS), marks: Marks::new(MIN_SLOTS, noted), rest }
    }

    pub fn len(&self) -> usize {
        self.rest.keys
    }

    /// Its bytes, apart from what the values have on the heap.
    pub fn size(&self) -> usize {
        size_of_val(&*self.slots) + self.rest.long.len()
    }

    #[inline(always)]
    fn wrap(&self, position: usize) -> usize {
        position & self.slots.len().wrapping_sub(1)
    }

    /// Where the search for a hash starts.
    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        self.wrap(hash as usize)
    }

    /// Starts loading the slot that `entry` will look at first, and if it is `marked` its mark.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32, marked: bool) {
        if marked {
            self.marks.prefetch(self.home(hash));
        }
        let slot = self.slots.as_ptr().wrapping_add(self.home(hash));
        prefetch(slot);
        if size_of::<Slot<V>>() > 32 {
            prefetch(slot.cast::<u8>().wrapping_add(64));
        }
    }

    /// The position of `key`, which is added with a default value if it is new.
    #[inline(always)]
    pub fn entry(&mut self, key: EncodedKey<'_>, hash: u32) -> usize {
        match key {
            EncodedKey::Short(short) if self.slots[self.home(hash)].key == short => self.home(hash),
            EncodedKey::Short(short) => self.short_entry(short, hash),
            EncodedKey::Long(bytes) => self.long_entry(bytes, hash),
        }
    }

    #[inline(never)]
    fn short_entry(&mut self, key: Short, hash: u32) -> usize {
        let at = self.probe(hash, |stored| stored == key);
        if self.slots[at].key == Short::VACANT {
            return self.occupy(at, key, hash);
        }
        // The key changes places with the one in its home slot, so frequent keys stay at home.
        let home = self.home(hash);
        self.swap(home, at);
        home
    }

    #[inline(always)]
    fn swap(&mut self, one: usize, other: usize) {
        self.slots.swap(one, other);
        self.marks.swap(one, other);
    }

    #[inline(never)]
    fn long_entry(&mut self, key: &[u8], hash: u32) -> usize {
        let at = self.probe(hash, |stored| {
            stored
                .unstub()
                .is_some_and(|(other, bytes)| other == hash && self.rest.long[bytes] == *key)
        });
        if self.slots[at].key != Short::VACANT {
            return at;
        }
        let key = self.store_long(key, hash);
        self.occupy(at, key, hash)
    }

    /// The first slot from the hash's home that is vacant or `matches`.
    #[inline(always)]
    fn probe(&self, hash: u32, matches: impl Fn(Short) -> bool) -> usize {
        let mut at = self.home(hash);
        while !(matches(self.slots[at].key) | (self.slots[at].key == Short::VACANT)) {
            at = self.wrap(at + 1);
        }
        at
    }

    #[inline(always)]
    fn occupy(&mut self, mut at: usize, key: Short, hash: u32) -> usize {
        if self.rest.keys >= room(self.slots.len()) {
            assert!(
                self.slots.len() < MAX_SLOTS,
                "a key group is past the limit of {} keys",
                room(MAX_SLOTS)
            );
            self.resize(self.slots.len() * if self.slots.len() < 4096 { 4 } else { 2 });
            at = self.probe(hash, |_| false);
        }
        self.rest.keys += 1;
        self.rest.newest = Some(key);
        self.slots[at].key = key;
        at
    }

    fn store_long(&mut self, bytes: &[u8], hash: u32) -> Short {
        let start = self.rest.long.len();
        self.rest.long.extend_from_slice(bytes);
        Short::stub(hash, start..self.rest.long.len())
    }

    #[cold]
    fn resize(&mut self, slots: usize) {
        let marks = mem::replace(&mut self.marks, Marks::new(slots, self.rest.noted));
        for (from, slot) in
            mem::replace(&mut self.slots, vacant_slots(slots)).into_iter().enumerate()
        {
            if slot.key != Short::VACANT {
                let at = self.probe(self.hash(slot.key), |_| false);
                self.slots[at] = slot;
                self.marks.set(at, marks.get(from));
            }
        }
    }

    #[inline(always)]
    fn hash(&self, key: Short) -> u32 {
        key.unstub().map_or_else(|| EncodedKey::Short(key).hash(self.rest.seed), |(hash, _)| hash)
    }

    /// The value at `position`, which counts as changed from now on.
    #[inline(always)]
    pub fn value(&mut self, position: usize) -> &mut V {
        self.marks.note_change(position);
        &mut self.slots[position].value
    }

    /// The position of each key.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        scattered(self.slots.len()).filter(|&at| self.slots[at].key != Short::VACANT)
    }

    pub fn get(&self, position: usize) -> (EncodedKey<'_>, &V) {
        let Slot { key, value } = &self.slots[position];
        (resolve(*key, &self.rest.long), value)
    }

    /// Calls `visit` with each key and value.
    pub fn for_each(&mut self, mut visit: impl FnMut(EncodedKey<'_>, &mut V)) {
        for at in scattered(self.slots.len()) {
            let Slot { key, value } = &mut self.slots[at];
            if *key != Short::VACANT {
                self.marks.note_change(at);
                visit(resolve(*key, &self.rest.long), value);
            }
        }
    }

    /// Removes the keys that are `unwanted`, given their value and when they were last touched.
    pub fn remove_all(&mut self, unwanted: impl Fn(&V, u64) -> bool) {
        // Backwards from a vacancy, so that a removal moves only slots that were already seen.
        let start = self.probe(0, |_| false);
        for back in 1..self.slots.len() {
            let at = self.wrap(start.wrapping_sub(back));
            let Slot { key, value } = &self.slots[at];
            if *key != Short::VACANT && unwanted(value, self.marks.get(at).touched) {
                self.vacate(at);
            }
        }
        self.tidy();
    }

    #[inline(never)]
    pub fn remove(&mut self, position: usize) {
        self.vacate(position);
        self.tidy();
    }

    /// Empties a slot, and moves back the slots that had been pushed past it.
    fn vacate(&mut self, mut hole: usize) {
        let Rest { removed, newest, long, keys, .. } = &mut *self.rest;
        // A tuple that only looks for its key adds it and takes it away again.
        if newest.take() != Some(self.slots[hole].key) {
            removed.take_if(|removed| {
                removed.push(OwnedKey::new(resolve(self.slots[hole].key, long)));
                removed.len() > *keys
            });
        }
        self.marks.set(hole, Mark::default());
        self.rest.keys -= 1;
        self.rest.garbage +=
            mem::take(&mut self.slots[hole]).key.unstub().map_or(0, |(_, bytes)| bytes.len());
        let mut at = self.wrap(hole + 1);
        while self.slots[at].key != Short::VACANT {
            let home = self.home(self.hash(self.slots[at].key));
            if self.wrap(at.wrapping_sub(home)) >= self.wrap(at.wrapping_sub(hole)) {
                self.swap(hole, at);
                hole = at;
            }
            at = self.wrap(at + 1);
        }
    }

    /// Gives back the memory of removed keys, once there is enough to pay for the work.
    fn tidy(&mut self) {
        if self.slots.len() > 4 * MIN_SLOTS && self.rest.keys < self.slots.len() / 32 {
            self.resize((self.rest.keys * 4).next_power_of_two().max(MIN_SLOTS));
        }
        if self.rest.garbage > (self.rest.long.len() / 2).max(self.slots.len() * 4) {
            let old = mem::take(&mut self.rest.long);
            for at in 0..self.slots.len() {
                if let Some((hash, bytes)) =
                    self.slots[at].key.unstub().filter(|(_, bytes)| !bytes.is_empty())
                {
                    self.slots[at].key = self.store_long(&old[bytes], hash);
                }
            }
            (self.rest.garbage, self.rest.newest) = (0, None);
        }
    }

    /// Moves every key and value out through `convert`. The table is empty at once.
    pub fn drain<R, F: FnMut(EncodedKey<'_>, V) -> R>(
        &mut self,
        mut convert: F,
    ) -> impl Iterator<Item = R> + use<V, R, F> {
        let empty = Self::new(self.rest.seed, self.rest.noted);
        let Self { mut slots, rest, .. } = mem::replace(self, empty);
        scattered(slots.len()).filter_map(move |at| {
            let Slot { key, value } = &mut slots[at];
            (*key != Short::VACANT).then(|| convert(resolve(*key, &rest.long), mem::take(value)))
        })
    }
}

/// Every position below `slots`, in short runs spread evenly over the table.
///
/// Keys that came out in slot order would pile up in one stretch of the next bolt's table, which
/// has the same hash, and take quadratic time to add.
fn scattered(slots: usize) -> impl Iterator<Item = usize> {
    let runs = slots / MIN_SLOTS;
    let step = (runs * 618 / 1000) | 1;
    (0..slots).map(move |at| {
        ((at / MIN_SLOTS).wrapping_mul(step) & (runs - 1)) * MIN_SLOTS + at % MIN_SLOTS
    })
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
            let mut table = Table::new(seed, Noted::default());
            let mut model = BTreeMap::new();
            let mut scratch = Vec::new();
            for (step, &(id, dice)) in steps.iter().enumerate() {
                let key = EncodedKey::new(&name(id), &mut scratch);
                let hash = key.hash(seed);
                let at = table.entry(key, hash);
                prop_assert_eq!(*table.value(at), model.get(&name(id)).copied());
                // Growing and shrinking take turns.
                if dice < if step / 1000 == 1 { 3 } else { 80 } {
                    *table.value(at) = Some(step);
                    model.insert(name(id), step);
                } else {
                    table.remove(at);
                    model.remove(&name(id));
                }
                if step % 700 == 699 {
                    table.for_each(|_, value| *value = value.filter(|step| step % 3 != 0));
                    table.remove_all(|value, _| value.is_none());
                    model.retain(|_, step| *step % 3 != 0);
                }
                prop_assert_eq!(table.len(), model.len());
            }
            let drained: BTreeMap<String, _> = table.drain(|key, value| (key.decode().unwrap(), value.unwrap())).collect();
            prop_assert_eq!(drained, model);
        }
    }

    fn entry(table: &mut Table<()>, name: &str) -> usize {
        let scratch = &mut Vec::new();
        let key = EncodedKey::new(name, scratch);
        table.entry(key, key.hash(0))
    }

    #[test]
    fn removed_keys_give_their_memory_back() {
        let mut table = Table::new(0, Noted::default());
        (0..30_000).for_each(|id| _ = entry(&mut table, &name(id)));
        for id in 10..30_000 {
            let at = entry(&mut table, &name(id));
            table.remove(at);
        }
        assert!(table.slots.len() <= 256 && table.rest.long.len() <= 1500);
    }

    #[test]
    fn one_table_drains_into_another_without_piling_up() {
        let (mut from, mut to) = (Table::new(0, Noted::default()), Table::new(0, Noted::default()));
        (0..45_000).for_each(|id| _ = entry(&mut from, &id.to_string()));
        let mut probes = 0;
        for (name, hash) in from.drain(|key, ()| (key.decode::<String>().unwrap(), key.hash(0))) {
            let at = entry(&mut to, &name);
            probes += to.wrap(at.wrapping_sub(to.home(hash)));
        }
        assert!(probes < 45_000 * 20, "{probes} probes");
    }
}
