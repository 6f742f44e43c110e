//! Count windows: panes on a grid of tuples in place of time.

use std::marker::PhantomData;

use anyhow::Result;
use koel_engine::{Aggregate, KeyFn, Output, Tuple, Value};
use serde::{Deserialize, Serialize};

use super::panes::{Fixed, Panes};
use super::{Shape, Sum};
use crate::keyed_bolt::KeyedBolt;

pub(super) struct Counter<T: ?Sized, X, A> {
    pub shape: Fixed,
    pub key: X,
    pub aggregate: A,
    pub tuple: PhantomData<fn(&T)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Counted<A> {
    tuples: i64,
    panes: Panes<A>,
}

impl<T: Tuple + ?Sized, X: KeyFn<T>, A: Aggregate<T>> KeyedBolt for Counter<T, X, A> {
    type Input = T;
    type Key = X::Key;
    type State = Value<Counted<A::Total>>;
    type Outputs = Output<(X::Key, A::Total)>;

    fn execute(
        &mut self,
        tuple: &T,
        state: &mut Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        let merge = |total: &mut _, later: &_| self.aggregate.merge(total, later);
        let Counted { tuples, panes } =
            state.or_insert_with(|| Counted { tuples: 0, panes: Panes::default() });
        self.shape.add(panes, *tuples, *tuples, Sum(&self.aggregate, tuple), &merge);
        *tuples += 1;
        if *tuples % self.shape.grid.slide == 0 {
            let (closed, next) = self.shape.wake(panes, *tuples, &merge);
            if next.is_none() {
                state.take();
            }
            if let Some(closed) = closed {
                out.emit_owned((self.key.owned(tuple)?, closed.total));
            }
        }
        Ok(())
    }

    fn terms(&self) -> String {
        self.shape.terms(|tuples| tuples.to_string())
    }

    /// The tuples since the last window are in one more, which is short.
    fn finish_key(
        &mut self,
        key: X::Key,
        mut state: Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        let merge = |total: &mut _, later: &_| self.aggregate.merge(total, later);
        if let Some(mut last) = state.take().filter(|it| it.tuples % self.shape.grid.slide != 0)
            && let (Some(closed), _) = self.shape.wake(&mut last.panes, i64::MAX, &merge)
        {
            out.emit_owned((key, closed.total));
        }
        Ok(())
    }
}
