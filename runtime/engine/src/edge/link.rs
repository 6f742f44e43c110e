//! The sending end of the connection between two executors.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam_channel::{Receiver, bounded};

use super::credit::Window;
use super::ends::{End, Entrance, Message, Refund, Till};
use crate::batch::AnyParcel;
use crate::executor::Bell;

/// How far apart the two ends of a link are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    SameThread,
    SameRunner,
    Remote,
}

/// The sending end of a link.
pub(crate) struct Link {
    receiver: End<Entrance>,
    refunds: Receiver<Refund>,
    /// Set to have the sender's bell rung at the next refund.
    waiting: Arc<AtomicBool>,
    pub(super) distance: Distance,
    pub(super) window: Window,
    /// The key groups that the receiver owns.
    pub groups: Range<usize>,
    /// In a cluster, counts the bytes that it carries, as they would be encoded.
    pub traffic: Option<Arc<AtomicU64>>,
    pub carries_marks: bool,
    price: usize,
    pub(super) in_flight: usize,
    /// What waits for credit.
    pub(super) queue: VecDeque<Message>,
    pub(super) spares: Vec<Box<dyn AnyParcel>>,
}

impl Link {
    /// A link from the executor that `bell` wakes, and the way back for its credit.
    pub fn new(
        bell: Arc<Bell>,
        receiver: End<Entrance>,
        window: Window,
        distance: Distance,
    ) -> (Self, Till) {
        let waiting = Arc::<AtomicBool>::default();
        let (refund, refunds) = bounded(window.max_in_flight());
        let till = Till { refunds: refund, waiting: waiting.clone(), bell };
        let (price, queue, spares) = (window.top_price(), VecDeque::new(), Vec::new());
        let (in_flight, groups, traffic, carries_marks) = Default::default();
        let link = Self {
            receiver,
            refunds,
            waiting,
            distance,
            window,
            groups,
            traffic,
            carries_marks,
            price,
            in_flight,
            queue,
            spares,
        };
        (link, till)
    }

    /// The least that a tuple is charged. It falls as an overdraft grows, so that one call which
    /// emits a great many tuples packs them into full batches.
    #[inline(always)]
    pub(super) fn price(&self) -> usize {
        self.price >> (self.queue.len() / 8).min(31)
    }

    /// Takes in the refunds that have arrived.
    pub(super) fn collect(&mut self) {
        while self.in_flight > 0
            && let Ok(refund) = self.refunds.try_recv()
        {
            self.in_flight -= refund.charge;
            self.price = refund.price;
            // Refunds for an overdraft can bring back more buffers than the link will ever need.
            if self.spares.len() < self.window.max_in_flight() {
                self.spares.extend(refund.parcel);
            }
        }
    }

    /// Whether a batch may be sent. If not, the sender's bell rings when that may have changed.
    pub(super) fn has_credit(&mut self) -> bool {
        self.collect();
        if self.in_flight >= self.window.bytes() {
            // Both ends swap this flag, so either the receiver sees it or we see its refund.
            self.waiting.swap(true, Ordering::AcqRel);
            self.collect();
        }
        self.in_flight < self.window.bytes()
    }

    /// Sends from the queue as far as credit goes, and says whether the sender may go on. A
    /// watermark alone does not hold it up.
    pub(super) fn send_queued(&mut self) -> bool {
        while let Some(mut message) = self.queue.pop_front() {
            if matches!(message, Message::Batch { .. } | Message::Mark(_)) && !self.has_credit() {
                let is_alone = message.is_watermark() && self.queue.is_empty();
                self.queue.push_front(message);
                return is_alone;
            }
            if let Message::Batch { charge, tuples, .. } = &mut message {
                // An overdraft was packed at a discount, but is as much work as any other batch.
                *charge = (*charge).max(*tuples * self.price);
                self.in_flight += *charge;
            } else if let Message::Mark(_) = message {
                self.in_flight += self.window.least_charge();
            }
            self.receiver.send(message);
        }
        true
    }
}
