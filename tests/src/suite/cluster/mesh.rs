//! The mesh as `koel pub`, `koel sub` and a program's client meet it.

use koel::mesh::{Client, Subscription};
use koel_mesh::MeshView;
use koel_rig::{Signal, signal, wait_for};

use super::*;

/// Waits until the mesh has so many brokers, and all route by one layout.
pub fn settled(cluster: &Cluster, brokers: usize) -> MeshView {
    wait_for(|| {
        Some(cluster.ask::<MeshView>(&["mesh"]))
            .filter(|it| it.settled && it.brokers.len() == brokers)
    })
}

/// Worker `n` is in the zone that the `n`th letter names.
fn zoned(zones: &str, flags: &[&str]) -> Cluster {
    let mut cluster = master_on(&Host::loopback(), flags);
    zones.chars().for_each(|zone| cluster.join(&Host::loopback(), &[&format!("--zone={zone}")]));
    settled(&cluster, zones.len());
    cluster
}

fn subscribe(cluster: &Cluster, name: &str, arguments: &[&str]) -> Daemon {
    let subscriber = in_background(cluster, name, cluster.koel(&[&["sub"], arguments].concat()));
    wait_until(|| subscriber.log().contains('\n'));
    assert_eq!(subscriber.log(), "subscribed\n");
    subscriber
}

pub fn publisher(cluster: &Cluster, arguments: &[&str], input: impl AsRef<[u8]>) -> Command {
    let (mut command, file) =
        (cluster.koel(&[&["pub"], arguments].concat()), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, input).unwrap();
    command.stdin(file.reopen().unwrap());
    command
}

#[track_caller]
pub fn publish(cluster: &Cluster, arguments: &[&str], input: impl AsRef<[u8]>) {
    koel_rig::output_of(&mut publisher(cluster, arguments, input));
}

#[track_caller]
fn printed(cluster: &Cluster, name: &str, mut subscriber: Daemon) -> String {
    assert!(subscriber.exit().success(), "{}", subscriber.log());
    fs::read_to_string(cluster.path(name)).unwrap()
}

pub fn numbered(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("{{\"n\":{number},\"text\":\"{:.>80}\"}}\n", "é")).collect()
}

#[test]
fn events_cross_only_the_links_that_lead_to_a_match_and_go_on_while_the_master_is_down() {
    let mut cluster = zoned("aabbc", &[]);
    let some = subscribe(
        &cluster,
        "some",
        &["x.*", "--where=n BETWEEN 10 AND 19", "--via=w3", "--count=10"],
    );
    publish(&cluster, &["x.y", "--via=w1"], numbered(0..1000));
    publish(&cluster, &["nobody", "--via=w1"], numbered(0..1000));
    assert_eq!(printed(&cluster, "some", some), numbered(10..20));
    let busy = |view: MeshView| {
        let links = view.links.into_iter().filter(|it| it.traffic.events > 0);
        Vec::from_iter(links.map(|it| format!("{}>{} {}", it.from, it.to, it.traffic.events)))
    };
    wait_until(|| busy(cluster.ask(&["mesh"])) == ["w0>w2 10", "w1>w0 10", "w2>w3 10"]);
    assert_has(cluster.tell(&["mesh"]), "brokers: 5, groups: 3");

    let version = settled(&cluster, 5).version;
    cluster.master.kill();
    let all = subscribe(&cluster, "all", &[">", "--via=w4", "--count=100000"]);
    publish(&cluster, &["z", "--via=w3"], numbered(0..100_000));
    assert!(printed(&cluster, "all", all) == numbered(0..100_000));
    cluster.master.restart();
    assert_eq!(settled(&cluster, 5).version, version);
}

#[test]
fn a_live_stream_is_whole_through_a_join_and_the_deaths_of_a_parent_and_a_super_node() {
    let mut cluster = zoned("aaabb", &["--mesh-fan-out=1"]);
    let all = subscribe(&cluster, "all", &["t", "--via=w4", "--count=30000"]);
    let few =
        subscribe(&cluster, "few", &["t", "--via=w4", "--where=n IN (0, 29999)", "--count=2"]);
    let client = Client::connect(cluster.path("master/admin.toml"), Some("w2")).unwrap();
    let (mut publisher, lines) = (client.publisher("t").unwrap(), numbered(0..30_000));
    for (number, line) in lines.lines().enumerate() {
        match number {
            5_000 => cluster.join(&Host::loopback(), &["--zone=c", "--broker-only"]),
            10_000 => cluster.workers[1].kill(),
            20_000 => cluster.workers[3].kill(),
            _ => {}
        }
        publisher.publish(&koel::mesh::Json(line.as_bytes())).unwrap();
    }
    publisher.flush().unwrap();
    assert!(printed(&cluster, "all", all) == lines);
    assert_eq!(printed(&cluster, "few", few), numbered(0..1) + &numbered(29_999..30_000));
}

