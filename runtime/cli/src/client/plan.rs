//! `koel plan`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use koel_balancer::{Amounts, Effort, Method, Plan, RESOURCES, Scenario};
use serde::Serialize;

use crate::text;

const MAX_FILE: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A scenario in JSON [default: what the cluster has measured]
    pub file: Option<PathBuf>,
    /// The method: cuckoo, paper or round-robin
    #[arg(long, value_name = "NAME", default_value_t)]
    balancer: Method,
    /// The seed of the search
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the cluster's measurements as a scenario, and no plan
    #[arg(long, conflicts_with = "file")]
    scenario: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    balancer: String,
    /// The highest ratio of use to capacity, and what that is of.
    peak: f64,
    resource: &'a str,
    worker: &'a str,
    /// The peak as the executors are now, if all are somewhere.
    peak_before: Option<f64>,
    weights: Option<BTreeMap<&'a str, f64>>,
    placement: BTreeMap<&'a str, &'a str>,
    utilisation: BTreeMap<&'a str, BTreeMap<&'a str, f64>>,
}

fn named(amounts: Amounts) -> BTreeMap<&'static str, f64> {
    RESOURCES.into_iter().zip(amounts).collect()
}

impl Args {
    pub fn of_file(&self, json: bool) -> Result<()> {
        let (path, mut text) = (self.file.as_ref().context("no file is given")?, String::new());
        let read =
            File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_string(&mut text));
        let size = read.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            size as u64 <= MAX_FILE,
            "{} is past the limit of {} MiB",
            path.display(),
            MAX_FILE >> 20
        );
        let scenario = Scenario::from_json(&text).with_context(|| path.display().to_string())?;
        self.report(&scenario, json)
    }

    pub fn of_text(&self, scenario: &str, json: bool) -> Result<()> {
        if self.scenario {
            Ok(text::print(scenario)?)
        } else {
            self.report(&Scenario::from_json(scenario)?, json)
        }
    }

    fn report(
        &self,
        Scenario { problem, workers, executors }: &Scenario,
        json: bool,
    ) -> Result<()> {
        let Plan { placement, weights } = problem.plan(self.balancer, Effort(1.0), self.seed);
        let (peak, usage) = (problem.peak(&placement), problem.usage(&placement));
        let ratios = |at: usize| {
            std::array::from_fn(|it| (usage[at][it] / problem.capacities[at][it]).abs())
        };
        let present = problem.executors.iter().map(|it| it.home).collect::<Option<Vec<_>>>();
        let report = Report {
            balancer: self.balancer.to_string(),
            peak: peak.ratio,
            resource: RESOURCES[peak.resource],
            worker: &workers[peak.worker],
            peak_before: present.map(|present| problem.peak(&present).ratio),
            weights: weights.map(named),
            placement: executors
                .iter()
                .zip(&placement)
                .map(|(name, &at)| (&**name, &*workers[at]))
                .collect(),
            utilisation: workers
                .iter()
                .enumerate()
                .map(|(at, name)| (&**name, named(ratios(at))))
                .collect(),
        };
        if json {
            return Ok(text::print_json(&report)?);
        }
        let mut hosted = vec![Vec::new(); workers.len()];
        executors.iter().zip(&placement).for_each(|(name, &at)| hosted[at].push(name.as_str()));
        let rows = workers.iter().enumerate().map(|(at, name)| {
            let [cpu, memory, disk, network] = ratios(at).map(text::percent);
            [name.clone(), cpu, memory, disk, network, hosted[at].join(" ")]
        });
        text::print_table(["WORKER", "CPU", "MEMORY", "DISK", "NETWORK", "EXECUTORS"], rows)?;
        let Report { resource, worker, peak, .. } = report;
        let before = report
            .peak_before
            .map(|it| format!(" (now {})", text::percent(it)))
            .unwrap_or_default();
        let short = if peak > 1.0 { format!(", so {resource} is short") } else { String::new() };
        text::print(format_args!(
            "\npeak: {}{before}, {resource} on `{worker}`{short}",
            text::percent(peak)
        ))?;
        Ok(weights
            .map_or(Ok(()), |it| text::print(format_args!("weights: {}", text::weights(it))))?)
    }
}
