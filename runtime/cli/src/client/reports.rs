//! The tables that `koel` prints for people.

use std::collections::BTreeSet;
use std::io::Result;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use koel_mesh::{BrokerView, Counters, MeshView};
use koel_protocol::{CertificateView, TopologyView, WorkerView};

use crate::text::{percent, print, print_table, weights};

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

fn time(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        .to_string()
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(" ")
}

pub fn topologies(views: &[TopologyView]) -> Result<()> {
    let rows = views.iter().map(|view| {
        let reason =
            view.reason.as_deref().and_then(|reason| reason.lines().next()).unwrap_or_default();
        let (name, state) = (view.name.to_string(), view.state.to_string());
        [
            name,
            state,
            view.binary.clone(),
            view.executors.to_string(),
            view.workers.len().to_string(),
            format!("{reason:.80}{}", if reason.chars().count() > 80 { "..." } else { "" }),
        ]
    });
    print_table(["NAME", "STATE", "BINARY", "EXECUTORS", "WORKERS", ""], rows)
}

pub fn workers(views: &[WorkerView]) -> Result<()> {
    let rows = views.iter().map(
        |WorkerView {
             name,
             state,
             zone,
             labels,
             address,
             capacity,
             load,
             executors,
             broker_only,
             ..
         }| {
            [
                name.to_string(),
                state.clone(),
                joined(zone),
                joined(labels),
                address.clone(),
                if *broker_only { "broker only".into() } else { executors.to_string() },
                format!("{:.2} of {}", load.cpu, capacity.cpu),
                format!("{} of {}", size(load.memory), size(capacity.memory)),
                format!("{}/s", size(load.disk)),
                format!("{}/s", size(load.network)),
            ]
        },
    );
    print_table(
        [
            "NAME",
            "STATE",
            "ZONE",
            "LABELS",
            "ADDRESS",
            "EXECUTORS",
            "CPU",
            "MEMORY",
            "DISK",
            "NETWORK",
        ],
        rows,
    )
}

pub fn certificates(views: &[CertificateView]) -> Result<()> {
    let rows = views.iter().map(|CertificateView { name, role, expires_at, revoked }| {
        [
            name.to_string(),
            role.to_string(),
            if *revoked { "revoked".into() } else { time(*expires_at) },
        ]
    });
    print_table(["NAME", "ROLE", "EXPIRES"], BTreeSet::from_iter(rows))
}

pub fn status(view: &TopologyView) -> Result<()> {
    let TopologyView { name, state, figures, balance, .. } = view;
    print(format_args!(
        "{name}: {state}{}",
        view.reason.as_ref().map(|why| format!(": {why}")).unwrap_or_default()
    ))?;
    let facts = [
        ("binary", format!("{} ({:.12})", view.binary, view.hash.to_string())),
        ("arguments", joined(&view.arguments)),
        ("side files", joined(&view.files)),
        ("secrets", joined(&view.secrets)),
        ("memory limit", joined(view.memory_limit.map(size))),
        ("epoch", view.epoch.to_string()),
        ("checkpoints", figures.checkpoints.to_string()),
        ("balancer", format!("{}{}", balance.method, if view.moving { " (moving)" } else { "" })),
        ("weights", joined(balance.weights.map(weights))),
        (
            "peak demand",
            joined(balance.peak.as_ref().map(|(ratio, of)| format!("{} of {of}", percent(*ratio)))),
        ),
        ("last move", joined(view.move_error.as_ref().map(|why| format!("given up: {why}")))),
    ];
    let facts = facts.into_iter().chain(balance.findings.iter().map(|it| ("note", it.clone())));
    let counts = figures
        .setbacks
        .iter()
        .chain(&figures.counters)
        .map(|(name, count)| (name.as_str(), count.to_string()));
    let facts = facts.chain(counts).filter(|(_, value)| !value.is_empty());
    print_table(["", ""], facts.map(|(name, value)| [name.into(), value]))?;
    let components = figures.emitted.iter().map(|(name, emitted)| {
        [name.clone(), emitted.to_string(), joined(figures.state.get(name).copied().map(size))]
    });
    section(["COMPONENT", "EMITTED", "STATE"], components)?;
    let runners = view.runners.iter().map(|runner| {
        let worker =
            format!("{}{}", runner.worker, if runner.coordinates { " (coordinates)" } else { "" });
        [worker, joined(runner.pid), size(runner.memory), joined(&runner.executors)]
    });
    section(["WORKER", "PID", "MEMORY", "EXECUTORS"], runners)?;
    let gain =
        |gain: Option<f64>| joined(gain.map(|factor| format!("{:+.0}%", (factor - 1.0) * 100.0)));
    let moves = view.moves.iter().map(|it| {
        [
            time(it.time),
            gain(it.predicted_gain),
            gain(it.observed_gain),
            it.reason.clone(),
            it.changes.join(", "),
        ]
    });
    section(["MOVED", "PREDICTED", "OBSERVED", "WHY", "WHAT"], moves)?;
    let events = view
        .events
        .iter()
        .map(|it| [time(it.time), it.text.lines().next().unwrap_or_default().into()]);
    section(["TIME", "EVENT"], events)
}

