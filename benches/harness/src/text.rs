//! The text of the word rows: Debian's `dict-gcide`, in UTF-8, ten times over.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;

use crate::{Outcome, layout::Layout, row::Size};

const DICTIONARY: &str = "/usr/share/dictd/gcide.dict.dz";

/// Where the text of this size is kept.
pub fn path(layout: &Layout, size: Size) -> PathBuf {
    let name = size.pick("gcide-ten-times.txt", "gcide-opening.txt");
    layout.scratch.join(name)
}

/// Writes the text to `path`, unless an earlier run has.
pub fn prepare(path: &Path, size: Size) -> Outcome<()> {
    if path.exists() {
        return Ok(());
    }
    eprintln!("preparing {}", path.display());
    let dictionary = File::open(DICTIONARY).map_err(|error| {
        format!("the word rows read {DICTIONARY} ({error}): run `apt-get install dict-gcide`")
    })?;
    let mut latin1 = Vec::new();
    MultiGzDecoder::new(dictionary)
        .take(size.pick(u64::MAX, 5_000_000))
        .read_to_end(&mut latin1)?;
    let text: String = latin1.into_iter().map(char::from).collect();

    // An interrupted run must not leave a short text under the final name.
    let partial = path.with_extension("partial");
    let mut file = File::create(&partial)?;
    for _ in 0..size.pick(10, 1) {
        file.write_all(text.as_bytes())?;
    }
    // Write-back would otherwise compete with the first runs.
    file.sync_all()?;
    Ok(fs::rename(partial, path)?)
}
