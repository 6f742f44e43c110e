//! Subscribes durably. The mesh carries the flow, and the store fills the gaps.
//!
//! A parcel says that nothing is missing before it, but that holds only for what was published after
//! the mesh confirmed the subscription. All that came earlier was in the log by then. So parcels are
//! used only once a read that began after the confirmation has got to the end of the logs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::access::{Access, PAUSE, persist};
use super::feed::Feed;
use super::receiver::{Receiver, Sender};
use super::{Client, out_of_turn};
use crate::routing::DURABLE_BACKLOG;
use crate::wire::EARLIEST;
use crate::{
    Contents, Cursors, Error, Excerpt, Kept, Parcel, Pattern, Subscription, Topic, TopicCall,
    TopicReply,
};

/// How often the logs are looked at, which finds a lost tail. That waits a while for a busy feed.
const SILENCE: Duration = Duration::from_secs(1);
/// How long a parcel waits for those before it. Two publishers' can pass each other.
const DISORDER: Duration = Duration::from_millis(200);

/// Where a durable subscription starts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    /// At the earliest event that is kept.
    #[default]
    Earliest,
    /// At the next event.
    Now,
}

/// A durable subscription. It gives each topic's log in order, and waits out every fault.
pub type Follower = Receiver<Excerpt>;

impl Client {
    /// The cursors at which a new durable subscription starts.
    pub fn cursors(&self, pattern: &Pattern, start: Start) -> Result<Cursors, Error> {
        let reply = self.call_topics(TopicCall::Spans(pattern.clone()), PAUSE)?;
        let TopicReply::Spans(spans) = reply else { return Err(out_of_turn()) };
        Ok(spans
            .into_iter()
            .map(|(topic, it)| (topic, if start == Start::Now { it.end } else { EARLIEST }))
            .collect())
    }

    /// Reads the logs from `cursors` on, and a topic that has no cursor from its first event. To resume
    /// later, keep the end of each excerpt as its topic's cursor.
    pub fn follow(&self, subscription: Subscription, cursors: Cursors) -> Follower {
        self.read_logs(subscription, cursors, |news| news)
    }

    /// Like [`follow`](Self::follow), with a `None` whenever all the logs have been read to their ends,
    /// which is about once a second.
    pub fn follow_with_rests(
        &self,
        subscription: Subscription,
        cursors: Cursors,
    ) -> Receiver<Option<Excerpt>> {
        self.read_logs(subscription, cursors, Some)
    }

    fn read_logs<T: Send + 'static>(
        &self,
        subscription: Subscription,
        cursors: Cursors,
        item: Item<T>,
    ) -> Receiver<T> {
        let (access, subscription) = (self.0.access.clone(), Arc::new(subscription.durable()));
        Receiver::spawn(self, move |sender| async move {
            let mut reading = Reading {
                access,
                subscription,
                cursors,
                sender,
                item,
                early: BTreeMap::new(),
                early_cost: 0,
            };
            let Err(error) = reading.run().await;
            error
        })
    }
}

/// What the receiver is given, if anything, for an excerpt or for the end of the logs.
type Item<T> = fn(Option<Excerpt>) -> Option<T>;

struct Reading<T> {
    access: Arc<Access>,
    subscription: Arc<Subscription>,
    cursors: Cursors,
    sender: Sender<T>,
    item: Item<T>,
    /// What the mesh has brought ahead of its turn, by topic and end, and the cost of that.
    early: BTreeMap<(Topic, u64), Excerpt>,
    early_cost: u64,
}

impl<T> Reading<T> {
    async fn run(&mut self) -> Result<std::convert::Infallible, Error> {
        loop {
            self.catch_up().await?;
            let (access, subscription) = (self.access.clone(), self.subscription.clone());
            // Both are polled all along. The opening may hold the connection's lock, which others need.
            let feed = tokio::select! {
                feed = persist(Duration::MAX, || Feed::open(&access, &subscription)) => feed?,
                error = self.keep_catching_up() => return Err(error),
            };
            self.catch_up().await?;
            self.ride(feed).await?;
            (self.early, self.early_cost) = Default::default();
        }
    }

