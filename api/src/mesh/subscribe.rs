//! A subscription as a typed stream: a spout of events, and a bolt that reads them.

use std::any::type_name;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use koel_engine::{Data, Output};
use koel_mesh::{Start, Subscription, Topic, decode, write_json};
use serde::{Deserialize, Serialize};

use super::spouts::{Durable, Live};
use crate::{Stream, Topology};

/// How much of an event an error quotes.
const QUOTED: usize = 200;

/// What a topology subscribes to. A pattern alone converts into it.
///
/// By default it is durable, and starts at the earliest event that is kept.
#[derive(Clone, Debug)]
pub struct Subscribe {
    pattern: String,
    filter: Option<String>,
    start: Start,
    is_live: bool,
    skips_expired: bool,
    labels: Vec<String>,
}

impl Subscribe {
    /// The topics that `pattern` chooses: `*` stands for one part, and a last `>` for the rest.
    pub fn to(pattern: &str) -> Self {
        Self {
            pattern: pattern.into(),
            filter: None,
            start: Start::Earliest,
            is_live: false,
            skips_expired: false,
            labels: Vec::new(),
        }
    }

    /// Only the events for which this SQL condition is true, such as `altitude > 100`.
    pub fn filter(self, filter: &str) -> Self {
        Self { filter: Some(filter.into()), ..self }
    }

    /// Leaves out what was published before the topology first started.
    pub fn from_now(self) -> Self {
        Self { start: Start::Now, ..self }
    }

    /// Goes on, with a warning, where events have left retention unread. Otherwise the topology fails.
    pub fn skip_expired(self) -> Self {
        Self { skips_expired: true, ..self }
    }

    /// Subscribes only from workers that have this label. Where rules tell zones apart, that keeps it in one.
    pub fn requires(mut self, label: &str) -> Self {
        self.labels.push(label.into());
        self
    }

    /// Takes live events too, and keeps no position, so with a store it needs another guarantee than
    /// exactly once. A gap is logged and counted.
    pub fn live(self) -> Self {
        Self { is_live: true, ..self }
    }
}

impl From<&str> for Subscribe {
    fn from(pattern: &str) -> Self {
        Self::to(pattern)
    }
}

/// An event that has yet to be read. It is the tuple of a subscription's dead letters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Its topic.
    pub topic: Topic,
    /// Its MessagePack.
    pub bytes: Bytes,
}

impl Event {
    /// The event as a `T`.
    #[inline]
    pub fn decode<T: Data>(&self) -> Result<T> {
        decode(&self.bytes).map_err(|error| {
            let mut json = Vec::new();
            let _ = write_json(&self.bytes, &mut json);
            let (topic, wanted, json) =
                (&self.topic, type_name::<T>(), String::from_utf8_lossy(&json));
            anyhow!("an event of `{topic}` is not a `{wanted}`: {error}, in {json:.QUOTED$}")
        })
    }
}

impl Topology {
    /// Adds a stream of what others publish. It has no end, and each topic's events come in order.
    ///
    /// `name` is the bolt that reads each event as a `T`, so one that does not fit follows its error
    /// policy. The spout in front of it is `NAME.events`, and has one executor.
    pub fn subscribe<T: Data>(&self, name: &str, to: impl Into<Subscribe>) -> Stream<T> {
        self.events(name, to.into())
            .bolt(name, |event, out: &mut Output<T>| event.decode().map(|it| out.emit_owned(it)))
    }

    /// Like [`subscribe`](Self::subscribe), with each event's topic.
    pub fn subscribe_with_topics<T: Data>(
        &self,
        name: &str,
        to: impl Into<Subscribe>,
    ) -> Stream<(Topic, T)> {
        self.events(name, to.into()).bolt(name, |event, out: &mut Output<(Topic, T)>| {
            event.decode().map(|it| out.emit_owned((event.topic.clone(), it)))
        })
    }

    fn events(
        &self,
        name: &str,
        Subscribe { pattern, filter, start, is_live, skips_expired, labels }: Subscribe,
    ) -> Stream<Event> {
        let subscription = Subscription::new(&pattern, filter.as_deref());
        if let Err(error) = &subscription {
            self.graph.refuse(format!("`{name}`: {error}"));
        }
        let name = format!("{name}.events");
        let events = match is_live {
            true => {
                self.spout_with(&name, move |context| Live::new(subscription.clone()?, context))
            }
            false => self.spout_with(&name, move |context| {
                Durable::new(subscription.clone()?, start, skips_expired, context)
            }),
        };
        labels.iter().fold(events, |events, label| events.requires(label))
    }
}
