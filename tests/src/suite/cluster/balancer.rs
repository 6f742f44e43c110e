//! The balancer as users meet it: `koel plan`, the workloads, and a cluster that adapts by itself.

use serde_json::Value;

use super::*;

fn workloads() -> String {
    programs().join("workloads").display().to_string()
}

#[test]
fn each_workload_does_all_its_tasks() {
    let folder = tempfile::tempdir().unwrap();
    for (kind, tuples) in
        [("cpu", 30), ("memory", 30), ("disk", 30), ("network", 30), ("words", 300)]
    {
        let mut command = Command::new(workloads());
        let rows =
            koel_rig::output_of(command.args([kind, "--tasks=30"]).current_dir(folder.path()));
        let done = rows.lines().map(|row| row.split('\t').nth(1).unwrap().parse::<u64>().unwrap());
        assert_eq!(done.sum::<u64>(), tuples);
    }
}

#[test]
fn a_cluster_takes_a_new_worker_into_use_says_why_and_can_be_planned_offline() {
    let mut cluster = Cluster::start(&programs(), Host::loopback(), &[]);
    cluster.join(&Host::loopback(), &["--cores=0.01"]);
    cluster.tell(&[
        "submit",
        &workloads(),
        "--name=words",
        "--",
        "words",
        "--tasks=9000000000",
        "--rate=5000",
    ]);
    cluster.until("words", |view| {
        view.balance.findings.iter().any(|it| it == "cpu on worker `w0` is short")
    });
    cluster.join(&Host::loopback(), &[]);
    let view =
        cluster.until("words", |view| view.moves.iter().any(|it| it.observed_gain.is_some()));
    assert!(view.moves[0].changes.iter().all(|change| change.ends_with("w0 -> w1")), "{view:#?}");
    let status = cluster.tell(&["status", "words"]);
    ["cuckoo", "weights", "PREDICTED", "cpu on worker `w0` was wanted at"]
        .iter()
        .for_each(|it| assert_has(&status, it));

    fs::write(cluster.path("live.json"), cluster.tell(&["plan", "--scenario"])).unwrap();
    let peak = |method: &str| {
        let plan: Value = cluster.ask(&["plan", "live.json", "--balancer", method]);
        assert_eq!(plan["placement"].as_object().unwrap().len(), view.executors);
        plan["peak"].as_f64().unwrap()
    };
    assert!(peak("cuckoo") < peak("round-robin"));
    assert_has(cluster.tell(&["plan"]), "words/count+time#0");
    append(
        &cluster,
        "bad.json",
        r#"{"link_cpu": 0, "workers": [], "executors": [], "traffic": []}"#,
    );
    let message = refusal(cluster.koel(&["plan", "bad.json"]).env_remove("KOEL_PROFILE"));
    assert_has(message, "bad.json: workers: there must be at least one");
}

#[test]
fn key_groups_are_evened_out_around_a_hot_key_and_no_tuple_is_lost() {
    let mut cluster = Cluster::start(&programs(), Host::loopback(), &[]);
    cluster.join(&Host::loopback(), &["--cores=0.01"]);
    let line = "--name=words --parallelism=9 -- words --tasks=60000 --rate=4000 --hot=13";
    koel_rig::output_of(cluster.koel(&["submit", &workloads()]).args(line.split(' ')));
    cluster.until("words", |view| {
        view.moves.iter().any(|it| it.changes == ["count divides its key groups anew"])
    });
    cluster.until("words", |view| view.state == State::Finished);
    let rows = cluster.tell(&["logs", "words", "--stdout"]);
    assert_eq!(
        rows.lines()
            .map(|row| row.split('\t').nth(1).unwrap().parse::<u64>().unwrap())
            .sum::<u64>(),
        600_000
    );
}
