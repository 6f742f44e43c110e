//! What the master says of the mesh. As JSON, this is what `koel mesh --json` prints.

use std::collections::BTreeMap;

use koel_protocol::Name;
use serde::{Deserialize, Serialize};

use crate::{BrokerId, Counters, Layout, Member, Report, Rules, Traffic};

/// The mesh.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeshView {
    /// The version of its layout.
    pub version: u64,
    /// Whether every broker routes by that, and reaches its neighbours.
    pub settled: bool,
    /// How many super nodes each sends to.
    pub k: usize,
    /// The gateways' rules.
    pub rules: Rules,
    /// Group by group, each parent before its children.
    pub brokers: Vec<BrokerView>,
    /// One for each direction that events can take.
    pub links: Vec<LinkView>,
    /// The workers that are left out for now, because their neighbours could not reach them.
    pub left_out: Vec<Name>,
}

/// A broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokerView {
    /// Its worker.
    pub name: Name,
    /// Its zone.
    pub zone: Option<Name>,
    /// Its group.
    pub group: usize,
    /// A super node has none.
    pub parent: Option<Name>,
    /// Where it is called.
    pub address: String,
    /// How many publishers it has.
    pub publishers: usize,
    /// And subscriptions.
    pub subscriptions: usize,
    /// What it has counted since it started.
    pub counters: Counters,
}

/// One direction of a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkView {
    /// The sender.
    pub from: Name,
    /// The receiver.
    pub to: Name,
    /// Whether it is of the core, and not of a tree.
    pub core: bool,
    /// Whether the sender has lost it.
    pub broken: bool,
    /// What it has carried.
    pub traffic: Traffic,
}

impl MeshView {
    /// That of a layout whose brokers have last reported this.
    pub fn new(layout: &Layout, reports: &BTreeMap<BrokerId, Report>, left_out: Vec<Name>) -> Self {
        let (mut brokers, mut links, mut settled, silent) =
            (Vec::new(), Vec::new(), true, Report::default());
        for (place, Member { id, name, zone, address, .. }) in layout.members() {
            let (report, parent) = (reports.get(id).unwrap_or(&silent), layout.parent(place));
            settled &= report.version == Some(layout.version) && report.broken.is_empty();
            let core = layout.core().successors(place.group).filter(|_| place.slot == 0);
            let core = core.map(|group| (&layout.groups[group][0], true));
            let tree = parent.into_iter().chain(layout.children(place)).map(|it| (it, false));
            links.extend(core.chain(tree).map(|(to, core)| LinkView {
                from: name.clone(),
                to: to.name.clone(),
                core,
                broken: report.broken.contains(&to.id),
                traffic: report.sent.get(&to.id).copied().unwrap_or_default(),
            }));
            brokers.push(BrokerView {
                name: name.clone(),
                zone: zone.clone(),
                group: place.group,
                parent: parent.map(|it| it.name.clone()),
                address: address.clone(),
                publishers: report.publishers,
                subscriptions: report.subscriptions,
                counters: report.counters,
            });
        }
        let Layout { version, shape, rules, .. } = layout;
        Self {
            version: *version,
            settled,
            k: shape.k,
            rules: rules.clone(),
            brokers,
            links,
            left_out,
        }
    }
}
