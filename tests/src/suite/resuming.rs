//! What a resume does when the program, its input or the stored files have changed.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use koel::test::Collected;
use koel::{Data, Files, Guarantee, Lines, Next, Result, Topology, Value};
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
fn a_file_that_was_not_begun_is_missed_too() {
    for (shortened, message) in [(true, "b has been shortened"), (false, "b has been removed")] {
        let (input, state) = (tempdir().unwrap(), tempdir().unwrap());
        fs::write(input.path().join("a"), numbered(0..90_000)).unwrap();
        let last = input.path().join("b");
        fs::write(&last, "1\n2\n").unwrap();
        let (topology, first) = reading(state.path(), input.path(), false, true);
        stop_after(topology, &first, 10);
        if shortened { fs::write(last, "1\n") } else { fs::remove_file(last) }.unwrap();
        let error = error(reading(state.path(), input.path(), false, false).0);
        assert!(error.contains(message) && !error.contains("--drop-state"), "{error}");
    }
}

#[test]
fn a_followed_file_that_was_rotated_twice_loses_no_line() {
    for (read, by_copying) in [(0, false), (0, true), (10, false), (10, true)] {
        let (folder, state) = (tempdir().unwrap(), tempdir().unwrap());
        let name = |ending: &str| folder.path().join(format!("app.log{ending}"));
        fs::write(name(".3"), "999\n").unwrap();
        fs::write(name(""), numbered(0..read)).unwrap();
        let (topology, first) = reading(state.path(), &name(""), true, false);
        stop_after(topology, &first, read as usize);
        let stopped = Instant::now();
        // File times are as coarse as the system's tick.
        wait_until(|| stopped.elapsed() > Duration::from_millis(20));
        for (lines, ending) in [(0..20, ".2"), (20..30, ".1")] {
            fs::write(name(""), numbered(lines)).unwrap();
            let rotate =
                if by_copying { |from, to| fs::copy(from, to).map(drop) } else { fs::rename };
            rotate(name(""), name(ending)).unwrap();
        }
        fs::write(name(""), numbered(30..40)).unwrap();
        let (topology, second) = reading(state.path(), &name(""), true, false);
        stop_after(topology, &second, 40 - read as usize);
        assert_eq!(second.take(), Vec::from_iter(read..40));
    }
}

#[test]
fn output_inside_an_input_folder_and_foreign_output_are_refused() {
    let [input, state, other] = [(); 3].map(|()| tempdir().unwrap());
    let topology = |output: &Path| {
        let topology = checkpointed(state.path());
        topology
            .spout("lines", Lines::new([input.path()]))
            .sink("out", Files::display(output, "txt"));
        topology
    };
    assert!(error(topology(&input.path().join("out"))).contains("is inside the input folder"));
    run(topology(&input.path().join(".out")));
    fs::write(other.path().join("old.txt"), "").unwrap();
    assert!(error(topology(other.path())).contains("the output folder already holds"));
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
        error(reading(&state, input.path(), false, false).0)
            .contains("/a is new or has grown since")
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

pub fn copy_folder(from: &Path, to: &Path) {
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
