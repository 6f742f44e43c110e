//! Turns what the user gave as `--state` into an object store.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{self, Path};
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use url::Url;
use walkdir::WalkDir;

use crate::objects::ENDING;
use crate::{Direct, Error, Result};

/// The place of a store that is only in memory.
pub(crate) const MEMORY: &str = "memory://";

/// Keeps other processes out of a folder. The system lets go of it if this one is killed.
pub(crate) struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough while a child process that was just forked has the file open.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

pub(crate) fn open(location: &OsStr) -> Result<Direct> {
    let Some(text) = location.to_str().filter(|text| text.contains("://")) else {
        return open_folder(Path::new(location));
    };
    let mut url = Url::parse(text).map_err(|_| Error::Location(text.into()))?;
    match (url.scheme(), url.to_file_path()) {
        ("memory", _) => {
            Ok(Direct { store: Arc::new(InMemory::new()), place: MEMORY.into(), _lock: None })
        }
        ("file", Ok(folder)) => open_folder(&folder),
        _ => {
            let _ = url.set_password(None);
            Err(Error::Location(url.into()))
        }
    }
}

fn open_folder(folder: &Path) -> Result<Direct> {
    let shown = folder.components().as_path().display().to_string();
    let unusable = |error| Error::Folder(shown.clone(), error);
    create(folder).map_err(unusable)?;
    let lock = File::options().append(true).create(true).open(folder.join(".lock"));
    let lock = lock.map_err(unusable)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Err(Error::Busy(shown)),
        locked => locked.map_err(|error| unusable(error.into()))?,
    }
    remove_unfinished(folder).map_err(unusable)?;
    let files = LocalFileSystem::new_with_prefix(folder).map_err(|error| unusable(error.into()))?;
    Ok(Direct { store: Arc::new(files.with_fsync(true)), place: shown, _lock: Some(Lock(lock)) })
}

/// Makes the folder, so that it is still there after a power cut.
fn create(folder: &Path) -> io::Result<()> {
    let folder = path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|above| File::open(above)?.sync_all())
}

/// A put that was killed leaves `NAME#NUMBER`, which `object_store` neither lists nor removes.
fn remove_unfinished(folder: &Path) -> io::Result<()> {
    let mark = format!("{ENDING}#");
    for entry in WalkDir::new(folder).max_depth(3).into_iter().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.contains(&mark)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
