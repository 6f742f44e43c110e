//! What the sinks for files have in common.

use std::fs::File;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use koel_engine::Context;

pub(super) fn cannot(action: &str, path: &Path) -> String {
    format!("cannot {action} {}", path.display())
}

/// Makes the names in a folder survive a power cut.
pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|open| open.sync_all()).with_context(|| cannot("write", folder))
}

pub(super) fn check_absolute(kind: &str, path: &Path, context: &Context) -> Result<()> {
    ensure!(
        context.worker().is_none() || path.is_absolute(),
        "the output {kind} {} would be on one worker's own disk: on a cluster, give an absolute path that all workers share",
        path.display()
    );
    Ok(())
}

/// Packs into memory. Higher levels take much longer, and gain little on rows.
pub(super) fn packer() -> GzEncoder<Vec<u8>> {
    GzEncoder::new(Vec::new(), Compression::new(3))
}
