//! One attempt at a run, in the runner that coordinates it or in one that follows.

use std::sync::{Arc, OnceLock};
use std::{io, thread};

use actix::dev::channel::{self, AddressReceiver};
use actix::{Actor, Addr, Context};
use crossbeam_channel::{Receiver, bounded, unbounded};
use tokio::sync::oneshot;

use super::supervisor::Supervisor;
use super::threads::Threads;
use super::wiring::Wiring;
use super::{Restored, RunError};
use crate::checkpoint::{Index, Store, Writer};
use crate::component::Ending;
use crate::coordinator::{Conclusion, Coordinator, Event, Foreman, Outset, Schedule, Spout};
use crate::executor::{Savings, Status};
use crate::team::{Mailbox, Subject, Team, followers};

pub(super) struct Attempt<'a> {
    supervisor: &'a Supervisor,
    threads: &'a mut Threads,
    pub team: Option<Arc<dyn Team>>,
    mailbox: Arc<Mailbox>,
    /// The other ends of the mailbox. The first two are taken when their actors start.
    foreman: Option<AddressReceiver<Foreman>>,
    coordinator: Option<AddressReceiver<Coordinator>>,
    begin: Receiver<Option<Restored>>,
}

/// The address of an actor that has yet to start.
fn address<A: Actor>() -> (Addr<A>, Option<AddressReceiver<A>>) {
    let (sender, receiver) = channel::channel(16);
    (Addr::new(sender), Some(receiver))
}

impl<'a> Attempt<'a> {
    /// In a cluster it waits for a team. There is no attempt if the runner is to exit.
    pub fn gather(supervisor: &'a Supervisor, threads: &'a mut Threads) -> Option<Self> {
        let ((to_foreman, foreman), (to_coordinator, coordinator)) = (address(), address());
        let (to_begin, begin) = bounded(1);
        let mailbox = Arc::new(Mailbox {
            foreman: to_foreman,
            coordinator: to_coordinator,
            begin: to_begin,
            routes: OnceLock::new(),
        });
        let team = match &supervisor.cluster {
            Some(cluster) => Some(cluster.gather(mailbox.clone())?),
            None => None,
        };
        Some(Self { supervisor, threads, team, mailbox, foreman, coordinator, begin })
    }

    /// Coordinates. `stored` is the index as the store has it.
    pub fn lead(mut self, restored: Restored, stored: Index) -> Result<Conclusion, RunError> {
        let Supervisor { plan, settings, control, .. } = self.supervisor;
        if let Some(team) = self.team.as_deref() {
            followers(team).for_each(|runner| Subject::Begin.send_value(team, runner, &restored));
        }
        let restored = restored.with_executor_state(settings).map_err(RunError::Store)?;
        let address = self.mailbox.coordinator.clone();
        control.attach(address.clone());
        let (mut writer, mut schedule) = (None, None);
        if let Some(store) = settings.store.clone() {
            let coordinator = address.clone();
            let tell = move |stored| coordinator.do_send(Event::Stored(stored));
            let (thread, jobs) = Writer::start(store, stored, tell)?;
            let (interval, completed) =
                (settings.checkpoint_interval, plan.metrics.checkpoints.clone());
            (writer, schedule) = (Some(thread), Some(Schedule { jobs, interval, completed }));
        }
        let (outset, foreman) = (self.outset(&restored), self.mailbox.foreman.clone());
        let (coordinator, concluded) =
            Coordinator::new(outset, foreman, self.team.clone(), schedule);
        let closed = self.start(restored, Box::new(move |event| address.do_send(event)))?;
        let mailbox = self.coordinator.take().expect("an attempt is made once");
        let conclusion = self.threads.system.block_on(async {
            Context::with_receiver(mailbox).run(coordinator);
            let mut conclusion = concluded.await.map_err(|_| RunError::Lost)?;
            self.team.as_ref().inspect(|team| team.disband());
            if conclusion.severed {
                conclusion.closed = closed.await.unwrap_or(false);
            }
            Ok(conclusion)
        });
        // A checkpoint that is being written may become the one to restart from.
        writer.map_or(Ok(()), Writer::join).map_err(RunError::Store)?;
        conclusion
    }

