//! Sums up sensor readings. It shows records, event time, windows and late tuples.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use koel::formats::{Csv, Json};
use koel::{Records, Stdout, Timed, Timestamp, Topology, Tumbling, Windowed, anyhow, permanent};
use serde::{Deserialize, Deserializer, Serialize, de};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Prints each sensor's count, minimum, maximum and mean for each window of time, as CSV.
#[derive(clap::Parser)]
#[command(name = "readings")]
struct Args {
    /// CSV or JSON Lines with the fields time (RFC 3339), sensor and value; - is standard input
    file: PathBuf,
    /// The length of a window
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    window: Duration,
    /// How far a row may be behind the newest one before it
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    lateness: Duration,
    /// Write rows that come too late to this new file, instead of stopping
    #[arg(long, value_name = "FILE")]
    late: Option<PathBuf>,
    /// Read no faster than this
    #[arg(long, value_name = "ROWS_PER_SECOND")]
    rate: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    time: Timestamp,
    sensor: String,
    #[serde(deserialize_with = "finite")]
    value: f64,
}

fn finite<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    match f64::deserialize(from)? {
        value if value.is_finite() => Ok(value),
        value => Err(de::Error::custom(format!("{value} is not a finite number"))),
    }
}

impl Timed for Reading {
    fn time(&self) -> Timestamp {
        self.time
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Stats {
    count: u64,
    min: f64,
    max: f64,
    sum: f64,
    /// What rounding has left out of the sum. With it the mean does not depend on the rows' order.
    rest: f64,
}

impl Stats {
    fn of(&Reading { value, .. }: &Reading) -> Self {
        Self { count: 1, min: value, max: value, sum: value, rest: 0.0 }
    }

    fn merge(&mut self, more: &Self) {
        let sum = self.sum + more.sum;
        let added = sum - self.sum;
        self.rest += (self.sum - (sum - added)) + (more.sum - added) + more.rest;
        (self.count, self.sum) = (self.count + more.count, sum);
        (self.min, self.max) = (self.min.min(more.min), self.max.max(more.max));
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Row {
    window_start: Timestamp,
    sensor: String,
    count: u64,
    min: f64,
    max: f64,
    mean: f64,
}

fn main() -> ExitCode {
    let (topology, args) = Topology::with_args::<Args>();
    let stats = topology
        .spout("readings", Records::<Reading>::new([args.file]).rate(args.rate))
        .event_time("clock", args.lateness)
        .group_by(|reading| &reading.sensor)
        .window(Tumbling::of(args.window))
        .aggregate("stats", Stats::of, Stats::merge);
    let late = stats.late::<Reading>();
    match args.late {
        Some(file) if file.extension() == Some("jsonl".as_ref()) => late.write_file("late", file, Json),
        Some(file) => late.write_file("late", file, Csv::new()),
        None => late.for_each("late", |Reading { time, sensor, .. }| {
            Err(permanent(anyhow!(
                "the row of sensor {sensor:?} at {time} is late: raise --lateness, or set such rows aside with --late FILE"
            )))
        }),
    };
    // Results have event time too, so a second window can gather all sensors to sort them.
    let windows = stats.group_by_value(|_| ()).window(Tumbling::of(args.window)).collect("gather");
    windows.flat_map("sort", |all| rows(&all.value)).sink("report", Stdout::csv());
    topology.run()
}

fn rows(sensors: &[Windowed<String, Stats>]) -> Vec<Row> {
    let mut rows = Vec::from_iter(sensors.iter().map(|Windowed { window, key, value, .. }| {
        let (Stats { count, min, max, sum, rest }, sensor) = (*value, key.clone());
        Row {
            window_start: window.start,
            sensor,
            count,
            min,
            max,
            mean: (sum + rest) / count as f64,
        }
    }));
    rows.sort_by(|one, other| one.sensor.cmp(&other.sensor));
    rows
}
