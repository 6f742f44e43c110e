//! The right answers, as batch computations on one thread.
//!
//! They read the events as often as they like, rely on no order, and share no logic with the
//! engines' programs.

use std::{cmp::Reverse, collections::BTreeMap};

use hashbrown::HashMap;

use crate::{
    Bid, CategoryPrice, Digest, Event, HighestBid, HotItem, LocalItem, NewSeller, Query,
    RECENT_SALES, Row, SLIDE, SelectedBid, SellerPrice, Share, WINDOW,
};

/// The digest of a query's rows over the first `events` events.
pub fn digest(query: Query, events: u64) -> Digest {
    let mut digest = Digest::default();
    for_each_row(query, Share::whole(events), |row| row.add_to(&mut digest));
    digest
}

/// A query's rows over the first `events` events, as lines sorted by their text.
pub fn lines(query: Query, events: u64) -> Vec<String> {
    lines_of(query, Share::whole(events))
}

fn lines_of(query: Query, events: impl Events) -> Vec<String> {
    let mut lines = Vec::new();
    for_each_row(query, events, |row| lines.push(row.to_string()));
    lines.sort_unstable();
    lines
}

/// Events that can be read again.
trait Events: Iterator<Item = Event> + Clone {}

impl<I: Iterator<Item = Event> + Clone> Events for I {}

fn for_each_row(query: Query, events: impl Events, mut emit: impl FnMut(&dyn Row)) {
    let bids = events.clone().filter_map(Event::into_bid);
    match query {
        Query::PassThrough => events.for_each(|event| emit(&event)),
        Query::Currency => bids.for_each(|bid| emit(&Bid { price: bid.price * 89 / 100, ..bid })),
        Query::Selection => bids
            .filter(|bid| bid.auction % 123 == 0)
            .for_each(|Bid { auction, price, .. }| emit(&SelectedBid { auction, price })),
        Query::LocalItems => local_items(events, emit),
        Query::CategoryPrices => category_prices(sales(events), emit),
        Query::HotItems => hot_items(bids, emit),
        Query::SellerPrices => seller_prices(sales(events), emit),
        Query::HighestBids => highest_bids(bids, emit),
        Query::NewSellers => new_sellers(events, emit),
    }
}

fn local_items(events: impl Events, mut emit: impl FnMut(&dyn Row)) {
    let people = events.clone().filter_map(Event::into_person);
    let locals: HashMap<_, _> = people
        .filter(|person| ["OR", "ID", "CA"].contains(&person.state.as_str()))
        .map(|person| (person.id, (person.name, person.city, person.state)))
        .collect();
    for auction in events.filter_map(Event::into_auction).filter(|auction| auction.category == 10) {
        if let Some((name, city, state)) = locals.get(&auction.seller).cloned() {
            emit(&LocalItem { name, city, state, auction: auction.id });
        }
    }
}

/// Ordered as query 6 asks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sale {
    seller: u64,
    time: i64,
    auction: u64,
    category: u64,
    price: u64,
}

fn sales(events: impl Events) -> impl Iterator<Item = Sale> {
    let mut auctions = HashMap::new();
    for auction in events.clone().filter_map(Event::into_auction) {
        let (seller, category) = (auction.seller, auction.category);
        let terms = (auction.date_time..auction.expires, auction.reserve);
        auctions.insert(auction.id, (terms, seller, category, None));
    }
    for bid in events.filter_map(Event::into_bid) {
        if let Some(((open, reserve), _, _, best)) = auctions.get_mut(&bid.auction)
            && open.contains(&bid.date_time)
            && bid.price >= *reserve
        {
            *best = Some(bid.price).max(*best);
        }
    }
    auctions.into_iter().filter_map(|(auction, ((open, _), seller, category, best))| {
        Some(Sale { seller, time: open.end, auction, category, price: best? })
    })
}

