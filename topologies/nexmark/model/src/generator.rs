//! The events, each a pure function of its number.
//!
//! The shape is that of Apache Beam's generator. Of every 50 events, one is a person, three are
//! auctions and 46 are bids. Half the bids are for a hot auction, and three quarters of bids and
//! auctions come from a hot person. Events carry no padding, and text comes from short lists.

use std::hint::{black_box, select_unpredictable};

use compact_str::CompactString;
use koel_workloads::splitmix64;

use crate::{Auction, Bid, Event, Person};

/// No event is earlier than this: 15 July 2015, 00:00 UTC.
pub const BASE_TIME: i64 = 1_436_918_400_000;
/// How many events make a second of event time.
pub const EVENTS_PER_SECOND: u64 = 10_000;
/// No event's time is more than this before that of an event with a lower number.
pub const MAX_DISORDER: i64 = 20;

/// The id of the first person and of the first auction. Later ones count up from it.
const FIRST_ID: u64 = 1000;
/// The events in which the pattern of kinds repeats.
const ROUND: u64 = 50;
const AUCTIONS_PER_ROUND: u64 = 3;
/// How many of the latest people sell and bid.
const ACTIVE_PEOPLE: u64 = 1000;
/// How many of the latest auctions get bids. About as many are open.
const ACTIVE_AUCTIONS: u64 = 100;
/// How many ids that are yet to come an event may refer to.
const LEAD: u64 = 10;
/// One id in this many is hot, until the next such id exists.
const HOT_EVERY: u64 = 100;
/// Twice the time in which the active auctions are replaced.
const LONGEST_AUCTION: u64 =
    2 * ACTIVE_AUCTIONS * ROUND * 1000 / (AUCTIONS_PER_ROUND * EVENTS_PER_SECOND);
/// How many events in a row go to one share.
const BLOCK: u64 = 200;

const FIRST_NAMES: [&str; 8] = ["Ada", "Bruno", "Chen", "Dalia", "Emeka", "Freya", "Goran", "Hana"];
const LAST_NAMES: [&str; 8] =
    ["Ito", "Jensen", "Kaur", "Lopez", "Moreau", "Novak", "Okoro", "Park"];
const DOMAINS: [&str; 3] = ["@example.com", "@example.net", "@example.org"];
const CITIES: [&str; 6] = ["Phoenix", "Los Angeles", "Boise", "Portland", "Seattle", "Cheyenne"];
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const ITEMS: [&str; 6] =
    ["brass telescope", "oak desk", "racing bicycle", "film camera", "wool rug", "chess set"];
const DESCRIPTIONS: [&str; 4] = [
    "New and unused, in the maker's box with all its papers",
    "Lightly used, with a few marks that the pictures show",
    "Restored last year, and in good working order",
    "Worn and incomplete, sold for parts or repair",
];

/// The event with this number. All of it is made, whatever the caller goes on to read.
#[inline(always)]
pub fn event(number: u64) -> Event {
    let mut dice = Dice::new(number);
    let due = BASE_TIME + (number / (EVENTS_PER_SECOND / 1000)) as i64;
    let time = due + dice.roll(MAX_DISORDER as u64 + 1) as i64;
    let round = number / ROUND;
    match number % ROUND {
        0 => Event::Person(black_box(person(round, time, dice))),
        place @ 1..=AUCTIONS_PER_ROUND => {
            Event::Auction(black_box(auction(round, place - 1, time, dice)))
        }
        _ => {
            let bid = bid(round, time, dice);
            // A copy goes in, so that the caller's bid can stay in registers.
            black_box(bid);
            Event::Bid(bid)
        }
    }
}

/// One source's events, in order of number.
///
/// Small blocks of events are dealt to the sources in turn, so all cover the same event time.
#[derive(Clone, Debug)]
pub struct Share {
    next: u64,
    block_end: u64,
    /// The events between two of this share's blocks.
    gap: u64,
    events: u64,
}

impl Share {
    /// The share of source `index` out of `sources`, in the events numbered `0..events`.
    ///
    /// # Panics
    /// If `index` is not below `sources`.
    pub fn new(events: u64, index: usize, sources: usize) -> Self {
        assert!(index < sources, "there is no source {index} among {sources}");
        let next = index as u64 * BLOCK;
        Self { next, block_end: next + BLOCK, gap: (sources as u64 - 1) * BLOCK, events }
    }

