//! Makes attempts at a run until one ends well or there is no point in another.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use actix::dev::channel;
use actix::{Addr, Arbiter, Context, System};
use crossbeam_channel::bounded;

use super::restarts::Restarts;
use super::wiring::{Placed, wire};
use super::{Control, Restored, RunError};
use crate::checkpoint::Writer;
use crate::component::Ending;
use crate::coordinator::{Conclusion, Coordinator, Event, Outset, Schedule, Spout};
use crate::executor::ExecutorActor;
use crate::fault::Outlook;
use crate::layout::Chain;
use crate::plan::Plan;
use crate::settings::Settings;

pub(super) struct Supervisor {
    pub plan: Arc<Plan>,
    pub chains: Vec<Chain>,
    pub settings: Arc<Settings>,
    pub control: Control,
}

impl Supervisor {
    /// An actix system takes over the calling thread.
    pub fn run(self) -> Result<Ending, RunError> {
        let outcome = self.persist();
        self.plan.components.iter().for_each(|component| component.lasting.clear());
        outcome
    }

    fn persist(&self) -> Result<Ending, RunError> {
        let metrics = &self.plan.metrics;
        let (mut restarts, mut dropped) = (Restarts::default(), Vec::new());
        loop {
            let Conclusion { outcome, started, closed } =
                self.attempt(&dropped, restarts.failures)?;
            // An executor that is stuck might still write, so no other may take its place.
            let fault = match outcome {
                Err(RunError::Failed(fault)) if closed && self.settings.store.is_some() => fault,
                outcome => return outcome,
            };
            let name = &fault.component;
            if started {
                dropped.clear();
            }
            if fault.outlook == Outlook::DropState
                && self.settings.drop_state.contains(name)
                && !dropped.contains(name)
            {
                tracing::warn!("dropping the state of `{name}`: {:#}", fault.cause);
                dropped.push(name.clone());
                continue;
            }
            // What cannot open the first time is set up wrongly, and the user is still watching.
            if fault.outlook != Outlook::Restart || !(started || restarts.failures > 0) {
                return Err(RunError::Failed(fault));
            }
            let retries = self.plan.find(name).expect("a fault has a component").retries;
            let wait = restarts.after(&fault, retries, metrics.checkpoints(), Instant::now());
            let Some(wait) = wait.filter(|_| !self.control.is_asked_within(Duration::ZERO)) else {
                return Err(RunError::Failed(fault.after(restarts.failures)));
            };
            tracing::warn!("{fault}; restarting from the last checkpoint in {wait:?}");
            if self.control.is_asked_within(wait) {
                return Err(RunError::Failed(fault.after(restarts.failures)));
            }
            metrics.restarts.increment();
        }
    }

    fn attempt(&self, dropped: &[String], failures: u32) -> Result<Conclusion, RunError> {
        let Self { plan, chains, settings, control } = self;
        let (restored, stored) = Restored::load(plan, chains, settings, dropped)?;
        let outset = self.outset(&restored);
        if let Some(store) = settings.store.as_ref().filter(|_| failures == 0 && dropped.is_empty())
        {
            if !restored.storing {
                tracing::info!("the run in {} has already finished", store.place());
            } else if !stored.components.is_empty() {
                tracing::info!("resuming from the checkpoint in {}", store.place());
            }
        }
        let executors = wire(plan, chains, settings, &Arc::new(restored));
        [&plan.metrics.input_total, &plan.metrics.input_read]
            .iter()
            .for_each(|bytes| bytes.reset());

        let (address, mailbox) = channel::channel(16);
        let coordinator = Addr::new(address);
        control.attach(coordinator.clone());
        let (mut writer, mut schedule) = (None, None);
        if let Some(store) = settings.store.clone() {
            let coordinator = coordinator.clone();
            let tell = move |stored| coordinator.do_send(Event::Stored(stored));
            let (thread, jobs) = Writer::start(store, stored, tell)?;
            let (interval, completed) =
                (settings.checkpoint_interval, plan.metrics.checkpoints.clone());
            (writer, schedule) = (Some(thread), Some(Schedule { jobs, interval, completed }));
        }
        let system = System::new();
        let (conclude, conclusion) = bounded(1);
        let ran = system.block_on(async {
            Context::with_receiver(mailbox).run(Coordinator::new(outset, schedule, conclude));
            spawn(executors, settings.threads, &coordinator)
                .inspect_err(|_| System::current().stop())
        });
        let ran = ran.and(system.run());
        plan.components.iter().for_each(|component| component.shared.clear());
        // A checkpoint that is being written may become the one to restart from.
        writer.map_or(Ok(()), Writer::join).map_err(RunError::Store)?;
        ran?;
        conclusion.try_recv().map_err(|_| RunError::Lost)
    }

    fn outset(&self, restored: &Restored) -> Outset {
        let heads = self.chains.iter().map(|chain| (chain.components[0], chain.parallelism));
        let spouts =
            heads.filter(|&(id, _)| self.plan.components[id].is_spout).map(|(id, live)| {
                let name = self.plan.components[id].name().to_owned();
                Spout { id, name, live, ending: restored.finished[id].then_some(Ending::Finished) }
            });
        Outset {
            executors: self.chains.iter().map(|chain| chain.parallelism).sum(),
            spouts: spouts.collect(),
            storing: restored.storing,
            // Whatever a sink writes from then on, a resume knows it for this topology's own.
            checkpoint_first: restored.storing
                && (restored.index.components.is_empty() || self.settings.tracks()),
            uncommitted: restored.index.uncommitted,
        }
    }
}

/// Starts each executor's actor on its thread.
fn spawn(
    executors: Vec<Placed>,
    threads: usize,
    coordinator: &Addr<Coordinator>,
) -> io::Result<()> {
    let threads = threads.min(executors.iter().filter(|placed| placed.thread.is_some()).count());
    let arbiter =
        |number| Arbiter::builder().name(move |_, _| format!("koel-{number}")).try_build();
    let arbiters = (0..threads).map(arbiter).collect::<io::Result<Vec<_>>>()?;
    for Placed { blueprint, thread } in executors {
        let name = format!("koel-{}", blueprint.plan.components[blueprint.components[0]].name);
        let coordinator = coordinator.clone();
        let open = move || ExecutorActor::open(blueprint, coordinator);
        if let Some(thread) = thread {
            arbiters[thread].spawn_fn(move || _ = actix::spawn(open()));
        } else {
            // Not an arbiter: blocking clients start runtimes of their own, which tokio forbids
            // inside another. The coordinator's thread keeps this executor's timers.
            let timers = tokio::runtime::Handle::current();
            thread::Builder::new().name(name).spawn(move || {
                let _timers = timers.enter();
                pollster::block_on(open());
            })?;
        }
    }
    Ok(())
}
