//! Keeps a topology from reading the files that it writes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use koel_engine::Context;
use parking_lot::Mutex;

/// The paths that a topology's spouts list more than once, and those that its sinks write to.
/// Components open in any order, so whichever comes second finds the overlap.
#[derive(Clone, Default)]
pub(crate) struct Folders(Arc<Mutex<[Vec<PathBuf>; 2]>>);

impl Folders {
    pub fn of(context: &Context) -> Result<Self> {
        context.topology_wide(|| Ok(Self::default()))
    }

    pub fn read(&self, path: &Path) -> Result<()> {
        self.add(0, path.canonicalize().ok())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        self.add(1, folder.canonicalize().ok())
    }

    /// The file need not be there yet.
    pub fn write_file(&self, folder: &Path, file: &Path) -> Result<()> {
        let in_folder = || Some(folder.canonicalize().ok()?.join(file.file_name()?));
        self.add(1, file.canonicalize().ok().or_else(in_folder))
    }

    fn add(&self, side: usize, path: Option<PathBuf>) -> Result<()> {
        let mut sides = self.0.lock();
        sides[side].extend(path);
        for (input, output) in itertools::iproduct!(&sides[0], &sides[1]) {
            let hidden =
                |below: &Path| below.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
            let kind = |path: &Path| if path.is_dir() { "folder" } else { "file" };
            ensure!(
                output.strip_prefix(input).map_or(true, hidden),
                "the output {} {} is inside the input {} {}, so results would be read as input",
                kind(output),
                output.display(),
                kind(input),
                input.display()
            );
        }
        Ok(())
    }
}
