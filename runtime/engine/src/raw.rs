//! All of the engine's `unsafe` code. Each item is here for a measured gain in word count.
#![allow(unsafe_code)]

use anyhow::Result;
use wide::{u8x16, u16x8};

use crate::batch::{Batch, Bytes};
use crate::key::Short;

/// Starts loading `place` into the cache. It changes no result; it hides the cache misses of
/// large keyed state.
#[inline(always)]
pub(crate) fn prefetch<T>(place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(place.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = place;
}

/// Claims for this core the cache lines that the next `count` items of `items` will be written to.
/// A reused buffer was last read by another core, and each store would wait for it to let go.
#[inline(always)]
fn claim<T>(items: &[T], count: usize) {
    let end = items.as_ptr_range().end.cast::<u8>();
    for offset in (0..count * size_of::<T>()).step_by(64) {
        let line = end.wrapping_add(offset + 64);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch writes nothing and never faults. Processors without it ignore it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}

/// The most tuples in a [`Deal`].
pub(crate) const MAX_DEALT: usize = 512;

/// For each byte, the positions of its set bits and their number.
static SET_BITS: [([u16; 8], u8); 256] = {
    let mut table = [([0; 8], 0); 256];
    let mut step = 0;
    while step < 256 * 8 {
        let (byte, bit) = (step / 8, step % 8);
        if byte >> bit & 1 == 1 {
            table[byte].0[table[byte].1 as usize] = bit as u16;
            table[byte].1 += 1;
        }
        step += 1;
    }
    table
};

/// Which lane each tuple of a buffer goes to.
pub struct Deal {
    /// For each lane, the indexes of its tuples. They are below `total`, and none is in two.
    hands: Vec<Hand>,
    lanes: [u8; MAX_DEALT],
    total: usize,
}

#[derive(Clone)]
struct Hand {
    count: usize,
    indexes: [u16; MAX_DEALT + 8],
}

impl Deal {
    pub(crate) fn new(lanes: usize) -> Self {
        Self {
            hands: vec![Hand { count: 0, indexes: [0; MAX_DEALT + 8] }; lanes],
            lanes: [0; MAX_DEALT],
            total: 0,
        }
    }

    /// Sets the lane of each tuple from the hash of its key.
    #[inline(always)]
    pub(crate) fn set(&mut self, hashes: &[u32], mut lane: impl FnMut(u32) -> u8) {
        self.lanes[..hashes.len()]
            .iter_mut()
            .zip(hashes)
            .for_each(|(noted, &hash)| *noted = lane(hash));
        self.sort(hashes.len());
    }

    fn sort(&mut self, total: usize) {
        self.total = total;
        if self.hands.len() <= 8 {
            // For each lane, sixteen tuples are compared at once and noted eight at a time.
            for (number, hand) in self.hands.iter_mut().enumerate() {
                let mut count = 0;
                for (chunk, &lanes) in
                    self.lanes.as_chunks().0[..total.div_ceil(16)].iter().enumerate()
                {
                    let mask =
                        u8x16::from_array(lanes).simd_eq(u8x16::splat(number as u8)).to_bitmask();
                    let mask = mask & ((1 << (total - chunk * 16).min(16)) - 1);
                    for (half, mask) in [mask as u8, (mask >> 8) as u8].into_iter().enumerate() {
                        let (bits, ones) = SET_BITS[usize::from(mask)];
                        let indexes =
                            u16x8::from_array(bits) + u16x8::splat((chunk * 16 + half * 8) as u16);
                        hand.indexes[count % MAX_DEALT..][..8].copy_from_slice(&indexes.to_array());
                        count += usize::from(ones);
                    }
                }
                hand.count = count;
            }
        } else {
            self.hands.iter_mut().for_each(|hand| hand.count = 0);
            for (index, &lane) in self.lanes[..total].iter().enumerate() {
                if let Some(hand) = self.hands.get_mut(usize::from(lane)) {
                    hand.indexes[hand.count % MAX_DEALT] = index as u16;
                    hand.count += 1;
                }
            }
        }
    }

    /// The lane of the tuple at `index`.
    pub(crate) fn lane(&self, index: usize) -> usize {
        self.lanes[index].into()
    }

    /// The indexes of the tuples for `lane`, in order.
    fn hand(&self, lane: usize) -> &[u16] {
        &self.hands[lane].indexes[..self.hands[lane].count]
    }

    /// Moves each item of `from` to the end of its lane's vector, in order.
    #[inline(always)]
    pub(crate) fn apply<'a, T: 'a>(
        &self,
        from: &mut Vec<T>,
        lanes: impl Iterator<Item = &'a mut Vec<T>>,
    ) {
        assert_eq!(from.len(), self.total);
        // SAFETY: the items stay where they are, owned by nothing, until they are read below.
        unsafe { from.set_len(0) };
        let items = from.as_ptr();
        for (lane, to) in lanes.enumerate() {
            let hand = self.hand(lane);
            // SAFETY: each index is below the old length, and no other hand has it.
            to.extend(hand.iter().map(|&index| unsafe { items.add(index.into()).read() }));
            claim(to, hand.len());
        }
    }
}

/// A batch of `str` tuples. It does not check again that the text is UTF-8.
#[derive(Default)]
pub struct Texts(Bytes);

impl Batch<str> for Texts {
    #[inline(always)]
    fn push(&mut self, tuple: &str) -> usize {
        self.0.push(tuple.as_bytes())
    }

    #[inline(always)]
    fn get(&self, index: usize) -> &str {
        // SAFETY: the field is private and holds only what `push` was given or `decode` has checked.
        unsafe { str::from_utf8_unchecked(self.0.get(index)) }
    }

    #[inline(always)]
    fn packed(&self, index: usize) -> Option<Short> {
        self.0.short(index)
    }

    #[inline(always)]
    fn deal<'a>(&mut self, deal: &Deal, lanes: impl Iterator<Item = &'a mut Self>) {
        self.0.deal(deal, lanes.map(|texts| &mut texts.0));
    }

    fn encode(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.0.encode(bytes)
    }

    fn decode(&mut self, count: usize, bytes: &[u8]) -> Result<()> {
        self.0.spread(count, bytes, |text| str::from_utf8(text).is_ok())
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::batch::Values;

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn dealing_matches_a_filter_for_each_lane(
            width in 1..20_usize,
            rounds in prop::collection::vec(prop::collection::vec((any::<u32>(), "[aé]{0,12}"), 0..=MAX_DEALT), 2),
        ) {
            let mut deal = Deal::new(width);
            let mut texts: Vec<Texts> = (0..width).map(|_| Texts::default()).collect();
            let mut owned: Vec<Values<String>> = (0..width).map(|_| Values::default()).collect();
            let (mut staged_texts, mut staged_owned) = (Texts::default(), Values::default());
            for round in &rounds {
                for (_, text) in round {
                    staged_texts.push(text);
                    staged_owned.push(text);
                }
                let hashes: Vec<u32> = round.iter().map(|(hash, _)| *hash).collect();
                deal.set(&hashes, |hash| (hash as usize % width) as u8);
                staged_texts.deal(&deal, texts.iter_mut());
                staged_owned.deal(&deal, owned.iter_mut());
            }
            for lane in 0..width {
                let dealt = rounds.iter().flatten().filter(|(hash, _)| *hash as usize % width == lane);
                let expected: Vec<&str> = dealt.map(|(_, text)| text.as_str()).collect();
                prop_assert_eq!(&Vec::from_iter((0..texts[lane].len()).map(|at| texts[lane].get(at))), &expected);
                prop_assert_eq!(&Vec::from_iter((0..owned[lane].len()).map(|at| owned[lane].get(at))), &expected);
            }
        }
    }
}
