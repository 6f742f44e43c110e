//! Faults of the network, between hosts that are network namespaces.

use super::*;

fn cluster_on(hosts: &[Host]) -> Cluster {
    let mut cluster = master_on(&hosts[0], &[]);
    hosts[1..].iter().for_each(|host| cluster.join(host, &[]));
    cluster
}

#[test]
#[ignore = "takes root, iproute2 and nftables"]
fn word_count_is_exact_after_a_partition_and_under_packet_loss() {
    let hosts = Host::network(4);
    count_despite(&mut cluster_on(&hosts), |cluster, view| {
        let apart = worker_of(&view, 0) + 1;
        for (at, host) in hosts.iter().enumerate() {
            let from = if at == apart { "0.0.0.0/0" } else { &hosts[apart].ip };
            host.drop_packets(&format!("ip saddr {from}"));
        }
        let without = cluster.until_working("count", view.epoch);
        assert_eq!(without.runners.len(), 2);
        assert!(hosts.iter().map(Host::heal).sum::<u64>() > 0);
        wait_until(|| cluster.is_up(&format!("w{}", apart - 1)));
        hosts.iter().for_each(|host| host.drop_packets("numgen random mod 100 < 5"));
        cluster.until_working("count", view.epoch);
    });
    assert!(hosts.iter().all(|host| host.heal() > 0));
}

#[test]
#[ignore = "takes root, iproute2 and nftables"]
fn a_cut_between_two_workers_is_named_and_waited_out() {
    let hosts = Host::network(4);
    count_despite(&mut cluster_on(&hosts), |cluster, view| {
        hosts[1].drop_packets(&format!("ip saddr {}", hosts[2].ip));
        let cut = cluster.until("count", |view| view.reason.is_some());
        assert_has(cut.reason.unwrap(), "to worker `w");
        hosts[1].heal();
        assert_eq!(pids(&cluster.until_working("count", 0)), pids(&view));
    });
}

#[test]
#[ignore = "takes root, iproute2 and nftables"]
fn a_master_that_was_cut_off_blames_no_worker() {
    let hosts = Host::network(4);
    let cluster = cluster_on(&hosts);
    let squares = Squares::start(&cluster, "squares");
    let before = cluster.until_working("squares", 0);
    hosts[0].drop_packets("ip protocol udp");
    wait_until(|| cluster.workers.iter().all(|worker| worker.log().contains("out of touch")));
    hosts[0].heal();
    let after = cluster.until_working("squares", 0);
    assert_eq!((after.epoch, pids(&after)), (before.epoch, pids(&before)));
    squares.finish(&cluster);
}
