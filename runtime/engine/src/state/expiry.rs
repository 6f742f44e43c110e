//! The time to live of keyed state.

use std::time::{Duration, SystemTime};

use super::{KeyedState, State};
use crate::key::KEY_GROUPS;
use crate::tuple::Data;

/// Milliseconds since 1970. The wall clock goes on while a topology is down.
pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

pub(super) struct Expiry {
    time_to_live: u64,
    /// The key group to look through next, and when the last one was due.
    group: usize,
    swept: u64,
}

impl Expiry {
    pub fn new(time_to_live: Duration) -> Self {
        let time_to_live = time_to_live.as_millis().try_into().unwrap_or(u64::MAX);
        Self { time_to_live, group: 0, swept: now() }
    }

    pub fn has_expired(&self, touched: u64, now: u64) -> bool {
        now.saturating_sub(touched) >= self.time_to_live
    }
}

impl<K: Data, S: State> KeyedState<K, S> {
    /// Frees expired keys at a pace that gets through all key groups in one time to live.
    /// A key that is still there is never shown once it has expired. Returns the time.
    pub(super) fn expire_some(&mut self) -> u64 {
        let Some(expiry) = &mut self.expiry else { return 0 };
        let (now, spacing) = (now(), (expiry.time_to_live / KEY_GROUPS as u64).max(1));
        let due = now.saturating_sub(expiry.swept) / spacing;
        expiry.swept = (expiry.swept + due * spacing).min(now);
        self.expire(due.min(KEY_GROUPS as u64) as usize, now);
        now
    }

    /// Frees the expired keys of the next `groups`.
    pub(super) fn expire(&mut self, groups: usize, now: u64) {
        let Some(expiry) = &mut self.expiry else { return };
        for _ in 0..groups {
            self.groups[expiry.group].remove_all(|state, touched| {
                expiry.has_expired(touched, now) && state.timers_set().is_none()
            });
            expiry.group = (expiry.group + 1) % KEY_GROUPS;
        }
    }
}
