//! What a broker does for its own publishers and subscribers.

use std::time::Duration;

use koel_protocol::{Name, Refusal};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::inlet::Inlet;
use super::outlet::Outlet;
use super::router::{Holder, Router};
use super::waves::Cause;
use super::{ClientId, Output, Switch};
use crate::wire::{FromClient, Hello, Ticket, ToClient};
use crate::{Parcel, Party};

/// How long publishers wait for a repair before they go on without a part of the mesh.
const REPAIR_WAIT: Duration = Duration::from_secs(10);
/// The most publishers and subscriptions of one broker, together.
const MAX_CLIENTS: usize = 200_000;

impl Switch {
    /// Takes a new channel of a topology, or of the profile with this `name`.
    pub fn open(
        &mut self,
        client: ClientId,
        name: Option<Name>,
        hello: Hello,
    ) -> Result<(), Refusal> {
        let router = self.router.as_mut();
        let router = router.ok_or(Refusal::Later("the broker is not in the mesh".into()))?;
        if self.inlets.len() + self.outlets.len() >= MAX_CLIENTS {
            return Err(Refusal::Invalid(format!(
                "the broker has its limit of {MAX_CLIENTS} publishers and subscriptions"
            )));
        }
        let party =
            Party { zone: router.layout.groups[router.place.group][0].zone.clone(), client: name };
        match hello {
            Hello::Link => return Err(Refusal::Denied("only a broker may open a link".into())),
            Hello::Publish { topic, since } => {
                router.layout.rules.admit(&party, true, &topic.clone().into())?;
                self.outlets.insert(client, Outlet::new(topic, party, since));
            }
            Hello::Subscribe(subscription) => {
                router.layout.rules.admit(&party, false, &subscription.pattern)?;
                router.want(Holder::Client(client), &subscription, true);
                self.inlets.insert(client, Inlet::new(subscription, party));
                self.changed.get_or_insert_default().push(client);
            }
        }
        Ok(())
    }

    pub fn hear(&mut self, client: ClientId, message: FromClient) {
        match (message, &mut self.router) {
            (FromClient::Events(parcel), _) => {
                let (events, Some(outlet)) = (parcel.batch.count, self.outlets.get_mut(&client))
                else {
                    return;
                };
                if !outlet.take(parcel) {
                    return self.dismiss(client, "a batch is malformed, or past the window");
                }
                self.counters.published += u64::from(events);
                self.publish(client);
            }
            (FromClient::Took(cost), Some(router)) => {
                let freed = self.inlets.get_mut(&client).into_iter().flat_map(|it| it.took(cost));
                freed.for_each(|ticket| router.waves.release(ticket));
            }
            (FromClient::Took(_), None) => {}
        }
    }

    pub fn close(&mut self, client: ClientId) {
        self.outlets.remove(&client);
        if let (Some(mut inlet), Some(router)) = (self.inlets.remove(&client), &mut self.router) {
            inlet.took(u64::MAX).for_each(|ticket| router.waves.release(ticket));
            router.want(Holder::Client(client), &inlet.subscription, false);
            self.changed.get_or_insert_default();
        }
    }

    fn dismiss(&mut self, client: ClientId, why: &str) {
        self.close(client);
        self.outputs.push_back(Output::Client(client, ToClient::Dismissed(why.into())));
    }

    /// When the layout does not have it.
    pub(super) fn leave(&mut self) {
        for client in Vec::from_iter(self.inlets.keys().chain(self.outlets.keys()).copied()) {
            self.dismiss(client, "its broker has been taken out of the mesh");
        }
    }

    /// While it was out of the mesh, it could not know who subscribed elsewhere. They are told of a gap
    /// in each topic that it may have published to meanwhile.
    pub(super) fn review_topics(&mut self, was_out: bool) {
        for topic in std::mem::take(&mut self.topics).into_iter().filter(|_| was_out) {
            let nobody = xxh3_64_with_seed(topic.as_str().as_bytes(), self.id.0 ^ self.epoch.0);
            self.losses.insert(nobody, Parcel { to: 1, ..Parcel::start(topic, nobody) }.loss());
        }
    }

    /// Starts an epoch with this router, which has no routes yet.
    pub(super) fn begin(&mut self, mut router: Router, was_out: bool, has_new_rules: bool) {
        let (rules, mut unwanted) = (&router.layout.rules, Vec::new());
        for (client, Inlet { subscription, party, .. }) in &self.inlets {
            let refusal =
                rules.admit(party, false, &subscription.pattern).err().map(|it| it.to_string());
            let absence = was_out.then(|| "its broker was out of the mesh".into());
            unwanted.extend(refusal.or(absence).map(|why| (*client, why)));
        }
        for (client, outlet) in &mut self.outlets {
            outlet.start_over(was_out || has_new_rules);
            let refusal = rules.admit(&outlet.party, true, &outlet.topic.clone().into()).err();
            unwanted.extend(refusal.map(|why| (*client, why.to_string())));
        }
        unwanted.into_iter().for_each(|(client, why)| self.dismiss(client, &why));
        for (client, inlet) in &self.inlets {
            router.want(Holder::Client(*client), &inlet.subscription, true);
        }
        let unconfirmed = self.inlets.iter().filter(|(_, inlet)| !inlet.is_confirmed);
        self.changed = Some(Vec::from_iter(unconfirmed.map(|(client, _)| *client)))
            .filter(|it| !it.is_empty());
        (self.is_announcing, self.has_resumed, self.failing_since) = (false, false, None);
        router.advance(self.now, &mut self.counters);
        self.router = Some(router);
    }

