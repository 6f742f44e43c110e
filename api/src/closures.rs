//! Bolts made from closures: `bolt`, `map`, `filter` and the like.

use std::borrow::Borrow;
use std::marker::PhantomData;

use anyhow::Result;
use koel_engine::{Bolt, Data, Feed, Output, Outputs, Tuple, blame, caught};

use crate::stream::{Sink, Stream};
use crate::wiring::{Streams, StreamsOf};

/// What a closure may return: nothing, or a [`Result`] whose error follows the bolt's error policy.
#[diagnostic::on_unimplemented(
    message = "a bolt's closure returns `()` or `koel::Result<()>`, not `{Self}`",
    note = "to pass a value on, emit it, or use `map`"
)]
pub trait Outcome {
    #[doc(hidden)]
    fn into_result(self) -> Result<()>;
}

impl Outcome for () {
    #[inline(always)]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl Outcome for Result<()> {
    #[inline(always)]
    fn into_result(self) -> Result<()> {
        self
    }
}

/// Each executor gets its own clone of a closure, and of what it has captured.
impl<T: Tuple + ?Sized> Stream<T> {
    /// Adds a bolt that emits any number of tuples for each one, borrowed from it or not.
    pub fn bolt<U: Tuple + ?Sized, R: Outcome>(
        &self,
        name: &str,
        execute: impl FnMut(&T, &mut Output<U>) -> R + Clone + Send + 'static,
    ) -> Stream<U> {
        self.fork(name, execute)
    }

    /// Like [`bolt`](Self::bolt), with the [`Outputs`] that the closure's type names.
    ///
    /// ```
    /// # use koel::Output;
    /// # let topology = koel::Topology::new();
    /// # let texts = topology.iter("texts", ["1".to_owned()]);
    /// let (numbers, rejects) = texts.fork("parse", |text, (numbers, rejects): &mut (Output<u64>, Output<str>)| {
    ///     match text.parse() {
    ///         Ok(number) => numbers.emit_owned(number),
    ///         Err(_) => rejects.emit(text),
    ///     }
    /// });
    /// ```
    pub fn fork<O: Streams, R: Outcome>(
        &self,
        name: &str,
        execute: impl FnMut(&T, &mut O) -> R + Clone + Send + 'static,
    ) -> StreamsOf<O> {
        self.apply_with(name, move |_| {
            let mut execute = execute.clone();
            Ok(Closure {
                execute: move |tuple: &T, out: &mut O| execute(tuple, out).into_result(),
                types: PhantomData,
            })
        })
    }

    /// Emits one new tuple for each.
    pub fn map<U: Data>(
        &self,
        name: &str,
        mut map: impl FnMut(&T) -> U + Clone + Send + 'static,
    ) -> Stream<U> {
        self.bolt(name, move |tuple, out| out.emit_owned(map(tuple)))
    }

    /// Like [`map`](Self::map), but it may fail.
    pub fn try_map<U: Data>(
        &self,
        name: &str,
        mut map: impl FnMut(&T) -> Result<U> + Clone + Send + 'static,
    ) -> Stream<U> {
        self.bolt(name, move |tuple, out| map(tuple).map(|mapped| out.emit_owned(mapped)))
    }

    /// Emits a part of each tuple without copying it, such as the `str` of a `String`.
    pub fn map_ref<U: Tuple + ?Sized>(
        &self,
        name: &str,
        mut part: impl FnMut(&T) -> &U + Clone + Send + 'static,
    ) -> Stream<U> {
        self.bolt(name, move |tuple, out| out.emit(part(tuple)))
    }

    /// Emits the items of an iterator for each tuple. The iterator pauses under back-pressure, so
    /// it may be endless, and so it cannot borrow from the tuple: for that, use [`bolt`](Self::bolt).
    pub fn flat_map<I>(
        &self,
        name: &str,
        mut expand: impl FnMut(&T) -> I + Clone + Send + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Data, IntoIter: 'static>,
    {
        self.bolt(name, move |tuple, out| out.emit_all(expand(tuple)))
    }

    /// Passes on the tuples for which `keep` is true.
    pub fn filter(
        &self,
        name: &str,
        keep: impl FnMut(&T) -> bool + Clone + Send + 'static,
    ) -> Self {
        self.apply_with(name, move |_| Ok(Filter { keep: keep.clone(), tuple: PhantomData }))
    }

    /// Adds a sink that calls `take` with each tuple.
    pub fn for_each<R: Outcome>(
        &self,
        name: &str,
        mut take: impl FnMut(&T) -> R + Clone + Send + 'static,
    ) -> Sink {
        self.fork(name, move |tuple, (): &mut ()| take(tuple))
    }
}

struct Closure<T: ?Sized, O, F> {
    execute: F,
    types: PhantomData<fn(&T, O)>,
}

impl<T: Tuple + ?Sized, O: Outputs, F: FnMut(&T, &mut O) -> Result<()> + 'static> Bolt
    for Closure<T, O, F>
{
    type Input = T;
    type Outputs = O;

    #[inline(always)]
    fn execute(&mut self, tuple: &T, out: &mut O) -> Result<()> {
        (self.execute)(tuple, out)
    }
}

struct Filter<T: ?Sized, F> {
    keep: F,
    tuple: PhantomData<fn(&T)>,
}

impl<T: Tuple + ?Sized, F: FnMut(&T) -> bool + 'static> Bolt for Filter<T, F> {
    type Input = T;
    type Outputs = Output<T>;

    const FEED: Feed = Feed::Owned;

    #[inline(always)]
    fn execute(&mut self, tuple: &T, out: &mut Output<T>) -> Result<()> {
        if (self.keep)(tuple) {
            out.emit(tuple);
        }
        Ok(())
    }

    #[inline(always)]
    fn execute_owned(&mut self, tuple: T::Owned, out: &mut Output<T>) -> Result<()> {
        let borrowed: &T = tuple.borrow();
        if caught(|| Ok((self.keep)(borrowed))).map_err(|error| blame(borrowed, error))? {
            out.pass_on(tuple);
        }
        Ok(())
    }
}
