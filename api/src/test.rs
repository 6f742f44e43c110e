//! The test kit: feed a topology or one bolt from a list, and assert on what comes out.
//!
//! For a topology, start from [`Topology::iter`] and end in [`Stream::collect`]. For one bolt, use
//! [`BoltTest`]. Both run on the real engine, and neither sleeps.

use std::borrow::Borrow;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use koel_engine::{Bolt, BorrowedKey, Context, Ending, Key, RunError, Tuple};

use crate::keyed_bolt::{KeyedBolt, Stateful};
use crate::stream::{Sink, Stream};
use crate::topology::Topology;
use crate::wiring::{Streams, StreamsOf};

/// How long [`Collected::wait_for`] waits before it fails the test.
const PATIENCE: Duration = Duration::from_secs(60);

/// The tuples that have reached a [`collect`](Stream::collect) sink, in order of arrival.
pub struct Collected<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T> Collected<T> {
    /// Removes and returns the tuples.
    pub fn take(&self) -> Vec<T> {
        mem::take(&mut self.lock())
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

    /// Waits until `condition` holds for the tuples of a topology that is still running.
    ///
    /// # Panics
    /// If it does not hold within a minute.
    #[track_caller]
    pub fn wait_for(&self, mut condition: impl FnMut(&[T]) -> bool) {
        let waited =
            self.0.1.wait_timeout_while(self.lock(), PATIENCE, |tuples| !condition(tuples));
        let (tuples, waited) = waited.unwrap_or_else(PoisonError::into_inner);
        assert!(
            !waited.timed_out(),
            "the condition still fails after {PATIENCE:?} and {} tuples",
            tuples.len()
        );
    }

    fn lock(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Tuple + ?Sized> Stream<T> {
    /// Adds a sink that keeps every tuple in memory.
    pub fn collect(&self, name: &str) -> Collected<T::Owned> {
        let collected = Collected(Arc::default());
        let shared = collected.0.clone();
        self.for_each(name, move |tuple| {
            shared.0.lock().unwrap_or_else(PoisonError::into_inner).push(tuple.to_owned());
            shared.1.notify_all();
        });
        collected
    }
}

/// The streams of a bolt under test. Each gives a `Vec` of what was emitted to it.
pub trait Emitted {
    /// A `Vec` for one stream, a tuple of them for several, and `()` for a sink.
    type Tuples;

    #[doc(hidden)]
    fn record(self, name: &str) -> impl FnOnce() -> Self::Tuples + use<Self>;
}

impl<T: Tuple + ?Sized> Emitted for Stream<T> {
    type Tuples = Vec<T::Owned>;

    fn record(self, name: &str) -> impl FnOnce() -> Self::Tuples + use<T> {
        let collected = self.global().collect(name);
        move || collected.take()
    }
}

impl Emitted for Sink {
    type Tuples = ();

    fn record(self, _: &str) -> impl FnOnce() + use<> {
        || ()
    }
}

macro_rules! several {
    ($($stream:ident $index:tt),*) => {
        impl<$($stream: Emitted),*> Emitted for ($($stream,)*) {
            type Tuples = ($($stream::Tuples,)*);

            fn record(self, name: &str) -> impl FnOnce() -> Self::Tuples + use<$($stream),*> {
                let takes = ($(self.$index.record(&format!("{name}.{}", $index)),)*);
                move || ($(takes.$index(),)*)
            }
        }
    };
}

several!(A 0, B 1);
several!(A 0, B 1, C 2);
several!(A 0, B 1, C 2, D 3);
several!(A 0, B 1, C 2, D 3, E 4);
several!(A 0, B 1, C 2, D 3, E 4, F 5);

type Step<B> = Box<dyn FnOnce(&mut B, &mut <B as Bolt>::Outputs) -> Result<()> + Send>;
type Make<B> = Box<dyn FnOnce(&Context) -> B + Send>;

/// Runs one executor of a bolt through a script of tuples and ticks. The bolt gets no other tick.
///
/// ```
/// use koel::{Bolt, Output, Result, test::BoltTest};
///
/// struct Sum(u64);
///
/// impl Bolt for Sum {
///     type Input = u64;
///     type Outputs = Output<u64>;
///
///     fn execute(&mut self, number: &u64, _: &mut Output<u64>) -> Result<()> {
///         self.0 += number;
///         Ok(())
///     }
///
///     fn tick(&mut self, out: &mut Output<u64>) -> Result<()> {
///         out.emit(&self.0);
///         Ok(())
///     }
/// }
///
/// assert_eq!(BoltTest::new(Sum(0)).feed([1, 2]).tick().feed([4]).tick().finish()?, [3, 7]);
/// # Ok::<(), koel::Error>(())
/// ```
#[must_use = "the script runs when `finish` is called"]
pub struct BoltTest<B: Bolt> {
    make: Make<B>,
    script: Vec<Step<B>>,
}

impl<B: Bolt + Send> BoltTest<B> {
    /// A test of `bolt`.
    pub fn new(bolt: B) -> Self {
        Self { make: Box::new(|_| bolt), script: Vec::new() }
    }
}

impl<B: KeyedBolt + Send, K: Key<Owned = B::Key> + ?Sized, F> BoltTest<Stateful<B, BorrowedKey<F>>>
where
    F: Fn(&B::Input) -> &K + Clone + Send + Sync + 'static,
{
    /// A test of a keyed bolt, whose tuples have the key that `key` finds.
    pub fn keyed(bolt: B, key: F) -> Self {
        Self {
            make: Box::new(|context| Stateful::new(bolt, BorrowedKey(key), context)),
            script: Vec::new(),
        }
    }
}

impl<B: Bolt> BoltTest<B> {
    /// Adds tuples to the script.
    pub fn feed(self, tuples: impl IntoIterator<Item = impl Borrow<B::Input>>) -> Self {
        tuples.into_iter().fold(self, |test, tuple| {
            let tuple = tuple.borrow().to_owned();
            test.then(move |bolt, out| bolt.execute_owned(tuple, out))
        })
    }

    /// Adds a tick to the script.
    pub fn tick(self) -> Self {
        self.then(B::tick)
    }

    /// Adds any call to the script, such as the method for a second input.
    pub fn then(
        mut self,
        step: impl FnOnce(&mut B, &mut B::Outputs) -> Result<()> + Send + 'static,
    ) -> Self {
        self.script.push(Box::new(step));
        self
    }

    /// Opens the bolt, runs the script, finishes and closes the bolt, and returns what it emitted.
    pub fn finish(self) -> Result<<StreamsOf<B::Outputs> as Emitted>::Tuples, RunError>
    where
        B::Outputs: Streams<Streams: Emitted>,
    {
        let topology = Topology::new().threads(1);
        let steps = topology.iter("script", vec![(); self.script.len()]);
        let mut test = Some(self);
        let streams = steps.apply_with("bolt", move |context| {
            let Self { make, script } = test.take().expect("the bolt has one executor");
            Ok(Scripted { bolt: make(context), script: script.into_iter() })
        });
        let take = streams.record("output");
        topology.try_run().map(|_| take())
    }
}

/// Runs the next step of its script for each tuple.
struct Scripted<B: Bolt> {
    bolt: B,
    script: std::vec::IntoIter<Step<B>>,
}

impl<B: Bolt> Bolt for Scripted<B> {
    type Input = ();
    type Outputs = B::Outputs;

    const BLOCKING: bool = B::BLOCKING;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.bolt.open(context)
    }

    fn execute(&mut self, (): &(), out: &mut B::Outputs) -> Result<()> {
        self.script.next().map_or(Ok(()), |step| step(&mut self.bolt, out))
    }

    fn poll(&mut self, out: &mut B::Outputs) -> Result<Poll<()>> {
        self.bolt.poll(out)
    }

    /// The script's only pause is at its end.
    fn finish(&mut self, out: &mut B::Outputs) -> Result<()> {
        self.bolt.idle(out)?;
        self.bolt.finish(out)
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        self.bolt.close(ending)
    }
}
