//! Answers calls on the logs of durable topics, for a master or for topologies in one process.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use koel_protocol::{Name, Refusal};
use koel_store::{Retention, Stamp, Topics};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::event::Packer;
use crate::routing::Meter;
use crate::wire::EARLIEST;
use crate::{
    Batch, Contents, Cursors, Deposit, Excerpt, Party, Pattern, Rules, Subscription, Topic,
    TopicCall, TopicReply,
};

/// About how many bytes one call reads. Each segment counts for a little more than it has.
const READ: usize = 4 << 20;
const OVERHEAD: usize = 4 << 10;
/// How long after its last read a program counts as a durable subscriber. A topology always does.
const LEASE: Duration = Duration::from_secs(60);

/// The logs, behind the gateways' rules. Every call blocks.
pub struct Archive {
    topics: Topics,
    meters: Mutex<HashMap<Crossing, Meter>>,
    /// The patterns that programs are reading, and when they last did.
    leases: Mutex<HashMap<Pattern, Duration>>,
}

/// A rule, and the zones from and to.
type Crossing = (usize, [Option<Name>; 2]);

/// What is stored, as MessagePack: the publisher's zone, and its events.
#[derive(Serialize, Deserialize)]
struct Segment(Option<Name>, Vec<Batch>);

fn failed(error: impl ToString) -> Refusal {
    Refusal::Failed(error.to_string())
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Archive {
    /// Opens a folder or `memory://`.
    pub fn open(location: &OsStr, retention: Retention) -> Result<Self, koel_store::Error> {
        Ok(Self {
            topics: Topics::open(location, retention)?,
            meters: Mutex::default(),
            leases: Mutex::default(),
        })
    }

    /// What durable subscribers have asked for.
    pub fn wanted(&self) -> Vec<Pattern> {
        let mut leases = self.leases.lock();
        leases.retain(|_, read| now() < *read + LEASE);
        let lasting = self.topics.readers().into_iter().filter_map(|pattern| pattern.parse().ok());
        Vec::from_iter(BTreeSet::from_iter(lasting.chain(leases.keys().cloned())))
    }

    fn admit_reader(&self, pattern: &Pattern, party: &Party, rules: &Rules) -> Result<(), Refusal> {
        rules.admit(party, false, pattern)?;
        if party.client.is_none() {
            return self.topics.add_reader(pattern.as_str()).map_err(failed);
        }
        self.leases.lock().insert(pattern.clone(), now());
        Ok(())
    }

    /// Removes what has left retention.
    pub fn trim(&self) -> Result<(), koel_store::Error> {
        self.topics.trim(now())
    }

    /// The reply, and how long a rate limit holds it back.
    pub fn answer(
        &self,
        call: TopicCall,
        party: &Party,
        rules: &Rules,
    ) -> Result<(TopicReply, Duration), Refusal> {
        let reply = match call {
            TopicCall::Append(topic, deposit) => {
                rules.admit(party, true, &topic.clone().into())?;
                TopicReply::Appended(self.append(&topic, deposit, party)?)
            }
            TopicCall::Spans(pattern) => {
                self.admit_reader(&pattern, party, rules)?;
                let spans = self.chosen(&pattern, party, rules).into_iter();
                let spans =
                    spans.map(|topic| self.topics.span(topic.as_str()).map(|span| (topic, span)));
                TopicReply::Spans(spans.collect::<Result<_, _>>().map_err(failed)?)
            }
            TopicCall::Read(subscription, cursors) => {
                self.admit_reader(&subscription.pattern, party, rules)?;
                return self.read(&subscription, &cursors, party, rules);
            }
        };
        Ok((reply, Duration::ZERO))
    }

    fn append(
        &self,
        topic: &Topic,
        deposit: Deposit,
        party: &Party,
    ) -> Result<Option<u64>, Refusal> {
        let end = deposit.end().filter(|_| deposit.batches.iter().all(Batch::is_sound));
        let end = end.ok_or(Refusal::Denied("a batch is malformed".into()))?;
        if end == deposit.first {
            return Ok(None);
        }
        let stamp = Stamp { writer: deposit.publisher, events: deposit.first..end };
        let mut contents = Vec::with_capacity(deposit.batches.iter().map(Batch::cost).sum());
        rmp_serde::encode::write(&mut contents, &Segment(party.zone.clone(), deposit.batches))
            .map_err(failed)?;
        self.topics.append(topic.as_str(), stamp, contents.into(), now()).map_err(failed)
    }

    fn chosen(&self, pattern: &Pattern, party: &Party, rules: &Rules) -> Vec<Topic> {
        let topics = self.topics.names().into_iter().filter_map(|name| name.parse().ok());
        topics.filter(|topic| pattern.matches(topic) && rules.show(party, topic)).collect()
    }

    fn read(
        &self,
        subscription: &Subscription,
        cursors: &Cursors,
        party: &Party,
        rules: &Rules,
    ) -> Result<(TopicReply, Duration), Refusal> {
        let mut topics = self.chosen(&subscription.pattern, party, rules);
        // A busy topic must not starve those behind it.
        let first = rand::random_range(0..topics.len().max(1));
        topics.rotate_left(first);
        let mut reading = Reading {
            archive: self,
            subscription,
            party,
            rules,
            excerpts: Vec::new(),
            read: 0,
            wait: Duration::ZERO,
        };
        for topic in topics {
            reading.topic(&topic, cursors.get(&topic).copied().unwrap_or(0))?;
        }
        let is_all = !reading.is_full();
        Ok((TopicReply::Read(reading.excerpts, is_all), reading.wait))
    }
}

/// One call that reads.
struct Reading<'a> {
    archive: &'a Archive,
    subscription: &'a Subscription,
    party: &'a Party,
    rules: &'a Rules,
    excerpts: Vec<Excerpt>,
    read: usize,
    wait: Duration,
}

