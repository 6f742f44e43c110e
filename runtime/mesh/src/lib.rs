//! Koel's pub/sub mesh: groups of brokers, each a tree, whose super nodes form a de Bruijn graph.
//!
//! Filters, the layout and routing are pure, and the broker is a thin actor around them. Programs
//! start at [`Client`].

mod archive;
pub mod broker;
mod client;
mod duplex;
mod error;
mod event;
mod filter;
mod index;
mod layout;
mod routing;
mod rules;
pub mod simulation;
mod subscription;
mod thread;
mod topic;
mod view;
mod wire;

pub use archive::Archive;
pub use client::{
    Client, Delivery, Depositor, DurablePublisher, Follower, MAX_PUBLISHERS, MAX_SUBSCRIPTIONS,
    Publisher, Receiver, Start, Subscriber, view,
};
pub use error::{Error, SyntaxError};
pub use event::{Batch, Json, MAX_EVENT, decode, write_json};
use event::{Kept, Parcel};
pub use index::{Index, Selection};
pub use koel_store::Retention;
pub use layout::{BrokerId, Candidate, Core, Layout, Likes, Member, Place, Shape};
pub use rules::{Party, Rule, Rules};
pub use subscription::Subscription;
pub use topic::{Pattern, Topic};
pub use view::{BrokerView, LinkView, MeshView};
pub use wire::{
    Call, Charter, Contents, Counters, Cursors, Deposit, Directory, Excerpt, Report, TopicCall,
    TopicReply, Traffic,
};

#[cfg(test)]
mod tests;
