//! The queries' result rows, as lines of text and as parts of a digest.

use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::{Auction, Bid, Digest, Event, Person};

/// A row of a result. It displays as its fields in order, with tabs between them.
pub trait Row: fmt::Display {
    /// A hash of every field, which the Java peers repeat.
    fn fingerprint(&self) -> u64;

    /// Adds this row to a digest, whose `keys` and `total` then both count rows.
    #[inline]
    fn add_to(&self, digest: &mut Digest) {
        digest.add_count(self.fingerprint(), 1);
    }
}

/// A row of query 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SelectedBid {
    /// The bid's auction.
    pub auction: u64,
    /// The bid's price.
    pub price: u64,
}

/// A row of query 3.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalItem {
    /// The seller's name.
    pub name: CompactString,
    /// The seller's city.
    pub city: CompactString,
    /// The seller's state.
    pub state: CompactString,
    /// The auction's id.
    pub auction: u64,
}

/// A row of query 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CategoryPrice {
    /// The first time after the window.
    pub window_end: i64,
    /// The category.
    pub category: u64,
    /// The mean price of its sales in the window.
    pub average: u64,
}

/// A row of query 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HotItem {
    /// The first time after the window.
    pub window_end: i64,
    /// The auction's id.
    pub auction: u64,
    /// How many bids it had in the window.
    pub bids: u64,
}

/// A row of query 6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SellerPrice {
    /// The seller's id.
    pub seller: u64,
    /// The id of the auction that made the sale.
    pub auction: u64,
    /// The mean price of the seller's last sales.
    pub average: u64,
}

/// A row of query 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HighestBid {
    /// The first time after the window.
    pub window_end: i64,
    /// The window's highest bid.
    pub bid: Bid,
}

/// A row of query 8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewSeller {
    /// The seller's id.
    pub id: u64,
    /// The seller's name.
    pub name: CompactString,
    /// The auction's reserve.
    pub reserve: u64,
}

/// A value that can be folded into a fingerprint.
trait Field {
    fn fold_into(&self, hash: u64) -> u64;
}

impl Field for u64 {
    #[inline]
    fn fold_into(&self, hash: u64) -> u64 {
        (hash.rotate_left(23) ^ self).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl Field for i64 {
    #[inline]
    fn fold_into(&self, hash: u64) -> u64 {
        self.cast_unsigned().fold_into(hash)
    }
}

impl Field for CompactString {
    #[inline]
    fn fold_into(&self, hash: u64) -> u64 {
        // Java's `String.hashCode` for ASCII. No step waits long for the one before.
        let step = |code: u32, byte: u8| code.wrapping_mul(31).wrapping_add(byte.into());
        u64::from(self.bytes().fold(0, step)).fold_into(hash)
    }
}

/// Implements [`Row`] and `Display` from one list of fields.
macro_rules! rows {
    ($($row:ty: $first:ident $(, $($rest:ident).+)*;)*) => {$(
        impl Row for $row {
            #[inline]
            fn fingerprint(&self) -> u64 {
                let hash = self.$first.fold_into(0);
                $(let hash = self.$($rest).+.fold_into(hash);)*
                hash
            }
        }

        impl fmt::Display for $row {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}", self.$first)?;
                $(write!(f, "\t{}", self.$($rest).+)?;)*
                Ok(())
            }
        }
    )*};
}

rows! {
    Person: id, name, email_address, credit_card, city, state, date_time;
    Auction: id, item_name, description, initial_bid, reserve, date_time, expires, seller, category;
    Bid: auction, bidder, price, date_time;
    SelectedBid: auction, price;
    LocalItem: name, city, state, auction;
    CategoryPrice: window_end, category, average;
    HotItem: window_end, auction, bids;
    SellerPrice: seller, auction, average;
    HighestBid: window_end, bid.auction, bid.bidder, bid.price, bid.date_time;
    NewSeller: id, name, reserve;
}

impl Row for Event {
    #[inline]
    fn fingerprint(&self) -> u64 {
        match self {
            Self::Person(person) => person.fingerprint(),
            Self::Auction(auction) => auction.fingerprint(),
            Self::Bid(bid) => bid.fingerprint(),
        }
    }
}

/// The kind comes before the fields.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Person(person) => write!(f, "person\t{person}"),
            Self::Auction(auction) => write!(f, "auction\t{auction}"),
            Self::Bid(bid) => write!(f, "bid\t{bid}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_a_line_of_its_fields() {
        let bid = Bid { auction: 1, bidder: 2, price: 3, date_time: 4 };
        assert_eq!(Event::Bid(bid).to_string(), "bid\t1\t2\t3\t4");
        assert_eq!(HighestBid { window_end: 10, bid }.to_string(), "10\t1\t2\t3\t4");
    }

    #[test]
    fn every_field_and_its_place_show_in_the_fingerprint() {
        let of =
            |id, name: &str, reserve| NewSeller { id, name: name.into(), reserve }.fingerprint();
        for other in [of(3, "ab", 2), of(1, "ba", 2), of(1, "ab", 3), of(2, "ab", 1)] {
            assert_ne!(other, of(1, "ab", 2));
        }
    }
}
