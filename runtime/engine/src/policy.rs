//! Error policies: what becomes of a tuple that a bolt has failed on.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec;
use crate::executor::Site;
use crate::fault::{Failure, blame};
use crate::metrics::Metrics;
use crate::output::{AnyOutput, Output};
use crate::tuple::Data;

/// The longest wait between two tries.
const MAX_BACK_OFF: Duration = Duration::from_secs(30);

/// How often to try again after a failure, and how long to wait first. The default is five times,
/// after 100 ms at first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retries {
    pub(crate) times: u32,
    back_off: Duration,
}

impl Retries {
    /// Never tries again.
    pub const NONE: Self = Self::times(0);

    /// Tries again up to this many times.
    pub const fn times(times: u32) -> Self {
        Self { times, back_off: Duration::from_millis(100) }
    }

    /// Sets the first wait. Each further one is twice as long, up to 30 s or the first.
    pub const fn back_off(self, first: Duration) -> Self {
        Self { back_off: first, ..self }
    }

    /// How long to wait after this many failures, unless they are too many.
    pub(crate) fn wait_after(self, failures: u32) -> Option<Duration> {
        let doubled = self.back_off.saturating_mul(2_u32.saturating_pow(failures - 1));
        (failures <= self.times).then(|| doubled.min(MAX_BACK_OFF).max(self.back_off))
    }
}

impl Default for Retries {
    fn default() -> Self {
        Self::times(5)
    }
}

/// A tuple that a bolt gave up on. It displays as one line: component, error and tuple, with tabs between.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeadLetter {
    /// The bolt's name.
    pub component: String,
    /// The last error, with its causes.
    pub error: String,
    /// How many times it was tried.
    pub attempts: u32,
    /// The tuple for people to read, in Rusty Object Notation.
    pub text: String,
    encoded: Bytes,
}

impl DeadLetter {
    /// The tuple itself, as the owned form of the bolt's input: `String` for `str`.
    pub fn tuple<T: Data>(&self) -> Result<T> {
        codec::decode(&self.encoded)
    }
}

impl fmt::Display for DeadLetter {
    fn fmt(&self, line: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = self.error.replace(char::is_control, " ");
        write!(line, "{}\t{error}\t{}", self.component, self.text)
    }
}

/// Warnings of one kind. They thin out, so that they cannot flood the log.
#[derive(Default)]
pub(crate) struct Warnings(Cell<u64>);

impl Warnings {
    pub fn give(&self, warning: impl FnOnce() -> String) {
        self.0.update(|given| given + 1);
        match self.0.get() {
            ..=8 => tracing::warn!("{}", warning()),
            given if given.is_power_of_two() => {
                tracing::warn!("{} ({given} such so far)", warning())
            }
            _ => {}
        }
    }
}

pub(crate) enum Remedy {
    /// Fail the run, which may then restart from a checkpoint.
    RollBack,
    /// Fail the messages that the tuple came from, so that their spouts replay them.
    Replay,
    Drop,
    DeadLetter(Retries, Box<RefCell<Output<DeadLetter>>>),
}

/// One executor's error policy, for a component that learns of a tuple's failure outside `execute`.
#[derive(Clone)]
pub struct ErrorPolicy(Rc<Policy>);

struct Policy {
    remedy: Remedy,
    site: Site,
    metrics: Arc<Metrics>,
    warnings: Warnings,
}

impl ErrorPolicy {
    pub(crate) fn new(remedy: Remedy, site: Site, metrics: Arc<Metrics>) -> Self {
        Self(Rc::new(Policy { remedy, site, metrics, warnings: Warnings::default() }))
    }

    /// Deals with a tuple that has now failed `attempts` times. Returns how long to wait before
    /// trying it again, or nothing if the tuple is settled. An error must be returned from the hook.
    ///
    /// Under tracking, call it inside [`anchored`](crate::anchored) with the tuple's anchor.
    pub fn handle<T: Serialize + ?Sized>(
        &self,
        tuple: &T,
        error: Error,
        attempts: u32,
    ) -> Result<Option<Duration>> {
        self.judge(blame(tuple, error), attempts)
    }

    /// Like `handle`, for an error that has been given its tuple.
    #[cold]
    pub(crate) fn judge(&self, error: Error, attempts: u32) -> Result<Option<Duration>> {
        let Policy { remedy, site, metrics, .. } = &*self.0;
        let failure = Failure::from(error);
        match (remedy, &site.pace.tracker) {
            (Remedy::RollBack, _) => return Err(failure.into()),
            _ if failure.permanent => return Err(failure.into()),
            (Remedy::Replay, Some(tracker)) if tracker.has_trees() => tracker.fail(failure),
            (Remedy::Replay | Remedy::Drop, _) => self.drop_tuple(failure),
            (Remedy::DeadLetter(retries, output), _) => {
                if let Some(wait) = retries.wait_after(attempts) {
                    return Ok(Some(wait));
                }
                let Some((text, Some(encoded))) = failure.tuple.clone() else {
                    return Err(failure.into());
                };
                let (component, error) = (site.component.to_string(), failure.to_string());
                metrics.dead_letters.increment();
                let letter = DeadLetter { component, error, attempts, text, encoded };
                output.borrow_mut().emit_owned(letter);
            }
        }
        Ok(None)
    }

    /// Deals with the failure of a paused iterator, whose tuple is long gone.
    pub(crate) fn judge_iterator(&self, error: Error) -> Result<()> {
        if matches!(self.remedy(), Remedy::Drop) {
            self.judge(error, 1).map(drop)
        } else {
            Err(error)
        }
    }

    fn drop_tuple(&self, failure: Failure) {
        let Policy { site, metrics, warnings, .. } = &*self.0;
        metrics.dropped.increment();
        warnings.give(|| format!("{}; the tuple is dropped", site.fault(failure.into())));
    }

    pub(crate) fn site(&self) -> &Site {
        &self.0.site
    }

    pub(crate) fn remedy(&self) -> &Remedy {
        &self.0.remedy
    }

    /// Whether a failed try is taken back.
    pub(crate) fn undoes(&self) -> bool {
        matches!(self.remedy(), Remedy::DeadLetter(..))
    }

    pub(crate) fn visit_output(&self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
        if let Remedy::DeadLetter(_, output) = self.remedy() {
            visit(&mut *output.borrow_mut());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_cap_and_run_out() {
        let waits = |retries: Retries, failures: &[u32]| {
            Vec::from_iter(
                failures.iter().map(|&n| retries.wait_after(n).map(|wait| wait.as_millis())),
            )
        };
        assert_eq!(
            waits(Retries::default(), &[1, 2, 5, 6]),
            [Some(100), Some(200), Some(1600), None]
        );
        assert_eq!(waits(Retries::times(u32::MAX), &[10, 1000]), [Some(30_000); 2]);
        assert_eq!(waits(Retries::NONE, &[1]), [None]);
    }
}
