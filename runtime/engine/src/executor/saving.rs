//! One step's part in checkpoints: it restores the step's state, saves it, and commits.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::stage::Stage;
use crate::checkpoint::{Kind, Part, Piece, Saved, Snapshot};
use crate::codec;
use crate::context::Context;
use crate::fault::{Fault, Outlook, caught, permanent};
use crate::run::Restored;
use crate::settings::Guarantee;

/// Refuses a component whose guarantee could not be kept.
pub(super) fn check_soundness(stage: &mut dyn Stage, context: &Context, spout: bool) -> Result<()> {
    let (keyed, state) = (stage.keyed_state().is_some(), stage.state());
    let (has_state, absorbs) = (state.is_some(), state.is_some_and(|state| state.absorbs_tuples()));
    let refusal = match context.settings.guarantee {
        Guarantee::ExactlyOnce if spout && !has_state && context.has_store() => {
            "it cannot replay, so a resume would lose or repeat its tuples: implement `Replayable`, feed the source to `Logged`, or choose `Guarantee::AtMostOnce`"
        }
        Guarantee::AtMostOnce if spout && has_state && context.has_store() => {
            "a resume would repeat its tuples, which at most once forbids: choose `Guarantee::ExactlyOnce`, or run on one machine without `--state`"
        }
        Guarantee::AtLeastOnce if !spout && (keyed || absorbs) => {
            "it keeps state, in which a replay would count a tuple twice: choose `Guarantee::ExactlyOnce`, or keep the state in another system"
        }
        _ if context.time_to_live.is_some() && !keyed => {
            "it has a time to live but no keyed state: put `.time_to_live()` right after a keyed bolt or an aggregate"
        }
        _ => return Ok(()),
    };
    Err(permanent(anyhow::Error::msg(refusal)))
}

/// Gives the stage what the checkpoint holds under its name.
pub(super) fn restore(
    stage: &mut dyn Stage,
    context: &mut Context,
    restored: &Restored,
) -> Result<(), Fault> {
    let site = context.policy.site().clone();
    let unusable = |error| Fault { outlook: Outlook::DropState, ..site.fault(error) };
    let (name, index) = (&*site.component, &restored.index);
    let groups = context.groups.clone();
    match (stage.keyed_state(), &context.settings.store) {
        (Some(keyed), Some(store)) => {
            for chain in index.chains(name, Kind::Keyed) {
                let both = chain.groups.start.max(groups.start)..chain.groups.end.min(groups.end);
                for piece in chain.read(&**store).take_while(|_| !both.is_empty()) {
                    let piece = piece.map_err(|error| site.fault(permanent(error)))?;
                    caught(|| keyed.restore(&piece, &both)).map_err(unusable)?;
                }
                if chain.groups == groups {
                    keyed.continue_chain();
                }
            }
        }
        _ => lacks(index.holds(name, Kind::Keyed), "keyed").map_err(unusable)?,
    }
    match (stage.state(), restored.executor_state.get(name)) {
        (Some(state), Some(executors)) => {
            let saved = Saved {
                executors: executors.clone(),
                index: context.index,
                parallelism: context.parallelism,
                finished: index.finished.contains(name),
                uncommitted: index.uncommitted,
                handed_over: false,
            };
            // Any other error, such as a sink's in committing again, is no reason to drop state.
            caught(|| state.restore(&saved, context)).map_err(|error| {
                match error.is::<codec::Error>() {
                    true => unusable(error),
                    false => site.fault(error),
                }
            })
        }
        (Some(_), None) => Ok(()),
        (None, _) => lacks(index.holds(name, Kind::Executor), "executor").map_err(unusable),
    }
}

fn lacks(stored: bool, kind: &str) -> Result<()> {
    if stored {
        bail!("it had {kind} state, and has none now");
    }
    Ok(())
}

/// What one executor has saved at a barrier.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Savings {
    pub parts: Vec<Part>,
    /// Whether a sink has prepared something.
    pub uncommitted: bool,
}

/// What a step remembers of its executor state's last snapshot.
#[derive(Default)]
pub(super) struct Saver {
    /// The snapshot, until it is committed.
    items: Option<Bytes>,
    /// Its hash, if it was all of the state.
    hash: Option<u128>,
    /// The size of all the items that the checkpoint has.
    pub size: usize,
    has_saved: bool,
    proven: bool,
}

impl Saver {
    /// With `storing` off, sinks only prepare.
    pub fn save(
        &mut self,
        stage: &mut dyn Stage,
        context: &Context,
        storing: bool,
        savings: &mut Savings,
    ) -> Result<()> {
        let part = |kind, pieces: Vec<Bytes>, continues| Part {
            component: Arc::clone(&context.name),
            kind,
            groups: context.groups.clone(),
            continues,
            pieces: pieces.into_iter().map(Piece::Inline).collect(),
        };
        if let Some(state) = stage.state() {
            savings.uncommitted |= state.prepare()?;
            if storing {
                // A bolt with dead letters also saves before each tuple, so its last save was not ours.
                let follows = self.has_saved && !context.policy.undoes();
                let mut snapshot = Snapshot::new(follows, self.proven);
                state.save(&mut snapshot)?;
                (self.has_saved, self.proven) = (true, snapshot.proven);
                let (items, continues) = snapshot.end();
                self.size = items.len() + if continues { self.size } else { 0 };
                let hash = (!continues).then(|| xxh3_128(&items));
                let same = hash.is_some() && std::mem::replace(&mut self.hash, hash) == hash;
                let pieces = if same { Vec::new() } else { vec![items.clone()] };
                savings.parts.push(part(Kind::Executor, pieces, continues || same));
                (self.items, self.hash) = (Some(items), hash);
            }
        }
        if let Some(keyed) = stage.keyed_state().filter(|_| storing) {
            let (pieces, continues) = keyed.save().map_err(permanent)?;
            savings.parts.push(part(Kind::Keyed, pieces, continues));
        }
        Ok(())
    }

    /// Takes back the last snapshot, so that the checkpoint keeps the one before.
    pub fn retract(&mut self, component: &str, savings: &mut Savings) {
        for part in savings.parts.iter_mut().filter(|part| *part.component == *component) {
            (part.continues, part.pieces) = (true, Vec::new());
        }
        *self = Self { proven: self.proven, ..Self::default() };
    }

    pub fn commit(&mut self, stage: &mut dyn Stage) -> Result<()> {
        stage.state().map_or(Ok(()), |state| state.commit(&Saved::alone(self.items.take())))
    }
}
