//! At least once and at most once across workers, and what crosses an edge between them.

use std::collections::BTreeSet;

use koel_rig::{Signal, signal};

use super::super::examples::example;
use super::*;

#[test]
fn every_line_comes_at_least_once_whichever_runner_is_killed() {
    let cluster = cluster(3);
    append(&cluster, "lines", "");
    start(&cluster, &format!("fixture --name copy -- tracked-lines @lines @out {OFTEN}"));
    let (mut wanted, mut epoch) = (BTreeSet::new(), 0);
    for runner in 0..3 {
        let lines = Vec::from_iter((0..3000).map(|number| format!("{runner} {number}")));
        append(&cluster, "lines", &(lines.join("\n") + "\n"));
        wanted.extend(lines);
        let written = lines_in(&cluster.path("out"), "txt").len();
        wait_until(|| lines_in(&cluster.path("out"), "txt").len() > written);
        let view = cluster.until("copy", |it| it.state == State::Running && it.epoch > epoch);
        signal(pids(&view)[runner], Signal::KILL);
        epoch = view.epoch;
    }
    wait_until(|| BTreeSet::from_iter(lines_in(&cluster.path("out"), "txt")) == wanted);
}

/// What was written of a spout's numbers while the other runners were killed, and how many it emitted.
fn numbers_despite_kills(guarantee: &str) -> (Vec<u64>, u64) {
    let cluster = cluster(3);
    start(&cluster, &format!("fixture --name copy -- numbers {guarantee} @out @end {OFTEN}"));
    let mut view = cluster.until_working("copy", 0);
    let spout = fs::read_to_string(cluster.path("end.worker")).unwrap();
    for runner in 0..3 {
        if view.runners[runner].worker.to_string() != spout {
            signal(pids(&view)[runner], Signal::KILL);
            view = cluster.until_working("copy", view.epoch);
        }
    }
    append(&cluster, "end", "");
    cluster.until("copy", |view| view.state == State::Finished);
    let written = lines_in(&cluster.path("out"), "txt").into_iter().map(|it| it.parse().unwrap());
    (written.collect(), fs::read_to_string(cluster.path("end.count")).unwrap().parse().unwrap())
}

#[test]
fn a_spout_with_no_position_replays_what_was_lost_with_another_runner() {
    let (written, emitted) = numbers_despite_kills("at-least");
    assert!(BTreeSet::from_iter(written).into_iter().eq(0..emitted));
}

#[test]
fn no_tuple_comes_twice_under_at_most_once() {
    let (written, emitted) = numbers_despite_kills("at-most");
    let distinct = BTreeSet::from_iter(&written);
    assert_eq!((distinct.len(), distinct.last()), (written.len(), Some(&&(emitted - 1))));
}

#[test]
fn tuples_of_any_serde_form_cross_workers_unchanged() {
    let sorted = |text: String| BTreeSet::from_iter(text.lines().map(String::from));
    let local = sorted(koel_rig::output_of(example("fixture").arg("shapes")));
    assert!(
        local.len() == 40
            && sorted(start(&cluster(3), "fixture --name s --wait -- shapes")) == local
    );
}

#[test]
fn a_stalled_edge_holds_back_no_other_between_the_same_runners() {
    let cluster = cluster(2);
    start(&cluster, "fixture --name edges --parallelism 2 -- slow-edge --checkpoint-interval=1h");
    let emitted = |view: &TopologyView, name: &str| view.figures.emitted.get(name).copied();
    let view = cluster.until("edges", |view| emitted(view, "quick") > Some(1_000_000));
    assert!(emitted(&view, "flood") < Some(10_000), "{view:#?}");
}