fn category_prices(sales: impl Iterator<Item = Sale>, mut emit: impl FnMut(&dyn Row)) {
    let mut prices = HashMap::<_, Vec<u64>>::new();
    for sale in sales {
        for end in sliding_ends(sale.time) {
            prices.entry((end, sale.category)).or_default().push(sale.price);
        }
    }
    for ((window_end, category), prices) in prices {
        emit(&CategoryPrice { window_end, category, average: mean(&prices) });
    }
}

fn hot_items(bids: impl Iterator<Item = Bid>, mut emit: impl FnMut(&dyn Row)) {
    let mut windows = HashMap::<i64, HashMap<u64, u64>>::new();
    for bid in bids {
        for end in sliding_ends(bid.date_time) {
            *windows.entry(end).or_default().entry(bid.auction).or_default() += 1;
        }
    }
    for (window_end, counts) in windows {
        let hottest = counts.into_iter().min_by_key(|&(auction, bids)| (Reverse(bids), auction));
        let (auction, bids) = hottest.expect("a bid opened the window");
        emit(&HotItem { window_end, auction, bids });
    }
}

fn seller_prices(sales: impl Iterator<Item = Sale>, mut emit: impl FnMut(&dyn Row)) {
    let mut sales: Vec<Sale> = sales.collect();
    sales.sort_unstable();
    for sales in sales.chunk_by(|one, other| one.seller == other.seller) {
        let mut prices = Vec::new();
        for &Sale { seller, auction, price, .. } in sales {
            prices.push(price);
            let average = mean(&prices[prices.len().saturating_sub(RECENT_SALES)..]);
            emit(&SellerPrice { seller, auction, average });
        }
    }
}

fn highest_bids(bids: impl Iterator<Item = Bid>, mut emit: impl FnMut(&dyn Row)) {
    let place = |bid: &Bid| (Reverse(bid.price), bid.date_time, bid.auction, bid.bidder);
    let mut windows = BTreeMap::new();
    for bid in bids {
        let highest = windows.entry(tumbling_end(bid.date_time)).or_insert(bid);
        if place(&bid) < place(highest) {
            *highest = bid;
        }
    }
    for (window_end, bid) in windows {
        emit(&HighestBid { window_end, bid });
    }
}

fn new_sellers(events: impl Events, mut emit: impl FnMut(&dyn Row)) {
    let people = events.clone().filter_map(Event::into_person);
    let names: HashMap<_, _> =
        people.map(|person| ((person.id, tumbling_end(person.date_time)), person.name)).collect();
    for auction in events.filter_map(Event::into_auction) {
        if let Some(name) = names.get(&(auction.seller, tumbling_end(auction.date_time))) {
            emit(&NewSeller { id: auction.seller, name: name.clone(), reserve: auction.reserve });
        }
    }
}

fn tumbling_end(time: i64) -> i64 {
    (time.div_euclid(WINDOW) + 1) * WINDOW
}

fn sliding_ends(time: i64) -> impl Iterator<Item = i64> {
    (1..=WINDOW / SLIDE).map(move |ahead| (time.div_euclid(SLIDE) + ahead) * SLIDE)
}

