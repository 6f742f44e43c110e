//! One attempt at a run, in the runner that coordinates it or in one that follows.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::{io, mem, thread};

use actix::Context;
use crossbeam_channel::unbounded;
use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::crew::Crew;
use super::supervisor::Supervisor;
use super::threads::Threads;
use super::wiring::{Seats, Wired, Wiring};
use super::{Restored, RunError};
use crate::arrangement::{Arrangement, Change, Spots};
use crate::checkpoint::{Index, Store, Writer};
use crate::component::Ending;
use crate::coordinator::{
    Conclusion, Coordinator, Event, Foreman, Outset, Release, Schedule, Spout,
};
use crate::executor::{Savings, Status};
use crate::layout::PlanError;
use crate::team::{Cue, Subject, Team, followers};

/// This runner's executors, while they run.
pub(super) struct Running {
    seats: Seats,
    /// The news, once their attempt is severed, of whether they have closed.
    closed: oneshot::Receiver<bool>,
}

/// What one attempt leaves to the move that follows it.
pub(super) struct Succession {
    pub next: Crew,
    pub earlier: (Crew, Running),
}

pub(super) struct Attempt<'a> {
    supervisor: &'a Supervisor,
    threads: &'a mut Threads,
    pub crew: Crew,
    pub spots: Spots,
    change: Option<Change>,
    /// In a move, the attempt before, if this runner was in it. Its links are needed until the barrier.
    earlier: Option<Crew>,
    unclaimed: Option<Running>,
}

impl<'a> Attempt<'a> {
    pub fn new(
        supervisor: &'a Supervisor,
        threads: &'a mut Threads,
        crew: Crew,
        earlier: Option<(Crew, Running)>,
    ) -> Result<Self, PlanError> {
        let (Supervisor { plan, settings, .. }, team) = (supervisor, crew.team.as_deref());
        let spots =
            Spots::of(plan, settings, team.map_or(&Arrangement::default(), Team::arrangement))?;
        let before = team.and_then(Team::before).map(|before| Spots::of(plan, settings, before));
        let change = before.transpose()?.map(|before| Change::new(plan, before, &spots));
        // What executors share is made anew when all of them are.
        for (id, component) in plan.components.iter().enumerate() {
            if !change
                .as_ref()
                .is_some_and(|it| spots.of_component(id).iter().any(|spot| it.stays(spot)))
            {
                component.shared.clear();
                component.agreed.clear();
            }
        }
        let (earlier, unclaimed) = earlier.unzip();
        Ok(Self { supervisor, threads, crew, spots, change, earlier, unclaimed })
    }

    pub fn is_move(&self) -> bool {
        self.change.is_some()
    }

    /// In a move, waits until the attempt before has stopped its checkpoints.
    pub fn take_over(&mut self) -> Result<(), RunError> {
        let Some((change, team)) = self.change.as_ref().zip(self.crew.team.clone()) else {
            return Ok(());
        };
        let Cue::TakeOver(agreements) = self.threads.system.block_on(self.crew.cue()) else {
            return Err(RunError::Severed);
        };
        let staying = self.spots.all.iter().filter(|spot| change.stays(spot));
        let components = staying.flat_map(|spot| spot.components.iter());
        let names: HashSet<_> =
            components.map(|&id| self.supervisor.plan.components[id].name()).collect();
        for (question, answer) in agreements {
            if question.split_once(' ').is_some_and(|(name, _)| names.contains(name)) {
                team.agree(question, answer).map_err(RunError::Store)?;
            }
        }
        Ok(())
    }

    /// Coordinates. `stored` is the index as the store has it.
    pub fn lead(
        &mut self,
        restored: Restored,
        stored: Index,
    ) -> Result<(Conclusion, Option<(Crew, Running)>), RunError> {
        let Supervisor { plan, settings, control, .. } = self.supervisor;
        let (team, mailbox) = (self.crew.team.clone(), self.crew.mailbox.clone());
        if let Some(team) = team.as_deref() {
            followers(team).for_each(|runner| Subject::Begin.send_value(team, runner, &restored));
        }
        let restored = self.complete(restored).map_err(RunError::Store)?;
        control.attach(mailbox.coordinator.clone());
        let (mut writer, mut schedule) = (None, None);
        if let Some(store) = settings.store.clone() {
            let coordinator = mailbox.coordinator.clone();
            let tell = move |stored| coordinator.do_send(Event::Stored(stored));
            let (thread, jobs) = Writer::start(store, stored, tell)?;
            let (interval, completed) =
                (settings.checkpoint_interval, plan.metrics.checkpoints.clone());
            (writer, schedule) = (Some(thread), Some(Schedule { jobs, interval, completed }));
        }
        let (outset, address) = (self.outset(&restored), mailbox.coordinator.clone());
        let (coordinator, concluded) = Coordinator::new(
            outset,
            mailbox.foreman.clone(),
            team,
            schedule,
            self.supervisor.plan.metrics.starts.clone(),
        );
        let mut running = self.start(restored, Box::new(move |event| address.do_send(event)))?;
        let receiver = self.crew.coordinator.take().expect("an attempt is made once");
        let (mut conclusion, next) = self.threads.system.block_on(async {
            Context::with_receiver(receiver).run(coordinator);
            self.crew.lead(concluded).await.ok_or(RunError::Lost)
        })?;
        if conclusion.severed {
            conclusion.closed = self.threads.system.block_on(&mut running.closed).unwrap_or(false);
        }
        // A checkpoint that is being written may become the one to restart from.
        let written = writer.map_or(Ok(()), Writer::join).map_err(RunError::Store);
        match (written, next) {
            (Ok(()), Some(next)) => {
                next.tell_to_take_over(&self.crew);
                Ok((conclusion, Some((next, running))))
            }
            (Err(error), Some(_)) => {
                self.threads.abandon(&mailbox, running.closed);
                Err(error)
            }
            (written, None) => written.map(|()| (conclusion, None)),
        }
    }

