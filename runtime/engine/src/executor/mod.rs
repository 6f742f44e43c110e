//! An executor: one instance of a spout or bolt and the bolts fused to it, run a turn at a time.
//!
//! This file decides what a turn does. The actor in `actor` only gives it turns.

mod actor;
mod blueprint;
mod joint;
mod pace;
mod stage;
mod step;

use std::rc::Rc;
use std::time::{Duration, Instant};

pub(crate) use actor::{Bell, Command, ExecutorActor};
pub(crate) use blueprint::Blueprint;
pub(crate) use pace::{Pace, Pause, Site};
pub(crate) use stage::{BoltStage, Built, SpoutStage, Stage};

use self::stage::Hook;
use self::step::{Step, Work};
use crate::component::{Ending, Next};
use crate::edge::Inbox;
use crate::edge::Signal;
use crate::fault::Fault;
use crate::plan::Deliver;

/// The longest that a busy executor keeps a partly filled batch.
const LINGER: Duration = Duration::from_millis(10);

/// When the executor wants its next turn, besides whenever its bell rings.
enum Turn {
    Again,
    At(Instant),
    Idle,
    /// Never: its input has ended and all its tuples have left.
    Drained(Ending),
    /// Never: a step failed.
    Failed(Fault),
}

enum Source {
    Spout { blocking: bool, not_before: Option<Instant> },
    Edges { inbox: Inbox, inputs: Vec<Deliver> },
}

/// How far the executor is with ending. Its steps end one by one, in order.
struct WindDown {
    ending: Ending,
    step: usize,
    hooks_called: bool,
}

struct Executor {
    steps: Vec<Step>,
    source: Source,
    pace: Rc<Pace>,
    flushed: Instant,
    /// Whether any tuple has come in or been emitted since the `idle` hooks were last called.
    fed: bool,
    wind_down: Option<WindDown>,
}

impl Executor {
    /// Builds and opens the components. If one fails, the first turn reports it.
    fn open(mut blueprint: Blueprint) -> Self {
        let pace = Rc::new(Pace::new());
        let mut steps = blueprint.build_steps(&pace);
        steps.iter_mut().for_each(Step::open);
        let head = blueprint.components[0];
        let source = match blueprint.inbox {
            Some(inbox) => Source::Edges {
                inbox,
                inputs: blueprint.plan.inputs(head).map(|edge| edge.deliver.clone()).collect(),
            },
            None => Source::Spout {
                blocking: blueprint.plan.components[head].blocking,
                not_before: None,
            },
        };
        Self { steps, source, pace, flushed: Instant::now(), fed: false, wind_down: None }
    }

    /// Starts the clocks of the ticks.
    fn start(&mut self, now: Instant) {
        self.steps.iter_mut().for_each(|step| _ = step.tick(now));
    }

    /// Takes no more tuples from the spout. A bolt ends when its senders have.
    fn end_spout(&mut self, ending: Ending) {
        if matches!(self.source, Source::Spout { .. }) {
            self.end_input(ending);
        }
    }

    fn end_input(&mut self, ending: Ending) {
        self.wind_down.get_or_insert(WindDown { ending, step: 0, hooks_called: false });
    }

    fn turn(&mut self, now: Instant) -> Turn {
        self.pace.begin_turn(now);
        self.signal(Signal::Retry);
        let had_credit = !self.pace.is_paused_for(Pause::Credit);
        let tickable = self.resume();
        let mut ticked = false;
        if had_credit {
            self.steps[tickable..].iter_mut().for_each(|step| ticked |= step.tick(now));
        }
        let free = !self.pace.is_paused() && self.wind_down.is_none();
        let wanted = if free { self.take_input(now) } else { Turn::Idle };
        if self.fed || ticked {
            self.resume();
        }
        // Before any flush, which could use up the credit and let the next tick in first, for ever.
        let drained = self.wind_down();
        self.publish_counts();
        if self.fed && !self.pace.is_paused() {
            self.idle();
        }

        if !self.is_busy() || now - self.flushed >= LINGER {
            self.flushed = now;
            self.signal(Signal::Flush);
        }
        if let Some(fault) = self.pace.take_fault() {
            return Turn::Failed(fault);
        }
        if self.pace.is_paused_for(Pause::Credit) {
            // One slow receiver must not hold up the partly filled batches of the others.
            return if self.flushed < now { Turn::At(self.flushed + LINGER) } else { Turn::Idle };
        }
        if let Some(ending) = drained {
            return Turn::Drained(ending);
        }
        let ticks = self.steps[tickable..].iter().filter_map(Step::next_tick);
        match wanted {
            _ if self.is_busy() || ticked => Turn::Again,
            Turn::At(time) => Turn::At(ticks.fold(time, Instant::min)),
            Turn::Idle => ticks.min().map_or(Turn::Idle, Turn::At),
            wanted => wanted,
        }
    }

