//! The three kinds of event.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

/// Something that happens at the auction site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// A person registers.
    Person(Person),
    /// An auction opens.
    Auction(Auction),
    /// A bid is made.
    Bid(Bid),
}

/// Someone who may sell and bid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    /// Unique among people.
    pub id: u64,
    /// A first and a last name.
    pub name: CompactString,
    /// An email address.
    pub email_address: CompactString,
    /// Four groups of four digits.
    pub credit_card: CompactString,
    /// A city in the United States.
    pub city: CompactString,
    /// A state, as two capitals.
    pub state: CompactString,
    /// When the person registered.
    pub date_time: i64,
}

/// An item on sale.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Auction {
    /// Unique among auctions.
    pub id: u64,
    /// What is on sale.
    pub item_name: CompactString,
    /// The state it is in.
    pub description: CompactString,
    /// The price that the seller suggests.
    pub initial_bid: u64,
    /// The lowest price that the seller accepts.
    pub reserve: u64,
    /// When the auction opens.
    pub date_time: i64,
    /// When it closes, which is after it opens.
    pub expires: i64,
    /// The id of a person, who may register later or never.
    pub seller: u64,
    /// From 10 to 14.
    pub category: u64,
}

/// An offer for an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bid {
    /// The id of an auction, which may have closed, or may open later or never.
    pub auction: u64,
    /// The id of a person.
    pub bidder: u64,
    /// The price offered.
    pub price: u64,
    /// When the bid was made.
    pub date_time: i64,
}

impl Event {
    /// The event's time.
    #[inline]
    pub fn date_time(&self) -> i64 {
        match self {
            Self::Person(person) => person.date_time,
            Self::Auction(auction) => auction.date_time,
            Self::Bid(bid) => bid.date_time,
        }
    }

    /// The person, if this is one.
    #[inline]
    pub fn into_person(self) -> Option<Person> {
        if let Self::Person(person) = self { Some(person) } else { None }
    }

    /// The auction, if this is one.
    #[inline]
    pub fn into_auction(self) -> Option<Auction> {
        if let Self::Auction(auction) = self { Some(auction) } else { None }
    }

    /// The bid, if this is one.
    #[inline]
    pub fn into_bid(self) -> Option<Bid> {
        // Dropping the event as a whole would force every bid into memory.
        match self {
            Self::Person(person) => drop(person),
            Self::Auction(auction) => drop(auction),
            Self::Bid(bid) => return Some(bid),
        }
        None
    }
}
