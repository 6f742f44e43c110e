//! The index of a checkpoint: whose state is in which pieces.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Store;

/// A piece of up to this size is kept in the index, which spares it a file and two syncs.
const INLINE: usize = 4 << 10;
/// A chain of more pieces has its small ones joined, until they make about `JOINED` bytes.
const SHORT_CHAIN: usize = 16;
const JOINED: usize = 16 << 20;
/// A runner stores a piece of this size by itself, and sends smaller ones to the coordinator.
const UPLOADED: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    /// The seed of the key hash, on which the key groups depend.
    pub seed: u64,
    /// The spouts that have finished. So has every bolt that only they feed.
    pub finished: BTreeSet<String>,
    /// Whether sinks may still have to commit what this checkpoint holds.
    pub uncommitted: bool,
    /// For each component, and each kind of state that it has, a chain from each executor.
    pub components: BTreeMap<String, BTreeMap<Kind, Vec<Chain>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Keyed,
    Executor,
}

/// One executor's state of one kind: all of it at some time, and then what changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Chain {
    /// The executor's key groups.
    pub groups: Range<usize>,
    pieces: Vec<Piece>,
}

/// Whole sections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Piece {
    Inline(Bytes),
    File { name: String, size: usize },
}

/// What one executor saves of one kind of state at one barrier.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub component: Arc<str>,
    pub kind: Kind,
    pub groups: Range<usize>,
    /// Whether it adds to the executor's chain, or starts a new one.
    pub continues: bool,
    /// Here an inline piece may have any size.
    pub pieces: Vec<Piece>,
}

impl Part {
    /// Stores the large pieces, so that they need not pass through the coordinator's runner.
    pub fn upload(&mut self, store: &dyn Store) -> Result<()> {
        for piece in &mut self.pieces {
            if let Piece::Inline(bytes) = piece
                && bytes.len() >= UPLOADED
            {
                let name = super::persistently(|| store.put_for_another(bytes.clone()))?;
                *piece = Piece::File { name, size: bytes.len() };
            }
        }
        Ok(())
    }
}

impl Index {
    pub fn chains(&self, component: &str, kind: Kind) -> &[Chain] {
        self.components.get(component).and_then(|kinds| kinds.get(&kind)).map_or(&[], Vec::as_slice)
    }

    /// Whether the component has anything to lose.
    pub fn holds(&self, component: &str, kind: Kind) -> bool {
        self.chains(component, kind).iter().any(|chain| !chain.pieces.is_empty())
    }

    /// The bytes that are stored for the component.
    pub fn size(&self, component: &str) -> usize {
        let chains =
            self.components.get(component).into_iter().flat_map(BTreeMap::values).flatten();
        let sizes = chains.flat_map(|chain| &chain.pieces).map(|piece| match piece {
            Piece::Inline(bytes) => bytes.len(),
            Piece::File { size, .. } => *size,
        });
        sizes.sum()
    }

    /// The index that has `parts` and nothing else. Their pieces are written to the store.
    pub fn followed_by(&self, mut parts: Vec<Part>, store: &dyn Store) -> Result<Self> {
        let mut next = Self { seed: self.seed, ..Self::default() };
        parts.sort_by_key(|part| part.groups.start);
        for Part { component, kind, groups, continues, pieces } in parts {
            let mut earlier = self.chains(&component, kind).iter();
            let mut chain = if continues {
                earlier.find(|chain| chain.groups == groups).expect("the chain was begun").clone()
            } else {
                Chain { groups, pieces: Vec::new() }
            };
            for piece in pieces {
                match piece {
                    Piece::Inline(bytes) => chain.append(bytes, store)?,
                    Piece::File { .. } => chain.pieces.push(piece),
                }
            }
            let kinds = next.components.entry(component.to_string()).or_default();
            kinds.entry(kind).or_default().push(chain);
        }
        Ok(next)
    }

    /// The names of the files that it needs.
    pub fn files(&self) -> HashSet<&str> {
        let chains = self.components.values().flat_map(BTreeMap::values).flatten();
        let names = chains.flat_map(|chain| &chain.pieces).filter_map(|piece| match piece {
            Piece::Inline(_) => None,
            Piece::File { name, .. } => Some(name.as_str()),
        });
        names.collect()
    }
}

impl Chain {
    /// Reads the pieces, oldest first.
    pub fn read(&self, store: &dyn Store) -> impl Iterator<Item = Result<Bytes>> {
        self.pieces.iter().map(|piece| piece.read(store))
    }

    /// A piece is joined only to one of about its size, so each byte is rewritten a logarithmic
    /// number of times, and a trickle of changes does not make endless files.
    fn append(&mut self, bytes: Bytes, store: &dyn Store) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (mut size, mut joined) = (bytes.len(), vec![bytes]);
        let long = self.pieces.len() >= SHORT_CHAIN;
        while let Some(last) = self.pieces.pop_if(|last| match last {
            Piece::Inline(_) => size <= INLINE,
            Piece::File { size: last, .. } => long && *last <= 2 * size && size < JOINED / 2,
        }) {
            joined.insert(0, last.read(store)?);
            size += joined[0].len();
        }
        let bytes = if let [only] = &joined[..] { only.clone() } else { joined.concat().into() };
        self.pieces.push(if size <= INLINE {
            Piece::Inline(bytes)
        } else {
            Piece::File { name: super::persistently(|| store.put(bytes.clone()))?, size }
        });
        Ok(())
    }
}

impl Piece {
    fn read(&self, store: &dyn Store) -> Result<Bytes> {
        match self {
            Self::Inline(bytes) => Ok(bytes.clone()),
            Self::File { name, .. } => super::persistently(|| store.get(name)),
        }
    }
}
