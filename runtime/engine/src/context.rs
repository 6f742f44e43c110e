//! What a spout or bolt learns about its executor, and asks of it, when it opens.

use std::any::{Any, type_name};
use std::cell::Cell;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use crate::checkpoint::Log;
use crate::codec;
use crate::metrics::{Counter, Metrics};
use crate::policy::ErrorPolicy;
use crate::settings::Settings;
use crate::team::Team;
use crate::time::{Late, Reached, Roster, TimeRole, Timing};
use crate::tuple::Data;

/// What the executors of one component share, one value of each type.
#[derive(Clone, Default)]
pub(crate) struct Shared(Arc<Mutex<Vec<Box<dyn Any + Send>>>>);

impl Shared {
    fn get<T: Clone + Send + 'static>(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut values = self.0.lock();
        if let Some(value) = values.iter().find_map(|value| value.downcast_ref::<T>()) {
            return Ok(value.clone());
        }
        let value = make()?;
        values.push(Box::new(value.clone()));
        Ok(value)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

/// See [`Context::fence`]. The default one always passes.
#[derive(Clone, Default)]
pub struct Fence(Option<Arc<dyn Team>>);

impl Fence {
    /// Asks the master, and waits for it if it is down.
    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |team| team.check_current())
    }
}

/// One executor's place in the topology.
pub struct Context {
    pub(crate) name: Arc<str>,
    pub(crate) index: usize,
    pub(crate) parallelism: usize,
    pub(crate) groups: Range<usize>,
    pub(crate) seed: u64,
    pub(crate) waker: Waker,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) shared: Shared,
    pub(crate) agreed: Shared,
    pub(crate) lasting: Shared,
    pub(crate) topology_wide: Shared,
    pub(crate) team: Option<Arc<dyn Team>>,
    pub(crate) neighbours: Arc<[usize]>,
    /// The runners that must see the files that it does.
    pub(crate) witnesses: Arc<[usize]>,
    pub(crate) pinned: Cell<bool>,
    pub(crate) arriving: bool,
    pub(crate) blocking: bool,
    pub(crate) tick: Option<Duration>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) resumes: bool,
    pub(crate) time_to_live: Option<Duration>,
    pub(crate) policy: ErrorPolicy,
    pub(crate) timing: Timing,
    pub(crate) idle_after: Duration,
    pub(crate) late: Vec<Late>,
}

impl Context {
    /// The component's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which of the component's executors this is, from zero.
    pub fn index(&self) -> usize {
        self.index
    }

    /// How many executors the component has.
    pub fn parallelism(&self) -> usize {
        self.parallelism
    }

    /// Asks for `tick` to be called about every `period`, which is at least a millisecond.
    /// Under back-pressure a tick waits until the tuples of the one before have left.
    pub fn tick_every(&mut self, period: Duration) {
        self.tick = Some(period.max(Duration::from_millis(1)));
    }

