//! What a runner's executors use. The master takes rates from two such reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Sums over one epoch, or over the part of it since the last restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The epoch, whose numbers the executors have.
    pub epoch: u64,
    /// Differs after a restart.
    pub attempt: u64,
    /// How long it has been.
    pub time: Duration,
    /// The CPU time of the thread that carries its links. Like the next, it is since the process began.
    pub link_cpu: Duration,
    /// The tuples that its spouts have emitted.
    pub spouted: u64,
    /// Its executors.
    pub executors: Vec<ExecutorUsage>,
}

/// One executor's sums.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExecutorUsage {
    /// Its number.
    pub executor: u32,
    /// Its CPU time.
    pub cpu: Duration,
    /// How long it has been held back by the executors that it sends to.
    pub held: Duration,
    /// How long it has had nothing to do.
    pub idle: Duration,
    /// The bytes that it has read from disks and written to them.
    pub disk: u64,
    /// The bytes of its state now.
    pub state: u64,
    /// Whether it cannot be moved.
    pub pinned: bool,
    /// If its key groups can be changed, each of them with a sample of its tuples.
    pub heat: Vec<(u8, u64)>,
    /// The executors that it sends to, with the bytes.
    pub sent: Vec<(u32, u64)>,
}