fn section<const N: usize>(
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Result<()> {
    if rows.len() == 0 { Ok(()) } else { print("").and_then(|()| print_table(header, rows)) }
}

pub fn mesh(view: &MeshView) -> Result<()> {
    let supers = || view.brokers.iter().filter(|it| it.parent.is_none());
    let state = if view.settled { "settled" } else { "being repaired" };
    print(format_args!(
        "brokers: {}, groups: {}, k: {}, {state}\n",
        view.brokers.len(),
        supers().count(),
        view.k
    ))?;
    let (mut rows, mut left) = (Vec::new(), Vec::from_iter(supers().rev().map(|it| (it, 0))));
    while let Some((
        BrokerView { name, zone, group, publishers, subscriptions, counters, .. },
        depth,
    )) = left.pop()
    {
        let children = view.brokers.iter().filter(|it| it.parent.as_ref() == Some(name));
        left.extend(children.rev().map(|it| (it, depth + 2)));
        let counts = [
            *publishers as u64,
            *subscriptions as u64,
            counters.published,
            counters.delivered,
            counters.cut_off,
        ];
        let [a, b, c, d, e] = counts.map(|it| it.to_string());
        rows.push([group.to_string(), joined(zone), format!("{:depth$}{name}", ""), a, b, c, d, e]);
    }
    let header = [
        "GROUP",
        "ZONE",
        "BROKER",
        "PUBLISHERS",
        "SUBSCRIPTIONS",
        "PUBLISHED",
        "DELIVERED",
        "CUT OFF",
    ];
    print_table(header, rows)?;
    if supers().count() > 1 {
        print("")?;
        let gateways = supers().map(|it| {
            let Counters { exported, imported, blocked, delayed, .. } = it.counters;
            let [a, b, c, d] = [exported, imported, blocked, delayed].map(|it| it.to_string());
            [it.name.to_string(), a, b, c, d]
        });
        print_table(["GATEWAY", "EXPORTED", "IMPORTED", "BLOCKED", "DELAYED"], gateways)?;
    }
    let mut links = Vec::from_iter(&view.links);
    links.sort_by_key(|it| !it.core);
    let links = links.into_iter().map(|it| {
        let (kind, state) =
            (if it.core { "core" } else { "tree" }, if it.broken { "broken" } else { "" });
        [
            kind.into(),
            it.from.to_string(),
            it.to.to_string(),
            it.traffic.events.to_string(),
            size(it.traffic.bytes),
            state.into(),
        ]
    });
    section(["LINK", "FROM", "TO", "EVENTS", "BYTES", ""], links)?;
    view.rules.0.iter().try_for_each(|rule| print(format_args!("rule: {rule}")))?;
    view.left_out.iter().try_for_each(|it| {
        print(format_args!("left out for now: `{it}`, which other brokers cannot reach"))
    })
}