    /// Wakes this executor, from any thread, to call an idle spout's `next` or a bolt's `poll`.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// A clone of the one `T` that this component's executors in this process share, such as a
    /// connection pool. The first executor to ask makes it, and it is made anew after a restart.
    pub fn shared<T: Clone + Send + 'static>(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        self.shared.get(make)
    }

    /// Like [`shared`](Self::shared), for what must outlast restarts, such as a pipe.
    pub fn lasting<T: Clone + Send + 'static>(
        &self,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.lasting.get(make)
    }

    /// One `T` for all of this component's executors, in every runner, such as the list of the
    /// partitions that they divide. Each proposes a value, and all get the first proposal.
    pub fn agreed<T: Data>(&self, proposal: T) -> Result<T> {
        let Some(team) = &self.team else { return self.agreed.get(|| Ok(proposal)) };
        let question = format!("{} {}", self.name, type_name::<T>());
        codec::decode(&team.agree(question, codec::encode(&proposal)?.into())?)
    }

    /// On a cluster, the name of this executor's worker.
    pub fn worker(&self) -> Option<String> {
        self.team.as_ref().map(|team| team.worker())
    }

    /// The indexes of this component's executors that are in this process.
    pub fn neighbours(&self) -> &[usize] {
        &self.neighbours
    }

    /// Whether this executor is opening to take the place of others, which are still running.
    pub fn is_arriving(&self) -> bool {
        self.arriving
    }

    /// Keeps this executor on its worker for as long as both last, as one that listens on a port must.
    pub fn pin(&self) {
        self.pinned.set(true);
    }

    /// Fails, and names a worker and a file, unless the runners that may have this component see in
    /// `files` what this one does.
    pub fn check_shared(&self, files: &[PathBuf]) -> Result<()> {
        self.team.as_ref().map_or(Ok(()), |team| team.check_shared(files, &self.witnesses))
    }

    /// A check that fails once other executors may have taken the place of this run's, as they do
    /// when a worker is frozen. Whatever was seen before it passed was not theirs.
    pub fn fence(&self) -> Fence {
        Fence(self.team.clone())
    }

    /// Like [`lasting`](Self::lasting), for what all components share.
    #[doc(hidden)]
    pub fn topology_wide<T: Clone + Send + 'static>(
        &self,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.topology_wide.get(make)
    }

    /// What to call to have the next checkpoint taken as soon as may be.
    #[doc(hidden)]
    pub fn checkpoint_trigger(&self) -> impl Fn() + use<> {
        let pace = self.policy.site().pace.clone();
        move || pace.wants_checkpoint.set(true)
    }

    /// Whether the component has executor state in a checkpoint, which follows `open`.
    pub fn resumes(&self) -> bool {
        self.resumes
    }

    /// Whether the run takes checkpoints.
    pub fn has_store(&self) -> bool {
        self.settings.store.is_some()
    }

    /// Whether an `event_time` step depends on this spout, which must then keep each partition in order.
    pub fn has_event_time(&self) -> bool {
        self.timing.tells
    }

    /// What to do with late tuples of the input with this number, and where to count them.
    #[doc(hidden)]
    pub fn late_policy(&self, input: usize) -> (Late, Counter) {
        (self.late.get(input).copied().unwrap_or(Late::Fail), self.metrics.late.clone())
    }

    /// How far the partitions of this executor's spout have come in event time.
    #[doc(hidden)]
    pub fn reached(&self) -> Reached {
        self.policy.site().pace.reached.clone()
    }

    pub(crate) fn roster(&self, is_partitioned: bool, role: TimeRole) -> Option<Roster> {
        // At another parallelism the executor has other tuples, so its clock must start afresh.
        let only = (!is_partitioned).then_some((self.parallelism << 16 | self.index) as u64);
        (self.timing.tells && role == TimeRole::None).then(|| Roster::new(only, self.idle_after))
    }

    /// This executor's error policy.
    pub fn error_policy(&self) -> ErrorPolicy {
        self.policy.clone()
    }

    /// The run's settings.
    #[doc(hidden)]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether the executor has a thread of its own, because it may block.
    #[doc(hidden)]
    pub fn is_blocking(&self) -> bool {
        self.blocking
    }

    /// The period asked for in `tick_every`.
    #[doc(hidden)]
    pub fn tick_period(&self) -> Option<Duration> {
        self.tick
    }

    /// The component's log, if the run has a store. It has one writer, so the executor is pinned.
    #[doc(hidden)]
    pub fn log(&self) -> Option<Arc<dyn Log>> {
        self.pin();
        self.settings.store.clone().map(|store| store.log(&self.name))
    }

    /// The topology's counter of this name.
    pub fn counter(&self, name: &str) -> Counter {
        self.metrics.counter(name)
    }

    /// Declares that this executor has `bytes` of input to read, for the progress bar. The spout
    /// adds to the returned counter as it reads them.
    pub fn track_input(&self, bytes: u64) -> Counter {
        self.metrics.input_total.add(bytes);
        self.metrics.input_read.clone()
    }
}
