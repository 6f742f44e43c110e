//! The spouts of subscriptions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use anyhow::{Result, anyhow};
use koel_engine::{
    Context, Counter, ExecutorState, Log, Next, Output, Partition, Replayable, Resume, Spout,
    permanent,
};
use koel_mesh::{
    Batch, Client, Contents, Cursors, Delivery, Error, Excerpt, Pattern, Receiver, Start,
    Subscriber, Subscription, Topic,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Event, judged};

fn emit(topic: &Topic, mut batch: Batch, out: &mut Output<Event>) {
    while let Some(bytes) = batch.pop() {
        out.emit_owned(Event { topic: topic.clone(), bytes });
    }
}

/// Each topic of a durable subscription is a partition.
fn partition(topic: &Topic) -> u64 {
    xxh3_64(topic.as_str().as_bytes())
}

/// It waits for a master that is down.
fn first_cursors(client: &Client, subscription: &Subscription, start: Start) -> Result<Cursors> {
    loop {
        match client.cursors(subscription.pattern(), start) {
            Err(Error::Unreachable(_)) => {}
            outcome => return outcome.map_err(judged),
        }
    }
}

pub struct Durable {
    client: Client,
    subscription: Subscription,
    start: Start,
    cursors: Cursors,
    /// It starts with the first call of `next`, when the cursors are known.
    follower: Option<Receiver<Option<Excerpt>>>,
    /// The topics that event time waits for from the start. Some may have no cursor yet.
    unread: Vec<Topic>,
    /// Holds where "now" was, until a checkpoint does.
    log: Option<Arc<dyn Log>>,
    /// There is none if events must not be skipped.
    expired: Option<Counter>,
    withheld: Counter,
    /// The topics that it has said are withheld.
    kept_out: BTreeSet<Topic>,
    waker: Waker,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Position {
    pattern: Pattern,
    cursors: Cursors,
}

impl Durable {
    pub fn new(
        subscription: Subscription,
        start: Start,
        skips_expired: bool,
        context: &mut Context,
    ) -> Result<Self> {
        let client = koel_runner::mesh(context, true)?;
        let log = context
            .settings()
            .store
            .clone()
            .filter(|_| start == Start::Now)
            .map(|it| it.log(context.name()));
        let cursors = match (&log, log.as_ref().map(|log| log.entries()).transpose()?) {
            _ if context.resumes() || context.is_arriving() => Cursors::new(),
            (Some(log), Some(entries)) if entries.contains(&0) => {
                koel_engine::decode(&log.entry(0)?)?
            }
            _ => {
                let cursors = first_cursors(&client, &subscription, start)?;
                log.iter()
                    .try_for_each(|log| log.append(0, koel_engine::encode(&cursors)?.into()))?;
                cursors
            }
        };
        let unread = match context.has_event_time() {
            true => first_cursors(&client, &subscription, start)?.into_keys().collect(),
            false => Vec::new(),
        };
        let expired = skips_expired.then(|| context.counter("expired events"));
        Ok(Self {
            client,
            subscription,
            start,
            cursors,
            follower: None,
            unread,
            log,
            expired,
            withheld: context.counter("withheld events"),
            kept_out: BTreeSet::new(),
            waker: context.waker(),
        })
    }
}

impl Spout for Durable {
    type Outputs = Output<Event>;

    const PARTITIONED: bool = true;

