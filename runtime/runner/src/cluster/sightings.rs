//! Tells whether two runners see the same file under a path.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// How many bytes are compared at the start, the middle and the end.
const SAMPLE: u64 = 4 << 10;

/// A file as one runner has seen it. It may grow before another looks.
#[derive(Serialize, Deserialize)]
pub(super) struct Sighting {
    path: OsString,
    size: u64,
    digest: u64,
}

impl Sighting {
    pub fn of(path: &Path) -> Result<Self> {
        let see = || -> io::Result<_> {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            Ok(Self { path: path.into(), size, digest: sample(&file, size)? })
        };
        see().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Says how the file differs here, if it does.
    pub fn confirm(&self) -> Result<(), String> {
        let difference = match File::open(&self.path).and_then(|file| sample(&file, self.size)) {
            Ok(digest) if digest == self.digest => return Ok(()),
            Ok(_) => "has other contents".into(),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => "is shorter".into(),
            Err(error) if error.kind() == ErrorKind::NotFound => "is missing".into(),
            Err(error) => format!("cannot be read ({error})"),
        };
        Err(format!("{} {difference}", self.path.display()))
    }
}

fn sample(file: &File, size: u64) -> io::Result<u64> {
    let (mut hasher, mut bytes) = (Xxh3::new(), vec![0; size.min(SAMPLE) as usize]);
    let last = size - bytes.len() as u64;
    for offset in [0, last / 2, last] {
        file.read_exact_at(&mut bytes, offset)?;
        hasher.update(&bytes);
    }
    Ok(hasher.digest())
}
