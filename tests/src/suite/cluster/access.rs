//! Who is let in, and what a daemon does with a caller that makes no sense.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use koel_link::{Client, Endpoint, Error, Profile, seconds_now};
use koel_protocol::{Refusal, Request, WorkerView};
use koel_rig::{Signal, signal};
use tokio::io::AsyncWriteExt;

use super::*;

#[track_caller]
fn assert_logged(daemon: &Daemon, part: &str) {
    wait_until(|| daemon.log().contains(part));
}

/// The last words of a worker that must be turned away.
#[track_caller]
fn turned_away(cluster: &Cluster, name: &str, token: &str) -> String {
    let mut worker = cluster.launch(name, &Host::loopback(), &["--token-file", token]);
    assert!(!worker.exit().success());
    worker.log()
}

#[test]
fn a_wrong_token_and_a_foreign_certificate_are_refused_and_logged() {
    let (ours, foreign) = (cluster(1), cluster(0));
    for secret in ["master", "master/join-token", "master/admin.toml", "w0/credentials.toml"] {
        assert_eq!(fs::metadata(ours.path(secret)).unwrap().permissions().mode() & 0o077, 0);
    }
    append(&ours, "typo", "koel1.abc");
    assert_has(turned_away(&ours, "a", &path(&ours, "typo")), "cut short or mistyped");
    assert_has(
        turned_away(&ours, "b", &path(&foreign, "master/join-token")),
        "join token was refused",
    );
    assert_logged(&ours.master, "refused a connection from 127.0.0.1");

    // It trusts our master, so only the master can object.
    let mut stranger = Profile::load(&foreign.path("master/admin.toml")).unwrap();
    let admin = Profile::load(&ours.path("master/admin.toml")).unwrap();
    (stranger.master, stranger.credentials.authority) = (admin.master, admin.credentials.authority);
    stranger.save(&ours.path("stranger.toml")).unwrap();
    let message = refusal(&mut ours.koel(&["list", "--profile=stranger.toml"]));
    assert_has(message, "does not accept our certificate");
    wait_until(|| ours.master.log().matches("refused a connection").count() == 2);
    assert!(ours.is_up("w0"));
}

#[test]
fn a_certificate_allows_only_what_its_role_does() {
    let cluster = cluster(1);
    let message = refusal(&mut submit(&cluster, "primes --name t --profile w0/credentials.toml"));
    assert_has(message, "the role `worker` may not submit a topology");
    assert_logged(&cluster.master, "refused a request from worker `w0`");

    cluster.tell(&["grant", "viewer", "--role=read-only", "--output=viewer.toml"]);
    let as_viewer = |line: &str| {
        let mut command = cluster.koel(&["--profile=viewer.toml"]);
        command.args(line.split(' '));
        command
    };
    assert_has(koel_rig::output_of(&mut as_viewer("workers")), "w0");
    for line in ["kill t", "rotate-token", "revoke w0", "grant me --role=admin --output=me.toml"] {
        assert_has(refusal(&mut as_viewer(line)), "the role `read-only` may not");
    }
    assert_has(
        refusal(&mut cluster.koel(&["grant", "w0", "--role=admin", "--output=w0.toml"])),
        "in use",
    );
    assert_has(
        refusal(&mut cluster.koel(&["grant", "me", "--role=admin", "--output=no/me.toml"])),
        "cannot write",
    );
    assert!(!cluster.tell(&["certificates"]).contains("me "));
    cluster.tell(&["revoke", "viewer"]);
    assert_has(refusal(&mut as_viewer("workers")), "`viewer` has been revoked");
}

#[test]
fn a_rotated_token_admits_nobody_and_a_revoked_worker_loses_its_executors() {
    count_despite(&mut cluster(3), |cluster, view| {
        fs::copy(cluster.path("master/join-token"), cluster.path("old")).unwrap();
        let token = cluster.tell(&["rotate-token"]);
        assert_eq!(fs::read_to_string(cluster.path("master/join-token")).unwrap(), token);
        cluster.tell(&["revoke", "w0"]);
        assert!(!cluster.workers[0].exit().success());
        assert_eq!(cluster.until_working("count", view.epoch).runners.len(), 2);

        cluster.master.restart();
        cluster.workers[0].restart();
        assert!(!cluster.workers[0].exit().success());
        assert_eq!(cluster.workers[0].log().matches("`w0` has been revoked").count(), 2);
        assert_has(turned_away(cluster, "late", &path(cluster, "old")), "has been replaced");
        cluster.join(&Host::loopback(), &[]);
    });
}

#[test]
fn certificates_renew_themselves() {
    count_despite(&mut cluster_with(2, &["--certificate-lifetime=6s"], &[]), |cluster, view| {
        let first = Profile::load(&cluster.path("w1/credentials.toml")).unwrap().credentials;
        // Without the token, only renewal can keep the workers in.
        cluster.tell(&["rotate-token"]);
        wait_until(|| seconds_now() > first.expires_at + 1);
        signal(pids(&view)[1], Signal::KILL);
        cluster.until_working("count", view.epoch);
        assert_eq!(cluster.master.log().matches("certifying worker").count(), 2);
    });
}

#[tokio::test]
async fn a_malformed_or_oversized_frame_is_refused_and_logged_and_the_master_carries_on() {
    let cluster = cluster(1);
    let profile = Profile::load(&cluster.path("master/admin.toml")).unwrap();
    let endpoint = Endpoint::new(&profile.credentials, None).unwrap();
    let client = Client::new(endpoint, profile.master, Duration::from_secs(60));
    let frames: [(&[u8], _); 4] = [
        (b"\x01\0\0\0\0\0\0\0\xf0", "a message is malformed"),
        (b"\xff\xff\xff\xff\0\0\0\0", "a message of 4294967295 bytes is past the limit"),
        (b"\x01\0\0\0\xff\xff\xff\xff", "a body of 4294967295 bytes is past the limit"),
        (b"\x0a\0\0\0\0\0\0\0\x03\xfd\0\0\0\0\0\0\0\x01", "a message is malformed"),
    ];
    for (frame, cause) in frames {
        let mut channel = client.connection().await.unwrap().channel().await.unwrap();
        AsyncWriteExt::write_all(&mut channel.writer.0, frame).await.unwrap();
        let answer = channel.answer::<()>().await;
        let Err(Error::Refused(Refusal::Denied(why))) = answer else { panic!("{answer:?}") };
        assert_has(why, cause);
        assert_logged(&cluster.master, cause);
    }
    let workers: Vec<WorkerView> = client.call(&Request::Workers).await.unwrap();
    assert_eq!(workers[0].state, "up");
}
