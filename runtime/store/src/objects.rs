//! Blocking calls on an object store, with every object in an envelope.

use std::error::Error as _;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};

use crate::{Error, Result, envelope};

/// Ends the name of every object. Files without it are never read or removed.
pub(crate) const ENDING: &str = ".koel";

pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    /// The location, as messages show it.
    pub place: String,
}

/// The caller may be inside a tokio task, whose budget would never be renewed while it blocks.
fn wait<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

fn path(name: &str) -> Path {
    Path::from(format!("{name}{ENDING}"))
}

impl Objects {
    pub fn new(store: Arc<dyn ObjectStore>, place: String) -> Self {
        Self { store, place }
    }

    /// Where a person finds the object.
    pub fn shown(&self, name: &str) -> String {
        format!("{}/{}", self.place, path(name))
    }

    /// Writes an object durably, unless there is one of that name. Says whether it now holds `body`.
    pub fn create(&self, name: &str, body: Bytes) -> Result<bool> {
        let payload = PutPayload::from_iter([envelope::header(name, &body), body.clone()]);
        match wait(self.store.put_opts(&path(name), payload, PutMode::Create.into())) {
            Ok(_) => Ok(true),
            // An earlier try that seemed to fail may have worked.
            Err(object_store::Error::AlreadyExists { .. }) => {
                Ok(self.find(name)?.is_some_and(|found| found == body))
            }
            Err(error) => Err(unavailable("write", self.shown(name), &error)),
        }
    }

    /// The body of an object that must be there.
    pub fn get(&self, name: &str) -> Result<Bytes> {
        self.find(name)?.ok_or_else(|| Error::Damaged(self.shown(name), "it is missing"))
    }

    pub fn find(&self, name: &str) -> Result<Option<Bytes>> {
        match wait(async { self.store.get(&path(name)).await?.bytes().await }) {
            Ok(file) => envelope::open(name, self.shown(name), file).map(Some),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(unavailable("read", self.shown(name), &error)),
        }
    }

    /// The objects in `folder` whose names start with a number, in its order, each with that number.
    pub fn list(&self, folder: &str) -> Result<Vec<(u64, String)>> {
        let listing = wait(self.store.list_with_delimiter(Some(&Path::from(folder))))
            .map_err(|error| unavailable("list", format!("{}/{folder}", self.place), &error))?;
        let numbered = listing.objects.iter().filter_map(|object| {
            let stem = object.location.filename()?.strip_suffix(ENDING)?;
            Some((stem.split('-').next()?.parse().ok()?, format!("{folder}/{stem}")))
        });
        let mut numbered: Vec<_> = numbered.collect();
        numbered.sort();
        Ok(numbered)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match wait(self.store.delete(&path(name))) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(unavailable("remove", self.shown(name), &error)),
        }
    }
}

/// Each of `object_store`'s errors repeats the one below it, so only the last is kept.
fn unavailable(action: &'static str, shown: String, error: &object_store::Error) -> Error {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    Error::Unavailable(action, shown, causes.last().unwrap_or(error).to_string())
}
