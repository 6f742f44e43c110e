//! What an attempt starts from: the last checkpoint, matched to the plan by the components' names.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::RunError;
use crate::checkpoint::{Index, Kind, Store, persistently};
use crate::codec;
use crate::layout::Chain;
use crate::plan::Plan;
use crate::settings::Settings;

#[derive(Serialize, Deserialize)]
pub(crate) struct Restored {
    /// The checkpoint, without the state that is dropped.
    pub index: Index,
    /// The executor state of each component. Every executor may need all of it, so each
    /// runner reads it once.
    #[serde(skip)]
    pub executor_state: HashMap<String, Arc<[Vec<Bytes>]>>,
    /// For each component, whether it has finished.
    pub finished: Vec<bool>,
    /// Whether there will be checkpoints. A topology that has finished takes no more.
    pub storing: bool,
}

impl Restored {
    /// Reads the checkpoint and claims the store. Also returns the index as the store has it.
    pub fn load(
        plan: &Plan,
        chains: &[Chain],
        settings: &Settings,
        dropped: &[String],
    ) -> Result<(Self, Index), RunError> {
        let store = settings.store.as_deref();
        let stored = store.map_or(Ok(None), latest).map_err(RunError::Store)?;
        // A random seed keeps input from being made to collide in the state tables.
        let stored = stored.unwrap_or_else(|| Index { seed: rand::random(), ..Index::default() });
        let mut index = stored.clone();
        for name in stored.components.keys() {
            let holds = [Kind::Keyed, Kind::Executor].iter().any(|&kind| stored.holds(name, kind));
            let orphan = plan.find(name).is_none();
            if orphan && holds && !settings.drop_state.contains(name) {
                return Err(RunError::Orphan(name.clone()));
            } else if orphan && holds {
                tracing::warn!("dropping the state of `{name}`, which is not in the topology");
            }
            if orphan || dropped.contains(name) {
                index.components.remove(name);
                index.finished.remove(name);
            }
        }
        let mut finished = vec![false; plan.components.len()];
        for &id in chains.iter().flat_map(|chain| &chain.components) {
            let component = &plan.components[id];
            finished[id] = match component.is_spout {
                true => index.finished.contains(component.name()),
                false => plan.inputs(id).all(|edge| finished[edge.from.component.0]),
            };
        }
        let storing = store.is_some() && finished.contains(&false);
        if let Some(store) = store.filter(|_| storing || stored.uncommitted) {
            stored.publish(store).map_err(RunError::Store)?;
        }
        let gone = stored.components.keys().filter(|name| !index.components.contains_key(*name));
        for (name, store) in gone.flat_map(|name| Some((name, settings.store.clone()?))) {
            store.log(name).trim(u64::MAX).map_err(RunError::Store)?;
        }
        Ok((Self { index, executor_state: HashMap::new(), finished, storing }, stored))
    }

    pub fn with_executor_state(mut self, settings: &Settings) -> Result<Arc<Self>> {
        if let Some(store) = settings.store.as_deref() {
            self.executor_state = read_executor_state(&self.index, store)?;
        }
        Ok(Arc::new(self))
    }
}

fn latest(store: &dyn Store) -> Result<Option<Index>> {
    let index = persistently(|| store.latest())?.map(|index| codec::decode(&index)).transpose();
    index.with_context(|| format!("the checkpoint in {} is not a topology's", store.place()))
}

fn read_executor_state(
    index: &Index,
    store: &dyn Store,
) -> Result<HashMap<String, Arc<[Vec<Bytes>]>>> {
    let kept = index
        .components
        .iter()
        .filter_map(|(name, kinds)| Some((name, kinds.get(&Kind::Executor)?)));
    kept.map(|(name, chains)| {
        let executors = chains.iter().map(|chain| chain.read(store).collect());
        Ok((name.clone(), executors.collect::<Result<_>>()?))
    })
    .collect()
}
