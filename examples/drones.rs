//! Publishes the positions of some made-up drones. `alerts` is built and deployed apart, and subscribes.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use clap::Parser;
use koel::Topology;
use serde::{Deserialize, Serialize};

/// Publishes positions under `drones.position`.
#[derive(Parser)]
struct Args {
    /// How many positions to publish
    #[arg(long, default_value_t = 1000)]
    positions: u64,
    /// The milliseconds between two of them
    #[arg(long, default_value_t = 10)]
    pause: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Position {
    number: u64,
    drone: String,
    altitude: u64,
    battery: u64,
}

fn main() -> ExitCode {
    let (topology, Args { positions, pause }) = Topology::with_args();
    topology
        .iter("numbers", 0..positions)
        .map("fly", move |&number| {
            thread::sleep(Duration::from_millis(pause));
            let (drone, altitude) = (format!("drone-{}", number % 8), number * 37 % 125);
            Position { number, drone, altitude, battery: 100 - number / 8 % 100 }
        })
        .blocking()
        .publish("drones.position");
    topology.run()
}
