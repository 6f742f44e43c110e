//! The mesh's rows: a publisher at one broker, and subscribers at another.

pub mod matching;
pub mod shapes;

use std::{
    io,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use koel_mesh::MeshView;
use koel_rig::{Cluster, Daemon, Host, wait_until};
use koel_workloads::{Histogram, Pace, Work, events::Part};

use crate::{
    Outcome,
    cluster::free_address,
    engine::Engine::{self, Koel, Nats, Zenoh},
    layout::Layout,
    row::{Row, Size, Venue},
    statistics::{
        Measure::{P50, P99, Rate},
        Sample,
    },
    target::Target,
};

/// How a row's events travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    subscribers: usize,
    /// Whether each broker has a network namespace, with its clients.
    is_apart: bool,
    is_paced: bool,
}

/// They differ from what `latency` gives only where they say.
pub fn rows(latency: impl Fn() -> Row, size: Size) -> Vec<Row> {
    let row = |name: &str, route, millions, about: &str| Row {
        name: format!("mesh-{name}"),
        about: about.into(),
        work: Work::Latency(Pace {
            rate: size.pick(1_000_000, 20_000),
            seconds: millions,
            warm_up_seconds: 0,
        }),
        jvm_work: None,
        venue: Venue::Mesh(route),
        engines: &[Koel, Nats, Zenoh],
        measures: &[Rate],
        targets: vec![Target::new(Rate, 2.0, &[Nats])],
        ..latency()
    };
    let plain = Route { subscribers: 1, is_apart: false, is_paced: false };
    let about = "Ten million live events of 128 bytes go from a publisher through two brokers to a subscriber, \
                 over loopback. Koel encrypts all three links, and the peers use plain TCP.";
    vec![
        row("loopback", plain, 10, about),
        row(
            "mtu-1500",
            Route { is_apart: true, ..plain },
            10,
            "The same with an MTU of 1500 between the brokers.",
        ),
        Row {
            targets: Vec::new(),
            ..row(
                "fan-out",
                Route { subscribers: 8, ..plain },
                2,
                "Two million events go to each of eight subscribers. The rate is of deliveries.",
            )
        },
        Row {
            work: Work::Latency(Pace {
                rate: 10_000,
                seconds: size.pick(5, 1),
                warm_up_seconds: 1,
            }),
            measures: &[P50, P99],
            targets: Vec::new(),
            ..row(
                "latency",
                Route { is_paced: true, ..plain },
                0,
                "From the time an event is due until the subscriber has it, at 10,000 a second. The publisher sleeps between events.",
            )
        },
    ]
}

/// One run. Each subscriber checks that it has every event once, in order.
pub fn run(route: Route, engine: Engine, work: &Work, layout: &Layout) -> Outcome<Sample> {
    let &Work::Latency(pace) = work else { return Err("the row has the wrong work".into()) };
    let hosts = if route.is_apart { Host::network(2) } else { vec![Host::loopback(); 2] };
    let programs = layout.target.join("release");
    // The peers use only its folder.
    let mut cluster = Cluster::start(&programs, hosts[0].clone(), &[]);
    let (mut addresses, mut servers) = (["w0", "w1"].map(String::from), Vec::new());
    if engine == Koel {
        hosts.iter().for_each(|host| cluster.join(host, &["--broker-only"]));
        wait_until(|| {
            Some(cluster.ask::<MeshView>(&["mesh"]))
                .is_some_and(|it| it.settled && it.brokers.len() == 2)
        });
    } else {
        cluster.master.kill();
        addresses = [free_address(&hosts[0])?, free_address(&hosts[1])?];
        let routes = [free_address(&hosts[0])?, free_address(&hosts[1])?];
        for (at, host) in hosts.iter().enumerate() {
            let mut command = host.command(if engine == Nats {
                "nats-server".into()
            } else {
                engine.program(layout)
            });
            if engine == Nats {
                command.args([
                    "--addr",
                    &host.ip,
                    "--port",
                    &addresses[at][host.ip.len() + 1..],
                    "--cluster_name=bench",
                ]);
                command.arg(format!("--cluster=nats://{}", routes[at]));
                command.args((at > 0).then(|| format!("--routes=nats://{}", routes[0])));
            } else {
                command.arg("router").args(addresses[..=at].iter().rev());
            }
            servers.push(Daemon::start(command, cluster.path(&format!("server-{at}"))));
            wait_until(|| servers[at].log().contains("Server is ready"));
        }
    }
    let program =
        if engine == Koel { programs.join("koel-events") } else { engine.program(layout) };
    let client = |role: &str, at: usize| -> Command {
        let mut command = hosts[at].command(&program);
        command
            .args(Part::args(role, &addresses[at], pace))
            .env("KOEL_PROFILE", cluster.path("master/admin.toml"));
        command.stdout(Stdio::piped());
        command
    };
    let logs = (0..route.subscribers).map(|number| cluster.path(&format!("subscriber-{number}")));
    let subscribers = Vec::from_iter(logs.map(|log| Daemon::start(client("sub", 1), log)));
    wait_until(|| subscribers.iter().all(|it| it.log().contains("subscribed")));
    // The peers do not say when the other broker knows of a subscription.
    sleep(Duration::from_millis(500));
    let _publisher = Daemon::start(
        client(if route.is_paced { "paced" } else { "pub" }, 0),
        cluster.path("publisher"),
    );

    let (mut slowest, mut latencies) = (0.0_f64, Histogram::default());
    for mut subscriber in subscribers {
        subscriber.exit();
        let printed = io::read_to_string(subscriber.stdout())?;
        let lines =
            printed.strip_prefix("seconds ").and_then(|rest| rest.trim_end().split_once('\n'));
        let (seconds, histogram) =
            lines.ok_or_else(|| format!("a subscriber has failed: {}", subscriber.log()))?;
        slowest = slowest.max(seconds.parse()?);
        latencies.merge(&histogram.parse()?);
    }
    Ok(Sample {
        rate: (pace.sent() * route.subscribers as u64) as f64 / slowest,
        latencies,
        ..Sample::default()
    })
}
