//! The one source of pseudo-random bits, simple enough to repeat exactly in Java.

/// The output of the SplitMix64 generator whose state is `state`.
#[inline]
pub fn splitmix64(state: u64) -> u64 {
    let mut bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Maps the high half of `bits` evenly onto `0..bound`, without a division.
#[inline]
pub(crate) fn below(bound: u32, bits: u64) -> u64 {
    ((bits >> 32) * u64::from(bound)) >> 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_generator() {
        assert_eq!(splitmix64(0), 0xe220_a839_7b1d_cdaf);
        assert_eq!(splitmix64(1_234_567), 6_457_827_717_110_365_317);
    }

    #[test]
    fn below_reaches_both_ends() {
        assert_eq!(below(1000, 0), 0);
        assert_eq!(below(1000, u64::MAX), 999);
    }
}
