//! Decides whether a failed run starts again from its last checkpoint.
//!
//! Failures add up for as long as the run gets no further: a checkpoint must have been taken since
//! the last one, and this one must be on another tuple or come much later.

use std::time::{Duration, Instant};

use crate::fault::Fault;
use crate::policy::Retries;

/// After this long, a failure that looks like the last one is a new one.
const HEALTHY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Restarts {
    pub failures: u32,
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
        let got_further = self.last.replace(this).is_some_and(|last| {
            let other = tuple.is_some() && (&last.component, &last.tuple) != (component, tuple);
            checkpoints > last.checkpoints && (other || now - last.time > HEALTHY)
        });
        self.failures = if got_further { 1 } else { self.failures + 1 };
        retries.wait_after(self.failures)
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
    fn only_a_run_that_gets_further_keeps_restarting() {
        assert_eq!(restarts(|n| (Some(7), n, n)), 5);
        assert_eq!(restarts(|n| (None, n, n)), 5);
        assert_eq!(restarts(|n| (Some(n), 1, 60 * n)), 5);
        assert_eq!(restarts(|n| (Some(n), n, 0)), 100);
        assert_eq!(restarts(|n| (None, n, 60 * n)), 100);
    }
}