    fn next(&mut self, out: &mut Output<Event>) -> Result<Next> {
        if self.follower.is_none() {
            self.unread
                .iter()
                .for_each(|topic| out.partition(partition(topic), Partition::Waiting));
        }
        let follow =
            || self.client.follow_with_rests(self.subscription.clone(), self.cursors.clone());
        let polled = self
            .follower
            .get_or_insert_with(follow)
            .poll(&mut task::Context::from_waker(&self.waker));
        let Poll::Ready(excerpt) = polled else { return Ok(Next::Idle) };
        let Some(Excerpt { topic, offsets, contents }) = excerpt.map_err(judged)? else {
            let topics = self.cursors.keys().chain(&self.unread);
            topics.for_each(|topic| out.partition(partition(topic), Partition::CaughtUp));
            return Ok(Next::More);
        };
        out.partition(partition(&topic), Partition::Reading);
        let lost = || Error::Expired(topic.clone(), offsets.clone());
        match (contents, &self.expired) {
            (Contents::Events(batch), _) => emit(&topic, batch, out),
            (Contents::Withheld, _) => {
                self.withheld.add(offsets.end - offsets.start);
                if self.kept_out.insert(topic.clone()) {
                    tracing::warn!(
                        "a rule keeps events of `{topic}` out of this worker's zone, so they are skipped"
                    );
                }
            }
            (Contents::Expired, Some(expired)) => {
                expired.add(offsets.end - offsets.start);
                tracing::warn!("{}", lost());
            }
            (Contents::Expired, None) => {
                let way_out = "to go on without them, subscribe with `skip_expired()`";
                return Err(permanent(anyhow!("{}: {way_out}", lost())));
            }
        }
        self.cursors.insert(topic, offsets.end);
        Ok(Next::More)
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }
}

impl Replayable for Durable {
    type Position = Position;

    fn positions(&mut self) -> Result<Vec<Position>> {
        Ok(vec![Position {
            pattern: self.subscription.pattern().clone(),
            cursors: self.cursors.clone(),
        }])
    }

    fn resume(&mut self, from: Resume<Position>, _: &mut Context) -> Result<()> {
        for Position { pattern, cursors } in from.all {
            // The topics that only the new pattern has start as those of a new subscription do.
            if pattern != *self.subscription.pattern() {
                self.cursors = first_cursors(&self.client, &self.subscription, self.start)?;
                self.cursors.retain(|topic, _| !pattern.matches(topic));
            }
            self.cursors.extend(
                cursors.into_iter().filter(|(topic, _)| self.subscription.pattern().matches(topic)),
            );
        }
        Ok(())
    }

    fn committed(&mut self, _: Vec<Position>) -> Result<()> {
        self.log.take().map_or(Ok(()), |log| log.trim(1))
    }
}

pub struct Live {
    client: Client,
    subscription: Subscription,
    subscriber: Subscriber,
    gaps: Counter,
    waker: Waker,
}

impl Live {
    pub fn new(subscription: Subscription, context: &mut Context) -> Result<Self> {
        let client = koel_runner::mesh(context, false)?;
        let subscriber = client.subscribe(subscription.clone()).map_err(judged)?;
        let live = Self {
            client,
            subscription,
            subscriber,
            gaps: context.counter("mesh gaps"),
            waker: context.waker(),
        };
        // It has no state, so an entry in its log is all that shows that it has run before. A
        // durable subscription of the same name would have the entry before.
        match context.log() {
            Some(log) if !log.entries()?.contains(&1) => log.append(1, Default::default())?,
            Some(_) => live.note_gap("it has started again"),
            None => {}
        }
        Ok(live)
    }

    fn note_gap(&self, why: &str) {
        self.gaps.increment();
        tracing::warn!(
            "the subscription to `{}` may have missed events: {why}",
            self.subscription.pattern()
        );
    }
}

impl Spout for Live {
    type Outputs = Output<Event>;

    fn next(&mut self, out: &mut Output<Event>) -> Result<Next> {
        let why = match self.subscriber.poll(&mut task::Context::from_waker(&self.waker)) {
            Poll::Pending => return Ok(Next::Idle),
            Poll::Ready(Ok(Delivery::Events(topic, batch))) => {
                emit(&topic, batch, out);
                return Ok(Next::More);
            }
            Poll::Ready(Ok(Delivery::Gap(why))) => why,
            Poll::Ready(Err(error @ Error::TooSlow)) => {
                self.subscriber =
                    self.client.subscribe(self.subscription.clone()).map_err(judged)?;
                error.to_string()
            }
            Poll::Ready(Err(error)) => return Err(judged(error)),
        };
        self.note_gap(&why);
        Ok(Next::More)
    }
}
