//! Topologies that publish and subscribe inside one process. Each test has topics of its own.

use std::collections::BTreeMap;
use std::net::IpAddr;

use koel::mesh::Event;
use koel::test::Collected;
use koel::{Data, Guarantee, Retries, Run, Subscribe, Topology};
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

fn topology() -> Topology {
    Topology::new().threads(2)
}

fn publish<T: Data + Sync>(topology: Topology, topic: &str, events: impl IntoIterator<Item = T>) {
    topology.iter("events", Vec::from_iter(events)).publish(topic);
    topology.try_run().unwrap();
}

fn subscribe<T: Data>(topology: Topology, to: impl Into<Subscribe>) -> (Run, Collected<T>) {
    let got = topology.subscribe::<T>("in", to).collect("got");
    let run = topology.start().unwrap();
    run.wait_until_open();
    (run, got)
}

/// Stops the subscriber once it has so many events.
fn take<T: Data>((run, got): (Run, Collected<T>), count: usize) -> Vec<T> {
    got.wait_for(|all| all.len() >= count);
    run.control().stop();
    run.wait().unwrap();
    got.take()
}

#[test]
fn a_durable_subscriber_starts_at_the_earliest_event_or_from_now_and_gets_what_its_filter_passes() {
    publish(topology(), "start.a", 0..100_000_u32);
    let earliest = subscribe::<u32>(topology(), "start.*");
    let now = subscribe::<u32>(
        topology(),
        Subscribe::to("start.>").from_now().filter("$ < 5 OR $ >= 199998"),
    );
    publish(topology(), "start.a", 100_000..200_000_u32);
    publish(topology(), "start.a.b", [4_u32, 5]);
    assert!(take(earliest, 200_000).into_iter().eq(0..200_000));
    let mut now = take(now, 3);
    now.sort();
    assert_eq!(now, [4, 199_998, 199_999]);
}

#[test]
fn fields_go_by_name_and_every_serde_form_arrives() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Cargo {
        Box { sizes: BTreeMap<String, f32> },
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Old {
        dropped: u8,
        address: IpAddr,
        #[serde(flatten)]
        cargo: Cargo,
        weight: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        weight: f64,
        added: Option<String>,
        #[serde(flatten)]
        cargo: Cargo,
        address: IpAddr,
    }
    let (address, cargo) =
        (IpAddr::from([10, 0, 0, 1]), Cargo::Box { sizes: [("x".into(), 0.5)].into() });
    publish(topology(), "forms", [Old { dropped: 1, address, cargo: cargo.clone(), weight: 7 }]);
    let to =
        Subscribe::to("forms").filter("kind = 'Box' AND address LIKE '10.%' AND sizes.x = 0.5");
    assert_eq!(
        take(subscribe::<New>(topology(), to), 1),
        [New { weight: 7.0, added: None, cargo, address }]
    );
}

