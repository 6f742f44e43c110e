//! Drone cargo monitoring, as three topologies in one binary. One cleans and publishes telemetry, and
//! two subscribe to it.

mod alerts;
mod fleet;
mod statistics;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use koel::{Stream, Timed, Timestamp, Topology};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TOPIC: &str = "cargo.telemetry";

/// Monitors a fleet of cargo drones. Run each command as a topology of its own.
#[derive(Parser)]
#[command(name = "drone-cargo")]
enum Args {
    /// Generates the fleet's reports, cleans them, and publishes them under `cargo.telemetry`
    Telemetry(fleet::Fleet),
    /// Prints a line when a drone enters a closed zone, falls silent, or is heard again
    Alerts,
    /// Prints each depot's deliveries for every ten minutes, as CSV
    Statistics,
}

/// What a drone sends once a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Report {
    time: Timestamp,
    drone: u32,
    depot: u32,
    /// It counts up for each drone.
    flight: u32,
    phase: Phase,
    latitude: f64,
    longitude: f64,
    cargo_grams: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Phase {
    TakeOff,
    Outbound,
    Delivery,
    Return,
}

impl Timed for Report {
    fn time(&self) -> Timestamp {
        self.time
    }
}

fn main() -> ExitCode {
    let (topology, args) = Topology::with_args();
    match args {
        Args::Telemetry(fleet) => clean(&topology, fleet.reports(&topology)),
        Args::Alerts => alerts::add(subscribe(&topology)),
        Args::Statistics => statistics::add(subscribe(&topology)),
    }
    topology.run()
}

fn clean(topology: &Topology, reports: Stream<Report>) {
    let unfixed = topology.counter("reports with no position");
    reports
        .event_time("clock", fleet::LONGEST_DELAY)
        .filter("check", move |report| {
            // A receiver with no fix says zero.
            let has_fix = (report.latitude, report.longitude) != (0.0, 0.0);
            unfixed.add(u64::from(!has_fix));
            has_fix
        })
        .group_by(|report| &report.drone)
        .distinct_within("repeats", Duration::from_secs(1))
        // A topic is one partition to its subscribers, who then need allow no lateness.
        .group_by_value(|_| 0_u8)
        .in_time_order("order")
        .publish(TOPIC);
}

fn subscribe(topology: &Topology) -> Stream<Report> {
    topology.subscribe("reports", TOPIC).event_time("clock", Duration::ZERO)
}
