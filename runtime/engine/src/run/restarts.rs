//! Decides whether a failed run starts again from its last checkpoint.
//!
//! Failures add up until a checkpoint has been taken and the run has been healthy for a while. One
//! on another tuple, after a checkpoint, suggests progress and counts for a tenth. It must count,
//! as a sink that always fails may be sent a new tuple each time.

use std::time::{Duration, Instant};

use crate::fault::Fault;
use crate::policy::Retries;

/// After this long with no failure, the earlier ones are forgotten.
const HEALTHY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Restarts {
    /// All that are not forgotten, and those since the last sign of progress.
    pub failures: u32,
    in_a_row: u32,
    last: Option<Last>,
}

struct Last {
    component: String,
    tuple: Option<String>,
    checkpoints: u64,
    time: Instant,
}

impl Restarts {
    /// How long to wait before the restart, if there is to be one. `checkpoints` counts those taken.
    pub fn after(
        &mut self,
        fault: &Fault,
        retries: Retries,
        checkpoints: u64,
        now: Instant,
    ) -> Option<Duration> {
        let Fault { component, tuple, .. } = fault;
        let this =
            Last { component: component.clone(), tuple: tuple.clone(), checkpoints, time: now };
        match self.last.replace(this).filter(|last| checkpoints > last.checkpoints) {
            Some(last) if now - last.time > HEALTHY => (self.failures, self.in_a_row) = (0, 0),
            Some(last)
                if tuple.is_some() && (&last.component, &last.tuple) != (component, tuple) =>
            {
                self.in_a_row = 0
            }
            _ => {}
        }
        (self.failures, self.in_a_row) = (self.failures + 1, self.in_a_row + 1);
        retries.wait_after(self.in_a_row.max(self.failures.div_ceil(10)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::blame;

    /// How many of 100 failures are followed by a restart. Each gives its tuple, the checkpoints
    /// so far and its minute.
    fn restarts(failure: impl Fn(u64) -> (Option<u64>, u64, u64)) -> usize {
        let (mut restarts, start) = (Restarts::default(), Instant::now());
        let waits = (0..100).map(failure).map_while(|(tuple, checkpoints, minute)| {
            let error =
                tuple.iter().fold(anyhow::anyhow!("no"), |error, tuple| blame(tuple, error));
            let now = start + Duration::from_secs(60 * minute);
            restarts.after(&Fault::new("bolt", 0, error), Retries::default(), checkpoints, now)
        });
        waits.count()
    }

    #[test]
    fn only_a_run_that_is_healthy_in_between_keeps_restarting() {
        assert_eq!(restarts(|n| (Some(7), n, n)), 5);
        assert_eq!(restarts(|n| (None, n, n)), 5);
        assert_eq!(restarts(|n| (Some(n), 1, 60 * n)), 5);
        assert_eq!(restarts(|n| (Some(n), n, 0)), 50);
        assert_eq!(restarts(|n| (None, n, 60 * n)), 100);
    }
}
