//! What the steps of one executor share during a turn: whether to pause, and whether one failed.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::fault::{Fault, caught};
use crate::plan::Component;
use crate::time::{Reached, Watermark};
use crate::tracking::Tracker;

/// How long an executor works before the others on its thread get their turn.
const TURN: Duration = Duration::from_micros(250);

/// How many small pieces of work to do without a look at the clock.
#[derive(Clone, Copy)]
pub(super) struct Stride(u32);

impl Stride {
    pub const ONE: Self = Self(1);

    pub fn get(self) -> u32 {
        self.0
    }

    /// The stride to use after one that `took` this long. Only a `full` one can show that more fit.
    pub fn after(self, took: Duration, full: bool) -> Self {
        match took < TURN / 8 {
            true if full => Self((self.0 * 2).min(512)),
            true => self,
            false => Self(self.0.div_ceil(4)),
        }
    }
}

/// A reason to take no more input in this turn.
#[derive(Clone, Copy)]
pub(crate) enum Pause {
    /// The turn's time is used up.
    Time = 1,
    /// A batch waits for credit. The refund rings the bell.
    Credit = 2,
    /// A bolt has all the work it can hold. Its waker rings the bell.
    Held = 4,
    /// A step has failed. This one lasts.
    Failed = 8,
    /// The spout has all the pending messages that it may. It is lifted for the other steps.
    Pending = 16,
}

pub(crate) struct Pace {
    reasons: Cell<u8>,
    deadline: Cell<Instant>,
    /// How many small pieces of work go between looks at the clock, and how many are left.
    stride: Cell<Stride>,
    countdown: Cell<u32>,
    looked: Cell<Instant>,
    fault: RefCell<Option<Fault>>,
    /// The component of the first fault, even once that has been reported.
    pub culprit: OnceCell<String>,
    /// There is one if tuples are tracked.
    pub tracker: Option<Rc<Tracker>>,
    pub wants_checkpoint: Cell<bool>,
    /// The earliest time at which a step has asked, during this turn, for another.
    pub alarm: Cell<Option<Instant>>,
    /// The watermark of the link that the current batch came on.
    pub promise: Cell<Watermark>,
    pub reached: Reached,
}

#[cfg(test)]
impl Default for Pace {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Pace {
    pub fn new(tracker: Option<Rc<Tracker>>) -> Self {
        Self {
            tracker,
            wants_checkpoint: Cell::new(false),
            alarm: Cell::new(None),
            promise: Cell::new(Watermark::START),
            reached: Reached::default(),
            reasons: Cell::new(0),
            deadline: Cell::new(Instant::now()),
            stride: Cell::new(Stride::ONE),
            countdown: Cell::new(1),
            looked: Cell::new(Instant::now()),
            fault: RefCell::new(None),
            culprit: OnceCell::new(),
        }
    }

    pub fn begin_turn(&self, now: Instant) {
        self.reasons.set(self.reasons.get() & Pause::Failed as u8);
        self.alarm.set(None);
        self.deadline.set(now + TURN);
        self.looked.set(now);
        self.countdown.set(self.stride.get().get());
    }

    #[inline(always)]
    pub fn is_paused(&self) -> bool {
        self.reasons.get() != 0
    }

    #[inline(always)]
    pub fn is_paused_for(&self, reason: Pause) -> bool {
        self.reasons.get() & reason as u8 != 0
    }

    pub fn pause(&self, reason: Pause) {
        self.reasons.set(self.reasons.get() | reason as u8);
    }

    pub fn wake_at(&self, time: Instant) {
        self.alarm.set(Some(self.alarm.get().map_or(time, |set| set.min(time))));
    }

    pub fn lift(&self, reason: Pause) {
        self.reasons.set(self.reasons.get() & !(reason as u8));
    }

    /// Notes one small piece of work. A look at the clock costs as much as a cheap one, so the
    /// looks are spaced by how long the pieces take.
    #[inline(always)]
    pub fn count(&self) {
        self.countdown.set(self.countdown.get() - 1);
        if self.countdown.get() == 0 {
            self.adapt_stride();
        }
    }

    /// How many pieces may be done before the next `count`.
    #[inline(always)]
    pub fn allowance(&self) -> usize {
        self.countdown.get() as usize
    }

    /// Notes that the next `count` stands for so many pieces.
    #[inline(always)]
    pub fn count_ahead(&self, pieces: usize) {
        self.countdown.update(|left| left.saturating_sub(pieces.saturating_sub(1) as u32).max(1));
    }

    #[inline(never)]
    fn adapt_stride(&self) {
        let now = self.check_clock();
        self.stride.update(|stride| stride.after(now - self.looked.replace(now), true));
        self.countdown.set(self.stride.get().get());
    }

    /// Pauses if the turn's time is used up, and returns the time.
    pub fn check_clock(&self) -> Instant {
        let now = Instant::now();
        if now >= self.deadline.get() {
            self.pause(Pause::Time);
        }
        now
    }

    /// Fails the executor. Its first fault is the one reported.
    pub fn fail(&self, fault: Fault) {
        self.pause(Pause::Failed);
        self.culprit.get_or_init(|| fault.component.clone());
        self.fault.borrow_mut().get_or_insert(fault);
    }

    pub fn take_fault(&self) -> Option<Fault> {
        self.fault.take()
    }
}

/// One component in one executor: what a failure is blamed on.
#[derive(Clone)]
pub(crate) struct Site {
    pub component: Arc<str>,
    pub executor: usize,
    pub pace: Rc<Pace>,
    /// Its number with the tracker.
    pub step: usize,
}

impl Site {
    pub fn new(component: &Component, executor: usize, pace: &Rc<Pace>) -> Self {
        let (name, retries) = (component.name.clone(), component.retries);
        let step =
            pace.tracker.as_ref().map(|tracker| tracker.enrol(name.clone(), executor, retries));
        Self { component: name, executor, pace: pace.clone(), step: step.unwrap_or(0) }
    }

    /// Runs user code, unless the executor has failed.
    #[inline(always)]
    pub fn guard<R>(&self, code: impl FnOnce() -> Result<R>) -> Option<R> {
        if self.pace.is_paused_for(Pause::Failed) { None } else { self.catch(code) }
    }

    /// Runs user code. An error or a panic fails the executor.
    #[inline(always)]
    pub fn catch<R>(&self, code: impl FnOnce() -> Result<R>) -> Option<R> {
        caught(code).map_err(|cause| self.fail(cause)).ok()
    }

    #[cold]
    #[inline(never)]
    pub fn fail(&self, cause: anyhow::Error) {
        self.pace.fail(self.fault(cause));
    }

    pub fn fault(&self, cause: anyhow::Error) -> Fault {
        Fault::new(&self.component, self.executor, cause)
    }
}
