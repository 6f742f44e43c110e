//! Publishes live. Events gather into batches for as long as the links are busy, and no longer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::Serialize;
use tokio::sync::Notify;

use super::access::{Access, PAUSE, persist};
use super::{Client, Task};
use crate::duplex::Duplex;
use crate::event::{FULL, Packer};
use crate::routing::WINDOW;
use crate::wire::{FromClient, Hello, ToClient};
use crate::{Batch, Error, Parcel};

/// How long it looks for a broker, and how long dropping it waits.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// With so many parcels under way, the next waits until it is full.
const BUSY: usize = 8;

/// Publishes under one topic. Its events reach each subscriber in order.
///
/// If its broker dies, it sends again through another whatever was not yet accepted. Dropping it waits
/// up to ten seconds for that, but only [`flush`](Self::flush) tells how it went.
pub struct Publisher {
    shared: Arc<Shared>,
    _task: Task,
    _client: Client,
}

struct Shared {
    state: Mutex<State>,
    /// Wakes the caller, and the task.
    progress: Condvar,
    work: Notify,
}

struct State {
    /// What the next parcel is like. Its `to` is where it starts.
    next: Parcel,
    open: Packer,
    /// What is not yet accepted, its cost, and how much of it the broker has.
    sealed: VecDeque<Parcel>,
    cost: usize,
    sent: usize,
    has_missed: bool,
    failure: Option<Error>,
}

impl State {
    fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.open.size() == 0
    }

    fn push(&mut self, batch: Batch, announces: bool) {
        self.next.to += u64::from(batch.count);
        self.cost += batch.cost();
        self.sealed.push_back(Parcel { announces, ..self.next.with(batch) });
    }

    fn seal(&mut self) {
        let batch = self.open.take();
        self.push(batch, false);
    }

    fn next_to_send(&mut self) -> Option<Parcel> {
        if self.sent == self.sealed.len()
            && self.sent < BUSY
            && self.open.size() > 0
            && self.cost < WINDOW
        {
            self.seal();
        }
        self.sealed.get(self.sent).cloned().inspect(|_| self.sent += 1)
    }

    fn accept(&mut self, parcels: usize, since: u64) {
        let parcels = parcels.min(self.sent);
        self.cost -= self.sealed.drain(..parcels).map(|it| it.batch.cost()).sum::<usize>();
        self.sent -= parcels;
        self.has_missed |= std::mem::replace(&mut self.next.since, since) < since;
    }
}

impl Client {
    /// Starts to publish live: to those who are subscribed now, with nothing kept.
    pub fn publisher(&self, topic: &str) -> Result<Publisher, Error> {
        self.publisher_from(Parcel::start(topic.parse()?, rand::random()), PATIENCE)
    }

    /// One whose first parcel starts where this one ends.
    pub(super) fn publisher_from(
        &self,
        next: Parcel,
        patience: Duration,
    ) -> Result<Publisher, Error> {
        let (open, sealed, cost, sent, has_missed, failure) = Default::default();
        let state = Mutex::new(State { next, open, sealed, cost, sent, has_missed, failure });
        let shared = Arc::new(Shared { state, progress: Condvar::new(), work: Notify::new() });
        let (access, its_shared) = (self.0.access.clone(), shared.clone());
        let channel = self.wait(async move { its_shared.connect(&access, patience).await })?;
        let task =
            self.0.handle.spawn(shared.clone().run(self.0.access.clone(), channel, patience));
        Ok(Publisher { shared, _task: Task(task), _client: self.clone() })
    }
}

impl Publisher {
    /// Adds an event. It waits only while 2 MiB are under way.
    #[inline]
    pub fn publish<T: Serialize + ?Sized>(&mut self, event: &T) -> Result<(), Error> {
        let mut state = self.shared.state.lock();
        if state.open.size() >= FULL || state.failure.is_some() {
            self.wait(&mut state, |it| it.open.size() < FULL || it.cost < WINDOW)?;
            if state.open.size() >= FULL {
                state.seal();
            }
        }
        let was_empty = state.open.size() == 0;
        state.open.encode(event)?;
        drop(state);
        if was_empty {
            self.shared.work.notify_one();
        }
        Ok(())
    }

    pub(super) fn send(&mut self, batch: Batch, announces: bool) -> Result<(), Error> {
        let mut state = self.shared.state.lock();
        self.wait(&mut state, |it| it.cost < WINDOW)?;
        state.push(batch, announces);
        self.shared.work.notify_one();
        Ok(())
    }

    /// Waits until every event so far is with the brokers of all who want it. After
    /// [`Error::Missed`] it can be used on.
    pub fn flush(&mut self) -> Result<(), Error> {
        let mut state = self.shared.state.lock();
        self.wait(&mut state, State::is_empty)?;
        if std::mem::take(&mut state.has_missed) { Err(Error::Missed) } else { Ok(()) }
    }

    fn wait(
        &self,
        state: &mut MutexGuard<'_, State>,
        until: impl Fn(&State) -> bool,
    ) -> Result<(), Error> {
        self.shared.work.notify_one();
        self.shared.progress.wait_while(state, |it| !until(it) && it.failure.is_none());
        state.failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let is_busy = |it: &mut State| !it.is_empty() && it.failure.is_none();
        self.shared.progress.wait_while_until(
            &mut self.shared.state.lock(),
            is_busy,
            Instant::now() + PATIENCE,
        );
    }
}

impl Shared {
    async fn connect(&self, access: &Access, patience: Duration) -> Result<Duplex, Error> {
        let hello = {
            let State { next, sealed, sent, .. } = &mut *self.state.lock();
            // The last broker may have been cut off, and a durable subscriber takes `since` on trust.
            if let Some(first) = sealed.front().filter(|first| first.kept.is_some()) {
                next.since = first.from();
            }
            *sent = 0;
            Hello::Publish { topic: next.topic.clone(), since: next.since }
        };
        persist(patience, || access.open(&hello)).await
    }

    async fn run(self: Arc<Self>, access: Arc<Access>, mut channel: Duplex, patience: Duration) {
        let failure = loop {
            self.exchange(channel).await;
            tokio::time::sleep(PAUSE).await;
            // With nothing to send, it does not matter how long its broker is away.
            while self.state.lock().is_empty() {
                self.work.notified().await;
            }
            match self.connect(&access, patience).await {
                Ok(next) => channel = next,
                Err(error) => break error,
            }
        };
        self.state.lock().failure = Some(failure);
        self.progress.notify_all();
    }

    /// Returns when the channel has ended.
    async fn exchange(&self, Duplex { mut reader, mut writer }: Duplex) {
        let sending = async {
            loop {
                let next = self.state.lock().next_to_send();
                let Some(parcel) = next else {
                    self.work.notified().await;
                    continue;
                };
                if writer.send(FromClient::Events(parcel)).await.is_err() {
                    return;
                }
            }
        };
        let hearing = async {
            while let Ok(ToClient::Accepted { parcels, since }) = reader.receive().await {
                self.state.lock().accept(parcels as usize, since);
                self.progress.notify_all();
                self.work.notify_one();
            }
        };
        tokio::select! {
            () = sending => {}
            () = hearing => {}
        }
    }
}
