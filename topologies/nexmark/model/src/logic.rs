//! The steps of the queries that are the same in every engine.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{Auction, Bid, Person, RECENT_SALES, SelectedBid};

impl Bid {
    /// The row of query 1.
    #[inline]
    pub fn in_euros(self) -> Self {
        Self { price: self.price * 89 / 100, ..self }
    }

    /// The row of query 2, if there is one.
    #[inline]
    pub fn selected(self) -> Option<SelectedBid> {
        let Self { auction, price, .. } = self;
        auction.is_multiple_of(123).then_some(SelectedBid { auction, price })
    }

    /// The bid that query 7 prefers has the greater rank.
    #[inline]
    pub fn rank(&self) -> impl Ord + use<> {
        (self.price, Reverse((self.date_time, self.auction, self.bidder)))
    }
}

impl Person {
    /// Whether query 3 suggests this person's items.
    #[inline]
    pub fn is_local(&self) -> bool {
        matches!(self.state.as_str(), "OR" | "ID" | "CA")
    }
}

impl Auction {
    /// Whether this is in the category that query 3 suggests.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.category == 10
    }

    /// Whether a bid for this auction can win it.
    #[inline]
    pub fn accepts(&self, bid: &Bid) -> bool {
        (self.date_time..self.expires).contains(&bid.date_time) && bid.price >= self.reserve
    }
}

/// The mean of some prices, for query 4.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mean {
    sum: u64,
    count: u64,
}

impl Mean {
    /// Adds a price.
    #[inline]
    pub fn add(&mut self, price: u64) {
        self.merge(Self { sum: price, count: 1 });
    }

    /// Adds the prices of another mean.
    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.sum += other.sum;
        self.count += other.count;
    }

    /// The mean, rounded down, or zero if there are no prices.
    #[inline]
    pub fn get(self) -> u64 {
        self.sum.checked_div(self.count).unwrap_or(0)
    }
}

/// The prices of a seller's last sales, for query 6.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecentPrices {
    prices: [u64; RECENT_SALES],
    sales: usize,
}

impl RecentPrices {
    /// Adds the next sale's price, and returns the mean of the last [`RECENT_SALES`].
    #[inline]
    pub fn add(&mut self, price: u64) -> u64 {
        self.prices[self.sales % RECENT_SALES] = price;
        self.sales += 1;
        self.prices.iter().sum::<u64>() / self.sales.min(RECENT_SALES) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn means_merge_and_round_down() {
        let (mut left, mut right) = (Mean::default(), Mean::default());
        assert_eq!(left.get(), 0);
        left.add(1);
        right.add(3);
        right.add(7);
        left.merge(right);
        assert_eq!(left.get(), 3);
    }

    #[test]
    fn the_eleventh_price_replaces_the_first() {
        let mut recent = RecentPrices::default();
        let means: Vec<u64> = (1..=12).map(|sale| recent.add(sale * 10)).collect();
        assert_eq!(means, [10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 65, 75]);
    }
}
