//! One broker's routes in one epoch: who wants what, and how its neighbours learn of that.
//!
//! An epoch starts with no routes. What each subtree wants goes up, each super node floods its group's
//! wants over the core, and the rest comes down. A broker that has heard from every side is ready,
//! and holds all other waves until then. Behind a link that breaks first, everything counts as wanted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ClientId;
use super::gate::Gate;
use super::summary::Summary;
use super::waves::{Cause, Waves};
use crate::wire::{Interest, Load, Ticket};
use crate::{BrokerId, Counters, Index, Layout, Place, Subscription};

/// Where a subscription was heard from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    Client(ClientId),
    /// The parent or a child.
    Peer(BrokerId),
    Group(usize),
}

/// The parent, a child, or the whole core.
struct Side {
    /// `None` is the core.
    peer: Option<BrokerId>,
    is_upward: bool,
    summary: Summary,
    /// Whether it has been sent its first summary.
    is_told: bool,
    /// The last wave after that.
    last: Option<Ticket>,
}

impl Side {
    /// Whether the holder lies on this side, which is therefore not told of it.
    fn has(&self, holder: Holder) -> bool {
        match holder {
            Holder::Client(_) => false,
            Holder::Peer(peer) => self.peer == Some(peer),
            Holder::Group(_) => self.peer.is_none(),
        }
    }
}

pub struct Router {
    pub layout: Arc<Layout>,
    pub place: Place,
    pub waves: Waves,
    pub(super) index: Index<Holder>,
    pub(super) gate: Gate,
    sides: Vec<Side>,
    unheard: BTreeSet<Holder>,
    /// What came before it was ready, each with its sender, ticket and origin.
    held: Vec<(BrokerId, Ticket, usize, Load)>,
}

impl Router {
    /// Its own clients' subscriptions must be added before the first `advance`.
    pub fn new(layout: Arc<Layout>, place: Place, waves: Waves) -> Self {
        let side = |peer, is_upward| Side {
            peer,
            is_upward,
            summary: Summary::default(),
            is_told: false,
            last: None,
        };
        let mut sides = Vec::from_iter(layout.children(place).map(|it| side(Some(it.id), false)));
        let parent = layout.parent(place).map(|it| it.id);
        sides.extend((parent.is_some() || layout.groups.len() > 1).then(|| side(parent, true)));
        let groups = (0..layout.groups.len()).filter(|it| place.slot == 0 && *it != place.group);
        let peers = sides.iter().filter_map(|side| side.peer.map(Holder::Peer));
        let unheard = peers.chain(groups.map(Holder::Group)).collect();
        let (index, gate, held) = Default::default();
        Self { layout, place, waves, index, gate, sides, unheard, held }
    }

    pub fn is_ready(&self) -> bool {
        self.unheard.is_empty()
    }

    pub fn want(&mut self, holder: Holder, subscription: &Arc<Subscription>, wanted: bool) {
        match wanted {
            true => self.index.insert(subscription.clone(), holder),
            false => self.index.remove(subscription, holder),
        }
        for Side { summary, .. } in self.sides.iter_mut().filter(|side| !side.has(holder)) {
            if wanted { summary.add(subscription) } else { summary.remove(subscription) }
        }
    }

    pub(super) fn holder(&self, peer: BrokerId, origin: usize) -> Holder {
        let in_tree = self.sides.iter().any(|side| side.peer == Some(peer));
        if in_tree { Holder::Peer(peer) } else { Holder::Group(origin) }
    }

    pub fn receive(
        &mut self,
        (peer, ticket, origin, load): (BrokerId, Ticket, usize, Load),
        now: Duration,
        counters: &mut Counters,
    ) {
        let (holder, cause) = (self.holder(peer, origin), Cause::Peer(peer, ticket));
        match load {
            _ if self.waves.broken.contains(&peer) || origin >= self.layout.groups.len() => {}
            Load::Interest(interest) if self.is_ready() || self.unheard.contains(&holder) => {
                self.learn(holder, interest, cause);
                self.advance(now, counters);
            }
            Load::Events(parcel) if self.is_ready() => {
                self.route(Some(holder), parcel, cause, now, counters);
            }
            load => self.held.push((peer, ticket, origin, load)),
        }
    }