#[test]
fn a_subscriber_that_does_not_read_is_cut_off_and_told_and_one_that_loses_its_broker_is_told() {
    let mut cluster = zoned("ab", &[]);
    let mut paused = cluster.koel(&["sub", "t", "--via=w1"]);
    paused.stdout(Stdio::piped());
    let mut paused = Daemon::start(paused, cluster.path("paused.log"));
    wait_until(|| paused.log().contains("subscribed"));
    let frozen = subscribe(&cluster, "frozen", &["t", "--via=w0"]);
    signal(frozen.pid(), Signal::STOP);
    let (keen, lines) =
        (subscribe(&cluster, "keen", &["t", "--via=w1", "--count=200000"]), numbered(0..200_000));
    publish(&cluster, &["t", "--via=w0"], &lines);
    assert!(printed(&cluster, "keen", keen) == lines);
    let got = std::io::read_to_string(paused.stdout()).unwrap();
    assert!(!paused.exit().success() && got.len() < lines.len() && lines.starts_with(&got));
    assert_has(paused.log(), "too slow, and has been cut off");
    signal(frozen.pid(), Signal::CONT);
    wait_until(|| frozen.log().contains("may be missing") || frozen.log().contains("too slow"));

    let bereft = subscribe(&cluster, "bereft", &["u", "--via=w1"]);
    cluster.workers[1].restart();
    wait_until(|| bereft.log().contains("events may be missing here: its broker was lost"));
    wait_until(|| {
        publish(&cluster, &["u", "--via=w0"], "1\n");
        fs::read_to_string(cluster.path("bereft")).unwrap().starts_with("1\n")
    });
}

