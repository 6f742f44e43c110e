//! The Nexmark rows, which share one table and are judged together.

use std::fmt;

use koel_nexmark::Query;
use koel_workloads::Work;

use crate::{
    engine::Engine::{self, Flink, Koel, Renoir},
    report::{self, write_head, write_line, write_target},
    row::{ORDINARY_HEAP_MIB, Row, Size, Venue},
    statistics::{
        Measure::{PeakMemory, Rate},
        Sample, Samples, rounded,
    },
    target::Target,
};

const ENGINES: &[Engine] = &[Koel, Renoir, Flink];
const PEERS: &[Engine] = &[Renoir, Flink];

/// A row for each query.
pub fn rows(size: Size) -> impl Iterator<Item = Row> {
    Query::ALL.into_iter().map(move |query| Row {
        name: format!("nexmark-q{query}"),
        about: "Every event is generated whole, and every result row goes into a digest. The \
                tuples that the rate counts are the events."
            .into(),
        work: Work::Nexmark { query: query as u8, events: size.pick(events(query), 500_000) },
        jvm_work: None,
        feature: None,
        venue: Venue::Process,
        heap_mib: ORDINARY_HEAP_MIB,
        engines: ENGINES,
        measures: &[Rate, PeakMemory],
        targets: vec![Target::new(Rate, 1.0, PEERS)],
    })
}

/// Enough to keep Renoir busy for more than a second.
fn events(query: Query) -> u64 {
    match query {
        Query::CategoryPrices | Query::SellerPrices => 75_000_000,
        Query::LocalItems | Query::HotItems => 100_000_000,
        Query::PassThrough | Query::Currency | Query::NewSellers => 150_000_000,
        Query::Selection | Query::HighestBids => 200_000_000,
    }
}

/// The queries that ran.
#[derive(Default)]
pub struct Results(Vec<(Row, Samples)>);

impl Results {
    /// Adds a query's row with its runs.
    pub fn add(&mut self, row: Row, samples: Samples) {
        self.0.push((row, samples));
    }

    /// Writes a line for each query, if any ran.
    pub fn write_table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, samples)) = self.0.first() else { return Ok(()) };
        report::write_title(f, "nexmark", first)?;
        let runs = ENGINES.iter().map(|&engine| format!("{engine} {}", samples.runs(engine)));
        writeln!(f, "Runs of each query: {}.\n", Vec::from_iter(runs).join(", "))?;
        let mut head = vec!["query".into(), "events, M".into()];
        head.extend(ENGINES.iter().map(|engine| format!("{engine}, {}", Rate.unit())));
        head.extend(PEERS.iter().map(|peer| format!("lead over {peer}")));
        head.extend(ENGINES.iter().map(|engine| format!("{engine}, peak {}", PeakMemory.unit())));
        write_head(f, &head)?;
        for (row, samples) in &self.0 {
            let Work::Nexmark { query, events } = row.work else { continue };
            let mut cells = vec![format!("q{query}"), (events as f64 / 1e6).to_string()];
            cells.extend(ENGINES.iter().map(|&engine| report::spread(samples, engine, Rate)));
            cells.extend(PEERS.iter().map(|&peer| report::lead(samples, peer, Rate)));
            cells.extend(ENGINES.iter().map(|&engine| {
                samples.summary(engine, PeakMemory).map_or(String::new(), |it| rounded(it.median))
            }));
            write_line(f, &cells)?;
        }
        writeln!(f)
    }

    /// Writes the lines of the targets table. The means are judged only if every query ran.
    pub fn write_targets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = |(row, samples): &(Row, Samples)| {
            row.targets[0].closest(samples).map_or(f64::INFINITY, |(_, lead)| lead)
        };
        let Some((row, samples)) = self.0.iter().min_by(|a, b| lead(a).total_cmp(&lead(b))) else {
            return Ok(());
        };
        if self.0.len() < Query::ALL.len() {
            let mut rows = self.0.iter();
            return rows
                .try_for_each(|(row, runs)| write_target(f, &row.name, &row.targets[0], runs));
        }
        let means = self.geometric_means();
        for target in [Target::new(Rate, 2.0, &[Renoir]), Target::new(Rate, 10.0, &[Flink])] {
            write_target(f, "nexmark, geometric mean", &target, &means)?;
        }
        write_target(f, "nexmark, closest query", &row.targets[0], samples)
    }

    /// One run for each engine that ran, at the geometric mean of its median rates.
    fn geometric_means(&self) -> Samples {
        let mut means = Samples::default();
        for &engine in ENGINES {
            let medians = self.0.iter().map(|(_, runs)| Some(runs.summary(engine, Rate)?.median));
            if let Some(product) = medians.product::<Option<f64>>() {
                let rate = product.powf(1.0 / self.0.len() as f64) * 1e6;
                means.add(engine, Sample { rate, ..Sample::default() });
            }
        }
        means
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Report;

    /// The report of as many queries as Koel has rates, with Renoir at 10 and Flink at 4.
    fn printed(rates: &[f64]) -> String {
        let mut report = Report::new(2, Size::Quick);
        for (row, &rate) in rows(Size::Quick).zip(rates) {
            report.add(row, Samples::of(&[(Koel, rate), (Renoir, 10.0), (Flink, 4.0)]));
        }
        report.to_string()
    }

    #[test]
    fn the_queries_share_a_table_and_three_targets() {
        let printed = printed(&[30.0, 30.0, 30.0, 30.0, 7.5, 30.0, 30.0, 30.0, 120.0]);
        assert_eq!(printed.matches("### nexmark").count(), 1);
        for line in [
            "| q4 | 0.5 | 7.50 (7.50 to 7.50) | 10.0 (10.0 to 10.0) | 4.00 (4.00 to 4.00) \
             | 0.750 × | 1.88 × | 7.50 | 10.0 | 4.00 |",
            "| nexmark, geometric mean | rate at least 2 × Renoir's | 3.00 × over Renoir | met |",
            "| nexmark, geometric mean | rate at least 10 × Flink's | 7.50 × over Flink \
             | **missed** |",
            "| nexmark, closest query | rate at least the best peer's | 0.750 × over Renoir \
             | **missed** |",
        ] {
            assert!(printed.lines().any(|printed| printed == line), "{line}\n{printed}");
        }
    }

    #[test]
    fn some_of_the_queries_give_no_mean() {
        let printed = printed(&[30.0, 30.0]);
        assert!(!printed.contains("geometric mean"));
        let line = "| nexmark-q1 | rate at least the best peer's | 3.00 × over Renoir | met |";
        assert!(printed.contains(line), "{printed}");
    }
}
