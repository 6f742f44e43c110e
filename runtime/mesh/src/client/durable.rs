//! Publishes durably: first into the topic's log, and then over the mesh.

use std::time::Duration;

use serde::Serialize;

use super::{Client, out_of_turn, publisher};
use crate::event::{FULL, Packer};
use crate::{Batch, Deposit, Error, Kept, Parcel, Topic, TopicCall, TopicReply};

/// About the most bytes of one deposit.
const DEPOSIT: usize = 4 << 20;
/// How long a program waits for the master.
const MASTER_WAIT: Duration = Duration::from_secs(30);

/// Gathers one publisher's events into deposits.
pub struct Depositor {
    publisher: u64,
    next: u64,
    open: Packer,
    full: Vec<Batch>,
    size: usize,
}

impl Default for Depositor {
    /// That of a new publisher.
    fn default() -> Self {
        Self {
            publisher: rand::random(),
            next: 0,
            open: Packer::default(),
            full: Vec::new(),
            size: 0,
        }
    }
}

impl Depositor {
    /// Adds an event, or fails and adds nothing.
    #[inline]
    pub fn write<T: Serialize + ?Sized>(&mut self, event: &T) -> Result<(), Error> {
        if self.open.size() >= FULL {
            self.size += self.open.size();
            self.full.push(self.open.take());
        }
        self.open.encode(event)
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.size + self.open.size()
    }

    /// All that it holds. They must be made in this order.
    pub fn take(&mut self) -> Vec<Deposit> {
        self.full.extend((self.open.size() > 0).then(|| self.open.take()));
        let (mut deposits, mut size) = (Vec::<Deposit>::new(), DEPOSIT);
        for batch in self.full.drain(..) {
            if size >= DEPOSIT {
                deposits.push(Deposit {
                    publisher: self.publisher,
                    first: self.next,
                    batches: Vec::new(),
                });
                size = 0;
            }
            (size, self.next) = (size + batch.bytes.len(), self.next + u64::from(batch.count));
            deposits.last_mut().expect("the first batch starts one").batches.push(batch);
        }
        self.size = 0;
        deposits
    }
}

impl Client {
    /// Starts to publish durably: into the topic's log, and to those who are subscribed now.
    pub fn durable_publisher(&self, topic: &str) -> Result<DurablePublisher, Error> {
        let topic = topic.parse()?;
        self.check_deposits(&topic, Duration::ZERO)?;
        Ok(DurablePublisher {
            client: self.clone(),
            topic,
            depositor: Depositor::default(),
            unsure: Vec::new(),
            has_missed: false,
        })
    }

    /// Fails if a deposit would be refused.
    #[doc(hidden)]
    pub fn check_deposits(&self, topic: &Topic, patience: Duration) -> Result<(), Error> {
        self.append(topic, &Deposit { publisher: 0, first: 0, batches: Vec::new() }, patience)
            .map(drop)
    }

    fn append(
        &self,
        topic: &Topic,
        deposit: &Deposit,
        patience: Duration,
    ) -> Result<Option<u64>, Error> {
        match self.call_topics(TopicCall::Append(topic.clone(), deposit.clone()), patience)? {
            TopicReply::Appended(offset) => Ok(offset),
            _ => Err(out_of_turn()),
        }
    }

    /// Makes a deposit durable, and sends it over the mesh. It is safe to repeat. Says whether all live
    /// subscribers have it. The others learn of that with the next, and durable ones read the log.
    #[doc(hidden)]
    pub fn deposit(
        &self,
        topic: &Topic,
        deposit: &Deposit,
        patience: Duration,
    ) -> Result<bool, Error> {
        let &Deposit { publisher, first, .. } = deposit;
        let kept = self.append(topic, deposit, patience)?.map(|offset| Kept { first, offset });
        let since = self.0.breaks.lock().get(&publisher).copied().unwrap_or(0);
        let follows_a_break = since == first && first > 0;
        let send = || {
            let next = Parcel { since, to: first, kept, ..Parcel::start(topic.clone(), publisher) };
            let wait = if follows_a_break { Duration::ZERO } else { publisher::PATIENCE };
            let mut publisher = self.publisher_from(next, wait)?;
            if follows_a_break {
                publisher.send(Batch::default(), true)?;
            }
            for (number, batch) in (1..).zip(&deposit.batches) {
                publisher.send(batch.clone(), number == deposit.batches.len())?;
            }
            publisher.flush()
        };
        let Err(error) = send() else { return Ok(true) };
        self.0.breaks.lock().insert(publisher, deposit.end().unwrap_or(first));
        if !follows_a_break {
            tracing::warn!(
                "events of `{topic}` are stored, but have not reached every live subscriber: {error}"
            );
        }
        Ok(false)
    }
}

/// Publishes under one topic, into its log. Events leave at a [`flush`](Self::flush), or when 4 MiB
/// have gathered. Dropping it flushes, but cannot tell how that went.
pub struct DurablePublisher {
    client: Client,
    topic: Topic,
    depositor: Depositor,
    /// What a flush that failed may or may not have stored.
    unsure: Vec<Deposit>,
    has_missed: bool,
}

impl DurablePublisher {
    /// Adds an event. If it fails, it has not.
    pub fn publish<T: Serialize + ?Sized>(&mut self, event: &T) -> Result<(), Error> {
        if self.depositor.size() >= DEPOSIT - FULL {
            self.flush()?;
        }
        self.depositor.write(event)
    }

    /// Makes every event so far durable. It waits up to 30 s for the master. After a failure it may
    /// be called again, and stores nothing twice.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.unsure.extend(self.depositor.take());
        while let Some(deposit) = self.unsure.first() {
            self.has_missed |= !self.client.deposit(&self.topic, deposit, MASTER_WAIT)?;
            self.unsure.remove(0);
        }
        Ok(())
    }

    /// Whether a live subscriber may have missed some of what it has stored, because a part of the mesh
    /// could not be reached.
    pub fn has_missed(&self) -> bool {
        self.has_missed
    }
}

impl Drop for DurablePublisher {
    fn drop(&mut self) {
        if self.unsure.is_empty()
            && let Err(error) = self.flush()
        {
            tracing::warn!("the last events of `{}` may not be stored: {error}", self.topic);
        }
    }
}
