//! The Nexmark queries as Renoir jobs.

mod sales;
mod stage;

use std::{cmp::Reverse, iter};

use hashbrown::HashMap;
use koel_nexmark::{
    Bid, CategoryPrice, CompactString, Digest, Event, HighestBid, HotItem, LocalItem, MAX_DISORDER,
    Mean, NewSeller, Query, RecentPrices, Row, SLIDE, SellerPrice, Share, WINDOW,
};
use koel_peers::route;
use renoir::{
    Stream,
    operator::{Data, ExchangeData, Operator},
    prelude::*,
};
use serde::{Deserialize, Serialize};

use self::{
    sales::{Sale, sales},
    stage::{Stage, through, windows},
};

/// Every watermark is a multiple of this, which divides every window.
const STEP: i64 = 1000;
/// Tuples in an exchange's message. A quarter as many, or four times as many, were slower.
const BATCH: usize = 4096;
/// About how many auctions get bids in one slide.
const AUCTIONS_PER_SLIDE: usize = 3200;

/// Adds `query` over the first `events` events to the job.
pub fn add(job: &StreamContext, query: Query, events: u64) {
    let events = Events { job, count: events };
    match query {
        Query::PassThrough => sink(events.source(Some)),
        Query::Currency => sink(events.source(|it| it.into_bid()).map(Bid::in_euros)),
        Query::Selection => sink(events.source(|it| it.into_bid()).filter_map(Bid::selected)),
        Query::LocalItems => local_items(events),
        Query::CategoryPrices => category_prices(sales(events)),
        Query::HotItems => hot_items(events.source(|it| Some(it.into_bid()?.auction))),
        Query::SellerPrices => seller_prices(sales(events)),
        Query::HighestBids => highest_bids(events.source(|it| it.into_bid())),
        Query::NewSellers => new_sellers(events),
    }
}

/// The input of a job.
struct Events<'a> {
    job: &'a StreamContext,
    count: u64,
}

impl Events<'_> {
    /// What `cut` keeps of the events, with timestamps and watermarks. It runs inside the source,
    /// because Renoir's operators would copy each whole event several times. A closure for
    /// each query lets the compiler inline the source into it.
    fn source<T: Data, F>(self, cut: F) -> Stream<impl Operator<Out = T> + use<T, F>>
    where
        F: Fn(Event) -> Option<T> + Copy + Send + 'static,
    {
        let (count, mut next) = (self.count, 0);
        let share = move |index, sources| {
            let mut events = Share::new(count, index as usize, sources as usize);
            iter::from_fn(move || {
                loop {
                    let event = events.next()?;
                    let time = event.date_time();
                    if let Some(kept) = cut(event) {
                        return Some((time, kept));
                    }
                }
            })
        };
        let watermark = move |_: &_, time: &i64| {
            (time - MAX_DISORDER >= next).then(|| {
                next = ((time - MAX_DISORDER) / STEP + 1) * STEP;
                next - STEP
            })
        };
        self.job
            .stream_par_iter(share)
            .add_timestamps(|(time, _)| *time, watermark)
            .map(|(_, kept)| kept)
    }
}

/// A side of a join of people with their auctions, cut down to what the query needs.
#[derive(Clone, Serialize, Deserialize)]
enum Side<P> {
    Person(P),
    Auction(u64),
}

/// A symmetric hash join. Renoir's own joins refuse tuples with timestamps.
fn local_items(events: Events) {
    let sides = events.source(|event| match event {
        Event::Person(it) => {
            it.is_local().then(|| (it.id, Side::Person([it.name, it.city, it.state])))
        }
        Event::Auction(it) => it.is_wanted().then(|| (it.seller, Side::Auction(it.id))),
        Event::Bid(_) => None,
    });
    let item =
        |[name, city, state]: [CompactString; 3], auction| LocalItem { name, city, state, auction };
    let (mut people, mut waiting) = (HashMap::new(), HashMap::<u64, Vec<u64>>::new());
    sink(exchange(sides, |(seller, _)| route(seller)).rich_flat_map(move |(seller, side)| {
        let (now, earlier) = match side {
            Side::Person(person) => {
                let auctions = waiting.remove(&seller).into_iter().flatten();
                let items = auctions.map(|auction| item(person.clone(), auction)).collect();
                people.insert(seller, person);
                (None, items)
            }
            Side::Auction(auction) => {
                let person = people.get(&seller).cloned();
                if person.is_none() {
                    waiting.entry(seller).or_default().push(auction);
                }
                (person.map(|person| item(person, auction)), Vec::new())
            }
        };
        earlier.into_iter().chain(now)
    }));
}

