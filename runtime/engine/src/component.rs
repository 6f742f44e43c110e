//! The two traits that every step of a topology is built on.

use std::borrow::Borrow;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;

use crate::batch::Tuples;
use crate::context::Context;
use crate::output::Outputs;
use crate::tuple::Tuple;

/// How a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
/// An error or a panic in a hook ends the run.
pub trait Spout: 'static {
    /// What it emits to: an [`Output`](crate::Output), or a tuple of them.
    type Outputs: Outputs;

    /// Whether its executors divide the input among them, by [`Context::index`]. If so it gets
    /// one executor for each thread by default, and otherwise just one.
    const PARALLEL: bool = false;

    /// Whether `next` may block. If so each executor gets a thread of its own, and sends its
    /// tuples after every call. A run cannot finish or stop until the call returns.
    const BLOCKING: bool = false;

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
/// An error or a panic in a hook ends the run.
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

    /// Called when the input pauses or ends: the moment to write out what is buffered.
    fn idle(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Carries on work that an earlier hook began, such as awaiting I/O.
    ///
    /// A bolt that answers `Pending` must see that [`Context::waker`] gets woken. The engine calls
    /// `finish`, and ends the bolt's streams, only once the answer is `Ready`.
    fn poll(&mut self, _out: &mut Self::Outputs) -> Result<Poll<()>> {
        Ok(Poll::Ready(()))
    }

    /// Called after the last tuple when the run finishes, but not when it stops: the moment to
    /// emit final results.
    fn finish(&mut self, _out: &mut Self::Outputs) -> Result<()> {
        Ok(())
    }

    /// Called last, if `open` succeeded, when the whole topology has ended: the moment to commit.
    fn close(&mut self, _ending: Ending) -> Result<()> {
        Ok(())
    }
}
