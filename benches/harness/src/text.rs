//! The text of the word rows: Debian's `dict-gcide`, in UTF-8, several times over.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;

use crate::{Outcome, row::Size};

const DICTIONARY: &str = "/usr/share/dictd/gcide.dict.dz";

/// How much of the dictionary a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text {
    /// All of it, forty times over, for a run that must last several seconds.
    FortyTimes,
    /// All of it, ten times over.
    TenTimes,
    /// All of it, three times over, for an engine that would take minutes over ten.
    ThreeTimes,
    /// All of it.
    Once,
    /// Its first few megabytes.
    Opening,
}

impl Text {
    /// Where this text is kept in `folder`. At the quick size, the opening stands in for it.
    pub fn path(self, folder: &Path, size: Size) -> PathBuf {
        folder.join(size.pick(self, Self::Opening).name())
    }

    fn name(self) -> &'static str {
        match self {
            Self::FortyTimes => "gcide-forty-times.txt",
            Self::TenTimes => "gcide-ten-times.txt",
            Self::ThreeTimes => "gcide-three-times.txt",
            Self::Once => "gcide.txt",
            Self::Opening => "gcide-opening.txt",
        }
    }
}

/// Writes the text whose [`Text::path`] is `path`, unless an earlier run has.
pub fn prepare(path: &Path) -> Outcome<()> {
    if path.exists() {
        return Ok(());
    }
    let texts = [Text::FortyTimes, Text::TenTimes, Text::ThreeTimes, Text::Once, Text::Opening];
    let (bytes, copies) = match texts.into_iter().find(|text| path.ends_with(text.name())) {
        Some(Text::FortyTimes) => (u64::MAX, 40),
        Some(Text::TenTimes) => (u64::MAX, 10),
        Some(Text::ThreeTimes) => (u64::MAX, 3),
        Some(Text::Once) => (u64::MAX, 1),
        Some(Text::Opening) => (5_000_000, 1),
        None => return Err(format!("no text is kept in {}", path.display()).into()),
    };
    eprintln!("preparing {}", path.display());
    let dictionary = File::open(DICTIONARY).map_err(|error| {
        format!("the word rows read {DICTIONARY} ({error}): run `apt-get install dict-gcide`")
    })?;
    let mut latin1 = Vec::new();
    MultiGzDecoder::new(dictionary).take(bytes).read_to_end(&mut latin1)?;
    let text: String = latin1.into_iter().map(char::from).collect();

    // An interrupted run must not leave a short text under the final name.
    let partial = path.with_extension("partial");
    let mut file = File::create(&partial)?;
    for _ in 0..copies {
        file.write_all(text.as_bytes())?;
    }
    // Write-back would otherwise compete with the first runs.
    file.sync_all()?;
    Ok(fs::rename(partial, path)?)
}
