//! Host names, IPv6, advertised addresses and ranges of ports.

use std::net::UdpSocket;

use koel_protocol::WorkerView;

use super::*;

fn counts_words(cluster: &Cluster) {
    let text = text(2000);
    append(cluster, "text", &text);
    assert!(start(cluster, "wordcount --name count --wait -- @text") == ranking(&text));
    let log = cluster.tell(&["logs", "count"]);
    assert_eq!(log.matches("started the runner").count(), cluster.workers.len(), "{log}");
}

fn addresses(cluster: &Cluster) -> Vec<String> {
    cluster.ask::<Vec<WorkerView>>(&["workers"]).into_iter().map(|it| it.address).collect()
}

#[test]
fn a_worker_calls_a_host_name_and_advertises_another_address_than_it_binds() {
    let mut cluster = cluster(1);
    let master = cluster.address.replace("127.0.0.1", "localhost");
    let flags = ["--master", &master, "--listen=0.0.0.0", "--advertise=localhost"];
    cluster.join(&Host::loopback(), &flags);
    assert!(addresses(&cluster)[1].starts_with("localhost:"));
    counts_words(&cluster);
}

#[test]
#[ignore = "takes root and iproute2"]
fn a_cluster_works_over_ipv6() {
    let mut host = Host::network(1).remove(0);
    host.ip = "[::1]".into();
    let mut cluster = master_on(&host, &[]);
    (0..2).for_each(|_| cluster.join(&host, &[]));
    assert!(addresses(&cluster).iter().all(|address| address.starts_with("[::1]:")));
    counts_words(&cluster);
}

#[test]
#[ignore = "takes root, iproute2 and nftables"]
fn a_firewall_need_only_open_the_masters_port_and_the_workers_range() {
    let hosts = Host::network(3);
    let mut cluster = master_on(&hosts[0], &[]);
    for host in &hosts[1..] {
        host.drop_packets("udp dport != 7500-7502");
        cluster.join(host, &["--ports=7500-7502"]);
    }
    counts_words(&cluster);
    assert_eq!(hosts[1].heal() + hosts[2].heal(), 0);
}

#[test]
fn an_address_in_use_is_named() {
    let (cluster, taken) = (cluster(0), UdpSocket::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let mut worker = cluster.launch("w", &Host::loopback(), &["--listen", &address]);
    assert!(!worker.exit().success());
    assert_has(worker.log(), &format!("cannot listen on {address}"));
}
