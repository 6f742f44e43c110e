//! Gives the engine a `koel-store` as its store.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use koel_engine::{Log, Store, permanent};

struct Bridge(koel_store::Store);

pub(crate) fn bridge(store: koel_store::Store) -> Arc<dyn Store> {
    Arc::new(Bridge(store))
}

fn marked(error: koel_store::Error) -> anyhow::Error {
    if error.is_transient() { error.into() } else { permanent(error) }
}

impl Store for Bridge {
    fn place(&self) -> &str {
        self.0.place()
    }

    fn is_durable(&self) -> bool {
        self.0.is_durable()
    }

    fn latest(&self) -> Result<Option<Bytes>> {
        self.0.latest().map_err(marked)
    }

    fn publish(&self, index: &[u8]) -> Result<()> {
        self.0.publish(index).map_err(marked)
    }

    fn put(&self, data: Bytes) -> Result<String> {
        self.0.put(data).map_err(marked)
    }

    fn put_for_another(&self, data: Bytes) -> Result<String> {
        self.0.put_for_another(data).map_err(marked)
    }

    fn get(&self, name: &str) -> Result<Bytes> {
        self.0.get(name).map_err(marked)
    }

    fn clean(&self, needed: &HashSet<&str>) -> Result<()> {
        self.0.clean(needed).map_err(marked)
    }

    fn log(self: Arc<Self>, spout: &str) -> Arc<dyn Log> {
        Arc::new(SpoutLog { store: self, spout: spout.to_owned() })
    }
}

struct SpoutLog {
    store: Arc<Bridge>,
    spout: String,
}

impl Log for SpoutLog {
    fn append(&self, number: u64, entry: Bytes) -> Result<()> {
        self.store.0.append(&self.spout, number, entry).map_err(marked)
    }

    fn entries(&self) -> Result<Range<u64>> {
        self.store.0.entries(&self.spout).map_err(marked)
    }

    fn entry(&self, number: u64) -> Result<Bytes> {
        self.store.0.entry(&self.spout, number).map_err(marked)
    }

    fn trim(&self, number: u64) -> Result<()> {
        self.store.0.trim(&self.spout, number).map_err(marked)
    }
}
