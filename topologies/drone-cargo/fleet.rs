//! Made-up telemetry with the faults of real radios. The same flags give the same reports.

use std::f64::consts::TAU;
use std::time::{Duration, Instant};

use koel::{Stream, Timestamp, Topology};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Phase, Report};

/// How far a drone's reports may lag behind those of others.
pub const LONGEST_DELAY: Duration = Duration::from_secs(3);
/// The seconds out to a customer and back.
const FLIGHT: u32 = 300;
const DEPOTS: [(f64, f64); 3] = [(52.36, 4.88), (52.32, 4.81), (52.39, 4.95)];

#[derive(Clone, Copy, clap::Args)]
pub struct Fleet {
    /// How many drones fly
    #[arg(long, default_value_t = 100)]
    drones: u32,
    /// For how many seconds
    #[arg(long, default_value_t = 3600)]
    seconds: u32,
    /// How many of those pass in a real second [default: as many as can]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    speed: Option<u32>,
    /// When they start
    #[arg(long, default_value = "2027-01-02T10:00:00Z")]
    start: Timestamp,
}

/// A fraction that depends on nothing else.
fn dice(purpose: u32, drone: u32, number: u32) -> f64 {
    let hash =
        xxh3_64_with_seed([drone, number].map(u32::to_le_bytes).as_flattened(), purpose.into());
    (hash >> 11) as f64 / (1_u64 << 53) as f64
}

impl Fleet {
    pub fn reports(self, topology: &Topology) -> Stream<Report> {
        let mut due = None;
        let seconds = topology.iter("seconds", 0..self.seconds);
        let paced = seconds.flat_map("fleet", move |&second| {
            if let Some(speed) = self.speed {
                let due = due.get_or_insert_with(Instant::now);
                *due += Duration::from_secs(1) / speed;
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            (0..self.drones).flat_map(move |drone| self.heard(drone, second))
        });
        if self.speed.is_some() { paced.blocking() } else { paced }
    }

    /// What arrives from a drone in this second: its report, twice, with no position, or not at all.
    fn heard(self, drone: u32, arrival: u32) -> impl Iterator<Item = Report> {
        let delay = drone % (LONGEST_DELAY.as_secs() as u32 + 1);
        let second = arrival.saturating_sub(delay);
        let (mut report, into_flight) = self.report(drone, second);
        let outage = dice(0, drone, report.flight) * 20.0 * f64::from(FLIGHT);
        let is_silent =
            arrival < delay || (outage..outage + 45.0).contains(&f64::from(into_flight));
        let luck = dice(1, drone, second);
        if luck < 0.01 && report.phase != Phase::TakeOff {
            (report.latitude, report.longitude) = (0.0, 0.0);
        }
        std::iter::repeat_n(report, if is_silent { 0 } else { 1 + usize::from(luck > 0.98) })
    }

    /// The true report, and how many seconds into its flight the drone is.
    fn report(self, drone: u32, second: u32) -> (Report, u32) {
        let flown = u64::from(second) + u64::from(drone) * 37;
        let (flight, into) =
            ((flown / u64::from(FLIGHT)) as u32, (flown % u64::from(FLIGHT)) as u32);
        let turn = FLIGHT / 2 - (dice(2, drone, flight) * 60.0) as u32;
        let (phase, way) = match into {
            0 => (Phase::TakeOff, 0.0),
            _ if into < turn => (Phase::Outbound, f64::from(into)),
            _ if into == turn => (Phase::Delivery, f64::from(turn)),
            _ => (Phase::Return, f64::from(turn * (FLIGHT - into)) / f64::from(FLIGHT - turn)),
        };
        // About 20 m a second.
        let (north, east) = (dice(3, drone, flight) * TAU).sin_cos();
        let depot = drone % DEPOTS.len() as u32;
        let (latitude, longitude) = DEPOTS[depot as usize];
        let cargo_grams = 200 + (dice(4, drone, flight) * 2800.0) as u32;
        let report = Report {
            time: self.start + Duration::from_secs(second.into()),
            drone,
            depot,
            flight,
            phase,
            latitude: latitude + north * way * 0.00018,
            longitude: longitude + east * way * 0.00029,
            cargo_grams: if phase == Phase::Return { 0 } else { cargo_grams },
        };
        (report, into)
    }
}
