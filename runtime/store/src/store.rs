//! The store of one topology: which files it has, who may write them, and when they go.
//!
//! Manifests are numbered and create-only, and the highest is the checkpoint. A run claims the
//! store by publishing the next one. That alone would let a frozen writer wake up and recreate a
//! number that was cleaned away, so a writer also checks that nothing higher exists.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::objects::Objects;
use crate::{Backend, Direct, Error, Result, location};

const MANIFESTS: &str = "manifests";
const DATA: &str = "data";
const LOGS: &str = "logs";
/// Tells a store that has lost its manifest from a new one.
const USED: &str = "used";

/// The checkpoints and logs at one location.
pub struct Store {
    objects: Objects,
    /// The number of the manifest that was last read or published.
    number: Mutex<u64>,
    /// Tells this writer's files from another's. It starts each manifest.
    writer: u64,
    data_files: AtomicU64,
    has_published: AtomicBool,
}

fn manifest_name(number: u64) -> String {
    format!("{MANIFESTS}/{number:012}")
}

fn entry_name(log: &str, number: u64) -> String {
    format!("{LOGS}/{log}/{number:012}")
}

impl Store {
    /// Opens a folder, a `file://` URL, or `memory://`. A folder is made if need be, and locked.
    pub fn open(location: &OsStr) -> Result<Self> {
        let direct = Direct::open(location)?;
        Ok(Self::on(direct.place.clone(), Arc::new(direct)))
    }

    /// The store in `backend`, which messages call `place`.
    pub fn on(place: String, backend: Arc<dyn Backend>) -> Self {
        let (objects, (number, data_files, has_published)) =
            (Objects { backend, place }, Default::default());
        Self { objects, number, writer: rand::random(), data_files, has_published }
    }

    /// The location, for messages.
    pub fn place(&self) -> &str {
        &self.objects.place
    }

    /// Whether it outlives the process.
    pub fn is_durable(&self) -> bool {
        self.objects.place != location::MEMORY
    }

    /// The contents of the newest manifest. The next one that is published follows it.
    ///
    /// If it is damaged, no older one is tried: sinks have committed what came after those.
    pub fn latest(&self) -> Result<Option<Bytes>> {
        let mut number = self.number.lock();
        let Some((newest, name)) = self.objects.list(MANIFESTS)?.pop() else {
            let missing =
                || Error::Damaged(format!("{}/{MANIFESTS}/*", self.place()), "it is missing");
            return self.objects.find(USED)?.map_or(Ok(None), |_| Err(missing()));
        };
        let mut manifest = self.objects.get(&name)?;
        *number = newest;
        Ok(Some(manifest.split_off(size_of::<u64>().min(manifest.len()))))
    }

    /// Makes `contents` the checkpoint. Once this returns, sinks may commit.
    pub fn publish(&self, contents: &[u8]) -> Result<()> {
        let mut number = self.number.lock();
        let manifest = [&self.writer.to_le_bytes(), contents].concat();
        if !self.objects.create(&manifest_name(*number + 1), manifest.into())? {
            return Err(self.fenced());
        }
        self.ensure_newest(*number + 1)?;
        if !self.has_published.load(Ordering::Relaxed) {
            self.objects.create(USED, Bytes::new())?;
            self.has_published.store(true, Ordering::Relaxed);
        }
        *number += 1;
        Ok(())
    }

    /// Writes data for the next manifest to name, and returns its name.
    pub fn put(&self, data: Bytes) -> Result<String> {
        let manifest = *self.number.lock() + 1;
        self.put_for(manifest, data)
    }

    /// Like `put`, where another process publishes. That one may have one more manifest to write
    /// before the one that names the data, and must not clean the data away in between.
    pub fn put_for_another(&self, data: Bytes) -> Result<String> {
        let newest = self.objects.list(MANIFESTS)?.last().map_or(0, |(number, _)| *number);
        self.put_for(newest + 2, data)
    }

    fn put_for(&self, manifest: u64, data: Bytes) -> Result<String> {
        let file = self.data_files.fetch_add(1, Ordering::Relaxed);
        let name = format!("{DATA}/{manifest:012}-{:016x}-{file}", self.writer);
        if self.objects.create(&name, data)? { Ok(name) } else { Err(self.fenced()) }
    }

    /// Reads what `put` wrote.
    pub fn get(&self, name: &str) -> Result<Bytes> {
        self.objects.get(name)
    }

    /// Removes older manifests, and the data that the one just published has not `needed`.
    /// What was written for a later manifest, by anyone, stays.
    pub fn clean(&self, needed: &HashSet<&str>) -> Result<()> {
        let current = *self.number.lock();
        let mut unneeded = self.objects.list(MANIFESTS)?;
        unneeded.retain(|(number, _)| *number < current);
        let data = self.objects.list(DATA)?.into_iter();
        unneeded.extend(
            data.filter(|(number, name)| *number <= current && !needed.contains(name.as_str())),
        );
        unneeded.iter().try_for_each(|(_, name)| self.objects.remove(name))
    }

    /// Adds entry `number` to a log. Once this returns, its source may be told that it is safe.
    pub fn append(&self, log: &str, number: u64, entry: Bytes) -> Result<()> {
        if !self.objects.create(&entry_name(log, number), entry)? {
            return Err(self.fenced());
        }
        if self.objects.backend.fences() { Ok(()) } else { self.ensure_newest(*self.number.lock()) }
    }

    /// The numbers from a log's first entry to its last.
    pub fn entries(&self, log: &str) -> Result<Range<u64>> {
        let entries = self.objects.list(&format!("{LOGS}/{log}"))?;
        Ok(entries.first().zip(entries.last()).map_or(0..0, |(first, last)| first.0..last.0 + 1))
    }

