//! A short summary of final keyed state, the same however the keys were partitioned.

use std::{fmt, iter::Sum, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Totals, splitmix64};

/// A summary of per-key results. Add each key once, with its final value.
///
/// It prints as `digest KEYS TOTAL CHECKSUM`. The digests of disjoint sets of keys sum to
/// the digest of their union; a key split between two instances gives another sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// How many keys were added.
    pub keys: u64,
    /// The sum of their tuple counts.
    pub total: u64,
    /// A wrapping sum of a hash of each key with its value.
    pub checksum: u64,
}

impl Digest {
    /// Adds a word and its final count.
    #[inline]
    pub fn add_word(&mut self, word: &str, count: u64) {
        self.add_count(fnv1a(word), count);
    }

    /// Adds a numeric key and its final count.
    #[inline]
    pub fn add_count(&mut self, key: u64, count: u64) {
        self.keys += 1;
        self.total += count;
        let hash = splitmix64(splitmix64(key) ^ count);
        self.checksum = self.checksum.wrapping_add(hash);
    }

    /// Adds a customer and its final totals.
    #[inline]
    pub fn add_totals(&mut self, customer: u64, totals: &Totals) {
        let key = splitmix64(splitmix64(customer) ^ totals.amount) ^ totals.trace;
        self.add_count(key, totals.count);
    }

    /// Adds the digest of other keys.
    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.keys += other.keys;
        self.total += other.total;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

#[inline]
fn fnv1a(word: &str) -> u64 {
    word.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

impl Sum for Digest {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut whole = Self::default();
        parts.for_each(|part| whole.merge(part));
        whole
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "digest {} {} {}", self.keys, self.total, self.checksum)
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let malformed = || format!("`{line}` is not a digest");
        let number = |text: &str| text.parse().map_err(|_| malformed());
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["digest", keys, total, checksum] => {
                Ok(Self { keys: number(keys)?, total: number(total)?, checksum: number(checksum)? })
            }
            _ => Err(malformed()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(counts: &[(&str, u64)]) -> Digest {
        let mut digest = Digest::default();
        for &(word, count) in counts {
            digest.add_word(word, count);
        }
        digest
    }

    #[test]
    fn order_and_partitioning_do_not_matter() {
        let parts = [digest(&[("c", 3)]), digest(&[("b", 2), ("a", 1)])];
        let whole = digest(&[("a", 1), ("b", 2), ("c", 3)]);
        assert_eq!(parts.into_iter().sum::<Digest>(), whole);
    }

    #[test]
    fn swapped_counts_and_changed_keys_show() {
        let right = digest(&[("a", 1), ("b", 2)]);
        assert_ne!(digest(&[("a", 2), ("b", 1)]), right);
        assert_ne!(digest(&[("a", 1), ("c", 2)]), right);
    }

    #[test]
    fn every_part_of_the_totals_shows() {
        let of = |customer, count, amount, trace| {
            let mut digest = Digest::default();
            let totals = Totals { count, amount, trace };
            digest.add_totals(customer, &totals);
            digest.checksum
        };
        for other in [of(2, 1, 1, 1), of(1, 2, 1, 1), of(1, 1, 2, 1), of(1, 1, 1, 2)] {
            assert_ne!(other, of(1, 1, 1, 1));
        }
    }

    #[test]
    fn the_line_round_trips() {
        let digest = digest(&[("é", 7)]);
        assert_eq!(digest.to_string().parse(), Ok(digest));
        assert!("digest 1 2".parse::<Digest>().is_err());
        assert!("digest 1 2 x".parse::<Digest>().is_err());
    }
}
