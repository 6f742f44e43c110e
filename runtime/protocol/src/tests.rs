//! The bytes of version 1 that a runner sends and reads. Binaries that were built with them are
//! still out there, so these must never change.

use std::fmt::Debug;

use serde::de::DeserializeOwned;

use super::*;

#[track_caller]
fn pinned<M: Serialize + DeserializeOwned + Debug>(message: M, bytes: &[u8]) {
    let config = bincode::config::standard();
    let written = bincode::serde::encode_to_vec(&message, config).unwrap();
    assert_eq!(written.escape_ascii().to_string(), bytes.escape_ascii().to_string());
    let (read, _): (M, _) = bincode::serde::decode_from_slice(bytes, config).unwrap();
    assert_eq!(format!("{read:?}"), format!("{message:?}"));
}

#[test]
fn what_a_runner_of_version_1_says_and_hears() {
    pinned(Versions { oldest: 1, newest: 2 }, b"\x01\x02");
    let [authority, certificate, key] = ["a", "c", "k"].map(String::from);
    let credentials = Credentials { renew_at: 8, expires_at: 9, authority, certificate, key };
    let launch = Launch {
        topology: TopologyId(1),
        runner: RunnerId(2),
        master: vec!["m:1".into()],
        credentials: credentials.clone(),
        bind: [127, 0, 0, 1].into(),
        ports: Some(3..=4),
        threads: 5,
        parallelism: 6,
        broker: "b:7".into(),
    };
    pinned(
        ToRunner::Launch(launch.into()),
        b"\0\x01\x02\x01\x03m:1\x08\x09\x01a\x01c\x01k\0\x7f\0\0\x01\x01\x03\x04\x05\x06\x03b:7",
    );
    pinned(ToRunner::Renewed(credentials), b"\x01\x08\x09\x01a\x01c\x01k");
    let (worker, address) = ("w".parse().unwrap(), "h:2".into());
    let members = vec![Member { runner: RunnerId(2), worker, holder: HolderId(3), address }];
    let (scale, cuts) = (Scale::from([("s".into(), 2)]), [("c".into(), vec![0, 9])].into());
    let roster =
        Roster { epoch: 7, members, homes: vec![0, 0], scale: scale.clone(), cuts, has_run: true };
    let wish = Wish::Exit { failed: true };
    pinned(
        ToRunner::Direct(Direction { roster: Some(roster), next: None, wish, scale: scale.clone() }.into()),
        b"\x02\x01\x07\x01\x02\x01w\x03\x03h:2\x02\0\0\x01\x01s\x02\x01\x01c\x02\0\x09\x01\0\x03\x01\x01\x01s\x02",
    );
    pinned((ToRunner::Report, Wish::Run, Wish::Pause, Wish::Stop), b"\x03\0\x01\x02");

    pinned(FromRunner::Ready(9), b"\0\x09");
    let (components, labels) = (vec!["x".into()], ["l".into()].into());
    let chains =
        vec![Chain { components, parallelism: 2, labels, is_spout: true, is_shuffled: false }];
    pinned(
        FromRunner::Shaped(scale, Ok(Shape { chains, fingerprint: 4 })),
        b"\x02\x01\x01s\x02\0\x01\x01\x01x\x02\x01\x01l\x01\0\x04",
    );
    let [time, link_cpu, cpu, held, idle] = [1, 2, 3, 4, 5].map(std::time::Duration::from_secs);
    let (heat, sent) = (vec![(1, 2)], vec![(3, 4)]);
    let executors = vec![ExecutorUsage {
        executor: 6,
        cpu,
        held,
        idle,
        disk: 7,
        state: 8,
        pinned: true,
        heat,
        sent,
    }];
    pinned(
        FromRunner::Used(Usage { epoch: 7, attempt: 8, time, link_cpu, spouted: 9, executors }),
        b"\x03\x07\x08\x01\0\x02\0\x09\x01\x06\x03\0\x04\0\x05\0\x07\x08\x01\x01\x01\x02\x01\x03\x04",
    );
    let outcome = Some(Outcome::Failed("f".into()));
    let progress = Progress {
        epoch: 7,
        running: true,
        outcome,
        trouble: Some("t".into()),
        failed_move: Some((8, "m".into())),
    };
    let [emitted, state, counters, setbacks] = [1, 2, 3, 4].map(|n| [("x".into(), n)].into());
    pinned(
        FromRunner::Status(progress, Figures { emitted, state, counters, setbacks, checkpoints: 5 }),
        b"\x01\x07\x01\x01\x02\x01f\x01\x01t\x01\x08\x01m\x01\x01x\x01\x01\x01x\x02\x01\x01x\x03\x01\x01x\x04\x05",
    );
    pinned([Outcome::Finished, Outcome::Stopped], b"\0\x01");

    let (topology, runner, x) = (TopologyId(1), RunnerId(2), || String::from("x"));
    pinned(Request::Store(topology, runner, StoreCall::Check), b"\0\x01\x02\x04");
    let calls = [StoreCall::Create, StoreCall::Get, StoreCall::List, StoreCall::Remove];
    pinned(calls.map(|call| call(x())), b"\0\x01x\x01\x01x\x02\x01x\x03\x01x");
    let mark = Mark { writer: x(), number: 3 };
    pinned(Request::Print(topology, Some(runner), mark), b"\x01\x01\x01\x02\x01x\x03");
    pinned(Request::Mesh, b"\x14");
    let refusals = [Refusal::Denied, Refusal::Invalid, Refusal::Later, Refusal::Failed];
    pinned(refusals.map(|refusal| refusal(x())), b"\0\x01x\x02\x01x\x03\x01x\x04\x01x");
    pinned(Err::<(), _>(Refusal::Fenced), b"\x01\x01");
}

#[test]
fn a_newer_daemon_meets_an_older_runner_at_the_runners_version() {
    let versions = |oldest, newest| Versions { oldest, newest };
    assert_eq!(versions(1, 5).agree(versions(1, 2)), Ok(2));
    assert!(
        versions(1, 2).agree(versions(3, 5)).unwrap_err().contains("1 to 2, and the other 3 to 5")
    );
}

#[test]
fn a_name_is_safe_in_a_path() {
    for name in ["", "../x", "a/b", ".x", "-x", "a b", "é", "a\n", &"a".repeat(64)] {
        assert!(name.parse::<Name>().is_err(), "{name}");
    }
    assert_eq!("Word-count_2.0".parse::<Name>().unwrap().to_string(), "Word-count_2.0");
}
