//! Manual anchoring, for a bolt that is not done with a tuple when `execute` returns.

use std::mem;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};

use super::Tree;
use super::post::{Complaint, Contents, Suspect};
use super::tracker::{Tag, Tracker, Trees};
use crate::fault::is_permanent;

/// Keeps the messages behind one or more tuples pending, until it is acked or failed.
///
/// It may be sent to another thread. Dropping it fails its messages. When tuples are not tracked
/// it is empty and costs nothing, so one bolt can serve every guarantee.
#[derive(Default)]
#[must_use = "dropping an anchor fails its messages"]
pub struct Anchor {
    holds: Vec<Tag>,
    holder: Option<Arc<Suspect>>,
}

impl Anchor {
    /// An anchor for the tuple that is being executed.
    pub fn current() -> Self {
        let mut anchor = Self::default();
        anchor.add_current();
        anchor
    }

    /// Also holds the tuple that is being executed, so that one anchor stands for a whole batch.
    pub fn add_current(&mut self) {
        if let Some(tracker) = Tracker::find()
            && tracker.has_trees()
            && !self.holds.last().is_some_and(|last| tracker.works_for(&last.trees))
        {
            self.holds.push(tracker.tag());
            self.holder.get_or_insert_with(|| tracker.suspect());
        }
    }

    /// About how many messages it keeps pending.
    pub fn messages(&self) -> usize {
        self.holds.len()
    }

    /// Says that the bolt is done with the tuples.
    pub fn ack(mut self) {
        let Some(holder) = self.holder.take() else { return };
        let tracker = Tracker::find().filter(|tracker| tracker.serves(&holder));
        for (tree, id) in self.members() {
            match &tracker {
                Some(tracker) => tracker.owe(tree, id),
                None => holder.post.send(tree.ledger(), Contents::Xors(vec![(tree, id)])),
            }
        }
    }

    /// Fails the messages, so that they are replayed. If nothing tracks them the error comes back,
    /// for the hook to return.
    pub fn fail(mut self, error: Error) -> Result<()> {
        let Some(holder) = self.holder.take().filter(|_| !is_permanent(&error)) else {
            return Err(error);
        };
        let complaint = Complaint::new(&holder, error.into());
        self.members().for_each(|(tree, _)| complaint.send(&holder.post, tree));
        Ok(())
    }

    fn members(&self) -> impl Iterator<Item = (Tree, u64)> {
        self.holds.iter().flat_map(|tag| tag.trees.as_slice().iter().map(|&tree| (tree, tag.id)))
    }
}

/// A clone holds nothing, so that a bolt with an anchor in it can be cloned for each executor.
impl Clone for Anchor {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        let Some(holder) = mem::take(&mut self.holder) else { return };
        let tracker = Tracker::find().filter(|tracker| tracker.serves(&holder));
        let error = anyhow!("an anchor was dropped without `ack` or `fail`");
        let complaint = Complaint::new(&holder, error.into());
        for (tree, _) in self.members() {
            match &tracker {
                Some(tracker) => tracker.complain_later(tree, complaint.clone()),
                None => complaint.send(&holder.post, tree),
            }
        }
    }
}

/// Calls `emit`, and anchors what it emits to all of `anchors` in place of the tuple that is being
/// executed. If one of those tuples fails, so does every message behind the anchors. With no
/// anchor they are not tracked.
pub fn anchored<'a, R>(
    anchors: impl IntoIterator<Item = &'a Anchor>,
    emit: impl FnOnce() -> R,
) -> R {
    let tracker = Tracker::find();
    let _within = tracker.as_ref().map(|tracker| {
        let ours = anchors
            .into_iter()
            .filter(|anchor| anchor.holder.as_ref().is_some_and(|holder| tracker.serves(holder)));
        let trees = ours.flat_map(Anchor::members).map(|(tree, _)| tree);
        tracker.enter_trees(Trees::of(trees.collect()), 0)
    });
    emit()
}
