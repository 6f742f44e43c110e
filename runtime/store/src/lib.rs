//! Durable storage for a topology, and for [`Topics`], on `object_store`.
//!
//! A [`Store`] holds a numbered manifest, the data that the manifest names, and logs of input. It
//! does not know what any of them mean. It sees to it that what was written is on disk, that damage
//! is noticed, and that only one run writes. Every call blocks.

mod backend;
mod envelope;
mod location;
mod objects;
mod store;
mod topics;

use std::io;

pub use backend::{Backend, BackendError, Direct};
pub use envelope::FORMAT;
pub use store::Store;
pub use topics::{Retention, Stamp, Topics};

/// Why the store could not do what was asked. Each message names the file or folder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The location is a URL of a kind that is not supported.
    #[error("cannot keep state at {0}: give a folder, a file:// URL or memory://")]
    Location(String),
    /// The folder cannot be made or locked.
    #[error("cannot keep state in {0}")]
    Folder(String, #[source] io::Error),
    /// Another process has the folder open.
    #[error("another run is using the state in {0}")]
    Busy(String),
    /// Another run has claimed the store since this one did.
    #[error("another run has taken over the state in {0}, so this one commits no more")]
    Fenced(String),
    /// A file is not as it was written.
    #[error("the checkpoint file {0} is damaged: {1}")]
    Damaged(String, &'static str),
    /// A file was written by a later version of Koel.
    #[error("{0} has format version {1}, but this version of Koel reads only up to {FORMAT}")]
    Newer(String, u32),
    /// There is no room for another topic, or for another pattern.
    #[error("cannot add `{0}`: the store has room for {1} durable topics, and as many patterns")]
    Full(String, usize),
    /// Reading, writing, listing or removing failed. It may work later.
    #[error("cannot {0} {1}: {2}")]
    Unavailable(&'static str, String, String),
}

impl Error {
    /// Whether trying again could help.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(..))
    }
}

type Result<T> = std::result::Result<T, Error>;
