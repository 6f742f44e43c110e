//! The receiving end of all the links into one executor, where barriers are aligned.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::credit::{Meter, Window};
use super::link::{Link, Message, Refund, post};
use crate::batch::AnyParcel;
use crate::component::Ending;
use crate::executor::Bell;

/// What the inbox knows of one sender.
struct Origin {
    input: usize,
    window: Window,
    refunds: Sender<Refund>,
    waiting: Arc<AtomicBool>,
    bell: Arc<Bell>,
    /// Whether its barrier has come, and those of some other senders have not.
    ahead: bool,
}

/// A batch that the executor is working on.
pub(crate) struct Delivery {
    /// Which of the bolt's inputs it came in on.
    pub input: usize,
    /// How many of its tuples are done.
    pub position: usize,
    pub parcel: Box<dyn AnyParcel>,
    pub tuples: usize,
    link: usize,
    charge: usize,
    begun: Instant,
}

pub(crate) struct Inbox {
    messages: Receiver<(usize, Message)>,
    origins: Vec<Origin>,
    meters: Vec<Meter>,
    current: Option<Delivery>,
    open_links: usize,
    ending: Ending,
    barriers: usize,
    /// What came behind a barrier. Credit bounds it, as it is not refunded meanwhile.
    held_back: VecDeque<(usize, Message)>,
    /// The same once the barrier has passed. It is older than anything in the channel.
    released: VecDeque<(usize, Message)>,
}

/// One sender that an inbox is to have.
pub(crate) struct Feeder {
    /// Which of the bolt's inputs it feeds.
    pub input: usize,
    pub bell: Arc<Bell>,
    /// How many executors the edge has at its wider end.
    pub width: usize,
    /// Whether it is on the receiver's thread.
    pub near: bool,
}

impl Inbox {
    /// An inbox for the executor that `bell` wakes, and a link to it for each of `feeders`.
    pub fn new(bell: &Arc<Bell>, feeders: Vec<Feeder>) -> (Self, Vec<Link>) {
        // An end and a barrier need no credit.
        let room = feeders.iter().map(|feeder| Window::new(feeder.width).max_in_flight() + 2).sum();
        let (sender, messages) = bounded(room);
        let inputs = feeders.iter().map(|feeder| feeder.input + 1).max().unwrap_or(0);
        let meters = (0..inputs).map(|_| Meter::default()).collect();
        let ends = feeders.into_iter().enumerate().map(|(number, feeder)| {
            let window = Window::new(feeder.width);
            let (refund, refunds) = bounded(window.max_in_flight());
            let waiting = Arc::<AtomicBool>::default();
            let link = Link {
                number,
                inbox: sender.clone(),
                receiver: bell.clone(),
                refunds,
                waiting: waiting.clone(),
                near: feeder.near,
                window,
                price: window.top_price(),
                in_flight: 0,
                queue: VecDeque::new(),
                spares: Vec::new(),
            };
            let Feeder { input, bell, .. } = feeder;
            (Origin { input, window, refunds: refund, waiting, bell, ahead: false }, link)
        });
        let (origins, links): (Vec<_>, Vec<_>) = ends.unzip();
        let inbox = Self {
            messages,
            origins,
            meters,
            current: None,
            open_links: links.len(),
            ending: Ending::Finished,
            barriers: 0,
            held_back: VecDeque::new(),
            released: VecDeque::new(),
        };
        (inbox, links)
    }

    /// The batch to work on, if there is one in front of the barrier.
    pub fn current(&mut self) -> Option<&mut Delivery> {
        while self.current.is_none() && !self.is_aligned() {
            match self.released.pop_front().or_else(|| self.messages.try_recv().ok())? {
                (link, message) if self.origins[link].ahead => {
                    self.held_back.push_back((link, message))
                }
                (link, Message::Batch { parcel, tuples, charge }) => {
                    let input = self.origins[link].input;
                    let begun = Instant::now();
                    self.current =
                        Some(Delivery { input, position: 0, parcel, tuples, link, charge, begun });
                }
                (_, Message::End(ending)) => {
                    self.open_links -= 1;
                    self.ending = self.ending.max(ending);
                }
                (link, Message::Barrier) => {
                    self.origins[link].ahead = true;
                    self.barriers += 1;
                }
            }
        }
        self.current.as_mut()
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
        let meter = &mut self.meters[done.input];
        meter.record(done.tuples, done.begun.elapsed());
        let origin = &self.origins[done.link];
        let price = meter.price(origin.window, self.origins.len());
        // The sender drops the tuples, because memory is freed fastest by the thread that
        // allocated it. A buffer that a huge tuple has stretched is not kept.
        let parcel = (done.charge <= origin.window.bytes()).then_some(done.parcel);
        post(&origin.refunds, Refund { charge: done.charge, price, parcel });
        if origin.waiting.swap(false, Ordering::AcqRel) {
            origin.bell.ring();
        }
    }

    /// How the input ended, once every sender has ended it. One that stopped outweighs the rest.
    pub fn ending(&self) -> Option<Ending> {
        (self.open_links == 0).then_some(self.ending)
    }
}
