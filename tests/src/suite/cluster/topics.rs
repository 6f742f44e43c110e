//! Durable topics between topologies.

use koel_mesh::MeshView;
use koel_rig::wait_for;

use super::mesh::{numbered, publish, settled};
use super::*;

/// `drones` and `alerts`, as two topologies.
struct Flight;

impl Flight {
    const POSITIONS: u64 = 200_000;

    fn start(cluster: &Cluster) -> Self {
        start(cluster, &format!("alerts --name alerts -- --threads 1 {OFTEN}"));
        start(
            cluster,
            &format!(
                "drones --name drones -- --threads 1 --positions {} --pause 2 {OFTEN}",
                Self::POSITIONS
            ),
        );
        Self
    }

    fn alerts(&self, cluster: &Cluster) -> String {
        cluster.tell(&["logs", "alerts", "--stdout"])
    }

    #[track_caller]
    fn wait_for_more(&self, cluster: &Cluster) {
        for _ in 0..2 {
            let before = self.alerts(cluster).len();
            wait_until(|| self.alerts(cluster).len() > before);
        }
    }

    /// Gathers a topology on one worker.
    fn put(&self, cluster: &Cluster, topology: &str, worker: &str) {
        let view = cluster.until_working(topology, 0);
        let elsewhere = view.runners.iter().filter(|it| it.worker.to_string() != worker);
        let moves = Vec::from_iter(
            elsewhere.flat_map(|it| &it.executors).map(|it| format!("--move={it}={worker}")),
        );
        if !moves.is_empty() {
            cluster.tell(&Vec::from_iter(
                ["rebalance", topology].into_iter().chain(moves.iter().map(String::as_str)),
            ));
        }
    }

    /// Lets it finish at full speed, and checks that each alert was printed once, in order.
    #[track_caller]
    fn finish(self, cluster: &Cluster) {
        cluster.tell(&[
            "update",
            "drones",
            &binary("drones"),
            "--",
            "--threads=1",
            "--pause=0",
            &format!("--positions={}", Self::POSITIONS),
        ]);
        let high =
            (0..Self::POSITIONS).map(|number| (number, number * 37 % 125)).filter(|it| it.1 > 120);
        let expected = String::from_iter(
            high.map(|(number, at)| format!("{number}\tdrone-{} is at {at} m\n", number % 8)),
        );
        wait_until(|| self.alerts(cluster).len() >= expected.len());
        cluster.tell(&["kill", "alerts"]);
        assert!(self.alerts(cluster) == expected);
    }
}

/// Three zones, each a chain of a super node, a middle broker and a leaf. Only leaves take executors.
fn nine_brokers(master: &Host, hosts: [&Host; 3]) -> Cluster {
    let mut cluster = master_on(master, &["--mesh-fan-out=1", "--mesh-k=2"]);
    for number in 0..9 {
        let zone = format!("--zone=z{}", number / 3);
        cluster.join(
            hosts[number / 3],
            &[&zone, "--broker-only"][..if number % 3 == 2 { 1 } else { 2 }],
        );
        settled(&cluster, number + 1);
    }
    cluster
}

/// Waits until more events have come down the mesh to this worker, and not out of the store.
fn wait_for_the_mesh(cluster: &Cluster, worker: &str) {
    let delivered = || {
        let brokers = cluster.ask::<MeshView>(&["mesh"]).brokers;
        brokers
            .iter()
            .find(|it| it.name.to_string() == worker)
            .map_or(0, |it| it.counters.delivered)
    };
    let before = delivered();
    wait_until(|| delivered() > before);
}

#[test]
fn a_durable_stream_is_exact_when_brokers_the_publisher_the_subscriber_and_the_master_are_killed() {
    let here = Host::loopback();
    let mut cluster = nine_brokers(&here, [&here; 3]);
    let flight = Flight::start(&cluster);
    flight.put(&cluster, "drones", "w2");
    flight.put(&cluster, "alerts", "w8");
    wait_for_the_mesh(&cluster, "w8");
    for (victim, left) in [(0, 8), (7, 7)] {
        cluster.workers[victim].kill();
        settled(&cluster, left);
        wait_for_the_mesh(&cluster, "w8");
    }
    for topology in ["drones", "alerts", "drones", "alerts"] {
        let view = cluster.until_working(topology, 0);
        koel_rig::signal(pids(&view)[0], koel_rig::Signal::KILL);
        cluster.until_working(topology, view.epoch);
    }
    cluster.master.restart();
    flight.wait_for_more(&cluster);
    for victim in [2, 8] {
        cluster.workers[victim].kill();
    }
    wait_for_the_mesh(&cluster, "w5");
    flight.finish(&cluster);
}

#[test]
#[ignore = "takes root, iproute2 and nftables"]
fn a_durable_stream_is_exact_when_a_zone_is_cut_off_and_rejoined() {
    let hosts = Host::network(4);
    let cluster = nine_brokers(&hosts[0], [&hosts[1], &hosts[2], &hosts[3]]);
    let flight = Flight::start(&cluster);
    for zone in [3, 1] {
        flight.put(&cluster, "drones", "w2");
        flight.put(&cluster, "alerts", "w8");
        wait_for_the_mesh(&cluster, "w8");
        for (at, host) in hosts.iter().enumerate() {
            host.drop_packets(&format!(
                "ip saddr {}",
                if at == zone { "0.0.0.0/0" } else { &hosts[zone].ip }
            ));
        }
        settled(&cluster, 6);
        flight.wait_for_more(&cluster);
        assert!(hosts.iter().map(Host::heal).sum::<u64>() > 0);
        settled(&cluster, 9);
    }
    flight.finish(&cluster);
}

#[test]
fn a_paused_subscriber_stalls_nobody_and_is_told_when_it_has_fallen_out_of_retention() {
    let cluster = cluster_with(1, &["--retention-size=8MiB"], &[]);
    start(&cluster, &format!("alerts --name alerts -- {OFTEN}"));
    let position = |number: u64| {
        format!("{{\"number\":{number},\"drone\":\"{:d>900}\",\"altitude\":121}}\n", "")
    };
    // A durable subscriber has asked for the topic, so no flag is needed.
    publish(&cluster, &["drones.x"], position(0));
    wait_until(|| cluster.tell(&["logs", "alerts", "--stdout"]).starts_with("0\t"));
    cluster.tell(&["deactivate", "alerts"]);
    publish(&cluster, &["drones.x"], String::from_iter((1..60_000).map(position)));
    cluster.tell(&["activate", "alerts"]);
    let reason =
        wait_for(|| Some(cluster.status("alerts")).filter(|it| it.state == State::Failed)?.reason);
    assert_has(reason, "events of `drones.x` left retention before they were read");

    publish(&cluster, &["n", "--durable"], numbered(0..200_000));
    let first = cluster.tell(&["sub", "n", "--from=earliest", "--count=1"]);
    assert!(first != numbered(0..1) && numbered(100_000..200_000).contains(&first), "{first}");
}
