//! What each query computes.

use std::{fmt, str::FromStr};

#[cfg(doc)]
use crate::{
    Bid, CategoryPrice, Event, HighestBid, HotItem, LocalItem, NewSeller, SelectedBid, SellerPrice,
};

/// The length of every window.
pub const WINDOW: i64 = 10_000;
/// The time between the starts of sliding windows.
pub const SLIDE: i64 = 5_000;
/// How many of a seller's sales query 6 averages.
pub const RECENT_SALES: usize = 10;

/// A query. It prints and parses as its number.
///
/// Each has one right set of rows, whatever the order of arrival and the parallelism:
///
/// - A window is [`WINDOW`] long, holds its start and not its end, and is named by its end.
///   Tumbling windows start at the multiples of [`WINDOW`], and sliding ones at those of
///   [`SLIDE`]. A window that holds nothing gives no row.
/// - An auction *accepts* a bid for it whose time is in `date_time..expires` and whose price is at
///   least the reserve. If it accepts any, it makes a *sale* at the highest of their prices. The
///   sale's time is `expires`.
/// - Division rounds down.
/// - At the end of the input every auction and every window closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    /// 0: every [`Event`], unchanged.
    PassThrough,
    /// 1: every [`Bid`], with its price multiplied by 89 and divided by 100.
    Currency,
    /// 2: a [`SelectedBid`] for every bid whose auction's id is a multiple of 123.
    Selection,
    /// 3: a [`LocalItem`] for every auction in category 10 whose seller is in `OR`, `ID` or `CA`,
    /// however long before or after the auction the seller registers.
    LocalItems,
    /// 4: a [`CategoryPrice`] for each sliding window and category, with the mean price of its
    /// sales.
    CategoryPrices,
    /// 5: a [`HotItem`] for each sliding window, naming the auction with the most bids in it,
    /// accepted or not. A tie goes to the lowest id.
    HotItems,
    /// 6: a [`SellerPrice`] for every sale, with the mean price of the seller's last
    /// [`RECENT_SALES`] sales up to and including it, or of as many as there are. Sales are in
    /// order of time, then of the auction's id.
    SellerPrices,
    /// 7: a [`HighestBid`] for each tumbling window, accepted or not. A tie goes to the earliest
    /// bid, then to the lowest auction id, then to the lowest bidder id.
    HighestBids,
    /// 8: a [`NewSeller`] for every auction that opens in the tumbling window in which its seller
    /// registers.
    NewSellers,
}

impl Query {
    /// Every query, in order of number.
    pub const ALL: [Self; 9] = [
        Self::PassThrough,
        Self::Currency,
        Self::Selection,
        Self::LocalItems,
        Self::CategoryPrices,
        Self::HotItems,
        Self::SellerPrices,
        Self::HighestBids,
        Self::NewSellers,
    ];
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", *self as u8)
    }
}

impl TryFrom<u8> for Query {
    type Error = String;

    fn try_from(number: u8) -> Result<Self, String> {
        number.to_string().parse()
    }
}

impl FromStr for Query {
    type Err = String;

    fn from_str(number: &str) -> Result<Self, String> {
        let query = number.parse().ok().and_then(|number: usize| Self::ALL.get(number));
        query.copied().ok_or_else(|| format!("there is no query `{number}`: they are 0 to 8"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_known_by_its_number() {
        for (number, query) in Query::ALL.into_iter().enumerate() {
            assert_eq!(query.to_string(), number.to_string());
            assert_eq!(number.to_string().parse(), Ok(query));
            assert_eq!(Query::try_from(number as u8), Ok(query));
        }
        for text in ["9", "-1", "q1", ""] {
            assert!(text.parse::<Query>().is_err(), "{text}");
        }
    }
}