    /// All the events numbered `0..events`.
    pub fn whole(events: u64) -> Self {
        Self::new(events, 0, 1)
    }

    #[inline]
    fn next_number(&mut self) -> Option<u64> {
        if self.next == self.block_end {
            self.next += self.gap;
            self.block_end = self.next + BLOCK;
        }
        (self.next < self.events).then(|| {
            self.next += 1;
            self.next - 1
        })
    }
}

impl Iterator for Share {
    type Item = Event;

    #[inline(always)]
    fn next(&mut self) -> Option<Event> {
        Some(event(self.next_number()?))
    }

    /// Takes constant time, so that a source can resume from a count of the events it has sent.
    fn nth(&mut self, skipped: usize) -> Option<Event> {
        let into_block = BLOCK - (self.block_end - self.next) + (skipped as u64).min(self.events);
        self.block_end += into_block / BLOCK * (BLOCK + self.gap);
        self.next = self.block_end - BLOCK + into_block % BLOCK;
        self.next()
    }
}

fn person(round: u64, date_time: i64, mut dice: Dice) -> Person {
    let (first, last) = (dice.pick(&FIRST_NAMES), dice.pick(&LAST_NAMES));
    let (domain, home) = (dice.pick(&DOMAINS), dice.roll(CITIES.len() as u64) as usize);
    let mut card = [b' '; 19];
    for group in card.chunks_mut(5) {
        let digits = dice.roll(10_000);
        for (digit, unit) in group.iter_mut().zip([1000, 100, 10, 1]) {
            *digit = b'0' + (digits / unit % 10) as u8;
        }
    }
    Person {
        id: FIRST_ID + round,
        name: CompactString::const_new(first) + " " + last,
        email_address: CompactString::const_new(last) + domain,
        credit_card: CompactString::from_utf8(card).expect("digits and spaces are UTF-8"),
        city: CompactString::const_new(CITIES[home]),
        state: CompactString::const_new(STATES[home]),
        date_time,
    }
}

fn auction(round: u64, place: u64, date_time: i64, mut dice: Dice) -> Auction {
    let initial_bid = dice.price();
    Auction {
        id: FIRST_ID + round * AUCTIONS_PER_ROUND + place,
        item_name: CompactString::const_new(dice.pick(&ITEMS)),
        description: CompactString::const_new(dice.pick(&DESCRIPTIONS)),
        initial_bid,
        reserve: initial_bid + dice.price(),
        date_time,
        expires: date_time + 1 + dice.roll(LONGEST_AUCTION) as i64,
        seller: dice.id(round, ACTIVE_PEOPLE, 4, 0),
        category: 10 + dice.roll(5),
    }
}

#[inline(always)]
fn bid(round: u64, date_time: i64, mut dice: Dice) -> Bid {
    let latest_auction = (round + 1) * AUCTIONS_PER_ROUND - 1;
    Bid {
        auction: dice.id(latest_auction, ACTIVE_AUCTIONS, 2, 0),
        // The hot bidder is the person after the hot seller.
        bidder: dice.id(round, ACTIVE_PEOPLE, 4, 1),
        price: dice.price(),
        date_time,
    }
}

/// An event's random choices, of sixteen bits each.
struct Dice {
    state: u64,
    bits: u64,
    rolls: u32,
}

impl Dice {
    /// Leaves each event four states of its own, which is sixteen rolls.
    #[inline]
    fn new(number: u64) -> Self {
        Self { state: number * 4, bits: 0, rolls: 0 }
    }

    /// A number below `sides`.
    #[inline]
    fn roll(&mut self, sides: u64) -> u64 {
        if self.rolls.is_multiple_of(4) {
            self.bits = splitmix64(self.state);
            self.state += 1;
        }
        let fraction = self.bits & 0xffff;
        self.bits >>= 16;
        self.rolls += 1;
        (fraction * sides) >> 16
    }

