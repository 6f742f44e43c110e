//! Writes checkpoints to the store, on a thread of its own, while the executors work on.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use crossbeam_channel::{Sender, bounded};

use super::{Index, Part, Store};
use crate::codec;
use crate::fault::is_permanent;
use crate::policy::Retries;

pub(crate) enum Job {
    /// Store a checkpoint.
    Write { parts: Vec<Part>, finished: BTreeSet<String>, uncommitted: bool },
    /// Note that the sinks have committed the last one, so that no resume asks them again.
    NoteCommit,
}

/// Calls the store until it answers, or has failed for a few seconds.
pub fn persistently<T>(mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let mut failures = 0;
    loop {
        let error = match call() {
            Err(error) if !is_permanent(&error) => error,
            outcome => return outcome,
        };
        failures += 1;
        let Some(wait) = Retries::default().wait_after(failures) else { return Err(error) };
        tracing::warn!("{error:#}; trying again in {wait:?}");
        thread::sleep(wait);
    }
}

pub(crate) struct Writer(JoinHandle<Result<()>>);

impl Writer {
    /// `index` is what the store holds. `tell` hears whether each checkpoint was stored, and that
    /// it was not if anything else fails. The thread ends with that, or when the sender is dropped.
    pub fn start(
        store: Arc<dyn Store>,
        mut index: Index,
        tell: impl Fn(bool) + Send + 'static,
    ) -> io::Result<(Self, Sender<Job>)> {
        // One checkpoint is under way at a time, behind at most the note about the one before.
        let (sender, jobs) = bounded(2);
        let work = move || {
            let worked = jobs.iter().try_for_each(|job| {
                let (next, awaited) = match job {
                    Job::Write { parts, finished, uncommitted } => {
                        let next = index.followed_by(parts, &*store)?;
                        (Index { finished, uncommitted, ..next }, true)
                    }
                    Job::NoteCommit => (Index { uncommitted: false, ..index.clone() }, false),
                };
                let changed = next != index;
                if changed {
                    next.publish(&*store)?;
                    index = next;
                }
                if awaited {
                    tell(true);
                }
                if changed && let Err(error) = store.clean(&index.files()) {
                    tracing::warn!("old checkpoints stay for now: {error:#}");
                }
                Ok(())
            });
            worked.inspect_err(|_| tell(false))
        };
        let thread = thread::Builder::new().name("koel-checkpoints".into()).spawn(work)?;
        Ok((Self(thread), sender))
    }

    /// Waits for the jobs that were sent.
    pub fn join(self) -> Result<()> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Index {
    pub fn publish(&self, store: &dyn Store) -> Result<()> {
        let encoded = codec::encode(self)?;
        persistently(|| store.publish(&encoded))
    }
}
