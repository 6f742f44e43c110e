//! A fused joint: what one step emits is executed by the next, on the same thread.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use super::pace::{Pause, Site, Stride};
use super::stage::BoltStage;
use crate::batch::{Batch, Tuples};
use crate::component::{Bolt, Feed};
use crate::edge::Quota;
use crate::outlet::Callee;
use crate::tuple::Tuple;

type Staged<B> = <<B as Bolt>::Input as Tuple>::Batch;

/// A borrowed tuple is executed at once. Owned and plain ones are gathered first, for as long as
/// they prove quick to execute, so that the bolt's code runs in a loop.
pub(super) struct Joint<B: Bolt> {
    stage: Rc<RefCell<BoltStage<B>>>,
    site: Site,
    stride: Stride,
}

impl<B: Bolt> Joint<B> {
    pub fn new(stage: Rc<RefCell<BoltStage<B>>>, site: Site) -> Self {
        Self { stage, site, stride: Stride::ONE }
    }
}

impl<B: Bolt> Callee<B::Input> for Joint<B> {
    fn push(&mut self, tuple: &B::Input) {
        let BoltStage { bolt, outputs } = &mut *self.stage.borrow_mut();
        self.site.guard(|| bolt.execute(tuple, outputs));
    }

    fn take(&mut self, staged: &mut Staged<B>) -> Quota {
        let BoltStage { bolt, outputs } = &mut *self.stage.borrow_mut();
        let (begun, full) = (Instant::now(), staged.len() >= self.stride.get() as usize);
        self.site.guard(|| match B::FEED {
            Feed::Owned => staged.try_drain(|tuple| bolt.execute_owned(tuple, outputs)),
            Feed::Borrowed | Feed::Batches => bolt.execute_batch(&mut Tuples::all(staged), outputs),
        });
        staged.clear();
        let pace = &self.site.pace;
        // A bolt that is held up must not be sent much more than it can take.
        if pace.is_paused_for(Pause::Held) {
            self.stride = Stride::ONE;
        } else {
            self.stride = self.stride.after(pace.check_clock() - begun, full);
        }
        self.quota()
    }

    fn quota(&self) -> Quota {
        let copies = if matches!(B::FEED, Feed::Batches) {
            Staged::<B>::COPIES_CHEAPLY
        } else {
            Staged::<B>::PLAIN
        };
        Quota::tuples(self.stride.get() as usize, copies)
    }
}
