//! Seeded tests against naive twins, and what they share.

mod faults;
mod filters;
mod layouts;
mod naive;
mod routing;
mod wire;

use koel_protocol::HolderId;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::simulation::Simulation;
use crate::*;

fn encode(event: &impl serde::Serialize) -> Vec<u8> {
    let mut packer = event::Packer::default();
    packer.encode(event).unwrap();
    packer.take().pop().unwrap().into()
}

fn candidate(id: u64, zone: u64) -> Candidate {
    let (name, zone) =
        (format!("w{id:04}").parse().unwrap(), Some(format!("z{zone}").parse().unwrap()));
    let member = Member { id: HolderId(id), name, zone, address: "host:1".into(), since: 0 };
    Candidate { member, spare: 1.0, likes: Likes::default() }
}

/// A simulation, and the master's part in it.
struct World {
    simulation: Simulation,
    layout: Layout,
    candidates: Vec<Candidate>,
}

impl World {
    fn new(seed: u64, shape: Shape, rules: &[&str], zones: impl IntoIterator<Item = u64>) -> Self {
        let rules = Rules(rules.iter().map(|rule| rule.parse().unwrap()).collect());
        let layout = Layout { shape, rules, ..Layout::default() };
        let mut world = Self { simulation: Simulation::new(seed), layout, candidates: Vec::new() };
        (0..).zip(zones).for_each(|(id, zone)| world.join(id, zone));
        world.arrange();
        world.simulation.run();
        world
    }

    fn join(&mut self, id: u64, zone: u64) {
        self.simulation.start(HolderId(id));
        self.candidates.push(candidate(id, zone));
    }

    fn forget(&mut self, id: BrokerId) {
        self.candidates.retain(|it| it.member.id != id);
    }

    /// Only one broker hears of it from the master.
    fn arrange(&mut self) {
        for candidate in &mut self.candidates {
            candidate.likes =
                self.simulation.report(candidate.member.id).map(|it| it.likes).unwrap_or_default();
        }
        self.layout.arrange(&self.candidates, self.layout.version + 1, true);
        let first =
            self.candidates.iter().find(|it| self.simulation.report(it.member.id).is_some());
        self.simulation.announce(first.unwrap().member.id, &self.layout);
    }

    fn subscribe(&mut self, at: u64, pattern: &str, filter: Option<&str>) -> usize {
        let client =
            self.simulation.subscribe(HolderId(at), Subscription::new(pattern, filter).unwrap());
        self.simulation.run();
        client.unwrap()
    }

    /// The events that a client has got, with a null for each gap.
    fn got(&self, client: usize) -> Vec<Value> {
        let deliveries = self.simulation.clients[client].deliveries.iter();
        Vec::from_iter(deliveries.flat_map(|delivery| match delivery {
            Delivery::Events(_, batch) => batch.iter().map(|it| decode(it).unwrap()).collect(),
            Delivery::Gap(_) => vec![Value::Null],
        }))
    }
}
