//! A broker's state machine. It takes messages and the time, says what to send, and does no I/O.
//!
//! Routes last for an epoch. A new layout starts one, and so does a broken link that comes back. The
//! brokers then build their routes anew, and each sends again what its publishers had under way.

mod clients;
mod forward;
mod gate;
mod inlet;
mod outlet;
mod router;
mod summary;
mod waves;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub use self::gate::Meter;
pub use self::inlet::DURABLE_BACKLOG;
use self::inlet::Inlet;
use self::outlet::Outlet;
pub use self::outlet::WINDOW;
use self::router::Router;
use self::waves::{Effect, Waves};
use crate::wire::{Epoch, Load, Message, ToClient};
use crate::{BrokerId, Counters, Layout, Member, Parcel, Report, Topic, Traffic};

/// How long a new epoch waits for a link that is not up.
const LINK_WAIT: Duration = Duration::from_secs(3);

/// One channel of a client, which is one publisher or one subscription.
pub type ClientId = u64;

pub enum Output {
    Peer(BrokerId, Message),
    /// After the last message to a client, the broker has forgotten it.
    Client(ClientId, ToClient),
    /// These are now its neighbours.
    Neighbours(Vec<Member>),
}

pub struct Switch {
    id: BrokerId,
    now: Duration,
    epoch: Epoch,
    layout: Arc<Layout>,
    /// There is none while it is not in the mesh.
    router: Option<Router>,
    /// Its `since` in the last layout that had it.
    joined: Option<u64>,
    tickets: u64,
    neighbours: BTreeSet<BrokerId>,
    up: BTreeSet<BrokerId>,
    /// What waits for the links that are not up yet, and until when.
    unsent: BTreeMap<BrokerId, Vec<Message>>,
    link_deadline: Duration,
    outlets: BTreeMap<ClientId, Outlet>,
    inlets: BTreeMap<ClientId, Inlet>,
    /// The subscribers to confirm with the next wave of changes, if one is due.
    changed: Option<Vec<ClientId>>,
    /// Changes gather while one is under way.
    is_announcing: bool,
    /// When a wave of events first failed in this epoch.
    failing_since: Option<Duration>,
    /// By publisher, the notices that have yet to reach everyone.
    losses: BTreeMap<u64, Parcel>,
    /// The topics that it has published to under this layout.
    topics: BTreeSet<Topic>,
    /// Whether publishers have sent again, in this epoch, what was under way.
    has_resumed: bool,
    counters: Counters,
    sent: BTreeMap<BrokerId, Traffic>,
    outputs: VecDeque<Output>,
}

impl Switch {
    pub fn new(id: BrokerId) -> Self {
        let (now, epoch, router, joined, tickets, neighbours, up, unsent, link_deadline) =
            Default::default();
        let (outlets, inlets, changed, is_announcing, failing_since, losses) = Default::default();
        let (layout, topics, has_resumed, counters, sent, outputs) = Default::default();
        Self {
            id,
            now,
            epoch,
            router,
            joined,
            tickets,
            neighbours,
            up,
            unsent,
            link_deadline,
            outlets,
            inlets,
            changed,
            is_announcing,
            failing_since,
            losses,
            layout,
            topics,
            has_resumed,
            counters,
            sent,
            outputs,
        }
    }

    /// Sets the time of what follows.
    pub fn at(&mut self, now: Duration) -> &mut Self {
        self.now = now;
        self
    }

    /// Starts a round on `layout`, unless it is past that.
    pub fn adopt(&mut self, layout: Arc<Layout>, round: u32) {
        if (layout.version, round) <= self.epoch {
            return;
        }
        self.work();
        self.epoch = (layout.version, round);
        let earlier = std::mem::replace(&mut self.layout, layout.clone());
        self.tickets = self.router.take().map_or(self.tickets, |router| router.waves.next);
        let own = layout.find(self.id);
        self.neighbours = own.map(|(place, _)| layout.neighbours(place)).unwrap_or_default();
        self.sent.retain(|peer, _| self.neighbours.contains(peer));
        self.unsent =
            self.neighbours.difference(&self.up).map(|peer| (*peer, Vec::new())).collect();
        self.link_deadline = self.now + LINK_WAIT;
        // A former neighbour that the master cannot reach learns in this way that it is out.
        Vec::from_iter(self.neighbours.union(&self.up).copied())
            .into_iter()
            .for_each(|it| self.greet(it));
        let members = layout.members().filter(|(_, it)| self.neighbours.contains(&it.id));
        self.outputs.push_back(Output::Neighbours(members.map(|(_, it)| it.clone()).collect()));
        let Some((place, member)) = own else { return self.leave() };
        let was_out = self.joined.replace(member.since).is_some_and(|since| since != member.since);
        if earlier.version != layout.version {
            self.review_topics(was_out);
        }
        let router = Router::new(layout, place, Waves::new(self.epoch, self.tickets));
        self.begin(router, was_out, earlier.rules != self.layout.rules);
    }

