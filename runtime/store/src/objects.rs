//! The objects of a backend, each in an envelope.

use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;

use crate::{Backend, BackendError, Error, Result, envelope};

/// Ends the name of every object. Files without it are never read or removed.
pub(crate) const ENDING: &str = ".koel";

pub(crate) struct Objects {
    pub backend: Arc<dyn Backend>,
    /// The location, as messages show it.
    pub place: String,
}

fn path(name: &str) -> String {
    format!("{name}{ENDING}")
}

impl Objects {
    /// Where a person finds the object.
    pub fn shown(&self, name: &str) -> String {
        format!("{}/{}", self.place, Path::from(path(name)))
    }

    /// Writes an object durably, unless there is one of that name. Says whether it now holds `body`.
    pub fn create(&self, name: &str, body: Bytes) -> Result<bool> {
        let created =
            self.backend.create(&path(name), &[envelope::header(name, &body), body.clone()]);
        // An earlier try that seemed to fail may have worked.
        Ok(created.map_err(|error| self.failed("write", self.shown(name), error))?
            || self.find(name)?.is_some_and(|found| found == body))
    }

    /// The body of an object that must be there.
    pub fn get(&self, name: &str) -> Result<Bytes> {
        self.find(name)?.ok_or_else(|| Error::Damaged(self.shown(name), "it is missing"))
    }

    pub fn find(&self, name: &str) -> Result<Option<Bytes>> {
        let file = self
            .backend
            .get(&path(name))
            .map_err(|error| self.failed("read", self.shown(name), error))?;
        file.map(|file| envelope::open(name, self.shown(name), file)).transpose()
    }

    /// The objects in `folder` whose names start with a number, in its order, each with that number.
    pub fn list(&self, folder: &str) -> Result<Vec<(u64, String)>> {
        let names = self.backend.list(folder);
        let names = names
            .map_err(|error| self.failed("list", format!("{}/{folder}", self.place), error))?;
        let numbered = names.iter().filter_map(|name| {
            let stem = name.strip_suffix(ENDING)?;
            Some((stem.split('-').next()?.parse().ok()?, format!("{folder}/{stem}")))
        });
        let mut numbered: Vec<_> = numbered.collect();
        numbered.sort();
        Ok(numbered)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.backend
            .remove(&path(name))
            .map_err(|error| self.failed("remove", self.shown(name), error))
    }

    fn failed(&self, action: &'static str, shown: String, error: BackendError) -> Error {
        match error {
            BackendError::Fenced => Error::Fenced(self.place.clone()),
            BackendError::Unavailable(reason) => Error::Unavailable(action, shown, reason),
        }
    }
}
