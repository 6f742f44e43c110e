//! What a table notes about each slot for checkpoints and for a time to live.
//!
//! The notes are beside the slots and not in them, so a run that needs none has none, and finding
//! what changed reads a bit for each slot.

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
    /// Whether the last checkpoint has the key.
    pub saved: bool,
    /// When the key last had a tuple, in milliseconds since 1970.
    pub touched: u64,
}

/// The bits of 64 slots.
#[derive(Clone, Copy, Default)]
struct Bits {
    changed: u64,
    saved: u64,
}

/// Each part is empty if it is not kept.
pub(super) struct Marks {
    bits: Box<[Bits]>,
    touched: Box<[u64]>,
}

impl Marks {
    pub fn new(slots: usize, noted: Noted) -> Self {
        let words = if noted.changes { slots.div_ceil(64) } else { 0 };
        let times = if noted.times { slots } else { 0 };
        Self { bits: vec![Bits::default(); words].into(), touched: vec![0; times].into() }
    }

    #[inline(always)]
    pub fn note_change(&mut self, at: usize) {
        if let Some(bits) = self.bits.get_mut(at / 64) {
            bits.changed |= 1 << (at % 64);
        }
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> Mark {
        let bits = self.bits.get(at / 64).copied().unwrap_or_default();
        let [changed, saved] = [bits.changed, bits.saved].map(|word| word >> (at % 64) & 1 == 1);
        Mark { changed, saved, touched: self.touched.get(at).copied().unwrap_or(0) }
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, mark: Mark) {
        if let Some(Bits { changed, saved }) = self.bits.get_mut(at / 64) {
            let others = !(1 << (at % 64));
            *changed = *changed & others | u64::from(mark.changed) << (at % 64);
            *saved = *saved & others | u64::from(mark.saved) << (at % 64);
        }
        if let Some(touched) = self.touched.get_mut(at) {
            *touched = mark.touched;
        }
    }

    #[inline(always)]
    pub fn swap(&mut self, one: usize, other: usize) {
        if self.bits.len() + self.touched.len() > 0 {
            let (first, second) = (self.get(one), self.get(other));
            self.set(one, second);
            self.set(other, first);
        }
    }

    pub fn count_changed(&self) -> usize {
        self.bits.iter().map(|bits| bits.changed.count_ones() as usize).sum()
    }

    /// The slots that have changed, or with `all` every slot that has a key, in order.
    #[inline(always)]
    pub fn unsaved(&self, all: bool) -> impl Iterator<Item = usize> {
        self.bits.iter().enumerate().flat_map(move |(word, bits)| {
            let mut left = if all { bits.changed | bits.saved } else { bits.changed };
            std::iter::from_fn(move || {
                let bit = (left != 0).then(|| left.trailing_zeros())?;
                left &= left - 1;
                Some(word * 64 + bit as usize)
            })
        })
    }

    /// Notes that every change is in a checkpoint.
    pub fn note_saved(&mut self) {
        self.bits.iter_mut().for_each(|bits| bits.saved |= std::mem::take(&mut bits.changed));
    }
}
