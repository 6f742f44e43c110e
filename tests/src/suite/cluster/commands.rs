//! The `koel` command, through the life of a topology.

use koel_protocol::WorkerView;
use koel_rig::{Signal, is_alive, signal};

use super::super::files_under;
use super::*;

#[test]
fn dev_is_a_whole_cluster_until_it_is_interrupted() {
    let (folder, text) = (tempfile::tempdir().unwrap(), text(5000));
    let [input, printed, log] = ["text", "printed", "log"].map(|name| folder.path().join(name));
    fs::write(&input, &text).unwrap();
    let koel = || Command::new(programs().join("koel"));
    let mut dev = koel();
    dev.args(["dev", "--workers", "3"]).stdout(File::create(&printed).unwrap());
    let mut dev = Daemon::start(dev, log);
    let profile = koel_rig::wait_for(|| {
        let line = fs::read_to_string(&printed).unwrap();
        Some(line.strip_prefix("export KOEL_PROFILE=")?.strip_suffix('\n')?.to_owned())
    });
    let mut submit = koel();
    submit.args(["submit", &binary("wordcount"), "--name=count", "--wait", "--profile", &profile]);
    assert!(
        koel_rig::output_of(submit.arg("--file").arg(input).args(["--", "text"])) == ranking(&text)
    );
    signal(dev.pid(), Signal::INT);
    assert!(dev.exit().success() && !fs::exists(profile).unwrap());
}

#[test]
fn a_topology_is_paused_stopped_resumed_and_removed() {
    let cluster = cluster(2);
    let squares = Squares::start(&cluster, "squares");
    let view = cluster.until_working("squares", 0);
    assert_has(refusal(&mut cluster.koel(&["remove", "squares"])), "has not stopped");

    cluster.tell(&["deactivate", "squares"]);
    let paused = cluster.until("squares", |view| {
        view.state == State::Paused
            && view.figures.emitted["lines"] == squares.written(&cluster).len() as u64
    });
    cluster.tell(&["kill", "squares"]);
    let stopped = cluster.status("squares");
    assert_eq!(
        (stopped.state, &stopped.figures.emitted),
        (State::Stopped, &paused.figures.emitted)
    );
    assert!(!pids(&view).into_iter().any(is_alive));

    cluster.tell(&["activate", "squares"]);
    squares.wait_for_more(&cluster);
    squares.finish(&cluster);
    assert_has(cluster.tell(&["list"]), "finished");
    cluster.tell(&["remove", "squares"]);
    assert!(cluster.ask::<Vec<TopologyView>>(&["list"]).is_empty());
    assert_eq!(files_under(&cluster.path("master/topologies")), []);
}

#[test]
fn an_update_that_does_not_start_goes_back_to_the_old_code_with_its_state() {
    count_despite(&mut cluster(2), |cluster, view| {
        let input = path(cluster, "text");
        let wrong = [
            ("wordcount", &["--no-such-flag"][..], "unexpected argument"),
            ("wordcount", &["/no/such/file"], "/no/such/file"),
            ("squares", &[&input, "--output", &path(cluster, "out")], "--drop-state"),
        ];
        for (code, arguments, cause) in wrong {
            let message =
                refusal(cluster.koel(&["update", "count", &binary(code), "--"]).args(arguments));
            assert_has(&message, "the update was undone, and `count` is running with its old code");
            assert_has(&message, cause);
            let now = cluster.until_working("count", view.epoch);
            assert_eq!((now.hash, &now.arguments), (view.hash, &view.arguments));
        }
        cluster.tell(&["update", "count", &binary("wordcount"), "--parallelism", "7"]);
        assert!(cluster.until_working("count", view.epoch).executors > view.executors);
    });
}

#[test]
fn settings_come_from_a_flag_then_the_environment_then_a_file() {
    let cluster = cluster(0);
    append(&cluster, "worker.toml", "zone = 'file'\ncores = 0.5\nmemory = '1GiB'\n");
    let mut worker =
        cluster.launch("w", &Host::loopback(), &["--config", &path(&cluster, "worker.toml")]);
    worker.command.env("KOEL_ZONE", "variable").env("KOEL_CORES", "3").arg("--zone=flag");
    worker.restart();
    let view = koel_rig::wait_for(|| {
        let mut workers: Vec<WorkerView> = cluster.ask(&["workers"]);
        workers.pop().filter(|it| it.capacity.cpu == 3.0 && it.load.memory > 0)
    });
    assert_eq!((view.zone.unwrap().to_string(), view.capacity.memory), ("flag".into(), 1 << 30));

    append(&cluster, "worker.toml", "colour = 'red'\n");
    worker.restart();
    assert!(!worker.exit().success());
    assert_has(worker.log(), "worker.toml: there is no setting `colour`");
    let mut confused =
        cluster.launch("v", &Host::loopback(), &["--config", &path(&cluster, "master/join-token")]);
    assert!(
        !confused.exit().success()
            && confused.log().contains("line 1")
            && !confused.log().contains("koel1.")
    );
}

#[test]
fn logs_are_followed_on_all_workers() {
    let cluster = cluster(2);
    start(&cluster, "fixture --name crash -- crash @trigger");
    let _follower =
        in_background(&cluster, "followed", cluster.koel(&["logs", "crash", "--follow"]));
    append(&cluster, "trigger", "");
    wait_until(|| {
        let followed = fs::read_to_string(cluster.path("followed")).unwrap();
        let has =
            |worker| followed.lines().any(|it| it.contains(worker) && it.ends_with("last words"));
        has("w0") && has("w1")
    });
}
