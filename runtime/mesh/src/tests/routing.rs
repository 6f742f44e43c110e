//! The routing's promises, on random layouts with churn.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::naive::{self, Twin};
use super::*;
use crate::simulation::Link;

struct Reader {
    client: usize,
    at: BrokerId,
    twin: Twin,
    /// For each publisher, how many events it had published when this was confirmed.
    since: Option<Vec<usize>>,
}

struct Writer {
    client: usize,
    at: BrokerId,
    topic: String,
    events: Vec<Value>,
}

struct Run {
    world: World,
    random: Random,
    readers: Vec<Reader>,
    writers: Vec<Writer>,
}

/// The links from one broker to another: up a tree, over the core and down a tree.
fn way(
    layout: &Layout,
    places: &BTreeMap<BrokerId, Place>,
    from: BrokerId,
    to: BrokerId,
) -> Vec<Link> {
    let line = |id| {
        Vec::from_iter(std::iter::successors(Some(id), |id| {
            layout.parent(places[id]).map(|it| it.id)
        }))
    };
    let (mut up, mut down) = (line(from), line(to));
    while up.len() > 1 && down.len() > 1 && up[up.len() - 2] == down[down.len() - 2] {
        let _ = (up.pop(), down.pop());
    }
    let core = Vec::from_iter(layout.core().path(places[&from].group, places[&to].group));
    assert!(
        layout.shape.k.pow(core.len() as u32 - 1) < layout.groups.len() * layout.shape.k
            || core.len() == 1
    );
    up.extend(core[1..].iter().map(|group| layout.groups[*group][0].id));
    up.extend(down.iter().rev().skip(1));
    up.windows(2).map(|pair| (pair[0], pair[1])).collect()
}

impl Run {
    fn anywhere(&mut self) -> BrokerId {
        self.world.layout.members().choose(&mut self.random).unwrap().1.id
    }

    fn add_reader(&mut self) {
        let (at, twin) = (self.anywhere(), Twin::random(&mut self.random));
        // A broker that has just joined may not have its layout yet.
        if let Ok(client) = self.world.simulation.subscribe(at, twin.real.clone()) {
            self.readers.push(Reader { client, at, twin, since: None });
        }
    }

    fn publish(&mut self, writer: usize) {
        let counts = Vec::from_iter(self.writers.iter().map(|it| it.events.len()));
        for reader in self
            .readers
            .iter_mut()
            .filter(|it| self.world.simulation.clients[it.client].is_confirmed)
        {
            reader.since.get_or_insert_with(|| counts.clone());
        }
        let Writer { client, events, .. } = &mut self.writers[writer];
        for number in counts[writer]..counts[writer] + self.random.random_range(1..6) {
            events.push(naive::event(&mut self.random));
            events[number]["id"] = json!([writer, number]);
        }
        self.world.simulation.publish(*client, &events[counts[writer]..]).unwrap();
    }

    /// Brokers and subscribers come and go while events are under way.
    fn churn(&mut self, newcomer: u64) {
        for _ in 0..12 {
            let writer = self.random.random_range(0..self.writers.len());
            self.publish(writer);
            match self.random.random_range(0..14) {
                0..4 => self.add_reader(),
                4..6 if !self.readers.is_empty() => {
                    let reader =
                        self.readers.swap_remove(self.random.random_range(0..self.readers.len()));
                    self.world.simulation.close(reader.client);
                }
                _ => {}
            }
            (0..self.random.random_range(0..self.world.candidates.len() * 2))
                .for_each(|_| _ = self.world.simulation.step());
        }
        let leader = self.world.layout.groups.choose(&mut self.random).unwrap()[0].id;
        let victim = if self.random.random() { leader } else { self.anywhere() };
        if self.random.random_bool(0.6) && self.writers.iter().all(|it| it.at != victim) {
            self.readers.retain(|it| it.at != victim);
            self.world.simulation.kill(victim);
            (0..self.writers.len()).for_each(|writer| self.publish(writer));
            (0..self.random.random_range(0..200)).for_each(|_| _ = self.world.simulation.step());
            self.world.forget(victim);
        } else {
            self.world.join(newcomer, self.random.random_range(0..6));
        }
        self.world.arrange();
    }