impl Reading<'_> {
    fn is_full(&self) -> bool {
        self.read >= READ || !self.wait.is_zero()
    }

    fn topic(&mut self, topic: &Topic, mut cursor: u64) -> Result<(), Refusal> {
        let (topics, name) = (&self.archive.topics, topic.as_str());
        while !self.is_full() {
            let span = topics.span(name).map_err(failed)?;
            if cursor == EARLIEST {
                cursor = span.start;
                self.add(topic, cursor..cursor, Contents::Events(Batch::default()));
            } else if cursor > span.end {
                return Err(Refusal::Invalid(format!(
                    "the subscriber has read {cursor} events of `{topic}`, but its log has only had {}: the log is another, or is damaged",
                    span.end
                )));
            } else if cursor < span.start {
                self.add(topic, cursor..span.start, Contents::Expired);
                cursor = span.start;
            }
            if cursor == span.end {
                break;
            }
            if let Some((start, contents)) = topics.read(name, cursor).map_err(failed)? {
                cursor = self.segment(
                    topic,
                    rmp_serde::from_slice(&contents).map_err(failed)?,
                    start,
                    cursor,
                );
                self.read += contents.len() + OVERHEAD;
            }
        }
        Ok(())
    }

    /// Returns the new cursor.
    fn segment(
        &mut self,
        topic: &Topic,
        Segment(zone, batches): Segment,
        mut end: u64,
        mut cursor: u64,
    ) -> u64 {
        let passes = self.rules.carry(&zone, &self.party.zone, topic);
        let limit = self.rules.limit(&zone, topic).filter(|_| passes && zone != self.party.zone);
        for batch in batches {
            end += u64::from(batch.count);
            if end <= cursor || !self.wait.is_zero() {
                continue;
            }
            let batch = passes.then(|| sift(batch, self.subscription));
            if let Some(((rule, rate), batch)) = limit.zip(batch.as_ref()) {
                let mut meters = self.archive.meters.lock();
                let meter =
                    meters.entry((rule, [zone.clone(), self.party.zone.clone()])).or_default();
                self.wait = meter.charge(rate, batch.count.into(), now()).saturating_sub(now());
            }
            self.add(topic, cursor..end, batch.map_or(Contents::Withheld, Contents::Events));
            cursor = end;
        }
        cursor
    }

    fn add(&mut self, topic: &Topic, offsets: Range<u64>, contents: Contents) {
        self.excerpts.push(Excerpt { topic: topic.clone(), offsets, contents });
    }
}

fn sift(batch: Batch, subscription: &Subscription) -> Batch {
    if subscription.filter.is_none() {
        return batch;
    }
    let mut chosen = Packer::default();
    batch.iter().filter(|event| subscription.passes(event)).for_each(|event| chosen.copy(event));
    chosen.take()
}

impl Deposit {
    pub(crate) fn end(&self) -> Option<u64> {
        self.first.checked_add(self.batches.iter().map(|batch| u64::from(batch.count)).sum())
    }
}
