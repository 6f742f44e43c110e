//! One stage of an executor, called with its failures caught and its ticks timed.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;

use super::pace::Site;
use super::stage::{Hook, Stage};
use crate::component::Ending;
use crate::context::Context;
use crate::edge::Signal;
use crate::metrics::Counter;

pub(super) struct Step {
    stage: Rc<RefCell<dyn Stage>>,
    site: Site,
    context: Context,
    /// What the number of emitted tuples is added to.
    tallies: Vec<Counter>,
    published: u64,
    opened: bool,
    pub next_tick: Option<Instant>,
}

impl Step {
    pub fn new(
        stage: Rc<RefCell<dyn Stage>>,
        site: Site,
        context: Context,
        tallies: Vec<Counter>,
    ) -> Self {
        Self { stage, site, context, tallies, published: 0, opened: false, next_tick: None }
    }

    /// Runs `code` on the stage, unless the executor has failed.
    pub fn with<R>(&self, code: impl FnOnce(&mut dyn Stage) -> Result<R>) -> Option<R> {
        self.site.guard(|| code(&mut *self.stage.borrow_mut()))
    }

    pub fn call(&self, hook: Hook<'_>) {
        self.with(|stage| stage.call(hook));
    }

    pub fn open(&mut self) {
        self.opened = self
            .site
            .guard(|| self.stage.borrow_mut().call(Hook::Open(&mut self.context)))
            .is_some();
    }

    pub fn schedule_tick(&mut self, now: Instant) {
        // Keep the beat, unless a whole period was missed.
        self.next_tick = self.context.tick.and_then(|period| {
            let on_beat =
                self.next_tick.and_then(|last| last.checked_add(period)).filter(|next| *next > now);
            on_beat.or(now.checked_add(period))
        });
    }

    pub fn tick_if_due(&mut self, now: Instant) {
        if self.next_tick.is_some_and(|due| due <= now) {
            self.call(Hook::Tick);
            self.schedule_tick(now);
        }
    }

    pub fn signal(&self, signal: Signal) {
        // Reusing a buffer drops the user's old tuples.
        self.with(|stage| {
            stage.outputs(&mut |output| output.signal(signal));
            Ok(())
        });
    }

    /// Carries on paused iterators and unfinished work, and says whether none is left.
    pub fn resume(&self) -> bool {
        let settled = self.with(|stage| {
            let mut settled = true;
            stage.outputs(&mut |output| settled &= output.resume());
            Ok(stage.poll()?.is_ready() && settled)
        });
        settled.unwrap_or(false)
    }

    pub fn publish_counts(&mut self) {
        let mut emitted = 0;
        self.stage.borrow_mut().outputs(&mut |output| emitted += output.emitted());
        if emitted > self.published {
            self.tallies.iter().for_each(|tally| tally.add(emitted - self.published));
            self.published = emitted;
        }
    }

    /// Closes and drops the stage. Steps upstream, which also hold it, must be closed first.
    pub fn close(self, ending: Ending) {
        if self.opened {
            self.site.catch(|| self.stage.borrow_mut().call(Hook::Close(ending)));
        }
        self.site.catch(|| {
            drop(self.stage);
            Ok(())
        });
    }
}