    /// Does as the coordinator says until the team is disbanded. It fails if no other attempt can follow.
    pub fn follow(mut self, team: Arc<dyn Team>) -> Result<(), RunError> {
        let Ok(Some(restored)) = self.begin.recv() else { return Ok(()) };
        let settings = &self.supervisor.settings;
        let report = reporter(team, settings.store.clone().expect("a cluster has a store"))?;
        match restored.with_executor_state(settings) {
            Ok(restored) => {
                let closed = self.start(restored, report)?;
                let closed = self.threads.system.block_on(closed).unwrap_or(false);
                closed.then_some(()).ok_or(RunError::Severed)
            }
            Err(error) => {
                report(Event::StoreFailed(format!("{error:#}")));
                let _severed = self.begin.recv();
                Ok(())
            }
        }
    }

    /// Starts this runner's executors and their foreman.
    fn start(
        &mut self,
        restored: Arc<Restored>,
        report: Box<dyn Fn(Event)>,
    ) -> io::Result<oneshot::Receiver<bool>> {
        let (supervisor, survivors) = (self.supervisor, &self.threads.survivors);
        let (executors, routes) = Wiring::of(supervisor, self.team.clone(), &restored, survivors);
        self.mailbox.routes.get_or_init(|| routes);
        let metrics = &supervisor.plan.metrics;
        [&metrics.input_total, &metrics.input_read].iter().for_each(|bytes| bytes.reset());
        let (foreman, closed) = Foreman::new(executors.len(), report);
        let mailbox = self.foreman.take().expect("an attempt is made once");
        self.threads.system.block_on(async { Context::with_receiver(mailbox).run(foreman) });
        self.threads.spawn(executors, &self.mailbox.foreman).map(|()| closed)
    }

    fn outset(&self, restored: &Restored) -> Outset {
        let Supervisor { plan, chains, settings, .. } = self.supervisor;
        let heads = chains.iter().map(|chain| (chain.components[0], chain.parallelism));
        let spouts = heads.filter(|&(id, _)| plan.components[id].is_spout).map(|(id, live)| {
            let name = plan.components[id].name().to_owned();
            Spout { id, name, live, ending: restored.finished[id].then_some(Ending::Finished) }
        });
        Outset {
            executors: chains.iter().map(|chain| chain.parallelism).sum(),
            spouts: spouts.collect(),
            storing: restored.storing,
            // Whatever a sink writes from then on, a resume knows it for this topology's own.
            checkpoint_first: restored.storing
                && (restored.index.components.is_empty() || settings.tracks()),
            uncommitted: restored.index.uncommitted,
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.team.as_ref().inspect(|team| team.disband());
        for component in &self.supervisor.plan.components {
            component.shared.clear();
            component.agreed.clear();
        }
    }
}

/// The way to a coordinator in another runner. What an executor has saved is first stored, on a
/// thread of its own, which other events do not wait for.
fn reporter(team: Arc<dyn Team>, store: Arc<dyn Store>) -> io::Result<Box<dyn Fn(Event)>> {
    let send = move |event: &Event| Subject::Event.send_value(&*team, 0, event);
    // One barrier is under way at a time, so this holds at most an event for each executor.
    let (queue, saved) = unbounded();
    let send_stored = send.clone();
    thread::Builder::new().name("koel-checkpoints".into()).spawn(move || {
        for (mut savings, ending) in saved {
            let Savings { parts, .. } = &mut savings;
            send_stored(&match parts.iter_mut().try_for_each(|part| part.upload(&*store)) {
                Ok(()) => Event::Status(Status::Saved { savings, ending }),
                Err(error) => Event::StoreFailed(format!("{error:#}")),
            });
        }
    })?;
    Ok(Box::new(move |event| match event {
        Event::Status(Status::Saved { savings, ending }) => _ = queue.send((savings, ending)),
        // The coordinator finds out for itself.
        Event::Severed => {}
        event => send(&event),
    }))
}
