//! What a client is told when its request cannot work.

use super::*;

#[test]
fn a_file_that_is_no_topology_for_these_workers_is_refused() {
    let cluster = cluster(1);
    let mut foreign = fs::read(binary("wordcount")).unwrap();
    // The machine, in the ELF header: IBM's S/390.
    foreign[18..20].copy_from_slice(&[22, 0]);
    fs::write(cluster.path("foreign"), foreign).unwrap();
    append(&cluster, "script", "#!/bin/sh\n");
    let koel = programs().join("koel").display().to_string();
    for (file, cause) in [
        ("script", "script is not a Koel topology: it is not a compiled program"),
        (&koel, "is not a Koel topology: it does not call `Topology::run`"),
        ("foreign", "`foreign` is built for another platform: it is for s390x"),
        ("missing", "cannot read missing"),
        ("master", "master is not a file"),
    ] {
        assert_has(refusal(&mut cluster.koel(&["submit", file, "--name", "t"])), cause);
    }
    assert!(cluster.ask::<Vec<TopologyView>>(&["list"]).is_empty());
}

#[test]
fn a_name_that_is_taken_unknown_or_a_path_is_refused() {
    let cluster = cluster(1);
    start(&cluster, "fixture --name taken -- witness @seen");
    assert_has(refusal(&mut submit(&cluster, "primes --name taken")), "`taken` is already taken");
    assert_has(refusal(&mut submit(&cluster, "primes --name ../x")), "invalid value '../x'");
    for command in ["status", "kill", "remove", "activate", "deactivate", "logs"] {
        assert_has(refusal(&mut cluster.koel(&[command, "other"])), "no topology named `other`");
    }
}

#[test]
fn paths_that_the_workers_do_not_share_are_refused() {
    let cluster = cluster(2);
    append(&cluster, "text", "a b a\n");
    append(&cluster, "w0/differs", "a\n");
    append(&cluster, "w1/differs", "b\n");
    append(&cluster, "w0/only-here", "a\n");
    // Each runner has a working folder of its own, as each machine has a disk.
    for (arguments, cause) in [
        ("text", "text"),
        ("-", "standard input"),
        ("@text --output out", "share"),
        ("@text --output /proc/self/cwd/out", "share"),
        ("/proc/self/cwd/../../../differs", "has other contents"),
        ("/proc/self/cwd/../../../only-here", "only-here"),
    ] {
        let line = format!("wordcount --name count --wait -- {arguments}");
        assert_has(refusal(&mut submit(&cluster, &line)), cause);
    }
    assert_eq!(start(&cluster, "wordcount --name count --wait -- @text"), "a\t2\nb\t1\n");
}

#[test]
fn runners_that_build_different_graphs_do_not_start() {
    assert_has(refusal(&mut submit(&cluster(2), "fixture --name t -- fickle")), "another graph");
}

#[test]
fn a_cluster_with_no_worker_or_no_master_says_so() {
    let mut cluster = cluster(0);
    assert_has(refusal(&mut submit(&cluster, "primes --name t")), "no worker is up");
    cluster.master.kill();
    let unreachable = format!("cannot reach the master at {}", cluster.address);
    assert_has(refusal(&mut cluster.koel(&["list"])), &unreachable);
    assert_has(refusal(cluster.koel(&["list"]).env_remove("KOEL_PROFILE")), "`--profile FILE`");
}
