//! Many brokers in one process, on the production routing, over links that a seed schedules.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::client::Order;
use crate::event::Packer;
use crate::routing::{Output, Switch};
use crate::wire::{FromClient, Hello, Load, Message, ToClient};
use crate::{Batch, BrokerId, Delivery, Error, Layout, Parcel, Report, Subscription};

/// From one broker to another.
pub type Link = (BrokerId, BrokerId);

/// Brokers, their links and their clients. Nothing moves between brokers until `step`.
pub struct Simulation {
    /// Everything that has crossed a link, for as long as it is not taken.
    pub crossings: Vec<(Link, Batch)>,
    /// By their numbers.
    pub clients: Vec<Client>,
    switches: BTreeMap<BrokerId, Switch>,
    /// What is under way on each link that is up, and the links that have any.
    links: BTreeMap<Link, VecDeque<Message>>,
    busy: Vec<Link>,
    /// The pairs that have been neighbours, and those that cannot reach each other. The lower is first.
    pairs: BTreeSet<Link>,
    cuts: BTreeSet<Link>,
    now: Duration,
    random: Xoshiro256PlusPlus,
}

/// A publisher or a subscriber.
#[derive(Default)]
pub struct Client {
    /// Whether its subscription is confirmed.
    pub is_confirmed: bool,
    /// Whether its broker has sent it away.
    pub is_dismissed: bool,
    /// What it has received.
    pub deliveries: Vec<Delivery>,
    /// How many of its parcels are not yet accepted.
    pub under_way: u32,
    /// Whether it takes nothing.
    pub is_stalled: bool,
    broker: Option<BrokerId>,
    last: Option<Parcel>,
    order: Order,
    taken: u64,
}

fn pair(one: BrokerId, other: BrokerId) -> Link {
    (one.min(other), one.max(other))
}

