//! Takes an executor through a barrier or an end.
//!
//! Both need each step in turn to be empty: its iterators run out, its futures resolved, its
//! buffers flushed into the next step. An end closes each step's streams as soon as that step is
//! empty. A barrier waits for the last, and then saves them all at one instant.

use super::saving::Savings;
use super::stage::Hook;
use super::step::Work;
use super::{Executor, Pause, Roots, Status};
use crate::component::Ending;
use crate::edge::Signal;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Running,
    /// The steps before `step` are empty. With no `ending`, that is for a barrier.
    Sweeping {
        ending: Option<Ending>,
        step: usize,
        flushed: bool,
    },
    /// It has passed the barrier of a move, which must leave on all its old links.
    Switching(Option<Ending>),
    /// It still passes barriers.
    Ended(Ending),
}

impl Executor {
    /// How many steps, from the first, must not be called any more for now.
    pub(super) fn swept(&self) -> usize {
        match self.phase {
            Phase::Running => 0,
            Phase::Sweeping { step, .. } => step,
            Phase::Switching(_) | Phase::Ended(_) => self.steps.len(),
        }
    }

    /// Gets as far as it can with ends and barriers. Says whether it has got through one, and so
    /// must look at the input that came meanwhile.
    pub(super) fn advance(&mut self) -> bool {
        loop {
            let ending = self.told_to_end.or(self.source.ending());
            self.phase = match self.phase {
                // A spout that leaves takes no pending message along.
                Phase::Running
                    if self.is_leaving()
                        && self.source.roots().is_some_and(|it| !it.is_empty()) =>
                {
                    return false;
                }
                Phase::Running if ending.is_some() || self.source.has_barrier() => {
                    Phase::Sweeping { ending, step: 0, flushed: false }
                }
                Phase::Sweeping { ending, step, flushed } if step < self.steps.len() => {
                    if !self.is_empty(step, ending.is_some()) {
                        return false;
                    }
                    self.sweep(step, ending, flushed);
                    Phase::Sweeping { ending, step: step + usize::from(flushed), flushed: !flushed }
                }
                Phase::Sweeping { ending: Some(ending), .. } => {
                    self.phase = Phase::Ended(ending);
                    return true;
                }
                Phase::Sweeping { ending: None, .. } if self.transit.is_some() => {
                    self.pass_switch(None)
                }
                Phase::Ended(ending) if self.source.has_barrier() && self.transit.is_some() => {
                    self.pass_switch(Some(ending))
                }
                Phase::Switching(_) if self.has_left || self.pace.is_paused_for(Pause::Credit) => {
                    return false;
                }
                Phase::Switching(ending) => {
                    self.switch(ending);
                    return true;
                }
                Phase::Sweeping { ending: None, .. } => {
                    self.pass_barrier(None);
                    self.phase = Phase::Running;
                    return true;
                }
                Phase::Ended(ending) if self.source.has_barrier() => {
                    self.pass_barrier(Some(ending));
                    return true;
                }
                Phase::Running | Phase::Ended(_) => return false,
            };
        }
    }

    /// A barrier does not wait for credit, so back-pressure cannot keep it out.
    fn is_empty(&mut self, step: usize, ending: bool) -> bool {
        if ending {
            self.steps[step].stop_ticks();
        }
        let done = self.resume_step(step) == Work::Done;
        if ending {
            done && !self.pace.is_paused() && self.source.roots().is_none_or(Roots::is_empty)
        } else {
            done && !self.pace.is_paused_for(Pause::Failed)
        }
    }

    /// Calls the step's hooks or, once what they emitted has left, lets go of it.
    fn sweep(&mut self, step: usize, ending: Option<Ending>, flushed: bool) {
        let step = &self.steps[step];
        if flushed {
            return step.signal(ending.map_or(Signal::Seal, Signal::End));
        }
        step.call(Hook::Flush);
        if ending == Some(Ending::Finished) && !self.finished_before {
            step.call(Hook::Finish);
            self.pace.lift(Pause::Pending);
        }
    }

    fn pass_barrier(&mut self, ending: Option<Ending>) {
        // The barrier leaves first, so that the executors downstream save at the same time.
        self.signal(Signal::Barrier);
        self.source.pass_barrier();
        let mut savings = Savings::default();
        self.steps.iter_mut().for_each(|step| step.save(self.storing, &mut savings));
        self.unreported = Some(Status::Saved { savings, ending });
    }
}
