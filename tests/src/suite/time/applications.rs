//! Nexmark, rolling top words and drone cargo as real processes, against independent computations.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use koel::{Timestamp, Topology};
use koel_nexmark::{Query, reference};
use koel_rig::{Daemon, output_of};
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

use crate::suite::examples::{example, seen, with_input};
use crate::suite::{files_under, lines_in, wait_until};

pub fn sorted(text: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(text.lines().map(String::from));
    lines.sort();
    lines
}

pub fn nexmark_rows(query: Query, events: u64) -> Vec<String> {
    let rows = sorted(&reference::lines(query, events).join("\n"));
    assert!(!rows.is_empty());
    rows
}

#[test]
fn every_nexmark_query_gives_the_rows_of_the_reference() {
    for (query, threads) in Query::ALL.into_iter().zip([3, 1, 2].into_iter().cycle()) {
        let events = if (query as u8) < 2 { 20_000 } else { 230_000 };
        let flags = format!("--query {query} --events {events} --threads {threads}");
        let rows = sorted(&output_of(example("nexmark").args(flags.split(' '))));
        assert!(rows == nexmark_rows(query, events), "query {query}");
    }
}

#[test]
fn nexmark_is_exact_through_kills_with_timers_pending_and_rescales() {
    for (query, rate) in [
        (Query::SellerPrices, 100_000),
        (Query::CategoryPrices, 100_000),
        (Query::NewSellers, 10_000),
    ] {
        let (folder, events) = (tempdir().unwrap(), 250_000);
        let command = |flags: String| {
            let mut command = example("nexmark");
            let all =
                format!("--query {query} --events {events} --state state --output out {flags}");
            command.current_dir(folder.path()).args(all.split(' '));
            command
        };
        let manifest = || {
            let names = files_under(&folder.path().join("state/manifests")).into_iter();
            names
                .filter_map(|(path, _)| path.file_stem()?.to_str()?.parse().ok())
                .max()
                .unwrap_or(0_u64)
        };
        for threads in [2, 3, 1] {
            let flags = format!("--threads {threads} --checkpoint-interval 30ms --rate {rate}");
            let (before, mut child) = (manifest(), command(flags).spawn().unwrap());
            wait_until(|| manifest() >= before + 6 || child.try_wait().unwrap().is_some());
            child.kill().unwrap();
            child.wait().unwrap();
        }
        output_of(&mut command("--threads 4".into()));
        assert!(
            lines_in(&folder.path().join("out"), "tsv") == nexmark_rows(query, events),
            "query {query}"
        );
    }
}

#[test]
fn top_words_roll_in_order() {
    let lines = [(1, "b a b"), (0, "c a"), (4, "c"), (9, "d")];
    let text =
        lines.map(|(second, words)| format!("2027-01-02T10:00:0{second}Z {words}\n\n")).concat();
    let flags = "--timestamps --window 4s --every 2s --top 2";
    let (status, stdout, stderr) =
        seen(with_input(example("top-words").args(flags.split(' ')), text.as_bytes()));
    let rankings =
        [(2, "a 2\tb 2"), (4, "a 2\tb 2"), (6, "c 1"), (8, "c 1"), (10, "d 1"), (12, "d 1")];
    let expected = rankings.map(|(end, words)| format!("2027-01-02T10:00:{end:02}Z\t{words}\n"));
    assert_eq!((status, stdout, stderr), (0, expected.concat(), String::new()));
}

#[test]
fn top_words_are_printed_while_the_input_is_quiet() {
    let flags = "--window 100ms --every 100ms --lateness 0s";
    let mut child = example("top-words").args(flags.split(' ')).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"a b a\n").unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(line.ends_with("\ta 2\tb 1"), "{line}");
    assert!(child.wait().unwrap().success());
}

#[derive(Clone, Serialize, Deserialize)]
struct Report {
    time: Timestamp,
    drone: u32,
    depot: u32,
    flight: u32,
    phase: String,
    latitude: f64,
    longitude: f64,
    cargo_grams: u64,
}

pub const FLEET: &str = "telemetry --drones 30 --seconds 1500";

fn publish_fleet(topics: &Path) {
    output_of(example("drone-cargo").arg("--topics").arg(topics).args(FLEET.split(' ')));
}

