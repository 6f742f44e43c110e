//! What a resume does when the program, its input or the stored files have changed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use koel::test::Collected;
use koel::{
    Data, Files, Guarantee, KeyedBolt, Lines, List, Map, Next, Output, Result, Topology, Value,
};
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

use super::checkpoints::{Gate, stop_at};
use super::{checkpointed, error, files_under, outcome, run, stop_after, wait_until};

#[derive(Clone, Default, Serialize, Deserialize)]
struct First {
    count: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct WithDefault {
    #[serde(default)]
    since: u64,
    count: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct WithoutDefault {
    since: u64,
    count: u64,
}

/// Keeps an `S` under each key `K` of the numbers, and emits it for each.
fn keeping<K: Data + koel::Key, S: Data + Default>(
    topology: &Topology,
    (gate, name): (&Gate, &str),
    key: fn(&u64) -> K,
    change: fn(&mut S),
) -> Collected<S> {
    let keyed = topology.spout("gate", gate.clone()).group_by_value(key);
    let states = keyed.bolt(name, move |_, state: &mut Value<S>, out| {
        change(state.or_default());
        out.emit(&*state.or_default());
    });
    states.collect("out")
}

/// A checkpoint in which the one key of `tally` has counted three numbers.
fn counted_three() -> (tempfile::TempDir, Gate) {
    let (state, gate) = (tempdir().unwrap(), Gate::new(3, 4));
    let topology = checkpointed(state.path());
    keeping(&topology, (&gate, "tally"), |_| 1_u8, |first: &mut First| first.count += 1);
    stop_at(topology, &gate);
    (state, Gate::new(4, 4))
}

#[test]
fn state_survives_a_field_added_with_a_default() {
    let (state, gate) = counted_three();
    // The flag drops only what cannot be used.
    let topology = checkpointed(state.path()).drop_state("tally");
    let out =
        keeping(&topology, (&gate, "tally"), |_| 1_u64, |state: &mut WithDefault| state.count += 1);
    run(topology);
    assert_eq!(out.take(), [WithDefault { since: 0, count: 4 }]);
}

#[test]
fn state_that_does_not_fit_stops_the_start_until_it_is_dropped() {
    type Build = fn(&Topology, &Gate);
    let changes: [(Build, &str); 4] = [
        (
            |topology, gate| {
                _ = keeping(topology, (gate, "tally"), |_| 1_u8, |_: &mut WithoutDefault| ())
            },
            "`tally` cannot resume from its stored state: missing field `since`",
        ),
        (
            |topology, gate| _ = keeping(topology, (gate, "tally"), |_| 1_i8, |_: &mut First| ()),
            "`tally` cannot resume from its stored state: its keys are of another type",
        ),
        (
            |topology, gate| {
                _ = topology.spout("gate", gate.clone()).map("tally", |_| ()).collect("out")
            },
            "`tally` cannot resume from its stored state: it had keyed state, and has none now",
        ),
        (
            |topology, gate| _ = keeping(topology, (gate, "renamed"), |_| 1_u8, |_: &mut First| ()),
            "the checkpoint holds state of `tally`, but no component has that name",
        ),
    ];
    for (build, message) in changes {
        let (state, gate) = counted_three();
        for flag in ["gate", "tally"] {
            let topology = checkpointed(state.path()).drop_state(flag);
            build(&topology, &gate);
            if flag == "tally" {
                assert_eq!(run(topology).emitted["gate"], 1);
            } else {
                let error = error(topology);
                assert!(
                    error.starts_with(message) && error.contains("`--drop-state tally`"),
                    "{error}"
                );
            }
        }
    }
}

#[test]
fn state_that_cannot_be_read_back_is_refused_when_it_is_first_saved() {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct OneWay {
        #[serde(skip_serializing)]
        count: u64,
    }

    let topology = checkpointed("memory://");
    keeping(&topology, (&Gate::new(1, 2), "tally"), |_| (), |state: &mut OneWay| state.count += 1);
    assert!(error(topology).starts_with("`tally` failed: the state does not deserialise"));
}

#[test]
fn unsound_combinations_are_refused_with_the_way_out() {
    type Build = fn(&Topology);
    let cases: [(Guarantee, Build, &str); 5] = [
        (Guarantee::ExactlyOnce, |it| _ = it.spout_fn::<u8>("x", |_| Ok(Next::Done)), "`Logged`"),
        (Guarantee::AtMostOnce, |it| _ = it.iter("x", [1]), "`Guarantee::ExactlyOnce`"),
        (
            Guarantee::AtLeastOnce,
            |it| _ = it.iter("a", [1]).group_by(|n| n).count("x"),
            "count a tuple twice",
        ),
        (
            Guarantee::AtLeastOnce,
            |it| _ = it.iter("a", [1]).print_sorted("x", |n| *n, |_, _| Ok(())),
            "keeps state",
        ),
        (
            Guarantee::ExactlyOnce,
            |it| _ = it.iter("x", [1]).time_to_live(Duration::MAX),
            "no keyed state",
        ),
    ];
    for (guarantee, build, advice) in cases {
        let topology = checkpointed("memory://").guarantee(guarantee);
        build(&topology);
        let error = error(topology);
        assert!(error.starts_with("`x` failed: ") && error.contains(advice), "{error}");
    }
}

#[test]
fn an_iterator_that_gives_other_tuples_is_refused() {
    let state = tempdir().unwrap();
    let topology = |numbers: std::ops::Range<u32>| {
        let topology = checkpointed(state.path());
        topology.iter("numbers", numbers).for_each("out", |_| ());
        topology
    };
    run(topology(0..10_000));
    assert_eq!(run(topology(0..10_000)).emitted["numbers"], 0);
    for other in [1..10_001, 0..9999, 0..10_001] {
        assert!(error(topology(other)).contains("its iterator gives other tuples than before"));
    }
}

#[test]
fn a_key_expires_after_its_last_tuple_even_while_the_run_is_down() {
    let state = tempdir().unwrap();
    let mut counts = Vec::new();
    for (limit, time_to_live) in [(2, 3_600_000), (3, 3_600_000), (4, 50)] {
        let (topology, gate) = (checkpointed(state.path()), Gate::new(limit, 5));
        let keyed = topology.spout("gate", gate.clone()).group_by(|_| &());
        let time_to_live = Duration::from_millis(time_to_live);
        let out = keyed.running_count("count").time_to_live(time_to_live).collect("out");
        stop_at(topology, &gate);
        counts.push(out.take().pop().unwrap().1);
        let stopped = Instant::now();
        wait_until(|| stopped.elapsed() > Duration::from_millis(60));
    }
    assert_eq!(counts, [2, 3, 1]);
}

#[test]
fn expired_keys_leave_the_checkpoint_and_the_final_result() {
    let (state, gate) = (tempdir().unwrap(), Gate::new(50_000, u64::MAX));
    let topology = checkpointed(state.path());
    let keyed = topology.spout("gate", gate.clone()).group_by(|number| number);
    let out = keyed.count("count").time_to_live(Duration::from_millis(300)).collect("out");
    let run = topology.start().unwrap();
    gate.pass(50_000);
    wait_until(|| files_under(state.path()).iter().map(|(_, size)| size).sum::<u64>() < 30_000);
    let emptied = Instant::now();
    wait_until(|| emptied.elapsed() > Duration::from_millis(300));
    run.control().finish();
    outcome(run).unwrap();
    assert_eq!(out.take(), []);
}

fn numbered(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// Reads `input`, slowly unless it is to get to the end.
fn reading(state: &Path, input: &Path, follow: bool, slowly: bool) -> (Topology, Collected<u32>) {
    let topology = checkpointed(state).threads(if slowly { 3 } else { 2 });
    let lines = Lines::new([input]).follow(follow).rate(slowly.then_some(2000.0));
    let numbers = topology.spout("lines", lines).try_map("parse", |line| Ok(line.parse::<u32>()?));
    let out = numbers.collect("out");
    (topology, out)
}

#[test]
fn a_changed_input_file_is_reported_and_a_grown_or_copied_one_is_read_on() {
    type Change = fn(&Path);
    let changes: [(Change, Result<u32, &str>); 7] = [
        (|file| fs::write(file, numbered(0..90_000)).unwrap(), Ok(90_000)),
        (|file| fs::write(file, numbered(0..95_000)).unwrap(), Ok(95_000)),
        (
            |file| fs::write(file.with_file_name("new"), numbered(90_000..90_010)).unwrap(),
            Ok(90_010),
        ),
        (|file| fs::write(file, numbered(0..89_999)).unwrap(), Err("has been shortened from")),
        (
            |file| fs::write(file, numbered(0..90_000).replace('0', "1")).unwrap(),
            Err("has been replaced"),
        ),
        (|file| fs::rename(file, file.with_file_name("other")).unwrap(), Err("removed or renamed")),
        (|file| fs::remove_file(file).unwrap(), Err("removed or renamed")),
    ];
    for (change, expected) in changes {
        let (input, state) = (tempdir().unwrap(), tempdir().unwrap());
        let file = input.path().join("numbers");
        fs::write(&file, numbered(0..90_000)).unwrap();
        let (topology, first) = reading(state.path(), input.path(), false, true);
        stop_after(topology, &first, 100);
        change(&file);
        let (topology, second) = reading(state.path(), input.path(), false, false);
        match expected {
            Ok(end) => {
                run(topology);
                let mut all = [first.take(), second.take()].concat();
                all.sort();
                assert!(all.into_iter().eq(0..end));
            }
            Err(message) => {
                let error = error(topology);
                assert!(
                    error.contains(message) && error.contains(file.to_str().unwrap()),
                    "{error}"
                );
            }
        }
    }
}

#[test]
fn a_finished_run_refuses_other_input() {
    let input = tempdir().unwrap();
    let (file, state) = (input.path().join("a"), input.path().join("state"));
    fs::write(&file, "1\n").unwrap();
    for _ in 0..2 {
        run(reading(&state, input.path(), false, false).0);
    }
    assert!(error(reading(&state, &file, false, false).0).contains("which is not given now"));
    fs::write(&file, "1\n2\n").unwrap();
    assert!(
        error(reading(&state, input.path(), false, false).0).contains("there is more input now")
    );
}

#[test]
fn a_followed_file_is_found_again_after_any_rotation() {
    type Rotate = fn(&Path, &Path);
    let rotations: [(Rotate, bool); 3] = [
        (|log, old| fs::rename(log, old).unwrap(), true),
        (|log, old| _ = fs::copy(log, old).unwrap(), true),
        (|_, _| (), false),
    ];
    for ((rotate, kept), whole_folder) in
        rotations.into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let (folder, state) = (tempdir().unwrap(), tempdir().unwrap());
        let log = folder.path().join("app.log");
        let input = if whole_folder { folder.path() } else { &log };
        fs::write(&log, numbered(0..100) + "10").unwrap();
        let (topology, first) = reading(state.path(), input, true, false);
        stop_after(topology, &first, 100);
        fs::write(&log, numbered(0..200)).unwrap();
        rotate(&log, &folder.path().join("app.log.1"));
        fs::write(&log, numbered(200..500)).unwrap();
        let (topology, second) = reading(state.path(), input, true, false);
        if kept {
            stop_after(topology, &second, 400);
            assert!(second.sorted().into_iter().eq(100..500));
        } else {
            assert!(error(topology).contains("app.log has been replaced or shortened"));
        }
    }
}

fn copy_folder(from: &Path, to: &Path) {
    for (file, _) in files_under(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

#[test]
fn an_old_copy_of_the_state_cannot_double_the_output() {
    let [state, backup, output] = [(); 3].map(|()| tempdir().unwrap());
    let topology = |state: &Path, limit| {
        let (topology, gate) = (checkpointed(state), Gate::new(limit, 100));
        topology.spout("gate", gate.clone()).sink("out", Files::display(output.path(), "txt"));
        (topology, gate)
    };
    for limit in [10, 20] {
        let (topology, gate) = topology(state.path(), limit);
        stop_at(topology, &gate);
        if limit == 10 {
            copy_folder(state.path(), backup.path());
        }
    }
    assert!(error(topology(backup.path(), 30).0).contains("is newer than the checkpoint"));
}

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
    assert!(stored.len() > 1);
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
