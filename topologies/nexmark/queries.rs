//! The queries that join people with auctions, and those that rank bids.

use koel::{At, List, Output, Sliding, Stream, Tumbling, Value};
use koel_nexmark::{
    Bid, CompactString, Event, HighestBid, HotItem, LocalItem, NewSeller, SLIDE, WINDOW,
};
use serde::{Deserialize, Serialize};

use crate::{Job, millis};

/// What a query needs of a person or of an auction.
#[derive(Clone, Serialize, Deserialize)]
enum Side<P> {
    Person(P),
    Auction(u64),
}

type Home = [CompactString; 3];

/// Query 3. A join with no end in time is a keyed bolt.
pub fn local_items(job: &Job) -> Stream<LocalItem> {
    let sides = job.events(|event| match event {
        Event::Person(it) => {
            it.is_local().then(|| (it.id, Side::Person([it.name, it.city, it.state])))
        }
        Event::Auction(it) => it.is_wanted().then(|| (it.seller, Side::Auction(it.id))),
        Event::Bid(_) => None,
    });
    let item = |[name, city, state]: Home, auction| LocalItem { name, city, state, auction };
    sides.group_by(|(seller, _)| seller).bolt(
        "join",
        move |(_, side), (home, waiting): &mut (Value<Home>, List<u64>), out| match (
            side,
            home.get(),
        ) {
            (Side::Auction(auction), Some(home)) => out.emit_owned(item(home.clone(), *auction)),
            (Side::Auction(auction), None) => waiting.push(*auction),
            (Side::Person(person), _) => {
                waiting.take().into_iter().for_each(|it| out.emit_owned(item(person.clone(), it)));
                home.set(person.clone());
            }
        },
    )
}

/// Query 5.
pub fn hot_items(job: &Job) -> Stream<HotItem> {
    job.timed(|event| Some(event.into_bid()?.auction))
        .group_by(|bid| &bid.value)
        .window(Sliding::of(millis(WINDOW), millis(SLIDE)))
        .count("bids")
        .top("hottest", 1, |&bids| bids)
        .map("row", |hottest| {
            let (auction, bids) = hottest.value[0];
            HotItem { window_end: hottest.window.end.as_millis(), auction, bids }
        })
}

/// Query 7.
pub fn highest_bids(job: &Job) -> Stream<HighestBid> {
    job.timed(Event::into_bid)
        .group_by_value(|_| 0_u8)
        .window(Tumbling::of(millis(WINDOW)))
        .top("highest", 1, |bid: &At<Bid>| bid.value.rank())
        .map("row", |it| HighestBid {
            window_end: it.window.end.as_millis(),
            bid: it.value[0].value,
        })
}

/// Query 8.
pub fn new_sellers(job: &Job) -> Stream<NewSeller> {
    let sides = job.timed(|event| match event {
        Event::Person(person) => Some((person.id, Side::Person(person.name))),
        Event::Auction(auction) => Some((auction.seller, Side::Auction(auction.reserve))),
        Event::Bid(_) => None,
    });
    type Sides = (Output<At<(u64, CompactString)>>, Output<At<(u64, u64)>>);
    let (people, auctions) =
        sides.fork("sides", |&At { time, value: (id, ref side) }, out: &mut Sides| match side {
            Side::Person(name) => out.0.emit_owned(At { time, value: (id, name.clone()) }),
            Side::Auction(reserve) => out.1.emit_owned(At { time, value: (id, *reserve) }),
        });
    people
        .group_by(|person| &person.value.0)
        .window(Tumbling::of(millis(WINDOW)))
        .join("join", &auctions.group_by(|auction| &auction.value.0))
        .map("row", |pair| {
            let (person, auction) = &pair.value;
            NewSeller { id: pair.key, name: person.value.1.clone(), reserve: auction.value.1 }
        })
}
