//! What each executor of a runner in a cluster uses, for the balancer.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;

/// A turn that is shorter has not waited for a disk.
const LONG_TURN: Duration = Duration::from_micros(100);
/// The unit in which the system counts what a thread reads and writes.
const BLOCK: u64 = 512;

thread_local! {
    /// This thread's CPU time and disk bytes, as far as they have been put down to an executor.
    static ACCOUNTED: Cell<(Duration, u64)> = const { Cell::new((Duration::ZERO, 0)) };
}

/// One executor's sums since its gauge was made.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Its number among all executors.
    pub executor: usize,
    /// Its CPU time.
    pub cpu: Duration,
    /// How long it has waited for credit.
    pub held: Duration,
    /// How long it has had nothing to do.
    pub idle: Duration,
    /// The bytes that it has read from disks and written to them.
    pub disk: u64,
    /// The bytes of its state now.
    pub state: u64,
    /// Whether it cannot be moved.
    pub pinned: bool,
    /// If its key groups can be changed, each of them with a sample of its tuples.
    pub heat: Vec<(usize, u64)>,
    /// The executors that it sends to, with the bytes.
    pub sent: Vec<(usize, u64)>,
}

/// Why an executor takes no turn.
#[derive(Clone, Copy)]
pub(crate) enum Wait {
    Held,
    Idle,
}

/// Is written by an executor, and read from any thread.
#[derive(Default)]
pub struct Gauge(Mutex<Dials>);

#[derive(Default)]
struct Dials {
    reading: Reading,
    waiting: Option<(Wait, Instant)>,
    links: Vec<(usize, Arc<AtomicU64>)>,
}

impl Dials {
    fn count_wait(&mut self, now: Instant) {
        let Some((wait, since)) = &mut self.waiting else { return };
        let time = now.saturating_duration_since(std::mem::replace(since, now));
        match wait {
            Wait::Held => self.reading.held += time,
            Wait::Idle => self.reading.idle += time,
        }
    }
}

impl Gauge {
    pub(crate) fn new(executor: usize) -> Arc<Self> {
        let reading = Reading { executor, ..Reading::default() };
        Arc::new(Self(Mutex::new(Dials { reading, ..Dials::default() })))
    }

    /// The sums so far.
    pub fn read(&self) -> Reading {
        let mut dials = self.0.lock();
        dials.count_wait(Instant::now());
        let sent = dials.links.iter().map(|(to, bytes)| (*to, bytes.load(Ordering::Relaxed)));
        Reading { sent: sent.filter(|(_, bytes)| *bytes > 0).collect(), ..dials.reading.clone() }
    }

    /// The count of the bytes on a link to `receiver`.
    pub(crate) fn link(&self, receiver: usize) -> Arc<AtomicU64> {
        let bytes = Arc::<AtomicU64>::default();
        self.0.lock().links.push((receiver, bytes.clone()));
        bytes
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Reading)) {
        edit(&mut self.0.lock().reading);
    }

    /// Puts all that this thread has used since its last turn down to the one that has just ended.
    pub(crate) fn end_turn(&self, begun: Instant, wait: Option<Wait>) {
        let (now, (cpu_before, disk_before)) = (Instant::now(), ACCOUNTED.get());
        let cpu =
            clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(cpu_before, Duration::from);
        let usage = (now - begun >= LONG_TURN).then(|| getrusage(UsageWho::RUSAGE_THREAD).ok());
        let blocks = usage.flatten().map(|it| (it.block_reads() + it.block_writes()) as u64);
        let disk = blocks.map_or(disk_before, |blocks| blocks * BLOCK);
        ACCOUNTED.set((cpu, disk));
        let mut dials = self.0.lock();
        dials.count_wait(begun);
        dials.waiting = wait.map(|wait| (wait, now));
        dials.reading.cpu += cpu - cpu_before;
        dials.reading.disk += disk - disk_before;
    }
}
