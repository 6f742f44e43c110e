//! Changes a layout as brokers come and go, and as their subscriptions change, moving few others.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::{BrokerId, Layout, Member, Place};
use crate::Pattern;
use crate::topic::{ANY, REST};

/// What a topic costs on a link of the core, where one in a tree costs 1.
const CORE_COST: u32 = 3;
/// For how many brokers at once a better place is looked for.
const LOOKED_AT: usize = 32;

/// The sizes of a mesh.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// How many super nodes each sends to. It is at least two.
    pub k: usize,
    /// The most brokers in a group.
    pub group: usize,
    /// The most children of a broker.
    pub fan_out: usize,
}

impl Default for Shape {
    fn default() -> Self {
        Self { k: 4, group: 16, fan_out: 4 }
    }
}

impl Shape {
    pub(super) fn parent(self, slot: usize) -> Option<usize> {
        Some(slot.checked_sub(1)? / self.fan_out)
    }
}

/// A sketch of what a broker's own clients subscribe to: a bit for each family of topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Likes(u128);

impl<'a> FromIterator<&'a Pattern> for Likes {
    /// The family of a pattern is its first part.
    fn from_iter<I: IntoIterator<Item = &'a Pattern>>(patterns: I) -> Self {
        Self(patterns.into_iter().fold(0, |bits, pattern| match pattern.parts().next() {
            Some(ANY | REST) | None => u128::MAX,
            Some(family) => bits | 1 << (xxh3_64(family.as_bytes()) % 128),
        }))
    }
}

impl Likes {
    /// The families that only one of them wants.
    fn distance(self, other: Self) -> u32 {
        (self.0 ^ other.0).count_ones()
    }
}

/// A broker that should be in the mesh.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// Its `since` is ignored.
    pub member: Member,
    /// The cores that it has to spare.
    pub spare: f64,
    /// What it subscribes to.
    pub likes: Likes,
}

struct Arranger<'a> {
    layout: &'a mut Layout,
    known: BTreeMap<BrokerId, &'a Candidate>,
}

impl Layout {
    /// Makes it a layout of just these brokers, with this `version` if that changes anything. With
    /// `improve`, brokers also change places where that saves traffic. Says whether it has changed.
    pub fn arrange(&mut self, candidates: &[Candidate], version: u64, improve: bool) -> bool {
        let before = self.groups.clone();
        let known = candidates.iter().map(|it| (it.member.id, it)).collect();
        let mut arranger = Arranger { layout: self, known };
        arranger.remove_gone();
        arranger.add_new(version);
        arranger.resize();
        if improve {
            arranger.improve(version);
        }
        let changed = self.groups != before;
        if changed {
            self.version = version;
        }
        changed
    }
}

