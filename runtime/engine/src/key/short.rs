//! Up to 15 bytes and a tag in two machine words, which are copied, compared and hashed without
//! a branch on their length.

use std::ops::Range;

/// Tags a stub. MessagePack never uses this marker.
const STUB: u8 = 0xc1;

/// Fifteen bytes of payload, padded with zeros, and then a tag byte.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Short([u64; 2]);

impl PartialEq for Short {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.0[0] ^ other.0[0]) | (self.0[1] ^ other.0[1]) == 0
    }
}

impl Short {
    pub(crate) const CAPACITY: usize = 15;
    /// Marks a slot with no key: the stub of a long key of no length.
    pub(crate) const VACANT: Self = Self::new([0, 0], STUB);

    /// `payload` is little-endian and must leave its last byte zero.
    #[inline(always)]
    pub(crate) const fn new(payload: [u64; 2], tag: u8) -> Self {
        Self([payload[0], payload[1] | (tag as u64) << 56])
    }

    /// Packs text of up to `CAPACITY` bytes, tagged with MessagePack's marker for its length.
    #[inline(always)]
    pub(crate) fn text(bytes: &[u8]) -> Self {
        Self::pack(bytes, 0xa0 | bytes.len() as u8)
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

    /// Stands in for a long key: its hash, and where its bytes are kept.
    #[inline(always)]
    pub(crate) fn stub(hash: u32, bytes: Range<usize>) -> Self {
        let length = u32::try_from(bytes.len()).expect("a key is past the limit of 4 GiB");
        Self::new([u64::from(hash) << 32 | u64::from(length), bytes.start as u64], STUB)
    }

    /// What `stub` was given, if this is a stub.
    #[inline(always)]
    pub(crate) fn unstub(self) -> Option<(u32, Range<usize>)> {
        let [head, start] = self.payload();
        let start = start as usize;
        (self.tag() == STUB).then(|| ((head >> 32) as u32, start..start + head as u32 as usize))
    }

    #[inline(always)]
    fn tag(self) -> u8 {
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
