//! Puts each key's tuples in order of time, and leaves out repeats.

use std::marker::PhantomData;
use std::time::Duration;

use koel_engine::{Data, KeyFn, Output, Timed, Timestamp, Tuple, Value};
use serde::{Deserialize, Serialize};

use super::operator::{Attached, INSTANT, Operator, Takes};
use super::sorted::Timeline;
use crate::keyed::Keyed;
use crate::stream::Stream;

impl<T: Tuple + ?Sized, X: KeyFn<T>> Keyed<T, X> {
    /// Passes on the first tuple to arrive with each key. It remembers keys for ever, or for their
    /// [`time_to_live`](Stream::time_to_live).
    pub fn distinct(&self, name: &str) -> Stream<T> {
        self.bolt(name, |tuple, seen: &mut Value<()>, out| {
            if seen.set(()).is_none() {
                out.emit(tuple);
            }
        })
    }
}

/// These hold a tuple until the watermark has passed it, so the order of arrival does not matter.
impl<T: Data + Timed, X: KeyFn<T>> Keyed<T, X> {
    /// Passes on each key's tuples in order of time. Those of one time stay in order of arrival.
    pub fn in_time_order(&self, name: &str) -> Stream<T> {
        self.distinct_within(name, Duration::ZERO)
    }

    /// Passes on each key's earliest tuple, and then none until `span` after that one's time.
    pub fn distinct_within(&self, name: &str, span: Duration) -> Stream<T> {
        Attached::<_, _, _, ()>::new(self, name, InOrder { span, types: PhantomData }).results()
    }
}

#[derive(Clone)]
struct InOrder<K, T> {
    span: Duration,
    types: PhantomData<fn(K, T)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Queue<T> {
    waiting: Timeline<T>,
    /// A tuple from before this is a repeat.
    quiet_until: Timestamp,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { waiting: Timeline::default(), quiet_until: Timestamp::MIN }
    }
}

impl<K: Data, T: Data> Operator for InOrder<K, T> {
    type Key = K;
    type State = Queue<T>;
    type Out = T;

    fn wake(
        &self,
        _: K,
        queue: &mut Queue<T>,
        watermark: Timestamp,
        out: &mut Output<T>,
    ) -> Option<Timestamp> {
        if let Some((time, tuple)) = queue.waiting.pop_before(watermark)
            && time >= queue.quiet_until
        {
            queue.quiet_until = time + self.span;
            out.emit_owned(tuple);
        }
        let next = queue.waiting.earliest().map(|time| time + INSTANT);
        next.or((queue.quiet_until > watermark).then_some(queue.quiet_until))
    }
}

impl<K: Data, T: Data + Timed> Takes<T, 0> for InOrder<K, T> {
    fn time(&self, tuple: &T) -> Timestamp {
        tuple.time()
    }

    fn take(&self, tuple: &T, queue: &mut Queue<T>, _: Timestamp, _: &mut Output<T>) -> Timestamp {
        if tuple.time() >= queue.quiet_until {
            queue.waiting.add(tuple.time(), tuple.clone());
        }
        tuple.time() + INSTANT
    }
}
