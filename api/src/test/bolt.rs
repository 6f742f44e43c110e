//! Runs one bolt through a script.

use std::borrow::Borrow;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use koel_engine::{
    Bolt, BorrowedKey, Context, Data, Ending, Key, Mark, RunError, Timestamp, Tuple, Watermark,
};

use super::VIRTUAL_START;
use crate::keyed_bolt::{KeyedBolt, Stateful};
use crate::stream::{Sink, Stream};
use crate::topology::Topology;
use crate::wiring::{Streams, StreamsOf};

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

type Call<B> = Box<dyn FnOnce(&mut B, &mut <B as Bolt>::Outputs) -> Result<()> + Send>;
type Make<B> = Box<dyn FnOnce(&Context) -> B + Send>;

enum Step<B: Bolt> {
    Call(Call<B>),
    Time(Watermark),
}

/// Runs one executor of a bolt through a script of tuples, ticks and steps of time. The bolt gets no
/// other tick, and its processing time starts at the start of 1970.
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
    time: Watermark,
}

impl<B: Bolt + Send> BoltTest<B> {
    /// A test of `bolt`.
    pub fn new(bolt: B) -> Self {
        Self::made_by(Box::new(|_| bolt))
    }
}

impl<B: KeyedBolt + Send, K: Key<Owned = B::Key> + ?Sized, F> BoltTest<Stateful<B, BorrowedKey<F>>>
where
    F: Fn(&B::Input) -> &K + Clone + Send + Sync + 'static,
{
    /// A test of a keyed bolt, whose tuples have the key that `key` finds.
    pub fn keyed(bolt: B, key: F) -> Self {
        Self::made_by(Box::new(|context| Stateful::new(bolt, BorrowedKey(key), context)))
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
    fn made_by(make: Make<B>) -> Self {
        Self { make, script: vec![Step::Time(VIRTUAL_START)], time: VIRTUAL_START }
    }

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

    /// Moves event time on to `time`, which fires the timers up to there.
    pub fn watermark(mut self, time: Timestamp) -> Self {
        self.time.time = time;
        self.script.push(Step::Time(self.time));
        self
    }

    /// Moves processing time on by `time`, which fires the timers up to there.
    pub fn advance(mut self, time: Duration) -> Self {
        self.time.now = self.time.now.map(|now| now + time);
        self.script.push(Step::Time(self.time));
        self
    }

    /// Adds any call to the script, such as the method for a plain bolt's second input.
    pub fn then(
        mut self,
        step: impl FnOnce(&mut B, &mut B::Outputs) -> Result<()> + Send + 'static,
    ) -> Self {
        self.script.push(Step::Call(Box::new(step)));
        self
    }

    /// Opens the bolt, runs the script, finishes and closes the bolt, and returns what it emitted.
    pub fn finish(self) -> Result<<StreamsOf<B::Outputs> as Emitted>::Tuples, RunError>
    where
        B::Outputs: Streams<Streams: Emitted>,
    {
        self.run(true)
    }

    /// Like [`finish`](Self::finish), but no `finish` hook is called, and timers that are not due do not fire.
    pub fn stop(self) -> Result<<StreamsOf<B::Outputs> as Emitted>::Tuples, RunError>
    where
        B::Outputs: Streams<Streams: Emitted>,
    {
        self.run(false)
    }

    fn run(self, finishes: bool) -> Result<<StreamsOf<B::Outputs> as Emitted>::Tuples, RunError>
    where
        B::Outputs: Streams<Streams: Emitted>,
    {
        let topology = Topology::new().threads(1);
        let mut test = Some(self);
        let streams = topology.iter("script", [(); 0]).apply_with("bolt", move |context| {
            let Self { make, script, .. } = test.take().expect("the bolt has one executor");
            let (bolt, script) = (make(context), script.into_iter());
            Ok(Scripted { bolt, script, is_firing: false, finishes })
        });
        let take = streams.record("output");
        topology.try_run().map(|_| take())
    }
}

/// Runs its script as work under way.
struct Scripted<B: Bolt> {
    bolt: B,
    script: std::vec::IntoIter<Step<B>>,
    /// Whether the next step must wait for timers.
    is_firing: bool,
    finishes: bool,
}

impl<B: Bolt> Bolt for Scripted<B> {
    type Input = ();
    type Outputs = B::Outputs;

    const BLOCKING: bool = B::BLOCKING;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.bolt.open(context)
    }

    fn execute(&mut self, (): &(), _: &mut B::Outputs) -> Result<()> {
        Ok(())
    }

    fn poll(&mut self, out: &mut B::Outputs) -> Result<Poll<()>> {
        loop {
            if self.is_firing && self.bolt.poll(out)?.is_pending() {
                return Ok(Poll::Pending);
            }
            let Some(step) = self.script.next() else { return self.bolt.poll(out) };
            self.is_firing = matches!(step, Step::Time(_));
            match step {
                Step::Call(call) => call(&mut self.bolt, out)?,
                Step::Time(time) => _ = self.bolt.mark(Mark::Watermark(time), out)?,
            }
        }
    }

    /// The script's only pause is at its end.
    fn finish(&mut self, out: &mut B::Outputs) -> Result<()> {
        self.bolt.flush(out)?;
        if self.finishes { self.bolt.finish(out) } else { Ok(()) }
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        self.bolt.close(if self.finishes { ending } else { ending.max(Ending::Stopped) })
    }
}
