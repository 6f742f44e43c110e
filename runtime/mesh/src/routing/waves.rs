//! Sends waves to neighbours, and learns when each has got as far as it will.
//!
//! Events and changes of interest both spread as waves. A broker answers one when all that it passed
//! it to have answered. So a publisher bounds what it has under way, no broker ever waits for a link,
//! and the cycles of the core cannot deadlock.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use smallvec::SmallVec;

use super::ClientId;
use crate::wire::{Epoch, Load, Message, Ticket};
use crate::{BrokerId, Parcel};

/// Who waits for a wave.
#[derive(Debug)]
pub enum Cause {
    /// A neighbour, under its own ticket.
    Peer(BrokerId, Ticket),
    /// A publisher, for the parcel with this number.
    Publisher(ClientId, u64),
    /// The subscribers that it confirms.
    Subscribers(Vec<ClientId>),
    /// The notice of this publisher's loss.
    Loss(u64),
    Nobody,
}

pub enum Effect {
    Send(BrokerId, Message),
    /// The subscriber must answer the ticket.
    Deliver(ClientId, Ticket, Parcel),
    /// With whether it reached everyone.
    Ended(Cause, bool),
}

struct Wave {
    cause: Cause,
    peers: SmallVec<[BrokerId; 4]>,
    /// The other answers that it waits for. Whoever starts it gives one.
    holds: u32,
    reached: bool,
    watchers: u32,
}

pub struct Waves {
    pub epoch: Epoch,
    /// A link that has broken stays so for the epoch, so nothing overtakes what was lost on it.
    pub broken: BTreeSet<BrokerId>,
    pub effects: VecDeque<Effect>,
    /// No ticket is used twice, in any epoch.
    pub next: Ticket,
    open: BTreeMap<Ticket, Wave>,
    /// Those that have reached everyone, with how many still watch them.
    reached: BTreeMap<Ticket, u32>,
}

impl Waves {
    pub fn new(epoch: Epoch, next: Ticket) -> Self {
        let (broken, effects, open, reached) = Default::default();
        Self { epoch, broken, effects, next, open, reached }
    }

    /// The caller must `release` it.
    pub fn start(&mut self, cause: Cause) -> Ticket {
        self.next += 1;
        self.open.insert(
            self.next,
            Wave { cause, peers: SmallVec::new(), holds: 1, reached: true, watchers: 0 },
        );
        self.next
    }

    pub fn hold(&mut self, ticket: Ticket) {
        self.edit(ticket, |wave| wave.holds += 1);
    }

    pub fn release(&mut self, ticket: Ticket) {
        self.edit(ticket, |wave| wave.holds -= 1);
    }

    pub fn send(&mut self, ticket: Ticket, peer: BrokerId, origin: usize, load: Load) {
        if self.broken.contains(&peer) {
            return self.edit(ticket, |wave| wave.reached = false);
        }
        self.edit(ticket, |wave| wave.peers.push(peer));
        self.effects.push_back(Effect::Send(
            peer,
            Message::Wave { epoch: self.epoch, ticket, origin, load },
        ));
    }

    pub fn deliver(&mut self, ticket: Ticket, client: ClientId, parcel: Parcel) {
        self.hold(ticket);
        self.effects.push_back(Effect::Deliver(client, ticket, parcel));
    }

    /// Takes one answer from a neighbour.
    pub fn answered(&mut self, ticket: Ticket, peer: BrokerId, reached: bool) {
        self.edit(ticket, |wave| {
            if let Some(at) = wave.peers.iter().position(|it| *it == peer) {
                wave.peers.swap_remove(at);
                wave.reached &= reached;
            }
        });
    }

    /// Has `has_reached` tell of this wave.
    pub fn watch(&mut self, ticket: Ticket) {
        self.edit(ticket, |wave| wave.watchers += 1);
    }

    pub fn has_reached(&self, ticket: Ticket) -> bool {
        self.reached.contains_key(&ticket)
    }

    /// Ends one `watch`.
    pub fn forget(&mut self, ticket: Ticket) {
        self.edit(ticket, |wave| wave.watchers -= 1);
        self.reached.retain(|it, watchers| {
            *watchers -= u32::from(*it == ticket);
            *watchers > 0
        });
    }

    /// Fails all that the neighbour has not answered, and all that it would be sent.
    pub fn sever(&mut self, peer: BrokerId) {
        self.broken.insert(peer);
        let waiting = self.open.iter().flat_map(|(ticket, wave)| {
            wave.peers.iter().filter(|it| **it == peer).map(|_| *ticket)
        });
        Vec::from_iter(waiting).into_iter().for_each(|ticket| self.answered(ticket, peer, false));
    }

    /// One of an earlier epoch is gone.
    fn edit(&mut self, ticket: Ticket, edit: impl FnOnce(&mut Wave)) {
        let Entry::Occupied(mut wave) = self.open.entry(ticket) else { return };
        edit(wave.get_mut());
        if wave.get().holds == 0 && wave.get().peers.is_empty() {
            let Wave { cause, reached, watchers, .. } = wave.remove();
            self.reached.extend((reached && watchers > 0).then_some((ticket, watchers)));
            self.effects.push_back(match cause {
                Cause::Peer(peer, ticket) => Effect::Send(peer, Message::Done(ticket, reached)),
                cause => Effect::Ended(cause, reached),
            });
        }
    }
}