#[test]
fn an_event_that_does_not_fit_follows_the_error_policy() {
    publish(
        topology(),
        "misfit",
        [serde_json::json!(1), serde_json::json!({"a": "two"}), serde_json::json!(3)],
    );
    let error = subscribe::<u8>(topology(), "misfit").0.wait().unwrap_err().to_string();
    assert!(
        error.contains("an event of `misfit` is not a `u8`") && error.contains(r#"{"a":"two"}"#),
        "{error}"
    );
    assert_eq!(
        take(subscribe::<u8>(topology().guarantee(Guarantee::AtMostOnce), "misfit"), 2),
        [1, 3]
    );

    let topology = topology();
    let numbers = topology.subscribe::<u8>("in", "misfit");
    let (dead, got) = (numbers.dead_letters(Retries::NONE).collect("dead"), numbers.collect("got"));
    assert_eq!(take((topology.start().unwrap(), got), 2), [1, 3]);
    let event: Event = dead.take()[0].tuple().unwrap();
    assert_eq!(event.decode::<BTreeMap<String, String>>().unwrap()["a"], "two");
}

#[test]
fn a_live_subscriber_gets_both_kinds_and_nothing_from_before() {
    publish(topology(), "live.kept", [0_u32]);
    let subscriber = topology();
    let got = subscriber
        .subscribe_with_topics::<u32>("in", Subscribe::to("live.*").live())
        .collect("got");
    let run = subscriber.start().unwrap();
    run.wait_until_open();
    let publisher = topology();
    publisher.iter("events", 1..300_000_u32).publish_live("live.now");
    publisher.try_run().unwrap();
    publish(topology(), "live.kept", [300_000_u32]);
    let got = take((run, got), 300_000);
    assert!(got.iter().map(|(_, number)| *number).eq(1..=300_000));
    assert_eq!(
        [&got[0], &got[299_999]].map(|(topic, _)| topic.as_str()),
        ["live.now", "live.kept"]
    );
}

#[test]
fn a_subscriber_resumes_where_it_stopped_and_a_new_pattern_adds_its_topics() {
    let folder = tempdir().unwrap();
    let shared = || topology().topics(folder.path().join("topics"));
    let resumable = || shared().state(folder.path().join("state"));
    publish(shared(), "a.x", 0..10_u32);
    publish(shared(), "b.x", [100_u32]);
    assert!(take(subscribe::<u32>(resumable(), "a.*"), 10).into_iter().eq(0..10));
    publish(shared().state(folder.path().join("publisher")), "a.x", 10..20_u32);
    let mut got = take(subscribe::<u32>(resumable(), "*.x"), 11);
    got.sort();
    assert!(got.into_iter().eq((10..20).chain([100])));
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let folder = tempdir().unwrap();
    let refusal = |topology: Topology, wire: &dyn Fn(&Topology)| {
        wire(&topology);
        topology.try_run().unwrap_err().to_string()
    };
    for (error, part) in [
        (
            refusal(topology(), &|it| drop(it.iter("x", [1]).publish("a b"))),
            "topic is not valid at character 2",
        ),
        (
            refusal(topology(), &|it| {
                drop(it.subscribe::<u8>("in", Subscribe::to("a").filter("a >")).collect("got"))
            }),
            "`in`: the filter is not valid at character 4",
        ),
        (
            refusal(topology().state(folder.path()), &|it| drop(it.iter("x", [1]).publish("a"))),
            "give `--topics DIR`",
        ),
        (
            refusal(topology(), &|it| drop(it.iter("x", ["x".repeat(1 << 20)]).publish("a"))),
            "past the limit of 1048576",
        ),
    ] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn the_stored_sample_of_format_1_is_read() {
    use koel_mesh::{
        Archive, Contents, Party, Retention, Rules, Subscription, TopicCall, TopicReply,
    };

    let folder = tempdir().unwrap();
    let sample = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/topics-1");
    super::resuming::copy_folder(&sample, folder.path());
    let archive = Archive::open(folder.path().as_os_str(), Retention::default()).unwrap();
    assert_eq!(archive.wanted(), ["sample.*".parse().unwrap()]);
    let read = |rule: &str| {
        let call =
            TopicCall::Read(Subscription::new("*.é", None).unwrap().into(), Default::default());
        let reply = archive.answer(call, &Party::default(), &Rules(vec![rule.parse().unwrap()]));
        let (TopicReply::Read(excerpts, true), _) = reply.unwrap() else { panic!() };
        Vec::from_iter(excerpts.into_iter().map(|it| match it.contents {
            Contents::Events(mut batch) => {
                koel_mesh::decode::<serde_json::Value>(&batch.pop().unwrap()).unwrap().to_string()
            }
            other => format!("{other:?} {:?}", it.offsets),
        }))
    };
    assert_eq!(read("west export x"), ["Expired 0..1", r#"{"n":3}"#, r#"{"n":4}"#]);
    assert_eq!(read("east export x"), ["Expired 0..1", "Withheld 1..2", "Withheld 2..3"]);
}
