//! Event time across workers: watermarks on links, and timers and windows that move.

use koel_nexmark::Query;
use koel_rig::{Signal, signal};

use super::moves::{assert_never_restarted, shuffle};
use super::*;
use crate::suite::time::applications::{FLEET, cargo_results, nexmark_rows, sorted};

#[test]
fn timers_and_windows_stay_exact_through_moves_rescales_and_a_killed_runner() {
    let (cluster, events) = (cluster(2), 900_000);
    let flags = format!("--query 4 --events {events} --output {}", path(&cluster, "out"));
    start(
        &cluster,
        &format!("nexmark --name auctions -- {flags} --threads 1 --rate 10000 {OFTEN}"),
    );
    let rows = || lines_in(&cluster.path("out"), "tsv");
    let wait_for_more = || {
        let before = rows().len();
        wait_until(|| rows().len() > before);
    };
    cluster.until_working("auctions", 0);
    shuffle(&cluster, "auctions", "", 10);
    for scale in ["close=5", "average=1"] {
        cluster.tell(&["rebalance", "auctions", "--parallelism", scale]);
    }
    let refused =
        refusal(&mut cluster.koel(&["rebalance", "auctions", "--parallelism", "clock=7"]));
    assert_has(refused, "must see each partition of one spout in order");
    wait_for_more();
    assert_never_restarted(&cluster, "auctions");
    signal(pids(&cluster.status("auctions"))[0], Signal::KILL);

    let binary = binary("nexmark");
    cluster.tell(&Vec::from_iter(
        ["update", "auctions", &binary, "--"].into_iter().chain(flags.split(' ')),
    ));
    cluster.until("auctions", |view| view.state == State::Finished);
    assert!(rows() == nexmark_rows(Query::CategoryPrices, events));
}

#[test]
fn drone_cargo_runs_as_three_topologies_while_they_move() {
    let (cluster, subscribers) = (cluster(2), ["alerts", "statistics"]);
    for name in subscribers {
        start(&cluster, &format!("drone-cargo --name {name} -- --threads 1 {OFTEN} {name}"));
    }
    start(
        &cluster,
        &format!("drone-cargo --name fleet -- --threads 1 {OFTEN} {FLEET} --speed 300"),
    );
    for (name, expected) in subscribers.into_iter().zip(cargo_results(&cluster.path("topics"))) {
        shuffle(&cluster, name, "", 3);
        let printed = || sorted(&cluster.tell(&["logs", name, "--stdout"]));
        wait_until(|| printed().len() >= expected.len());
        assert_eq!(printed(), expected);
    }
}
