//! An executor: one instance of a spout or bolt and the bolts fused to it, run a turn at a time.
//!
//! This file decides what a turn does. The actor in `actor` only gives it turns.

mod actor;
mod bell;
mod blueprint;
mod delivery;
mod handover;
mod joint;
mod measuring;
mod pace;
mod relay;
mod saving;
mod source;
mod stage;
mod step;
mod survivor;
mod sweep;

use std::rc::Rc;
use std::time::{Duration, Instant};

pub(crate) use actor::{Adopt, Command, ExecutorActor, Survivors};
pub(crate) use bell::{Bell, Letterbox};
pub(crate) use blueprint::Blueprint;
pub(crate) use handover::{Arrival, Bequest, Fate, Heir, Will};
pub(crate) use pace::{Pace, Pause, Site};
pub(crate) use saving::Savings;
use serde::{Deserialize, Serialize};
pub(crate) use stage::{BoltStage, Built, SpoutStage, Stage};

use self::handover::Transit;
use self::measuring::Meter;
use self::source::{Edges, Source, Tap};
use self::stage::Hook;
use self::step::{Step, Work};
use self::survivor::Survivor;
use self::sweep::Phase;
use crate::component::Ending;
use crate::edge::Signal;
use crate::fault::Fault;
use crate::tracking::{Roots, Tracker};

/// The longest that a busy executor keeps a partly filled batch.
const LINGER: Duration = Duration::from_millis(10);

/// When the executor wants its next turn, besides whenever its bell rings.
#[derive(Clone, Copy)]
enum Turn {
    Again,
    At(Instant),
    Idle,
}

impl Turn {
    fn or_by(self, time: Instant) -> Self {
        match self {
            Self::Again => self,
            Self::At(own) => Self::At(own.min(time)),
            Self::Idle => Self::At(time),
        }
    }
}

/// What an executor has to tell the coordinator after a turn.
#[derive(Serialize, Deserialize)]
pub(crate) enum Status {
    /// This spout has run out, in this executor.
    Exhausted(usize),
    /// It has passed the barrier, having ended like this if it has.
    Saved { savings: Savings, ending: Option<Ending> },
    /// A sink is holding a lot for the next checkpoint.
    WantsCheckpoint,
    /// It is arriving, and has all state but the latest changes.
    Copied,
    /// It has done its part in a move.
    Switched,
    /// It takes no more turns.
    Failed(Fault),
}

struct Executor {
    steps: Vec<Step>,
    /// The first step's number in the plan.
    head: usize,
    source: Source,
    pace: Rc<Pace>,
    flushed: Instant,
    /// Whether any tuple has come in or been emitted since the `idle` hooks were last called.
    fed: bool,
    phase: Phase,
    told_to_end: Option<Ending>,
    told_of_exhaustion: bool,
    /// Whether barriers save state.
    storing: bool,
    /// Whether its `finish` hooks ran before the checkpoint that it resumed from.
    finished_before: bool,
    unreported: Option<Status>,
    /// There is one in a cluster.
    meter: Option<Meter>,
    /// Its part in the move that is under way, if one is.
    transit: Option<Transit>,
    has_left: bool,
    /// Whether its receivers have yet to hear the marks that still hold.
    has_new_links: bool,
}

impl Executor {
    /// Builds, opens and restores the components. If one fails, `pace` has the fault.
    fn open(mut blueprint: Blueprint, survivor: &mut Option<Survivor>) -> Self {
        let tracker = blueprint.ledgers.clone().map(|ledgers| Rc::new(Tracker::new(ledgers)));
        let pace = Rc::new(Pace::new(tracker));
        let (mut steps, roots) = blueprint.build_steps(&pace, survivor.as_ref());
        // If a bolt could not be built, the spout has not been reached, and waits on.
        let survivor = survivor.take_if(|_| steps.len() == blueprint.spot.components.len());
        let Blueprint { plan, spot, restored, inbox, gauge, arrival, .. } = blueprint;
        for (step, &id) in steps.iter_mut().zip(&*spot.components) {
            step.open((!plan.components[id].helper && arrival.is_none()).then_some(&restored));
        }
        let head = spot.head();
        let source = match inbox {
            Some(inbox) => {
                let inputs = plan.inputs(head).map(|edge| edge.deliver.clone());
                Source::Edges(Edges::new(inbox, inputs.collect()).into())
            }
            None => {
                let mut tap = Tap::new(plan.components[head].blocking, roots);
                if let Some(Survivor { done, failed, .. }) = survivor {
                    (tap.done, tap.failed) = (done, failed);
                }
                Source::Spout(tap)
            }
        };
        Self {
            steps,
            head,
            source,
            pace,
            flushed: Instant::now(),
            fed: false,
            phase: Phase::Running,
            told_to_end: None,
            told_of_exhaustion: false,
            storing: restored.storing,
            finished_before: restored.finished[head],
            unreported: None,
            meter: gauge.map(Meter::new),
            transit: arrival.map(Transit::Arriving),
            has_left: false,
            has_new_links: false,
        }
    }

    /// Starts the clocks of the ticks.
    fn start(&mut self, now: Instant) {
        match &mut self.transit {
            None => {
                self.steps.iter_mut().for_each(|step| _ = step.tick(now));
                self.has_new_links = true;
            }
            Some(transit) => transit.start(),
        }
    }

    /// Follows a command that is meant for spouts. A bolt gets ends and barriers from its senders.
    fn steer(&mut self, command: Command) {
        let Source::Spout(tap) = &mut self.source else { return };
        match command {
            Command::Flow(flowing) => tap.flowing = flowing,
            Command::Barrier => tap.barrier = true,
            Command::Switch => {
                tap.barrier =
                    matches!(self.transit, Some(Transit::Staying(_) | Transit::Leaving(..)))
            }
            Command::End { spout, ending } if spout == self.head => {
                self.told_to_end.get_or_insert(ending);
            }
            _ => {}
        }
    }

