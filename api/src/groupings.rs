//! The groupings: how a stream is divided among the executors of the next bolt.

use koel_engine::{BorrowedKey, ComputedKey, Data, Grouping, Key, Tuple};

use crate::keyed::Keyed;
use crate::stream::{Source, Stream};

/// After a grouping, a bolt has one executor for each thread unless told otherwise. Tuples from
/// one executor reach another in the order they were emitted.
impl<T: Tuple + ?Sized> Stream<T> {
    /// Sends tuples with the same key, a part of the tuple, to the same executor.
    pub fn group_by<K: Key + ?Sized, F>(&self, key: F) -> Keyed<T, BorrowedKey<F>>
    where
        F: Fn(&T) -> &K + Clone + Send + Sync + 'static,
    {
        Keyed::new(self, BorrowedKey(key))
    }

    /// Like [`group_by`](Self::group_by), with a key that is computed from the tuple alone.
    pub fn group_by_value<K: Key + Data, F>(&self, key: F) -> Keyed<T, ComputedKey<F>>
    where
        F: Fn(&T) -> K + Clone + Send + Sync + 'static,
    {
        Keyed::new(self, ComputedKey(key))
    }

    /// Splits each key's tuples between two executors, to spread a hot key. The next bolt cannot
    /// have keyed state.
    pub fn partial_key<K: Key + ?Sized>(
        &self,
        key: impl Fn(&T) -> &K + Clone + Send + Sync + 'static,
    ) -> Self {
        self.regroup(&Grouping::partial_key(BorrowedKey(key)))
    }

    /// Sends each tuple to one executor. The faster an executor is, the more it gets.
    pub fn shuffle(&self) -> Self {
        self.regroup(&Grouping::shuffle())
    }

    /// Like [`shuffle`](Self::shuffle), but keeps tuples on the sender's own thread for as long as
    /// an executor there keeps up.
    pub fn local_or_shuffle(&self) -> Self {
        self.regroup(&Grouping::local_or_shuffle())
    }

    /// Sends each tuple to every executor.
    pub fn all(&self) -> Self {
        self.regroup(&Grouping::all())
    }

    /// Sends every tuple to the first executor, which by default is the only one.
    pub fn global(&self) -> Self {
        self.regroup(&Grouping::global())
    }

    /// Sends each tuple to the executors that `choose` lists, given the tuple and their number.
    /// An index out of range ends the run with an error.
    pub fn custom<I: IntoIterator<Item = usize>>(
        &self,
        choose: impl FnMut(&T, usize) -> I + Clone + Send + Sync + 'static,
    ) -> Self {
        self.regroup(&Grouping::custom(choose))
    }

    pub(crate) fn regroup(&self, grouping: &Grouping<T>) -> Self {
        self.of(self
            .sources
            .iter()
            .map(|source| Source { port: source.port, grouping: grouping.clone() }))
    }
}
