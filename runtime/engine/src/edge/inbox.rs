//! The receiving end of all the links into one executor, where barriers are aligned and watermarks meet.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded};

use super::credit::{Meter, Window};
use super::ends::{End, Entrance, Message, Payload, Refund, Till};
use super::leash::{Lead, Leash};
use crate::batch::AnyParcel;
use crate::component::Ending;
use crate::executor::Bell;
use crate::plan::Blank;
use crate::time::{Activity, Mark, Watermark, Watermarks};

/// What the inbox knows of one sender.
struct Origin {
    input: usize,
    window: Window,
    till: End<Till>,
    /// Whether its barrier has come, and those of some other senders have not.
    ahead: bool,
    lead: Lead,
    /// Its credit, while it is too far ahead in event time.
    withheld: Vec<Refund>,
}

/// What the inbox keeps for one of the bolt's inputs.
struct Input {
    meter: Meter,
    blank: Blank,
    /// The buffer that batches from other runners are decoded into.
    spare: Option<Box<dyn AnyParcel>>,
}

/// A batch that the executor is working on.
pub(crate) struct Delivery {
    /// Which of the bolt's inputs it came in on.
    pub input: usize,
    /// How many of its tuples are done.
    pub position: usize,
    pub parcel: Box<dyn AnyParcel>,
    /// What the parcel has yet to be filled from. Decoding runs user code, so the step does it.
    pub encoded: Option<Bytes>,
    pub tuples: usize,
    /// Its link's watermark.
    pub promise: Watermark,
    link: usize,
    charge: usize,
    begun: Instant,
}

/// What the executor is to work on.
pub(crate) enum Arrived<'a> {
    Batch(&'a mut Delivery),
    Mark(Mark),
}

pub(crate) struct Inbox {
    messages: Receiver<(usize, Message)>,
    sender: Sender<(usize, Message)>,
    origins: Vec<Origin>,
    inputs: Vec<Input>,
    current: Option<Delivery>,
    open_links: usize,
    ending: Ending,
    barriers: usize,
    /// What came behind a barrier. Credit bounds it, as it is not refunded meanwhile.
    held_back: VecDeque<(usize, Message)>,
    /// The same once the barrier has passed. It is older than anything in the channel.
    released: VecDeque<(usize, Message)>,
    watermarks: Watermarks,
    leash: Leash,
}

impl Inbox {
    /// An inbox for links with these `windows`, which must then be admitted, into a bolt with these inputs.
    pub fn new(
        windows: impl Iterator<Item = Window>,
        inputs: impl Iterator<Item = Blank>,
        watermarks: Watermarks,
    ) -> Self {
        // An end and a barrier need no credit.
        let room = windows.map(|window| window.max_in_flight() + 2).sum();
        let (sender, messages) = bounded(room);
        Self {
            messages,
            sender,
            origins: Vec::new(),
            inputs: inputs
                .map(|blank| Input { meter: Meter::default(), blank, spare: None })
                .collect(),
            current: None,
            open_links: 0,
            ending: Ending::Finished,
            barriers: 0,
            held_back: VecDeque::new(),
            released: VecDeque::new(),
            watermarks,
            leash: Leash::new(),
        }
    }

    /// The way in for the next link to be admitted. `bell` wakes the inbox's executor.
    pub fn entrance(&self, bell: Arc<Bell>) -> Entrance {
        Entrance { number: self.origins.len(), inbox: self.sender.clone(), bell }
    }

    /// Adds a link that feeds this input, and perhaps carries watermarks.
    pub fn admit(&mut self, input: usize, window: Window, till: End<Till>, is_timed: bool) {
        let (lead, withheld) = Default::default();
        self.origins.push(Origin { input, window, till, ahead: false, lead, withheld });
        self.watermarks.admit(is_timed.then_some(input));
        self.open_links += 1;
    }

