//! Executors that move, and bolts that are rescaled, while a topology runs.

use std::collections::BTreeSet;

use koel_rig::{Signal, is_alive, signal};

use super::*;

/// Each executor with its worker.
fn homes(view: &TopologyView) -> Vec<(String, String)> {
    let runners = view.runners.iter();
    let homes = runners
        .flat_map(|it| it.executors.iter().map(|name| (name.clone(), it.worker.to_string())));
    BTreeSet::from_iter(homes).into_iter().collect()
}

/// Moves one to three executors whose names have `part` to other workers, so many times.
pub fn shuffle(cluster: &Cluster, topology: &str, part: &str, times: usize) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let mut view = cluster.status(topology);
    for _ in 0..times {
        let mut wanted = homes(&view);
        let mut command = cluster.koel(&["rebalance", topology]);
        let candidates =
            Vec::from_iter((0..wanted.len()).filter(|&at| wanted[at].0.contains(part)));
        for _ in 0..random.random_range(1..=3) {
            let (executor, worker) =
                &mut wanted[candidates[random.random_range(0..candidates.len())]];
            let step = random.random_range(1..cluster.workers.len());
            *worker = format!(
                "w{}",
                (worker[1..].parse::<usize>().unwrap() + step) % cluster.workers.len()
            );
            command.args(["--move", &format!("{executor}={worker}")]);
        }
        koel_rig::output_of(&mut command);
        view = cluster.status(topology);
        assert_eq!((homes(&view), view.state), (wanted, State::Running));
    }
    assert_never_restarted(cluster, topology);
}

#[track_caller]
pub fn assert_never_restarted(cluster: &Cluster, topology: &str) {
    let log = cluster.tell(&["logs", topology]);
    assert!(!log.contains("resuming from") && !log.contains("given up"), "{log}");
    assert_eq!(cluster.status(topology).figures.setbacks, [].into());
}

#[test]
fn counts_stay_exact_through_fifty_moves() {
    count_despite(&mut cluster(3), |cluster, _| shuffle(cluster, "count", "", 50));
}

#[test]
fn a_sink_that_moves_or_is_rescaled_commits_each_line_once() {
    let cluster = cluster(3);
    let squares = Squares::start(&cluster, "squares");
    shuffle(&cluster, "squares", "", 8);
    for scale in ["squares=1", "parse=4", "squares=7"] {
        cluster.tell(&["rebalance", "squares", "--parallelism", scale]);
    }
    squares.wait_for_more(&cluster);
    assert_never_restarted(&cluster, "squares");
    squares.finish(&cluster);
}

#[test]
fn counts_stay_exact_through_rescaling_under_load() {
    let (cluster, text) = (cluster(2), text(20_000));
    append(&cluster, "text", "");
    start(&cluster, &format!("wordcount --name count --parallelism 2 -- @text --follow {OFTEN}"));
    let mut copies = 0;
    // The last two cut the joint between a spout and a bolt, and fuse it again.
    for (bolt, executors) in [("count", 5), ("count", 3), ("split", 3), ("split", 2)] {
        let mut rescaling =
            cluster.koel(&["rebalance", "count", &format!("--parallelism={bolt}={executors}")]);
        std::thread::scope(|scope| {
            let rescaling = scope.spawn(|| koel_rig::output_of(&mut rescaling));
            while !rescaling.is_finished() {
                append(&cluster, "text", &text);
                copies += 1;
                let lines = |view: &TopologyView| view.figures.emitted.get("lines").copied();
                cluster.until("count", |view| lines(view).unwrap_or(0) >= 20_000 * (copies - 1));
            }
        });
        let homes = homes(&cluster.status("count"));
        assert_eq!(homes.iter().filter(|(name, _)| name.contains(bolt)).count(), executors);
    }
    let wanted = ranking(&text.repeat(copies as usize));
    let wanted = BTreeSet::from_iter(wanted.lines());
    wait_until(|| {
        let printed = cluster.tell(&["logs", "count", "--stdout"]);
        let mut highest = std::collections::HashMap::new();
        for line in printed.lines() {
            let (word, count) = line.split_once('\t').unwrap();
            let (kept, count) =
                (highest.entry(word).or_insert((0, line)), count.parse::<u64>().unwrap());
            *kept = (count, line).max(*kept);
        }
        BTreeSet::from_iter(highest.into_values().map(|(_, line)| line)) == wanted
    });
    assert_never_restarted(&cluster, "count");
    for (wish, cause) in
        [("lines=3", "is a spout"), ("other=3", "no bolt named"), ("count=0", "from 1 to")]
    {
        assert_has(
            refusal(&mut cluster.koel(&["rebalance", "count", "--parallelism", wish])),
            cause,
        );
    }
}