    /// Does as the coordinator says, until the team is disbanded or a move takes over.
    pub fn follow(&mut self, team: Arc<dyn Team>) -> Result<Option<(Crew, Running)>, RunError> {
        let Cue::Begin(restored) = self.threads.system.block_on(self.crew.cue()) else {
            return Ok(None);
        };
        let store = self.supervisor.settings.store.clone().expect("a cluster has a store");
        let report = reporter(team, store)?;
        let mut running = match self.complete(restored) {
            Ok(restored) => self.start(restored, report)?,
            Err(error) => {
                report(Event::StoreFailed(format!("{error:#}")));
                let _severed = self.threads.system.block_on(self.crew.cue());
                return Ok(None);
            }
        };
        let begun = pin!(async {
            loop {
                let mut next = self.crew.successor().await;
                next.early = Some(next.cue().await);
                if !matches!(next.early, Some(Cue::Severed)) {
                    return next;
                }
            }
        });
        match self.threads.system.block_on(select(&mut running.closed, begun)) {
            Either::Left((closed, _)) => self.threads.stuck |= !closed.unwrap_or(false),
            Either::Right((next, _)) => return Ok(Some((next, running))),
        }
        Ok(None)
    }

    /// Ends the attempt, and leaves its executors to the move that is `next`.
    pub fn hand_over(mut self, (next, running): (Crew, Running)) -> Succession {
        let crew = mem::replace(&mut self.crew, Crew::alone());
        Succession { next, earlier: (crew, running) }
    }

    /// Reads the executor state, unless that is to come from running executors.
    fn complete(&self, restored: Restored) -> anyhow::Result<Arc<Restored>> {
        match self.change {
            Some(_) => Ok(Arc::new(restored)),
            None => restored.with_executor_state(&self.supervisor.settings),
        }
    }

    /// Starts this runner's executors and their foreman, and claims those that are running.
    fn start(
        &mut self,
        restored: Arc<Restored>,
        report: Box<dyn Fn(Event)>,
    ) -> Result<Running, RunError> {
        let (Crew { team, mailbox, .. }, supervisor) = (&self.crew, self.supervisor);
        let earlier = self.unclaimed.as_ref().map(|running| &running.seats);
        let wiring = Wiring {
            supervisor,
            team: team.clone(),
            spots: &self.spots,
            change: self.change.as_ref(),
            earlier: earlier.unwrap_or(&HashMap::new()),
        }
        .wire(&restored, &self.threads.survivors);
        let Wired { new, fates, seats, routes } = wiring;
        mailbox.routes.get_or_init(|| routes);
        let metrics = &supervisor.plan.metrics;
        [&metrics.input_total, &metrics.input_read].iter().for_each(|bytes| bytes.reset());
        let (foreman, closed) = Foreman::new(new.len() + fates.len(), report);
        let release = Release(fates, mailbox.foreman.clone());
        let released = self.earlier.as_ref().map(|earlier| earlier.mailbox.foreman.send(release));
        if released.is_some_and(|asked| !self.threads.system.block_on(asked).unwrap_or(false)) {
            return Err(RunError::Severed);
        }
        self.unclaimed = None;
        let address = mailbox.foreman.clone();
        let receiver = self.crew.foreman.take().expect("an attempt is made once");
        self.threads.system.block_on(async { Context::with_receiver(receiver).run(foreman) });
        self.threads.spawn(new, &address, self.change.is_some())?;
        Ok(Running { seats, closed })
    }

    fn outset(&self, restored: &Restored) -> Outset {
        let Supervisor { plan, settings, .. } = self.supervisor;
        let heads = self.spots.chains.iter().map(|chain| (chain.components[0], chain.parallelism));
        let spouts = heads.filter(|&(id, _)| plan.components[id].is_spout).map(|(id, live)| {
            let name = plan.components[id].name().to_owned();
            Spout { id, name, live, ending: restored.finished[id].then_some(Ending::Finished) }
        });
        let moving = self.change.as_ref().map(|change| {
            let arriving = self.spots.all.iter().filter(|spot| !change.stays(spot));
            (arriving.count(), change.leaving().count())
        });
        Outset {
            executors: self.spots.all.len(),
            moving,
            spouts: spouts.collect(),
            storing: restored.storing,
            // Whatever a sink writes from then on, a resume knows it for this topology's own.
            checkpoint_first: restored.storing
                && moving.is_none()
                && (restored.index.components.is_empty() || settings.tracks()),
            uncommitted: restored.index.uncommitted,
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some((earlier, running)) = self.earlier.as_ref().zip(self.unclaimed.take()) {
            self.threads.abandon(&earlier.mailbox, running.closed);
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