    /// It may be cancelled.
    async fn keep_catching_up(&mut self) -> Error {
        loop {
            tokio::time::sleep(SILENCE).await;
            if let Err(error) = self.catch_up().await {
                return error;
            }
        }
    }

    /// Returns when the feed has ended.
    async fn ride(&mut self, mut feed: Feed) -> Result<(), Error> {
        let (mut look, mut stuck) = (Instant::now() + SILENCE, None);
        loop {
            tokio::select! {
                biased;
                parcel = feed.next(), if self.early_cost < DURABLE_BACKLOG && Instant::now() < look + SILENCE => match parcel {
                    Ok(parcel) => self.note(parcel),
                    Err(_) => return Ok(()),
                },
                () = sleep_until(stuck.map_or(look, |since: Instant| look.min(since + DISORDER))) => {
                    self.catch_up().await?;
                    (look, stuck) = (Instant::now() + SILENCE, None);
                }
            }
            self.release().await;
            stuck = (!self.early.is_empty()).then(|| stuck.unwrap_or_else(Instant::now));
        }
    }

    fn note(&mut self, Parcel { topic, since, to, kept, batch, .. }: Parcel) {
        let Some(Kept { first, offset }) = kept else { return };
        let [start, end] = [since, to].map(|own| offset.saturating_add(own.saturating_sub(first)));
        let (cost, excerpt) = (
            batch.cost() as u64,
            Excerpt {
                topic: topic.clone(),
                offsets: start..end,
                contents: Contents::Events(batch),
            },
        );
        if let std::collections::btree_map::Entry::Vacant(place) = self.early.entry((topic, end)) {
            place.insert(excerpt);
            self.early_cost += cost;
        }
    }

    /// Passes on what has now come into its turn, and drops what the store has given already.
    async fn release(&mut self) {
        let cursor = |cursors: &Cursors, topic: &Topic| cursors.get(topic).copied().unwrap_or(0);
        let mut from = self.early.keys().next().cloned();
        while let Some((key, first)) = from.and_then(|from| self.early.range(from..).next()) {
            let (key, cursor) = (key.clone(), cursor(&self.cursors, &first.topic));
            if first.offsets.start > cursor {
                let mut others = self.early.range((key.0.clone(), u64::MAX)..).map(|(key, _)| key);
                from = others.find(|other| other.0 != key.0).cloned();
                continue;
            }
            let excerpt = self.early.remove(&key).expect("it was just found");
            if let Contents::Events(batch) = &excerpt.contents {
                self.early_cost -= batch.cost() as u64;
            }
            if excerpt.offsets.end > cursor {
                self.pass(Excerpt { offsets: cursor..excerpt.offsets.end, ..excerpt }).await;
            }
            from = Some(key);
        }
    }

    async fn pass(&mut self, excerpt: Excerpt) {
        let Ok(place) = self.sender.reserve().await else { return };
        self.cursors.insert(excerpt.topic.clone(), excerpt.offsets.end);
        if let Some(item) = (self.item)(Some(excerpt)) {
            place.send(Ok(item));
        }
    }

    async fn catch_up(&mut self) -> Result<(), Error> {
        loop {
            let call = TopicCall::Read(self.subscription.clone(), self.cursors.clone());
            let reply = persist(Duration::MAX, || self.access.topics(call.clone())).await?;
            let TopicReply::Read(excerpts, is_all) = reply else { return Err(out_of_turn()) };
            for excerpt in excerpts {
                self.pass(excerpt).await;
            }
            if is_all {
                // A receiver that is behind can wait for the next.
                _ = (self.item)(None).map(|rest| self.sender.try_send(Ok(rest)));
                return Ok(());
            }
        }
    }
}
