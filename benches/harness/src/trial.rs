//! Runs a row: the engines in turn, again and again, each result checked.

use std::{fs, process};

use koel_rig::Host;
use koel_workloads::Task;

use crate::{
    Outcome,
    balance::Bench,
    cluster,
    engine::Engine,
    expected::Expected,
    layout::Layout,
    mesh, meter,
    options::Options,
    row::{Row, Venue},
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
    let trial = Trial {
        row,
        expected: Expected::of(&row.work)?,
        expected_on_jvm: row.jvm_work.as_ref().map(Expected::of).transpose()?,
        threads: options.threads.get(),
        layout,
        bench: Bench::new(layout, options.size()),
    };

    let mut samples = Samples::default();
    let most_runs = if let Venue::Balance(it) = row.venue { it.most_runs() } else { usize::MAX };
    let entrants = row.engines.iter().filter(|engine| engines.contains(&engine.built_as()));
    let entrants = entrants.map(|&engine| (engine, options.runs(engine).min(most_runs)));
    for engine in alternate(entrants.collect()) {
        let sample =
            trial.run(engine).map_err(|error| format!("{engine} in {}: {error}", row.name))?;
        let figures: Vec<_> = row.measures.iter().map(|m| m.describe(&sample)).collect();
        eprintln!("{}: {engine}: {}", row.name, figures.join(", "));
        samples.add(engine, sample);
    }
    trial.bench.plot()?;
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

/// A row with its right results.
struct Trial<'a> {
    row: &'a Row,
    expected: Expected,
    expected_on_jvm: Option<Expected>,
    threads: usize,
    layout: &'a Layout,
    bench: Bench,
}

impl Trial<'_> {
    fn run(&self, engine: Engine) -> Outcome<Sample> {
        let task = Task { threads: self.threads, work: self.row.work.clone(), state: None };
        let command = engine.command(&task, self.row.heap_mib, &self.layout.scratch, self.layout);
        let programs = self.layout.target.join("release");
        let hosts = match self.row.venue {
            Venue::Process => return self.run_process(engine),
            Venue::Failover => {
                return cluster::fail_over(&programs, &self.row.work, &self.expected);
            }
            Venue::Balance(experiment) => {
                return self.bench.run(experiment, engine, &self.row.work, &self.expected);
            }
            Venue::Mesh(route) => return mesh::run(route, engine, &self.row.work, self.layout),
            Venue::Loopback => vec![Host::loopback(); self.threads],
            Venue::Namespaces => Host::network(self.threads),
        };
        let (stdout, seconds) = match engine {
            Engine::Koel => cluster::submit(&programs, &command, &hosts),
            _ => cluster::run_timely(&command, &hosts)?,
        };
        self.expected.check(&stdout)?;
        Ok(Sample { rate: self.expected.tuples as f64 / seconds, ..Sample::default() })
    }

    /// Its folder is left behind only if it fails.
    fn run_process(&self, engine: Engine) -> Outcome<Sample> {
        let folder = self.layout.scratch.join(format!("run-{}", process::id()));
        // A failed harness with the same process id may have left checkpoints to resume from.
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        let task = self.row.task(engine, self.threads, &folder.join("state"));
        if let Some(state) = &task.state {
            fs::create_dir(state)?;
        }
        let stdout = folder.join("stdout");
        let command = engine.command(&task, self.row.heap_mib, &folder, self.layout);
        let usage = meter::measure(&command, &folder, &stdout)?;
        let on_jvm = self.expected_on_jvm.as_ref().filter(|_| engine.is_jvm());
        let expected = on_jvm.unwrap_or(&self.expected);
        let reported = expected
            .check(&fs::read_to_string(&stdout)?)
            .map_err(|error| format!("wrong result in {}: {error}", stdout.display()))?;
        if task.state.is_some() && reported.checkpoints.is_none() {
            return Err("the program did not report its checkpoints".into());
        }
        fs::remove_dir_all(folder)?;

        let seconds = if engine.is_jvm() {
            reported.seconds.ok_or("the program did not report its time")?
        } else {
            usage.seconds
        };
        Ok(Sample {
            rate: expected.tuples as f64 / seconds,
            peak_bytes: usage.peak_bytes,
            latencies: reported.latencies,
            checkpoints: reported.checkpoints.unwrap_or(0),
            others: Vec::new(),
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
