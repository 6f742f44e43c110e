//! Answers calls on the logs of durable topics, for a master or for topologies in one process.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime};

use koel_protocol::{Name, Refusal};
use koel_store::{Retention, Stamp, Topics};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::event::Packer;
use crate::routing::Meters;
use crate::{
    Batch, Cursors, Deposit, Excerpt, Party, Pattern, Rules, Subscription, Topic, TopicCall,
    TopicReply,
};

/// About how many bytes one call reads. Each segment counts for a little more than it has.
const READ: usize = 4 << 20;
const OVERHEAD: usize = 4 << 10;

/// The logs, behind the gateways' rules. Every call blocks.
pub struct Archive {
    topics: Topics,
    meters: Mutex<Meters>,
}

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
        Ok(Self { topics: Topics::open(location, retention)?, meters: Mutex::default() })
    }

    /// What durable subscribers have asked for.
    pub fn wanted(&self) -> Vec<Pattern> {
        self.topics.readers().iter().filter_map(|pattern| pattern.parse().ok()).collect()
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
                rules.admit(party, false, &pattern)?;
                self.topics.add_reader(pattern.as_str()).map_err(failed)?;
                let spans = self.chosen(&pattern, party, rules).into_iter();
                let spans =
                    spans.map(|topic| self.topics.span(topic.as_str()).map(|span| (topic, span)));
                TopicReply::Spans(spans.collect::<Result<_, _>>().map_err(failed)?)
            }
            TopicCall::Read(subscription, cursors) => {
                rules.admit(party, false, &subscription.pattern)?;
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
        let (mut excerpts, mut read, mut wait) = (Vec::new(), 0, Duration::ZERO);
        for topic in topics {
            let mut cursor = cursors.get(&topic).copied().unwrap_or(0);
            loop {
                let span = self.topics.span(topic.as_str()).map_err(failed)?;
                if cursor > span.end {
                    return Err(Refusal::Invalid(format!(
                        "the subscriber has read {cursor} events of `{topic}`, but its log has only had {}: the log is another, or is damaged",
                        span.end
                    )));
                } else if cursor < span.start {
                    excerpts.push(Excerpt {
                        topic: topic.clone(),
                        offsets: cursor..span.start,
                        batch: None,
                    });
                    cursor = span.start;
                } else if cursor == span.end {
                    break;
                } else if read >= READ || !wait.is_zero() {
                    return Ok((TopicReply::Read(excerpts, false), wait));
                } else if let Some((mut end, contents)) =
                    self.topics.read(topic.as_str(), cursor).map_err(failed)?
                {
                    let Segment(zone, batches) =
                        rmp_serde::from_slice(&contents).map_err(failed)?;
                    let (passes, mut events) = (rules.carry(&zone, &party.zone, &topic), 0);
                    for batch in batches {
                        end += u64::from(batch.count);
                        if end > cursor {
                            let batch =
                                if passes { sift(batch, subscription) } else { Batch::default() };
                            events += u64::from(batch.count);
                            excerpts.push(Excerpt {
                                topic: topic.clone(),
                                offsets: cursor..end,
                                batch: Some(batch),
                            });
                            cursor = end;
                        }
                    }
                    if let Some(limit) = rules.limit(&zone, &topic).filter(|_| zone != party.zone) {
                        wait =
                            self.meters.lock().charge(limit, events, now()).saturating_sub(now());
                    }
                    read += contents.len() + OVERHEAD;
                }
            }
        }
        Ok((TopicReply::Read(excerpts, true), wait))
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
