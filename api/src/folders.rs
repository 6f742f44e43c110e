//! Keeps a topology from reading the files that it writes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use koel_engine::Context;
use parking_lot::Mutex;

/// The folders that a topology's spouts list more than once, and those that its sinks write to.
/// Components open in any order, so whichever comes second finds the overlap.
#[derive(Clone, Default)]
pub(crate) struct Folders(Arc<Mutex<[Vec<PathBuf>; 2]>>);

impl Folders {
    pub fn of(context: &Context) -> Result<Self> {
        context.topology_wide(|| Ok(Self::default()))
    }

    pub fn read(&self, folder: &Path) -> Result<()> {
        self.add(0, folder)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        self.add(1, folder)
    }

    fn add(&self, side: usize, folder: &Path) -> Result<()> {
        let mut sides = self.0.lock();
        sides[side].extend(folder.canonicalize().ok().filter(|folder| folder.is_dir()));
        for (input, output) in itertools::iproduct!(&sides[0], &sides[1]) {
            let hidden =
                |below: &Path| below.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
            ensure!(
                output.strip_prefix(input).map_or(true, hidden),
                "the output folder {} is inside the input folder {}, so results would be read as input",
                output.display(),
                input.display()
            );
        }
        Ok(())
    }
}
