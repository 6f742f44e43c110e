//! The mesh beside a star, one tree and a full mesh. All four run the production routing, simulated.

use std::collections::{BTreeMap, HashMap};

use koel_mesh::{Candidate, Layout, Member, Shape, Subscription, simulation::Simulation};
use koel_protocol::HolderId;
use koel_workloads::splitmix64;

use crate::{Outcome, row::Size};

/// Each broker subscribes to one of so many families of topics.
const FAMILIES: u64 = 20;
const ZONES: u64 = 4;
const EVENTS: u64 = 1000;

fn family(broker: u64) -> u64 {
    splitmix64(broker) % FAMILIES
}

/// The cells of one line.
fn measure(brokers: u64, shape: Shape, zones: u64) -> Outcome<String> {
    let (mut simulation, mut candidates, mut subscriptions) =
        (Simulation::new(1), Vec::new(), Vec::new());
    for number in 0..brokers {
        let subscription = Subscription::new(&format!("f{}.>", family(number)), None)?;
        let (name, zone) =
            (format!("w{number}").parse()?, Some(format!("z{}", number % zones).parse()?));
        let member = Member { id: HolderId(number), name, zone, address: String::new(), since: 0 };
        candidates.push(Candidate {
            member,
            spare: 1.0,
            likes: [subscription.pattern()].into_iter().collect(),
        });
        simulation.start(HolderId(number));
        subscriptions.push(subscription);
    }
    // The master would take half a minute for each of these rounds.
    let mut layout = Layout { shape, ..Layout::default() };
    (1..=100).for_each(|version| _ = layout.arrange(&candidates, version, zones > 1));
    simulation.announce(HolderId(0), &layout);
    simulation.run();
    for (number, subscription) in (0..).zip(subscriptions) {
        simulation.subscribe(HolderId(number), subscription)?;
    }
    simulation.run();

    let (mut hops, mut load, mut crossings) = (Vec::new(), BTreeMap::<_, u64>::new(), 0);
    for event in 0..EVENTS {
        let (from, to) =
            (HolderId(splitmix64(!event) % brokers), family(splitmix64(event << 32) % brokers));
        let publisher = simulation.publisher(from, &format!("f{to}.x"))?;
        simulation.publish(publisher, &[event])?;
        simulation.run();
        let mut depths = HashMap::from([(from, 0)]);
        for ((sender, receiver), _) in simulation.crossings.drain(..) {
            depths.insert(receiver, depths[&sender] + 1);
            [sender, receiver].into_iter().for_each(|it| *load.entry(it).or_default() += 1);
            crossings += 1;
        }
        hops.extend((0..brokers).filter(|it| family(*it) == to).map(|it| depths[&HolderId(it)]));
    }
    if simulation.clients.iter().map(|it| it.deliveries.len()).sum::<usize>() != hops.len() {
        return Err("the deliveries are wrong".into());
    }
    let degrees = Vec::from_iter(layout.members().map(|(place, _)| layout.neighbours(place).len()));
    let each = |count: u64| count as f64 / EVENTS as f64;
    Ok(format!(
        "{} | {} | {:.1} | {} | {:.1} | {:.2}",
        degrees.iter().sum::<usize>() / 2,
        degrees.iter().max().unwrap_or(&0),
        hops.iter().sum::<u64>() as f64 / hops.len() as f64,
        hops.iter().max().unwrap_or(&0),
        each(crossings),
        each(load.into_values().max().unwrap_or(0)),
    ))
}

/// Prints a Markdown table.
pub fn print(size: Size) -> Outcome<()> {
    println!(
        "### shapes\n\n| brokers | shape | links | most at one broker | mean hops | most hops | crossings an event | busiest broker's |"
    );
    println!("|{}", " --- |".repeat(8));
    for brokers in [10, 100, 1000].into_iter().take(size.pick(3, 2)) {
        let usual = Shape::default();
        for (name, shape, zones) in [
            ("Koel", usual, ZONES),
            ("star", Shape { group: brokers, fan_out: brokers, ..usual }, 1),
            ("one tree", Shape { group: brokers, ..usual }, 1),
            ("full mesh", Shape { k: brokers, group: 1, ..usual }, 1),
        ] {
            println!("| {brokers} | {name} | {} |", measure(brokers as u64, shape, zones)?);
        }
    }
    Ok(())
}
