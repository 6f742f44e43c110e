//! Routers: each takes a buffer of emitted tuples and divides it among a sender's lanes.

use super::lane::{Fan, Signal};
use crate::batch::Batch;
use crate::executor::Pause;
use crate::fault::{blame, caught};
use crate::key::{KEY_GROUPS, KeyFn, hash_all, key_group, owner};
use crate::outlet::Callee;
use crate::raw::{Deal, MAX_DEALT};
use crate::tracking::Tag;
use crate::tuple::Tuple;

/// How many bytes of tuples are dealt out at once. They stay in the first-level cache.
const DEALT_BYTES: usize = 8 << 10;

/// How much to emit before a router takes it, with each tuple charged at least `price`.
#[derive(Clone, Copy)]
pub(crate) struct Quota {
    pub bytes: usize,
    pub price: usize,
    /// Whether borrowed tuples are copied into the buffer too.
    pub copies: bool,
    /// Whether the receiver has no use for owned tuples.
    pub lends: bool,
}

impl Quota {
    pub const NONE: Self = Self { bytes: 0, price: 0, copies: false, lends: false };

    /// Up to `count` tuples, and no more than stay in the cache.
    pub fn tuples(count: usize, copies: bool) -> Self {
        Self { bytes: DEALT_BYTES, price: DEALT_BYTES.div_ceil(count), copies, lends: false }
    }
}

pub(crate) trait Router<T: Tuple + ?Sized> {
    /// Takes all of `tuples`, which were charged `charge`, and their tags if they are tracked.
    fn take(&mut self, tuples: &mut T::Batch, tags: &mut Vec<Tag>, charge: usize);

    /// How much to bring next.
    fn quota(&self) -> Quota;

    /// Whether to `take` a partly filled buffer before this signal.
    fn wants_rest(&mut self, signal: Signal) -> bool {
        signal != Signal::Retry
    }

    fn signal(&mut self, signal: Signal);
}

/// Sends each buffer whole, with no copy, to the receiver that has the least queued.
pub(super) struct Whole<T: Tuple + ?Sized> {
    fan: Fan<T>,
    /// How many of the lanes, from the first, may be chosen.
    choices: usize,
    prefer_near: bool,
    /// The lane for the buffer being filled, whose size must suit that receiver.
    next: usize,
    /// Whether the executor is paused until any of the lanes has credit.
    starved: bool,
}

impl<T: Tuple + ?Sized> Whole<T> {
    pub fn new(fan: Fan<T>, prefer_near: bool) -> Self {
        Self::among(fan.width(), fan, prefer_near)
    }

    pub fn first(fan: Fan<T>) -> Self {
        Self::among(1, fan, false)
    }

    fn among(choices: usize, fan: Fan<T>, prefer_near: bool) -> Self {
        let mut whole = Self { choices, prefer_near, next: 0, starved: false, fan };
        whole.choose(whole.fan.sender.executor);
        whole
    }

    /// Picks the next lane, and among equals the first from `start`, so that they take turns.
    /// With no credit on any it pauses, rather than fill a batch for what may be the slowest.
    fn choose(&mut self, start: usize) {
        let lanes = (start..start + self.choices).map(|lane| lane % self.choices);
        let chosen = lanes.min_by_key(|&lane| {
            let link = &mut self.fan.lanes[lane].link;
            let spent = !link.has_credit();
            (link.queue.len(), spent, self.prefer_near.then_some(link.distance), link.in_flight)
        });
        self.next = chosen.expect("an edge has a receiver");
        self.starved = !self.fan.lanes[self.next].link.has_credit();
        if self.starved {
            self.fan.sender.pace.pause(Pause::Credit);
        }
    }
}

impl<T: Tuple + ?Sized> Router<T> for Whole<T> {
    fn take(&mut self, tuples: &mut T::Batch, tags: &mut Vec<Tag>, charge: usize) {
        self.fan.lanes[self.next].send_whole(tuples, tags, charge, &self.fan.sender);
        self.choose(self.next + 1);
    }

    fn quota(&self) -> Quota {
        let link = &self.fan.lanes[self.next].link;
        Quota { bytes: link.window.batch(), price: link.price(), copies: true, lends: false }
    }