    fn turn(&mut self, now: Instant) -> Turn {
        let turn = match self.pace.tracker.clone() {
            _ if matches!(self.transit, Some(Transit::Arriving(_))) => self.inherit(now),
            Some(tracker) => tracker.on_duty(|| self.work(now)),
            None => self.work(now),
        };
        let turn = if self.copy_ahead() { Turn::Again } else { turn };
        self.measure(now, turn);
        turn
    }

    fn work(&mut self, now: Instant) -> Turn {
        self.pace.begin_turn(now);
        if std::mem::take(&mut self.has_new_links) && self.swept() == 0 {
            self.signal(Signal::Repeat);
        }
        self.signal(Signal::Retry);
        let had_credit = !self.pace.is_paused_for(Pause::Credit);
        let may_replay = self.swept() == 0;
        if let Source::Spout(tap) = &mut self.source {
            tap.settle(&self.steps[0], now, may_replay);
            self.pace.lift(Pause::Pending);
        }
        let is_paused = matches!(&self.source, Source::Spout(tap) if !tap.flowing);
        let tickable = self.resume().max(usize::from(is_paused));
        let mut ticked = false;
        if had_credit {
            self.steps[tickable..].iter_mut().for_each(|step| ticked |= step.tick(now));
            self.pace.lift(Pause::Pending);
        }
        let wanted = self.take_input(now);
        if self.fed || ticked {
            self.resume();
        }
        // Before any flush, which could use up the credit and let the next tick in first, for ever.
        let swept = self.advance();
        self.publish_counts();
        if self.fed && !self.pace.is_paused() {
            self.idle();
        }

        if !self.is_busy() || now - self.flushed >= LINGER {
            self.flushed = now;
            self.signal(Signal::Flush);
        }
        if self.pace.is_paused_for(Pause::Credit) {
            // One slow receiver must not hold up the partly filled batches of the others.
            return if self.flushed < now { Turn::At(self.flushed + LINGER) } else { Turn::Idle };
        }
        if self.is_busy() || ticked || swept {
            return Turn::Again;
        }
        let ticks = self.steps[tickable..].iter().filter_map(Step::next_tick);
        let replays = self.source.roots().and_then(|roots| roots.next_time(now));
        ticks.chain(replays).chain(self.pace.alarm.get()).fold(wanted, Turn::or_by)
    }

    /// The next thing that the coordinator should hear.
    fn status(&mut self) -> Option<Status> {
        if let Some(fault) = self.pace.take_fault() {
            self.unreported = None;
            return Some(Status::Failed(fault));
        }
        if let Some(news) = self.unreported.take_if(|it| !matches!(it, Status::Saved { .. })) {
            return Some(news);
        }
        if matches!(&self.source, Source::Spout(tap) if tap.is_exhausted())
            && !std::mem::replace(&mut self.told_of_exhaustion, true)
        {
            return Some(Status::Exhausted(self.head));
        }
        if self.pace.wants_checkpoint.take() {
            return Some(Status::WantsCheckpoint);
        }
        // A position may be stored only when nothing before it can need a replay.
        let roots = self.source.roots();
        let mut saved = self.unreported.take_if(|_| roots.is_none_or(Roots::is_past_barrier))?;
        if let Status::Saved { savings, .. } = &mut saved
            && roots.is_some_and(Roots::is_owed_from_before_barrier)
        {
            self.steps[0].retract(savings);
        }
        Some(saved)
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
        let flushed = matches!(self.phase, Phase::Sweeping { flushed: true, .. });
        for step in &self.steps[self.swept() + usize::from(flushed)..] {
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
        let sweeping = matches!(self.phase, Phase::Sweeping { .. });
        let mut tickable = self.swept() + usize::from(sweeping);
        for at in (self.swept()..self.steps.len()).rev() {
            if self.resume_step(at) == Work::Backlog {
                tickable = tickable.max(at + 1);
            } else if self.pace.is_paused_for(Pause::Held) {
                tickable = tickable.max(at);
            }
        }
        tickable
    }

    /// The bound on pending messages holds up the spout alone, as the other steps complete them.
    fn resume_step(&self, at: usize) -> Work {
        if at == 0 && self.source.roots().is_some_and(Roots::is_full) {
            self.pace.pause(Pause::Pending);
        }
        let work = self.steps[at].resume();
        self.pace.lift(Pause::Pending);
        work
    }

    /// Works on input until the executor pauses or the input does.
    fn take_input(&mut self, now: Instant) -> Turn {
        if self.pace.is_paused() || !matches!(self.phase, Phase::Running | Phase::Ended(_)) {
            return Turn::Idle;
        }
        let is_leaving = self.is_leaving();
        match &mut self.source {
            Source::Spout(tap) if self.told_to_end.is_some() || (tap.barrier && is_leaving) => {
                Turn::Idle
            }
            Source::Spout(tap) => tap.pull(&self.steps[0], &self.pace, now),
            Source::Edges(edges) => edges.pull(&mut self.steps[0], &self.pace, now, &mut self.fed),
        }
    }

    fn commit(&mut self) {
        self.steps.iter_mut().for_each(Step::commit);
    }

    fn close(self, ending: Ending) -> Option<Fault> {
        // A tracked spout's roots hold the steps that it feeds.
        drop(self.source);
        self.steps.into_iter().for_each(|step| step.close(ending));
        self.pace.take_fault().map(|fault| fault.after(1))
    }
}
