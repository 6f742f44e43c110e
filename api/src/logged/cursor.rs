//! The reading end of a logged source.

use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Poll, Waker};

use anyhow::Result;
use koel_engine::{Context, Data, decode, permanent, persistently};
use serde::{Deserialize, Serialize};

use super::journal::{Entry, Inlet, Journal};

/// The next message to emit.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    entry: u64,
    message: usize,
    /// The entries below this had been written, so it is an error if one is missing.
    written: u64,
}

pub(crate) struct Cursor<T> {
    journal: Arc<Journal>,
    place: Place,
    /// The entry at `place`, once it is read.
    entry: Option<Entry>,
    waker: Waker,
    message: PhantomData<fn() -> T>,
}

impl<T: Data> Cursor<T> {
    /// Opens the component's log at `from`, or at its start. The first time in a process, `start`
    /// is called to set the source going. After a restart it is still going.
    pub fn open(
        context: &Context,
        from: Option<Place>,
        start: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let log = context.log();
        let entries = log.as_ref().map_or(Ok(0..0), |log| persistently(|| log.entries()));
        let entries = entries.map_err(permanent)?;
        let place = from.unwrap_or(Place { entry: entries.start, message: 0, written: 0 });
        let at = |journal| Self {
            journal,
            place,
            entry: None,
            waker: context.waker(),
            message: PhantomData,
        };
        let journal = context.lasting(|| {
            let cursor = at(Arc::new(Journal::start(log, entries.end.max(place.written))?));
            start(&cursor).map(|()| cursor.journal)
        })?;
        journal.shared.change(|progress| progress.read = place.entry);
        Ok(at(journal))
    }

    /// A way in for the source. The input ends when all that were made are gone.
    pub fn inlet(&self) -> Inlet<T> {
        Inlet::new(self.journal.shared.clone())
    }

    pub fn place(&self) -> Place {
        Place { written: self.journal.shared.progress.lock().written, ..self.place }
    }

    /// The next message, or none at the end of the input. After `Pending` the executor is woken.
    pub fn next(&mut self) -> Result<Poll<Option<T>>> {
        let entry = match self.entry.take() {
            Some(entry) => entry,
            None => match self.load().map_err(permanent)? {
                Poll::Ready(Some(entry)) => entry,
                other => return Ok(other.map(|_| None)),
            },
        };
        let message = decode(&entry.messages[self.place.message]).map_err(permanent)?;
        self.place.message += 1;
        if self.place.message < entry.messages.len() {
            self.entry = Some(entry);
        } else {
            (self.place.entry, self.place.message) = (self.place.entry + 1, 0);
            self.journal.shared.change(|progress| progress.read = self.place.entry);
            entry.acknowledge();
        }
        Ok(Poll::Ready(Some(message)))
    }

    fn load(&self) -> Result<Poll<Option<Entry>>> {
        let mut progress = self.journal.shared.progress.lock();
        if self.place.entry == progress.written {
            progress.reader = Some(self.waker.clone());
            return match progress.ended {
                true => progress.error.take().map_or(Ok(Poll::Ready(None)), Err),
                false => Ok(Poll::Pending),
            };
        }
        let unread = progress.unread.pop_front();
        drop(progress);
        unread
            .map_or_else(|| self.stored(self.place.entry), Ok)
            .map(|entry| Poll::Ready(Some(entry)))
    }

    fn stored(&self, number: u64) -> Result<Entry> {
        let log = self.journal.log.as_ref().expect("an entry is in memory or in the log");
        Ok(Entry::of(decode(&persistently(|| log.entry(number))?)?))
    }

    /// Calls `visit` with each message that is in the store and has yet to be read.
    pub fn peek_all(&self, mut visit: impl FnMut(T) -> Result<()>) -> Result<()> {
        let Place { entry, mut message, written } = self.place();
        for number in entry..written {
            let messages = self.stored(number).map_err(permanent)?.messages;
            messages[std::mem::take(&mut message)..]
                .iter()
                .try_for_each(|it| visit(decode(it)?))?;
        }
        Ok(())
    }

    /// Ends the input with what has been taken in so far.
    pub fn close(&self) {
        self.journal.close();
    }

    /// Lets go of what lies before `place`, which a checkpoint holds.
    pub fn release(&self, place: Place) {
        self.journal.shared.change(|progress| progress.needed = place.entry);
    }
}
