//! The master's files: uploads under their hashes, a folder for each topology, and the topics' logs.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use koel_link::create_private;
use koel_mesh::{Archive, Retention};
use koel_protocol::{FileHash, TopologyId, Upload};
use koel_store::Direct;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use crate::output::Output;

/// How long an upload that nothing needs is kept. Its submit may be on the way.
const UNCLAIMED: Duration = Duration::from_secs(3600);

pub struct Storage {
    pub uploads: PathBuf,
    pub archive: Arc<Archive>,
    topologies: PathBuf,
    shelves: Mutex<HashMap<TopologyId, Arc<Shelf>>>,
}

/// What is kept for one topology. Each part is opened at its first use.
pub struct Shelf {
    folder: PathBuf,
    /// A write holds it from its fence until it is done, and a listing holds it alone. So once a
    /// new runner has looked at the store, no write of the one that it replaced can land.
    pub gate: RwLock<()>,
    store: Mutex<Option<Arc<Direct>>>,
    output: Mutex<Option<Arc<Output>>>,
}

fn once<T>(slot: &Mutex<Option<Arc<T>>>, open: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    match &mut *slot.lock() {
        Some(open) => Ok(open.clone()),
        slot => Ok(slot.insert(Arc::new(open()?)).clone()),
    }
}

impl Shelf {
    pub fn store(&self) -> Result<Arc<Direct>> {
        once(&self.store, || Ok(Direct::open(self.folder.join("state").as_os_str())?))
    }

    pub fn output(&self, awaited: bool) -> Result<Arc<Output>> {
        once(&self.output, || {
            // The store makes the folder durably.
            let (_, path) = (self.store()?, self.folder.join("output.redb"));
            let output = Output::open(&path, awaited)
                .with_context(|| format!("cannot open {}", path.display()))?;
            File::open(&self.folder)?.sync_all()?;
            Ok(output)
        })
    }

    /// After a failed write, a database must be opened anew.
    pub fn close_output(&self) {
        self.output.lock().take();
    }
}

impl Storage {
    pub fn open(folder: &Path, retention: Retention) -> Result<Self> {
        let [uploads, topologies] = ["files", "topologies"].map(|name| folder.join(name));
        create_private(&uploads).and(create_private(&topologies))?;
        let archive = Archive::open(folder.join("topics").as_os_str(), retention)?.into();
        Ok(Self { uploads, archive, topologies, shelves: Mutex::default() })
    }

    pub fn shelf(&self, id: TopologyId) -> Arc<Shelf> {
        let (folder, (gate, store, output)) =
            (self.topologies.join(id.to_string()), Default::default());
        let mut shelves = self.shelves.lock();
        shelves.entry(id).or_insert_with(|| Arc::new(Shelf { folder, gate, store, output })).clone()
    }

    /// Deletes all that a topology has kept. The master must have forgotten it.
    pub async fn remove(&self, id: TopologyId) -> Result<()> {
        let shelf = self.shelf(id);
        let _alone = shelf.gate.write().await;
        self.shelves.lock().remove(&id);
        match tokio::fs::remove_dir_all(&shelf.folder).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", shelf.folder.display())),
        }
    }

    pub fn upload(&self, hash: FileHash) -> PathBuf {
        self.uploads.join(hash.to_string())
    }

    /// Whether it has the file. If so it keeps it for another while.
    pub fn claim(&self, file: &Upload) -> bool {
        let claim = |open: File| {
            Ok(open.metadata()?.len() == file.size && open.set_modified(SystemTime::now()).is_ok())
        };
        File::open(self.upload(file.hash)).and_then(claim).unwrap_or(false)
    }

    /// Deletes the uploads that are not `needed`, and those that were never completed.
    pub fn sweep(&self, needed: &HashSet<FileHash>) -> Result<()> {
        let needed: HashSet<_> = needed.iter().map(|&hash| self.upload(hash)).collect();
        for entry in fs::read_dir(&self.uploads)? {
            let path = entry?.path();
            if !needed.contains(&path)
                && path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UNCLAIMED)
            {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}
