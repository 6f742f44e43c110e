//! The test kit: feed a topology or one bolt from a list, and assert on what comes out.
//!
//! For a topology, start from [`Topology::iter`](crate::Topology::iter) and end in
//! [`Stream::collect`](crate::Stream::collect). For one bolt, use [`BoltTest`]. That and [`Script`]
//! run in virtual time. All run on the real engine, and none sleeps.

mod bolt;
mod collected;
mod script;

pub use bolt::{BoltTest, Emitted};
pub use collected::Collected;
use koel_engine::{Timestamp, Watermark};
pub use script::Script;

/// Where both clocks are when a test begins.
const VIRTUAL_START: Watermark =
    Watermark { now: Some(Timestamp::from_secs(0)), ..Watermark::START };
