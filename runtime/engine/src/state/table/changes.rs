//! How a table differs from the last checkpoint, and how it is filled from one.

use anyhow::Result;

use super::{MAX_SLOTS, Table, resolve, room};
use crate::key::{EncodedKey, OwnedKey, Short};
use crate::raw::prefetch;
use crate::state::State;
use crate::state::marks::Mark;

impl<V: State> Table<V> {
    /// How many keys have changed or gone since the last checkpoint.
    pub fn changes(&self) -> usize {
        let changed =
            self.marks.changed().iter().map(|word| word.count_ones() as usize).sum::<usize>();
        self.rest.removed.as_ref().map_or(self.len(), |removed| changed + removed.len())
    }

    /// Whether it knows how it differs from the last checkpoint.
    pub fn knows_changes(&self) -> bool {
        self.rest.removed.is_some()
    }

    pub fn any_value(&self) -> Option<&V> {
        self.positions().next().map(|at| self.get(at).1)
    }

    pub fn removed(&self) -> impl Iterator<Item = EncodedKey<'_>> {
        self.rest.removed.iter().flatten().map(OwnedKey::encoded)
    }

    /// Calls `save` with each key that has changed, or with `all` each key, its time and its value.
    #[inline(always)]
    pub fn unsaved(
        &self,
        all: bool,
        mut save: impl FnMut(EncodedKey<'_>, u64, &V) -> Result<()>,
    ) -> Result<()> {
        let (blocks, changed) = (self.slots.chunks(64), self.marks.changed());
        for (number, (slots, &word)) in blocks.zip(changed).enumerate() {
            let mut left = word;
            if all {
                let taken = slots.iter().rev().map(|slot| u64::from(slot.key != Short::VACANT));
                left = taken.fold(0, |word, bit| word << 1 | bit);
            }
            while left != 0 {
                let at = left.trailing_zeros() as usize;
                left &= left - 1;
                let ahead = slots.as_ptr().wrapping_add(at + 128).cast::<u8>();
                [ahead, ahead.wrapping_add(64)].into_iter().for_each(prefetch);
                let touched = self.marks.get(number * 64 + at).touched;
                save(resolve(slots[at].key, &self.rest.long), touched, &slots[at].value)?;
            }
        }
        Ok(())
    }

    pub fn note_saved(&mut self) {
        self.marks.clear_changes();
        (self.rest.removed, self.rest.newest) = (Some(Vec::new()), None);
    }

    /// Sets a key's value from a checkpoint, which had `keys` in this table.
    pub fn restore(&mut self, key: EncodedKey<'_>, hash: u32, value: V, touched: u64, keys: usize) {
        // The records are in the order of the slots, and would pile up in a smaller table.
        while room(self.slots.len()) < keys.min(room(MAX_SLOTS)) && !value.is_empty() {
            self.resize(self.slots.len() * 2);
        }
        let at = self.entry(key, hash);
        if value.is_empty() {
            return self.vacate(at);
        }
        self.slots[at].value = value;
        self.marks.set(at, Mark { changed: false, touched });
    }
}
