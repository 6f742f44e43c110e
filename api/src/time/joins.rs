//! Interval joins, and the join against the latest value.

use std::marker::PhantomData;
use std::time::Duration;

use koel_engine::{Data, KeyFn, Output, Timed, Timestamp};
use serde::{Deserialize, Serialize};

use super::operator::{Attached, INSTANT, Operator, Takes};
use super::sorted::{Sorted, Timeline};
use crate::keyed::Keyed;
use crate::stream::Stream;

/// Two tuples with the same key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Joined<L, R> {
    /// The later of their times. With no match in an interval, the end of that interval.
    pub time: Timestamp,
    /// The tuple of the stream that the join was called on.
    pub left: L,
    /// The tuple of the other stream.
    pub right: R,
}

impl<L, R> Timed for Joined<L, R> {
    fn time(&self) -> Timestamp {
        self.time
    }
}

impl<L: Data + Timed, X: KeyFn<L>> Keyed<L, X> {
    /// Pairs each tuple with every one of `right` that is from no more than `before` earlier and
    /// `after` later. A pair is emitted as soon as both have come.
    pub fn interval_join<R: Data + Timed, Y: KeyFn<R, Key = X::Key>>(
        &self,
        name: &str,
        right: &Keyed<R, Y>,
        before: Duration,
        after: Duration,
    ) -> Stream<Joined<L, R>> {
        let join = Interval { before, after, found: |it| it, missing: None, types: PhantomData };
        Attached::new(self, name, join).and(right).results()
    }

    /// Like [`interval_join`](Self::interval_join), and a tuple that has found no partner is emitted
    /// with `None` once its interval has passed.
    pub fn left_interval_join<R: Data + Timed, Y: KeyFn<R, Key = X::Key>>(
        &self,
        name: &str,
        right: &Keyed<R, Y>,
        before: Duration,
        after: Duration,
    ) -> Stream<Joined<L, Option<R>>> {
        let join = Interval { before, after, found: Some, missing: Some(None), types: PhantomData };
        Attached::new(self, name, join).and(right).results()
    }

    /// Pairs each tuple with the latest one of `values` that is not from after it, or with `None`,
    /// once the watermark has passed it. Each key's last value is kept for ever, or for its
    /// [`time_to_live`](Stream::time_to_live).
    pub fn latest_join<R: Data + Timed, Y: KeyFn<R, Key = X::Key>>(
        &self,
        name: &str,
        values: &Keyed<R, Y>,
    ) -> Stream<Joined<L, Option<R>>> {
        Attached::new(self, name, Latest(PhantomData)).and(values).results()
    }
}

/// `P` is what a result has on its right.
#[derive(Clone)]
struct Interval<K, L, R, P> {
    before: Duration,
    after: Duration,
    found: fn(R) -> P,
    missing: Option<P>,
    types: PhantomData<fn(K, L)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Sides<L, R> {
    /// Each with whether it has found a partner.
    left: Timeline<(L, bool)>,
    right: Timeline<R>,
}

impl<L, R> Default for Sides<L, R> {
    fn default() -> Self {
        Self { left: Timeline::default(), right: Timeline::default() }
    }
}

impl<K, L: Data + Timed, R: Data + Timed, P: Data> Interval<K, L, R, P> {
    fn emit(&self, left: &L, right: &R, out: &mut Output<Joined<L, P>>) {
        let time = left.time().max(right.time());
        out.emit_owned(Joined { time, left: left.clone(), right: (self.found)(right.clone()) });
    }
}

impl<K: Data, L: Data, R: Data, P: Data> Operator for Interval<K, L, R, P> {
    type Key = K;
    type State = Sides<L, R>;
    type Out = Joined<L, P>;

