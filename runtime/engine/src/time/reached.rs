//! Lets a spout see how far its partitions have come, so that it can read the slowest next.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Timestamp;

/// The newest time of each partition, as an `event_time` step in the same executor last noted it.
#[derive(Clone, Default)]
pub struct Reached(Arc<Mutex<HashMap<u64, Timestamp>>>);

impl Reached {
    /// The time of this partition, if it has one yet.
    pub fn of(&self, partition: u64) -> Option<Timestamp> {
        self.0.lock().get(&partition).copied()
    }

    pub(super) fn note(&self, partition: u64, time: Timestamp) {
        if time > Timestamp::MIN {
            self.0.lock().insert(partition, time);
        }
    }

    pub(super) fn forget(&self, partition: u64) {
        self.0.lock().remove(&partition);
    }
}
