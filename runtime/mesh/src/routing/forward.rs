//! Divides a parcel among the links and subscribers that want its events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::ClientId;
use super::router::{Holder, Router};
use super::waves::Cause;
use crate::event::Packer;
use crate::wire::Load;
use crate::{BrokerId, Counters, Parcel, Subscription};

/// Where events leave a broker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Client(ClientId),
    Tree(BrokerId),
    Core(BrokerId),
    /// Nowhere, because of a rule.
    Blocked,
}

/// What one exit gets.
#[derive(Default)]
struct Share {
    is_whole: bool,
    chosen: Packer,
    /// The number of the last that was chosen.
    seen: usize,
}

impl Router {
    /// Where something that came `from` there has to go next to reach `holder`.
    fn exit(&self, from: Option<Holder>, holder: Holder, parcel: &Parcel) -> Option<Exit> {
        let (groups, here) = (&self.layout.groups, self.place.group);
        match holder {
            Holder::Client(client) => Some(Exit::Client(client)),
            Holder::Peer(peer) => (from != Some(holder)).then_some(Exit::Tree(peer)),
            Holder::Group(goal) => {
                let origin = self.origin(from);
                let next = self.layout.core().next(origin, here, goal)?;
                let passes = self.carries(origin, goal, parcel);
                passes
                    .then_some(Exit::Core(groups[next][0].id))
                    .or((origin == here).then_some(Exit::Blocked))
            }
        }
    }

    fn origin(&self, from: Option<Holder>) -> usize {
        if let Some(Holder::Group(origin)) = from { origin } else { self.place.group }
    }

    fn carries(&self, origin: usize, goal: usize, parcel: &Parcel) -> bool {
        let zone = |group: usize| &self.layout.groups[group][0].zone;
        self.layout.rules.carry(zone(origin), zone(goal), &parcel.topic)
    }

    fn limit(&self, parcel: &Parcel) -> Option<(usize, f64)> {
        self.layout.rules.limit(&self.layout.groups[self.place.group][0].zone, &parcel.topic)
    }

    fn divide(&self, from: Option<Holder>, parcel: &Parcel) -> BTreeMap<Exit, Share> {
        let (origin, here) = (self.origin(from), self.place.group);
        // What only passes through the gateway stays out of its group.
        let may_enter = origin == here || self.carries(origin, here, parcel);
        let limit = self.limit(parcel);
        let exit = |(subscription, holder): &(Arc<Subscription>, Holder)| {
            let exit = self.exit(from, *holder, parcel)?;
            let is_limited = origin == here && limit.is_some() && matches!(exit, Exit::Core(_));
            let is_wanted = !subscription.durable || parcel.kept.is_some() && !is_limited;
            (is_wanted && (may_enter || matches!(exit, Exit::Core(_)))).then_some(exit)
        };
        let (selection, mut shares) =
            (self.index.select(&parcel.topic), BTreeMap::<_, Share>::new());
        for exit in selection.plain().filter_map(exit) {
            shares.entry(exit).or_default().is_whole = true;
        }
        if parcel.announces {
            selection
                .filtered()
                .filter_map(exit)
                .for_each(|exit| _ = shares.entry(exit).or_default());
        }
        selection.passing(parcel.batch.iter(), |number, event, entry| {
            if let Some(share) = exit(entry).map(|exit| shares.entry(exit).or_default())
                && !share.is_whole
                && std::mem::replace(&mut share.seen, number) < number
            {
                share.chosen.copy(event);
            }
        });
        shares
    }

    /// Passes on what came `from` a neighbour, or else from a publisher. It must be ready.
    pub fn route(
        &mut self,
        from: Option<Holder>,
        parcel: Parcel,
        cause: Cause,
        now: Duration,
        counters: &mut Counters,
    ) {
        let (ticket, origin) = (self.waves.start(cause), self.origin(from));
        let (is_ours, mut exports) = (origin == self.place.group, Vec::new());
        for (exit, mut share) in self.divide(from, &parcel) {
            let part =
                if share.is_whole { parcel.clone() } else { parcel.with(share.chosen.take()) };
            let events = u64::from(part.batch.count);
            if !is_ours && !matches!(exit, Exit::Core(_)) {
                counters.imported += events;
            }
            match exit {
                Exit::Client(client) => self.waves.deliver(ticket, client, part),
                Exit::Core(peer) if is_ours => exports.push((peer, part)),
                Exit::Tree(peer) | Exit::Core(peer) => {
                    self.waves.send(ticket, peer, origin, Load::Events(part))
                }
                Exit::Blocked => counters.blocked += events,
            }
        }
        if exports.is_empty() {
            return self.waves.release(ticket);
        }
        self.gate.enter(ticket, exports, self.limit(&parcel), now, counters);
        self.export(now, counters);
    }

    /// Sends into the core what the gate lets go by now.
    pub fn export(&mut self, now: Duration, counters: &mut Counters) {
        while let Some((ticket, exports)) = self.gate.leave(now) {
            for (peer, parcel) in exports {
                counters.exported += u64::from(parcel.batch.count);
                self.waves.send(ticket, peer, self.place.group, Load::Events(parcel));
            }
            self.waves.release(ticket);
        }
    }
}
