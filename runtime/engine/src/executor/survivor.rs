//! A spout that lives through a restart.
//!
//! A restart builds executors anew from the checkpoint. That would make a spout which has no
//! position lose its pending messages, or start over. So where the guarantee allows such a spout,
//! the instance waits on its thread, and is connected to the next attempt's bolts.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::Executor;
use super::source::Source;
use super::stage::{Hook, Stage};
use crate::component::Ending;
use crate::fault::caught;
use crate::settings::Guarantee;

pub(super) struct Survivor {
    pub stage: Rc<RefCell<dyn Stage>>,
    pub tick: Option<Duration>,
    /// Whether it has answered `Done`.
    pub done: bool,
    /// The ids of the messages that were pending, for its `fail` hook.
    pub failed: VecDeque<u64>,
}

impl Executor {
    /// Takes the spout out of an executor that is closing after a failure, if it is to live on.
    pub(super) fn take_survivor(&mut self) -> Option<Survivor> {
        let (Source::Spout(tap), step) = (&mut self.source, self.steps.first()?) else {
            return None;
        };
        let context = step.opened_context()?;
        let survives = context.has_store()
            && context.settings.guarantee != Guarantee::ExactlyOnce
            && self.pace.culprit.get().is_none_or(|culprit| culprit != context.name())
            && step.stage.borrow_mut().state().is_none();
        let (stage, tick) = survives.then(|| (step.stage.clone(), context.tick))?;
        let mut failed = std::mem::take(&mut tap.failed);
        failed.extend(tap.roots.iter().flat_map(|roots| roots.pending_ids()));
        stage.borrow_mut().outputs(&mut |output| output.detach());
        self.steps.remove(0);
        Some(Survivor { stage, tick, done: tap.done, failed })
    }
}

impl Survivor {
    /// There will be no next attempt.
    pub fn close(self) {
        let closed = caught(move || self.stage.borrow_mut().call(Hook::Close(Ending::Failed)));
        if let Err(error) = closed {
            tracing::warn!("a spout failed to close: {error:#}");
        }
    }
}
