//! Top-N: the best tuples of each key's window, and the best keys of each window.

use std::cmp::{Ordering, Reverse};

use koel_engine::{Aggregate, Data, KeyFn, Output};

use super::{Tumbling, WindowKind, Windowed, Windows};
use crate::stream::Stream;
use crate::time::operator::INSTANT;

/// Keeps the first `most` tuples in an order.
#[derive(Clone)]
struct Top<F> {
    most: usize,
    order: F,
}

impl<T: Data, F: Fn(&T, &T) -> Ordering + Clone + Send + 'static> Aggregate<T> for Top<F> {
    type Total = Vec<T>;

    fn first(&self, tuple: &T) -> Vec<T> {
        vec![tuple.clone()]
    }

    #[inline(always)]
    fn add(&self, best: &mut Vec<T>, tuple: &T) {
        let is_ahead = |other: &T| (self.order)(other, tuple).is_le();
        if best.len() < self.most || !best.last().is_some_and(is_ahead) {
            best.truncate(self.most - 1);
            best.insert(best.partition_point(is_ahead), tuple.clone());
        }
    }

    fn merge(&self, best: &mut Vec<T>, later: &Vec<T>) {
        later.iter().for_each(|tuple| self.add(best, tuple));
    }
}

impl<T: Data, X: KeyFn<T>, W: WindowKind<T>> Windows<T, X, W> {
    /// The `most` tuples of each window with the highest `rank`, best first. Among equals any may be
    /// chosen, so give a rank that tells tuples apart.
    pub fn top<R: Ord>(
        &self,
        name: &str,
        most: usize,
        rank: impl Fn(&T) -> R + Clone + Send + 'static,
    ) -> Stream<W::Result<X::Key, Vec<T>>> {
        self.best(name, most, move |one, other| rank(other).cmp(&rank(one)))
    }

    fn best(
        &self,
        name: &str,
        most: usize,
        order: impl Fn(&T, &T) -> Ordering + Clone + Send + 'static,
    ) -> Stream<W::Result<X::Key, Vec<T>>> {
        if most == 0 {
            self.keyed.ungrouped.graph.refuse(format!("`{name}` must keep at least the top 1"));
        }
        W::attach(self, name, Top { most, order }, false)
    }
}

impl<K: Data + Ord, A: Data> Stream<Windowed<K, A>> {
    /// For each window, the `most` keys whose values have the highest `rank`, best first, and among
    /// equals the lowest key first.
    pub fn top<R: Ord>(
        &self,
        name: &str,
        most: usize,
        rank: impl Fn(&A) -> R + Clone + Send + 'static,
    ) -> Stream<Windowed<(), Vec<(K, A)>>> {
        // A result's time is the last instant of its window, so that and the start tell windows apart.
        let by_start = self.group_by_value(|result| result.window.start.as_micros());
        let best = by_start.window(Tumbling::of(INSTANT)).best(name, most, move |one, other| {
            (Reverse(rank(&one.value)), &one.key).cmp(&(Reverse(rank(&other.value)), &other.key))
        });
        best.finished_by(name, |best, out: &mut Output<Windowed<(), Vec<(K, A)>>>| {
            let value = best.value.iter().map(|it| (it.key.clone(), it.value.clone())).collect();
            let window = best.value[0].window;
            out.emit_owned(Windowed { window, key: (), value, is_correction: false });
        })
    }
}
