//! Edges: how batches get from one executor to another, and credit gets back.
//!
//! Each pair of executors has a [`Link`] into the receiver's [`Inbox`]. A [`Grouping`] makes the
//! [`Router`] that picks the link for each tuple.

mod credit;
mod grouping;
mod inbox;
mod lane;
mod link;
mod router;

pub use grouping::Grouping;
pub(crate) use grouping::{Connect, Spread, Wires};
pub(crate) use inbox::{Delivery, Feeder, Inbox};
pub(crate) use lane::Fan;
pub use lane::Signal;
pub(crate) use link::Link;
pub(crate) use router::{Quota, Router};
