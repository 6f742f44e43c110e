//! Spouts made from iterators and closures.

use std::marker::PhantomData;

use anyhow::{Context as _, Result};
use koel_engine::{Context, Data, Next, Output, Spout, Tuple};

use crate::stream::Stream;
use crate::topology::Topology;

impl Topology {
    /// Adds a spout with one executor, which emits `tuples` in order. They may be endless.
    pub fn iter<T: Data>(
        &self,
        name: &str,
        tuples: impl IntoIterator<Item = T> + Send + 'static,
    ) -> Stream<T> {
        let mut tuples = Some(tuples);
        self.spout_with(name, move |_| {
            let tuples = tuples
                .take()
                .context("one iterator cannot feed several executors: use `parallel_iter`")?;
            Ok(Iter::<_, false>(tuples.into_iter()))
        })
    }

    /// Adds a spout with an executor for each thread. `share` gives each one its part of the
    /// tuples, by [`Context::index`] and [`Context::parallelism`].
    pub fn parallel_iter<I>(
        &self,
        name: &str,
        mut share: impl FnMut(&Context) -> I + Send + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Data, IntoIter: 'static>,
    {
        self.spout_with(name, move |context| Ok(Iter::<_, true>(share(context).into_iter())))
    }

    /// Adds a spout whose [`next`](Spout::next) is a closure. It has one executor by default.
    pub fn spout_fn<T: Tuple + ?Sized>(
        &self,
        name: &str,
        next: impl FnMut(&mut Output<T>) -> Result<Next> + Clone + Send + 'static,
    ) -> Stream<T> {
        self.spout_with(name, move |_| Ok(Closure { next: next.clone(), tuple: PhantomData }))
    }
}

struct Iter<I, const PARALLEL: bool>(I);

impl<I: Iterator<Item: Data> + 'static, const PARALLEL: bool> Spout for Iter<I, PARALLEL> {
    type Outputs = Output<I::Item>;

    const PARALLEL: bool = PARALLEL;

    #[inline(always)]
    fn next(&mut self, out: &mut Self::Outputs) -> Result<Next> {
        let Some(tuple) = self.0.next() else { return Ok(Next::Done) };
        out.emit_owned(tuple);
        Ok(Next::More)
    }
}

struct Closure<T: ?Sized, F> {
    next: F,
    tuple: PhantomData<fn(&T)>,
}

impl<T: Tuple + ?Sized, F: FnMut(&mut Output<T>) -> Result<Next> + 'static> Spout
    for Closure<T, F>
{
    type Outputs = Output<T>;

    #[inline(always)]
    fn next(&mut self, out: &mut Output<T>) -> Result<Next> {
        (self.next)(out)
    }
}
