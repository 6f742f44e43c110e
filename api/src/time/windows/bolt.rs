//! Windows in event time as an operator.

use std::marker::PhantomData;
use std::time::Duration;

use koel_engine::{Aggregate, Data, Output, Partial, Timed, Timestamp};

use super::presum::PaneTotal;
use super::{Addend, Closed, Shape, Sum, Window, Windowed};
use crate::time::operator::{Operator, Takes};

/// Windows of the shape `W`, which `A` sums up tuples of `T` in. In a join, `B` sums up the other side.
#[derive(Clone)]
pub(super) struct Windower<K, W, T, A, B = ()> {
    pub shape: W,
    pub left: A,
    pub right: B,
    pub types: PhantomData<fn(K, T)>,
}

impl<K, W: Shape, T, A: Aggregate<T>, B> Windower<K, W, T, A, B> {
    #[inline(always)]
    fn add(
        &self,
        state: &mut W::State<A::Total>,
        [time, watermark]: [Timestamp; 2],
        addend: impl Addend<A::Total>,
    ) -> Timestamp {
        let merge = |total: &mut _, later: &_| self.left.merge(total, later);
        let due = self.shape.add(state, time.as_micros(), watermark.as_micros(), addend, &merge);
        Timestamp::from_micros(due)
    }
}

impl<K: Data, W: Shape, T: Data, A: Aggregate<T>, B: Clone + Send + 'static> Operator
    for Windower<K, W, T, A, B>
{
    type Key = K;
    type State = W::State<A::Total>;
    type Out = Windowed<K, A::Total>;

    fn wake(
        &self,
        key: K,
        state: &mut Self::State,
        watermark: Timestamp,
        out: &mut Output<Self::Out>,
    ) -> Option<Timestamp> {
        let merge = |total: &mut _, later: &_| self.left.merge(total, later);
        let (closed, next) = self.shape.wake(state, watermark.as_micros(), &merge);
        if let Some(Closed { span, total, is_correction }) = closed {
            let [start, end] = [span.start, span.end].map(Timestamp::from_micros);
            let window = Window { start, end };
            out.emit_owned(Windowed { window, key, value: total, is_correction });
        }
        next.map(Timestamp::from_micros)
    }

    #[inline(always)]
    fn is_late(&self, time: Timestamp, watermark: Timestamp) -> bool {
        time < watermark && self.shape.closes(time.as_micros()) <= watermark.as_micros()
    }

    fn terms(&self) -> String {
        let show = |micros| format!("{} s", micros as f64 / 1e6);
        format!("{}, corrected for {}", self.shape.terms(show), show(self.shape.keep()))
    }

    fn grace(&self) -> Duration {
        Duration::from_micros(self.shape.keep() as u64)
    }
}

impl<K: Data, W: Shape, T: Data + Timed, A: Aggregate<T>, B: Clone + Send + 'static> Takes<T, 0>
    for Windower<K, W, T, A, B>
{
    #[inline(always)]
    fn time(&self, tuple: &T) -> Timestamp {
        tuple.time()
    }

    #[inline(always)]
    fn take(
        &self,
        tuple: &T,
        state: &mut Self::State,
        watermark: Timestamp,
        _: &mut Output<Self::Out>,
    ) -> Timestamp {
        self.add(state, [tuple.time(), watermark], Sum(&self.left, tuple))
    }
}

impl<K: Data, W: Shape, T: Data, A: Aggregate<T>, R: Timed, B: Aggregate<R, Total = A::Total>>
    Takes<R, 1> for Windower<K, W, T, A, B>
{
    fn time(&self, tuple: &R) -> Timestamp {
        tuple.time()
    }

    fn take(
        &self,
        tuple: &R,
        state: &mut Self::State,
        watermark: Timestamp,
        _: &mut Output<Self::Out>,
    ) -> Timestamp {
        self.add(state, [tuple.time(), watermark], Sum(&self.right, tuple))
    }
}

/// A total that a sender has made.
struct Merged<'a, T, A: Aggregate<T>>(&'a A, &'a A::Total, PhantomData<T>);

impl<T, A: Aggregate<T>> Addend<A::Total> for Merged<'_, T, A> {
    fn alone(self) -> A::Total {
        self.1.clone()
    }

    fn add_to(self, total: &mut A::Total) {
        self.0.merge(total, self.1);
    }
}

impl<K: Data, W: Shape, T: Data, A: Aggregate<T>> Takes<Partial<PaneTotal<A::Total>>, 2>
    for Windower<K, W, T, A>
{
    fn time(&self, partial: &Partial<PaneTotal<A::Total>>) -> Timestamp {
        Timestamp::from_micros(partial.total.pane.0)
    }

    fn weight(&self, partial: &Partial<PaneTotal<A::Total>>) -> u64 {
        partial.total.tuples
    }

    #[inline(always)]
    fn take(
        &self,
        partial: &Partial<PaneTotal<A::Total>>,
        state: &mut Self::State,
        watermark: Timestamp,
        _: &mut Output<Self::Out>,
    ) -> Timestamp {
        let time = Timestamp::from_micros(partial.total.pane.0);
        self.add(state, [time, watermark], Merged(&self.left, &partial.total.total, PhantomData))
    }
}