    fn wants_rest(&mut self, signal: Signal) -> bool {
        match signal {
            Signal::Retry | Signal::Repeat => false,
            Signal::Mark(_) => self.fan.lanes[0].link.carries_marks,
            Signal::Flush => !self.starved,
            Signal::Seal | Signal::End(_) | Signal::Barrier => true,
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.fan.signal(signal);
        if signal == Signal::Retry && self.starved {
            self.choose(self.next);
        }
    }
}

/// Divides each buffer among the lanes by the hashes of the keys.
pub(super) struct ByKey<T: Tuple + ?Sized, X> {
    fan: Fan<T>,
    key: X,
    seed: u64,
    /// For a partial-key grouping, how many tuples each lane has had.
    sent: Option<Vec<u64>>,
    /// The lane of each key group, unless they are divided evenly.
    owners: Option<Box<[u8; KEY_GROUPS]>>,
    scratch: Vec<u8>,
    hashes: Vec<u32>,
    deal: Deal,
    /// The highest price among the lanes that the last buffer went to.
    price: usize,
}

impl<T: Tuple + ?Sized, X> ByKey<T, X> {
    pub fn new(fan: Fan<T>, key: X, seed: u64, partial: bool) -> Self {
        let price = fan.lanes[0].link.price();
        let (sent, deal) = (partial.then(|| vec![0; fan.width()]), Deal::new(fan.width()));
        let mut owners = Box::new([0; KEY_GROUPS]);
        (0..=u8::MAX)
            .zip(&fan.lanes)
            .for_each(|(at, lane)| owners[lane.link.groups.clone()].fill(at));
        let is_even = (0..KEY_GROUPS).all(|group| owners[group] == owner(group, fan.width()));
        let owners = (!is_even).then_some(owners);
        Self { fan, key, seed, sent, owners, scratch: Vec::new(), hashes: Vec::new(), deal, price }
    }
}

impl<T: Tuple + ?Sized, X: KeyFn<T>> Router<T> for ByKey<T, X> {
    fn take(&mut self, tuples: &mut T::Batch, tags: &mut Vec<Tag>, charge: usize) {
        let Self { fan, key, scratch, hashes, deal, .. } = self;
        let (count, width, seed) = (tuples.len(), fan.width(), self.seed);
        let hashed = caught(|| {
            hash_all(tuples, key, seed, scratch, hashes);
            Ok(())
        });
        // The buffer holds what came of many tuples, so no policy for one of them can help.
        if let Err(error) = hashed {
            fan.sender.fail(blame(tuples.get(hashes.len()), error));
            hashes.clear();
            return tuples.clear();
        }
        if let Some(sent) = &mut self.sent {
            deal.set(hashes, |hash| less_used(hash, sent) as u8);
            hashes.clear();
        } else {
            match &self.owners {
                None => deal.set(hashes, |hash| owner(key_group(hash), width)),
                Some(owners) => deal.set(hashes, |hash| owners[key_group(hash)]),
            }
            deal.apply(hashes, fan.lanes.iter_mut().map(|lane| &mut lane.open.hashes));
        }
        tuples.deal(deal, fan.lanes.iter_mut().map(|lane| &mut lane.open.tuples));
        if !tags.is_empty() {
            deal.apply(tags, fan.lanes.iter_mut().map(|lane| &mut lane.open.tags));
        }

        // A buffer is handed on as soon as it is full, so only its last tuple can be much larger.
        let (each, excess) =
            (charge.min(DEALT_BYTES).div_ceil(count), charge.saturating_sub(DEALT_BYTES));
        self.price = 0;
        for (number, lane) in fan.lanes.iter_mut().enumerate() {
            let excess = if number == deal.lane(count - 1) { excess } else { 0 };
            if lane.settle(each, excess, &fan.sender) {
                self.price = self.price.max(lane.link.price());
            }
        }
    }

    /// No more tuples than make a batch for the slowest receiver.
    fn quota(&self) -> Quota {
        let price = (self.price * DEALT_BYTES).div_ceil(self.fan.lanes[0].link.window.batch());
        Quota {
            bytes: DEALT_BYTES,
            price: price.max(DEALT_BYTES / MAX_DEALT),
            copies: true,
            lends: false,
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.fan.signal(signal);
    }
}

/// Of the two lanes that a hash names, the one that has been sent less.
#[inline(always)]
fn less_used(hash: u32, sent: &mut [u64]) -> usize {
    let (hash, count) = (hash as usize, sent.len());
    let first = ((hash >> 16) * count) >> 16;
    // The second is never the first, unless there is only one.
    let second = first + 1 + (((hash & 0xffff) * (count - 1)) >> 16);
    let second = if second < count { second } else { second - count };
    let lane = std::hint::select_unpredictable(sent[second] < sent[first], second, first);
    sent[lane] += 1;
    lane
}

/// Copies each tuple to the executors that user code lists.
pub(super) struct Custom<T: Tuple + ?Sized, F> {
    pub fan: Fan<T>,
    pub choose: F,
}

impl<T: Tuple + ?Sized, I: IntoIterator<Item = usize>, F: FnMut(&T, usize) -> I> Callee<T>
    for Custom<T, F>
{
    fn push(&mut self, tuple: &T) {
        for executor in (self.choose)(tuple, self.fan.width()) {
            self.fan.push_to(executor, tuple);
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.fan.signal(signal);
    }
}