#[test]
fn pub_takes_lines_as_people_save_them_and_names_one_that_is_not_json() {
    let cluster = zoned("a", &[]);
    let all = subscribe(&cluster, "all", &["t", "--count=5", "--with-topic"]);
    publish(
        &cluster,
        &["t"],
        "\u{feff}{\"b\": 0.1, \"a\": [18446744073709551615]}\r\n\r\n  \n\"\\u001b\"\r\nnull",
    );
    for (input, message) in [
        (
            &b"1\n\n{\"a\": }\n2\n"[..],
            "line 3 is not JSON: expected value at column 7; the 1 events before it",
        ),
        (b"{} {}\n", "line 1 is not JSON: trailing characters at column 4"),
        (b"\xff\xfe1\0\n\0", "line 1 is not JSON in UTF-8"),
        (b"\"\xe9\"\n", "line 1 is not JSON: invalid unicode"),
        (
            format!("\"{}\"", "x".repeat(1 << 20)).as_bytes(),
            "line 1 was not published: an event of 1048581 bytes",
        ),
        ("[".repeat(100_000).as_bytes(), "line 1 is not JSON: recursion limit"),
    ] {
        assert_has(refusal(&mut publisher(&cluster, &["t"], input)), message);
    }
    publish(&cluster, &["t"], "3");
    let events = [r#"{"b":0.1,"a":[18446744073709551615]}"#, r#""\u001b""#, "null", "1", "3"];
    assert_eq!(
        printed(&cluster, "all", all),
        events.map(|it| format!("{{\"topic\":\"t\",\"event\":{it}}}\n")).concat()
    );
    assert_has(refusal(&mut cluster.koel(&["sub", "t", "--where=a >> 1"])), "at character 4");
    assert_has(refusal(&mut cluster.koel(&["pub", "t.*"])), "at character 3");
    assert_has(refusal(&mut cluster.koel(&["sub", "t", "--via=w9"])), "no worker named `w9`");

    let client = Client::connect(cluster.path("master/admin.toml"), None).unwrap();
    let subscribe = || client.subscribe(Subscription::new("t", None).unwrap());
    let _most = Vec::from_iter((0..250).map(|_| subscribe().unwrap()));
    assert_has(subscribe().err().unwrap().to_string(), "its limit of 250 subscriptions");
}

#[test]
fn rules_and_roles_refuse_aloud_and_hold_for_the_store_too() {
    let cluster = zoned(
        "ab",
        &["--mesh-rule=a export open.>,* deny secret.>,@guest import open.1,@guest export guest"],
    );
    for (name, role) in [("guest", "mesh"), ("viewer", "read-only")] {
        cluster.tell(&["grant", name, "--role", role, "--output", name]);
    }
    let far = subscribe(&cluster, "far", &[">", "--via=w1", "--count=2"]);
    let guest =
        subscribe(&cluster, "guest.out", &["open.*", "--via=w0", "--count=1", "--profile=guest"]);
    for (topic, event) in [("inner", "0"), ("open.2", "2"), ("open.1", "1")] {
        publish(&cluster, &[topic, "--via=w0", "--durable"], event);
    }
    assert_eq!(
        [printed(&cluster, "far", far), printed(&cluster, "guest.out", guest)],
        ["2\n1\n", "1\n"]
    );
    publish(&cluster, &["inner", "--via=w1", "--durable"], "3");
    let kept = |arguments: &[&str]| {
        cluster.tell(&[&["sub", "--from=earliest", "--count=1"], arguments].concat())
    };
    assert_eq!(
        [
            kept(&["inner", "--via=w0"]),
            kept(&["inner", "--via=w1"]),
            kept(&[">", "--profile=guest"])
        ],
        ["0\n", "3\n", "1\n"]
    );
    for (line, message) in [
        ("pub secret.x --live", "the rule `* deny secret.>` forbids it"),
        ("pub secret.x --durable", "the rule `* deny secret.>` forbids it"),
        ("sub secret.*", "cannot subscribe to `secret.*`"),
        ("sub secret.* --from=now", "cannot subscribe to `secret.*`"),
        ("pub open.1 --profile=guest", "no `export` rule of this profile"),
        ("sub inner --profile=guest", "no `import` rule of this profile"),
        ("pub x --live --profile=viewer", "`read-only` may not publish"),
        ("pub x --durable --profile=viewer", "`read-only` may not publish"),
        ("mesh --profile=guest", "`mesh` may not look at the cluster"),
        ("list --profile=guest", "`mesh` may not look at the cluster"),
    ] {
        assert_has(refusal(&mut cluster.koel(&Vec::from_iter(line.split(' ')))), message);
    }
    let mut guest = subscribe(&cluster, "revoked", &["open.1", "--profile=guest"]);
    cluster.tell(&["revoke", "guest"]);
    assert!(!guest.exit().success());
    assert_has(guest.log(), "revoked");
}

#[test]
fn a_durable_publisher_whose_broker_has_just_died_reaches_live_subscribers_through_another() {
    // With a rule, a client starts with the first broker by name.
    let mut cluster = zoned("aa", &["--mesh-rule=* deny x"]);
    let all = subscribe(&cluster, "all", &["t", "--via=w1", "--count=2"]);
    let client = Client::connect(cluster.path("master/admin.toml"), None).unwrap();
    let mut publisher = client.durable_publisher("t").unwrap();
    cluster.workers[0].kill();
    [1, 2].iter().for_each(|event| publisher.publish(event).unwrap());
    publisher.flush().unwrap();
    assert_eq!((printed(&cluster, "all", all).as_str(), publisher.has_missed()), ("1\n2\n", false));
}

#[test]
fn a_limit_holds_up_no_durable_publisher_and_loses_nothing_for_a_durable_subscriber() {
    let cluster = zoned("ab", &["--mesh-rule=a limit t 2000"]);
    let live = subscribe(&cluster, "live", &["t", "--via=w1"]);
    let durable = subscribe(&cluster, "durable", &["t", "--via=w1", "--from=now", "--count=5000"]);
    // At that rate these would take longer than a test may.
    publish(&cluster, &["t", "--via=w0"], numbered(0..200_000));
    assert!(printed(&cluster, "durable", durable) == numbered(0..5000));
    wait_until(|| live.log().contains("events may be missing here"));
}
