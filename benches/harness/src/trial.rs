//! Runs a row: the engines in turn, again and again, each result checked.

use std::{fs, process};

use koel_workloads::{Task, Work};

use crate::{
    Outcome,
    engine::Engine,
    expected::Expected,
    layout::Layout,
    meter,
    options::Options,
    row::Row,
    statistics::{Sample, Samples},
};

/// Runs `row` on those of `engines` that take part in it. Fails on the first wrong result.
pub fn run_row(
    row: &Row,
    engines: &[Engine],
    options: &Options,
    layout: &Layout,
) -> Outcome<Samples> {
    eprintln!("{}: finding the expected result", row.name);
    let trial = |work| Trial::new(row, work, options, layout);
    let usual = trial(&row.work)?;
    let on_jvm = row.jvm_work.as_ref().map(trial).transpose()?;

    let mut samples = Samples::default();
    let entrants = engines.iter().filter(|engine| row.engines.contains(engine));
    let entrants = entrants.map(|&engine| (engine, options.runs(engine)));
    for engine in alternate(entrants.collect()) {
        let trial = on_jvm.as_ref().filter(|_| engine.is_jvm()).unwrap_or(&usual);
        let sample =
            trial.run(engine).map_err(|error| format!("{engine} in {}: {error}", row.name))?;
        let figures: Vec<_> = row.measures.iter().map(|m| m.describe(&sample)).collect();
        eprintln!("{}: {engine}: {}", row.name, figures.join(", "));
        samples.add(engine, sample);
    }
    Ok(samples)
}

/// The order of runs, given each engine's number of them. Each round starts one engine later,
/// so that none always goes first.
fn alternate(mut entrants: Vec<(Engine, usize)>) -> Vec<Engine> {
    let rounds = entrants.iter().map(|&(_, runs)| runs).max();
    let mut order = Vec::new();
    for round in 0..rounds.unwrap_or(0) {
        let running = entrants.iter().filter(|&&(_, runs)| round < runs);
        order.extend(running.map(|&(engine, _)| engine));
        entrants.rotate_left(1);
    }
    order
}

/// A task with its right result.
struct Trial<'a> {
    task: Task,
    expected: Expected,
    heap_mib: u32,
    layout: &'a Layout,
}

impl<'a> Trial<'a> {
    fn new(row: &Row, work: &Work, options: &Options, layout: &'a Layout) -> Outcome<Self> {
        Ok(Self {
            task: Task { threads: options.threads.get(), work: work.clone(), state: None },
            expected: Expected::of(work)?,
            heap_mib: row.heap_mib,
            layout,
        })
    }

    /// One run. Its folder is left behind only if it fails.
    fn run(&self, engine: Engine) -> Outcome<Sample> {
        let folder = self.layout.scratch.join(format!("run-{}", process::id()));
        fs::create_dir_all(&folder)?;
        let stdout = folder.join("stdout");
        let command = engine.command(&self.task, self.heap_mib, &folder, self.layout);
        let usage = meter::measure(&command, &folder, &stdout)?;
        let reported = self
            .expected
            .check(&fs::read_to_string(&stdout)?)
            .map_err(|error| format!("wrong result in {}: {error}", stdout.display()))?;
        fs::remove_dir_all(folder)?;

        let seconds = if engine.is_jvm() {
            reported.seconds.ok_or("the program did not report its time")?
        } else {
            usage.seconds
        };
        Ok(Sample {
            rate: self.expected.tuples as f64 / seconds,
            peak_bytes: usage.peak_bytes,
            latencies: reported.latencies,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Engine::{Flink, Koel, Timely};

    #[test]
    fn engines_take_turns_until_each_has_its_runs() {
        let order = alternate(vec![(Koel, 3), (Timely, 3), (Flink, 1)]);
        assert_eq!(order, [Koel, Timely, Flink, Timely, Koel, Koel, Timely]);
        assert_eq!(alternate(Vec::new()), []);
    }
}
