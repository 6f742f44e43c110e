//! What a checkpoint knows of files that are not followed: the stretches that have been read.
//!
//! What is left is the rest of the files as they are now, so it can be divided anew.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::buffer::cannot_read;
use super::listing::{Kind, Listed, Stamp, StoredPath, identity};

/// Whole lines of a file that have been emitted. Each file also has an empty one, from when it was listed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Stretch {
    path: StoredPath,
    copy: usize,
    stamp: Stamp,
    bytes: Range<u64>,
    digest: u64,
    /// In gzip, `bytes` are all the packed ones that have been read, and this is what was emitted.
    #[serde(default)]
    unpacked: Option<Unpacked>,
}

/// The start of what a gzip file unpacks to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Unpacked {
    pub length: u64,
    pub all: bool,
}

impl Stretch {
    pub fn new(file: &Listed, bytes: Range<u64>, digest: u64) -> Self {
        Self {
            path: StoredPath::new(&file.path),
            copy: file.copy,
            stamp: file.stamp,
            bytes,
            digest,
            unpacked: None,
        }
    }

    pub fn unpacking_to(self, unpacked: Unpacked) -> Self {
        Self { unpacked: Some(unpacked), ..self }
    }

    /// Which listed file it is of.
    fn key(&self) -> (Arc<Path>, usize) {
        (identity(self.path.path()).into(), self.copy)
    }

    /// Fails unless `file` still has these lines. Only a file that has been touched is read for that.
    fn verify(&mut self, file: &Listed) -> Result<()> {
        let (name, was, is) = (file.path.display(), self.stamp.size, file.stamp.size);
        ensure!(
            is >= was,
            "{name} has been shortened from {was} to {is} bytes since the checkpoint"
        );
        if file.stamp != self.stamp && !self.bytes.is_empty() {
            let same = self.is_in(file).with_context(|| cannot_read(&file.path))?;
            ensure!(same, "{name} has been replaced or changed since the checkpoint");
            self.stamp = file.stamp;
        }
        Ok(())
    }

    fn is_in(&self, file: &Listed) -> io::Result<bool> {
        let (mut open, mut hasher, mut edge) = (File::open(&file.path)?, Xxh3::new(), [0; 2]);
        open.seek(SeekFrom::Start(self.bytes.start))?;
        io::copy(&mut (&open).take(self.bytes.end - self.bytes.start), &mut hasher)?;
        // A last line that had no newline must not have grown.
        let read = open.read_at(&mut edge, self.bytes.end - 1)?;
        let whole = match file.kind {
            Kind::Lines => edge[0] == b'\n',
            Kind::Rows => matches!(edge[0], b'\n' | b'\r'),
            Kind::Gzip => true,
        };
        Ok(hasher.digest() == self.digest && (read < 2 || whole))
    }
}

/// The ranges of a file that are not in `read`. The last is open-ended.
fn gaps(mut read: Vec<&Stretch>, size: u64) -> Vec<Range<u64>> {
    let packed = read.iter().filter_map(|stretch| Some((stretch.unpacked?, stretch.bytes.end)));
    if let Some(length) = packed.clone().map(|(unpacked, _)| unpacked.length).max() {
        let done = { packed }.any(|(unpacked, end)| unpacked.all && end >= size);
        return Vec::from_iter((!done).then_some(length..u64::MAX));
    }
    read.retain(|stretch| !stretch.bytes.is_empty());
    read.sort_by_key(|stretch| stretch.bytes.start);
    let (mut gaps, mut reached) = (Vec::new(), 0);
    for stretch in &read {
        gaps.extend((reached < stretch.bytes.start).then_some(reached..stretch.bytes.start));
        reached = stretch.bytes.end;
    }
    gaps.extend((reached < size || read.is_empty()).then_some(reached..u64::MAX));
    gaps
}

pub(super) struct Remainder {
    pub left: Vec<(Listed, Range<u64>)>,
    /// An empty stretch for each file that had none.
    pub new: Vec<Stretch>,
}

/// What is left of `files` after `all` stretches. Checks this executor's `own`.
pub(super) fn remainder(
    files: &[Listed],
    all: &[&Stretch],
    own: &mut [Stretch],
    finished: bool,
) -> Result<Remainder> {
    let mut read = HashMap::<_, Vec<_>>::new();
    all.iter().for_each(|it| read.entry(it.key()).or_default().push(*it));
    let (mut left, mut new, mut listed) = (Vec::new(), Vec::new(), HashMap::new());
    for file in files {
        let key = (file.identity.clone(), file.copy);
        let stretches = read.remove(&key).unwrap_or_default();
        let known = stretches.iter().map(|it| it.stamp.size.max(it.bytes.end)).max();
        ensure!(
            !finished || known.is_some_and(|size| size >= file.stamp.size),
            "the run has finished, and {} is new or has grown since",
            file.path.display()
        );
        new.extend(known.is_none().then(|| Stretch::new(file, 0..0, 0)));
        left.extend(gaps(stretches, file.stamp.size).into_iter().map(|gap| (file.clone(), gap)));
        listed.insert(key, file);
    }
    // A file that was read to its end may be removed, but one that is renamed would be read twice.
    let new_sizes: HashSet<_> = new.iter().map(|it| it.stamp.size).collect();
    for stretches in read.into_values() {
        let (name, size) = (stretches[0].path.path().display(), stretches[0].stamp.size);
        let done = gaps(stretches.clone(), size).is_empty() && !new_sizes.contains(&size);
        ensure!(done || size == 0, "{name} has been removed or renamed since the checkpoint");
    }
    for stretch in own {
        let file = listed.get(&stretch.key());
        file.map_or(Ok(()), |file| stretch.verify(file))?;
    }
    Ok(Remainder { left, new })
}