    /// Reads an entry that was appended.
    pub fn entry(&self, log: &str, number: u64) -> Result<Bytes> {
        self.objects.get(&entry_name(log, number))
    }

    /// Removes a log's entries below `number`.
    pub fn trim(&self, log: &str, number: u64) -> Result<()> {
        let entries = self.objects.list(&format!("{LOGS}/{log}"))?;
        let mut old = entries.iter().take_while(|(entry, _)| *entry < number);
        old.try_for_each(|(_, name)| self.objects.remove(name))
    }

    fn ensure_newest(&self, number: u64) -> Result<()> {
        match self.objects.list(MANIFESTS)?.last() {
            Some((newest, _)) if *newest > number => Err(self.fenced()),
            _ => Ok(()),
        }
    }

    fn fenced(&self) -> Error {
        Error::Fenced(self.objects.place.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::tempdir;

    use super::*;

    /// Two runs on a store that has no lock, as on a shared service.
    fn two_runs() -> [Store; 2] {
        let shared = Arc::new(Direct::open(location::MEMORY.as_ref()).unwrap());
        [(); 2].map(|()| Store::on("shared".into(), shared.clone()))
    }

    #[test]
    fn a_frozen_writer_is_fenced_however_far_the_other_has_gone() {
        for later_checkpoints in 0..4 {
            let [frozen, other] = two_runs();
            frozen.publish(b"first").unwrap();
            assert_eq!(other.latest().unwrap().unwrap(), "first");
            let mut data = String::new();
            for _ in 0..=later_checkpoints {
                data = other.put("data".into()).unwrap();
                other.publish(b"other").unwrap();
                other.clean(&[data.as_str()].into()).unwrap();
            }
            assert!(matches!(frozen.publish(b"other"), Err(Error::Fenced(_))));
            assert!(matches!(frozen.append("log", 0, "late".into()), Err(Error::Fenced(_))));
            frozen.clean(&HashSet::new()).unwrap();
            assert_eq!(other.latest().unwrap().unwrap(), "other");
            assert_eq!(other.get(&data).unwrap(), "data");
        }
    }

    #[test]
    fn a_publish_whose_answer_was_lost_can_be_repeated() {
        let [store, _] = two_runs();
        store.publish(b"once").unwrap();
        *store.number.lock() -= 1;
        store.publish(b"once").unwrap();
        assert_eq!(store.objects.list(MANIFESTS).unwrap().len(), 1);
    }

    #[test]
    fn cleaning_keeps_what_is_needed_what_is_under_way_and_what_is_not_ours() {
        let folder = tempdir().unwrap();
        let store = Store::open(folder.path().as_os_str()).unwrap();
        let [kept, dropped] = ["kept", "dropped"].map(|data| store.put(data.into()).unwrap());
        store.publish(b"one").unwrap();
        store.publish(b"two").unwrap();
        let next = store.put("next".into()).unwrap();
        let foreign = folder.path().join("data/1-notes.txt");
        fs::write(&foreign, "mine").unwrap();
        store.clean(&[kept.as_str()].into()).unwrap();
        assert_eq!([kept, dropped, next].map(|name| store.get(&name).is_ok()), [true, false, true]);
        assert_eq!(store.objects.list(MANIFESTS).unwrap(), [(2, manifest_name(2))]);
        assert!(foreign.exists());
    }

    #[test]
    fn what_another_runner_puts_outlasts_one_manifest_that_does_not_name_it() {
        let [leader, follower] = two_runs();
        leader.publish(b"checkpoint").unwrap();
        let data = follower.put_for_another("data".into()).unwrap();
        let kept = [(); 2].map(|()| {
            leader.publish(b"later").and_then(|()| leader.clean(&HashSet::new())).unwrap();
            leader.get(&data).is_ok()
        });
        assert_eq!(kept, [true, false]);
    }

    #[test]
    fn a_folder_has_one_run_at_a_time_and_loses_its_unfinished_files() {
        let folder = tempdir().unwrap();
        let first = Store::open(folder.path().as_os_str()).unwrap();
        first.publish(b"one").unwrap();
        let unfinished = folder.path().join("manifests/000000000002.koel#1");
        fs::write(&unfinished, "half").unwrap();
        let url = format!("file://{}", folder.path().display());
        assert!(matches!(Store::open(url.as_ref()), Err(Error::Busy(_))));
        assert!(unfinished.exists());
        drop(first);
        assert_eq!(Store::open(url.as_ref()).unwrap().latest().unwrap().unwrap(), "one");
        assert!(!unfinished.exists());
    }

    #[test]
    fn a_store_that_has_lost_its_manifest_is_not_a_fresh_start() {
        let [store, next] = two_runs();
        store.publish(b"one").unwrap();
        store.objects.remove(&manifest_name(1)).unwrap();
        let error = next.latest().unwrap_err().to_string();
        assert!(error.contains("shared/manifests/* is damaged: it is missing"));
    }

    #[test]
    fn a_log_keeps_what_was_not_trimmed() {
        let [store, _] = two_runs();
        assert_eq!(store.entries("é").unwrap(), 0..0);
        (0..12).for_each(|number| store.append("é", number, number.to_string().into()).unwrap());
        store.trim("é", 9).unwrap();
        assert_eq!(store.entries("é").unwrap(), 9..12);
        assert_eq!(store.entry("é", 10).unwrap(), "10");
    }

    #[test]
    fn an_unknown_url_is_refused_without_its_password() {
        let error = Store::open("ftp://me:secret@localhost/x".as_ref()).err().unwrap().to_string();
        assert!(error.starts_with("cannot keep state at ftp://me@localhost/x:"), "{error}");
    }
}
