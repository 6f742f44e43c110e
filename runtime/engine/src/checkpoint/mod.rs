//! Checkpoints: what an executor saves at a barrier, how it is stored, and how it is found again.

mod index;
mod snapshot;
mod writer;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
pub(crate) use index::{Index, Kind, Part, Piece};
pub use snapshot::{ExecutorState, Replayable, Replicated, Resume, Saved, Snapshot};
pub use writer::persistently;
pub(crate) use writer::{Job, Writer};

use crate::codec::{Decoder, Encoder};

/// Durable storage for one topology. Calls block, and come from several threads.
///
/// An error that is marked [`permanent`](crate::permanent) is not tried again.
pub trait Store: Send + Sync {
    /// The location, for messages.
    fn place(&self) -> &str;

    /// Whether another process can resume from it.
    fn is_durable(&self) -> bool;

    /// What was last published, by this run or an earlier one.
    fn latest(&self) -> Result<Option<Bytes>>;

    /// Makes `index` the checkpoint, unless another run has published since `latest`.
    fn publish(&self, index: &[u8]) -> Result<()>;

    /// Writes data for the next index to name, and returns its name.
    fn put(&self, data: Bytes) -> Result<String>;

    /// Like `put`, in a runner that does not publish the index.
    fn put_for_another(&self, data: Bytes) -> Result<String> {
        self.put(data)
    }

    /// Reads what `put` wrote.
    fn get(&self, name: &str) -> Result<Bytes>;

    /// Removes earlier checkpoints, except the data that is still `needed`.
    fn clean(&self, needed: &HashSet<&str>) -> Result<()>;

    /// The log of input that belongs to a spout.
    fn log(self: Arc<Self>, spout: &str) -> Arc<dyn Log>;
}

/// Numbered entries that outlive the process. Calls block.
pub trait Log: Send + Sync {
    /// Adds an entry. It is durable when this returns.
    fn append(&self, number: u64, entry: Bytes) -> Result<()>;

    /// The numbers from the first entry to the last.
    fn entries(&self) -> Result<Range<u64>>;

    /// Reads an entry.
    fn entry(&self, number: u64) -> Result<Bytes>;

    /// Removes the entries below `number`.
    fn trim(&self, number: u64) -> Result<()>;
}

/// A run of values with its length in front. Saved state is made of these, so that one piece of
/// it can be appended to another without a look inside.
pub(crate) struct Section {
    pub encoder: Encoder,
    start: usize,
}

impl Section {
    /// Starts a section at the end of `bytes`.
    pub fn after(mut bytes: Vec<u8>) -> Self {
        bytes.extend(0_u64.to_le_bytes());
        Self { start: bytes.len(), encoder: Encoder::after(bytes) }
    }

    /// Gives the bytes back. A section with no value is left out.
    pub fn end(self) -> Vec<u8> {
        let (mut bytes, header) = (self.encoder.bytes, self.start - size_of::<u64>());
        match (bytes.len() - self.start) as u64 {
            0 => bytes.truncate(header),
            length => bytes[header..self.start].copy_from_slice(&length.to_le_bytes()),
        }
        bytes
    }
}

/// A decoder for each section of `piece`.
pub(crate) fn sections(mut piece: &[u8]) -> impl Iterator<Item = Result<Decoder<'_>>> {
    std::iter::from_fn(move || {
        let (length, rest) = piece.split_first_chunk()?;
        let split = rest.split_at_checked(u64::from_le_bytes(*length) as usize);
        piece = split.map_or(&[], |(_, later)| later);
        Some(split.map(|(section, _)| Decoder::new(section)).context("a section is cut short"))
    })
}