impl Arranger<'_> {
    fn likes(&self, member: &Member) -> Likes {
        self.known[&member.id].likes
    }

    /// The slot with the most to spare. Of equals it is the last, which has no children.
    fn strongest(&self, group: &[Member]) -> usize {
        let spare = |slot: &usize| self.known[&group[*slot].id].spare;
        (0..group.len()).max_by(|a, b| spare(a).total_cmp(&spare(b))).unwrap_or(0)
    }

    /// The last leaf takes the place of a broker that has gone, and the last group that of an empty one.
    fn remove_gone(&mut self) {
        for at in (0..self.layout.groups.len()).rev() {
            let mut group = std::mem::take(&mut self.layout.groups[at]);
            let head = group[0].id;
            for slot in (0..group.len()).rev() {
                let member = &mut group[slot];
                match self.known.get(&member.id).filter(|it| it.member.zone == member.zone) {
                    Some(now) => *member = Member { since: member.since, ..now.member.clone() },
                    None => drop(group.swap_remove(slot)),
                }
            }
            if group.is_empty() {
                self.layout.groups.swap_remove(at);
                continue;
            }
            if group[0].id != head {
                let strongest = self.strongest(&group);
                group.swap(0, strongest);
            }
            self.layout.groups[at] = group;
        }
    }

    /// Each becomes a leaf of the group in its zone that is most like it.
    fn add_new(&mut self, version: u64) {
        let mut new = self.known.clone();
        self.layout.members().for_each(|(_, member)| _ = new.remove(&member.id));
        let mut new = Vec::from_iter(new.into_values());
        new.sort_by(|a, b| b.spare.total_cmp(&a.spare).then(a.member.name.cmp(&b.member.name)));
        for Candidate { member, likes, .. } in new {
            let (groups, limit) = (&self.layout.groups, self.layout.shape.group);
            let near = (0..groups.len()).filter(|at| groups[*at][0].zone == member.zone);
            let best = near.min_by_key(|at| {
                let wanted = groups[*at].iter().fold(0, |bits, it| bits | self.likes(it).0);
                ((likes.0 & !wanted).count_ones(), groups[*at].len() >= limit)
            });
            let member = Member { since: version, ..member.clone() };
            match best {
                Some(at) => self.layout.groups[at].push(member),
                None => self.layout.groups.push(vec![member]),
            }
            self.split_large();
        }
    }

    /// The half that is most like the member who is least like the super node leaves with that one.
    fn split_large(&mut self) {
        let limit = self.layout.shape.group;
        while let Some(at) = self.layout.groups.iter().position(|group| group.len() > limit) {
            let mut group = std::mem::take(&mut self.layout.groups[at]);
            let ours = self.likes(&group[0]);
            let likes = group.iter().map(|member| self.likes(member));
            let theirs = likes.max_by_key(|it| it.distance(ours)).unwrap_or(ours);
            group[1..].sort_by_key(|member| {
                let likes = self.likes(member);
                i64::from(likes.distance(ours)) - i64::from(likes.distance(theirs))
            });
            let mut other = group.split_off(group.len().div_ceil(2));
            let strongest = self.strongest(&other);
            other.swap(0, strongest);
            self.layout.groups[at] = group;
            self.layout.groups.push(other);
        }
    }

    /// Two groups of a zone are joined when they would fill only half of one.
    fn resize(&mut self) {
        self.split_large();
        let Layout { groups, shape, .. } = &mut *self.layout;
        for at in (0..groups.len()).rev() {
            let fits = |other: &Vec<Member>| {
                other[0].zone == groups[at][0].zone
                    && other.len() + groups[at].len() <= shape.group / 2
            };
            if let Some(other) = groups[..at].iter().position(fits) {
                let small = groups.swap_remove(at);
                groups[other].extend(small);
            }
        }
    }

    /// How many links each family of topics has to come down, summed, and how unlike the rest of the
    /// group this `slot` is. The second part lets a family gather one broker at a time.
    fn cost(&self, likes: &[u128], slot: usize) -> u32 {
        let mut cost = likes.iter().map(|other| (likes[slot] ^ other).count_ones()).sum();
        let mut wanted = SmallVec::<[u128; 16]>::from_slice(likes);
        for slot in (0..wanted.len()).rev() {
            match self.layout.shape.parent(slot) {
                Some(parent) => {
                    wanted[parent] |= wanted[slot];
                    cost += wanted[slot].count_ones();
                }
                None => cost += CORE_COST * wanted[slot].count_ones(),
            }
        }
        cost
    }

    /// `turn` chooses the brokers that are looked at.
    fn improve(&mut self, turn: u64) {
        for at in 0..self.layout.groups.len() {
            let group = &self.layout.groups[at];
            let strongest = self.strongest(group);
            let [now, most] = [0, strongest].map(|slot| self.known[&group[slot].id].spare);
            // The work of a super node takes some of what it had, which must not unseat it.
            if most > 2.0 * now + 1.0 {
                self.layout.groups[at].swap(0, strongest);
            }
        }
        let groups = self.layout.groups.iter();
        let mut likes: Vec<Vec<u128>> =
            groups.map(|group| group.iter().map(|it| self.likes(it).0).collect()).collect();
        let places = self.layout.members().map(|(place, _)| place).filter(|it| it.slot > 0);
        let places = Vec::from_iter(places);
        let start = xxh3_64(&turn.to_le_bytes()) as usize % places.len().max(1);
        for &one in places[start..].iter().chain(&places[..start]).take(LOOKED_AT) {
            let cost = |likes: &[Vec<u128>], other: Place| -> u32 {
                [one, other].map(|it| self.cost(&likes[it.group], it.slot)).iter().sum()
            };
            let zone = |place: Place| &self.layout.groups[place.group][0].zone;
            let mut best = None;
            for &other in places.iter().filter(|other| zone(**other) == zone(one)) {
                if likes[one.group][one.slot] != likes[other.group][other.slot] {
                    let before = cost(&likes, other);
                    exchange(&mut likes, one, other);
                    let gain = before.saturating_sub(cost(&likes, other));
                    exchange(&mut likes, one, other);
                    best =
                        best.max((gain > 0).then_some((gain, Reverse((other.group, other.slot)))));
                }
            }
            if let Some((_, Reverse((group, slot)))) = best {
                exchange(&mut likes, one, Place { group, slot });
                exchange(&mut self.layout.groups, one, Place { group, slot });
            }
        }
    }
}

fn exchange<T: Clone>(groups: &mut [Vec<T>], one: Place, other: Place) {
    let moved = groups[one.group][one.slot].clone();
    groups[one.group][one.slot] = std::mem::replace(&mut groups[other.group][other.slot], moved);
}
