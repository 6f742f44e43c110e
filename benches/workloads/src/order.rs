//! The struct tuples of the `orders` work: how they are made and what is kept of them.

use std::{fmt, ops::Range};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::random::{below, splitmix64};

/// One tuple. Its key is `customer`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The key.
    pub customer: u64,
    /// The order's place in the whole stream.
    pub id: u64,
    /// Milliseconds since the Unix epoch.
    pub time: i64,
    /// From 1 to 1,024.
    pub amount: u32,
    /// One of 64 names of 4 to 22 bytes.
    pub product: CompactString,
}

/// A stream of orders, each a pure function of its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Orders {
    /// How many orders all sources make together.
    pub tuples: u64,
    /// Customers fall in `0..keys`. At least one.
    pub keys: u32,
    /// How orders fall among the customers.
    pub spread: Spread,
}

/// How tuples fall among keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// Every key is as likely as any other.
    Even,
    /// An even key shifted right by a uniform `0..log2(keys)` bits: close to Zipf's law.
    Skewed,
}

/// The state kept for each customer. It does not depend on the order of arrival.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// How many orders were added.
    pub count: u64,
    /// The sum of their amounts.
    pub amount: u64,
    /// A wrapping sum over the other four fields, so that no engine can drop one.
    pub trace: u64,
}

impl Orders {
    /// The ids that source `index` of `sources` makes. The shares tile `0..tuples`.
    pub fn share(&self, index: usize, sources: usize) -> Range<u64> {
        let edge = |i: usize| (u128::from(self.tuples) * i as u128 / sources as u128) as u64;
        edge(index)..edge(index + 1)
    }

    /// Makes the order with this id.
    #[inline]
    pub fn order(&self, id: u64) -> Order {
        let bits = splitmix64(id);
        let shift = match self.spread {
            Spread::Even => 0,
            Spread::Skewed => (((bits >> 16) & 0xffff) * u64::from((self.keys | 1).ilog2())) >> 16,
        };
        Order {
            customer: below(self.keys, bits) >> shift,
            id,
            time: FIRST_TIME + (id >> 4) as i64,
            amount: ((bits >> 6) & 1023) as u32 + 1,
            product: PRODUCTS[(bits & 63) as usize].clone(),
        }
    }
}

impl Totals {
    /// Adds one order.
    #[inline]
    pub fn add(&mut self, order: &Order) {
        let name = order.product.as_bytes();
        let last = name.last().copied().unwrap_or_default();
        let product = (name.len() as u64) << 8 | u64::from(last);
        let fields = (order.id ^ order.time as u64).wrapping_add(order.customer ^ product);
        self.count += 1;
        self.amount += u64::from(order.amount);
        self.trace = self.trace.wrapping_add(fields);
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Even => "even",
            Self::Skewed => "skewed",
        })
    }
}

const FIRST_TIME: i64 = 1_700_000_000_000;

/// Builds every pairing of a prefix with a noun, prefix first.
macro_rules! products {
    ($($prefix:literal),*) => {
        [$(
            CompactString::const_new(concat!($prefix, "lamp")),
            CompactString::const_new(concat!($prefix, "chair")),
            CompactString::const_new(concat!($prefix, "kettle")),
            CompactString::const_new(concat!($prefix, "blanket")),
            CompactString::const_new(concat!($prefix, "umbrella")),
            CompactString::const_new(concat!($prefix, "telescope")),
            CompactString::const_new(concat!($prefix, "typewriter")),
            CompactString::const_new(concat!($prefix, "wheelbarrow")),
        )*]
    };
}

static PRODUCTS: [CompactString; 64] =
    products!("", "red ", "blue ", "green ", "wooden ", "folding ", "polished ", "ornamental ");

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn orders(spread: Spread) -> Orders {
        Orders { tuples: 200_000, keys: 1000, spread }
    }

    fn counts(orders: Orders) -> Vec<u64> {
        let mut counts = vec![0; orders.keys as usize];
        for id in 0..orders.tuples {
            counts[orders.order(id).customer as usize] += 1;
        }
        counts
    }

    #[test]
    fn products_are_distinct_and_4_to_22_bytes() {
        assert_eq!(PRODUCTS.iter().collect::<BTreeSet<_>>().len(), 64);
        let lengths = || PRODUCTS.iter().map(CompactString::len);
        assert_eq!((lengths().min(), lengths().max()), (Some(4), Some(22)));
    }

    #[test]
    fn shares_tile_the_stream() {
        let orders = orders(Spread::Even);
        let ids = (0..7).flat_map(|index| orders.share(index, 7));
        assert!(ids.eq(0..orders.tuples));
    }

    #[test]
    fn even_keys_are_even() {
        let counts = counts(orders(Spread::Even));
        assert!(counts.iter().all(|count| (130..270).contains(count)));
    }

    #[test]
    fn skewed_keys_give_each_octave_a_like_share() {
        let counts = counts(orders(Spread::Skewed));
        for low in [4, 8, 16, 32, 64] {
            let octave: u64 = counts[low..2 * low].iter().sum();
            assert!((18_000..25_000).contains(&octave), "{low}: {octave}");
        }
    }

    #[test]
    fn totals_depend_on_every_field() {
        let totals = |change: fn(&mut Order)| {
            let mut order = orders(Spread::Even).order(5);
            change(&mut order);
            let mut totals = Totals::default();
            totals.add(&order);
            totals
        };
        let changes: [fn(&mut Order); 5] = [
            |order| order.customer += 1,
            |order| order.id += 1,
            |order| order.time += 1,
            |order| order.amount += 1,
            |order| order.product.push('s'),
        ];
        for change in changes {
            assert_ne!(totals(change), totals(|_| ()));
        }
    }
}
