//! Event time: how a stream says how far it has come.
//!
//! Tuples carry their own times. Marks travel between them, in order, through joints and edges. From
//! a spout to its `event_time` step they tell of the spout's partitions. That step turns them into
//! watermarks, which go on as far as some bolt has a use for them.

mod front;
mod reached;
mod roster;
mod stamper;
pub(crate) mod timestamp;
mod timing;

pub(crate) use front::{Front, Watermarks};
pub use reached::Reached;
pub(crate) use roster::Roster;
use serde::{Deserialize, Serialize};
pub use stamper::Stamper;
pub use timestamp::Timestamp;
pub use timing::TimeRole;
pub(crate) use timing::{Timing, Timings};

/// A tuple that knows when it happened.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no event time",
    note = "implement `koel::Timed` for it, or wrap it in `koel::At`"
)]
pub trait Timed {
    /// When it happened. A tuple must give the same answer each time.
    fn time(&self) -> Timestamp;
}

/// What a spout knows of one part of its input, such as a file, whose tuples come in their own order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partition {
    /// It has, or may have, tuples that are still to be read. It holds event time back.
    Waiting,
    /// The tuples that follow are from it.
    Reading,
    /// It has just been found to have nothing new. Once that is said again after some time, with no tuple
    /// between, it holds event time back no longer. An idle spout is called again for that.
    CaughtUp,
    /// It will give no more.
    Ended,
}

/// What travels between the tuples of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mark {
    /// The spout begins to list its partitions.
    Listing,
    /// It has listed them.
    Listed,
    /// News of a partition. `CaughtUp` is sent once that has lasted.
    Partition(u64, Partition),
    /// How far event time has come.
    Watermark(Watermark),
}

impl Mark {
    /// Whether the next of its kind makes it needless.
    pub(crate) fn is_watermark(&self) -> bool {
        matches!(self, Self::Watermark(_))
    }
}

/// A stream's promise that it has no more tuples from before `time`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    /// A later tuple with an earlier time is late.
    pub time: Timestamp,
    /// Whether others must wait for the stream.
    pub activity: Activity,
    /// In a test, what stands in for the machine's clock.
    pub now: Option<Timestamp>,
}

impl Watermark {
    /// Where a stream is that has promised nothing.
    pub const START: Self = Self { time: Timestamp::MIN, activity: Activity::Active, now: None };
}

/// Whether a stream holds event time back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Activity {
    /// It does.
    Active,
    /// All its partitions have been caught up for some time.
    Idle,
    /// It has no partition.
    Absent,
}

/// What a window or join does with a late tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Late {
    /// It returns an error, which follows its error policy.
    Fail,
    /// It emits it to a stream of its own.
    Divert,
    /// It drops it.
    Drop,
}
