//! A fused joint: what one step emits is executed by the next, on the same thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Error;

use super::pace::{Pause, Site, Stride};
use super::stage::{BoltStage, Hook, Stage};
use crate::batch::{Batch, Tuples};
use crate::component::{Bolt, Feed};
use crate::context::Context;
use crate::edge::{Quota, Signal};
use crate::fault::{blame, caught};
use crate::outlet::Callee;
use crate::policy::{ErrorPolicy, Remedy};
use crate::tracking::Tracker;
use crate::tuple::Tuple;

type Staged<B> = <<B as Bolt>::Input as Tuple>::Batch;

/// A borrowed tuple is executed at once. Owned and plain ones are gathered first, for as long as
/// they prove quick to execute, so that the bolt's code runs in a loop.
struct Joint<B: Bolt> {
    stage: Rc<RefCell<BoltStage<B>>>,
    site: Site,
    policy: ErrorPolicy,
    stride: Stride,
    hears_marks: bool,
}

/// The way into a fused bolt.
pub(super) fn joint<B: Bolt>(
    stage: Rc<RefCell<BoltStage<B>>>,
    context: &Context,
) -> Box<dyn Callee<B::Input>> {
    let (policy, hears_marks) = (context.error_policy(), context.timing.hears);
    let site = policy.site().clone();
    let (tracker, step) = (site.pace.tracker.clone(), site.step);
    let joint = Box::new(Joint { stage, site, policy, stride: Stride::ONE, hears_marks });
    match tracker {
        Some(tracker) => Box::new(Tracked { joint, tracker, step }),
        None => joint,
    }
}

/// A fused bolt has no dead letters, so its policy never asks for a retry.
#[cold]
#[inline(never)]
fn settle(policy: &ErrorPolicy, error: Error) {
    policy.site().guard(|| policy.judge(error, 1));
}

impl<B: Bolt> Callee<B::Input> for Joint<B> {
    fn push(&mut self, tuple: &B::Input) {
        let BoltStage { bolt, outputs, .. } = &mut *self.stage.borrow_mut();
        if !self.site.pace.is_paused_for(Pause::Failed)
            && let Err(error) = caught(|| bolt.execute(tuple, outputs))
        {
            settle(&self.policy, blame(tuple, error));
        }
    }

    fn take(&mut self, staged: &mut Staged<B>) -> Quota {
        let BoltStage { bolt, outputs, .. } = &mut *self.stage.borrow_mut();
        let (begun, full) = (Instant::now(), staged.len() >= self.stride.get() as usize);
        let pace = &self.site.pace;
        // A drain that fails loses the rest, which only a roll-back brings back.
        if matches!((B::FEED, self.policy.remedy()), (Feed::Owned, Remedy::RollBack)) {
            self.site.guard(|| staged.try_drain(|tuple| bolt.execute_owned(tuple, outputs)));
        } else {
            let mut tuples = Tuples::all(staged);
            while !pace.is_paused_for(Pause::Failed)
                && let Err(error) = tuples.feed(|tuples| bolt.execute_batch(tuples, outputs))
            {
                settle(&self.policy, error);
            }
        }
        staged.clear();
        // A bolt that is held up must not be sent much more than it can take.
        if pace.is_paused_for(Pause::Held) {
            self.stride = Stride::ONE;
        } else {
            self.stride = self.stride.after(pace.check_clock() - begun, full);
        }
        self.quota()
    }

    fn signal(&mut self, signal: Signal) {
        if let (Signal::Mark(mark), true) = (signal, self.hears_marks) {
            self.site.guard(|| self.stage.borrow_mut().call(Hook::Mark(mark)));
        }
    }

    fn quota(&self) -> Quota {
        let copies = if matches!(B::FEED, Feed::Batches) {
            Staged::<B>::COPIES_CHEAPLY
        } else {
            Staged::<B>::PLAIN
        };
        let lends = matches!(B::FEED, Feed::Borrowed);
        Quota { lends, ..Quota::tuples(self.stride.get() as usize, copies) }
    }
}

/// Under tracking nothing is gathered, so that a tuple is executed while its trees are the current ones.
struct Tracked<T: ?Sized> {
    joint: Box<dyn Callee<T>>,
    tracker: Rc<Tracker>,
    step: usize,
}

impl<T: Tuple + ?Sized> Callee<T> for Tracked<T> {
    fn push(&mut self, tuple: &T) {
        let caller = self.tracker.run_step(self.step);
        self.joint.push(tuple);
        self.tracker.run_step(caller);
    }
}
