//! One stage of an executor, called with its failures caught and its ticks timed.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use anyhow::Result;

use super::pace::Site;
use super::stage::{Hook, Stage};
use crate::component::Ending;
use crate::context::Context;
use crate::edge::Signal;
use crate::metrics::Counter;

/// What a step still has to do.
#[derive(PartialEq)]
pub(super) enum Work {
    Done,
    /// Its `poll` is pending.
    Pending,
    /// It has emitted iterators that are paused.
    Backlog,
}

pub(super) struct Step {
    stage: Rc<RefCell<dyn Stage>>,
    site: Site,
    context: Context,
    /// What the number of emitted tuples is added to.
    tallies: Vec<Counter>,
    published: u64,
    opened: bool,
    /// When the last tick was due, and when the next is if that has been settled.
    last_tick: Option<Instant>,
    next_tick: Option<Instant>,
}

impl Step {
    pub fn new(
        stage: Rc<RefCell<dyn Stage>>,
        site: Site,
        context: Context,
        tallies: Vec<Counter>,
    ) -> Self {
        Self {
            stage,
            site,
            context,
            tallies,
            published: 0,
            opened: false,
            last_tick: None,
            next_tick: None,
        }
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

    /// Calls `tick` if it is due, and says whether it was.
    ///
    /// The next tick is scheduled only by the next call, which comes once this one's tuples have
    /// left. Input therefore gets its turn however slowly they do.
    pub fn tick(&mut self, now: Instant) -> bool {
        let Some(period) = self.context.tick else { return false };
        if let Some(due) = self.next_tick.take_if(|due| *due <= now) {
            self.last_tick = Some(due);
            self.call(Hook::Tick);
            return true;
        }
        // Keep the beat, unless a whole period was missed.
        let on_beat =
            self.last_tick.and_then(|last| last.checked_add(period)).filter(|next| *next > now);
        self.next_tick = self.next_tick.or(on_beat).or(now.checked_add(period));
        false
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.next_tick
    }

    pub fn stop_ticks(&mut self) {
        (self.context.tick, self.next_tick) = (None, None);
    }

    pub fn signal(&self, signal: Signal) {
        // Reusing a buffer drops the user's old tuples.
        self.with(|stage| {
            stage.outputs(&mut |output| output.signal(signal));
            Ok(())
        });
    }

    /// Carries on paused iterators and unfinished work.
    pub fn resume(&self) -> Work {
        let work = self.with(|stage| {
            let mut emptied = true;
            stage.outputs(&mut |output| emptied &= output.resume());
            Ok(match stage.poll()? {
                _ if !emptied => Work::Backlog,
                Poll::Pending => Work::Pending,
                Poll::Ready(()) => Work::Done,
            })
        });
        work.unwrap_or(Work::Pending)
    }

    /// Adds the newly emitted tuples to the figures, and says whether there were any.
    pub fn publish_counts(&mut self) -> bool {
        let mut emitted = 0;
        self.stage.borrow_mut().outputs(&mut |output| emitted += output.emitted());
        let new = emitted - std::mem::replace(&mut self.published, emitted);
        if new > 0 {
            self.tallies.iter().for_each(|tally| tally.add(new));
        }
        new > 0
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
