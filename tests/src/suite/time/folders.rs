//! Several files in one executor.

use std::fs;
use std::path::Path;

use koel::{Records, Stream, Topology};
use tempfile::tempdir;

use super::{Event, seconds, tens};
use crate::suite::records::gzip;
use crate::suite::{checkpointed, run, stop_after};

/// Writes CSV, JSON or gzip, by its number.
fn write(folder: &Path, number: i64, times: impl Iterator<Item = i64>) {
    let row = |time| match number % 3 {
        0 => format!("{{\"second\":{time},\"key\":0,\"id\":0}}\n"),
        _ => format!("{time},0,0\n"),
    };
    let header = if number % 3 == 0 { "" } else { "second,key,id\n" };
    let text = header.to_owned() + &String::from_iter(times.map(row));
    let bytes = if number % 3 == 2 { gzip(text) } else { text.into() };
    fs::write(folder.join(format!("{number:03}")), bytes).unwrap();
}

fn read(topology: &Topology, folder: &Path) -> Stream<Event> {
    topology.spout("rows", Records::<Event>::new([folder])).event_time("clock", seconds(0))
}

#[test]
fn files_of_the_same_hours_are_read_side_by_side() {
    let (folder, topology) = (tempdir().unwrap(), Topology::new().threads(1));
    (0..4).for_each(|number| write(folder.path(), number, 0..100_000));
    let events = read(&topology, folder.path());
    let (order, counts) =
        (events.map("time", |it| it.second).collect("order"), tens(&events).collect("counts"));
    run(topology);
    assert_eq!(counts.take(), Vec::from_iter((0..10_000).map(|ten| (10 * ten, 40))));
    assert!(order.take()[..100_000].iter().all(|&time| time < 60_000));
}

#[test]
fn more_files_than_stay_open_are_read_once_through_stops() {
    let (folder, state) = (tempdir().unwrap(), tempdir().unwrap());
    for number in 0..300 {
        let start = (300 - number) / 2 * 300;
        write(folder.path(), number, start..start + 300);
    }
    let mut all = Vec::new();
    for threads in [1, 4, 2] {
        let topology = checkpointed(state.path()).threads(threads);
        let counts = tens(&read(&topology, folder.path())).collect("counts");
        match threads {
            2 => _ = run(topology),
            _ => stop_after(topology, &counts, 100),
        }
        all.extend(counts.take());
    }
    all.sort();
    let count = |ten| if (30..4500).contains(&ten) { 20 } else { 10 };
    assert_eq!(all, Vec::from_iter((0..4530).map(|ten| (10 * ten, count(ten)))));
}
