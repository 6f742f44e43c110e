//! Which broker stands where. The master decides that, and every broker has all of it.

mod arrange;
mod core;

use std::collections::BTreeSet;

pub use arrange::{Candidate, Likes, Shape};
use koel_protocol::{HolderId, Name};
use serde::{Deserialize, Serialize};

pub use self::core::Core;
use crate::Rules;

/// A broker is known by its worker's certificate.
pub type BrokerId = HolderId;

/// The groups, and so the trees and the core.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Grows with each change.
    pub version: u64,
    /// The sizes that it was made for.
    pub shape: Shape,
    /// What the gateways enforce.
    pub rules: Rules,
    /// In the order of the core. None is empty, and each is of one zone. The first member is the
    /// super node, and the rest fill its tree level by level.
    pub groups: Vec<Vec<Member>>,
}

/// One broker in the layout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Its worker's certificate.
    pub id: BrokerId,
    /// Its worker's name.
    pub name: Name,
    /// And zone.
    pub zone: Option<Name>,
    /// A host and a port.
    pub address: String,
    /// The version since which it has been in the layout without a break.
    pub since: u64,
}

/// A group's number, and a position in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// The group.
    pub group: usize,
    /// Zero for the super node.
    pub slot: usize,
}

impl Layout {
    /// Every broker with its place.
    pub fn members(&self) -> impl Iterator<Item = (Place, &Member)> {
        self.groups.iter().enumerate().flat_map(|(group, members)| {
            members.iter().enumerate().map(move |(slot, member)| (Place { group, slot }, member))
        })
    }

    /// Where a broker is, if it is in the mesh.
    pub fn find(&self, id: BrokerId) -> Option<(Place, &Member)> {
        self.members().find(|(_, member)| member.id == id)
    }

    /// A super node has none.
    pub fn parent(&self, Place { group, slot }: Place) -> Option<&Member> {
        Some(&self.groups[group][self.shape.parent(slot)?])
    }

    /// Those whose parent is at this place.
    pub fn children(&self, Place { group, slot }: Place) -> impl Iterator<Item = &Member> {
        self.groups[group].iter().skip(slot * self.shape.fan_out + 1).take(self.shape.fan_out)
    }

    /// The links between the groups.
    pub fn core(&self) -> Core {
        Core { size: self.groups.len() as u64, k: self.shape.k as u64 }
    }

    /// The brokers that the one at this place sends to or hears from.
    pub fn neighbours(&self, place: Place) -> BTreeSet<BrokerId> {
        let core = self.core();
        let sends = |from, to| core.successors(from).any(|it| it == to);
        let groups = (0..self.groups.len()).take_while(|_| place.slot == 0);
        let linked = groups.filter(|&other| sends(place.group, other) || sends(other, place.group));
        let members = linked.map(|group| &self.groups[group][0]);
        members.chain(self.parent(place)).chain(self.children(place)).map(|it| it.id).collect()
    }
}