impl Simulation {
    /// One with no broker.
    pub fn new(seed: u64) -> Self {
        let (crossings, clients, switches, links, busy, pairs, cuts, now) = Default::default();
        Self {
            crossings,
            clients,
            switches,
            links,
            busy,
            pairs,
            cuts,
            now,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    /// Starts a broker that is in no layout yet.
    pub fn start(&mut self, id: BrokerId) {
        self.switches.insert(id, Switch::new(id));
    }

    /// Gives one broker a layout, which its neighbours then get from it.
    pub fn announce(&mut self, to: BrokerId, layout: &Layout) {
        self.with(to, |switch| switch.adopt(Arc::new(layout.clone()), 0));
    }

    /// Ends a broker, and with it what was under way to it and from it.
    pub fn kill(&mut self, id: BrokerId) {
        self.switches.remove(&id);
        let own =
            Vec::from_iter(self.pairs.extract_if(.., |(one, other)| *one == id || *other == id));
        own.into_iter().for_each(|link| self.unlink(link));
    }

    /// Parts two brokers, or with `false` lets them meet again.
    pub fn cut(&mut self, one: BrokerId, other: BrokerId, is_cut: bool) {
        let link = pair(one, other);
        if is_cut {
            self.cuts.insert(link);
            self.unlink(link);
        } else if self.cuts.remove(&link) && self.pairs.contains(&link) {
            self.link(link);
        }
    }

    fn link(&mut self, link @ (one, other): Link) {
        let is_possible = !self.cuts.contains(&link)
            && [one, other].iter().all(|it| self.switches.contains_key(it));
        if is_possible && !self.links.contains_key(&link) {
            self.links.extend([link, (other, one)].map(|way| (way, VecDeque::new())));
            [link, (other, one)]
                .into_iter()
                .for_each(|(at, peer)| self.with(at, |it| it.link_up(peer)));
        }
    }

    fn unlink(&mut self, link @ (one, other): Link) {
        if self.links.remove(&link).and(self.links.remove(&(other, one))).is_some() {
            [link, (other, one)]
                .into_iter()
                .for_each(|(at, peer)| self.with(at, |it| it.link_down(peer)));
        }
    }

    fn open(&mut self, at: BrokerId, hello: Hello, last: Option<Parcel>) -> Result<usize, Error> {
        let (number, mut opened) = (self.clients.len(), Ok(()));
        self.clients.push(Client { broker: Some(at), last, ..Client::default() });
        self.with(at, |switch| opened = switch.open(number as u64, None, hello));
        Ok(opened.map(|()| number).map_err(koel_link::Error::from)?)
    }

    /// Returns the client's number.
    pub fn subscribe(&mut self, at: BrokerId, subscription: Subscription) -> Result<usize, Error> {
        self.open(at, Hello::Subscribe(subscription.into()), None)
    }

    /// Returns the client's number.
    pub fn publisher(&mut self, at: BrokerId, topic: &str) -> Result<usize, Error> {
        let start = Parcel::start(topic.parse()?, self.clients.len() as u64);
        self.open(at, Hello::Publish { topic: start.topic.clone(), since: 0 }, Some(start))
    }

    /// Sends these events as one parcel.
    pub fn publish<T: Serialize>(&mut self, client: usize, events: &[T]) -> Result<(), Error> {
        let mut packer = Packer::default();
        events.iter().try_for_each(|event| packer.encode(event))?;
        if let Client { broker: Some(at), last: Some(last), under_way, .. } =
            &mut self.clients[client]
        {
            (last.to, *under_way) = (last.to + events.len() as u64, *under_way + 1);
            let (at, parcel) = (*at, last.with(packer.take()));
            self.with(at, |switch| switch.hear(client as u64, FromClient::Events(parcel)));
        }
        Ok(())
    }

    /// Has a stalled subscriber say that it has dealt with so many bytes in all.
    pub fn took(&mut self, client: usize, bytes: u64) {
        if let Some(at) = self.clients[client].broker {
            self.with(at, |switch| switch.hear(client as u64, FromClient::Took(bytes)));
        }
    }

    /// Ends a client.
    pub fn close(&mut self, client: usize) {
        if let Some(at) = self.clients[client].broker.take() {
            self.with(at, |switch| switch.close(client as u64));
        }
    }

    /// What a broker would tell the master.
    pub fn report(&self, id: BrokerId) -> Option<Report> {
        self.switches.get(&id).map(Switch::report)
    }

    /// Delivers one message, on a link chosen at random. Says whether there was any.
    pub fn step(&mut self) -> bool {
        if self.busy.is_empty() {
            return false;
        }
        let at = self.random.random_range(0..self.busy.len());
        let link @ (from, to) = self.busy[at];
        let message = self.links.get_mut(&link).and_then(VecDeque::pop_front);
        if self.links.get(&link).is_none_or(VecDeque::is_empty) {
            self.busy.swap_remove(at);
        }
        if let Some(Message::Wave { load: Load::Events(parcel), .. }) = &message {
            self.crossings.push((link, parcel.batch.clone()));
        }
        message
            .into_iter()
            .for_each(|message| self.with(to, |switch| switch.receive(from, message)));
        true
    }

    /// Delivers messages until there are none.
    pub fn run(&mut self) {
        while self.step() {}
    }

    /// Lets time pass.
    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        Vec::from_iter(self.switches.keys().copied())
            .into_iter()
            .for_each(|id| self.with(id, Switch::tick));
    }

    fn with(&mut self, id: BrokerId, work: impl FnOnce(&mut Switch)) {
        let Some(switch) = self.switches.get_mut(&id) else { return };
        work(switch.at(self.now));
        let mut neighbours = Vec::new();
        while let Some(output) = switch.poll() {
            match output {
                Output::Neighbours(members) => neighbours = members,
                Output::Peer(peer, message) => {
                    if let Some(link) = self.links.get_mut(&(id, peer)) {
                        self.busy.extend(link.is_empty().then_some((id, peer)));
                        link.push_back(message);
                    }
                }
                Output::Client(number, message) => {
                    let client = &mut self.clients[number as usize];
                    client.hear(message);
                    if !client.is_stalled {
                        switch.hear(number, FromClient::Took(client.taken));
                    }
                }
            }
        }
        for link in neighbours.into_iter().map(|member| pair(id, member.id)) {
            self.pairs.insert(link);
            self.link(link);
        }
    }
}

impl Client {
    fn hear(&mut self, message: ToClient) {
        match message {
            ToClient::Confirmed => self.is_confirmed = true,
            ToClient::Accepted { parcels, .. } => self.under_way -= parcels,
            ToClient::TooSlow | ToClient::Dismissed(_) => self.is_dismissed = true,
            ToClient::Events(parcel) => {
                self.taken += parcel.batch.cost() as u64;
                self.deliveries.extend(self.order.take(parcel));
            }
        }
    }
}
