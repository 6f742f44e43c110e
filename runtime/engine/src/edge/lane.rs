//! Fills a batch for each of a sender's links.

use std::any::Any;
use std::mem;
use std::sync::atomic::Ordering;

use anyhow::{Result, anyhow};

use super::ends::{Message, Payload};
use super::link::{Distance, Link};
use crate::batch::{Batch, Parcel};
use crate::component::Ending;
use crate::executor::{Pause, Site};
use crate::fault::{caught, permanent};
use crate::time::Mark;
use crate::tracking::Tag;
use crate::tuple::Tuple;

/// What an executor asks of its edges.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    /// Send what was waiting for credit, and pause the executor if some still is.
    Retry,
    /// Send partly filled batches where there is credit.
    Flush,
    /// Send partly filled batches, and pause the executor until they have left.
    Seal,
    /// Seal, and then end the stream.
    End(Ending),
    /// Seal, and then send a barrier.
    Barrier,
    /// Seal, and then send a mark, if the receiver has a use for it.
    Mark(Mark),
    /// Send again the marks that still hold. An output answers this itself.
    Repeat,
}

pub(super) struct Lane<T: Tuple + ?Sized> {
    pub open: Parcel<T>,
    /// How many of the open batch's tuples have been charged, and how much.
    charged: usize,
    charge: usize,
    /// How many batches have left for this runner, and the encoded size of a tuple in a recent one.
    batches: u64,
    tuple_bytes: f64,
    pub link: Link,
}

impl<T: Tuple + ?Sized> Lane<T> {
    /// Charges for the tuples added since the last call, `bytes` each and `excess` on top, and
    /// sends the batch if that fills it. Says whether there were any.
    #[inline(always)]
    pub fn settle(&mut self, bytes: usize, excess: usize, sender: &Site) -> bool {
        let added = self.open.tuples.len() - self.charged;
        self.charged += added;
        self.charge += added * bytes.max(self.link.price()) + excess;
        if self.charge >= self.link.window.batch() {
            self.seal(sender);
        }
        added > 0
    }

    /// Sends `batch` as it is, and leaves an empty one in its place. The lane must be empty.
    pub fn send_whole(
        &mut self,
        batch: &mut T::Batch,
        tags: &mut Vec<Tag>,
        charge: usize,
        sender: &Site,
    ) {
        mem::swap(&mut self.open.tuples, batch);
        mem::swap(&mut self.open.tags, tags);
        self.charge = charge.max(self.open.tuples.len() * self.link.price());
        self.seal(sender);
        mem::swap(&mut self.open.tuples, batch);
        mem::swap(&mut self.open.tags, tags);
    }

    fn signal(&mut self, signal: Signal, sender: &Site) {
        match signal {
            Signal::Retry => self.send_queued(sender),
            Signal::Flush if self.charged == 0 || !self.link.has_credit() => {}
            Signal::Flush | Signal::Seal => self.seal(sender),
            Signal::End(ending) => self.mark(Message::End(ending), sender),
            Signal::Barrier => self.mark(Message::Barrier, sender),
            Signal::Mark(mark) if self.link.carries_marks => {
                self.seal(sender);
                self.link.queue.pop_back_if(|last| last.is_watermark());
                self.mark(Message::Mark(mark), sender)
            }
            Signal::Mark(_) | Signal::Repeat => {}
        }
    }

    fn mark(&mut self, marker: Message, sender: &Site) {
        self.seal(sender);
        self.link.queue.push_back(marker);
        self.send_queued(sender);
    }

    #[inline(never)]
    fn seal(&mut self, sender: &Site) {
        let tuples = self.open.tuples.len();
        if tuples == 0 {
            return;
        }
        let charge = mem::take(&mut self.charge).max(self.link.window.least_charge());
        self.charged = 0;
        match caught(|| self.pack()) {
            Ok(payload) => self.link.queue.push_back(Message::Batch { tuples, payload, charge }),
            Err(error) => {
                self.open.clear();
                sender.fail(permanent(error));
            }
        }
        self.send_queued(sender);
    }

    /// Takes the open batch out.
    fn pack(&mut self) -> Result<Payload> {
        if self.link.distance == Distance::Remote {
            let bytes = self.open.encode()?;
            self.open.clear();
            self.count(bytes.len());
            return Ok(Payload::Encoded(bytes.into()));
        }
        self.batches += 1;
        let tuples = self.open.tuples.len() as f64;
        if self.batches == 1 {
            self.open.prove()?;
        }
        let is_sample = self.batches.is_power_of_two() || self.batches.is_multiple_of(256);
        if is_sample && self.link.traffic.is_some() {
            self.tuple_bytes = self.open.encode().map_or(0.0, |bytes| bytes.len() as f64) / tuples;
        }
        self.count((tuples * self.tuple_bytes) as usize);
        let spare =
            self.link.spares.pop().and_then(|spare| (spare as Box<dyn Any>).downcast().ok());
        let mut parcel: Box<Parcel<T>> = spare.unwrap_or_default();
        parcel.clear();
        mem::swap(&mut *parcel, &mut self.open);
        Ok(Payload::Parcel(parcel))
    }

    fn count(&self, bytes: usize) {
        self.link
            .traffic
            .as_ref()
            .inspect(|sum| _ = sum.fetch_add(bytes as u64, Ordering::Relaxed));
    }

    fn send_queued(&mut self, sender: &Site) {
        if !self.link.send_queued() {
            sender.pace.pause(Pause::Credit);
        }
    }
}

/// One sender's lanes on one edge, in the order of the receivers.
pub(crate) struct Fan<T: Tuple + ?Sized> {
    pub(super) lanes: Vec<Lane<T>>,
    pub(super) sender: Site,
}

impl<T: Tuple + ?Sized> Fan<T> {
    pub fn new(links: Vec<Link>, sender: Site) -> Self {
        let lane = |link| Lane {
            open: Parcel::default(),
            charged: 0,
            charge: 0,
            batches: 0,
            tuple_bytes: 0.0,
            link,
        };
        Self { lanes: links.into_iter().map(lane).collect(), sender }
    }

    pub fn width(&self) -> usize {
        self.lanes.len()
    }

    /// Sends to an executor that user code chose.
    #[inline(always)]
    pub fn push_to(&mut self, executor: usize, tuple: &T) {
        let Some(lane) = self.lanes.get_mut(executor) else { return self.refuse(executor) };
        let bytes = lane.open.tuples.push(tuple);
        if let Some(tracker) = &self.sender.pace.tracker {
            lane.open.tags.push(tracker.tag());
        }
        lane.settle(bytes, 0, &self.sender);
    }

    #[cold]
    fn refuse(&self, executor: usize) {
        let last = self.width() - 1;
        self.sender.fail(anyhow!("a tuple was sent to executor {executor}, but the receiving bolt has executors 0 to {last}"));
    }

    pub fn signal(&mut self, signal: Signal) {
        self.lanes.iter_mut().for_each(|lane| lane.signal(signal, &self.sender));
    }
}
