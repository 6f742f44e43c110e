//! The writing end of a logged source: it gathers messages into entries, and acknowledges them.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, JoinHandle};

use anyhow::{Error, Result, ensure};
use bytes::Bytes;
use koel_engine::{Data, Log, caught, encode, persistently};
use parking_lot::{Condvar, Mutex};

/// Senders wait while this many bytes wait for the log.
const ENTRY_BYTES: usize = 1 << 20;
/// The log waits while it is this many entries ahead of the spout.
const ENTRIES_AHEAD: u64 = 8;

type Acknowledge = Box<dyn FnOnce() + Send>;

/// Messages, and what to call once they are safe.
#[derive(Default)]
pub(super) struct Entry {
    pub messages: Vec<Bytes>,
    acknowledgements: Vec<Acknowledge>,
    bytes: usize,
}

impl Entry {
    /// An entry that was acknowledged when it was logged.
    pub fn of(messages: Vec<Bytes>) -> Self {
        Self { messages, ..Self::default() }
    }

    pub fn acknowledge(self) {
        self.acknowledgements.into_iter().for_each(|acknowledge| acknowledge());
    }
}

#[derive(Default)]
pub(super) struct Progress {
    incoming: Entry,
    /// How many inlets there are, and how many are in the middle of a message.
    inlets: usize,
    receiving: usize,
    closed: bool,
    /// Whether there will be no further entry, and the reason if it is a failure.
    pub ended: bool,
    pub error: Option<Error>,
    /// The numbers of the next entry to write, of the one being read, and of the first still needed.
    pub written: u64,
    pub read: u64,
    pub needed: u64,
    /// With no store, the entries from `read` on.
    pub unread: VecDeque<Entry>,
    pub reader: Option<Waker>,
}

#[derive(Default)]
pub(super) struct Shared {
    pub progress: Mutex<Progress>,
    pub changed: Condvar,
}

impl Shared {
    pub fn change<R>(&self, change: impl FnOnce(&mut Progress) -> R) -> R {
        let result = change(&mut self.progress.lock());
        self.changed.notify_all();
        result
    }
}

/// Where a source puts its messages. It may be cloned and used from any thread.
pub struct Inlet<T> {
    shared: Arc<Shared>,
    message: PhantomData<fn(T)>,
}

impl<T: Data> Inlet<T> {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        shared.change(|progress| progress.inlets += 1);
        Self { shared, message: PhantomData }
    }

    /// Adds a message. `acknowledge` is called, on another thread, once it is safe.
    ///
    /// It waits while the topology is behind, and fails once the run has ended.
    pub fn send(&self, message: &T, acknowledge: impl FnOnce() + Send + 'static) -> Result<()> {
        self.receive(|| Ok((encode(message)?, Some(Box::new(acknowledge)))))
    }

    /// Adds the message that `take` gets from where it cannot be put back. It is called only when
    /// the message is sure to be logged, even by a run that is stopping, so it must not block.
    pub(crate) fn take_from(&self, take: impl FnOnce() -> Result<T>) -> Result<()> {
        self.receive(|| Ok((encode(&take()?)?, None)))
    }

    fn receive(&self, get: impl FnOnce() -> Result<(Vec<u8>, Option<Acknowledge>)>) -> Result<()> {
        let mut progress = self.shared.progress.lock();
        let full =
            |progress: &mut Progress| progress.incoming.bytes >= ENTRY_BYTES && !progress.closed;
        self.shared.changed.wait_while(&mut progress, full);
        ensure!(!progress.closed, "the run has ended");
        progress.receiving += 1;
        drop(progress);
        let got = caught(get);
        self.shared.change(|Progress { incoming, receiving, .. }| {
            *receiving -= 1;
            let (message, acknowledge) = got?;
            incoming.bytes += message.len() + size_of::<Bytes>();
            incoming.messages.push(message.into());
            incoming.acknowledgements.extend(acknowledge);
            Ok(())
        })
    }

    /// Runs `source` on a thread of its own.
    pub(crate) fn feed_from(
        self,
        source: impl FnOnce(Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        thread::Builder::new().name("koel-source".into()).spawn(move || {
            if let Err(error) = caught(|| source(self.clone())) {
                // Once it is closed, the error only says so.
                self.shared.change(|progress| {
                    if !mem::replace(&mut progress.closed, true) {
                        progress.error = Some(error);
                    }
                });
            }
        })?;
        Ok(())
    }
}

