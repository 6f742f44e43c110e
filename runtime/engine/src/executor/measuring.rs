//! Keeps an executor's gauge current.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::source::Source;
use super::{Executor, Pause, Step, Turn};
use crate::batch::MAX_BATCH;
use crate::gauge::{Gauge, Wait};

/// The least time between two measurements of the state.
const MEASURE: Duration = Duration::from_millis(20);

pub(super) struct Meter {
    gauge: Arc<Gauge>,
    /// When to measure the state next.
    due: Option<Instant>,
}

impl Meter {
    pub fn new(gauge: Arc<Gauge>) -> Self {
        Self { gauge, due: None }
    }
}

impl Executor {
    /// Accounts for a turn that was `begun` then, and asks for the `next`.
    pub(super) fn measure(&mut self, begun: Instant, next: Turn) {
        let Some(Meter { gauge, due }) = &mut self.meter else { return };
        if due.is_none_or(|time| time <= begun) {
            let now = Instant::now();
            let state = self.steps.iter_mut().map(Step::measure).sum();
            let has_items = |step: &Step| step.with(|it| Ok(it.state().is_some())).unwrap_or(true);
            // A spout with no position would start over.
            let pinned = self
                .steps
                .iter()
                .any(|step| step.context.pinned.get() || step.largest_piece() > MAX_BATCH / 2)
                || (matches!(self.source, Source::Spout(_)) && !has_items(&self.steps[0]));
            // Executor state may depend on which keys come, and would not follow them.
            let head = Some(&self.steps[0]).filter(|_| !self.steps.iter().any(has_items));
            let heat = head.and_then(|head| {
                let groups = head.context.groups.clone();
                head.with(|it| {
                    Ok(it.keyed_state().map(|it| groups.map(|at| (at, it.heat()[at])).collect()))
                })?
            });
            gauge.edit(|it| {
                (it.state, it.pinned, it.heat) = (state, pinned, heat.unwrap_or_default())
            });
            // Large values take long to weigh, and that must stay a small part of the work.
            *due = Some(now + MEASURE.max(now.elapsed() * 200));
        }
        let wait = match next {
            _ if self.pace.is_paused_for(Pause::Credit) => Some(Wait::Held),
            _ if self.source.roots().is_some_and(|roots| roots.is_full()) => Some(Wait::Held),
            Turn::Again => None,
            Turn::At(_) | Turn::Idle => Some(Wait::Idle),
        };
        gauge.end_turn(begun, wait);
    }
}