/// What the subscribers must print for `FLEET`: the alerts, and the statistics of the periods that end.
/// This process then has the folder `topics` locked.
pub fn cargo_results(topics: &Path) -> [Vec<String>; 2] {
    publish_fleet(topics);
    let topology = Topology::new().topics(topics);
    let reports = topology.subscribe::<Report>("reports", "cargo.telemetry").collect("all");
    let run = topology.start().unwrap();
    let last: Timestamp = "2027-01-02T10:24:59Z".parse().unwrap();
    reports.wait_for(|reports| reports.last().is_some_and(|it| it.time == last));
    run.control().stop();
    run.wait().unwrap();
    let reports = reports.take();
    assert!(reports.is_sorted_by_key(|it| it.time) && reports.iter().all(|it| it.latitude > 50.0));
    assert_eq!(
        BTreeSet::from_iter(reports.iter().map(|it| (it.drone, it.time))).len(),
        reports.len()
    );

    let zone = |it: &Report| {
        let zones = [("airport", 52.31_f64, 4.77, 1200.0), ("heliport", 52.373, 4.893, 300.0)];
        zones.into_iter().find_map(|(name, north, east, metres)| {
            let degrees =
                (it.latitude - north).hypot((it.longitude - east) * north.to_radians().cos());
            (degrees * 111_195.0 < metres).then_some(name)
        })
    };
    let (mut alerts, mut periods) = (Vec::new(), BTreeMap::<_, [u64; 4]>::new());
    for drone in 0..30 {
        let own = Vec::from_iter(reports.iter().filter(|it| it.drone == drone));
        for (at, report) in own.iter().enumerate() {
            let mut alert =
                |time, what: &str| alerts.push(format!("{time}\tdrone {drone}\t{what}"));
            let (lost, next) =
                (report.time + super::seconds(30), own.get(at + 1).map(|it| it.time));
            if next.unwrap_or(last) > lost {
                alert(lost, "contact lost");
                next.inspect(|&time| alert(time, "contact regained"));
            }
            if let Some(name) = zone(report).filter(|&it| at == 0 || zone(own[at - 1]) != Some(it))
            {
                alert(report.time, &format!("entered the {name}"));
            }
            if report.phase == "take-off" {
                let delivery =
                    own.iter().find(|it| it.flight == report.flight && it.phase == "delivery");
                let took = delivery.map_or(240, |it| it.time.as_secs() - report.time.as_secs());
                let start = (report.time.as_secs() + took) / 600 * 600;
                let add = delivery.map_or([0, 1, 0, 0], |it| [1, 0, it.cargo_grams, took as u64]);
                let totals = periods.entry((start, report.depot)).or_default();
                *totals = std::array::from_fn(|at| totals[at] + add[at]);
            }
        }
    }
    let ended = periods.into_iter().filter(|((start, _), _)| start + 600 <= last.as_secs());
    let rows = ended.map(|((start, depot), [delivered, unconfirmed, grams, seconds])| {
        let (start, kilograms) = (Timestamp::from_secs(start), grams as f64 / 1000.0);
        format!("{start},{depot},{delivered},{unconfirmed},{kilograms:?},{}", seconds / delivered)
    });
    let header = "period_start,depot,delivered,unconfirmed,kilograms,mean_seconds".to_owned();
    for kind in ["lost", "regained", "entered"] {
        assert!(alerts.iter().any(|alert| alert.contains(kind)), "no drone has {kind}");
    }
    [alerts, rows.chain([header]).collect()].map(|lines| sorted(&lines.join("\n")))
}

#[test]
fn the_cargo_subscribers_print_what_the_published_reports_imply() {
    let folder = tempdir().unwrap();
    let topics = folder.path().join("topics");
    publish_fleet(&topics);
    let results = cargo_results(&folder.path().join("again"));
    for (name, expected) in ["alerts", "statistics"].into_iter().zip(results) {
        let (mut command, output) = (example("drone-cargo"), folder.path().join(name));
        command.arg("--topics").arg(&topics).arg(name).stdout(File::create(&output).unwrap());
        let _running = Daemon::start(command, folder.path().join("log"));
        let printed = || sorted(&std::fs::read_to_string(&output).unwrap());
        wait_until(|| printed().len() >= expected.len());
        assert_eq!(printed(), expected);
    }
}
