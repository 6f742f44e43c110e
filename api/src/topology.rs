//! A topology under construction, and the ways to run it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use clap::{FromArgMatches, Parser};
use koel_engine::{
    Component, ComponentId, Context, Counter, Guarantee, Plan, PlanError, Report, Run, RunError,
    Settings, Spout,
};
use koel_runner::Options;

use crate::wiring::{Streams, StreamsOf};

/// The graph that a topology and its streams share.
#[derive(Clone, Default)]
pub struct Graph(Rc<RefCell<Draft>>);

#[derive(Default)]
struct Draft {
    plan: Plan,
    /// The first mistake in the wiring that the types could not catch.
    mistake: Option<String>,
}

impl Graph {
    pub(crate) fn edit<R>(&self, edit: impl FnOnce(&mut Plan) -> R) -> R {
        edit(&mut self.0.borrow_mut().plan)
    }

    pub(crate) fn add(&self, component: Component) -> ComponentId {
        self.edit(|plan| plan.add(component))
    }

    pub(crate) fn refuse(&self, mistake: String) {
        self.0.borrow_mut().mistake.get_or_insert(mistake);
    }

    /// Whether `other` is this graph. If not, both topologies are refused.
    pub(crate) fn admits(&self, other: &Self) -> bool {
        let same = Rc::ptr_eq(&self.0, &other.0);
        if !same {
            for graph in [self, other] {
                graph.refuse("streams of two topologies cannot be joined".into());
            }
        }
        same
    }
}

/// A graph of spouts and bolts. Add spouts here, and bolts on the [`Stream`](crate::Stream)s that they return.
///
/// Each component has a name of its own, which errors and figures use.
#[derive(Default)]
#[must_use = "a topology does nothing until it is run"]
pub struct Topology {
    pub(crate) graph: Graph,
    options: Options,
    settings: Settings,
}

impl Topology {
    /// A topology with default options. It does not read the command line.
    pub fn new() -> Self {
        Self::default()
    }

    /// A topology with the standard flags from the command line. A bad flag exits the process.
    pub fn from_flags() -> Self {
        #[derive(Parser)]
        #[command(about = "A Koel topology")]
        struct NoArguments {}

        Self::with_args::<NoArguments>().0
    }

    /// Like [`from_flags`](Self::from_flags), with the user's own arguments beside the standard flags.
    ///
    /// ```no_run
    /// #[derive(clap::Parser)]
    /// struct Args {
    ///     #[arg(long)]
    ///     limit: u64,
    /// }
    ///
    /// let (topology, args) = koel::Topology::with_args::<Args>();
    /// ```
    pub fn with_args<A: Parser>() -> (Self, A) {
        let matches = Options::beside(A::command()).get_matches();
        let parsed = Options::from_arg_matches(&matches)
            .and_then(|options| Ok((options, A::from_arg_matches(&matches)?)));
        let (options, args) = parsed.unwrap_or_else(|error| error.exit());
        (Self { options, ..Self::default() }, args)
    }

    /// Sets the number of threads, which is also the default parallelism, in place of `--threads`.
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.threads = Some(threads);
        self
    }

    /// Keeps checkpoints in this folder or at this URL, and resumes from there, in place of `--state`.
    pub fn state(mut self, location: impl AsRef<OsStr>) -> Self {
        self.options.state = Some(location.as_ref().to_owned());
        self
    }

    /// Keeps the logs of durable topics in this folder, in place of `--topics`. Topologies in one
    /// process meet if they name the same folder, or none.
    pub fn topics(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.topics = Some(folder.into());
        self
    }

    /// Sets the time between checkpoints, in place of `--checkpoint-interval`.
    pub fn checkpoint_interval(mut self, interval: Duration) -> Self {
        self.options.checkpoint_interval = Some(interval);
        self
    }

    /// Discards this component's stored state if it has no owner or cannot be used, as `--drop-state` does.
    pub fn drop_state(mut self, component: &str) -> Self {
        self.options.drop_state.push(component.to_owned());
        self
    }

    /// Sets what is promised about each tuple. The default is exactly once.
    pub fn guarantee(mut self, guarantee: Guarantee) -> Self {
        self.settings.guarantee = guarantee;
        self
    }

    /// Sets how long a tracked message may go without progress before it is replayed. The default is 30 s.
    pub fn message_timeout(mut self, timeout: Duration) -> Self {
        self.settings.message_timeout = timeout;
        self
    }

    /// Sets how many tracked messages each executor of a spout may have under way. The default is 65,536.
    pub fn max_pending(mut self, messages: usize) -> Self {
        self.settings.max_pending = messages;
        self
    }

    /// Adds a spout, of which each executor gets a clone. Returns a stream for each of its outputs.
    pub fn spout<S: Spout<Outputs: Streams> + Clone + Send>(
        &self,
        name: &str,
        spout: S,
    ) -> StreamsOf<S::Outputs> {
        self.spout_with(name, move |_| Ok(spout.clone()))
    }

    /// Adds a spout that `make` builds for each executor, on that executor's thread.
    pub fn spout_with<S: Spout<Outputs: Streams>>(
        &self,
        name: &str,
        make: impl FnMut(&mut Context) -> Result<S> + Send + 'static,
    ) -> StreamsOf<S::Outputs> {
        S::Outputs::streams(&self.graph, self.graph.add(Component::spout(name, make)), &mut 0)
    }

    /// The counter of this name, for closures to capture. Counters are reported when the run ends.
    pub fn counter(&self, name: &str) -> Counter {
        self.graph.edit(|plan| plan.metrics().counter(name))
    }

    /// Runs the topology as the job of this process: return the result from `main`.
    ///
    /// A terminal shows progress. Ctrl-C or SIGTERM stops the run at a checkpoint, or with no store
    /// finishes it, and a second one aborts it. Warnings and errors are printed on standard error.
    ///
    /// A binary that calls this can be given to `koel submit`. It then runs its part of the topology
    /// on each worker, and this returns on all of them when the topology has ended.
    #[must_use = "return this from `main`, or a failed run exits with success"]
    pub fn run(self) -> ExitCode {
        match self.plan() {
            Ok(plan) => koel_runner::run(plan, self.settings, self.options),
            Err(error) => koel_runner::fail(&error),
        }
    }

    /// Runs the topology to its end, leaving signals and the terminal alone.
    pub fn try_run(self) -> Result<Report, RunError> {
        self.start()?.wait()
    }

    /// Starts the topology in the background, leaving signals and the terminal alone.
    pub fn start(self) -> Result<Run, RunError> {
        Run::start(self.plan()?, self.options.apply(self.settings)?)
    }

    fn plan(&self) -> Result<Plan, RunError> {
        let Draft { plan, mistake } = self.graph.0.take();
        mistake.map_or(Ok(plan), |mistake| Err(PlanError::Wiring(mistake).into()))
    }
}
