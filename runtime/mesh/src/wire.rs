//! What brokers, their clients and the master tell each other.
//!
//! A client is compiled into users' binaries, so what it sees follows the rule of `koel-protocol`:
//! it never changes, and enums only grow at their ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use koel_protocol::{HolderId, Name, Role};
use serde::{Deserialize, Serialize};

use crate::{Batch, BrokerId, Layout, Likes, Parcel, Pattern, Subscription, Topic};

/// Opens a channel to a broker. It is answered with a `Result<(), Refusal>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Hello {
    /// From a neighbour. [`Message`]s follow, both ways.
    Link,
    /// For one publisher. See [`Parcel`] for its `since`.
    Publish { topic: Topic, since: u64 },
    /// For one subscription.
    Subscribe(Arc<Subscription>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum FromClient {
    Events(Parcel),
    /// The cost of all that the subscriber has dealt with.
    Took(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ToClient {
    /// The whole mesh now routes to the subscription.
    Confirmed,
    Events(Parcel),
    /// This many more parcels need not be sent again. If `since` has grown, some have missed someone.
    Accepted {
        parcels: u32,
        since: u64,
    },
    /// The last message to a subscriber that did not keep up.
    TooSlow,
    /// The last message to anyone else, with the reason. It may call again.
    Dismissed(String),
}

/// A layout's version, and how often routes have been built anew on it.
pub(crate) type Epoch = (u64, u32);

/// Names a wave on one link.
pub(crate) type Ticket = u64;

/// From one broker to a neighbour.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// Comes first in each epoch, with its round.
    Begin(u32, Arc<Layout>),
    /// Something to pass on, which started in this group.
    Wave { epoch: Epoch, ticket: Ticket, origin: usize, load: Load },
    /// A wave has got as far as it will, and whether that is to everyone who should have it.
    Done(Ticket, bool),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Load {
    Interest(Interest),
    Events(Parcel),
}

/// A change in what is wanted behind a link, or in a group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Interest {
    /// In order, each with whether it is now wanted.
    pub changes: Vec<(Arc<Subscription>, bool)>,
    /// Whether no more of it follows at once.
    pub is_whole: bool,
}

/// Follows `Request::Mesh` to the master, and is answered as a request is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// Gives a [`Directory`].
    Directory,
    /// Gives a [`TopicReply`]. A client that is no topology is in the zone of this broker.
    Topics(BrokerId, TopicCall),
    /// From a broker at this address. After the answer it sends [`Report`]s, and gets [`Charter`]s.
    Attend(String),
    /// Gives a [`MeshView`](crate::MeshView).
    View,
}

/// What a client needs to know of the mesh.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// By name, each with its address.
    pub brokers: Vec<(Name, BrokerId, String)>,
    /// Whether a client's zone can matter.
    pub has_rules: bool,
    /// What durable subscribers have asked for.
    pub wanted: Vec<Pattern>,
}

/// For each topic, the offset of the next event to read.
pub type Cursors = BTreeMap<Topic, u64>;

/// A cursor that stands for the earliest event that is kept when it is first read.
pub(crate) const EARLIEST: u64 = u64::MAX;

/// A call on the logs of durable topics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopicCall {
    /// Adds events, unless they have been added. With none it only checks that it would.
    Append(Topic, Deposit),
    /// Asks what is kept of the topics that a pattern chooses.
    Spans(Pattern),
    /// Reads on from these offsets, and from zero in other topics.
    Read(Arc<Subscription>, Cursors),
}

/// Events that are made durable together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deposit {
    pub(crate) publisher: u64,
    /// The first event's offset, in the publisher's count.
    pub(crate) first: u64,
    pub(crate) batches: Vec<Batch>,
}

/// Answers a [`TopicCall`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TopicReply {
    /// The offset in the log, unless it was a repeat.
    Appended(Option<u64>),
    /// For each topic.
    Spans(BTreeMap<Topic, Range<u64>>),
    /// Some of what there is, and whether that is all.
    Read(Vec<Excerpt>, bool),
}

/// What a durable subscription gets of a stretch of one topic's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// The topic.
    pub topic: Topic,
    /// The stretch.
    pub offsets: Range<u64>,
    /// What it gets.
    pub contents: Contents,
}

/// What an [`Excerpt`] has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Contents {
    /// What the filter lets through.
    Events(Batch),
    /// Nothing, since the stretch has left retention.
    Expired,
    /// Nothing, since a rule keeps it out of the subscriber's zone.
    Withheld,
}

/// All that the master tells a broker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    /// The layout.
    pub layout: Arc<Layout>,
    /// Who may call it.
    pub holders: Arc<BTreeMap<HolderId, (Name, Role)>>,
}

/// What a broker tells the master, twice a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The version of the layout that it routes by.
    pub version: Option<u64>,
    /// What its own clients subscribe to.
    pub likes: Likes,
    /// The neighbours that it cannot reach.
    pub broken: Vec<BrokerId>,
    /// How many publishers it has.
    pub publishers: usize,
    /// And subscriptions.
    pub subscriptions: usize,
    /// What it has counted since it started.
    pub counters: Counters,
    /// What it has sent to each of its neighbours.
    pub sent: BTreeMap<BrokerId, Traffic>,
}

/// A broker's counts of events. Only a gateway adds to the last four.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// Taken from its publishers.
    pub published: u64,
    /// Given to its subscribers.
    pub delivered: u64,
    /// Not events, but the subscribers that were cut off.
    pub cut_off: u64,
    /// Sent from its group into the core, once for each link.
    pub exported: u64,
    /// Taken from the core by its group, once for each link or subscriber.
    pub imported: u64,
    /// Wanted by some group that a rule keeps them from, or durable and far past a limit.
    pub blocked: u64,
    /// Held back by a rate limit.
    pub delayed: u64,
}

/// What has crossed a link in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// Events.
    pub events: u64,
    /// Their bytes.
    pub bytes: u64,
}
