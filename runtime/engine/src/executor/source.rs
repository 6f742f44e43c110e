//! Where an executor's tuples come from: its spout, or its edges.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::delivery::Retry;
use super::stage::Hook;
use super::{Pace, Pause, Step, Turn};
use crate::component::{Ending, Next};
use crate::edge::{Arrived, Inbox, Signal};
use crate::plan::Deliver;
use crate::tracking::Roots;

pub(super) enum Source {
    Spout(Tap),
    Edges(Box<Edges>),
}

/// What is known of a spout.
pub(super) struct Tap {
    blocking: bool,
    /// Whether it may be asked for tuples yet.
    pub flowing: bool,
    not_before: Option<Instant>,
    /// Whether it has answered `Done`.
    pub done: bool,
    /// The messages that were pending at a restart, and that it has yet to be told of.
    pub failed: VecDeque<u64>,
    /// Whether the coordinator has asked for a barrier.
    pub barrier: bool,
    /// Its pending messages, if they are tracked.
    pub roots: Option<Roots>,
}

impl Tap {
    pub fn new(blocking: bool, roots: Option<Roots>) -> Self {
        let failed = VecDeque::new();
        Self {
            blocking,
            flowing: false,
            not_before: None,
            done: false,
            failed,
            barrier: false,
            roots,
        }
    }

    /// Whether it will emit nothing more of its own accord, not even a replay.
    pub fn is_exhausted(&self) -> bool {
        self.done && self.failed.is_empty() && self.roots.as_ref().is_none_or(Roots::is_empty)
    }

    /// Tells the spout how its messages have ended, and replays those that are due if it `may_emit`.
    pub fn settle(&mut self, spout: &Step, now: Instant, may_emit: bool) {
        let Some(roots) = &self.roots else { return };
        spout.with(|spout| {
            roots.settle(now, |id| spout.call(Hook::Ack(id)))?;
            while may_emit && let Some(id) = self.failed.pop_front().or_else(|| roots.replay(now)) {
                spout.call(Hook::Fail(id))?;
                (self.done, self.not_before) = (false, None);
            }
            Ok(())
        });
    }

    /// Takes tuples until the executor pauses or the spout does.
    pub fn pull(&mut self, spout: &Step, pace: &Pace, now: Instant) -> Turn {
        if !self.flowing || self.done || self.roots.as_ref().is_some_and(Roots::is_full) {
            return Turn::Idle;
        }
        if let Some(time) = self.not_before.filter(|time| *time > now) {
            return Turn::At(time);
        }
        let next = spout.with(|spout| spout.pull(pace, self.blocking)).unwrap_or(Next::Idle);
        pace.lift(Pause::Pending);
        if self.blocking {
            spout.signal(Signal::Seal);
        }
        self.done = next == Next::Done;
        match next {
            // The next call of a blocking spout may not return for long.
            Next::More if self.blocking => Turn::Again,
            Next::Wait(Duration::ZERO) => Turn::Again,
            Next::Wait(wait) => {
                let time = Instant::now() + wait.min(Duration::from_secs(u32::MAX.into()));
                Turn::At(*self.not_before.insert(time))
            }
            Next::More | Next::Idle | Next::Done => Turn::Idle,
        }
    }
}

pub(super) struct Edges {
    pub inbox: Inbox,
    inputs: Vec<Deliver>,
    retry: Retry,
}

impl Edges {
    pub fn new(inbox: Inbox, inputs: Vec<Deliver>) -> Self {
        Self { inbox, inputs, retry: Retry::default() }
    }

    /// Works on batches until the executor pauses or the input does. Notes in `fed` if there were any.
    pub fn pull(&mut self, bolt: &mut Step, pace: &Pace, now: Instant, fed: &mut bool) -> Turn {
        self.retry.not_before.take_if(|time| *time <= now);
        while self.retry.not_before.is_none()
            && !pace.is_paused()
            && let Some(arrival) = self.inbox.next(now)
        {
            match arrival {
                Arrived::Mark(mark) => bolt.call(Hook::Mark(mark)),
                Arrived::Batch(batch) => {
                    *fed = true;
                    pace.promise.set(batch.promise);
                    bolt.deliver(&self.inputs[batch.input], batch, &mut self.retry);
                    self.inbox.refund_if_done();
                }
            }
            pace.check_clock();
        }
        self.inbox.next_review().inspect(|&time| pace.wake_at(time));
        self.retry.not_before.map_or(Turn::Idle, Turn::At)
    }
}

impl Source {
    /// How the edges have ended, once they all have. A spout ends when it is told to.
    pub fn ending(&self) -> Option<Ending> {
        match self {
            Self::Spout(_) => None,
            Self::Edges(edges) => edges.inbox.ending(),
        }
    }

    /// Whether a barrier is next.
    pub fn has_barrier(&self) -> bool {
        match self {
            Self::Spout(tap) => tap.barrier,
            Self::Edges(edges) => edges.inbox.is_aligned(),
        }
    }

    pub fn pass_barrier(&mut self) {
        match self {
            Self::Spout(tap) => {
                tap.barrier = false;
                tap.roots.as_ref().inspect(|roots| roots.pass_barrier());
            }
            Self::Edges(edges) => edges.inbox.pass_barrier(),
        }
    }

    /// Goes on behind the barrier of a move, which saves no position.
    pub fn switch(&mut self, inbox: Option<Inbox>) {
        match self {
            Self::Spout(tap) => tap.barrier = false,
            Self::Edges(edges) => edges.inbox = inbox.expect("a bolt has an inbox"),
        }
    }

    pub fn roots(&self) -> Option<&Roots> {
        match self {
            Self::Spout(tap) => tap.roots.as_ref(),
            Self::Edges(_) => None,
        }
    }
}