    fn learn(&mut self, holder: Holder, interest: Interest, cause: Cause) {
        let ticket = self.waves.start(cause);
        interest.changes.iter().for_each(|(it, wanted)| self.want(holder, it, *wanted));
        if self.is_ready() {
            self.tell(ticket, Some(holder));
        } else if interest.is_whole {
            self.unheard.remove(&holder);
        }
        if let Holder::Group(origin) = holder {
            self.flood(ticket, origin, &interest);
        }
        self.waves.release(ticket);
    }

    fn flood(&mut self, ticket: Ticket, origin: usize, interest: &Interest) {
        for group in self.layout.core().branches(origin, self.place.group) {
            let load = Load::Interest(interest.clone());
            self.waves.send(ticket, self.layout.groups[group][0].id, origin, load);
        }
    }

    fn send_summary(&mut self, ticket: Ticket, side: usize) {
        let origin = self.place.group;
        for interest in self.sides[side].summary.take() {
            match self.sides[side].peer {
                Some(peer) => self.waves.send(ticket, peer, origin, Load::Interest(interest)),
                None => self.flood(ticket, origin, &interest),
            }
        }
    }

    /// Passes changes on. A side with none gets an empty wave until it is known to have all the
    /// earlier ones, since one of those may be what covers a new subscription.
    fn tell(&mut self, ticket: Ticket, from: Option<Holder>) {
        for at in 0..self.sides.len() {
            let side = &mut self.sides[at];
            let is_settled = side.last.is_some_and(|last| self.waves.has_reached(last));
            if from.is_none_or(|it| !side.has(it)) && (side.summary.has_changes() || !is_settled) {
                side.last.replace(ticket).inspect(|earlier| self.waves.forget(*earlier));
                self.waves.watch(ticket);
                self.send_summary(ticket, at);
            }
        }
    }

    /// Tells all sides what its own clients have changed. It must be ready.
    pub fn announce(&mut self, cause: Cause) {
        let ticket = self.waves.start(cause);
        self.tell(ticket, None);
        self.waves.release(ticket);
    }

    /// Sends the first summaries that can now be sent and, once it is ready, routes what was held.
    pub fn advance(&mut self, now: Duration, counters: &mut Counters) {
        let mut children = self.sides.iter().filter(|it| !it.is_upward).filter_map(|it| it.peer);
        let knows_subtree = children.all(|it| !self.unheard.contains(&Holder::Peer(it)));
        for at in 0..self.sides.len() {
            let Side { is_told, is_upward, .. } = self.sides[at];
            if !is_told && (self.is_ready() || is_upward && knows_subtree) {
                self.sides[at].is_told = true;
                let ticket = self.waves.start(Cause::Nobody);
                self.send_summary(ticket, at);
                self.waves.release(ticket);
            }
        }
        if self.is_ready() {
            for wave in std::mem::take(&mut self.held) {
                self.receive(wave, now, counters);
            }
        }
    }

    pub fn sever(&mut self, peer: BrokerId, now: Duration, counters: &mut Counters) {
        self.waves.sever(peer);
        let (core, here) = (self.layout.core(), self.place.group);
        let is_behind = |holder: &Holder| match *holder {
            Holder::Group(origin) => {
                let before = core.path(origin, here).take_while(|it| *it != here).last();
                before.is_some_and(|group| self.layout.groups[group][0].id == peer)
            }
            holder => holder == Holder::Peer(peer),
        };
        for holder in Vec::from_iter(self.unheard.iter().copied().filter(is_behind)) {
            let changes = vec![(Arc::new(Subscription::everything()), true)];
            self.learn(holder, Interest { changes, is_whole: true }, Cause::Nobody);
        }
        self.advance(now, counters);
    }
}
