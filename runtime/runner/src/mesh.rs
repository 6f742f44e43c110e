//! The mesh that a topology publishes to: its cluster's, or one inside this process.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use koel_engine::{Context, permanent};
use koel_mesh::Client;
use parking_lot::Mutex;

pub(crate) static OF_CLUSTER: OnceLock<Client> = OnceLock::new();
/// By the folder of their logs. They last as long as the process, since topologies come and go.
static LOCAL: Mutex<BTreeMap<Option<PathBuf>, Client>> = Mutex::new(BTreeMap::new());

/// The way into the mesh for a component that uses topics live, or `durably`.
pub fn mesh(context: &Context, durably: bool) -> Result<Client> {
    if let Some(client) = OF_CLUSTER.get() {
        return Ok(client.clone());
    }
    let settings = context.settings();
    let folder = settings.topics.as_ref().map(std::path::absolute).transpose()?;
    if durably && folder.is_none() && settings.store.as_ref().is_some_and(|it| it.is_durable()) {
        let why = "its state outlasts the process, so its topics must too: give `--topics DIR`, the same for all topologies that are to meet";
        return Err(permanent(anyhow::Error::msg(why)));
    }
    let mut local = LOCAL.lock();
    if !local.contains_key(&folder) {
        local.insert(folder.clone(), Client::local(folder.as_deref())?);
    }
    Ok(local[&folder].clone())
}
