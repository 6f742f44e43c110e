//! Finds the files under the paths that a user gave.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use walkdir::WalkDir;

use super::buffer::cannot_read;

/// The path that stands for standard input.
pub(super) const STDIN: &str = "-";

/// Whether `path` can only be read once, from its start: standard input, a pipe or a device.
pub(super) fn is_pipe(path: &Path) -> Result<bool> {
    if path == Path::new(STDIN) {
        return Ok(true);
    }
    let metadata = fs::metadata(path).with_context(|| cannot_read(path))?;
    Ok(!metadata.is_file() && !metadata.is_dir())
}

/// The file at `root`, or the files in and below that folder, by name. Hidden ones are left out.
pub(super) fn files(root: &Path) -> impl Iterator<Item = Result<(Arc<Path>, Metadata)>> {
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let visible = walk.filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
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
