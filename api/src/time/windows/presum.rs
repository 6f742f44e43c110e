//! Sums up the tuples of tumbling and sliding windows on their senders, by key and pane.

use std::time::{Duration, Instant};

use anyhow::Result;
use koel_engine::{
    Aggregate, Bolt, Combiner, Context, Data, Feed, KeyFn, Late, Mark, Output, Partial, TimeRole,
    Timed, Tuples, Watermark,
};
use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::panes::Fixed;

/// Totals must leave ahead of a watermark. So one that closes no window is passed on only this often.
const SPACING: Duration = Duration::from_millis(100);

/// The total of some of one key's tuples in one pane.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PaneTotal<A> {
    /// Its start and its end.
    pub pane: (i64, i64),
    pub tuples: u64,
    pub total: A,
}

#[derive(Clone)]
struct ByPane<A>(Grid, A);

impl<T: Timed, A: Aggregate<T>> Aggregate<T> for ByPane<A> {
    type Total = PaneTotal<A::Total>;

    #[inline(always)]
    fn first(&self, tuple: &T) -> Self::Total {
        let pane = self.0.pane(tuple.time().as_micros());
        PaneTotal { pane: (pane.start, pane.end), tuples: 1, total: self.1.first(tuple) }
    }

    #[inline(always)]
    fn add(&self, total: &mut Self::Total, tuple: &T) {
        self.1.add(&mut total.total, tuple);
        total.tuples += 1;
    }

    fn merge(&self, total: &mut Self::Total, later: &Self::Total) {
        self.1.merge(&mut total.total, &later.total);
        total.tuples += later.tuples;
    }

    #[inline(always)]
    fn belongs(&self, total: &Self::Total, tuple: &T) -> bool {
        (total.pane.0..total.pane.1).contains(&tuple.time().as_micros())
    }

    /// Near the pane's number, with no division.
    #[inline(always)]
    fn salt(&self, tuple: &T) -> u32 {
        ((tuple.time().as_micros() >> self.0.slide.ilog2()) as u32).wrapping_mul(0x9e37_79b9)
    }
}

/// A bolt that emits totals, and the tuples that must stay as they are.
pub(super) struct Presum<T: Data + Timed, X, A: Aggregate<T>> {
    combiner: Combiner<T, X, ByPane<A>>,
    shape: Fixed,
    /// Whether all tuples must stay as they are, because only the receiver knows which are late.
    is_off: bool,
    /// A tuple from before this is in a window that has closed.
    closed: i64,
    passed: (Watermark, Instant),
}

impl<T: Data + Timed, X: KeyFn<T>, A: Aggregate<T>> Presum<T, X, A> {
    pub fn new(key: X, aggregate: A, shape: Fixed, context: &mut Context) -> Self {
        let is_off = context.late_policy(0).0 == Late::Divert;
        Self {
            combiner: Combiner::new(key, ByPane(shape.grid, aggregate), false, context),
            shape,
            is_off,
            closed: i64::MIN,
            passed: (Watermark::START, Instant::now()),
        }
    }
}

impl<T: Data + Timed, X: KeyFn<T>, A: Aggregate<T>> Bolt for Presum<T, X, A> {
    type Input = T;
    type Outputs = (Output<Partial<PaneTotal<A::Total>>>, Output<T>);

    const FEED: Feed = Feed::Batches;
    const TIME: TimeRole = TimeRole::Needs;

    #[inline(always)]
    fn execute(&mut self, tuple: &T, (totals, tuples): &mut Self::Outputs) -> Result<()> {
        if tuple.time().as_micros() < self.closed || self.is_off {
            tuples.emit(tuple);
            return Ok(());
        }
        self.combiner.execute(tuple, totals)
    }

    fn execute_batch(&mut self, tuples: &mut Tuples<'_, T>, out: &mut Self::Outputs) -> Result<()> {
        let earliest = tuples.unread().iter().map(|tuple| tuple.time().as_micros()).min();
        if earliest < Some(self.closed) || self.is_off {
            return tuples.try_for_each(|tuple| self.execute(tuple, out));
        }
        self.combiner.execute_batch(tuples, &mut out.0)
    }

    fn mark(&mut self, mark: Mark, _: &mut Self::Outputs) -> Result<Option<Mark>> {
        let Mark::Watermark(new) = mark else { return Ok(None) };
        let (Fixed { grid, keep, .. }, (old, since)) = (self.shape, self.passed);
        let ends = |watermark: Watermark| {
            [0, keep].map(|keep| grid.first_end(watermark.time.as_micros().saturating_sub(keep)))
        };
        let is_news = ends(new) != ends(old) || Watermark { time: new.time, ..old } != new;
        if !(is_news || self.is_off || since.elapsed() >= SPACING) {
            return Ok(None);
        }
        (self.closed, self.passed) = (ends(new)[0] - grid.slide, (new, Instant::now()));
        Ok(Some(mark))
    }

    fn flush(&mut self, (totals, _): &mut Self::Outputs) -> Result<()> {
        self.combiner.flush(totals)
    }
}
