//! What a table notes about each slot for checkpoints and for a time to live.
//!
//! The notes are beside the slots and not in them, so a run that needs none has none, and finding
//! what changed reads a bit for each slot.

use crate::raw::prefetch;

/// Which notes are kept.
#[derive(Clone, Copy, Default)]
pub(super) struct Noted {
    pub changes: bool,
    pub times: bool,
}

/// The notes on one slot.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    /// Whether the value may differ from the last checkpoint's.
    pub changed: bool,
    /// When the key last had a tuple, in milliseconds since 1970.
    pub touched: u64,
}

/// Each part is empty if it is not kept.
pub(super) struct Marks {
    changed: Box<[u64]>,
    touched: Box<[u64]>,
}

impl Marks {
    pub fn new(slots: usize, noted: Noted) -> Self {
        let words = if noted.changes { slots.div_ceil(64) } else { 0 };
        let times = if noted.times { slots } else { 0 };
        Self { changed: vec![0; words].into(), touched: vec![0; times].into() }
    }

    #[inline(always)]
    pub fn prefetch(&self, at: usize) {
        prefetch(self.changed.as_ptr().wrapping_add(at / 64));
    }

    #[inline(always)]
    pub fn note_change(&mut self, at: usize) {
        if let Some(word) = self.changed.get_mut(at / 64) {
            *word |= 1 << (at % 64);
        }
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> Mark {
        let changed = self.changed.get(at / 64).is_some_and(|word| word >> (at % 64) & 1 == 1);
        Mark { changed, touched: self.touched.get(at).copied().unwrap_or(0) }
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, mark: Mark) {
        if let Some(word) = self.changed.get_mut(at / 64) {
            *word = *word & !(1 << (at % 64)) | u64::from(mark.changed) << (at % 64);
        }
        if let Some(touched) = self.touched.get_mut(at) {
            *touched = mark.touched;
        }
    }

    #[inline(always)]
    pub fn swap(&mut self, one: usize, other: usize) {
        if self.changed.len() + self.touched.len() > 0 {
            let (first, second) = (self.get(one), self.get(other));
            self.set(one, second);
            self.set(other, first);
        }
    }

    /// A bit for each slot, set if it has changed.
    pub fn changed(&self) -> &[u64] {
        &self.changed
    }

    pub fn clear_changes(&mut self) {
        self.changed.fill(0);
    }
}
