//! The file sink shows only finished files, and never mixes two runs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use koel::{Files, Next, Topology, ensure};
use tempfile::tempdir;

use super::{error, lines_in, outcome, run, wait_until};

/// The names in `folder`, and the sorted lines of those that end in `.txt`.
fn contents(folder: &Path) -> (Vec<String>, Vec<String>) {
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    (names, lines_in(folder, "txt"))
}

#[test]
fn each_executor_writes_a_file_and_a_second_run_is_refused() {
    let folder = tempdir().unwrap();
    let out = folder.path().join("new/out");
    let topology = || {
        let topology = Topology::new().threads(2);
        topology
            .parallel_iter("numbers", |context| [context.index()])
            .sink("out", Files::display(&out, "txt"));
        topology
    };
    run(topology());
    let first = contents(&out);
    assert_eq!(first.0, ["out-000-00000000.txt", "out-001-00000000.txt"]);
    assert_eq!(first.1, ["0", "1"]);
    assert!(error(topology()).contains("the output folder already holds"));
    assert_eq!(contents(&out), first);
}

#[test]
fn a_failure_in_any_executor_leaves_no_file() {
    let folder = tempdir().unwrap();
    let topology = Topology::new().threads(2);
    let numbers = topology.parallel_iter("numbers", |context| 0..[10, 200_000][context.index()]);
    let checked = numbers.try_map("check", |&number| {
        ensure!(number < 199_999, "too large");
        Ok(number)
    });
    checked.sink("out", Files::display(folder.path(), "txt"));
    assert_eq!(error(topology), "`check` failed on 199999: too large");
    assert_eq!(contents(folder.path()).0, [""; 0]);
}

#[test]
fn an_empty_result_is_an_empty_file() {
    let folder = tempdir().unwrap();
    let topology = Topology::new().threads(2);
    topology.iter("nothing", 0..0).shuffle().sink("out", Files::display(folder.path(), "txt"));
    run(topology);
    assert_eq!(contents(folder.path()), (vec!["out-000-00000000.txt".to_owned()], vec![]));
}

#[test]
fn rolled_files_appear_while_the_run_goes_on_and_a_stop_keeps_the_rest() {
    let folder = tempdir().unwrap();
    let topology = Topology::new().threads(1);
    let ones = topology.spout_fn("ones", |out| {
        out.emit("1");
        Ok(Next::Wait(Duration::from_millis(1)))
    });
    ones.sink("out", Files::display(folder.path(), "txt").roll_every(Duration::from_millis(10)));
    let run = topology.start().unwrap();
    wait_until(|| contents(folder.path()).0.len() > 3);
    run.control().stop();
    let report = outcome(run).unwrap();
    assert_eq!(contents(folder.path()).1.len() as u64, report.emitted["ones"]);
}

#[test]
fn two_sinks_can_share_a_folder() {
    let folder = tempdir().unwrap();
    let topology = Topology::new().threads(1);
    let numbers = topology.iter("numbers", [7]);
    numbers.sink("a", Files::display(folder.path(), "txt"));
    numbers.sink("b", Files::display(folder.path(), "txt"));
    run(topology);
    assert_eq!(contents(folder.path()).1, ["7", "7"]);
}
