//! The spout's end of event time: what it has said of its partitions, and which of them are idle.
//!
//! Idleness is judged here, right after the spout has looked. Further on, a partition that
//! back-pressure keeps from being read would look the same.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{Mark, Partition};
use crate::component::Next;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Busy,
    CaughtUp(Instant),
    Idle,
}

#[derive(Clone)]
pub(crate) struct Roster {
    partitions: BTreeMap<u64, Standing>,
    /// The one that tuples are from, and whether it has been busy ever since that was said.
    current: Option<u64>,
    is_reading: bool,
    /// The only partition of a spout that names none, and how many tuples it has emitted.
    only: Option<(u64, u64)>,
    idle_after: Duration,
    is_listed: bool,
    /// What is to be sent.
    pub news: Vec<Mark>,
}

impl Roster {
    pub fn new(only: Option<u64>, idle_after: Duration) -> Self {
        Self {
            partitions: only.map(|id| (id, Standing::Busy)).into_iter().collect(),
            current: only,
            is_reading: false,
            only: only.map(|id| (id, 0)),
            idle_after,
            is_listed: only.is_some(),
            news: Vec::new(),
        }
    }

    /// Says all that it knows, for a step that may have heard none of it.
    pub fn list(&mut self) {
        self.news.push(Mark::Listing);
        let status = |idle| if idle { Partition::CaughtUp } else { Partition::Waiting };
        if let Some(id) = self.current.filter(|id| self.partitions.contains_key(id)) {
            self.news.push(Mark::Partition(id, Partition::Reading));
        }
        let all = self.partitions.iter();
        self.news.extend(all.map(|(&id, &it)| Mark::Partition(id, status(it == Standing::Idle))));
        self.news.extend(self.is_listed.then_some(Mark::Listed));
    }

    /// Whether saying this would change nothing.
    #[inline(always)]
    pub fn knows(&self, id: u64, status: Partition) -> bool {
        status == Partition::Reading && self.is_reading && self.current == Some(id)
    }

    pub fn note(&mut self, id: u64, status: Partition, now: Instant) {
        let before = self.partitions.get(&id).copied();
        let (after, is_news) = match (status, before) {
            (Partition::Reading, _) => (Some(Standing::Busy), true),
            (Partition::Waiting, _) => {
                (Some(Standing::Busy), before.is_none_or(|it| it == Standing::Idle))
            }
            (Partition::CaughtUp, None) => {
                self.news.push(Mark::Partition(id, Partition::Waiting));
                (Some(Standing::CaughtUp(now)), false)
            }
            (Partition::CaughtUp, Some(Standing::Busy)) => (Some(Standing::CaughtUp(now)), false),
            (Partition::CaughtUp, Some(Standing::CaughtUp(since)))
                if now - since >= self.idle_after =>
            {
                (Some(Standing::Idle), true)
            }
            (Partition::CaughtUp, _) => (before, false),
            (Partition::Ended, _) => (None, before.is_some()),
        };
        match after {
            Some(standing) => self.partitions.insert(id, standing),
            None => self.partitions.remove(&id),
        };
        let is_current = self.current == Some(id);
        // A partition that only pauses between its tuples sends nothing.
        let is_resumed = status == Partition::Reading && is_current;
        if is_news && !(is_resumed && before.is_some_and(|it| it != Standing::Idle)) {
            self.news.push(Mark::Partition(id, status));
        }
        if status == Partition::Reading {
            (self.current, self.is_reading) = (Some(id), true);
            self.end_list();
        } else if is_current {
            self.is_reading = false;
        }
    }

    fn end_list(&mut self) {
        if !std::mem::replace(&mut self.is_listed, true) {
            self.news.push(Mark::Listed);
        }
    }

    /// Hears the spout's answer, and how many tuples it has `emitted` in all. Returns when it should be
    /// asked again, to see whether a partition is still caught up.
    pub fn answered(&mut self, next: Next, emitted: u64, now: Instant) -> Option<Instant> {
        self.end_list();
        if let Some((id, before)) = self.only {
            self.only = Some((id, emitted));
            if emitted != before {
                // The tuples themselves have told the steps that follow.
                self.partitions.insert(id, Standing::Busy);
            }
            match next {
                Next::More => {}
                Next::Done => self.note(id, Partition::Ended, now),
                Next::Idle | Next::Wait(_) => self.note(id, Partition::CaughtUp, now),
            }
        }
        let deadlines = self.partitions.values().filter_map(|standing| match standing {
            Standing::CaughtUp(since) => since.checked_add(self.idle_after),
            _ => None,
        });
        (next == Next::Idle).then(|| deadlines.filter(|&due| due > now).min())?
    }
}

#[cfg(test)]
mod tests {
    use super::Partition::{CaughtUp, Reading, Waiting};
    use super::*;

    #[test]
    fn a_partition_is_idle_only_once_the_spout_has_found_it_empty_for_long_enough() {
        let (mut roster, start) = (Roster::new(None, Duration::from_secs(5)), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        [(1, Waiting), (2, Reading), (1, CaughtUp)]
            .into_iter()
            .for_each(|(id, status)| roster.note(id, status, at(0)));
        let listed = [Mark::Partition(1, Waiting), Mark::Partition(2, Reading), Mark::Listed];
        assert_eq!(std::mem::take(&mut roster.news), listed);
        assert_eq!(roster.answered(Next::Idle, 0, at(1)), Some(at(5)));
        // Back-pressure has kept the spout from looking at the first.
        roster.answered(Next::More, 9, at(60));
        roster.note(2, CaughtUp, at(60));
        roster.note(2, Reading, at(64));
        roster.note(2, CaughtUp, at(66));
        assert_eq!(roster.news, []);
        roster.note(1, CaughtUp, at(66));
        assert_eq!(roster.news, [Mark::Partition(1, CaughtUp)]);
    }
}
