//! Passes marks through a bolt, each behind all that came of the tuples before it.

use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::pace::{Pace, Pause};
use crate::component::Bolt;
use crate::context::Context;
use crate::output::Outputs;
use crate::time::{Activity, Mark};

/// How long a watermark waits for a bolt that always has work under way, before its input is held.
const PATIENCE: Duration = Duration::from_millis(200);

pub(crate) struct Relay {
    /// Whether any later component needs marks.
    tells: bool,
    held: Vec<Mark>,
    since: Option<Instant>,
    pace: Rc<Pace>,
}

impl Relay {
    pub fn new(context: &Context) -> Self {
        let pace = context.policy.site().pace.clone();
        Self { tells: context.timing.tells, held: Vec::new(), since: None, pace }
    }

    pub fn add(&mut self, mark: Mark) {
        if self.tells {
            self.held.pop_if(|last| last.is_watermark());
            self.held.push(mark);
        }
    }

    /// Polls the bolt, and sends the marks on if it has nothing left to emit.
    pub fn poll<B: Bolt>(&mut self, bolt: &mut B, outputs: &mut B::Outputs) -> Result<Poll<()>> {
        let mut polled = bolt.poll(outputs)?;
        if self.held.is_empty() {
            return Ok(polled);
        }
        if polled.is_ready() {
            bolt.flush(outputs)?;
            polled = bolt.poll(outputs)?;
        }
        if polled.is_ready() {
            self.since = None;
            for mut mark in self.held.drain(..) {
                // Its open windows will give results, however quiet its input is.
                if let Mark::Watermark(watermark) = &mut mark
                    && watermark.activity != Activity::Active
                    && bolt.keyed_state().is_some_and(|state| state.awaits_event_time())
                {
                    watermark.activity = Activity::Active;
                }
                outputs.visit(&mut |output| output.mark(mark));
            }
        } else if !self.held.iter().all(Mark::is_watermark)
            || self.since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE
        {
            self.pace.pause(Pause::Held);
        }
        Ok(polled)
    }
}
