//! Decides whether a runner that has crashed is started again, and when.

use std::time::Duration;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// After a life this long, earlier crashes are forgotten.
const HEALTHY: Duration = Duration::from_secs(30);
/// A runner is given up at this many crashes of its own in a row.
const MOST: u32 = 6;

pub struct Crash {
    pub why: String,
    /// Whether it came from outside, which says nothing against the code.
    pub killed: bool,
    /// Whether the runner had built its graph.
    pub ready: bool,
}

#[derive(Default)]
pub struct Crashes {
    all: u32,
    own: u32,
}

impl Crashes {
    /// How long to wait before the next start, if there is to be one.
    pub fn wait_after(
        &mut self,
        crash: &Crash,
        has_run: bool,
        lived: Duration,
    ) -> Option<Duration> {
        if lived >= HEALTHY {
            *self = Self::default();
        }
        (self.all, self.own) = (self.all + 1, self.own + u32::from(!crash.killed));
        // What cannot start the first time is set up wrongly, and the user is still watching.
        let hopeless = self.own >= MOST || !(crash.killed || crash.ready || has_run);
        (!hopeless).then(|| {
            FIRST_WAIT.saturating_mul(2_u32.saturating_pow(self.all - 1)).min(LONGEST_WAIT)
        })
    }

    /// Why it was given up.
    pub fn verdict(&self, last: Crash) -> String {
        if self.own > 1 {
            format!("for the {}th time in a row, {}", self.own, last.why)
        } else {
            last.why
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(killed: bool, ready: bool, has_run: bool, lived: u64) -> Vec<u128> {
        let (mut crashes, crash) =
            (Crashes::default(), Crash { why: String::new(), killed, ready });
        let waits =
            (0..9).map_while(|_| crashes.wait_after(&crash, has_run, Duration::from_secs(lived)));
        waits.map(|wait| wait.as_millis()).collect()
    }

    #[test]
    fn only_a_runner_that_keeps_failing_by_itself_is_given_up() {
        assert_eq!(waits(false, false, false, 0), []);
        assert_eq!(waits(false, false, true, 0), [100, 200, 400, 800, 1600]);
        assert_eq!(waits(false, true, false, 1), [100, 200, 400, 800, 1600]);
        assert_eq!(
            waits(true, false, false, 0),
            [100, 200, 400, 800, 1600, 3200, 6400, 10_000, 10_000]
        );
        assert_eq!(waits(false, true, true, 30), [100; 9]);
    }
}
