//! The actor that takes all executors through a run together. `lifecycle` decides, and this carries out.

mod foreman;
mod lifecycle;

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use bytes::Bytes;
use crossbeam_channel::Sender;
pub(crate) use foreman::{Foreman, Join, Release};
pub(crate) use lifecycle::{Event, Outset, Spout};
use tokio::sync::oneshot;

use self::lifecycle::{Effect, Lifecycle};
use crate::checkpoint::Job;
use crate::component::Ending;
use crate::executor::Command;
use crate::fault::Outlook;
use crate::metrics::Counter;
use crate::run::RunError;
use crate::team::{Subject, Team, followers};

/// How long a failed run waits for executors that are stuck in user code, and how long if it
/// could restart once they are out.
const GRACE: Duration = Duration::from_secs(2);
const GRACE_BEFORE_RESTART: Duration = Duration::from_secs(120);
/// How long a barrier may be under way before that is said.
const SLOW_BARRIER: Duration = Duration::from_secs(60);
/// In a cluster the first checkpoint comes this soon, so that output resumes quickly after a failure.
const FIRST_IN_CLUSTER: Duration = Duration::from_millis(200);

impl Message for Event {
    type Result = ();
}

/// How one attempt at a run went.
pub(crate) struct Conclusion {
    pub outcome: Result<Ending, RunError>,
    /// Whether all executors opened, and whether they all closed.
    pub started: bool,
    pub closed: bool,
    /// Whether it lost touch with another runner, and so could not count who closed.
    pub severed: bool,
    /// Whether its executors are running on, for a move to take over.
    pub yielded: bool,
}

/// The coordinator's side of checkpoints.
pub(crate) struct Schedule {
    pub jobs: Sender<Job>,
    pub interval: Duration,
    pub completed: Counter,
}

pub(crate) struct Coordinator {
    lifecycle: Lifecycle,
    foreman: Addr<Foreman>,
    team: Option<Arc<dyn Team>>,
    schedule: Option<Schedule>,
    starts: Counter,
    last_barrier: Instant,
    /// For the next checkpoint, or for saying that this one is slow.
    timer: SpawnHandle,
    conclusion: Option<oneshot::Sender<Conclusion>>,
}

impl Coordinator {
    /// Also returns the news of how the attempt has gone.
    pub fn new(
        outset: Outset,
        foreman: Addr<Foreman>,
        team: Option<Arc<dyn Team>>,
        schedule: Option<Schedule>,
        starts: Counter,
    ) -> (Self, oneshot::Receiver<Conclusion>) {
        let (lifecycle, (conclude, news)) = (Lifecycle::new(outset), oneshot::channel());
        let (last_barrier, timer, conclusion) =
            (Instant::now(), Default::default(), Some(conclude));
        (Self { lifecycle, foreman, team, schedule, starts, last_barrier, timer, conclusion }, news)
    }

    fn carry_out(&mut self, effect: Effect, context: &mut Context<Self>) {
        match (effect, &self.schedule) {
            (Effect::Tell(command), schedule) => {
                self.foreman.do_send(command);
                if let Some(team) = self.team.as_deref() {
                    followers(team)
                        .for_each(|to| Subject::Command(command).send(team, to, Bytes::new()));
                }
                match (command, schedule) {
                    (Command::Barrier, Some(_)) => self.watch_barrier(context),
                    (Command::Close(Ending::Failed), schedule) => {
                        let error = &self.lifecycle.error;
                        let may_restart = schedule.is_some()
                            && matches!(error, Some(RunError::Failed(fault)) if fault.outlook == Outlook::Restart);
                        self.give_up_after(may_restart, context);
                    }
                    _ => {}
                }
            }
            (Effect::Started, schedule) => {
                self.starts.increment();
                if let Some(schedule) = schedule {
                    let team = self.team.as_ref().inspect(|team| team.note_start());
                    let latest = team.map_or(Duration::MAX, |_| FIRST_IN_CLUSTER);
                    self.set_due(schedule.interval.min(latest), context);
                }
            }
            // If the writer has gone, it has said so.
            (Effect::Store(job), Some(schedule)) => _ = schedule.jobs.send(job),
            (Effect::Rest, Some(Schedule { interval, completed, .. })) => {
                completed.increment();
                // However slow the store is, the executors get some time to themselves.
                let rest = interval.saturating_sub(self.last_barrier.elapsed()).max(*interval / 4);
                self.set_due(rest, context);
            }
            (Effect::Store(_) | Effect::Rest, None) => unreachable!("the run has no store"),
        }
    }

    fn give_up_after(&self, may_restart: bool, context: &mut Context<Self>) {
        context.run_later(GRACE, move |coordinator, context| {
            let Some(error) = coordinator.lifecycle.error.as_ref().filter(|_| may_restart) else {
                return coordinator.conclude(context);
            };
            tracing::warn!("{error}; a restart waits up to {GRACE_BEFORE_RESTART:?} for a call in another executor to return");
            context.run_later(GRACE_BEFORE_RESTART, Self::conclude);
        });
    }

    fn set_due(&mut self, wait: Duration, context: &mut Context<Self>) {
        context.cancel_future(self.timer);
        self.timer = context.run_later(wait, |_, context| context.address().do_send(Event::Due));
    }

    fn watch_barrier(&mut self, context: &mut Context<Self>) {
        self.last_barrier = Instant::now();
        context.cancel_future(self.timer);
        self.timer = context.run_interval(SLOW_BARRIER, |coordinator, _| {
            let (waited, left) = (coordinator.last_barrier.elapsed().as_secs(), coordinator.lifecycle.unsaved());
            if left > 0 {
                tracing::warn!(
                    "a checkpoint has waited {waited} s for {left} executors: a blocking call, an iterator or a future has not ended"
                );
            }
        });
    }

    fn conclude(&mut self, context: &mut Context<Self>) {
        let Some(conclusion) = self.conclusion.take() else { return };
        let (closed, yielded) = (self.lifecycle.has_closed(), self.lifecycle.has_yielded());
        let Lifecycle { error, ending, started, severed, .. } = &mut self.lifecycle;
        let (outcome, started, severed) =
            (error.take().map_or(Ok(*ending), Err), *started, *severed);
        self.schedule = None;
        let _ = conclusion.send(Conclusion { outcome, started, closed, severed, yielded });
        context.stop();
    }
}

impl Actor for Coordinator {
    type Context = Context<Self>;
}

impl Handler<Event> for Coordinator {
    type Result = ();

    fn handle(&mut self, event: Event, context: &mut Context<Self>) {
        if self.conclusion.is_none() {
            return;
        }
        if matches!(event, Event::Asked(_)) && self.lifecycle.error.is_some() {
            self.give_up_after(false, context);
        }
        self.lifecycle.handle(event).into_iter().for_each(|effect| self.carry_out(effect, context));
        if self.lifecycle.has_closed() || self.lifecycle.severed || self.lifecycle.has_yielded() {
            self.conclude(context);
        }
    }
}
