//! Finds the files under the paths that a user gave.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::buffer::cannot_read;
use super::gzip::is_gzip;

/// The path that stands for standard input.
pub(super) const STDIN: &str = "-";

/// A file that is to be read once.
#[derive(Clone)]
pub(super) struct Listed {
    pub path: Arc<Path>,
    /// The [`identity`] of the path, and how often that has been listed before.
    pub identity: Arc<Path>,
    pub copy: usize,
    pub stamp: Stamp,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Lines,
    Rows,
    /// Rows that are packed.
    Gzip,
}

impl Listed {
    /// How many of these bytes the file had when it was listed. Gzip is read from its start.
    pub fn length_of(&self, bytes: &Range<u64>) -> u64 {
        let start = if self.kind == Kind::Gzip { 0 } else { bytes.start };
        bytes.end.min(self.stamp.size).saturating_sub(start)
    }

    /// What event time knows it by.
    pub fn partition(&self) -> u64 {
        partition_of(&self.identity, self.copy)
    }
}

/// If this is as it was, so are the file's contents.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub size: u64,
    inode: u64,
    changed: (i64, i64),
}

/// A path as the user gave it, in a form that a checkpoint can hold even if it is not UTF-8.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredPath(Bytes);

impl StoredPath {
    pub fn new(path: &Path) -> Self {
        Self(Bytes::copy_from_slice(path.as_os_str().as_bytes()))
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

/// What is equal for two spellings of a path, such as `a` and `./a`.
pub(super) fn identity(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}

/// What event time knows a path by, where it has been given `copy` times before.
pub(super) fn partition_of(path: &Path, copy: usize) -> u64 {
    xxh3_64_with_seed(path.as_os_str().as_bytes(), copy as u64)
}

/// The files under all of `roots`. On a cluster they are as one runner found them, so that all
/// divide the same bytes even while a file grows.
pub(super) fn list(
    roots: &[PathBuf],
    rows: bool,
    context: &koel_engine::Context,
) -> Result<Vec<Listed>> {
    let found = roots.iter().flat_map(|root| files(root)).map(|file| {
        let (path, metadata) = file?;
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        let stamp = Stamp { size: metadata.len(), inode: metadata.ino(), changed };
        let packed = rows && is_gzip(&path).with_context(|| cannot_read(&path))?;
        let kind = if packed {
            Kind::Gzip
        } else if rows {
            Kind::Rows
        } else {
            Kind::Lines
        };
        Ok((StoredPath::new(&path), stamp, kind))
    });
    let mut copies = HashMap::<_, usize>::new();
    let listed = context.agreed(found.collect::<Result<Vec<_>>>()?)?.into_iter().map(
        |(path, stamp, kind)| {
            let identity: Arc<Path> = identity(path.path()).into();
            let copy =
                *copies.entry(identity.clone()).and_modify(|copies| *copies += 1).or_default();
            Listed { path: path.path().into(), identity, copy, stamp, kind }
        },
    );
    Ok(listed.collect())
}

/// Whether `path` can only be read once, from its start: standard input, a pipe or a device.
pub(super) fn is_pipe(path: &Path) -> Result<bool> {
    if path == Path::new(STDIN) {
        return Ok(true);
    }
    let metadata = fs::metadata(path).with_context(|| cannot_read(path))?;
    Ok(!metadata.is_file() && !metadata.is_dir())
}

/// The file at `root`, or the files in and below that folder, by name. Hidden ones are left out,
/// and so are those of a `--state` folder.
pub(super) fn files(root: &Path) -> impl Iterator<Item = Result<(Arc<Path>, Metadata)>> {
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let visible = walk.filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        let stored = name.split('#').next().is_some_and(|name| name.ends_with(".koel"));
        entry.depth() == 0 || !(name.starts_with('.') || stored)
    });
    visible.filter(|entry| entry.as_ref().map_or(true, |entry| entry.file_type().is_file())).map(
        move |entry| {
            let path = entry.map_err(|error| describe(error, root))?.into_path();
            let metadata = fs::metadata(&path).with_context(|| cannot_read(&path))?;
            Ok((path.into(), metadata))
        },
    )
}

fn describe(error: walkdir::Error, root: &Path) -> Error {
    let place = cannot_read(error.path().unwrap_or(root));
    error
        .into_io_error()
        .map_or_else(|| anyhow!("a link leads back to a folder above it"), Error::new)
        .context(place)
}

/// Whether `error` is about a file that is not there.
pub(super) fn is_missing(error: &Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::NotFound)
}
