//! The sink that keeps tuples for a test to look at.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use koel_engine::Tuple;
use parking_lot::{Condvar, Mutex};

use crate::stream::Stream;
use crate::two_phase::TwoPhaseSink;

/// How long [`Collected::wait_for`] waits before it fails the test.
const PATIENCE: Duration = Duration::from_secs(60);

/// The tuples that have reached a [`collect`](Stream::collect) sink, in order of arrival.
pub struct Collected<T>(Arc<Basket<T>>);

struct Basket<T> {
    /// The tuples, and whether the run has ended.
    contents: Mutex<(Vec<T>, bool)>,
    changed: Condvar,
}

impl<T> Collected<T> {
    /// Removes and returns the tuples.
    pub fn take(&self) -> Vec<T> {
        mem::take(&mut self.0.contents.lock().0)
    }

    /// Removes the tuples and returns them sorted, since parallel executors emit in no set order.
    pub fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut tuples = self.take();
        tuples.sort();
        tuples
    }

    /// Calls `look` with the tuples so far.
    pub fn look<R>(&self, look: impl FnOnce(&[T]) -> R) -> R {
        look(&self.0.contents.lock().0)
    }

    /// Whether the run has ended, so that no more tuples will come.
    pub fn has_ended(&self) -> bool {
        self.0.contents.lock().1
    }

    /// Waits until `condition` holds for the tuples of a topology that was started.
    ///
    /// # Panics
    /// If it does not hold within a minute, or when the run ends.
    #[track_caller]
    pub fn wait_for(&self, mut condition: impl FnMut(&[T]) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        let mut contents = self.0.contents.lock();
        while !condition(&contents.0) {
            let (tuples, ended) = (contents.0.len(), contents.1);
            assert!(!ended, "the run ended after {tuples} tuples: see what `Run::wait` returns");
            let waited = self.0.changed.wait_until(&mut contents, deadline);
            assert!(
                !waited.timed_out(),
                "the condition still fails after {PATIENCE:?} and {tuples} tuples"
            );
        }
    }
}

impl<T: Tuple + ?Sized> Stream<T> {
    /// Adds a sink that keeps every tuple in memory. With checkpoints it is a two-phase sink, so
    /// tuples show when they are committed.
    pub fn collect(&self, name: &str) -> Collected<T::Owned> {
        let basket = Arc::new(Basket { contents: Mutex::default(), changed: Condvar::new() });
        let lid = Lid(basket.clone());
        self.sink_with(name, move |_| Ok(lid.collector::<T>()));
        Collected(basket)
    }
}

/// Lives as long as the run, restarts included.
struct Lid<T>(Arc<Basket<T>>);

impl<O> Lid<O> {
    fn collector<T: Tuple<Owned = O> + ?Sized>(&self) -> Collector<T> {
        Collector { basket: self.0.clone(), open: Vec::new() }
    }
}

impl<T> Drop for Lid<T> {
    fn drop(&mut self) {
        self.0.contents.lock().1 = true;
        self.0.changed.notify_all();
    }
}

struct Collector<T: Tuple + ?Sized> {
    basket: Arc<Basket<T::Owned>>,
    open: Vec<T::Owned>,
}

impl<T: Tuple + ?Sized> TwoPhaseSink for Collector<T> {
    type Input = T;
    type Transaction = Vec<T::Owned>;

    const BLOCKING: bool = false;

    fn write(&mut self, tuple: &T) -> Result<()> {
        self.open.push(tuple.to_owned());
        Ok(())
    }

    fn prepare(&mut self, _: u64) -> Result<Option<Vec<T::Owned>>> {
        Ok((!self.open.is_empty()).then(|| mem::take(&mut self.open)))
    }

    fn commit(&mut self, tuples: &Vec<T::Owned>) -> Result<()> {
        self.basket.contents.lock().0.extend_from_slice(tuples);
        self.basket.changed.notify_all();
        Ok(())
    }

    fn is_due(&self, _: bool) -> bool {
        true
    }
}
