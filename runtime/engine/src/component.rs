//! The two traits that every step of a topology is built on.

use std::borrow::Borrow;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::batch::Tuples;
use crate::checkpoint::ExecutorState;
use crate::context::Context;
use crate::fault::permanent;
use crate::output::Outputs;
use crate::state::AnyKeyed;
use crate::time::{Mark, TimeRole};
use crate::tuple::Tuple;

/// How a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    /// The input is over. Every tuple was processed, and the `finish` hooks emitted their results.
    Finished,
    /// The input was cut off. Every tuple emitted so far was processed, but no `finish` hook ran.
    Stopped,
    /// Something failed, or the run was aborted. Tuples may be unprocessed: commit nothing.
    Failed,
}

/// When a spout wants its next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Soon: more tuples are ready.
    More,
    /// After this long, rounded up to the next millisecond. What was emitted leaves at once.
    /// A wait of zero polls: it gives the lowest latency, and keeps a core busy.
    Wait(Duration),
    /// When [`Context::waker`] is woken, or earlier. What was emitted leaves at once.
    Idle,
    /// Never: this executor's input is over.
    Done,
}

/// How a built-in bolt is best fed by the step that it is fused to.
pub enum Feed {
    /// Through `execute`, or `execute_batch` for tuples that the step has given up.
    Borrowed,
    /// Through `execute_owned`, because it keeps the tuple or passes it on.
    Owned,
    /// Through `execute_batch`, even if text has to be copied for that.
    Batches,
}

/// A source of tuples.
///
/// Each executor has its own instance, and calls it from one thread, one hook at a time. That
/// thread serves other executors too, so hooks must return promptly unless `BLOCKING` is set.
/// An error or a panic in a hook restarts the run from its last checkpoint, or ends it.
pub trait Spout: 'static {
    /// What it emits to: an [`Output`](crate::Output), or a tuple of them.
    type Outputs: Outputs;

    /// Whether its executors divide the input among them, by [`Context::index`]. If so it gets
    /// one executor for each thread by default, and otherwise just one.
    const PARALLEL: bool = false;

    /// Whether `next` may block. If so each executor gets a thread of its own, and sends its
    /// tuples after every call. No checkpoint is taken, and the run cannot end, until the call returns.
    const BLOCKING: bool = false;

    /// Whether it tells of its partitions with [`Output::partition`](crate::Output::partition). If
    /// not, each executor's tuples are one partition, which is caught up when `next` answers `Idle` or `Wait`.
    const PARTITIONED: bool = false;

    /// Whether it gives input that it cannot read to [`Context::error_policy`]. If so it may have dead letters.
    const REJECTS: bool = false;

    /// Whether it sends watermarks itself.
    #[doc(hidden)]
    const TIME: TimeRole = TimeRole::None;

    /// Called first. No spout is asked for tuples until every component has opened.
    fn open(&mut self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Emits a few tuples, or none. It is not called while the bolts downstream are behind.
    fn next(&mut self, out: &mut Self::Outputs) -> Result<Next>;

    /// Called at the interval given to [`Context::tick_every`].
    fn tick(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Called when all that came of a message from [`Output::emit_message`](crate::Output::emit_message)
    /// is done. If tuples are not tracked, that is as soon as it is emitted.
    fn ack(&mut self, _id: u64) -> Result<()> {
        Ok(())
    }

    /// Called, after a back-off, when such a message has failed or timed out. The spout should emit
    /// it again with the same id, here or in `next`, which is called again even after `Done`.
    fn fail(&mut self, id: u64, _out: &mut Self::Outputs) -> Result<()> {
        Err(permanent(anyhow!(
            "message {id} failed, and the spout has no `fail` hook to replay it"
        )))
    }

    /// The spout's position, for checkpoints. A [`Replayable`](crate::Replayable) spout returns
    /// `Some(self)`. One that returns `None` cannot take part in exactly-once checkpoints.
    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        None
    }

    /// Called after the last `next` when the run finishes, but not when it stops.
    fn finish(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Called last, if `open` succeeded, when the whole topology has ended.
    fn close(&mut self, _ending: Ending) -> Result<()> {
        Ok(())
    }
}

/// A step that takes tuples and may emit more. A sink is a bolt whose `Outputs` is `()`.
///
/// Each executor has its own instance, and calls it from one thread, one hook at a time. That
/// thread serves other executors too, so hooks must return promptly unless `BLOCKING` is set.
/// An error or a panic in `execute` follows the bolt's error policy. In another hook it restarts
/// the run from its last checkpoint, or ends it.
pub trait Bolt: 'static {
    /// The tuples that it takes.
    type Input: Tuple + ?Sized;

    /// What it emits to: an [`Output`](crate::Output), a tuple of them, or `()`.
    type Outputs: Outputs;

    /// Whether hooks may block. If so each executor gets a thread of its own.
    const BLOCKING: bool = false;

    /// Which hook a fused step calls with a tuple that it has no more use for.
    #[doc(hidden)]
    const FEED: Feed = Feed::Borrowed;

    /// Whether it starts or takes watermarks.
    #[doc(hidden)]
    const TIME: TimeRole = TimeRole::None;

    /// Called first.
    fn open(&mut self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Handles one tuple.
    fn execute(&mut self, tuple: &Self::Input, out: &mut Self::Outputs) -> Result<()>;

    /// Handles a tuple that a fused step has no more use for, under `Feed::Owned`.
    #[doc(hidden)]
    #[inline(always)]
    fn execute_owned(
        &mut self,
        tuple: <Self::Input as ToOwned>::Owned,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        self.execute(tuple.borrow(), out)
    }

    /// Handles a batch. An override must take all that it is given.
    #[doc(hidden)]
    #[inline(always)]
    fn execute_batch(
        &mut self,
        tuples: &mut Tuples<'_, Self::Input>,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        for tuple in tuples {
            self.execute(tuple, out)?;
        }
        Ok(())
    }

    /// Called at the interval given to [`Context::tick_every`].
    fn tick(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Called when the input pauses: the moment to write out what is buffered.
    fn idle(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Takes a mark, and returns the one to pass on once it has been flushed and `poll` is ready.
    #[doc(hidden)]
    fn mark(&mut self, mark: Mark, _out: &mut Self::Outputs) -> Result<Option<Mark>> {
        Ok(Some(mark))
    }

    /// Called before each checkpoint, before a watermark passes it, and when the input ends. It must
    /// write out all that is buffered and not in `state`. By default it calls `idle`.
    fn flush(&mut self, out: &mut Self::Outputs) -> Result<()> {
        self.idle(out)
    }

    /// What the bolt keeps in checkpoints. Its other fields start afresh when a run resumes.
    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        None
    }

    /// Its keyed state.
    #[doc(hidden)]
    fn keyed_state(&mut self) -> Option<&mut dyn AnyKeyed> {
        None
    }

    /// Carries on work that an earlier hook began, such as awaiting I/O.
    ///
    /// A bolt that answers `Pending` must see that [`Context::waker`] gets woken. The engine calls
    /// `finish`, takes a checkpoint, and ends the bolt's streams only once the answer is `Ready`.
    fn poll(&mut self, _out: &mut Self::Outputs) -> Result<Poll<()>> {
        Ok(Poll::Ready(()))
    }

    /// Called after the last tuple when the run finishes, but not when it stops: the moment to
    /// emit final results.
    fn finish(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Called last, if `open` succeeded, when the whole topology has ended or failed.
    fn close(&mut self, _ending: Ending) -> Result<()> {
        Ok(())
    }
}
