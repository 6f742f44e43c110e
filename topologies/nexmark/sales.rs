//! Closes auctions with timers, and the two queries that average what they sold for.

use std::time::Duration;

use koel::{At, KeyedBolt, List, Output, Result, Sliding, Stream, Timer, Timers, Timestamp, Value};
use koel_nexmark::{Auction, CategoryPrice, Event, Mean, RecentPrices, SLIDE, SellerPrice, WINDOW};
use serde::{Deserialize, Serialize};

use crate::{Job, millis};

/// Query 4.
pub fn category_prices(job: &Job) -> Stream<CategoryPrice> {
    let mean = |sale: &At<Sale>| {
        let mut mean = Mean::default();
        mean.add(sale.value.price);
        mean
    };
    sales(job)
        .group_by(|sale| &sale.value.category)
        .window(Sliding::of(millis(WINDOW), millis(SLIDE)))
        .aggregate("average", mean, |mean, other| mean.merge(*other))
        .map("row", |it| CategoryPrice {
            window_end: it.window.end.as_millis(),
            category: it.key,
            average: it.value.get(),
        })
}

/// Query 6.
pub fn seller_prices(job: &Job) -> Stream<SellerPrice> {
    sales(job).group_by(|sale| &sale.value.seller).apply("average", Averages)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sale {
    auction: u64,
    seller: u64,
    category: u64,
    price: u64,
}

/// What closing needs of an auction or a bid.
#[derive(Clone, Serialize, Deserialize)]
enum Trade {
    Opening(Terms),
    Bid(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Terms {
    seller: u64,
    category: u64,
    reserve: u64,
    expires: Timestamp,
}

fn sales(job: &Job) -> Stream<At<Sale>> {
    let trades = job.timed(|event| match event {
        Event::Person(_) => None,
        Event::Auction(Auction { id, seller, category, reserve, expires, .. }) => {
            let expires = Timestamp::from_millis(expires);
            Some((id, Trade::Opening(Terms { seller, category, reserve, expires })))
        }
        Event::Bid(bid) => Some((bid.auction, Trade::Bid(bid.price))),
    });
    trades.group_by(|trade| &trade.value.0).apply("close", Close)
}

#[derive(Clone, Serialize, Deserialize)]
struct Open {
    terms: At<Terms>,
    /// The highest accepted price, or zero.
    best: u64,
}

impl Open {
    #[inline]
    fn bid(&mut self, time: Timestamp, price: u64) {
        let At { time: opened, value: Terms { reserve, expires, .. } } = self.terms;
        let is_accepted = (opened <= time) & (time < expires) & (price >= reserve);
        self.best = self.best.max(price * u64::from(is_accepted));
    }
}

/// Emits each auction's sale when it expires.
#[derive(Clone)]
struct Close;

impl KeyedBolt for Close {
    type Input = At<(u64, Trade)>;
    type Key = u64;
    /// The list has the bids that came while the auction was not known.
    type State = (Value<Open>, List<At<u64>>, Timers);
    type Outputs = Output<At<Sale>>;

    #[inline(always)]
    fn execute(
        &mut self,
        trade: &Self::Input,
        (open, early, timers): &mut Self::State,
        _: &mut Self::Outputs,
    ) -> Result<()> {
        let time = trade.time;
        match (&trade.value.1, open.get_mut()) {
            (&Trade::Bid(price), Some(open)) => open.bid(time, price),
            (&Trade::Bid(price), None) => {
                // If its auction comes, that is before the watermark has passed the last of them.
                let set = timers.next_event().unwrap_or(time);
                timers.reset(Timer::Event(set.max(time + millis(1))));
                early.push(At { time, value: price });
            }
            (&Trade::Opening(terms), _) => {
                let open =
                    open.or_insert_with(|| Open { terms: At { time, value: terms }, best: 0 });
                early.take().into_iter().for_each(|bid| open.bid(bid.time, bid.value));
                timers.reset(Timer::Event(terms.expires));
            }
        }
        Ok(())
    }

    fn timer(
        &mut self,
        &auction: &u64,
        _: Timer,
        (open, early, _): &mut Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        early.take();
        if let Some(Open { terms, best: price @ 1.. }) = open.take() {
            let Terms { seller, category, expires: time, .. } = terms.value;
            out.emit_owned(At { time, value: Sale { auction, seller, category, price } });
        }
        Ok(())
    }
}

/// Takes each seller's sales in order of time and auction.
#[derive(Clone)]
struct Averages;

impl KeyedBolt for Averages {
    type Input = At<Sale>;
    type Key = u64;
    type State = (Value<Box<RecentPrices>>, List<At<Sale>>, Timers);
    type Outputs = Output<SellerPrice>;

    fn execute(
        &mut self,
        sale: &At<Sale>,
        (_, waiting, timers): &mut Self::State,
        _: &mut Self::Outputs,
    ) -> Result<()> {
        waiting.push(*sale);
        if timers.next_event().is_none_or(|next| next > sale.time) {
            timers.reset(just_after(sale));
        }
        Ok(())
    }

    fn timer(
        &mut self,
        &seller: &u64,
        _: Timer,
        (recent, waiting, timers): &mut Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        let mut sales = waiting.take();
        sales.sort_unstable();
        let due = sales.partition_point(|sale| sale.time < timers.watermark());
        for At { value: Sale { auction, price, .. }, .. } in sales.drain(..due) {
            let average = recent.or_default().add(price);
            out.emit_owned(SellerPrice { seller, auction, average });
        }
        sales.first().inspect(|next| timers.reset(just_after(next)));
        sales.into_iter().for_each(|sale| waiting.push(sale));
        Ok(())
    }
}

fn just_after(sale: &At<Sale>) -> Timer {
    Timer::Event(sale.time + Duration::from_micros(1))
}