    /// In a quiet mesh each event crosses just the links on the ways to those who want it, once.
    fn check_links(&mut self) {
        self.world.simulation.run();
        self.world.simulation.crossings.clear();
        let before = Vec::from_iter(self.writers.iter().map(|it| it.events.len()));
        (0..self.writers.len()).for_each(|writer| self.publish(writer));
        self.world.simulation.run();
        let (layout, mut expected) = (&self.world.layout, BTreeSet::new());
        let places = layout.members().map(|(place, it)| (it.id, place)).collect();
        for (writer, before) in self.writers.iter().zip(before) {
            for (event, reader) in writer.events[before..]
                .iter()
                .flat_map(|event| self.readers.iter().map(move |it| (event, it)))
            {
                if reader.twin.wants(&writer.topic, event) {
                    expected.extend(
                        way(layout, &places, writer.at, reader.at)
                            .into_iter()
                            .map(|link| (link, event["id"].to_string())),
                    );
                }
            }
        }
        let crossings = self.world.simulation.crossings.iter();
        let id = |event| decode::<Value>(event).unwrap()["id"].to_string();
        let mut crossed = Vec::from_iter(
            crossings.flat_map(|(link, batch)| batch.iter().map(|event| (*link, id(event)))),
        );
        crossed.sort();
        assert!(
            crossed.iter().eq(&expected),
            "{} crossings, for {}",
            crossed.len(),
            expected.len()
        );
    }

    fn check_deliveries(&self) -> usize {
        let mut checked = 0;
        for reader in &self.readers {
            let got = self.world.got(reader.client);
            assert!(
                !got.contains(&Value::Null)
                    && !self.world.simulation.clients[reader.client].is_dismissed
            );
            for (number, writer) in self.writers.iter().enumerate() {
                let own = Vec::from_iter(got.iter().filter(|it| it["id"][0] == number));
                let numbers =
                    Vec::from_iter(own.iter().map(|it| it["id"][1].as_u64().unwrap() as usize));
                assert!(
                    numbers.is_sorted_by(|a, b| a < b)
                        && own.iter().all(|it| reader.twin.wants(&writer.topic, it))
                );
                let since = reader.since.as_ref().unwrap()[number];
                let wanted =
                    writer.events[since..].iter().filter(|it| reader.twin.wants(&writer.topic, it));
                assert!(
                    own[numbers.partition_point(|it| *it < since)..].iter().copied().eq(wanted),
                    "{}",
                    reader.twin.real
                );
                assert_eq!(self.world.simulation.clients[writer.client].under_way, 0);
                checked += own.len();
            }
        }
        checked
    }
}

fn run(seed: u64, brokers: u64, rounds: u64) -> usize {
    let mut random = Random::seed_from_u64(seed);
    let group = if brokers > 100 { 16 } else { random.random_range(1..10) };
    let shape = Shape { k: random.random_range(2..5), group, fan_out: random.random_range(1..5) };
    let world = World::new(seed, shape, &[], (0..brokers).map(|_| random.random_range(0..5)));
    let mut run = Run { world, random, readers: Vec::new(), writers: Vec::new() };
    for _ in 0..6 {
        let (at, topic) = (run.anywhere(), naive::topic(&mut run.random));
        let client = run.world.simulation.publisher(at, &topic).unwrap();
        run.writers.push(Writer { client, at, topic, events: Vec::new() });
    }
    (0..30).for_each(|_| run.add_reader());
    for round in 0..rounds {
        run.churn(brokers + round);
        if round % 3 == 2 {
            run.world.simulation.wait(Duration::from_millis(100));
            run.check_links();
        }
    }
    run.check_deliveries()
}

#[test]
fn each_subscriber_gets_each_event_once_and_in_order_over_no_needless_link() {
    let checked: usize = (0..120).map(|seed| run(seed, 1 + seed / 2, 9)).sum();
    assert!(checked > 20_000, "{checked}");
}

#[test]
fn the_same_holds_for_a_thousand_brokers() {
    assert!(run(1, 300, 6) + run(2, 1000, 3) > 100);
}

#[test]
fn a_covered_subscription_goes_no_further_until_its_cover_leaves() {
    let mut world = World::new(1, Shape { fan_out: 1, ..Shape::default() }, &[], [0, 0, 0, 1]);
    let wide = world.subscribe(2, "a.>", None);
    let narrow = world
        .simulation
        .subscribe(HolderId(2), Subscription::new("a.b", Some("$ > 1")).unwrap())
        .unwrap();
    assert!(world.simulation.clients[narrow].is_confirmed && !world.simulation.step());
    world.simulation.close(wide);
    world.simulation.run();
    let publisher = world.simulation.publisher(HolderId(3), "a.b").unwrap();
    world.simulation.publish(publisher, &[1, 2]).unwrap();
    world.simulation.run();
    assert_eq!(world.got(narrow), [2]);
    assert!(world.simulation.crossings.iter().map(|(_, batch)| batch.count).eq([1; 3]));
}
