//! Routers: each takes a buffer of emitted tuples and divides it among a sender's lanes.

use super::lane::{Fan, Lane, Signal};
use crate::batch::Batch;
use crate::executor::Pause;
use crate::key::{KeyFn, key_group, owner};
use crate::outlet::Callee;
use crate::raw::{Deal, MAX_DEALT};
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
}

impl Quota {
    pub const NONE: Self = Self { bytes: 0, price: 0, copies: false };

    /// For a fused bolt that takes batches. It is not worth a clone that allocates.
    pub fn fused<T: Tuple + ?Sized>() -> Self {
        Self {
            bytes: DEALT_BYTES,
            price: DEALT_BYTES / MAX_DEALT,
            copies: T::Batch::COPIES_CHEAPLY,
        }
    }
}

pub(crate) trait Router<T: Tuple + ?Sized> {
    /// Takes all of `tuples`, which were charged `charge`, and says how much to bring next.
    fn take(&mut self, tuples: &mut T::Batch, charge: usize) -> Quota;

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
    /// Where the next search starts, so that equals take turns.
    turn: usize,
    /// Whether the executor is paused until any of the lanes has credit.
    starved: bool,
}

impl<T: Tuple + ?Sized> Whole<T> {
    pub fn new(fan: Fan<T>, prefer_near: bool) -> Self {
        Self { choices: fan.width(), prefer_near, turn: fan.sender.executor, starved: false, fan }
    }

    pub fn first(fan: Fan<T>) -> Self {
        Self { choices: 1, ..Self::new(fan, false) }
    }

    /// The lane for the next batch.
    fn choose(&mut self) -> usize {
        let lanes = (self.turn..self.turn + self.choices).map(|lane| lane % self.choices);
        let chosen = lanes.min_by_key(|&lane| {
            let link = &mut self.fan.lanes[lane].link;
            let spent = !link.has_credit();
            (link.queue.len(), spent, self.prefer_near && !link.near, link.in_flight)
        });
        chosen.expect("an edge has a receiver")
    }

    fn has_credit(&mut self) -> bool {
        self.fan.lanes[..self.choices].iter_mut().any(|lane| lane.link.has_credit())
    }

    /// Waits for any receiver, rather than queue a batch for one that may be the slowest.
    fn pause_without_credit(&mut self) {
        self.starved = !self.has_credit();
        if self.starved {
            self.fan.sender.pace.pause(Pause::Credit);
        }
    }
}

impl<T: Tuple + ?Sized> Router<T> for Whole<T> {
    fn take(&mut self, tuples: &mut T::Batch, charge: usize) -> Quota {
        let lane = self.choose();
        self.turn = lane + 1;
        self.fan.lanes[lane].send_whole(tuples, charge, &self.fan.sender.pace);
        self.pause_without_credit();
        // Any of them may get the next batch, so it must suit the slowest.
        quota(&self.fan.lanes[..self.choices], usize::MAX)
    }

    fn wants_rest(&mut self, signal: Signal) -> bool {
        match signal {
            Signal::Retry => false,
            Signal::Flush => self.has_credit(),
            Signal::Seal | Signal::End(_) => true,
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.fan.signal(signal);
        if signal == Signal::Retry && self.starved {
            self.pause_without_credit();
        }
    }
}

/// A quota of at most `bytes`, and no more tuples than make a batch for the slowest of `lanes`.
fn quota<T: Tuple + ?Sized>(lanes: &[Lane<T>], bytes: usize) -> Quota {
    let batch = lanes[0].link.window.batch();
    let price = lanes.iter().map(|lane| lane.link.price).max().unwrap_or(1);
    let bytes = bytes.min(batch);
    Quota { bytes, price: (price * bytes).div_ceil(batch), copies: true }
}

/// Divides each buffer among the lanes by the hashes of the keys.
pub(super) struct ByKey<T: Tuple + ?Sized, X> {
    fan: Fan<T>,
    key: X,
    seed: u64,
    /// For a partial-key grouping, how many tuples each lane has had.
    sent: Option<Vec<u64>>,
    scratch: Vec<u8>,
    hashes: Vec<u32>,
    deal: Deal,
}

impl<T: Tuple + ?Sized, X> ByKey<T, X> {
    pub fn new(fan: Fan<T>, key: X, seed: u64, partial: bool) -> Self {
        let (sent, deal) = (partial.then(|| vec![0; fan.width()]), Deal::new(fan.width()));
        Self { fan, key, seed, sent, scratch: Vec::new(), hashes: Vec::new(), deal }
    }
}

impl<T: Tuple + ?Sized, X: KeyFn<T>> Router<T> for ByKey<T, X> {
    fn take(&mut self, tuples: &mut T::Batch, charge: usize) -> Quota {
        let Self { fan, key, scratch, hashes, deal, .. } = self;
        let (count, width, seed) = (tuples.len(), fan.width(), self.seed);
        hashes.extend((0..count).map(|index| {
            key.encode_packed(tuples.get(index), tuples.packed(index), scratch).hash(seed)
        }));
        if let Some(sent) = &mut self.sent {
            deal.set(hashes, |hash| less_used(hash, sent) as u8);
            hashes.clear();
        } else {
            deal.set(hashes, |hash| owner(key_group(hash), width));
            deal.apply(hashes, fan.lanes.iter_mut().map(|lane| &mut lane.open.hashes));
        }
        tuples.deal(deal, fan.lanes.iter_mut().map(|lane| &mut lane.open.tuples));

        // A buffer is handed on as soon as it is full, so only its last tuple can be much larger.
        let (each, excess) =
            (charge.min(DEALT_BYTES).div_ceil(count), charge.saturating_sub(DEALT_BYTES));
        for (number, lane) in fan.lanes.iter_mut().enumerate() {
            lane.settle(
                each,
                if number == deal.lane(count - 1) { excess } else { 0 },
                &fan.sender.pace,
            );
        }
        let quota = quota(&fan.lanes, DEALT_BYTES);
        Quota { price: quota.price.max(DEALT_BYTES / MAX_DEALT), ..quota }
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
