//! How an executor is woken from other threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use crossbeam_channel::{Receiver, Sender, unbounded};
use futures_util::task::AtomicWaker;

/// Asks for a turn, from any thread. Many rings make one turn.
#[derive(Default)]
pub(crate) struct Bell {
    pub(super) rung: AtomicBool,
    pub(super) waker: AtomicWaker,
}

impl Bell {
    pub fn ring(&self) {
        if !self.rung.swap(true, Ordering::AcqRel) {
            self.waker.wake();
        }
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}

/// The way to an executor in this runner for what needs no credit: notes, which the pending
/// messages bound, and state that moves.
pub(crate) struct Letterbox<T>(Sender<T>, Arc<Bell>);

impl<T> Letterbox<T> {
    /// A letterbox for the executor that `bell` wakes, and its other end.
    pub fn new(bell: Arc<Bell>) -> (Self, Receiver<T>) {
        let (sender, letters) = unbounded();
        (Self(sender, bell), letters)
    }

    pub fn receive(&self, letter: T) {
        // An executor that has closed has no use for it.
        let _ = self.0.send(letter);
        self.1.ring();
    }
}

impl<T> Clone for Letterbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}
