//! The threads that executors run on.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use actix::{Addr, Arbiter, System, SystemRunner};
use crossbeam_channel::{Receiver, Sender, bounded};
use tokio::sync::oneshot;

use super::wiring::Placed;
use crate::coordinator::Foreman;
use crate::executor::{ExecutorActor, Survivors};
use crate::team::Mailbox;

/// How long the end of a run waits for the spouts that were waiting for a restart to close.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Threads {
    /// The supervisor's thread, which the coordinator and the foreman run on.
    pub system: SystemRunner,
    pub survivors: Arc<Survivors>,
    /// Whether an executor has not closed when it should have. It might still write.
    pub stuck: bool,
    arbiters: Vec<Arbiter>,
    /// Each executor holds a clone of the sender.
    alive: (Sender<()>, Receiver<()>),
}

impl Threads {
    /// An actix system takes over the calling thread.
    pub fn new() -> Self {
        let (survivors, arbiters) = Default::default();
        Self { system: System::new(), survivors, stuck: false, arbiters, alive: bounded(0) }
    }

    /// Closes the executors of an attempt that no move will take over after all.
    pub fn abandon(&mut self, mailbox: &Mailbox, closed: oneshot::Receiver<bool>) {
        mailbox.sever();
        self.stuck |= !self.system.block_on(closed).unwrap_or(false);
    }

    /// Starts each executor's actor on its thread. In a move, others are running there.
    pub fn spawn(
        &mut self,
        executors: Vec<Placed>,
        foreman: &Addr<Foreman>,
        is_move: bool,
    ) -> io::Result<()> {
        // Tasks that user code has spawned end with their attempt, unless a spout lives on beside them.
        if !is_move && self.survivors.lock().is_empty() {
            self.arbiters.drain(..).for_each(|arbiter| _ = arbiter.stop());
        }
        let runtime = self.system.runtime().tokio_runtime().handle();
        let _entered = runtime.enter();
        let wanted = executors.iter().filter_map(|placed| placed.thread).max();
        for number in self.arbiters.len()..wanted.map_or(0, |last| last + 1) {
            let arbiter = Arbiter::builder().name(move |_, _| format!("koel-{number}"));
            self.arbiters.push(arbiter.try_build()?);
        }
        for Placed { blueprint, thread } in executors {
            if let Some((_, summon)) = self.survivors.lock().remove(&blueprint.spot.id()) {
                let _ = summon.send((blueprint, foreman.clone()));
                continue;
            }
            let name = format!("koel-{}", blueprint.plan.components[blueprint.spot.head()].name);
            let (summons, survivors) = ((blueprint, foreman.clone()), self.survivors.clone());
            let alive = self.alive.0.clone();
            let serve = move || async move {
                ExecutorActor::serve(summons, survivors).await;
                drop(alive);
            };
            if let Some(thread) = thread {
                self.arbiters[thread].spawn_fn(move || _ = actix::spawn(serve()));
            } else {
                // Not an arbiter: blocking clients start runtimes of their own, which tokio forbids
                // inside another. The supervisor's thread keeps this executor's timers.
                let timers = runtime.clone();
                thread::Builder::new().name(name).spawn(move || {
                    let _timers = timers.enter();
                    pollster::block_on(serve());
                })?;
            }
        }
        // Any other has been placed elsewhere.
        self.survivors.lock().clear();
        Ok(())
    }

    /// Closes the spouts that were waiting for a restart, and ends the threads.
    pub fn stop(self) -> io::Result<()> {
        let (sender, all_gone) = self.alive;
        drop(sender);
        if self.survivors.lock().drain().count() > 0 {
            let _ = all_gone.recv_timeout(GRACE);
        }
        System::current().stop();
        self.system.run()
    }
}
