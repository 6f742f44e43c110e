//! Keeps the mesh's layout in step with the workers. It takes events and the time, and does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use koel_mesh::{BrokerId, Candidate, Layout, Member, MeshView, Report, Rules, Shape};
use koel_protocol::Name;

/// How often brokers may change places for a better fit.
const IMPROVE: Duration = Duration::from_secs(30);
/// How long a link may be broken, between two workers that are up, before one is left out.
const TROUBLE: Duration = Duration::from_secs(4);
/// For how long at first. It doubles each time, up to five times.
const BAN: Duration = Duration::from_secs(30);

/// A worker that is not lost.
pub struct Host {
    pub id: BrokerId,
    pub name: Name,
    pub zone: Option<Name>,
    pub is_up: bool,
    /// Cores.
    pub spare: f64,
}

pub struct Mesh {
    pub layout: Arc<Layout>,
    /// Whether that must be stored.
    pub changed: bool,
    /// The brokers that are attending, each with the number of its call, and its address.
    attending: BTreeMap<BrokerId, (u64, String)>,
    calls: u64,
    reports: BTreeMap<BrokerId, Report>,
    troubled_since: Option<Duration>,
    /// Those that have been left out: until when, and how often.
    banned: BTreeMap<BrokerId, (Name, Duration, u32)>,
    improved: Duration,
}

/// Versions come from the clock, so that a master that is restored from a backup is still obeyed.
fn after(version: u64, now: Duration) -> u64 {
    (version + 1).max(now.as_millis() as u64)
}

impl Mesh {
    pub fn new(mut layout: Layout, shape: Shape, rules: Rules, now: Duration) -> Self {
        let changed = (shape, &rules) != (layout.shape, &layout.rules);
        if changed {
            layout = Layout { version: after(layout.version, now), shape, rules, ..layout };
        }
        let (attending, calls, reports, troubled_since, banned) = Default::default();
        Self {
            layout: layout.into(),
            changed,
            attending,
            calls,
            reports,
            troubled_since,
            banned,
            improved: now,
        }
    }

    /// Returns the number of the call.
    pub fn attend(&mut self, id: BrokerId, address: String) -> u64 {
        self.calls += 1;
        self.attending.insert(id, (self.calls, address));
        self.banned.remove(&id);
        self.calls
    }

    pub fn hear(&mut self, id: BrokerId, report: Report) {
        self.reports.insert(id, report);
    }

    pub fn hang_up(&mut self, id: BrokerId, call: u64) {
        if self.attending.get(&id).is_some_and(|(current, _)| *current == call) {
            self.attending.remove(&id);
            self.reports.remove(&id);
        }
    }

    pub fn advance(&mut self, hosts: Vec<Host>, now: Duration) {
        self.ban_unreachable(&hosts, now);
        let members =
            BTreeMap::from_iter(self.layout.members().map(|(_, it)| (it.id, &it.address)));
        let allowed =
            hosts.into_iter().filter(|it| self.banned.get(&it.id).is_none_or(|ban| ban.1 < now));
        let candidates =
            Vec::from_iter(allowed.filter_map(|Host { id, name, zone, is_up, spare }| {
                let attending =
                    self.attending.get(&id).filter(|_| is_up).map(|(_, address)| address);
                let address = attending.or(members.get(&id).copied())?.clone();
                let likes = self.reports.get(&id).map(|it| it.likes).unwrap_or_default();
                Some(Candidate {
                    member: Member { id, name, zone, address, since: 0 },
                    spare,
                    likes,
                })
            }));
        let (mut layout, improve) = (Layout::clone(&self.layout), now > self.improved + IMPROVE);
        if improve {
            self.improved = now;
        }
        if layout.arrange(&candidates, after(layout.version, now), improve) {
            (self.layout, self.changed) = (layout.into(), true);
        }
    }

    /// Publishers wait for a broker that cannot be reached. Of the ends of broken links, the one that
    /// has most goes, or else the one that is lowest in its tree.
    fn ban_unreachable(&mut self, hosts: &[Host], now: Duration) {
        let up = BTreeSet::from_iter(hosts.iter().filter(|it| it.is_up).map(|it| it.id));
        let links = self
            .reports
            .iter()
            .flat_map(|(id, it)| it.broken.iter().map(|peer| [*id.min(peer), *id.max(peer)]));
        let broken =
            BTreeSet::from_iter(links.filter(|ends| ends.iter().all(|it| up.contains(it))));
        self.troubled_since = (!broken.is_empty()).then(|| self.troubled_since.unwrap_or(now));
        if self.troubled_since.take_if(|since| now > *since + TROUBLE).is_none() {
            return;
        }
        let count = |id| broken.iter().filter(|ends| ends.contains(&id)).count();
        let ranked =
            self.layout.members().map(|(place, it)| ((count(it.id), place.slot, it.since), it));
        if let Some(((1.., ..), Member { id, name, .. })) = ranked.max_by_key(|(rank, _)| *rank) {
            let times = self.banned.get(id).map_or(0, |ban| (ban.2 + 1).min(5));
            let time = BAN * (1 << times);
            tracing::warn!(
                "other brokers cannot reach that of `{name}`: it is left out of the mesh for {} s",
                time.as_secs()
            );
            self.banned.insert(*id, (name.clone(), now + time, times));
        }
    }

    pub fn view(&self, now: Duration) -> MeshView {
        let banned = self.banned.values().filter(|ban| ban.1 >= now).map(|ban| ban.0.clone());
        MeshView::new(&self.layout, &self.reports, banned.collect())
    }
}

#[cfg(test)]
mod tests {
    use koel_protocol::HolderId;

    use super::*;

    fn at(mesh: &mut Mesh, seconds: u64) -> Vec<u64> {
        let host = |id| Host {
            id: HolderId(id),
            name: format!("w{id}").parse().unwrap(),
            zone: None,
            is_up: true,
            spare: 1.0,
        };
        mesh.advance((0..4).map(host).collect(), Duration::from_secs(seconds));
        mesh.layout.members().map(|(_, it)| it.id.0).collect()
    }

    #[test]
    fn a_broker_that_its_parent_cannot_reach_is_left_out_for_longer_each_time() {
        let mut mesh =
            Mesh::new(Layout::default(), Shape::default(), Rules::default(), Duration::ZERO);
        (0..4).for_each(|id| _ = mesh.attend(HolderId(id), "host:1".into()));
        for (start, ban) in [(1, 30), (100, 60)] {
            assert_eq!(at(&mut mesh, start).len(), 4);
            mesh.hear(HolderId(0), Report { broken: vec![HolderId(2)], ..Report::default() });
            assert_eq!([0, 4].map(|later| at(&mut mesh, start + later).len()), [4, 4]);
            assert_eq!(at(&mut mesh, start + 5), [0, 1, 3]);
            mesh.hear(HolderId(0), Report::default());
            assert_eq!([5, 6].map(|later| at(&mut mesh, start + later + ban).len()), [3, 4]);
        }
    }

    #[test]
    fn a_master_that_starts_again_keeps_the_layout() {
        let mut mesh =
            Mesh::new(Layout::default(), Shape::default(), Rules::default(), Duration::ZERO);
        (0..4).for_each(|id| _ = mesh.attend(HolderId(id), "host:1".into()));
        at(&mut mesh, 1);
        let stored = serde_json::from_str(&serde_json::to_string(&mesh.layout).unwrap()).unwrap();
        let mut again =
            Mesh::new(stored, Shape::default(), Rules::default(), Duration::from_secs(5));
        at(&mut again, 6);
        assert_eq!((again.layout, again.changed), (mesh.layout, false));
    }
}
