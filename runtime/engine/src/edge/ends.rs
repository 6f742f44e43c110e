//! What passes between the two ends of a link, and how each reaches the other: through a channel
//! if it is in this runner, and by letter if not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use crossbeam_channel::{Sender, TrySendError};
use serde::{Deserialize, Serialize};

use crate::batch::AnyParcel;
use crate::component::Ending;
use crate::executor::Bell;
use crate::team::{Subject, Team};
use crate::time::Mark;

pub(super) enum Message {
    Batch {
        payload: Payload,
        tuples: usize,
        charge: usize,
    },
    End(Ending),
    /// It may follow the end.
    Barrier,
    /// It is charged as the smallest batch is.
    Mark(Mark),
}

impl Message {
    pub fn is_watermark(&self) -> bool {
        matches!(self, Self::Mark(mark) if mark.is_watermark())
    }
}

pub(super) enum Payload {
    Parcel(Box<dyn AnyParcel>),
    Encoded(Bytes),
}

/// Credit on its way back, with the receiver's current price and a buffer to use again.
pub(super) struct Refund {
    pub charge: usize,
    pub price: usize,
    pub parcel: Option<Box<dyn AnyParcel>>,
}

/// A message as it travels between runners. A batch's tuples are the body of the letter.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Posted {
    Batch { tuples: usize, charge: usize },
    End(Ending),
    Barrier,
    Mark(Mark),
}

/// The other end of a link.
pub(crate) enum End<T> {
    Here(T),
    Away { team: Arc<dyn Team>, runner: usize, link: usize },
}

/// The way into an inbox for one of its senders.
pub(crate) struct Entrance {
    pub(super) number: usize,
    pub(super) inbox: Sender<(usize, Message)>,
    pub(super) bell: Arc<Bell>,
}

/// The way back to a sender for its credit.
pub(crate) struct Till {
    pub(super) refunds: Sender<Refund>,
    pub(super) waiting: Arc<AtomicBool>,
    pub(super) bell: Arc<Bell>,
}

/// Sends on a channel that credit keeps from filling up, and says whether it has.
fn post<M>(channel: &Sender<M>, message: M) -> bool {
    // A channel is disconnected only when its executor has closed, and then nothing is owed.
    !matches!(channel.try_send(message), Err(TrySendError::Full(_)))
}

impl Entrance {
    fn send(&self, message: Message) -> bool {
        let had_credit = post(&self.inbox, (self.number, message));
        self.bell.ring();
        had_credit
    }

    /// Lets in a message from another runner, and says whether it had credit.
    pub fn receive(&self, posted: Posted, body: Bytes) -> bool {
        self.send(match posted {
            Posted::Batch { tuples, charge } => {
                Message::Batch { payload: Payload::Encoded(body), tuples, charge }
            }
            Posted::End(ending) => Message::End(ending),
            Posted::Barrier => Message::Barrier,
            Posted::Mark(mark) => Message::Mark(mark),
        })
    }
}

impl Till {
    fn send(&self, refund: Refund) -> bool {
        let was_owed = post(&self.refunds, refund);
        if self.waiting.swap(false, Ordering::AcqRel) {
            self.bell.ring();
        }
        was_owed
    }

    /// Takes a refund from another runner, and says whether it could be owed.
    pub fn receive(&self, charge: usize, price: usize) -> bool {
        self.send(Refund { charge, price, parcel: None })
    }
}

impl End<Entrance> {
    pub(super) fn send(&self, message: Message) {
        let (team, runner, link) = match self {
            Self::Here(entrance) => return assert!(entrance.send(message), "it had no credit"),
            &Self::Away { ref team, runner, link } => (team, runner, link),
        };
        let (posted, body) = match message {
            Message::Batch { payload: Payload::Encoded(body), tuples, charge } => {
                (Posted::Batch { tuples, charge }, body)
            }
            Message::Batch { .. } => unreachable!("a lane encodes for a remote link"),
            Message::End(ending) => (Posted::End(ending), Bytes::new()),
            Message::Barrier => (Posted::Barrier, Bytes::new()),
            Message::Mark(mark) => (Posted::Mark(mark), Bytes::new()),
        };
        Subject::Message { link, posted }.send(&**team, runner, body);
    }
}

impl End<Till> {
    pub(super) fn send(&self, refund: Refund) {
        match self {
            Self::Here(till) => assert!(till.send(refund), "nothing was owed"),
            &Self::Away { ref team, runner, link } => {
                let Refund { charge, price, .. } = refund;
                Subject::Refund { link, charge, price }.send(&**team, runner, Bytes::new());
            }
        }
    }
}