impl<T: Data> Clone for Inlet<T> {
    fn clone(&self) -> Self {
        Self::new(self.shared.clone())
    }
}

impl<T> Drop for Inlet<T> {
    fn drop(&mut self) {
        self.shared.change(|progress| {
            progress.inlets -= 1;
            progress.closed |= progress.inlets == 0;
        });
    }
}

/// A log and the thread that writes it. Dropping it writes what was taken in.
pub(super) struct Journal {
    pub shared: Arc<Shared>,
    pub log: Option<Arc<dyn Log>>,
    writer: Option<JoinHandle<()>>,
}

impl Journal {
    /// The next entry will have the number `written`.
    pub fn start(log: Option<Arc<dyn Log>>, written: u64) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        shared.change(|progress| progress.written = written);
        let (ours, its_log) = (shared.clone(), log.clone());
        let writer = thread::Builder::new().name("koel-log".into()).spawn(move || {
            let failed = caught(|| write(&shared, its_log.as_deref())).err();
            let reader = shared.change(|progress| {
                (progress.closed, progress.ended, progress.error) =
                    (true, true, failed.or(progress.error.take()));
                progress.reader.take()
            });
            reader.into_iter().for_each(Waker::wake);
        })?;
        Ok(Self { shared: ours, log, writer: Some(writer) })
    }

    /// Takes no more messages, and waits until those that were taken are in the log.
    pub fn close(&self) {
        self.shared.change(|progress| progress.closed = true);
        self.shared
            .changed
            .wait_while(&mut self.shared.progress.lock(), |progress| !progress.ended);
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.close();
        let _ = self.writer.take().map(JoinHandle::join);
        self.log.as_deref().inspect(|&log| trim(log, self.shared.progress.lock().needed));
    }
}

fn write(shared: &Shared, log: Option<&dyn Log>) -> Result<()> {
    let mut trimmed = 0;
    loop {
        let mut progress = shared.progress.lock();
        shared.changed.wait_while(&mut progress, |progress| {
            let wanted = !progress.incoming.messages.is_empty()
                && progress.written < progress.read + ENTRIES_AHEAD;
            !(wanted || progress.needed > trimmed || (progress.closed && progress.receiving == 0))
        });
        let (number, needed, last) =
            (progress.written, progress.needed, progress.closed && progress.receiving == 0);
        let wanted = last || number < progress.read + ENTRIES_AHEAD;
        let entry = if wanted { mem::take(&mut progress.incoming) } else { Entry::default() };
        drop(progress);
        shared.changed.notify_all();
        if !entry.messages.is_empty() {
            let mut unread = Some(entry);
            if let Some((log, entry)) = log.and_then(|log| Some((log, unread.take()?))) {
                let encoded = Bytes::from(encode(&entry.messages)?);
                persistently(|| log.append(number, encoded.clone()))?;
                entry.acknowledge();
            }
            let reader = shared.change(|progress| {
                progress.written += 1;
                progress.unread.extend(unread);
                progress.reader.take()
            });
            reader.into_iter().for_each(Waker::wake);
        }
        if last {
            return Ok(());
        }
        if mem::replace(&mut trimmed, needed) < needed {
            log.inspect(|&log| trim(log, needed));
        }
    }
}

fn trim(log: &dyn Log, needed: u64) {
    if let Err(error) = log.trim(needed) {
        tracing::warn!("old input stays in the log for now: {error:#}");
    }
}
