//! Spouts and bolts that await. Their futures run on the executor's thread, inside tokio.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{self, Poll, Waker};

use anyhow::Result;
use futures_util::stream::{FuturesOrdered, FuturesUnordered, Stream as AsyncStream, StreamExt};
use koel_engine::{Bolt, Context, Data, Feed, Next, Output, Spout, Tuple};

use crate::stream::Stream;
use crate::topology::Topology;

impl Topology {
    /// Adds a spout that emits the items of an async stream, which `open` makes for each executor.
    /// It has one executor by default.
    ///
    /// The stream is polled only while the bolts downstream keep up. To have up to `n` requests
    /// under way, return a stream of futures with `.buffered(n)`.
    pub fn async_spout<T: Data, S: AsyncStream<Item = Result<T>> + 'static>(
        &self,
        name: &str,
        mut open: impl FnMut(&Context) -> S + Send + 'static,
    ) -> Stream<T> {
        self.spout_with(name, move |context| {
            Ok(AsyncSpout { items: Box::pin(open(context)), waker: context.waker() })
        })
    }
}

impl<T: Tuple + ?Sized> Stream<T> {
    /// Emits what `call` resolves to for each tuple, in the tuples' order. Each executor has at
    /// most `limit` calls under way. An error ends the run.
    pub fn map_async<U: Data, R: Future<Output = Result<U>> + 'static>(
        &self,
        name: &str,
        limit: usize,
        call: impl FnMut(T::Owned) -> R + Clone + Send + 'static,
    ) -> Stream<U> {
        self.async_bolt::<U, R, FuturesOrdered<R>>(name, limit, call)
    }

    /// Like [`map_async`](Self::map_async), but a slow call does not hold back later results.
    pub fn map_async_unordered<U: Data, R: Future<Output = Result<U>> + 'static>(
        &self,
        name: &str,
        limit: usize,
        call: impl FnMut(T::Owned) -> R + Clone + Send + 'static,
    ) -> Stream<U> {
        self.async_bolt::<U, R, FuturesUnordered<R>>(name, limit, call)
    }

    fn async_bolt<U: Data, R: 'static, Q: Calls<R, U>>(
        &self,
        name: &str,
        limit: usize,
        call: impl FnMut(T::Owned) -> R + Clone + Send + 'static,
    ) -> Stream<U> {
        if limit == 0 {
            self.graph.refuse(format!(
                "`{name}` has a limit of 0 calls at once, but it must be at least 1"
            ));
        }
        self.apply_with(name, move |context| {
            let (calls, waiting, waker) = (Q::default(), VecDeque::new(), context.waker());
            Ok(AsyncBolt::<T, U, _, Q> {
                call: call.clone(),
                calls,
                under_way: 0,
                limit,
                waiting,
                waker,
                result: PhantomData,
            })
        })
    }
}

struct AsyncSpout<S> {
    items: Pin<Box<S>>,
    waker: Waker,
}

impl<T: Data, S: AsyncStream<Item = Result<T>> + 'static> Spout for AsyncSpout<S> {
    type Outputs = Output<T>;

    fn next(&mut self, out: &mut Output<T>) -> Result<Next> {
        Ok(match self.items.poll_next_unpin(&mut task::Context::from_waker(&self.waker)) {
            Poll::Ready(Some(tuple)) => {
                out.emit_owned(tuple?);
                Next::More
            }
            Poll::Ready(None) => Next::Done,
            Poll::Pending => Next::Idle,
        })
    }
}

/// A set of futures `R` under way, which yields their results.
trait Calls<R, U>: Default + Extend<R> + AsyncStream<Item = Result<U>> + Unpin + 'static {}

impl<R, U, Q: Default + Extend<R> + AsyncStream<Item = Result<U>> + Unpin + 'static> Calls<R, U>
    for Q
{
}

struct AsyncBolt<T: Tuple + ?Sized, U, F, Q> {
    call: F,
    calls: Q,
    under_way: usize,
    limit: usize,
    /// What a fused step emitted in one call, beyond the limit.
    waiting: VecDeque<T::Owned>,
    waker: Waker,
    result: PhantomData<U>,
}

impl<T, U, R, F, Q> Bolt for AsyncBolt<T, U, F, Q>
where
    T: Tuple + ?Sized,
    U: Data,
    F: FnMut(T::Owned) -> R + 'static,
    Q: Calls<R, U>,
{
    type Input = T;
    type Outputs = Output<U>;

    const FEED: Feed = Feed::Owned;

    fn execute(&mut self, tuple: &T, out: &mut Output<U>) -> Result<()> {
        self.execute_owned(tuple.to_owned(), out)
    }

    fn execute_owned(&mut self, tuple: T::Owned, out: &mut Output<U>) -> Result<()> {
        self.waiting.push_back(tuple);
        self.poll(out).map(|_| ())
    }

    /// Results are emitted even under back-pressure, so that no call's own timeout runs out while
    /// it is not being polled. The limit bounds how many that can be.
    fn poll(&mut self, out: &mut Output<U>) -> Result<Poll<()>> {
        loop {
            let starting = self.waiting.len().min(self.limit - self.under_way);
            self.calls.extend(self.waiting.drain(..starting).map(&mut self.call));
            self.under_way += starting;
            match self.calls.poll_next_unpin(&mut task::Context::from_waker(&self.waker)) {
                Poll::Ready(Some(result)) => {
                    self.under_way -= 1;
                    out.emit_owned(result?);
                }
                Poll::Ready(None) => return Ok(Poll::Ready(())),
                Poll::Pending => {
                    if self.under_way == self.limit {
                        out.hold_input();
                    }
                    return Ok(Poll::Pending);
                }
            }
        }
    }
}
