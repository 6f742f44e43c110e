//! The actix actor around an executor: it takes commands by message, and gives the executor turns.

use std::cell::Cell;
use std::collections::HashMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{self, Poll};
use std::time::Instant;

use actix::{Actor, ActorContext, ActorFuture, Addr, AsyncContext, Context, Handler, Message};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep_until};

use super::{Bell, Blueprint, Executor, Fate, Pause, Status, Survivor, Turn};
use crate::arrangement::ExecutorId;
use crate::component::Ending;
use crate::coordinator::{Event, Foreman, Join};
use crate::fault::capturing_panics;

/// What the coordinator tells an executor.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Every executor has opened, or in a move has heard its fate.
    Start,
    /// Whether spouts may emit.
    Flow(bool),
    /// End the input of the spout with this number in the plan.
    End { spout: usize, ending: Ending },
    /// Spouts are to send a barrier, behind any end.
    Barrier,
    /// Spouts that were running before a move are to send its barrier.
    Switch,
    /// What was saved at the barrier is durable.
    Commit,
    /// The last barrier is committed, or something has failed.
    Close(Ending),
}

impl Message for Command {
    type Result = ();
}

/// A move begins, and the executor answers to this foreman from now on.
pub(crate) struct Adopt(pub ExecutorId, pub Fate, pub Addr<Foreman>);

impl Message for Adopt {
    type Result = ();
}

/// The spouts that wait for the next attempt, by their executors: the bell that their
/// wakers ring, and where to send the next blueprint. Dropping that closes the spout.
pub(crate) type Survivors = Mutex<HashMap<ExecutorId, (Arc<Bell>, oneshot::Sender<Summons>)>>;
type Summons = (Blueprint, Addr<Foreman>);

pub(crate) struct ExecutorActor {
    /// Taken when it closes.
    executor: Option<Executor>,
    has_turns: bool,
    bell: Arc<Bell>,
    foreman: Addr<Foreman>,
    /// Takes the spout, if it lives on.
    park: Box<dyn FnMut(Option<Survivor>)>,
}

impl ExecutorActor {
    /// Opens the executor on this thread, and is its actor until it has closed. If its spout lives
    /// on, so does this, through the following attempts.
    pub async fn serve(mut summons: Summons, survivors: Arc<Survivors>) {
        let mut survivor = None;
        loop {
            let ((blueprint, foreman), context) = (summons, Context::new());
            let (id, bell) = (blueprint.spot.id(), blueprint.bell.clone());
            let executor = capturing_panics(|| Executor::open(blueprint, &mut survivor));
            if let Some(fault) = executor.pace.take_fault() {
                foreman.do_send(Event::Status(Status::Failed(fault)));
            }
            foreman.do_send(Join(Some(id), context.address()));

            let parked = Rc::new(Cell::new(None));
            let (place, survivors, its_bell) = (parked.clone(), survivors.clone(), bell.clone());
            let park = Box::new(move |spout: Option<Survivor>| {
                place.set(spout.or(survivor.take()).map(|spout| {
                    let (summon, summons) = oneshot::channel();
                    survivors.lock().insert(id, (its_bell.clone(), summon));
                    (spout, summons)
                }));
            });
            let executor = Some(executor);
            context.into_future(Self { executor, has_turns: false, bell, foreman, park }).await;
            let Some((spout, next)) = parked.take() else { return };
            let Ok(next) = next.await else { return capturing_panics(|| spout.close()) };
            (summons, survivor) = (next, Some(spout));
        }
    }

    fn close(&mut self, ending: Ending, context: &mut Context<Self>) {
        let close = |executor: Executor| capturing_panics(|| executor.close(ending));
        if let Some(fault) = self.executor.take().and_then(close) {
            self.foreman.do_send(Event::Status(Status::Failed(fault)));
        }
        context.stop();
    }
}

impl Actor for ExecutorActor {
    type Context = Context<Self>;
}

impl Drop for ExecutorActor {
    /// Reports even if the engine itself panicked, so that the run never waits for a dead actor.
    fn drop(&mut self) {
        self.foreman.do_send(if self.executor.is_some() { Event::Lost } else { Event::Closed });
    }
}

impl Handler<Command> for ExecutorActor {
    type Result = ();

    fn handle(&mut self, command: Command, context: &mut Context<Self>) {
        let Some(executor) = &mut self.executor else { return };
        match command {
            Command::Start => {
                let now = Instant::now();
                executor.start(now);
                if !std::mem::replace(&mut self.has_turns, true) {
                    context
                        .spawn(Turns { yielding: None, timer: Box::pin(sleep_until(now.into())) });
                }
                self.bell.ring();
            }
            Command::Flow(_) | Command::End { .. } | Command::Barrier | Command::Switch => {
                executor.steer(command);
                self.bell.ring();
            }
            Command::Commit => {
                capturing_panics(|| executor.commit());
                let failed = executor.pace.take_fault().map(Status::Failed);
                self.foreman.do_send(failed.map_or(Event::Committed, Event::Status));
            }
            Command::Close(ending) => {
                if ending == Ending::Failed {
                    (self.park)(capturing_panics(|| executor.take_survivor()));
                }
                self.close(ending, context);
            }
        }
    }
}

impl Handler<Adopt> for ExecutorActor {
    type Result = ();

    fn handle(&mut self, Adopt(id, fate, foreman): Adopt, context: &mut Context<Self>) {
        let Some(executor) = &mut self.executor else { return };
        executor.accept(fate);
        foreman.do_send(Join((!executor.is_leaving()).then_some(id), context.address()));
        self.foreman = foreman;
    }
}

/// Gives the executor one turn each time the actor is polled.
///
/// A message to self would not do: a mailbox handles 256 messages before it lets go of the thread.
struct Turns {
    yielding: Option<LocalBoxFuture<'static, ()>>,
    timer: Pin<Box<Sleep>>,
}

impl ActorFuture<ExecutorActor> for Turns {
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut ExecutorActor,
        context: &mut Context<ExecutorActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let Some(executor) = &mut actor.executor else { return Poll::Ready(()) };
        loop {
            if let Some(yielding) = &mut self.yielding {
                task::ready!(yielding.poll_unpin(task));
                self.yielding = None;
            }
            // With no waker in the bell, a ring during the turn costs the ringer no system call.
            actor.bell.waker.take();
            actor.bell.rung.swap(false, Ordering::AcqRel);
            let turn = capturing_panics(|| executor.turn(Instant::now()));
            while let Some(status) = executor.status() {
                actor.foreman.do_send(Event::Status(status));
            }
            let again = match turn {
                _ if executor.has_left && !executor.pace.is_paused_for(Pause::Failed) => {
                    actor.close(Ending::Stopped, context);
                    return Poll::Ready(());
                }
                _ if executor.pace.is_paused_for(Pause::Failed) => return Poll::Ready(()),
                Turn::Again => true,
                Turn::At(time) => {
                    self.timer.as_mut().reset(time.into());
                    self.timer.poll_unpin(task).is_ready()
                }
                Turn::Idle => false,
            };
            if !again {
                actor.bell.waker.register(task.waker());
                if !actor.bell.rung.swap(false, Ordering::AcqRel) {
                    return Poll::Pending;
                }
            }
            // Unlike waking ourselves, this lets timers, I/O and executors woken from other threads go first.
            self.yielding = Some(Box::pin(tokio::task::yield_now()));
        }
    }
}
