//! Up to 15 bytes and a tag in two machine words, which are copied, compared and hashed without
//! a branch on their length.

use serde::{Deserialize, Serialize};

/// Fifteen bytes of payload, padded with zeros, and then a tag byte.
#[derive(Clone, Copy, Debug, Eq, Serialize, Deserialize)]
pub struct Short([u64; 2]);

impl PartialEq for Short {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1]) == 0
    }
}

impl Short {
    pub(crate) const CAPACITY: usize = 15;

    /// `payload` is little-endian and must leave its last byte zero.
    #[inline(always)]
    pub(crate) fn new(payload: [u64; 2], tag: u8) -> Self {
        Self([payload[0], payload[1] | u64::from(tag) << 56])
    }

    /// `bytes` must be no longer than `CAPACITY`.
    #[inline(always)]
    pub(crate) fn pack(bytes: &[u8], tag: u8) -> Self {
        let length = bytes.len();
        // The first and last chunks overlap, and the shifts line the overlap up.
        let payload = if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            let rest = u64::from_le_bytes(*last) >> 8 >> (8 * (Self::CAPACITY - length));
            [u64::from_le_bytes(*first), rest]
        } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            let [first, last] = [*first, *last].map(|chunk| u64::from(u32::from_le_bytes(chunk)));
            [first | last << (8 * (length - 4)), 0]
        } else if length > 0 {
            let byte = |index: usize| u64::from(bytes[index]) << (8 * index);
            [byte(0) | byte(length / 2) | byte(length - 1), 0]
        } else {
            [0, 0]
        };
        Self::new(payload, tag)
    }

    #[inline(always)]
    pub(crate) fn tag(self) -> u8 {
        (self.0[1] >> 56) as u8
    }

    #[inline(always)]
    pub(crate) fn payload(self) -> [u64; 2] {
        [self.0[0], self.0[1] << 8 >> 8]
    }

    #[inline(always)]
    pub(crate) fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0[0]) | u128::from(self.0[1]) << 64).to_le_bytes()
    }

    #[inline(always)]
    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self([both as u64, (both >> 64) as u64])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packs_like_a_plain_copy() {
        let source: Vec<u8> = (200..=255).collect();
        for length in 0..=Short::CAPACITY {
            let mut expected = [0; 16];
            expected[..length].copy_from_slice(&source[..length]);
            expected[15] = 7;
            assert_eq!(Short::pack(&source[..length], 7).to_bytes(), expected);
        }
    }
}
