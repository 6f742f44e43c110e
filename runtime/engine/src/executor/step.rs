//! One stage of an executor, called with its failures caught and its ticks timed.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use anyhow::Result;

use super::blueprint::Blueprint;
use super::pace::Site;
use super::saving::{self, Saver, Savings};
use super::stage::{Hook, Stage};
use crate::component::Ending;
use crate::context::Context;
use crate::edge::Signal;
use crate::metrics::Counter;
use crate::output::AnyOutput;
use crate::run::Restored;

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
    pub stage: Rc<RefCell<dyn Stage>>,
    pub site: Site,
    pub context: Context,
    saver: Saver,
    /// What the number of emitted tuples is added to.
    tallies: Vec<Counter>,
    published: u64,
    /// What it has added to the size of its component's state.
    size: u64,
    pub opened: bool,
    /// When the last tick was due, and when the next is if that has been settled.
    last_tick: Option<Instant>,
    next_tick: Option<Instant>,
}

impl Step {
    pub fn new(stage: Rc<RefCell<dyn Stage>>, context: Context, tallies: Vec<Counter>) -> Self {
        Self {
            stage,
            site: context.policy.site().clone(),
            context,
            saver: Saver::default(),
            tallies,
            published: 0,
            size: 0,
            opened: false,
            last_tick: None,
            next_tick: None,
        }
    }

    /// Runs `code` on the stage, unless the executor has failed.
    pub fn with<R>(&self, code: impl FnOnce(&mut dyn Stage) -> Result<R>) -> Option<R> {
        enter(&self.site, &self.stage, code)
    }

    pub fn with_context<R>(
        &mut self,
        code: impl FnOnce(&mut dyn Stage, &mut Context) -> Result<R>,
    ) -> Option<R> {
        enter(&self.site, &self.stage, |stage| code(stage, &mut self.context))
    }

    pub fn call(&self, hook: Hook<'_>) {
        self.with(|stage| stage.call(hook));
    }

    pub fn opened_context(&self) -> Option<&Context> {
        self.opened.then_some(&self.context)
    }

    /// Opens the stage, unless it has lived through a restart, and gives it its state. A helper has none.
    pub fn open(&mut self, restored: Option<&Restored>) {
        if self.opened {
            return;
        }
        if let Some(restored) = restored {
            let stored = restored.index.size(self.context.name()) / self.context.parallelism;
            self.publish_size(stored);
        }
        self.opened = self.with_context(|stage, context| stage.call(Hook::Open(context))).is_some();
        let restored = restored.and_then(|restored| {
            self.with_context(|stage, context| Ok(saving::restore(stage, context, restored)))
        });
        if let Some(Err(fault)) = restored {
            self.site.pace.fail(fault);
        }
    }

    pub fn save(&mut self, storing: bool, savings: &mut Savings) {
        enter(&self.site, &self.stage, |stage| {
            self.saver.save(stage, &self.context, storing, savings)
        });
    }

    pub fn retract(&mut self, savings: &mut Savings) {
        self.saver.retract(&self.site.component, savings);
    }

    pub fn commit(&mut self) {
        enter(&self.site, &self.stage, |stage| self.saver.commit(stage));
    }

    /// Visits the stage's outputs and that of its dead letters.
    fn outputs(&self, stage: &mut dyn Stage, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
        stage.outputs(visit);
        self.context.policy.visit_output(visit);
    }

    /// Changes over to the links of `blueprint`, in which it is `component`.
    pub fn relink(&self, component: usize, blueprint: &mut Blueprint) {
        self.with(|stage| {
            let mut targets = blueprint.targets(component, &self.site);
            targets.sort_by_key(|(edge, _)| edge.output);
            let mut targets = targets.into_iter().map(|(_, target)| target).collect();
            self.outputs(stage, &mut |output| output.relink(&mut targets));
            Ok(())
        });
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

    /// Has the next tick come no later than this, if it has ticks.
    pub fn tick_by(&mut self, time: Instant) {
        self.next_tick =
            self.context.tick.map(|_| self.next_tick.map_or(time, |due| due.min(time)));
    }

    /// About the most bytes that a move would have to send in one piece.
    pub fn largest_piece(&self) -> usize {
        let keyed = (self.size as usize).saturating_sub(self.saver.size);
        self.saver.size.max(keyed / self.context.groups.len())
    }

    pub fn stop_ticks(&mut self) {
        (self.context.tick, self.next_tick) = (None, None);
    }

    pub fn signal(&self, signal: Signal) {
        // Reusing a buffer drops the user's old tuples.
        self.with(|stage| {
            self.outputs(stage, &mut |output| output.signal(signal));
            Ok(())
        });
    }

    /// Carries on paused iterators and unfinished work.
    pub fn resume(&self) -> Work {
        let work = self.with(|stage| {
            let mut resumed = Ok(());
            self.outputs(stage, &mut |output| {
                while resumed.is_ok()
                    && let Err(error) = output.resume()
                {
                    resumed = self.context.policy.judge_iterator(error);
                }
            });
            let (polled, mut emptied) = (resumed.and_then(|()| stage.poll())?, true);
            self.outputs(stage, &mut |output| emptied &= !output.has_backlog());
            Ok(match polled {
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

    /// Updates the figure for the memory that its state takes, and returns it.
    pub fn measure(&mut self) -> u64 {
        let keyed = self.with(|stage| Ok(stage.keyed_state().map_or(0, |keyed| keyed.size())));
        self.publish_size(keyed.unwrap_or(0) + self.saver.size);
        self.size
    }

    fn publish_size(&mut self, size: usize) {
        let change = (size as u64).wrapping_sub(std::mem::replace(&mut self.size, size as u64));
        if change != 0 {
            self.context.metrics.state.counter(self.context.name()).add(change);
        }
    }

    /// Closes and drops the stage. Steps upstream, which also hold it, must be closed first.
    pub fn close(mut self, ending: Ending) {
        self.publish_size(0);
        if self.opened {
            self.site.catch(|| self.stage.borrow_mut().call(Hook::Close(ending)));
        }
        self.site.catch(|| {
            drop((self.stage, self.context));
            Ok(())
        });
    }
}

fn enter<R>(
    site: &Site,
    stage: &RefCell<dyn Stage>,
    code: impl FnOnce(&mut dyn Stage) -> Result<R>,
) -> Option<R> {
    site.pace.tracker.as_ref().inspect(|tracker| _ = tracker.run_step(site.step));
    site.guard(|| code(&mut *stage.borrow_mut()))
}
