//! The sending end of the connection between two executors.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, Sender, TrySendError};

use super::credit::Window;
use crate::batch::AnyParcel;
use crate::component::Ending;
use crate::executor::Bell;

pub(super) enum Message {
    Batch {
        parcel: Box<dyn AnyParcel>,
        tuples: usize,
        charge: usize,
    },
    End(Ending),
    /// It may follow the end.
    Barrier,
}

/// Credit on its way back, with the receiver's current price and a buffer to use again.
pub(super) struct Refund {
    pub charge: usize,
    pub price: usize,
    pub parcel: Option<Box<dyn AnyParcel>>,
}

/// Sends on a channel that credit keeps from filling up.
pub(super) fn post<M>(channel: &Sender<M>, message: M) {
    // A channel is disconnected only when its executor has closed, and then nothing is owed.
    let full = matches!(channel.try_send(message), Err(TrySendError::Full(_)));
    assert!(!full, "a message was sent without credit");
}

/// The sending end of a link.
pub(crate) struct Link {
    /// Which of the inbox's links this is.
    pub(super) number: usize,
    pub(super) inbox: Sender<(usize, Message)>,
    pub(super) receiver: Arc<Bell>,
    pub(super) refunds: Receiver<Refund>,
    /// Set to have the receiver ring the sender's bell at the next refund.
    pub(super) waiting: Arc<AtomicBool>,
    /// Whether both ends are on one thread.
    pub(super) near: bool,
    pub(super) window: Window,
    pub(super) price: usize,
    pub(super) in_flight: usize,
    /// What waits for credit.
    pub(super) queue: VecDeque<Message>,
    pub(super) spares: Vec<Box<dyn AnyParcel>>,
}

impl Link {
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

    /// Sends from the queue as far as credit goes, and says whether that emptied it.
    pub(super) fn send_queued(&mut self) -> bool {
        while let Some(mut message) = self.queue.pop_front() {
            if let Message::Batch { charge, tuples, .. } = &mut message {
                if !self.has_credit() {
                    self.queue.push_front(message);
                    return false;
                }
                // An overdraft was packed at a discount, but is as much work as any other batch.
                *charge = (*charge).max(*tuples * self.price);
                self.in_flight += *charge;
            }
            post(&self.inbox, (self.number, message));
            self.receiver.ring();
        }
        true
    }
}
