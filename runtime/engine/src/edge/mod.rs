//! Edges: how batches get from one executor to another, and credit gets back.
//!
//! Each pair of executors has a [`Link`] into the receiver's [`Inbox`]. A [`Grouping`] makes the
//! [`Router`] that picks the link for each tuple.

mod credit;
mod ends;
mod grouping;
mod inbox;
mod lane;
mod leash;
mod link;
mod router;

pub(crate) use credit::Window;
pub(crate) use ends::{End, Entrance, Posted, Till};
pub use grouping::Grouping;
pub(crate) use grouping::{Connect, Spread, Wires};
pub(crate) use inbox::{Arrived, Delivery, Inbox};
pub(crate) use lane::Fan;
pub use lane::Signal;
pub(crate) use link::{Distance, Link};
pub(crate) use router::{Quota, Router};
