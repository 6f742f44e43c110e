//! Gives the tuples of a batch to a bolt, as carefully as its guarantee and error policy need.

use std::time::Instant;

use anyhow::Result;

use super::Step;
use super::stage::Stage;
use crate::checkpoint::{Saved, Snapshot};
use crate::context::Context;
use crate::edge::Delivery;
use crate::fault::{caught, permanent};
use crate::plan::Deliver;
use crate::tracking::Tag;

/// The tuple that a bolt with dead letters has failed on, and will be given again.
#[derive(Default)]
pub(super) struct Retry {
    attempts: u32,
    pub not_before: Option<Instant>,
}

impl Step {
    /// Works on `batch` until it is done, the executor pauses, or a tuple has to wait for its retry.
    pub fn deliver(&mut self, deliver: &Deliver, batch: &mut Delivery, retry: &mut Retry) {
        self.with_context(|stage, context| {
            if let Some(bytes) = batch.encoded.take() {
                caught(|| batch.parcel.decode(batch.tuples, &bytes)).map_err(permanent)?;
            }
            let policy = context.error_policy();
            let (pace, parcel) = (&*policy.site().pace, &*batch.parcel);
            let (undoable, all_tags) = (policy.undoes(), parcel.tags());
            while batch.position < batch.tuples && !pace.is_paused() {
                // Neighbours that are of the same trees are executed together.
                let (start, tags) = (batch.position, all_tags.get(batch.position..));
                let tracked = pace.tracker.as_ref().zip(tags);
                let count = match tracked {
                    _ if undoable => 1,
                    Some((_, tags)) => Tag::run(tags),
                    None => batch.tuples - start,
                };
                let within = tracked.map(|(tracker, tags)| tracker.enter(&tags[0]));
                let mut unread = start..start + count;
                let mut execute = |stage: &mut dyn Stage| deliver(stage, parcel, &mut unread, pace);
                let outcome = if undoable {
                    all_or_nothing(stage, context, execute)?
                } else {
                    execute(stage)
                };
                if let Err(error) = outcome {
                    retry.attempts += 1;
                    if let Some(wait) = policy.judge(error, retry.attempts)? {
                        retry.not_before = Some(Instant::now() + wait);
                        return Ok(());
                    }
                }
                retry.attempts = 0;
                batch.position = unread.start;
                if let Some(within) = &within {
                    within.ack(&all_tags[start..unread.start]);
                }
                pace.count();
            }
            Ok(())
        });
    }
}

/// Returns what `execute` does. If that is an error, its state changes and emits are taken back.
fn all_or_nothing(
    stage: &mut dyn Stage,
    context: &mut Context,
    execute: impl FnOnce(&mut dyn Stage) -> Result<()>,
) -> Result<Result<()>> {
    let before = stage.state().filter(|state| state.absorbs_tuples()).map(|state| {
        let mut snapshot = Snapshot::new(false, true);
        state.save(&mut snapshot).map(|()| Saved::alone(Some(snapshot.end().0)))
    });
    let before = before.transpose()?;
    stage.outputs(&mut |output| output.begin());
    let outcome = execute(stage);
    let mut resumed = Ok(());
    stage.outputs(&mut |output| {
        output.end(outcome.is_ok());
        if resumed.is_ok() {
            resumed = output.resume();
        }
    });
    if let Some(keyed) = stage.keyed_state() {
        if outcome.is_ok() { keyed.keep() } else { keyed.undo() }
    }
    if let (Err(_), Some((state, before))) = (&outcome, stage.state().zip(before)) {
        state.restore(&before, context).map_err(permanent)?;
    }
    resumed.map(|()| outcome)
}
