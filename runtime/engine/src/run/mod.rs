//! Starts a plan on threads of its own, and hands back the means to watch and end it.

mod attempt;
mod control;
mod crew;
mod restarts;
mod restored;
mod supervisor;
mod threads;
mod wiring;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

pub use control::Control;
use crossbeam_channel::{Receiver, RecvTimeoutError, Select, bounded};
pub(crate) use restored::Restored;

use self::supervisor::Supervisor;
use crate::component::Ending;
use crate::fault::Fault;
use crate::layout::{PlanError, Scale, lay_out};
use crate::metrics::Metrics;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::team::Cluster;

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
    /// The store is in use, damaged or out of reach. Its last checkpoint is untouched.
    #[error("{0:#}")]
    Store(anyhow::Error),
    /// The checkpoint holds state under a name that no component has.
    #[error(
        "the checkpoint holds state of `{0}`, but no component has that name (give the name back, or `--drop-state {0}` discards that state)"
    )]
    Orphan(String),
    /// [`Control::abort`] was called, or the [`Run`] was dropped.
    #[error("the run was aborted")]
    Aborted,
    /// The operating system refused a thread or a file descriptor.
    #[error("cannot start the run: {0}")]
    System(#[from] io::Error),
    /// A runner lost touch with another. This is the outcome only if it could not make a new
    /// attempt, so that its process must be replaced.
    #[error("an executor is stuck in a call, so this runner cannot start over")]
    Severed,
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
    /// How many checkpoints were taken.
    pub checkpoints: u64,
    /// How many times it went back to a checkpoint.
    pub restarts: u64,
    /// How many tracked messages failed or timed out, and were replayed.
    pub replayed: u64,
    /// How many tuples went to dead-letter streams.
    pub dead_letters: u64,
    /// How many tuples that nothing tracked were dropped after an error.
    pub dropped: u64,
    /// How many tuples came late to a window or join, and were diverted, dropped or taken as corrections.
    pub late: u64,
    /// How many tuples were so far ahead of those around them that event time did not follow.
    pub strays: u64,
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
    /// Checks `plan` and starts it, on the threads of `settings` and one for each blocking executor.
    pub fn start(plan: Plan, settings: Settings) -> Result<Self, RunError> {
        Self::launch(plan.into(), settings, None)
    }

    /// Like `start`, for this runner's part of the plan. It ends as aborted when the runner is to exit.
    #[doc(hidden)]
    pub fn join(
        plan: Arc<Plan>,
        settings: Settings,
        cluster: Arc<dyn Cluster>,
    ) -> Result<Self, RunError> {
        Self::launch(plan, settings, Some(cluster))
    }

    fn launch(
        plan: Arc<Plan>,
        settings: Settings,
        cluster: Option<Arc<dyn Cluster>>,
    ) -> Result<Self, RunError> {
        let started = Instant::now();
        lay_out(&plan, &settings, &Scale::new())?;
        let (control, metrics) = (Control::new(), plan.metrics.clone());
        let settings = settings.into();
        let supervisor = Supervisor { plan, settings, control: control.clone(), cluster };
        let (report, outcome) = bounded(1);
        // The caller's thread may belong to another runtime.
        let thread = thread::Builder::new().name("koel-coordinator".into());
        thread.spawn(move || _ = report.send(supervisor.run()))?;
        Ok(Self { control, metrics, started, outcome })
    }

    /// The means to end the run.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The run's figures so far.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Waits until every component has opened, and so every subscription stands, or the run has ended.
    pub fn wait_until_open(&self) {
        let mut end = Select::new();
        end.recv(&self.outcome);
        while self.metrics.starts.get() == 0 && end.ready_timeout(Duration::from_millis(1)).is_err()
        {
        }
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
        Ok(Report::of(&self.metrics, outcome?, self.started.elapsed()))
    }
}

impl Report {
    /// The report of a run that ends like this, with the figures as they are now.
    #[doc(hidden)]
    pub fn of(metrics: &Metrics, ending: Ending, elapsed: Duration) -> Self {
        Self {
            ending,
            elapsed,
            counters: metrics.custom.read(),
            emitted: metrics.emitted.read(),
            checkpoints: metrics.checkpoints.get(),
            restarts: metrics.restarts.get(),
            replayed: metrics.replayed.get(),
            dead_letters: metrics.dead_letters.get(),
            dropped: metrics.dropped.get(),
            late: metrics.late.get(),
            strays: metrics.strays.get(),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.control.abort();
    }
}
