//! What it costs a broker to match an event, against few subscriptions and against many.

use std::time::Instant;

use koel_mesh::{Index, Subscription, Topic};
use koel_workloads::splitmix64;
use serde_json::json;

use crate::{Outcome, row::Size};

/// Each `#` stands for the subscription's number, and each event matches one of them.
const KINDS: [(&str, Option<&str>); 6] = [
    ("drones.#.position", None),
    ("drones.*.position", Some("id = #")),
    ("drones.*.position", Some("status = 'late' AND name = 'drone-#/a'")),
    ("drones.*.position", Some("id IN (#, -#1) AND battery > 5")),
    ("drones.*.position", Some("altitude BETWEEN #0 AND #9")),
    ("drones.*.position", Some("name LIKE 'drone-#/%'")),
];
const EVENTS: u64 = 100_000;

/// The median nanoseconds for an event, of five passes. The events are for subscriptions at random.
fn cost((pattern, filter): (&str, Option<&str>), subscriptions: u64) -> Outcome<f64> {
    let mut index = Index::default();
    for number in 1..=subscriptions {
        let fill = |text: &str| text.replace('#', &number.to_string());
        index
            .insert(Subscription::new(&fill(pattern), filter.map(fill).as_deref())?.into(), number);
    }
    let (mut events, mut expected) = (Vec::<(Topic, Vec<u8>)>::new(), 0);
    for id in (0..EVENTS).map(|number| splitmix64(number) % subscriptions + 1) {
        let event = json!({"altitude": id * 10 + 4, "battery": 80, "id": id, "name": format!("drone-{id}/a"), "status": "late"});
        events.push((format!("drones.{id}.position").parse()?, rmp_serde::to_vec_named(&event)?));
        expected += id;
    }
    let mut passes = [0.0; 5];
    for pass in &mut passes {
        let (begun, mut found) = (Instant::now(), 0);
        // A broker looks a topic up once for each batch.
        for batch in events.chunks(if filter.is_some() { 500 } else { 1 }) {
            let selection = index.select(&batch[0].0);
            found += selection.plain().map(|(_, number)| number).sum::<u64>();
            selection
                .passing(batch.iter().map(|it| &it.1[..]), |_, _, (_, number)| found += number);
        }
        *pass = begun.elapsed().as_nanos() as f64 / EVENTS as f64;
        if found != expected {
            return Err(format!("the index is wrong for {pattern} {filter:?}").into());
        }
    }
    passes.sort_by(f64::total_cmp);
    Ok(passes[2])
}

/// Prints a Markdown table.
pub fn print(size: Size) -> Outcome<()> {
    let many = size.pick(100_000, 1000);
    println!(
        "### matching\n\n| subscription `#` | ns with 100 | ns with {many} | ratio, at most 3 |\n| --- | --- | --- | --- |"
    );
    for kind in KINDS {
        let (few, all) = (cost(kind, 100)?, cost(kind, many)?);
        let verdict = if all <= 3.0 * few { "met" } else { "**missed**" };
        println!(
            "| `{}` | {few:.0} | {all:.0} | {:.2}, {verdict} |",
            kind.1.unwrap_or(kind.0),
            all / few
        );
    }
    Ok(())
}
