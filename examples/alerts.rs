//! Subscribes to what `drones` publishes, and prints the drones that fly too high.

use std::fmt::Write;
use std::process::ExitCode;

use koel::{Stdout, Subscribe, Topology};
use serde::{Deserialize, Serialize};

/// Fields go by name, so a subscriber takes only those that it needs.
#[derive(Clone, Serialize, Deserialize)]
struct Position {
    number: u64,
    drone: String,
    altitude: f64,
}

fn main() -> ExitCode {
    let topology = Topology::from_flags();
    // The publisher's broker applies the filter, so the other positions cross no link.
    let high = Subscribe::to("drones.*").filter("altitude > 120");
    topology.subscribe::<Position>("high", high).sink(
        "report",
        Stdout::new(|it: &Position, line| {
            write!(line, "{}\t{} is at {} m", it.number, it.drone, it.altitude)
        }),
    );
    topology.run()
}