    #[inline]
    fn pick(&mut self, texts: &[&'static str]) -> &'static str {
        texts[self.roll(texts.len() as u64) as usize]
    }

    /// From a dollar to about a million, each doubling as likely as any other.
    #[inline]
    fn price(&mut self) -> u64 {
        let least = 100 << self.roll(20);
        least + self.roll(least)
    }

    /// One time in `cold_odds`, any of the `active` ids up to the one numbered `latest`, or one
    /// just ahead. Otherwise the hot id.
    #[inline]
    fn id(&mut self, latest: u64, active: u64, cold_odds: u64, hot_offset: u64) -> u64 {
        let active = active.min(latest + 1);
        let cold = latest + 1 - active + self.roll(active + LEAD);
        let hot = latest / HOT_EVERY * HOT_EVERY + hot_offset;
        FIRST_ID + select_unpredictable(self.roll(cold_odds) == 0, cold, hot)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    const EVENTS: u64 = 100_000;

    fn bids() -> impl Iterator<Item = Bid> {
        Share::whole(EVENTS).filter_map(Event::into_bid)
    }

    fn percent<T>(all: impl Iterator<Item = T>, test: impl Fn(T) -> bool) -> f64 {
        let outcomes: Vec<bool> = all.map(test).collect();
        100.0 * outcomes.iter().filter(|&&passed| passed).count() as f64 / outcomes.len() as f64
    }

    #[test]
    fn shares_hold_every_event_once() {
        for (events, sources) in [(0, 2), (1, 3), (200, 2), (1234, 1), (1234, 3), (1234, 9)] {
            let shares = (0..sources).map(|index| Share::new(events, index, sources));
            let mut numbers: Vec<u64> =
                shares.flat_map(|mut share| iter::from_fn(move || share.next_number())).collect();
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..events));
        }
    }

    #[test]
    fn skipping_is_the_same_as_stepping() {
        let all: Vec<Event> = Share::new(2100, 1, 3).collect();
        for stepped in [0, 1, 199, 200, 201] {
            for skipped in [0, 1, 199, 200, 400, 699, 700, usize::MAX] {
                let mut share = Share::new(2100, 1, 3);
                share.by_ref().take(stepped).for_each(drop);
                let expected = all[stepped..].iter().skip(skipped).cloned();
                assert!(share.skip(skipped).eq(expected), "{stepped} then {skipped}");
            }
        }
    }

    #[test]
    fn ids_count_up_and_kinds_are_in_proportion() {
        let people = Share::whole(EVENTS).filter_map(Event::into_person);
        assert!(people.map(|person| person.id).eq(FIRST_ID..FIRST_ID + 2000));
        let auctions = Share::whole(EVENTS).filter_map(Event::into_auction);
        assert!(auctions.map(|auction| auction.id).eq(FIRST_ID..FIRST_ID + 6000));
        assert_eq!(bids().count(), 92_000);
    }

    #[test]
    fn disorder_reaches_its_bound_and_no_further() {
        let (mut latest, mut worst) = (BASE_TIME, 0);
        for time in Share::whole(EVENTS).map(|event| event.date_time()) {
            latest = latest.max(time);
            worst = worst.max(latest - time);
        }
        assert_eq!(worst, MAX_DISORDER);
        assert_eq!((latest - BASE_TIME) / 1000, (EVENTS / EVENTS_PER_SECOND) as i64);
    }

    #[test]
    fn hot_ids_and_prices_have_their_shares() {
        let auctions = Share::whole(EVENTS).filter_map(Event::into_auction);
        for (share, expected) in [
            (percent(bids(), |bid| bid.auction % HOT_EVERY == 0), 50.0),
            (percent(bids(), |bid| bid.bidder % HOT_EVERY == 1), 75.0),
            (percent(auctions, |auction| auction.seller % HOT_EVERY == 0), 75.0),
            (percent(bids(), |bid| bid.price < 100 << 5), 25.0),
            (percent(bids(), |bid| bid.price < 100 << 15), 75.0),
        ] {
            assert!((share - expected).abs() < 2.0, "{share}% is not about {expected}%");
        }
    }

    #[test]
    fn about_a_hundred_auctions_are_open() {
        let now = BASE_TIME + 5000;
        let auctions = Share::whole(EVENTS).filter_map(Event::into_auction);
        let open = auctions.filter(|auction| (auction.date_time..auction.expires).contains(&now));
        assert!((80..120).contains(&open.count()));
    }
}