    /// Starts the waves that waited for the routes, or for the last wave of changes.
    pub(super) fn serve_clients(&mut self) {
        let Some(router) = self.router.as_mut().filter(|it| it.is_ready()) else { return };
        if let Some(subscribers) = self.changed.take_if(|_| !self.is_announcing) {
            self.is_announcing = true;
            router.announce(Cause::Subscribers(subscribers));
        }
        if !std::mem::replace(&mut self.has_resumed, true) {
            for (publisher, notice) in &self.losses {
                router.route(
                    None,
                    notice.clone(),
                    Cause::Loss(*publisher),
                    self.now,
                    &mut self.counters,
                );
            }
            Vec::from_iter(self.outlets.keys().copied())
                .into_iter()
                .for_each(|it| self.publish(it));
        }
    }

    fn publish(&mut self, client: ClientId) {
        let router = self.router.as_mut().filter(|_| self.has_resumed);
        let Some((router, outlet)) = router.zip(self.outlets.get_mut(&client)) else { return };
        while let Some((number, parcel)) = outlet.next() {
            if self.topics.len() < MAX_CLIENTS {
                self.topics.insert(parcel.topic.clone());
            }
            router.route(
                None,
                parcel,
                Cause::Publisher(client, number),
                self.now,
                &mut self.counters,
            );
        }
    }

    pub(super) fn deliver(&mut self, client: ClientId, ticket: Ticket, parcel: Parcel) {
        let Some(router) = &mut self.router else { return };
        let may_see =
            |it: &&mut Inlet| it.is_confirmed && router.layout.rules.show(&it.party, &parcel.topic);
        let Some(inlet) = self.inlets.get_mut(&client).filter(may_see) else {
            return router.waves.release(ticket);
        };
        if !inlet.give(ticket, parcel.batch.cost(), self.now) {
            router.waves.release(ticket);
        }
        self.counters.delivered += u64::from(parcel.batch.count);
        self.outputs.push_back(Output::Client(client, ToClient::Events(parcel)));
        if inlet.is_too_slow(self.now) {
            self.cut_off(client);
        }
    }

    fn cut_off(&mut self, client: ClientId) {
        self.close(client);
        self.counters.cut_off += 1;
        self.outputs.push_back(Output::Client(client, ToClient::TooSlow));
    }

    pub(super) fn ended(&mut self, cause: Cause, reached: bool) {
        match cause {
            Cause::Publisher(client, number) => {
                self.outlets.get_mut(&client).into_iter().for_each(|it| it.ended(number, reached));
                self.failing_since = self.failing_since.or((!reached).then_some(self.now));
                self.settle(client);
            }
            // Those that it has not reached everyone for are confirmed in the next epoch.
            Cause::Subscribers(clients) => {
                self.is_announcing = false;
                for client in clients.into_iter().filter(|_| reached) {
                    if let Some(inlet) = self.inlets.get_mut(&client) {
                        inlet.is_confirmed = true;
                        self.outputs.push_back(Output::Client(client, ToClient::Confirmed));
                    }
                }
            }
            Cause::Loss(publisher) if reached => drop(self.losses.remove(&publisher)),
            Cause::Loss(_) | Cause::Peer(..) | Cause::Nobody => {}
        }
    }

    fn settle(&mut self, client: ClientId) {
        let Some(outlet) = self.outlets.get_mut(&client) else { return };
        let (parcels, loss) =
            outlet.settle(self.failing_since.is_some_and(|it| self.now > it + REPAIR_WAIT));
        if parcels > 0 {
            self.outputs.push_back(Output::Client(
                client,
                ToClient::Accepted { parcels, since: outlet.since },
            ));
        }
        if self.losses.len() >= MAX_CLIENTS {
            self.losses.pop_first();
        }
        self.losses.extend(loss.map(|notice| (notice.publisher, notice)));
    }

    pub(super) fn tend_clients(&mut self) {
        let slow = self.inlets.iter().filter(|(_, inlet)| inlet.is_too_slow(self.now));
        Vec::from_iter(slow.map(|(client, _)| *client)).into_iter().for_each(|it| self.cut_off(it));
        if self.failing_since.is_some() {
            Vec::from_iter(self.outlets.keys().copied()).into_iter().for_each(|it| self.settle(it));
        }
    }
}
