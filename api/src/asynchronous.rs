//! Spouts and bolts that await. Their futures run on the executor's thread, inside tokio.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{self, Poll, Waker};

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesOrdered, FuturesUnordered, Stream as AsyncStream, StreamExt};
use koel_engine::{
    Anchor, Bolt, Context, Data, ErrorPolicy, Feed, Mark, Next, Output, Spout, Tuple, anchored,
    caught,
};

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
    /// most `limit` calls under way. An error or a panic follows the bolt's error policy.
    pub fn map_async<U: Data, R: Future<Output = Result<U>> + 'static>(
        &self,
        name: &str,
        limit: usize,
        call: impl FnMut(T::Owned) -> R + Clone + Send + 'static,
    ) -> Stream<U> {
        self.async_bolt::<U, R, FuturesOrdered<_>>(name, limit, call)
    }

    /// Like [`map_async`](Self::map_async), but a slow call does not hold back later results.
    pub fn map_async_unordered<U: Data, R: Future<Output = Result<U>> + 'static>(
        &self,
        name: &str,
        limit: usize,
        call: impl FnMut(T::Owned) -> R + Clone + Send + 'static,
    ) -> Stream<U> {
        self.async_bolt::<U, R, FuturesUnordered<_>>(name, limit, call)
    }

    fn async_bolt<U: Data, R: Future<Output = Result<U>> + 'static, Q: Calls<U>>(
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
            let (call, policy) = (Rc::new(RefCell::new(call.clone())), context.error_policy());
            let start = move |tuple, anchor| -> Call<U> {
                Box::pin(persist::<T, _, _>(call.clone(), policy.clone(), tuple, anchor))
            };
            let (calls, waiting, waker) = (Q::default(), VecDeque::new(), context.waker());
            Ok(AsyncBolt::<T, U, Q> {
                start: Box::new(start),
                calls,
                under_way: 0,
                limit,
                waiting,
                waker,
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

/// The result for one tuple, unless the error policy has dealt with it, and the tuple's anchor.
type Answer<U> = Result<(Option<U>, Anchor)>;
type Call<U> = LocalBoxFuture<'static, Answer<U>>;

/// Makes the call for one tuple, as often as the error policy says.
async fn persist<T: Tuple + ?Sized, U, R: Future<Output = Result<U>>>(
    call: Rc<RefCell<impl FnMut(T::Owned) -> R>>,
    policy: ErrorPolicy,
    tuple: T::Owned,
    anchor: Anchor,
) -> Answer<U> {
    let mut attempts = 0;
    loop {
        let mut attempt = pin!(async {
            let future = call.borrow_mut()(tuple.clone());
            future.await
        });
        let guarded = poll_fn(|task| {
            caught(|| Ok(attempt.as_mut().poll(task)))
                .unwrap_or_else(|panic| Poll::Ready(Err(panic)))
        });
        let error = match guarded.await {
            Ok(result) => return Ok((Some(result), anchor)),
            Err(error) => error,
        };
        attempts += 1;
        match anchored([&anchor], || policy.handle::<T>(tuple.borrow(), error, attempts))? {
            Some(wait) => tokio::time::sleep(wait).await,
            None => return Ok((None, anchor)),
        }
    }
}

/// A set of calls under way, which yields their answers.
trait Calls<U>: Default + Extend<Call<U>> + AsyncStream<Item = Answer<U>> + Unpin + 'static {}

impl<U, Q> Calls<U> for Q where
    Q: Default + Extend<Call<U>> + AsyncStream<Item = Answer<U>> + Unpin + 'static
{
}

struct AsyncBolt<T: Tuple + ?Sized, U, Q> {
    start: Box<dyn Fn(T::Owned, Anchor) -> Call<U>>,
    calls: Q,
    under_way: usize,
    limit: usize,
    /// What a fused step emitted in one call, beyond the limit or behind a mark.
    waiting: VecDeque<Waiting<T::Owned>>,
    waker: Waker,
}

enum Waiting<T> {
    Tuple(T, Anchor),
    /// News of a partition, which must stay between the same two tuples.
    Mark(Mark),
}

impl<T: Tuple + ?Sized, U: Data, Q: Calls<U>> Bolt for AsyncBolt<T, U, Q> {
    type Input = T;
    type Outputs = Output<U>;

    const FEED: Feed = Feed::Owned;

    fn execute(&mut self, tuple: &T, out: &mut Output<U>) -> Result<()> {
        self.execute_owned(tuple.to_owned(), out)
    }

    fn execute_owned(&mut self, tuple: T::Owned, out: &mut Output<U>) -> Result<()> {
        self.waiting.push_back(Waiting::Tuple(tuple, Anchor::current()));
        self.poll(out).map(|_| ())
    }

    fn mark(&mut self, mark: Mark, _: &mut Output<U>) -> Result<Option<Mark>> {
        if let Mark::Watermark(_) = mark {
            return Ok(Some(mark));
        }
        self.waiting.push_back(Waiting::Mark(mark));
        Ok(None)
    }

    /// Results are emitted even under back-pressure, so that no call's own timeout runs out while
    /// it is not being polled. The limit bounds how many that can be.
    fn poll(&mut self, out: &mut Output<U>) -> Result<Poll<()>> {
        loop {
            while let Some(next) = self.waiting.pop_front_if(|next| match next {
                Waiting::Tuple(..) => self.under_way < self.limit,
                Waiting::Mark(_) => self.under_way == 0,
            }) {
                match next {
                    Waiting::Tuple(tuple, anchor) => {
                        self.calls.extend([(self.start)(tuple, anchor)]);
                        self.under_way += 1;
                    }
                    Waiting::Mark(mark) => out.mark(mark),
                }
            }
            match self.calls.poll_next_unpin(&mut task::Context::from_waker(&self.waker)) {
                Poll::Ready(Some(answer)) => {
                    self.under_way -= 1;
                    let (result, anchor) = answer?;
                    anchored([&anchor], || result.into_iter().for_each(|it| out.emit_owned(it)));
                    anchor.ack();
                }
                Poll::Ready(None) => return Ok(Poll::Ready(())),
                Poll::Pending => {
                    if self.under_way == self.limit || !self.waiting.is_empty() {
                        out.hold_input();
                    }
                    return Ok(Poll::Pending);
                }
            }
        }
    }
}
