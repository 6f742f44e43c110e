//! The sinks that publish a stream.

use std::marker::PhantomData;
use std::time::Duration;

use anyhow::{Context as _, Result};
use koel_engine::{Bolt, Context, Counter, MAX_NAME, Tuple};
use koel_mesh::{Client, Deposit, Depositor, Error, Publisher, Topic};

use super::judged;
use crate::{Sink, Stream, TwoPhaseSink};

/// An executor that holds this much asks for a checkpoint.
const HELD: usize = 16 << 20;
/// With no checkpoints, it commits this much at once.
const BUFFER: usize = 1 << 20;

impl<T: Tuple + ?Sized> Stream<T> {
    /// Publishes each tuple durably, when the checkpoint that covers it is complete. The sink is named
    /// `publish.TOPIC`; [`Publish`] can have any name.
    pub fn publish(&self, topic: &str) -> Sink {
        self.sink(&self.name_for(topic), Publish::to(topic))
    }

    /// Publishes each tuple at once, to live subscribers only. After a restart, those since the last
    /// checkpoint are published again.
    pub fn publish_live(&self, topic: &str) -> Sink {
        let (name, topic) = (self.name_for(topic), topic.to_owned());
        self.sink_with(&name, move |context| {
            let publisher = koel_runner::mesh(context, false)?.publisher(&topic).map_err(judged)?;
            Ok(Live { publisher, gaps: context.counter("mesh gaps"), tuple: PhantomData })
        })
    }

    /// Refuses the topology if the topic is not valid.
    fn name_for(&self, topic: &str) -> String {
        if let Err(error) = topic.parse::<Topic>() {
            self.graph.refuse(error.to_string());
        }
        let mut name = format!("publish.{topic}")
            .replace(|it: char| !it.is_alphanumeric() && !"-.".contains(it), "_");
        name.truncate(name.floor_char_boundary(MAX_NAME));
        name
    }
}

/// The sink of [`Stream::publish`].
pub struct Publish<T: ?Sized> {
    topic: String,
    open: Option<(Client, Topic, Counter)>,
    depositor: Depositor,
    /// Whether a commit is so cheap that it need not wait.
    is_eager: bool,
    tuple: PhantomData<fn(&T)>,
}

impl<T: ?Sized> Publish<T> {
    /// Publishes durably under `topic`.
    pub fn to(topic: &str) -> Self {
        Self {
            topic: topic.into(),
            open: None,
            depositor: Depositor::default(),
            is_eager: false,
            tuple: PhantomData,
        }
    }
}

impl<T: ?Sized> Clone for Publish<T> {
    /// Each is a publisher of its own.
    fn clone(&self) -> Self {
        Self::to(&self.topic)
    }
}

impl<T: Tuple + ?Sized> TwoPhaseSink for Publish<T> {
    type Input = T;
    /// With their topic, which an update may have changed since.
    type Transaction = (Topic, Vec<Deposit>);

    fn open(&mut self, context: &mut Context) -> Result<()> {
        let (client, topic) = (koel_runner::mesh(context, true)?, self.topic.parse()?);
        client.check_deposits(&topic, Duration::MAX).map_err(judged)?;
        self.is_eager = context.worker().is_none() && context.settings().topics.is_none();
        self.open = Some((client, topic, context.counter("mesh gaps")));
        context.tick_every(Duration::from_millis(100));
        Ok(())
    }

    #[inline]
    fn write(&mut self, tuple: &T) -> Result<()> {
        Ok(self.depositor.write(tuple)?)
    }

    fn prepare(&mut self, _: u64) -> Result<Option<Self::Transaction>> {
        let (_, topic, _) = self.open.as_ref().context("the sink is not open")?;
        Ok((self.depositor.size() > 0).then(|| (topic.clone(), self.depositor.take())))
    }

    fn commit(&mut self, (topic, deposits): &Self::Transaction) -> Result<()> {
        let (client, _, gaps) = self.open.as_ref().context("the sink is not open")?;
        for deposit in deposits {
            if !client.deposit(topic, deposit, Duration::MAX).map_err(judged)? {
                gaps.increment();
            }
        }
        Ok(())
    }

    fn is_due(&self, idle: bool) -> bool {
        idle && self.is_eager || self.depositor.size() >= BUFFER
    }

    fn is_full(&self) -> bool {
        self.depositor.size() >= HELD
    }
}

struct Live<T: ?Sized> {
    publisher: Publisher,
    gaps: Counter,
    tuple: PhantomData<fn(&T)>,
}

impl<T: Tuple + ?Sized> Bolt for Live<T> {
    type Input = T;
    type Outputs = ();

    const BLOCKING: bool = true;

    #[inline]
    fn execute(&mut self, tuple: &T, (): &mut ()) -> Result<()> {
        self.publisher.publish(tuple).map_err(judged)
    }

    fn flush(&mut self, (): &mut ()) -> Result<()> {
        match self.publisher.flush() {
            Err(error @ Error::Missed) => {
                self.gaps.increment();
                tracing::warn!("{error}");
                Ok(())
            }
            flushed => flushed.map_err(judged),
        }
    }
}