    fn wake(
        &self,
        _: K,
        Sides { left, right }: &mut Sides<L, R>,
        watermark: Timestamp,
        out: &mut Output<Self::Out>,
    ) -> Option<Timestamp> {
        // At the finish all intervals have passed, even those with no end.
        let passed = |span| if watermark == Timestamp::MAX { watermark } else { watermark - span };
        while right.pop_before(passed(self.before)).is_some() {}
        while let Some((time, (left, has_partner))) = left.pop_before(passed(self.after)) {
            if let Some(right) = self.missing.clone().filter(|_| !has_partner) {
                out.emit_owned(Joined { time: time + self.after, left, right });
                break;
            }
        }
        let ends = [(left.earliest(), self.after), (right.earliest(), self.before)];
        ends.into_iter().filter_map(|(time, span)| Some(time? + span + INSTANT)).min()
    }
}

impl<K: Data, L: Data + Timed, R: Data + Timed, P: Data> Takes<L, 0> for Interval<K, L, R, P> {
    fn time(&self, left: &L) -> Timestamp {
        left.time()
    }

    fn take(
        &self,
        left: &L,
        sides: &mut Sides<L, R>,
        _: Timestamp,
        out: &mut Output<Self::Out>,
    ) -> Timestamp {
        let (time, mut has_partner) = (left.time(), false);
        for right in sides.right.between(time - self.before, time + self.after) {
            self.emit(left, right, out);
            has_partner = true;
        }
        sides.left.add(time, (left.clone(), has_partner));
        time + self.after + INSTANT
    }
}

impl<K: Data, L: Data + Timed, R: Data + Timed, P: Data> Takes<R, 1> for Interval<K, L, R, P> {
    fn time(&self, right: &R) -> Timestamp {
        right.time()
    }

    fn take(
        &self,
        right: &R,
        sides: &mut Sides<L, R>,
        _: Timestamp,
        out: &mut Output<Self::Out>,
    ) -> Timestamp {
        let time = right.time();
        for (left, has_partner) in sides.left.between(time - self.after, time + self.before) {
            self.emit(left, right, out);
            *has_partner = true;
        }
        sides.right.add(time, right.clone());
        time + self.before + INSTANT
    }
}

#[derive(Clone)]
struct Latest<K, L, R>(PhantomData<fn(K, L, R)>);

#[derive(Clone, Serialize, Deserialize)]
struct History<L, R> {
    waiting: Timeline<L>,
    /// The value that the watermark has passed last, and those that it has yet to.
    current: Option<R>,
    coming: Sorted<Timestamp, R>,
}

impl<L, R> Default for History<L, R> {
    fn default() -> Self {
        Self { waiting: Timeline::default(), current: None, coming: Sorted::default() }
    }
}

impl<K: Data, L: Data, R: Data> Operator for Latest<K, L, R> {
    type Key = K;
    type State = History<L, R>;
    type Out = Joined<L, Option<R>>;

    fn wake(
        &self,
        _: K,
        History { waiting, current, coming }: &mut History<L, R>,
        watermark: Timestamp,
        out: &mut Output<Self::Out>,
    ) -> Option<Timestamp> {
        let next = waiting.pop_before(watermark);
        let until = next.as_ref().map_or(watermark, |&(time, _)| time + INSTANT);
        while let Some((_, value)) =
            coming.pop_if(|time, _| time < until || until == Timestamp::MAX)
        {
            *current = Some(value);
        }
        if let Some((time, left)) = next {
            out.emit_owned(Joined { time, left, right: current.clone() });
        }
        let times = waiting.earliest().into_iter().chain(coming.first().map(|(time, _)| time));
        times.min().map(|time| time + INSTANT)
    }

    fn keeps(&self, history: &History<L, R>) -> bool {
        history.current.is_some()
    }
}

impl<K: Data, L: Data + Timed, R: Data> Takes<L, 0> for Latest<K, L, R> {
    fn time(&self, left: &L) -> Timestamp {
        left.time()
    }

    fn take(
        &self,
        left: &L,
        history: &mut History<L, R>,
        _: Timestamp,
        _: &mut Output<Self::Out>,
    ) -> Timestamp {
        history.waiting.add(left.time(), left.clone());
        left.time() + INSTANT
    }
}

impl<K: Data, L: Data, R: Data + Timed> Takes<R, 1> for Latest<K, L, R> {
    fn time(&self, value: &R) -> Timestamp {
        value.time()
    }

    fn take(
        &self,
        value: &R,
        history: &mut History<L, R>,
        _: Timestamp,
        _: &mut Output<Self::Out>,
    ) -> Timestamp {
        history.coming.insert(value.time(), value.clone());
        value.time() + INSTANT
    }
}
