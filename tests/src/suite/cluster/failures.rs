//! Processes of a cluster that are killed or frozen.

use koel_rig::{Signal, is_alive, signal};

use super::*;

#[test]
fn word_count_is_exact_after_each_runner_is_killed() {
    count_despite(&mut cluster(3), |cluster, mut view| {
        for runner in [0, 2, 1] {
            let before = pids(&view);
            signal(before[runner], Signal::KILL);
            view = cluster.until_working("count", view.epoch);
            let kept = before.iter().zip(pids(&view)).map(|(old, new)| *old == new);
            assert!(kept.eq((0..3).map(|other| other != runner)));
        }
    });
}

#[test]
fn word_count_is_exact_after_workers_are_killed_and_their_disks_wiped() {
    count_despite(&mut cluster(3), |cluster, view| {
        // One comes straight back, and the one that coordinates stays away.
        let (back, away) = (worker_of(&view, 1), worker_of(&view, 0));
        cluster.workers[back].kill();
        fs::remove_dir_all(cluster.path(&format!("w{back}"))).unwrap();
        cluster.workers[back].restart();
        let view = cluster.until_working("count", view.epoch);
        wait_until(|| cluster.is_up(&format!("w{back}")));

        cluster.workers[away].kill();
        fs::remove_dir_all(cluster.path(&format!("w{away}"))).unwrap();
        let later = cluster.until_working("count", view.epoch);
        assert!(later.workers.iter().all(|name| name.to_string() != format!("w{away}")));
        assert_eq!(later.executors, view.executors);
    });
}

#[test]
fn word_count_is_exact_after_every_process_is_killed_at_once() {
    count_despite(&mut cluster(3), |cluster, view| {
        cluster.master.kill();
        cluster.workers.iter_mut().for_each(Daemon::restart);
        cluster.master.restart();
        cluster.until_working("count", view.epoch);
    });
}

#[test]
fn a_waiting_client_gets_the_exact_result_through_a_kill_of_the_master() {
    let (mut cluster, text) = (cluster(3), text(20_000));
    append(&cluster, "text", &text);
    let line = format!("wordcount --name count --wait -- @text --rate 5000 {OFTEN}");
    let mut client = in_background(&cluster, "printed", submit(&cluster, &line));
    wait_until(|| cluster.tell(&["list"]).contains("count"));
    cluster.until_working("count", 0);
    cluster.master.restart();
    assert!(client.exit().success());
    assert!(fs::read_to_string(cluster.path("printed")).unwrap() == ranking(&text));
}

#[test]
fn tuples_flow_while_the_master_is_down_and_its_return_moves_nothing() {
    let mut cluster = cluster(3);
    start(&cluster, &format!("fixture --name flow -- witness @seen {OFTEN}"));
    let squares = Squares::start(&cluster, "squares");
    let before = cluster.until_working("flow", 0);
    cluster.master.kill();
    // Longer than anyone waits for the master, at a thousand tuples a second or fewer.
    let seen = |cluster: &Cluster| fs::metadata(cluster.path("seen")).unwrap().len();
    let at_the_kill = seen(&cluster);
    wait_until(|| seen(&cluster) > at_the_kill + 4000);
    cluster.master.restart();
    let after = cluster.until_working("flow", 0);
    assert_eq!((after.epoch, pids(&after)), (before.epoch, pids(&before)));
    let executors = |view: TopologyView| view.runners.into_iter().map(|runner| runner.executors);
    assert!(after.figures.setbacks.is_empty() && executors(after).eq(executors(before)));
    squares.wait_for_more(&cluster);
    squares.finish(&cluster);
}

#[test]
fn a_worker_that_was_frozen_past_its_timeout_commits_nothing_stale() {
    for runner in [0, 1] {
        let cluster = cluster(3);
        let squares = Squares::start(&cluster, "squares");
        let view = cluster.until_working("squares", 0);
        let (worker, stale) = (&cluster.workers[worker_of(&view, runner)], pids(&view)[runner]);
        [worker.pid(), stale].into_iter().for_each(|pid| signal(pid, Signal::STOP));
        cluster.until_working("squares", view.epoch);
        // The runner wakes first, so that no worker tells it that it has been replaced.
        signal(stale, Signal::CONT);
        squares.wait_for_more(&cluster);
        squares.wait_for_more(&cluster);
        signal(worker.pid(), Signal::CONT);
        wait_until(|| !is_alive(stale) && cluster.is_up(&view.runners[runner].worker.to_string()));
        squares.finish(&cluster);
    }
}

#[test]
fn a_worker_that_is_only_busy_is_not_declared_dead() {
    let cluster = cluster(2);
    start(&cluster, "fixture --name busy --wait -- busy");
    let view = cluster.status("busy");
    assert!(view.epoch == 1 && view.figures.setbacks.is_empty(), "{view:#?}");
}

#[test]
fn a_peer_that_is_killed_during_start_up_is_reconnected_at_the_same_address() {
    let mut cluster = cluster_with(1, &["--worker-timeout=1min"], &[]);
    // An address of its own keeps these ports free.
    let own = format!("127.1.{}.{}", std::process::id() >> 8 & 0xff, std::process::id() & 0xff);
    cluster.join(&Host::loopback(), &["--listen", &own, "--ports=7500-7502"]);
    let text = text(2000);
    append(&cluster, "text", &text);
    for (round, moment) in ["started the runner", "epoch 1"].into_iter().enumerate() {
        let name = format!("count{round}");
        let line = format!("wordcount --name {name} --wait -- @text --rate 2000");
        let mut client = in_background(&cluster, "printed", submit(&cluster, &line));
        let logs = |cluster: &Cluster| cluster.master.log() + &cluster.workers[1].log();
        wait_until(|| logs(&cluster).contains(&format!("{name}: {moment}")));
        cluster.workers[1].restart();
        assert!(client.exit().success());
        assert!(fs::read_to_string(cluster.path("printed")).unwrap() == ranking(&text));
    }
    assert!(!cluster.master.log().contains("lost worker"));
    assert_eq!(cluster.master.log().matches("certifying worker `w1`").count(), 1);
}
