//! A stream that is grouped by key, and how bolts with keyed state are attached to it.

use std::marker::PhantomData;

use anyhow::Result;
use koel_engine::{Context, Data, Grouping, KeyFn, Output, State, Tuple};

use crate::closures::Outcome;
use crate::keyed_bolt::{KeyedBolt, Stateful};
use crate::stream::Stream;
use crate::wiring::{KeyedWiring, Streams, StreamsOf};

/// A stream of `T` whose tuples go to the executor that owns their key. `X` finds the key.
#[must_use = "a grouping does nothing until a bolt is added to it"]
pub struct Keyed<T: ?Sized, X> {
    /// The stream with no grouping, on which aggregates are combined.
    pub(crate) ungrouped: Stream<T>,
    pub(crate) key: X,
}

impl<T: Tuple + ?Sized, X: KeyFn<T>> Keyed<T, X> {
    pub(crate) fn new(stream: &Stream<T>, key: X) -> Self {
        Self { ungrouped: stream.regroup(&Grouping::forward()), key }
    }

    /// The grouped stream, for a bolt that needs no keyed state.
    pub fn stream(&self) -> Stream<T> {
        self.ungrouped.regroup(&Grouping::by_key(self.key.clone()))
    }

    /// Adds a bolt that calls `execute` with each tuple and the [`State`] of its key.
    ///
    /// ```
    /// # let topology = koel::Topology::new();
    /// # let visitors = topology.iter("visitors", [7, 8, 7]);
    /// let new = visitors.group_by(|id| id).bolt("first-visit", |id, seen: &mut koel::Value<()>, out| {
    ///     if seen.set(()).is_none() {
    ///         out.emit(id);
    ///     }
    /// });
    /// ```
    pub fn bolt<S: State, U: Tuple + ?Sized, R: Outcome>(
        &self,
        name: &str,
        execute: impl FnMut(&T, &mut S, &mut Output<U>) -> R + Clone + Send + 'static,
    ) -> Stream<U> {
        self.apply_with(name, move |_| {
            let mut execute = execute.clone();
            let execute = move |tuple: &T, state: &mut S, out: &mut Output<U>| {
                execute(tuple, state, out).into_result()
            };
            Ok(Closure { execute, input: PhantomData, output: PhantomData })
        })
    }

    /// Adds a keyed bolt, of which each executor gets a clone. Returns a stream for each of its outputs.
    pub fn apply<B>(&self, name: &str, bolt: B) -> StreamsOf<B::Outputs>
    where
        B: KeyedBolt<Input = T, Key = X::Key, Outputs: Streams> + Clone + Send,
    {
        self.connect(name, bolt).outputs()
    }

    /// Adds a keyed bolt that `make` builds for each executor, on that executor's thread.
    pub fn apply_with<B>(
        &self,
        name: &str,
        make: impl FnMut(&mut Context) -> Result<B> + Send + 'static,
    ) -> StreamsOf<B::Outputs>
    where
        B: KeyedBolt<Input = T, Key = X::Key, Outputs: Streams>,
    {
        self.connect_with(name, make).outputs()
    }

    /// Like [`apply`](Self::apply), for a bolt that takes further inputs.
    pub fn connect<B: KeyedBolt<Input = T, Key = X::Key> + Clone + Send>(
        &self,
        name: &str,
        bolt: B,
    ) -> KeyedWiring<B, X> {
        self.connect_with(name, move |_| Ok(bolt.clone()))
    }

    /// Like [`apply_with`](Self::apply_with), for a bolt that takes further inputs.
    pub fn connect_with<B: KeyedBolt<Input = T, Key = X::Key>>(
        &self,
        name: &str,
        mut make: impl FnMut(&mut Context) -> Result<B> + Send + 'static,
    ) -> KeyedWiring<B, X> {
        let key = self.key.clone();
        KeyedWiring(self.stream().connect_with(name, move |context| {
            Ok(Stateful::new(make(context)?, key.clone(), context))
        }))
    }
}

struct Closure<T: ?Sized, K, S, U: ?Sized, F> {
    execute: F,
    input: PhantomData<fn(&T, K, S)>,
    output: PhantomData<fn(&U)>,
}

impl<T, K, S, U, F> KeyedBolt for Closure<T, K, S, U, F>
where
    T: Tuple + ?Sized,
    K: Data,
    S: State,
    U: Tuple + ?Sized,
    F: FnMut(&T, &mut S, &mut Output<U>) -> Result<()> + 'static,
{
    type Input = T;
    type Key = K;
    type State = S;
    type Outputs = Output<U>;

    #[inline(always)]
    fn execute(&mut self, tuple: &T, state: &mut S, out: &mut Output<U>) -> Result<()> {
        (self.execute)(tuple, state, out)
    }
}
