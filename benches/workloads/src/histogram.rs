//! A histogram of latencies that costs one increment a sample and merges across instances.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// Each power of two is cut into `1 << PRECISION` buckets.
const PRECISION: u32 = 7;
const BUCKETS: usize = (65 - PRECISION as usize) << PRECISION;

/// Counts of latencies, each kept to within 1%.
///
/// It prints as `latency NANOS:COUNT ...`, with the upper edge of each bucket in use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    counts: Vec<u64>,
}

impl Histogram {
    /// Counts one latency, given in nanoseconds.
    #[inline]
    pub fn record(&mut self, nanos: u64) {
        self.counts[bucket(nanos)] += 1;
    }

    /// Adds the samples of another histogram.
    pub fn merge(&mut self, other: &Self) {
        for (mine, theirs) in self.counts.iter_mut().zip(&other.counts) {
            *mine += theirs;
        }
    }

    /// How many samples were recorded.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The latency that this fraction of samples does not exceed, or `None` without samples.
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        let rank = ((self.count() as f64 * fraction).ceil() as u64).max(1);
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(Duration::from_nanos(upper_edge(bucket)))
    }
}

#[inline]
fn bucket(nanos: u64) -> usize {
    let shift = (nanos | 1 << PRECISION).ilog2() - PRECISION;
    ((shift as usize) << PRECISION) + (nanos >> shift) as usize
}

fn upper_edge(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let leading = (bucket - (shift << PRECISION)) as u64;
    leading << shift | ((1 << shift) - 1)
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: vec![0; BUCKETS] }
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("latency")?;
        let mut used = self.counts.iter().enumerate().filter(|(_, n)| **n > 0);
        used.try_for_each(|(bucket, count)| write!(f, " {}:{count}", upper_edge(bucket)))
    }
}

impl FromStr for Histogram {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let mut fields = line.split(' ');
        if fields.next() != Some("latency") {
            return Err(format!("`{line}` is not a histogram"));
        }
        let mut histogram = Self::default();
        for field in fields {
            let (nanos, count): (u64, u64) = field
                .split_once(':')
                .and_then(|(nanos, count)| nanos.parse().ok().zip(count.parse().ok()))
                .ok_or_else(|| format!("`{field}` is not a histogram's bucket"))?;
            histogram.counts[bucket(nanos)] += count;
        }
        Ok(histogram)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::splitmix64;

    fn samples() -> impl Iterator<Item = u64> {
        (0..10_000).map(|n| splitmix64(n) >> (n % 64))
    }

    fn of(samples: impl Iterator<Item = u64>) -> Histogram {
        let mut histogram = Histogram::default();
        samples.for_each(|nanos| histogram.record(nanos));
        histogram
    }

    #[test]
    fn quantiles_are_within_a_percent_above_the_sorted_samples() {
        let mut sorted: Vec<u64> = samples().collect();
        sorted.sort_unstable();
        let histogram = of(samples());
        for (fraction, index) in [(0.0, 0), (0.1, 999), (0.5, 4999), (0.99, 9899), (1.0, 9999)] {
            let exact = u128::from(sorted[index]);
            let found = histogram.quantile(fraction).unwrap().as_nanos();
            assert!((exact..=exact + exact / 100).contains(&found), "{fraction}");
        }
    }

    #[test]
    fn the_extremes_fit() {
        let histogram = of([0, u64::MAX].into_iter());
        assert_eq!(histogram.to_string(), format!("latency 0:1 {}:1", u64::MAX));
        assert_eq!(Histogram::default().quantile(0.5), None);
    }

    #[test]
    fn printed_halves_merge_into_the_whole() {
        let parse = |histogram: Histogram| histogram.to_string().parse::<Histogram>().unwrap();
        let mut merged = parse(of(samples().take(4000)));
        merged.merge(&parse(of(samples().skip(4000))));
        assert_eq!(merged, of(samples()));
        assert!("latency 5".parse::<Histogram>().is_err());
    }
}
