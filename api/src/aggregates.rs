//! `count`, `reduce` and `aggregate`: a combiner fused to each sender, and a keyed bolt that merges
//! what the combiners send.

use std::marker::PhantomData;

use anyhow::Result;
use koel_engine::{Aggregate, Combiner, Data, KeyFn, Output, Partial, PartialKey, Tuple, Value};

use crate::keyed::Keyed;
use crate::keyed_bolt::KeyedBolt;
use crate::stream::Stream;

/// A final aggregate emits `(key, total)` once for each key, when the run finishes. A running one
/// emits the changed totals whenever its input pauses, and ten times a second under load.
///
/// Tuples are summed up before they cross the edge, so the operations must be associative. For
/// one that is not, or for a result after every tuple, use [`bolt`](Self::bolt).
impl<T: Tuple + ?Sized, X: KeyFn<T>> Keyed<T, X> {
    /// The final number of tuples for each key.
    pub fn count(&self, name: &str) -> Stream<(X::Key, u64)> {
        self.aggregate(name, |_| 1, |count, more| *count += more)
    }

    /// The running number of tuples for each key.
    pub fn running_count(&self, name: &str) -> Stream<(X::Key, u64)> {
        self.running_aggregate(name, |_| 1, |count, more| *count += more)
    }

    /// The final result for each key of folding later tuples into the first with `fold`.
    pub fn reduce(
        &self,
        name: &str,
        fold: impl Fn(&mut T, &T) + Clone + Send + 'static,
    ) -> Stream<(X::Key, T)>
    where
        T: Data,
    {
        self.combine::<_, false>(name, Reduce(fold))
    }

    /// The running form of [`reduce`](Self::reduce).
    pub fn running_reduce(
        &self,
        name: &str,
        fold: impl Fn(&mut T, &T) + Clone + Send + 'static,
    ) -> Stream<(X::Key, T)>
    where
        T: Data,
    {
        self.combine::<_, true>(name, Reduce(fold))
    }

    /// The final total for each key. `first` gives the total of one tuple, and `merge` adds a
    /// later total to an earlier one.
    ///
    /// ```
    /// # let topology = koel::Topology::new();
    /// # let sales = topology.iter("sales", [("tea".to_owned(), 3)]);
    /// let revenue = sales.group_by(|(product, _)| product).aggregate("sum", |(_, price)| *price, |sum, more| *sum += more);
    /// ```
    pub fn aggregate<A: Data>(
        &self,
        name: &str,
        first: impl Fn(&T) -> A + Clone + Send + 'static,
        merge: impl Fn(&mut A, &A) + Clone + Send + 'static,
    ) -> Stream<(X::Key, A)> {
        self.combine::<_, false>(name, (first, merge))
    }

    /// The running form of [`aggregate`](Self::aggregate).
    pub fn running_aggregate<A: Data>(
        &self,
        name: &str,
        first: impl Fn(&T) -> A + Clone + Send + 'static,
        merge: impl Fn(&mut A, &A) + Clone + Send + 'static,
    ) -> Stream<(X::Key, A)> {
        self.combine::<_, true>(name, (first, merge))
    }

    fn combine<A: Aggregate<T>, const RUNNING: bool>(
        &self,
        name: &str,
        aggregate: A,
    ) -> Stream<(X::Key, A::Total)> {
        let (key, combined) = (self.key.clone(), aggregate.clone());
        let partials = self.ungrouped.with_helpers(name, move |context| {
            Combiner::new(key.clone(), combined.clone(), RUNNING, context)
        });
        let merge = move |_: &mut _| {
            Ok(Merge::<T, X::Key, A, RUNNING> { aggregate: aggregate.clone(), types: PhantomData })
        };
        Keyed::new(&partials, PartialKey::default()).apply_with(name, merge)
    }
}

struct Merge<T: ?Sized, K, A, const RUNNING: bool> {
    aggregate: A,
    types: PhantomData<fn(&T, K)>,
}

impl<T: Tuple + ?Sized, K: Data, A: Aggregate<T>, const RUNNING: bool> KeyedBolt
    for Merge<T, K, A, RUNNING>
{
    type Input = Partial<A::Total>;
    type Key = K;
    type State = Value<A::Total>;
    type Outputs = Output<(K, A::Total)>;

    #[inline(always)]
    fn execute(
        &mut self,
        partial: &Self::Input,
        state: &mut Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        match state.get_mut() {
            Some(total) => self.aggregate.merge(total, &partial.total),
            None => _ = state.set(partial.total.clone()),
        }
        if RUNNING && let Some(total) = state.get() {
            out.emit_owned((partial.key()?, total.clone()));
        }
        Ok(())
    }

    fn finish_key(
        &mut self,
        key: K,
        mut state: Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        if !RUNNING && let Some(total) = state.take() {
            out.emit_owned((key, total));
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Reduce<F>(pub F);

impl<T: Data, F: Fn(&mut T, &T) + Clone + Send + 'static> Aggregate<T> for Reduce<F> {
    type Total = T;

    fn first(&self, tuple: &T) -> T {
        tuple.clone()
    }

    fn add(&self, total: &mut T, tuple: &T) {
        (self.0)(total, tuple);
    }

    fn merge(&self, total: &mut T, later: &T) {
        (self.0)(total, later);
    }
}