    fn greet(&mut self, peer: BrokerId) {
        self.send(peer, Message::Begin(self.epoch.1, self.layout.clone()));
    }

    pub fn link_up(&mut self, peer: BrokerId) {
        self.work();
        self.up.insert(peer);
        let waited = self.unsent.remove(&peer).into_iter().flatten();
        self.outputs.extend(waited.map(|message| Output::Peer(peer, message)));
        if self.router.as_ref().is_some_and(|it| it.waves.broken.contains(&peer)) {
            self.adopt(self.layout.clone(), self.epoch.1 + 1);
        } else if !self.neighbours.contains(&peer) {
            self.greet(peer);
        }
    }

    pub fn link_down(&mut self, peer: BrokerId) {
        self.up.remove(&peer);
        self.unsent.remove(&peer);
        if let Some(router) = self.router.as_mut().filter(|_| self.neighbours.contains(&peer)) {
            router.sever(peer, self.now, &mut self.counters);
        }
    }

    pub fn receive(&mut self, peer: BrokerId, message: Message) {
        match (message, &mut self.router) {
            (Message::Begin(round, layout), _) => self.adopt(layout, round),
            (Message::Wave { epoch, ticket, origin, load }, Some(router))
                if epoch == self.epoch =>
            {
                router.receive((peer, ticket, origin, load), self.now, &mut self.counters);
            }
            (Message::Done(ticket, reached), Some(router)) => {
                router.waves.answered(ticket, peer, reached)
            }
            _ => {}
        }
    }

    /// Acts on what has waited long enough. It is called about ten times a second.
    pub fn tick(&mut self) {
        if self.now > self.link_deadline {
            Vec::from_iter(self.unsent.keys().copied())
                .into_iter()
                .for_each(|it| self.link_down(it));
        }
        if let Some(router) = &mut self.router {
            router.export(self.now, &mut self.counters);
        }
        self.tend_clients();
    }

    /// The next thing to send.
    pub fn poll(&mut self) -> Option<Output> {
        if self.outputs.is_empty() {
            self.work();
        }
        self.outputs.pop_front()
    }

    fn work(&mut self) {
        loop {
            self.serve_clients();
            match self.router.as_mut().and_then(|router| router.waves.effects.pop_front()) {
                Some(Effect::Send(peer, message)) => self.send(peer, message),
                Some(Effect::Deliver(client, ticket, parcel)) => {
                    self.deliver(client, ticket, parcel)
                }
                Some(Effect::Ended(cause, reached)) => self.ended(cause, reached),
                None => return,
            }
        }
    }

    fn send(&mut self, peer: BrokerId, message: Message) {
        if let Message::Wave { load: Load::Events(Parcel { batch, .. }), .. } = &message {
            let Traffic { events, bytes } = self.sent.entry(peer).or_default();
            (*events, *bytes) =
                (*events + u64::from(batch.count), *bytes + batch.bytes.len() as u64);
        }
        match self.unsent.get_mut(&peer) {
            Some(unsent) => unsent.push(message),
            None if self.up.contains(&peer) => self.outputs.push_back(Output::Peer(peer, message)),
            None => {}
        }
    }

    pub fn report(&self) -> Report {
        let router = self.router.as_ref();
        Report {
            version: router.filter(|it| it.is_ready()).map(|it| it.layout.version),
            likes: self.inlets.values().map(|it| &it.subscription.pattern).collect(),
            broken: router.into_iter().flat_map(|it| it.waves.broken.iter().copied()).collect(),
            publishers: self.outlets.len(),
            subscriptions: self.inlets.len(),
            counters: self.counters,
            sent: self.sent.clone(),
        }
    }
}
