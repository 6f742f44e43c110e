//! Windows: what they emit, and the ways to sum them up.

mod bolt;
mod counts;
mod grid;
mod join;
mod kinds;
mod panes;
mod presum;
mod sessions;
mod top;

use std::ops::Range;
use std::time::Duration;

pub use kinds::{Count, Sessions, Sliding, TimeWindow, Tumbling, WindowKind};
use koel_engine::{Aggregate, Data, KeyFn, Timed, Timestamp, Tuple};
use serde::{Deserialize, Serialize};

use super::operator::INSTANT;
use crate::aggregates::Reduce;
use crate::keyed::Keyed;
use crate::stream::Stream;

/// A stretch of event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Its first instant.
    pub start: Timestamp,
    /// The first instant after it.
    pub end: Timestamp,
}

/// The result of one key's window. Its event time is the window's last instant, so it can go into
/// further windows and joins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Windowed<K, A> {
    /// The window.
    pub window: Window,
    /// The key.
    pub key: K,
    /// The total.
    pub value: A,
    /// Whether a late tuple has made it. It replaces the key's results for this window, or for the
    /// sessions that it covers.
    pub is_correction: bool,
}

impl<K, A> Timed for Windowed<K, A> {
    #[inline]
    fn time(&self) -> Timestamp {
        self.window.end - INSTANT
    }
}

/// A keyed stream that is divided into windows of the kind `W`.
#[must_use = "windows do nothing until they are summed up"]
pub struct Windows<T: ?Sized, X, W> {
    keyed: Keyed<T, X>,
    kind: W,
    corrected_for: Duration,
    is_combined: bool,
}

impl<T: Tuple + ?Sized, X: KeyFn<T>> Keyed<T, X> {
    /// Divides each key's tuples into windows. One in event time closes when the watermark gets to its
    /// end, or when the run finishes. A window with no tuple has no result.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use koel::{At, Timestamp, Tumbling};
    /// # let topology = koel::Topology::new();
    /// # let clicks = topology.iter("clicks", [At { time: Timestamp::now(), value: 'a' }]);
    /// let per_minute = clicks
    ///     .event_time("clock", Duration::from_secs(5))
    ///     .group_by(|click| &click.value)
    ///     .window(Tumbling::of(Duration::from_secs(60)))
    ///     .count("per-minute");
    /// ```
    pub fn window<W: WindowKind<T>>(&self, kind: W) -> Windows<T, X, W> {
        let keyed = Self::new(&self.ungrouped, self.key.clone());
        Windows { keyed, kind, corrected_for: Duration::ZERO, is_combined: true }
    }
}

impl<T: ?Sized, X, W: TimeWindow> Windows<T, X, W> {
    /// Keeps each window for this long in event time after it has closed. A tuple that comes for it
    /// meanwhile is counted as late, and has its result emitted again as a correction.
    pub fn correct_for(self, time: Duration) -> Self {
        Self { corrected_for: time, ..self }
    }

    /// Adds each tuple to its total in order of arrival, with none summed up on their senders. Sums of
    /// floats from one partition are then the same to the last bit in every run.
    pub fn uncombined(self) -> Self {
        Self { is_combined: false, ..self }
    }
}

/// Windows keep totals and not tuples, so the operations must be associative. In event time they must
/// not depend on the order of the tuples either.
impl<T: Tuple + ?Sized, X: KeyFn<T>, W: WindowKind<T>> Windows<T, X, W> {
    /// The number of tuples in each window.
    pub fn count(&self, name: &str) -> Stream<W::Result<X::Key, u64>> {
        self.aggregate(name, |_| 1, |count, more| *count += more)
    }

    /// The result for each window of folding its other tuples into one with `fold`.
    pub fn reduce(
        &self,
        name: &str,
        fold: impl Fn(&mut T, &T) + Clone + Send + 'static,
    ) -> Stream<W::Result<X::Key, T>>
    where
        T: Data,
    {
        W::attach(self, name, Reduce(fold), false)
    }

    /// The total of each window. `first` gives the total of one tuple, and `merge` adds one total to another.
    pub fn aggregate<A: Data>(
        &self,
        name: &str,
        first: impl Fn(&T) -> A + Clone + Send + 'static,
        merge: impl Fn(&mut A, &A) + Clone + Send + 'static,
    ) -> Stream<W::Result<X::Key, A>> {
        W::attach(self, name, (first, merge), false)
    }

    /// The tuples of each window, in no set order, for what cannot be summed up bit by bit.
    pub fn collect(&self, name: &str) -> Stream<W::Result<X::Key, Vec<T::Owned>>> {
        W::attach(self, name, Collect, true)
    }
}

#[derive(Clone)]
struct Collect;

impl<T: Tuple + ?Sized> Aggregate<T> for Collect {
    type Total = Vec<T::Owned>;

    fn first(&self, tuple: &T) -> Self::Total {
        vec![tuple.to_owned()]
    }

    fn add(&self, tuples: &mut Self::Total, tuple: &T) {
        tuples.push(tuple.to_owned());
    }

    fn merge(&self, tuples: &mut Self::Total, later: &Self::Total) {
        tuples.extend_from_slice(later);
    }
}

/// How one key's windows are kept. Times are in microseconds.
trait Shape: Copy + Send + 'static {
    type State<A: Data>: Data + Default;

    /// The watermark from which a tuple of this `time` is late.
    fn closes(&self, time: i64) -> i64;

    /// For how long after that it can still correct results.
    fn keep(&self) -> i64;

    /// Its measures, each as `show` spells it. Checkpoints keep this text.
    fn terms(&self, show: fn(i64) -> String) -> String;

    /// Adds what is not too late, and returns a watermark by which to `wake`.
    fn add<A: Data>(
        &self,
        state: &mut Self::State<A>,
        time: i64,
        watermark: i64,
        addend: impl Addend<A>,
        merge: &impl Merge<A>,
    ) -> i64;

    /// The first result that is due, and the watermark at which to be called again unless it is empty.
    fn wake<A: Data>(
        &self,
        state: &mut Self::State<A>,
        watermark: i64,
        merge: &impl Merge<A>,
    ) -> (Option<Closed<A>>, Option<i64>);
}

struct Closed<A> {
    span: Range<i64>,
    total: A,
    is_correction: bool,
}

/// Adds a later total to an earlier one.
trait Merge<A>: Fn(&mut A, &A) {}

impl<A, F: Fn(&mut A, &A)> Merge<A> for F {}

/// Something to add to a total.
trait Addend<A> {
    fn alone(self) -> A;

    fn add_to(self, total: &mut A);
}

/// A tuple, with the aggregate that sums it up.
struct Sum<'a, A, T: ?Sized>(&'a A, &'a T);

impl<T: ?Sized, A: Aggregate<T>> Addend<A::Total> for Sum<'_, A, T> {
    #[inline(always)]
    fn alone(self) -> A::Total {
        self.0.first(self.1)
    }

    #[inline(always)]
    fn add_to(self, total: &mut A::Total) {
        self.0.add(total, self.1);
    }
}
