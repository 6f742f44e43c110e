//! How a plan is to be run, apart from what it computes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::checkpoint::Store;

/// What a topology promises about each tuple when something fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guarantee {
    /// State and two-phase sinks reflect each tuple once. A failure rolls back to the last checkpoint.
    #[default]
    ExactlyOnce,
    /// Each message is tracked until all that came of it is done, and is replayed if any of it fails.
    AtLeastOnce,
    /// Nothing is replayed. A tuple that a bolt fails on is reported and dropped.
    AtMostOnce,
}

/// The settings of one run.
#[derive(Clone)]
pub struct Settings {
    /// The threads that executors share.
    pub threads: usize,
    /// The default parallelism, if it is not the number of threads.
    pub parallelism: Option<usize>,
    /// The guarantee.
    pub guarantee: Guarantee,
    /// Where checkpoints go. With none, no checkpoint is taken.
    pub store: Option<Arc<dyn Store>>,
    /// Where a local run keeps durable topics. The engine only passes it on.
    pub topics: Option<PathBuf>,
    /// From the start of one checkpoint to the start of the next.
    pub checkpoint_interval: Duration,
    /// The components whose stored state is discarded if it cannot be used.
    pub drop_state: Vec<String>,
    /// How long a tracked message may go without progress.
    pub message_timeout: Duration,
    /// How many tracked messages each executor of a spout may have under way.
    pub max_pending: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: 1,
            parallelism: None,
            guarantee: Guarantee::default(),
            store: None,
            topics: None,
            checkpoint_interval: Duration::from_secs(1),
            drop_state: Vec::new(),
            message_timeout: Duration::from_secs(30),
            max_pending: 1 << 16,
        }
    }
}

impl Settings {
    pub(crate) fn tracks(&self) -> bool {
        self.guarantee == Guarantee::AtLeastOnce
    }
}
