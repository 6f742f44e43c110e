//! Tuple tracking, for the at-least-once guarantee.
//!
//! All that comes of one message is a tree. Each tuple that crosses an edge, and each anchor, gets
//! a random id, which is XORed into its trees once when it is made and once when it is done. A tree
//! whose sum is zero is complete. The sums are kept in the executor of the message's spout, so
//! there is no acker to pass through, and fused steps need no ids at all.

mod anchor;
mod ledger;
mod post;
mod roots;
mod tracker;

pub use anchor::{Anchor, anchored};
pub use ledger::MAX_PENDING;
pub(crate) use post::{Ledgers, Note};
pub(crate) use roots::Roots;
use serde::{Deserialize, Serialize};
pub(crate) use tracker::{Tag, Tagging, Tracker};

/// Names one try of one message: a ledger, a slot in it, and how often that slot has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Tree(u64);

impl Tree {
    const BITS: u32 = 24;

    fn new(ledger: usize, slot: usize, generation: u32) -> Self {
        let generation = u64::from(generation) % (1 << Self::BITS);
        Self(((ledger as u64) << Self::BITS | slot as u64) << Self::BITS | generation)
    }

    fn ledger(self) -> usize {
        (self.0 >> (2 * Self::BITS)) as usize
    }

    fn slot(self) -> usize {
        (self.0 >> Self::BITS) as usize % (1 << Self::BITS)
    }
}