fn category_prices(sales: Stream<impl Operator<Out = Sale> + 'static>) {
    type Means = HashMap<u64, Mean>;
    let panes = windows::<SLIDE, SLIDE, _, Means>(sales, |means, sale| {
        means.entry(sale.category).or_default().add(sale.price);
    });
    let parts = gather(panes.flat_map(|(_, means)| means));
    let whole = windows::<WINDOW, SLIDE, _, Means>(parts, |means, (category, part)| {
        means.entry(category).or_default().merge(part);
    });
    sink(whole.flat_map(|(window_end, means)| {
        let row = move |(category, mean): (u64, Mean)| CategoryPrice {
            window_end,
            category,
            average: mean.get(),
        };
        means.into_iter().map(row)
    }));
}

/// Takes the auction of each bid.
fn hot_items(bids: Stream<impl Operator<Out = u64> + 'static>) {
    type Counts = HashMap<u64, u64>;
    let panes = windows::<SLIDE, SLIDE, _, Counts>(bids, |counts, auction| {
        if counts.is_empty() {
            counts.reserve(AUCTIONS_PER_SLIDE);
        }
        *counts.entry(auction).or_default() += 1;
    });
    let parts = gather(panes.map(|(_, counts)| Vec::from_iter(counts)));
    let whole = windows::<WINDOW, SLIDE, _, Counts>(parts, |counts, part| {
        if counts.is_empty() {
            counts.reserve(2 * AUCTIONS_PER_SLIDE);
        }
        for (auction, bids) in part {
            *counts.entry(auction).or_default() += bids;
        }
    });
    sink(whole.filter_map(|(window_end, counts)| {
        let hottest = counts.into_iter().max_by_key(|&(auction, bids)| (bids, Reverse(auction)));
        hottest.map(|(auction, bids)| HotItem { window_end, auction, bids })
    }));
}

fn seller_prices(sales: Stream<impl Operator<Out = Sale> + 'static>) {
    let sales = exchange(sales, |sale| route(sale.seller));
    let mut sellers = HashMap::<u64, RecentPrices>::new();
    sink(windows::<STEP, STEP, _, _>(sales, Vec::push).rich_flat_map(move |(_, mut sales)| {
        sales.sort_unstable();
        let row = |Sale { seller, auction, price, .. }| {
            let average = sellers.entry(seller).or_default().add(price);
            SellerPrice { seller, auction, average }
        };
        sales.into_iter().map(row).collect::<Vec<_>>()
    }));
}

fn highest_bids(bids: Stream<impl Operator<Out = Bid> + 'static>) {
    let keep = |highest: &mut Option<Bid>, bid: Bid| {
        if highest.is_none_or(|highest| bid.rank() > highest.rank()) {
            *highest = Some(bid);
        }
    };
    let parts = gather(windows::<WINDOW, WINDOW, _, _>(bids, keep).filter_map(|(_, bid)| bid));
    let whole = windows::<WINDOW, WINDOW, _, _>(parts, keep);
    sink(whole.filter_map(|(window_end, bid)| Some(HighestBid { window_end, bid: bid? })));
}

fn new_sellers(events: Events) {
    type Window = (HashMap<u64, CompactString>, Vec<(u64, u64)>);
    let sides = events.source(|event| match event {
        Event::Person(person) => Some((person.id, Side::Person(person.name))),
        Event::Auction(auction) => Some((auction.seller, Side::Auction(auction.reserve))),
        Event::Bid(_) => None,
    });
    let sides = exchange(sides, |(seller, _)| route(seller));
    let whole =
        windows::<WINDOW, WINDOW, _, Window>(sides, |(names, auctions), (id, side)| match side {
            Side::Person(name) => drop(names.insert(id, name)),
            Side::Auction(reserve) => auctions.push((id, reserve)),
        });
    sink(whole.flat_map(|(_, (names, auctions))| {
        let row =
            move |(id, reserve)| Some(NewSeller { id, name: names.get(&id)?.clone(), reserve });
        auctions.into_iter().filter_map(row)
    }));
}

/// Sends each tuple to the instance that its hash picks, in large batches.
fn exchange<T: ExchangeData>(
    stream: Stream<impl Operator<Out = T> + 'static>,
    hash: impl Fn(&T) -> u64 + Clone + Send + 'static,
) -> Stream<impl Operator<Out = T>> {
    stream.batch_mode(BatchMode::fixed(BATCH)).repartition_by(Replication::Unlimited, hash)
}

/// Sends partial results to one instance. They are too few to fill a large batch in good time.
fn gather<T: ExchangeData>(
    stream: Stream<impl Operator<Out = T> + 'static>,
) -> Stream<impl Operator<Out = T>> {
    stream.batch_mode(BatchMode::fixed(64)).replication(Replication::One)
}

/// Prints the digest of each instance's rows.
fn sink(rows: Stream<impl Operator<Out: Row + Data> + 'static>) {
    through(rows, Digest::default()).for_each(|digest| println!("{digest}"));
}

impl<R: Row> Stage<R> for Digest {
    type Out = Self;

    #[inline]
    fn take(&mut self, row: R, _: i64) {
        row.add_to(self);
    }

    fn close(&mut self, watermark: i64, mut emit: impl FnMut(Self, i64)) {
        if watermark == i64::MAX {
            emit(*self, watermark);
        }
    }
}