    /// Whether it has work that only time or credit keeps it from.
    fn is_busy(&self) -> bool {
        self.pace.is_paused_for(Pause::Time) || self.pace.is_paused_for(Pause::Credit)
    }

    fn publish_counts(&mut self) {
        self.steps.iter_mut().for_each(|step| self.fed |= step.publish_counts());
    }

    /// Tells each step that its input has paused, after passing it all that came before.
    fn idle(&mut self) {
        let ending = self
            .wind_down
            .as_ref()
            .map_or(0, |wind_down| wind_down.step + usize::from(wind_down.hooks_called));
        for step in &self.steps[ending..] {
            step.call(Hook::Idle);
            step.signal(Signal::Flush);
        }
        self.resume();
        self.publish_counts();
        // If it paused on the way, some step may not have had all its tuples.
        self.fed = self.pace.is_paused();
    }

    fn signal(&self, signal: Signal) {
        self.steps.iter().for_each(|step| step.signal(signal));
    }

    /// Carries on unfinished work, downstream first, so that older tuples leave before newer ones
    /// are made. Returns the first step after which nothing is held up, and which may thus tick.
    fn resume(&self) -> usize {
        let ended = self.wind_down.as_ref().map_or(0, |wind_down| wind_down.step);
        let mut tickable = ended;
        for (at, step) in self.steps.iter().enumerate().skip(ended).rev() {
            if step.resume() == Work::Backlog {
                tickable = tickable.max(at + 1);
            } else if self.pace.is_paused_for(Pause::Held) {
                tickable = tickable.max(at);
            }
        }
        tickable
    }

    /// Works on input until the executor pauses or the input does.
    fn take_input(&mut self, now: Instant) -> Turn {
        let (head, pace) = (&self.steps[0], &*self.pace);
        let mut wanted = Turn::Idle;
        let mut ending = None;
        match &mut self.source {
            Source::Spout { not_before: Some(time), .. } if *time > now => return Turn::At(*time),
            Source::Spout { blocking, not_before } => {
                match head.with(|spout| spout.pull(pace, *blocking)).unwrap_or(Next::Idle) {
                    // The next call of a blocking spout may not return for long.
                    Next::More if !*blocking => {}
                    Next::More | Next::Wait(Duration::ZERO) => wanted = Turn::Again,
                    Next::Wait(wait) => {
                        let time = Instant::now() + wait.min(Duration::from_secs(u32::MAX.into()));
                        *not_before = Some(time);
                        wanted = Turn::At(time);
                    }
                    Next::Idle => {}
                    Next::Done => ending = Some(Ending::Finished),
                }
                if *blocking {
                    head.signal(Signal::Seal);
                }
            }
            Source::Edges { inbox, inputs } => {
                while let Some(batch) = inbox.current() {
                    self.fed = true;
                    let deliver = &inputs[batch.input];
                    let reached =
                        head.with(|bolt| deliver(bolt, batch.parcel(), batch.position, pace));
                    batch.position = reached.unwrap_or(batch.position);
                    inbox.refund_if_done();
                    pace.check_clock();
                    if pace.is_paused() {
                        break;
                    }
                }
                ending = inbox.ending();
            }
        }
        if let Some(ending) = ending {
            self.end_input(ending);
        }
        wanted
    }

    /// Ends as many steps as can be ended now. Returns the ending once they all have.
    fn wind_down(&mut self) -> Option<Ending> {
        let progress = self.wind_down.as_mut()?;
        while let Some(step) = self.steps.get_mut(progress.step) {
            step.stop_ticks();
            if step.resume() != Work::Done || self.pace.is_paused() {
                return None;
            }
            if progress.hooks_called {
                step.signal(Signal::End(progress.ending));
                progress.step += 1;
            } else {
                step.call(Hook::Idle);
                if progress.ending == Ending::Finished {
                    step.call(Hook::Finish);
                }
            }
            progress.hooks_called = !progress.hooks_called;
        }
        Some(progress.ending)
    }

    fn close(self, ending: Ending) -> Option<Fault> {
        self.steps.into_iter().for_each(|step| step.close(ending));
        self.pace.take_fault()
    }
}
