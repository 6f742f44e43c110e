//! Fills batches for one link.

use std::borrow::Borrow;
use std::mem;
use std::rc::Rc;

use super::link::{Link, Message};
use crate::batch::{Batch, Parcel};
use crate::executor::{Pace, Pause};
use crate::output::Signal;
use crate::tuple::Tuple;

/// A tuple that is either borrowed or moved, known at compile time.
pub(super) trait Given<T: Tuple + ?Sized> {
    fn get(&self) -> &T;

    /// Adds the tuple to `batch` and returns its size.
    fn put(self, batch: &mut T::Batch) -> usize;
}

impl<T: Tuple + ?Sized> Given<T> for &T {
    #[inline(always)]
    fn get(&self) -> &T {
        self
    }

    #[inline(always)]
    fn put(self, batch: &mut T::Batch) -> usize {
        batch.push(self)
    }
}

pub(super) struct Moved<T: Tuple + ?Sized>(pub T::Owned);

impl<T: Tuple + ?Sized> Given<T> for Moved<T> {
    #[inline(always)]
    fn get(&self) -> &T {
        self.0.borrow()
    }

    #[inline(always)]
    fn put(self, batch: &mut T::Batch) -> usize {
        batch.push_owned(self.0)
    }
}

pub(super) struct Lane<T: Tuple + ?Sized> {
    open: Parcel<T>,
    /// What the open batch has been charged so far.
    charge: usize,
    pub link: Link,
    pace: Rc<Pace>,
}

impl<T: Tuple + ?Sized> Lane<T> {
    pub fn new(link: Link, pace: Rc<Pace>) -> Self {
        Self { open: Parcel::default(), charge: 0, link, pace }
    }

    /// Adds a tuple, and says whether that filled the batch and sent it off.
    #[inline(always)]
    pub fn push(&mut self, tuple: impl Given<T>) -> bool {
        self.charge += tuple.put(&mut self.open.tuples).max(self.link.price);
        let full = self.charge >= self.link.window.batch();
        if full {
            self.seal();
        }
        full
    }

    /// Adds a tuple with the hash of its key.
    #[inline(always)]
    pub fn push_keyed(&mut self, tuple: impl Given<T>, hash: u32) {
        self.open.hashes.push(hash);
        self.push(tuple);
    }

    /// Whether no batch is being filled.
    pub fn is_empty(&self) -> bool {
        self.charge == 0
    }

    pub fn signal(&mut self, signal: Signal) {
        match signal {
            Signal::Retry => self.send_queued(),
            Signal::Flush if self.is_empty() || !self.link.has_credit() => {}
            Signal::Flush | Signal::Seal => self.seal(),
            Signal::End(ending) => {
                self.seal();
                self.link.queue.push_back(Message::End(ending));
                self.send_queued();
            }
        }
    }

    #[inline(never)]
    fn seal(&mut self) {
        if self.is_empty() {
            return;
        }
        let spare = self.link.spares.pop().and_then(|spare| spare.downcast().ok());
        let mut parcel: Box<Parcel<T>> = spare.unwrap_or_default();
        parcel.tuples.clear();
        parcel.hashes.clear();
        mem::swap(&mut *parcel, &mut self.open);
        let charge = mem::take(&mut self.charge).max(self.link.window.least_charge());
        self.link.queue.push_back(Message::Batch { tuples: parcel.tuples.len(), parcel, charge });
        self.send_queued();
    }

    fn send_queued(&mut self) {
        if !self.link.send_queued() {
            self.pace.pause(Pause::Credit);
        }
    }
}
