//! Tuple tracking, for the at-least-once guarantee.
//!
//! All that comes of one message is a tree. Each tuple that crosses an edge, and each anchor, gets
//! a random id, which is XORed into its trees once when it is made and once when it is done. A tree
//! whose sum is zero is complete. The sums are kept in the executor of the message's spout, so
//! there is no acker to pass through, and fused steps need no ids at all.

mod anchor;
mod ledger;
mod roots;
mod tracker;

use std::sync::Arc;

pub use anchor::{Anchor, anchored};
use crossbeam_channel::{Receiver, Sender, unbounded};
pub use ledger::MAX_PENDING;
pub(crate) use roots::Roots;
pub(crate) use tracker::{Tag, Tagging, Tracker};

use crate::executor::Bell;
use crate::fault::Failure;
use crate::policy::Retries;

/// Names one try of one message: a ledger, a slot in it, and how often that slot has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// What a ledger hears.
pub(crate) struct Note(Contents);

enum Contents {
    Xors(Vec<(Tree, u64)>),
    Failed(Tree, Arc<Complaint>),
}

/// Why a tree failed.
struct Complaint {
    bolt: Arc<Suspect>,
    error: String,
    tuple: Option<String>,
}

impl Complaint {
    fn new(bolt: Arc<Suspect>, failure: Failure) -> Arc<Self> {
        let (error, tuple) = (failure.to_string(), failure.tuple.map(|(text, _)| text));
        Arc::new(Self { bolt, error, tuple })
    }

    fn send(self: &Arc<Self>, tree: Tree) {
        self.bolt.post.send(tree.ledger(), Contents::Failed(tree, self.clone()));
    }
}

/// One executor of a component, as complaints name it.
struct Suspect {
    component: Arc<str>,
    executor: usize,
    retries: Retries,
    post: Arc<Post>,
}

/// The way to each ledger of a run.
#[derive(Default)]
pub(crate) struct Post(Vec<(Sender<Note>, Arc<Bell>)>);

impl Post {
    /// Adds the ledger of the executor that `bell` wakes. Returns its number and its notes.
    pub fn add(&mut self, bell: Arc<Bell>) -> (usize, Receiver<Note>) {
        // The bound on pending messages bounds these, and a note that waited could stall the spout.
        let (sender, notes) = unbounded();
        self.0.push((sender, bell));
        (self.0.len() - 1, notes)
    }

    fn send(&self, ledger: usize, contents: Contents) {
        let (notes, bell) = &self.0[ledger];
        // If the spout has closed, the run is over.
        let _ = notes.send(Note(contents));
        bell.ring();
    }
}
