//! The stored samples of each checkpoint format, whole and damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use koel::test::Collected;
use koel::{KeyedBolt, Lines, List, Map, Output, Result, Topology, Value};
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

use super::resuming::copy_folder;
use super::{checkpointed, error, files_under, outcome, run, wait_until};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Visit {
    Short,
    Long { minutes: i32, note: Option<String> },
}

type Visits = (Value<u64>, List<Visit>, Map<u8, f64>);

/// The program of the stored sample. It has every kind of state and of key.
#[derive(Clone)]
struct Sample;

impl KeyedBolt for Sample {
    type Input = str;
    type Key = String;
    type State = Visits;
    type Outputs = Output<(String, Visits)>;

    fn execute(
        &mut self,
        line: &str,
        (count, visits, map): &mut Visits,
        _: &mut Self::Outputs,
    ) -> Result<()> {
        let number: i32 = line.split_once(' ').unwrap().1.parse()?;
        *count.or_default() += 1;
        let long = Visit::Long { minutes: -number, note: (number % 3 == 0).then(|| "é".into()) };
        visits.push(if number % 7 == 0 { Visit::Short } else { long });
        *map.or_default(number as u8 % 4) += 0.5;
        Ok(())
    }

    fn finish_key(&mut self, key: String, state: Visits, out: &mut Self::Outputs) -> Result<()> {
        out.emit_owned((key, state));
        Ok(())
    }
}

/// Tests run in their crate's folder. A checkpoint holds the path as it is given.
const SAMPLE_INPUT: &str = "samples/visits.txt";

fn sample(topology: &Topology, rate: Option<f64>) -> [Collected<String>; 2] {
    let lines = topology.spout("lines", Lines::new([SAMPLE_INPUT]).rate(rate)).parallelism(1);
    let visits = lines.group_by(|line| line.split_once(' ').unwrap().0).apply("visits", Sample);
    let numbers =
        topology.iter("numbers", (0..300_u32).map(|number| (number % 20, number % 2 == 0)));
    let pairs = lines.map("length", |line| (line.len() as u32, false)).merge(&numbers);
    let counts = pairs.group_by(|pair| pair).count("pairs").time_to_live(Duration::MAX);
    [
        visits.map("show-visits", |it| format!("{it:?}")).collect("visits-out"),
        counts.map("show-pairs", |it| format!("{it:?}")).collect("pairs-out"),
    ]
}

fn sample_folder(version: u32) -> PathBuf {
    format!("samples/format-{version}").into()
}

fn sample_results(topology: Topology) -> (u64, [Vec<String>; 2]) {
    let outs = sample(&topology, None);
    (run(topology).emitted["lines"], outs.map(|out| out.sorted()))
}

/// With `KOEL_NEW_SAMPLE` set, it first writes the sample of a format that has none yet.
#[test]
fn the_stored_sample_of_every_format_opens_whole() {
    if std::env::var_os("KOEL_NEW_SAMPLE").is_some() && !sample_folder(koel_store::FORMAT).exists()
    {
        let topology = Topology::new().threads(2).state(sample_folder(koel_store::FORMAT));
        let topology = topology.checkpoint_interval(Duration::from_millis(100));
        sample(&topology, Some(1000.0));
        let run = topology.start().unwrap();
        wait_until(|| run.metrics().spouted() > 1000);
        run.control().stop();
        outcome(run).unwrap();
    }
    let (lines, expected) = sample_results(Topology::new());
    for version in 1..=koel_store::FORMAT {
        let state = tempdir().unwrap();
        copy_folder(&sample_folder(version), state.path());
        let (left, results) = sample_results(checkpointed(state.path()).threads(3));
        assert!(left > 0 && left < lines / 2, "{left} of {lines} lines were read again");
        assert_eq!(results, expected);
    }
}

#[test]
fn any_damage_to_any_file_is_named_and_the_files_stay() {
    type Damage = fn(&Path);
    let damages: [Damage; 3] = [
        |file| fs::write(file, fs::read(file).unwrap().split_last().unwrap().1).unwrap(),
        |file| fs::write(file, "").unwrap(),
        |file| {
            let mut bytes = fs::read(file).unwrap();
            let middle = bytes.len() / 2;
            bytes[middle] ^= 4;
            fs::write(file, bytes).unwrap();
        },
    ];
    let stored = files_under(&sample_folder(1));
    assert!(stored.len() > 2);
    for ((file, _), damage) in stored.iter().flat_map(|file| damages.map(|damage| (file, damage))) {
        let state = tempdir().unwrap();
        copy_folder(&sample_folder(1), state.path());
        let damaged = state.path().join(file.strip_prefix(sample_folder(1)).unwrap());
        damage(&damaged);
        let topology = checkpointed(state.path());
        let outs = sample(&topology, None);
        let error = error(topology);
        assert!(error.contains(&format!("{} is damaged", damaged.display())), "{error}");
        assert!(outs.iter().all(|out| out.take().is_empty()));
        // Mending the file is all that it takes.
        fs::copy(file, damaged).unwrap();
        assert_eq!(sample_results(checkpointed(state.path())).1, sample_results(Topology::new()).1);
    }
}
