//! Starts a plan on threads of its own, and hands back the means to watch and end it.

mod wiring;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use actix::dev::channel;
use actix::{Addr, Arbiter, Context, System};
use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};

use self::wiring::{Placed, wire};
use crate::component::Ending;
use crate::coordinator::{Coordinator, Event};
use crate::executor::ExecutorActor;
use crate::fault::Fault;
use crate::layout::{PlanError, lay_out};
use crate::metrics::Metrics;
use crate::plan::Plan;

/// Why a run did not end well.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The topology was refused, and nothing started.
    #[error(transparent)]
    Invalid(#[from] PlanError),
    /// A spout or bolt returned an error or panicked.
    #[error(transparent)]
    Failed(Fault),
    /// [`Control::abort`] was called, or the [`Run`] was dropped.
    #[error("the run was aborted")]
    Aborted,
    /// The operating system refused a thread or a file descriptor.
    #[error("cannot start the run: {0}")]
    System(#[from] io::Error),
    /// A fault in Koel itself.
    #[error("an executor was lost to a fault in Koel")]
    Lost,
}

/// What a run did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Whether it finished or stopped.
    pub ending: Ending,
    /// How long it ran.
    pub elapsed: Duration,
    /// The user's counters, by name.
    pub counters: BTreeMap<String, u64>,
    /// How many tuples each component emitted, by name.
    pub emitted: BTreeMap<String, u64>,
}

/// Ends a run, from any thread. Each call returns at once.
#[derive(Clone)]
pub struct Control(Addr<Coordinator>);

impl Control {
    /// Ends the input here, as if the spouts had run out: see [`Ending::Finished`].
    pub fn finish(&self) {
        self.0.do_send(Event::Asked(Ending::Finished));
    }

    /// Cuts the input off without firing final results: see [`Ending::Stopped`].
    pub fn stop(&self) {
        self.0.do_send(Event::Asked(Ending::Stopped));
    }

    /// Gives up the tuples under way and commits nothing: see [`Ending::Failed`].
    pub fn abort(&self) {
        self.0.do_send(Event::Asked(Ending::Failed));
    }
}

/// A running topology. Dropping it aborts the run.
#[must_use = "dropping a run aborts it"]
pub struct Run {
    control: Control,
    metrics: Arc<Metrics>,
    started: Instant,
    outcome: Receiver<Result<Ending, RunError>>,
}

impl Run {
    /// Checks `plan` and starts it on `threads` threads, plus one for each blocking executor.
    pub fn start(plan: Plan, threads: usize) -> Result<Self, RunError> {
        let started = Instant::now();
        let chains = lay_out(&plan, threads)?;
        let plan = Arc::new(plan);
        // A random seed keeps input from being made to collide in the state tables.
        let executors = wire(&plan, &chains, threads, rand::random());
        let (address, mailbox) = channel::channel(16);
        let control = Control(Addr::new(address));
        let (report, outcome) = bounded(1);
        let coordinator = control.0.clone();
        // An actix system takes over its thread, and the caller's may belong to another runtime.
        thread::Builder::new().name("koel-coordinator".into()).spawn(move || {
            let system = System::new();
            let (conclude, conclusion) = bounded(1);
            let ran = system.block_on(async {
                Context::with_receiver(mailbox).run(Coordinator::new(executors.len(), conclude));
                spawn(executors, &coordinator).inspect_err(|_| System::current().stop())
            });
            let ran = ran.and(system.run()).map_err(RunError::System);
            let _ = report
                .send(ran.and_then(|()| conclusion.try_recv().unwrap_or(Err(RunError::Lost))));
        })?;
        Ok(Self { control, metrics: plan.metrics.clone(), started, outcome })
    }

    /// The means to end the run.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The run's figures so far.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Waits for the run to end.
    pub fn wait(self) -> Result<Report, RunError> {
        self.report(self.outcome.recv().unwrap_or(Err(RunError::Lost)))
    }

    /// Waits for the run to end, and hands it back if that takes longer than `timeout`.
    pub fn wait_for(self, timeout: Duration) -> Result<Result<Report, RunError>, Self> {
        match self.outcome.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => Err(self),
            outcome => Ok(self.report(outcome.unwrap_or(Err(RunError::Lost)))),
        }
    }

    fn report(&self, outcome: Result<Ending, RunError>) -> Result<Report, RunError> {
        let (counters, emitted) = (self.metrics.custom.read(), self.metrics.emitted.read());
        Ok(Report { ending: outcome?, elapsed: self.started.elapsed(), counters, emitted })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.control.abort();
    }
}

/// Starts each executor's actor on its thread.
fn spawn(executors: Vec<Placed>, coordinator: &Addr<Coordinator>) -> io::Result<()> {
    let threads =
        executors.iter().filter_map(|placed| placed.thread).max().map_or(0, |last| last + 1);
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
