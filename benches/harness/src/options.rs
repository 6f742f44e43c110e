//! The harness's command line.

use std::num::NonZero;

use clap::Parser;

use crate::{engine::Engine, row::Size};

/// Runs Koel beside its peers, checks every result and prints Markdown tables.
#[derive(Debug, Parser)]
#[command(name = "koel-bench")]
pub struct Options {
    /// Run only the rows whose name contains this
    #[arg(default_value = "", hide_default_value = true)]
    pub filter: String,

    /// Runs of each Rust engine in each row [default: 5, or 1 with --quick]
    #[arg(long, value_name = "N")]
    runs: Option<NonZero<usize>>,

    /// Runs of each JVM engine in each row [default: 3, or --runs if that is fewer]
    #[arg(long, value_name = "N")]
    jvm_runs: Option<NonZero<usize>>,

    /// The engines to run
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "koel,timely,renoir,loop,flink,storm,nats,zenoh"
    )]
    pub engines: Vec<Engine>,

    /// The parallelism of every engine's sources and stateful operator
    #[arg(long, value_name = "N", default_value = "2")]
    pub threads: NonZero<usize>,

    /// Use small inputs, to check that everything runs and agrees
    #[arg(long)]
    quick: bool,
}

impl Options {
    /// How large the inputs are.
    pub fn size(&self) -> Size {
        if self.quick { Size::Quick } else { Size::Full }
    }

    /// How often this engine runs each row.
    pub fn runs(&self, engine: Engine) -> usize {
        let runs = self.runs.map_or(self.size().pick(5, 1), NonZero::get);
        if engine.is_jvm() { self.jvm_runs.map_or(runs.min(3), NonZero::get) } else { runs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(line: &str) -> (usize, usize) {
        let options = Options::parse_from(line.split(' '));
        (options.runs(Engine::Koel), options.runs(Engine::Flink))
    }

    #[test]
    fn jvm_engines_run_less_often_unless_told() {
        assert_eq!(runs("bench"), (5, 3));
        assert_eq!(runs("bench --quick"), (1, 1));
        assert_eq!(runs("bench --runs 2"), (2, 2));
        assert_eq!(runs("bench --runs 2 --jvm-runs 4"), (2, 4));
    }

    #[test]
    fn every_engine_runs_by_default() {
        assert_eq!(Options::parse_from(["bench"]).engines, Engine::ALL);
    }
}