#[test]
fn counts_stay_exact_when_either_end_of_a_move_is_killed() {
    count_despite(&mut cluster(3), |cluster, mut view| {
        for (round, kills_target) in [false, true, false, true].into_iter().enumerate() {
            let from = view
                .runners
                .iter()
                .position(|it| it.executors.contains(&"count#0".into()))
                .unwrap();
            let (to, pids) = ((from + 1) % view.runners.len(), pids(&view));
            let (victim, wish) = (
                pids[if kills_target { to } else { from }],
                format!("count#0={}", view.runners[to].worker),
            );
            // A frozen end holds the move up in its midst. Otherwise the kill falls where it may.
            let is_held_up = round < 2;
            is_held_up.then(|| signal(victim, Signal::STOP));
            let mut client = in_background(
                cluster,
                "moved",
                cluster.koel(&["rebalance", "count", "--move", &wish]),
            );
            cluster.until("count", |now| now.moving || now.epoch > view.epoch);
            signal(victim, Signal::KILL);
            assert!(!(client.exit().success() && is_held_up));
            cluster.until("count", |now| {
                !now.moving && now.runners.iter().all(|it| it.pid.is_some_and(|it| it != victim))
            });
            view = cluster.until_working("count", view.epoch);
        }
    });
}

#[test]
fn tracked_lines_move_with_no_replay() {
    let cluster = cluster(3);
    let mut lines = Vec::from_iter((0..12_000).map(|number| number.to_string()));
    append(&cluster, "lines", &(lines.join("\n") + "\n"));
    start(&cluster, &format!("fixture --name copy -- tracked-lines @lines @out {OFTEN}"));
    shuffle(&cluster, "copy", "", 6);
    cluster.tell(&["rebalance", "copy", "--parallelism=copy=2", "--parallelism=write=3"]);
    lines.sort();
    wait_until(|| lines_in(&cluster.path("out"), "txt").len() >= lines.len());
    assert!(lines_in(&cluster.path("out"), "txt") == lines);
    assert_never_restarted(&cluster, "copy");
}

#[test]
fn a_spout_with_no_position_stays_and_loses_nothing_while_its_bolts_move() {
    for guarantee in ["at-least", "at-most"] {
        let cluster = cluster(2);
        start(&cluster, &format!("fixture --name copy -- numbers {guarantee} @out @end {OFTEN}"));
        shuffle(&cluster, "copy", "write", 5);
        let other = if fs::read_to_string(cluster.path("end.worker")).unwrap() == "w0" {
            "w1"
        } else {
            "w0"
        };
        let wish = format!("--move=numbers#0={other}");
        assert_has(
            refusal(&mut cluster.koel(&["rebalance", "copy", &wish])),
            "numbers#0 is pinned",
        );
        append(&cluster, "end", "");
        cluster.until("copy", |view| view.state == State::Finished);
        let written = lines_in(&cluster.path("out"), "txt");
        let mut written = Vec::from_iter(written.iter().map(|it| it.parse::<u64>().unwrap()));
        written.sort();
        let emitted = fs::read_to_string(cluster.path("end.count")).unwrap().parse().unwrap();
        assert!(written.into_iter().eq(0..emitted));
    }
}

