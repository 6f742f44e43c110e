//! The means to end a run, whichever attempt it is at.

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use parking_lot::{Condvar, Mutex};

use crate::component::Ending;
use crate::coordinator::{Coordinator, Event};

/// Pauses or ends a run, from any thread. Each call returns at once.
#[derive(Clone)]
pub struct Control(Arc<(Mutex<Wishes>, Condvar)>);

#[derive(Default)]
struct Wishes {
    asked: Option<Ending>,
    paused: bool,
    coordinator: Option<Addr<Coordinator>>,
}

impl Control {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// Ends the input here, as if the spouts had run out: see [`Ending::Finished`].
    pub fn finish(&self) {
        self.ask(Ending::Finished);
    }

    /// Cuts the input off without firing final results: see [`Ending::Stopped`]. With a store, a
    /// last checkpoint is taken, so that a resume repeats nothing.
    pub fn stop(&self) {
        self.ask(Ending::Stopped);
    }

    /// Gives up the tuples under way and commits nothing more: see [`Ending::Failed`].
    pub fn abort(&self) {
        self.ask(Ending::Failed);
    }

    /// Stops asking the spouts for tuples, or starts again. Bolts and checkpoints go on.
    pub fn set_paused(&self, paused: bool) {
        let mut wishes = self.0.0.lock();
        wishes.paused = paused;
        wishes.coordinator.as_ref().inspect(|to| to.do_send(Event::Paused(paused)));
    }

    fn ask(&self, ending: Ending) {
        let mut wishes = self.0.0.lock();
        if wishes.asked.is_none() || ending == Ending::Failed {
            wishes.asked = Some(ending);
            wishes
                .coordinator
                .as_ref()
                .inspect(|coordinator| coordinator.do_send(Event::Asked(ending)));
            self.0.1.notify_all();
        }
    }

    /// Sends what was and will be asked to this attempt's coordinator.
    pub(super) fn attach(&self, coordinator: Addr<Coordinator>) {
        let mut wishes = self.0.0.lock();
        wishes.asked.inspect(|&ending| coordinator.do_send(Event::Asked(ending)));
        coordinator.do_send(Event::Paused(wishes.paused));
        wishes.coordinator = Some(coordinator);
    }

    /// Waits this long, and says whether an ending has been asked for, which cuts the wait short.
    pub(super) fn is_asked_within(&self, wait: Duration) -> bool {
        let mut wishes = self.0.0.lock();
        self.0.1.wait_while_for(&mut wishes, |wishes| wishes.asked.is_none(), wait);
        wishes.asked.is_some()
    }
}
