//! All of the engine's `unsafe` code. Each item is here for a measured gain in word count.
#![allow(unsafe_code)]

use crate::batch::{Batch, Bytes};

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
        // SAFETY: the field is private and only `push` adds to it, so each item is a whole `str`.
        unsafe { str::from_utf8_unchecked(self.0.get(index)) }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}
