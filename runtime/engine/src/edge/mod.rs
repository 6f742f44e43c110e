//! Edges: how batches get from one executor to another, and credit gets back.
//!
//! Each pair of executors has a [`Link`] into the receiver's [`Inbox`]. A [`Grouping`] picks the
//! link for each tuple, and `lane` fills the batches.

mod credit;
mod grouping;
mod inbox;
mod lane;
mod link;

pub use grouping::Grouping;
pub(crate) use grouping::{Connect, Spread, Wires};
pub(crate) use inbox::{Inbox, InboxBuilder};
pub(crate) use link::Link;