fn mean(prices: &[u64]) -> u64 {
    prices.iter().sum::<u64>() / prices.len() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Auction, Person, event};

    fn person(id: u64, state: &str, date_time: i64) -> Event {
        let (name, city, state) = ("Ada".into(), "Bend".into(), state.into());
        let any = event(0).into_person().unwrap();
        Event::Person(Person { id, name, city, state, date_time, ..any })
    }

    /// An auction with a reserve of 100.
    fn auction(id: u64, seller: u64, category: u64, date_time: i64, expires: i64) -> Event {
        let any = event(1).into_auction().unwrap();
        Event::Auction(Auction { id, seller, category, date_time, expires, reserve: 100, ..any })
    }

    fn bid(auction: u64, price: u64, date_time: i64) -> Event {
        Event::Bid(Bid { auction, bidder: 7, price, date_time })
    }

    /// Checks the rows, with spaces for tabs, for the events in their order and in reverse.
    fn check(query: Query, events: &[Event], expected: &[&str]) {
        let expected: Vec<String> = expected.iter().map(|line| line.replace(' ', "\t")).collect();
        assert_eq!(lines_of(query, events.iter().cloned()), expected);
        assert_eq!(lines_of(query, events.iter().rev().cloned()), expected);
    }

    #[test]
    fn bids_are_passed_converted_and_selected() {
        let bids = [bid(246, 199, 5), bid(247, 100, 6)];
        check(Query::PassThrough, &bids, &["bid 246 7 199 5", "bid 247 7 100 6"]);
        check(Query::Currency, &bids, &["246 7 177 5", "247 7 89 6"]);
        check(Query::Selection, &bids, &["246 199"]);
    }

    #[test]
    fn a_local_item_needs_the_state_and_the_category() {
        let people = [person(1, "OR", 90_000), person(2, "WA", 0)];
        let auctions = [(5, 1, 10), (6, 1, 11), (7, 2, 10), (8, 3, 10)]
            .map(|(id, seller, category)| auction(id, seller, category, 0, 9));
        check(Query::LocalItems, &[&people[..], &auctions].concat(), &["Ada Bend OR 5"]);
    }

    #[test]
    fn a_sale_is_the_best_accepted_bid_at_the_time_of_expiry() {
        let events = [
            [auction(1, 9, 10, 10, 4999), bid(1, 900, 9), bid(1, 201, 10), bid(1, 900, 4999)],
            [auction(2, 9, 10, 10, 5000), bid(2, 100, 4999), bid(2, 99, 20), bid(4, 900, 20)],
            [auction(3, 9, 11, 10, 5000), bid(3, 99, 20), bid(3, 900, 5000), bid(1, 150, 20)],
        ];
        let rows = ["10000 10 150", "15000 10 100", "5000 10 201"];
        check(Query::CategoryPrices, events.as_flattened(), &rows);
    }

    #[test]
    fn the_hot_item_has_the_most_bids_then_the_lowest_id() {
        let bids = [bid(2, 1, 0), bid(2, 1, 4999), bid(3, 1, 5000), bid(1, 1, 10_000)];
        check(Query::HotItems, &bids, &["10000 2 2", "15000 1 1", "20000 1 1", "5000 2 2"]);
    }

    #[test]
    fn a_sellers_mean_is_of_the_last_ten_sales_by_time_then_id() {
        // Auction 21 closes first, and the rest together.
        let sale = |id| match id {
            21 => [auction(id, 9, 10, 0, 5), bid(id, 1100, 1)],
            _ => [auction(id, 9, 10, 0, 6), bid(id, 100, 1)],
        };
        let means = [600, 433, 350, 300, 266, 242, 225, 211, 200, 100, 1100];
        let rows: Vec<_> = (11..).zip(means).map(|(id, mean)| format!("9 {id} {mean}")).collect();
        let rows: Vec<_> = rows.iter().map(String::as_str).collect();
        check(Query::SellerPrices, &Vec::from_iter((11..=21).flat_map(sale)), &rows);
    }

    #[test]
    fn the_highest_bid_is_the_earliest_of_its_price() {
        let bids = [bid(1, 4, 0), bid(1, 5, 9999), bid(3, 5, 8), bid(2, 5, 8), bid(1, 1, 10_000)];
        check(Query::HighestBids, &bids, &["10000 2 7 5 8", "20000 1 7 1 10000"]);
    }

    #[test]
    fn a_new_seller_has_a_row_for_each_auction_in_the_window() {
        let mut events = vec![person(1, "WA", 5000), person(2, "WA", 5000)];
        events.extend([0, 9999, 10_000].map(|time| auction(time as u64, 1, 10, time, 20_000)));
        check(Query::NewSellers, &events, &["1 Ada 100", "1 Ada 100"]);
    }

    #[test]
    fn every_query_has_rows_over_generated_events_and_the_digest_counts_them() {
        for query in Query::ALL {
            let rows = lines(query, 20_000).len() as u64;
            assert!(rows > 0, "query {query}");
            assert_eq!(digest(query, 20_000).keys, rows);
        }
    }
}