#[test]
fn only_what_moves_is_opened_and_a_move_that_cannot_open_is_undone() {
    let mut cluster = cluster(1);
    (0..2).for_each(|_| cluster.join(&Host::loopback(), &["--label=gpu,fast"]));
    cluster.tell(&["drain", "w2"]);
    cluster.join(&Host::loopback(), &["--label=gpu"]);
    start(&cluster, "fixture --name picky --parallelism 4 -- picky");
    let before = homes(&cluster.status("picky"));
    let (executor, _) =
        before.iter().find(|(name, worker)| name.contains("picky") && worker == "w1").unwrap();
    let wish = |worker: &str| {
        cluster.koel(&["rebalance", "picky", &format!("--move={executor}={worker}")])
    };
    ["w0", "w2", "w9"]
        .iter()
        .for_each(|worker| assert_has(refusal(&mut wish(worker)), "no worker of that name"));
    koel_rig::output_of(&mut wish("w3"));
    assert_eq!(cluster.tell(&["logs", "picky"]).matches("opened picky#").count(), 5);

    let before = homes(&cluster.status("picky"));
    cluster.tell(&["drain", "w2", "--undo"]);
    assert_has(refusal(&mut wish("w2")), "not here");
    assert_eq!(homes(&cluster.until_working("picky", 0)), before);
}

#[test]
fn a_drained_worker_hands_over_all_that_it_has_and_the_coordination_too() {
    count_despite(&mut cluster(3), |cluster, view| {
        start(cluster, &format!("fixture --name pinned -- numbers at-most @out @end {OFTEN}"));
        let spout = fs::read_to_string(cluster.path("end.worker")).unwrap();
        let drained = BTreeSet::from([view.runners[0].worker.to_string(), spout]);
        drained.iter().for_each(|worker| _ = cluster.tell(&["drain", worker]));
        wait_until(|| !is_alive(pids(&view)[0]));
        for topology in ["count", "pinned"] {
            assert!(
                homes(&cluster.until_working(topology, 0))
                    .iter()
                    .all(|(_, it)| !drained.contains(it))
            );
        }
        assert_never_restarted(cluster, "count");
        assert!(cluster.status("count").figures.emitted["lines"] > view.figures.emitted["lines"]);
    });
}

#[test]
fn a_bolt_that_keeps_moving_still_ticks() {
    let cluster = cluster_with(2, &[], &["--label=gpu"]);
    start(&cluster, "fixture --name picky --parallelism 1 -- picky");
    let mut workers = ["w0", "w1"].into_iter().cycle();
    wait_until(|| {
        cluster.tell(&[
            "rebalance",
            "picky",
            &format!("--move=picky#0={}", workers.next().unwrap()),
        ]);
        cluster.tell(&["logs", "picky"]).contains("ticked")
    });
}

#[test]
fn counts_stay_exact_when_a_pause_a_stop_or_the_masters_death_falls_in_a_move() {
    count_despite(&mut cluster(3), |cluster, _| {
        assert_has(
            refusal(&mut cluster.koel(&["rebalance", "count", "--parallelism=report=3"])),
            "one executor",
        );
        for round in 0..6 {
            let (epoch, wish) =
                (cluster.status("count").epoch, format!("--parallelism=count={}", 7 + round));
            let mut client =
                in_background(cluster, "moved", cluster.koel(&["rebalance", "count", &wish]));
            cluster.until("count", |view| view.moving || view.epoch > epoch);
            match round % 3 {
                0 => _ = cluster.tell(&["deactivate", "count"]),
                1 => _ = cluster.tell(&["kill", "count"]),
                _ => cluster.master.restart(),
            }
            assert!(client.exit().success() || round % 3 > 0);
            cluster.tell(&["activate", "count"]);
            cluster.until("count", |view| !view.moving);
            cluster.until_working("count", 0);
        }
    });
}
