//! Where a store's files are: on `object_store`, or with a master that has them there.

use std::error::Error as _;
use std::ffi::OsStr;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};

use crate::location::{self, Lock};

/// Why a backend could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    /// The caller has been replaced.
    #[error("the caller has been replaced")]
    Fenced,
    /// For this reason, which may pass.
    #[error("{0}")]
    Unavailable(String),
}

type Result<T> = std::result::Result<T, BackendError>;

/// Files that are written once. Every call blocks.
pub trait Backend: Send + Sync {
    /// Writes the parts durably as one file, unless there is one. Says whether it did.
    fn create(&self, path: &str, parts: &[Bytes]) -> Result<bool>;

    /// The file, if it is there.
    fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// The names of the files in a folder.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Removes the file, if it is there.
    fn remove(&self, path: &str) -> Result<()>;

    /// Whether it refuses a writer that has been replaced.
    fn fences(&self) -> bool {
        false
    }
}

/// An object store that this process uses by itself. No path leads out of it.
pub struct Direct {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) place: String,
    pub(crate) _lock: Option<Lock>,
}

impl Direct {
    /// Opens a folder, a `file://` URL, or `memory://`. A folder is made if need be, and locked.
    pub fn open(location: &OsStr) -> crate::Result<Self> {
        location::open(location)
    }
}

/// The caller may be inside a tokio task, whose budget would never be renewed while it blocks.
fn wait<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

/// Each of `object_store`'s errors repeats the one below it, so only the last is kept.
fn unavailable(error: object_store::Error) -> BackendError {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    BackendError::Unavailable(causes.last().unwrap_or(&error).to_string())
}

impl Backend for Direct {
    fn create(&self, path: &str, parts: &[Bytes]) -> Result<bool> {
        let payload = PutPayload::from_iter(parts.iter().cloned());
        match wait(self.store.put_opts(&Path::from(path), payload, PutMode::Create.into())) {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            put => put.map(|_| true).map_err(unavailable),
        }
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        match wait(async { self.store.get(&Path::from(path)).await?.bytes().await }) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            file => file.map(Some).map_err(unavailable),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = wait(self.store.list_with_delimiter(Some(&Path::from(folder))));
        let objects = listing.map_err(unavailable)?.objects;
        Ok(objects.iter().filter_map(|object| Some(object.location.filename()?.into())).collect())
    }

    fn remove(&self, path: &str) -> Result<()> {
        match wait(self.store.delete(&Path::from(path))) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            removed => removed.map_err(unavailable),
        }
    }
}
