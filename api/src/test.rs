//! The test kit: feed a topology or one bolt from a list, and assert on what comes out.
//!
//! For a topology, start from [`Topology::iter`] and end in [`Stream::collect`]. For one bolt, use
//! [`BoltTest`]. Both run on the real engine, and neither sleeps.

use std::borrow::Borrow;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use koel_engine::{Bolt, BorrowedKey, Context, Data, Ending, Key, RunError, Tuple};
use parking_lot::{Condvar, Mutex};

use crate::keyed_bolt::{KeyedBolt, Stateful};
use crate::stream::{Sink, Stream};
use crate::topology::Topology;
use crate::two_phase::TwoPhaseSink;
use crate::wiring::{Streams, StreamsOf};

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

    /// Adds tuples of a further keyed input to the script. `key` and `execute` are what
    /// [`also_keyed`](crate::KeyedWiring::also_keyed) would be given.
    pub fn feed_keyed<U: Data, L: Key<Owned = B::Key> + ?Sized>(
        self,
        tuples: impl IntoIterator<Item = U>,
        key: impl Fn(&U) -> &L + Clone + Send + Sync + 'static,
        execute: impl Fn(&mut B, &U, &mut B::State, &mut B::Outputs) -> Result<()>
        + Clone
        + Send
        + 'static,
    ) -> Self {
        tuples.into_iter().fold(self, |test, tuple| {
            let (key, execute) = (BorrowedKey(key.clone()), execute.clone());
            test.then(move |Stateful { bolt, state, .. }, out| {
                state.execute(&tuple, &key, |state| execute(bolt, &tuple, state, out))
            })
        })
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

    /// Adds any call to the script, such as the method for a plain bolt's second input.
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
        self.bolt.flush(out)?;
        self.bolt.finish(out)
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        self.bolt.close(ending)
    }
}
