//! The join of auctions with their bids that queries 4 and 6 start from.

use hashbrown::HashMap;
use koel_nexmark::{Auction, Event};
use koel_peers::route;
use renoir::{Stream, operator::Operator};
use serde::{Deserialize, Serialize};

use super::{
    Events, STEP, exchange,
    stage::{Slices, Stage, through},
};

/// An auction that accepted a bid. Ordered as query 6 asks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sale {
    pub time: i64,
    pub auction: u64,
    pub seller: u64,
    pub category: u64,
    pub price: u64,
}

/// Every sale, at its time.
pub fn sales(events: Events) -> Stream<impl Operator<Out = Sale> + use<>> {
    let trades = events.source(|event| match event {
        Event::Person(_) => None,
        Event::Auction(Auction { id, seller, category, reserve, expires, .. }) => {
            Some((id, Trade::Opening(Terms { seller, category, reserve, expires })))
        }
        Event::Bid(bid) => Some((bid.auction, Trade::Bid { price: bid.price })),
    });
    through(exchange(trades, |(auction, _)| route(auction)), Auctions::default())
}

/// What the join needs of an event, beside its auction and its timestamp.
#[derive(Clone, Serialize, Deserialize)]
enum Trade {
    Opening(Terms),
    Bid { price: u64 },
}

#[derive(Clone, Serialize, Deserialize)]
struct Terms {
    seller: u64,
    category: u64,
    reserve: u64,
    expires: i64,
}

#[derive(Clone, Default)]
struct Auctions {
    open: HashMap<u64, Open>,
    due: Slices<Due, STEP>,
}

#[derive(Clone)]
struct Open {
    terms: Terms,
    since: i64,
    /// The highest accepted price, or zero.
    best: u64,
}

/// What is settled when a slice closes.
#[derive(Clone, Default)]
struct Due {
    /// The auction, price and time of bids that came before their auction, if it is to come.
    bids: Vec<(u64, u64, i64)>,
    closing: Vec<u64>,
}

impl Open {
    #[inline]
    fn bid(&mut self, price: u64, time: i64) {
        let accepted =
            (self.since <= time) & (time < self.terms.expires) & (price >= self.terms.reserve);
        self.best = self.best.max(price * u64::from(accepted));
    }
}

impl Stage<(u64, Trade)> for Auctions {
    type Out = Sale;

    #[inline]
    fn take(&mut self, (auction, trade): (u64, Trade), time: i64) {
        match trade {
            Trade::Opening(terms) => {
                self.due.at(terms.expires).closing.push(auction);
                self.open.insert(auction, Open { terms, since: time, best: 0 });
            }
            Trade::Bid { price } => match self.open.get_mut(&auction) {
                Some(open) => open.bid(price, time),
                None => self.due.at(time).bids.push((auction, price, time)),
            },
        }
    }

    fn close(&mut self, watermark: i64, mut emit: impl FnMut(Sale, i64)) {
        while let Some((_, due)) = self.due.pop(watermark) {
            for (auction, price, time) in due.bids {
                if let Some(open) = self.open.get_mut(&auction) {
                    open.bid(price, time);
                }
            }
            for auction in due.closing {
                if let Some(Open { terms, best: price @ 1.., .. }) = self.open.remove(&auction) {
                    let Terms { seller, category, expires: time, .. } = terms;
                    emit(Sale { time, auction, seller, category, price }, time);
                }
            }
        }
    }
}
