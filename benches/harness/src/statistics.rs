//! What runs measure, and the median and spread of several.

use std::{collections::BTreeMap, fmt};

use koel_workloads::Histogram;

use crate::engine::Engine;

/// The measurements of one correct run.
#[derive(Debug, Default)]
pub struct Sample {
    /// Tuples a second.
    pub rate: f64,
    /// The process's largest resident size.
    pub peak_bytes: f64,
    /// Empty unless the work takes latencies.
    pub latencies: Histogram,
    /// How many checkpoints completed.
    pub checkpoints: u32,
    /// The figures that only some rows have.
    pub others: Vec<(Measure, f64)>,
}

/// Every engine's runs of one row.
#[derive(Debug, Default)]
pub struct Samples(BTreeMap<Engine, Vec<Sample>>);

/// One figure of a [`Sample`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Millions of tuples a second.
    Rate,
    /// The largest resident size, in MiB.
    PeakMemory,
    /// The number of checkpoints that completed.
    Checkpoints,
    /// The seconds from a fault to the next output.
    Recovery,
    /// The mean latency, in milliseconds.
    Latency,
    /// The most seconds from a change in the cluster to the first move that follows.
    Adaptation,
    /// The greatest latency during moves, in milliseconds.
    Stall,
    /// The number of moves.
    Moves,
    /// The median latency, in microseconds.
    P50,
    /// The 99th percentile of latency, in microseconds.
    P99,
    /// The 99.9th percentile of latency, in microseconds.
    P999,
}

/// One figure over several runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    /// The middle run, or the mean of the middle two.
    pub median: f64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
}

impl Sample {
    /// A sample with only these figures.
    pub fn with(others: &[(Measure, f64)]) -> Self {
        Self { others: others.into(), ..Self::default() }
    }
}

impl Samples {
    /// Adds a run.
    pub fn add(&mut self, engine: Engine, sample: Sample) {
        self.0.entry(engine).or_default().push(sample);
    }

    /// How often this engine ran.
    pub fn runs(&self, engine: Engine) -> usize {
        self.0.get(&engine).map_or(0, Vec::len)
    }

    /// `None` if the engine did not run.
    pub fn summary(&self, engine: Engine, measure: Measure) -> Option<Summary> {
        let values = self.0.get(&engine)?.iter().map(|run| measure.of(run));
        Summary::of(values.collect::<Option<_>>()?)
    }

    /// How many times better Koel's median is than the rival's: above 1, Koel is ahead.
    pub fn lead(&self, rival: Engine, measure: Measure) -> Option<f64> {
        let koel = self.summary(Engine::Koel, measure)?.median;
        let rival = self.summary(rival, measure)?.median;
        Some(if measure.more_is_better() { koel / rival } else { rival / koel })
    }
}

impl Measure {
    /// Whether a larger figure is the better one.
    pub fn more_is_better(self) -> bool {
        self == Self::Rate
    }

    /// Whether engines are compared by it. Otherwise it only shows what a run did.
    pub fn has_lead(self) -> bool {
        !matches!(
            self,
            Self::Checkpoints | Self::Recovery | Self::Adaptation | Self::Stall | Self::Moves
        )
    }

    /// What the figure counts.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Rate => "M tuples/s",
            Self::PeakMemory => "MiB",
            Self::Checkpoints => "completed",
            Self::Recovery | Self::Adaptation => "s",
            Self::Latency | Self::Stall => "ms",
            Self::Moves => "made",
            Self::P50 | Self::P99 | Self::P999 => "µs",
        }
    }

    /// This figure of one run, with its name and unit.
    pub fn describe(self, sample: &Sample) -> String {
        let value = self.of(sample).map_or("no".into(), |value| self.figure(value));
        format!("{self} {value} {}", self.unit())
    }

    /// The median of this figure, then its least and greatest.
    pub fn summarise(self, summary: Summary) -> String {
        let [median, min, max] = [summary.median, summary.min, summary.max].map(|n| self.figure(n));
        format!("{median} ({min} to {max})")
    }

    fn figure(self, value: f64) -> String {
        if matches!(self, Self::Checkpoints | Self::Moves) {
            value.to_string()
        } else {
            rounded(value)
        }
    }

    fn of(self, sample: &Sample) -> Option<f64> {
        let micros = |fraction| Some(sample.latencies.quantile(fraction)?.as_secs_f64() * 1e6);
        match self {
            Self::Rate => Some(sample.rate / 1e6),
            Self::PeakMemory => Some(sample.peak_bytes / f64::from(1 << 20)),
            Self::Checkpoints => Some(sample.checkpoints.into()),
            Self::Recovery | Self::Latency | Self::Adaptation | Self::Stall | Self::Moves => {
                sample.others.iter().find(|(measure, _)| *measure == self).map(|(_, value)| *value)
            }
            Self::P50 => micros(0.5),
            Self::P99 => micros(0.99),
            Self::P999 => micros(0.999),
        }
    }
}

impl Summary {
    fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        Some(Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            min: values[0],
            max: values[last],
        })
    }
}

/// A figure to three significant digits, or to a whole number if it has more.
pub fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rate => "rate",
            Self::PeakMemory => "peak memory",
            Self::Checkpoints => "checkpoints",
            Self::Recovery => "recovery",
            Self::Latency => "mean latency",
            Self::Adaptation => "adaptation",
            Self::Stall => "stall",
            Self::Moves => "moves",
            Self::P50 => "p50",
            Self::P99 => "p99",
            Self::P999 => "p99.9",
        })
    }
}

#[cfg(test)]
impl Samples {
    /// One run for each entry, with this many million tuples a second and as many MiB.
    pub fn of(runs: &[(Engine, f64)]) -> Self {
        let mut samples = Self::default();
        for &(engine, figure) in runs {
            let sample = Sample {
                rate: figure * 1e6,
                peak_bytes: figure * f64::from(1 << 20),
                ..Sample::default()
            };
            samples.add(engine, sample);
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Engine::{Flink, Koel, Timely};

    #[test]
    fn medians_of_odd_even_and_no_runs() {
        let of = |values: &[f64]| Summary::of(values.into()).map(|s| (s.min, s.median, s.max));
        assert_eq!(of(&[9.0, 1.0, 2.0]), Some((1.0, 2.0, 9.0)));
        assert_eq!(of(&[9.0, 1.0, 4.0, 2.0]), Some((1.0, 3.0, 9.0)));
        assert_eq!(of(&[]), None);
    }

    #[test]
    fn a_lead_above_one_always_favours_koel() {
        let samples = Samples::of(&[(Koel, 40.0), (Timely, 10.0)]);
        assert_eq!(samples.lead(Timely, Measure::Rate), Some(4.0));
        assert_eq!(samples.lead(Timely, Measure::PeakMemory), Some(0.25));
        assert_eq!(samples.lead(Timely, Measure::P99), None);
        assert_eq!(samples.lead(Flink, Measure::Rate), None);
    }

    #[test]
    fn percentiles_come_from_the_histogram() {
        let sample = Sample {
            latencies: "latency 10:500 20:490 30:9 40:1".parse().unwrap(),
            ..Sample::default()
        };
        let described = [Measure::P50, Measure::P99, Measure::P999].map(|m| m.describe(&sample));
        assert_eq!(described, ["p50 0.0100 µs", "p99 0.0200 µs", "p99.9 0.0300 µs"]);
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!([0.1234, 1.234, 12.34, 1234.4].map(rounded), ["0.123", "1.23", "12.3", "1234"]);
    }
}
