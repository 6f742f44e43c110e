//! Event time, and the events that its tests share.

pub mod applications;
mod batch;
mod folders;
mod late;
mod queries;
mod refusals;
mod timers;
mod watermarks;

use std::time::Duration;

use koel::{Stream, Timed, Timestamp, Tumbling};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Event {
    second: i64,
    key: u8,
    id: u32,
}

impl Timed for Event {
    fn time(&self) -> Timestamp {
        at(self.second)
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_secs(second)
}

fn seconds(seconds: i64) -> Duration {
    Duration::from_secs(seconds as u64)
}

/// Events of one key, numbered in order.
fn events(seconds: &[i64]) -> Vec<Event> {
    (0..).zip(seconds).map(|(id, &second)| Event { second, key: 0, id }).collect()
}

/// The start and the count of each window of ten seconds.
fn tens(events: &Stream<Event>) -> Stream<(i64, u64)> {
    let counts = events.group_by(|it| &it.key).window(Tumbling::of(seconds(10))).count("count");
    counts.map("plain", |it| (it.window.start.as_secs(), it.value))
}
