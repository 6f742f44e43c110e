//! Spouts made from closures, and from iterators that can be read only once.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use koel_engine::{Data, Ending, Next, Output, Spout, Tuple};
use parking_lot::Mutex;

use crate::stream::Stream;
use crate::topology::Topology;

/// These spouts cannot replay, so exactly-once checkpoints need [`Logged`](crate::Logged) instead.
impl Topology {
    /// Like [`iter`](Self::iter), for tuples that can be gone through only once, such as a channel's.
    pub fn iter_once<T: Data>(
        &self,
        name: &str,
        tuples: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
    ) -> Stream<T> {
        let home = Arc::new(Mutex::new(Some(tuples.into_iter())));
        self.spout_with(name, move |_| {
            let tuples =
                home.lock().take().context("one iterator cannot feed several executors")?;
            Ok(Once { tuples: Some(tuples), home: home.clone() })
        })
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

struct Once<I> {
    tuples: Option<I>,
    /// Where the iterator waits while the run restarts.
    home: Arc<Mutex<Option<I>>>,
}

impl<I: Iterator<Item: Data> + 'static> Spout for Once<I> {
    type Outputs = Output<I::Item>;

    #[inline(always)]
    fn next(&mut self, out: &mut Self::Outputs) -> Result<Next> {
        let Some(tuple) = self.tuples.as_mut().and_then(I::next) else { return Ok(Next::Done) };
        out.emit_owned(tuple);
        Ok(Next::More)
    }

    fn close(&mut self, _: Ending) -> Result<()> {
        *self.home.lock() = self.tuples.take();
        Ok(())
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
