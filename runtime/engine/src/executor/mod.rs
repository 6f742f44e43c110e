//! An executor: one instance of a spout or bolt and the bolts fused to it, run a turn at a time.
//!
//! This file decides what a turn does. The actor in `actor` only gives it turns.

mod actor;
mod blueprint;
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
use self::step::Step;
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
    /// Whether there has been input since the `idle` hooks were last called.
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
        self.steps.iter_mut().for_each(|step| step.schedule_tick(now));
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
        if !self.pace.is_paused() {
            self.steps.iter_mut().for_each(|step| step.tick_if_due(now));
        }
        self.resume();
        let wanted = if self.pace.is_paused() || self.wind_down.is_some() {
            Turn::Idle
        } else {
            self.take_input(now)
        };
        let drained = self.wind_down();

        let busy = self.pace.is_paused_for(Pause::Time) || self.pace.is_paused_for(Pause::Credit);
        if !busy || now - self.flushed >= LINGER {
            self.flushed = now;
            self.signal(Signal::Flush);
        }
        self.steps.iter_mut().for_each(Step::publish_counts);

        if let Some(fault) = self.pace.take_fault() {
            return Turn::Failed(fault);
        }
        if self.pace.is_paused_for(Pause::Credit) {
            return Turn::Idle;
        }
        let ticks = self.steps.iter().filter_map(|step| step.next_tick);
        match (drained, wanted) {
            (Some(ending), _) => Turn::Drained(ending),
            _ if busy => Turn::Again,
            (_, Turn::At(time)) => Turn::At(ticks.fold(time, Instant::min)),
            (_, Turn::Idle) => ticks.min().map_or(Turn::Idle, Turn::At),
            (_, wanted) => wanted,
        }
    }

    fn signal(&self, signal: Signal) {
        self.steps.iter().for_each(|step| step.signal(signal));
    }

    /// Carries on unfinished work, downstream first, so that older tuples leave before newer ones are made.
    fn resume(&self) {
        let ended = self.wind_down.as_ref().map_or(0, |wind_down| wind_down.step);
        self.steps[ended..].iter().rev().for_each(|step| _ = step.resume());
    }

    /// Works on input until the executor pauses or the input does.
    fn take_input(&mut self, now: Instant) -> Turn {
        let (head, pace) = (&self.steps[0], &*self.pace);
        let mut wanted = Turn::Idle;
        let mut dry = true;
        let mut ending = None;
        match &mut self.source {
            Source::Spout { not_before: Some(time), .. } if *time > now => return Turn::At(*time),
            Source::Spout { blocking, not_before } => {
                self.fed = true;
                match head.with(|spout| spout.pull(pace, *blocking)).unwrap_or(Next::Idle) {
                    // The next call of a blocking spout may not return for long.
                    Next::More if !*blocking => dry = false,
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
                        dry = false;
                        break;
                    }
                }
                ending = inbox.ending();
            }
        }
        if self.fed {
            if dry {
                self.fed = false;
                for step in &self.steps {
                    step.call(Hook::Idle);
                    step.signal(Signal::Flush);
                }
            }
            self.resume();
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
            if !step.resume() || self.pace.is_paused() {
                return None;
            }
            if progress.hooks_called {
                step.signal(Signal::End(progress.ending));
                progress.step += 1;
            } else {
                step.next_tick = None;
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