    /// What to work on, if there is anything in front of the barrier.
    pub fn next(&mut self, now: Instant) -> Option<Arrived<'_>> {
        let mut is_due = self.next_review().is_some_and(|time| time <= now);
        while self.current.is_none() {
            if std::mem::take(&mut is_due) {
                let watermark = self.watermarks.review(now);
                self.release_credit(now);
                if let Some(watermark) = watermark {
                    return Some(Arrived::Mark(Mark::Watermark(watermark)));
                }
            }
            if self.is_aligned() {
                break;
            }
            match self.released.pop_front().or_else(|| self.messages.try_recv().ok())? {
                (link, message) if self.origins[link].ahead => {
                    self.held_back.push_back((link, message))
                }
                (link, Message::Batch { payload, tuples, charge }) => {
                    let input = self.origins[link].input;
                    let (parcel, encoded) = match payload {
                        Payload::Parcel(parcel) => (parcel, None),
                        Payload::Encoded(bytes) => {
                            let Input { spare, blank, .. } = &mut self.inputs[input];
                            (spare.take().unwrap_or_else(blank), Some(bytes))
                        }
                    };
                    let (position, begun) = (0, Instant::now());
                    self.current = Some(Delivery {
                        input,
                        position,
                        parcel,
                        encoded,
                        tuples,
                        promise: *self.watermarks.link(link),
                        link,
                        charge,
                        begun,
                    });
                }
                (link, Message::End(ending)) => {
                    self.open_links -= 1;
                    self.ending = self.ending.max(ending);
                    // A stream that has only stopped will go on from where it is.
                    if ending == Ending::Finished {
                        (self.watermarks.link(link).activity, is_due) = (Activity::Absent, true);
                    }
                }
                (link, Message::Barrier) => {
                    self.origins[link].ahead = true;
                    self.barriers += 1;
                    self.release_credit(now);
                }
                (link, Message::Mark(mark)) => {
                    self.refund(link, self.origins[link].window.least_charge(), None);
                    let Mark::Watermark(watermark) = mark else { return Some(Arrived::Mark(mark)) };
                    self.origins[link].lead.mark(watermark.time);
                    (*self.watermarks.link(link), is_due) = (watermark, true);
                }
            }
        }
        self.current.as_mut().map(Arrived::Batch)
    }

    /// When `next` may have something, though nothing has come.
    pub fn next_review(&self) -> Option<Instant> {
        self.watermarks.next_review().into_iter().chain(self.leash.next_adjustment()).min()
    }

    /// Whether a sender is too far ahead in event time. One whose barrier is awaited never is.
    fn must_wait(&mut self, link: usize) -> bool {
        self.barriers == 0
            && self.origins[link].lead.beyond(self.watermarks.told.time) > self.leash.length
    }

    /// Returns the credit of the senders that need wait no longer.
    fn release_credit(&mut self, now: Instant) {
        let held_at = |inbox: &Self| {
            let is_held = inbox.origins.iter().any(|origin| !origin.withheld.is_empty());
            is_held.then_some(inbox.watermarks.told.time)
        };
        self.leash.adjust(held_at(self), now);
        for link in 0..self.origins.len() {
            if !self.origins[link].withheld.is_empty() && !self.must_wait(link) {
                let Origin { withheld, till, .. } = &mut self.origins[link];
                withheld.drain(..).for_each(|refund| till.send(refund));
            }
        }
        self.leash.adjust(held_at(self), now);
    }

    fn refund(&mut self, link: usize, charge: usize, parcel: Option<Box<dyn AnyParcel>>) {
        let (must_wait, senders) = (self.must_wait(link), self.origins.len());
        let origin = &mut self.origins[link];
        let price = self.inputs[origin.input].meter.price(origin.window, senders);
        if must_wait {
            origin.withheld.push(Refund { charge, price, parcel });
            self.leash.adjust(Some(self.watermarks.told.time), Instant::now());
        } else {
            origin.till.send(Refund { charge, price, parcel });
        }
    }

    /// Whether the barrier has come from every sender, and all that was in front of it is done.
    pub fn is_aligned(&self) -> bool {
        self.barriers == self.origins.len()
    }

    /// Lets in what is behind the barrier.
    pub fn pass_barrier(&mut self) {
        self.barriers = 0;
        self.origins.iter_mut().for_each(|origin| origin.ahead = false);
        self.released = std::mem::take(&mut self.held_back);
    }

    /// Refunds the current batch if all its tuples are done.
    pub fn refund_if_done(&mut self) {
        let Some(done) = self.current.take_if(|current| current.position == current.tuples) else {
            return;
        };
        // The time includes pauses, so that the queue in front of a held-up bolt is short too.
        let Input { meter, spare, .. } = &mut self.inputs[done.input];
        meter.record(done.tuples, done.begun.elapsed());
        let origin = &mut self.origins[done.link];
        origin.lead.tuples += done.tuples as u64;
        // The sender drops the tuples, because memory is freed fastest by the thread that
        // allocated it. A buffer that a huge tuple has stretched is not kept.
        let mut parcel = (done.charge <= origin.window.bytes()).then_some(done.parcel);
        if let End::Away { .. } = origin.till {
            *spare = parcel.take();
        }
        self.refund(done.link, done.charge, parcel);
    }

    /// How the input ended, once every sender has ended it. One that stopped outweighs the rest.
    pub fn ending(&self) -> Option<Ending> {
        (self.open_links == 0).then_some(self.ending)
    }
}
