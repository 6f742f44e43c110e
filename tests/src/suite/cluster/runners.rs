//! How a worker keeps its runners: crashes, memory, secrets, logs, binaries and orphans.

use koel_rig::{Signal, is_alive, signal};

use super::super::files_under;
use super::*;

/// Runs `trouble` beside a topology which must not notice.
fn beside_a_bystander(worker_flags: &[&str], trouble: impl FnOnce(&Cluster)) {
    let cluster = cluster_with(2, &[], worker_flags);
    let squares = Squares::start(&cluster, "bystander");
    let before = cluster.until_working("bystander", 0);
    trouble(&cluster);
    let after = cluster.until_working("bystander", 0);
    assert_eq!((after.epoch, pids(&after)), (before.epoch, pids(&before)));
    squares.finish(&cluster);
}

#[test]
fn a_topology_that_keeps_crashing_backs_off_fails_and_leaves_the_others_alone() {
    beside_a_bystander(&[], |cluster| {
        start(cluster, "fixture --name crash -- crash @trigger");
        append(cluster, "trigger", "");
        let reason = cluster.until("crash", |view| view.state == State::Failed).reason.unwrap();
        ["6th time in a row", "SIGABRT", "last words"]
            .iter()
            .for_each(|it| assert_has(&reason, it));
        assert_has(cluster.tell(&["logs", "crash"]), "starting it again in 1.6s");
        fs::remove_file(cluster.path("trigger")).unwrap();
        cluster.tell(&["activate", "crash"]);
        cluster.until_working("crash", 0);
    });
}

#[test]
fn a_runner_that_outgrows_its_limit_is_stopped_and_its_largest_state_named() {
    beside_a_bystander(&[], |cluster| {
        let message =
            refusal(&mut submit(cluster, "fixture --name big --wait --memory 150MiB -- hoard"));
        assert_has(&message, "outgrew its memory limit of 150.0 MiB");
        assert_has(&message, "largest state is that of `hoard`");
    });
}

#[test]
fn with_no_limit_the_runner_that_grows_is_stopped_before_the_worker_is_full() {
    beside_a_bystander(&["--memory=250MiB"], |cluster| {
        let message = refusal(&mut submit(cluster, "fixture --name big --wait -- hoard"));
        assert_has(&message, "what is left of the worker's 250.0 MiB");
    });
}

#[test]
fn a_secret_reaches_the_topology_and_shows_nowhere() {
    let (cluster, secret) = (cluster(2), "correct-horse-battery");
    append(&cluster, "side.txt", "beside");
    let line = "fixture --name hush --wait --secret PASSWORD --file @side.txt -- secret side.txt";
    let (status, stdout, stderr) =
        seen(submit(&cluster, line).env("PASSWORD", secret).output().unwrap());
    assert_eq!((status, stdout.lines().next()), (1, Some("21 beside")));
    assert_has(&stderr, "was refused");
    let commands =
        [&["logs", "hush"][..], &["status", "hush"], &["status", "hush", "--json"], &["list"]];
    let mut shown = Vec::from(commands.map(|command| cluster.tell(command)));
    assert_has(&shown[0], "connecting with");
    shown.extend(cluster.workers.iter().chain([&cluster.master]).map(Daemon::log).chain([stderr]));
    let on_workers = ["w0", "w1"].into_iter().flat_map(|name| files_under(&cluster.path(name)));
    let small = on_workers.filter(|(_, size)| *size < 1 << 20);
    shown.extend(small.map(|(path, _)| fs::read_to_string(path).unwrap()));
    assert_eq!(shown.iter().find(|text| text.contains(secret)), None);
}

#[test]
fn a_log_keeps_its_newest_lines_within_the_limit() {
    let cluster = cluster_with(1, &[], &["--log-limit=256KiB"]);
    start(&cluster, "fixture --name chatter --wait -- chatter 20000");
    let kept: u64 = files_under(&cluster.path("w0/logs")).iter().map(|(_, size)| size).sum();
    assert!((100 << 10..=256 << 10).contains(&kept), "{kept}");
    let log = cluster.tell(&["logs", "chatter"]);
    let numbers = log.lines().filter(|line| line.contains("line  "));
    let numbers =
        Vec::from_iter(numbers.map(|it| it.rsplit(' ').next().unwrap().parse::<u32>().unwrap()));
    assert!(numbers.iter().copied().eq(numbers[0]..20_000));
    cluster.tell(&["remove", "chatter"]);
    wait_until(|| files_under(&cluster.path("w0/logs")).is_empty());
}

#[test]
fn no_process_outlives_its_worker_or_its_topology() {
    let mut cluster = cluster(3);
    start(&cluster, "fixture --name parent -- parent");
    let view = cluster.status("parent");
    let children = koel_rig::wait_for(|| {
        let printed = cluster.tell(&["logs", "parent", "--stdout"]);
        Some(Vec::from_iter(printed.lines().map(|pid| pid.parse().unwrap())))
            .filter(|it| it.len() == 3)
    });
    let alive = || pids(&view).iter().chain(&children).filter(|pid| is_alive(**pid)).count();
    assert_eq!(alive(), 6);
    cluster.workers[0].kill();
    wait_until(|| alive() == 4);
    signal(cluster.workers[1].pid(), Signal::TERM);
    assert!(cluster.workers[1].exit().success());
    wait_until(|| alive() == 2);
    cluster.tell(&["kill", "parent", "--now"]);
    wait_until(|| alive() == 0);
}

#[test]
fn a_cached_binary_that_is_damaged_is_fetched_again() {
    let mut cluster = cluster(1);
    append(&cluster, "text", "a b a\n");
    assert_eq!(start(&cluster, "wordcount --name one --wait -- @text"), "a\t2\nb\t1\n");
    cluster.workers[0].kill();
    let [(cached, size)] = &files_under(&cluster.path("w0/files"))[..] else { panic!() };
    fs::write(cached, vec![0; *size as usize]).unwrap();
    cluster.workers[0].restart();
    assert_eq!(start(&cluster, "wordcount --name two --wait -- @text"), "a\t2\nb\t1\n");
}
