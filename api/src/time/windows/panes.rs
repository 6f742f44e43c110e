//! One key's tumbling or sliding windows.
//!
//! A tuple is added to one pane, however many windows it is in. A window's total is put together from
//! two stacks of partial totals, so that costs three merges on average, whatever the overlap.

use std::collections::{BTreeSet, VecDeque};

use koel_engine::Data;
use serde::{Deserialize, Serialize};

use super::grid::Grid;
use super::{Addend, Closed, Merge, Shape};
use crate::time::sorted::Sorted;

/// Up to this overlap, merging all panes is quicker than keeping stacks.
const FEW_PANES: i64 = 6;

/// Windows on a grid, which can be corrected for `keep` after their end.
#[derive(Clone, Copy)]
pub(super) struct Fixed {
    pub grid: Grid,
    pub keep: i64,
    /// Whether totals grow with their tuples. Stacks would then hold each many times.
    pub grows: bool,
}

/// Totals by the start of their pane.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound(deserialize = "A: Deserialize<'de>"))]
pub(super) struct Panes<A> {
    /// Those that are in no closed window, and if `Fixed::is_simple` all.
    open: Sorted<i64, A>,
    /// The end of the last window that has closed.
    closed: i64,
    past: Option<Box<Past<A>>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(bound(deserialize = "A: Deserialize<'de>"))]
struct Past<A> {
    panes: VecDeque<(i64, A)>,
    /// The ends of the windows to correct.
    changed: BTreeSet<i64>,
    /// For the older panes of that window, newest first, the total from each to the newest of them.
    #[serde(skip)]
    older: Vec<(i64, A)>,
    /// The total of its other panes.
    #[serde(skip)]
    newer: Option<A>,
}

impl<A> Default for Panes<A> {
    #[inline]
    fn default() -> Self {
        Self { open: Sorted::default(), closed: i64::MIN, past: None }
    }
}

impl<A> Default for Past<A> {
    fn default() -> Self {
        let (panes, changed, older, newer) = Default::default();
        Self { panes, changed, older, newer }
    }
}

#[inline]
fn add<A: Clone>(total: &mut Option<A>, later: &A, merge: &impl Merge<A>) {
    match total {
        Some(total) => merge(total, later),
        None => *total = Some(later.clone()),
    }
}

impl<A: Clone> Past<A> {
    fn within(&self, start: i64, end: i64) -> impl DoubleEndedIterator<Item = &(i64, A)> {
        let [from, to] = [start, end].map(|time| self.panes.partition_point(|it| it.0 < time));
        self.panes.range(from..to)
    }

    fn total(&self, start: i64, end: i64, merge: &impl Merge<A>) -> Option<A> {
        let mut total = None;
        self.within(start, end).for_each(|(_, later)| add(&mut total, later, merge));
        total
    }

    /// The total from `start` to the newest pane, if the last call had an earlier one.
    fn total_from(&mut self, start: i64, merge: &impl Merge<A>) -> Option<A> {
        while self.older.pop_if(|(pane, _)| *pane < start).is_some() {}
        if self.older.is_empty() {
            let mut older = std::mem::take(&mut self.older);
            for (pane, own) in self.within(start, i64::MAX).rev() {
                let mut total = own.clone();
                older.last().inspect(|(_, later)| merge(&mut total, later));
                older.push((*pane, total));
            }
            (self.older, self.newer) = (older, None);
        }
        let mut total = self.older.last()?.1.clone();
        self.newer.as_ref().inspect(|newer| merge(&mut total, newer));
        Some(total)
    }
}

impl Fixed {
    fn has_few_panes(&self) -> bool {
        self.grid.size <= self.grid.slide.saturating_mul(FEW_PANES)
    }

    /// Whether keys need no `Past`, which saves each of them two allocations.
    fn is_simple(&self) -> bool {
        self.keep == 0 && self.has_few_panes()
    }

    /// The end of the next window that has a tuple.
    #[inline]
    fn next_end<A>(&self, Panes { open, closed, past }: &Panes<A>) -> Option<i64> {
        let following = closed + self.grid.slide;
        let is_in_it = |pane: i64| pane + self.grid.size >= following;
        if past.as_ref().and_then(|past| past.panes.back()).is_some_and(|last| is_in_it(last.0)) {
            return Some(following);
        }
        open.first()
            .map(|(pane, _)| if pane < *closed { following } else { self.grid.first_end(pane) })
    }

    /// Closes the window with this `end`, and returns its total.
    #[inline]
    fn close<A: Clone>(&self, panes: &mut Panes<A>, end: i64, merge: &impl Merge<A>) -> Option<A> {
        let Grid { size, slide, .. } = self.grid;
        panes.closed = end;
        if self.is_simple() {
            let mut total: Option<A> = None;
            while let Some((_, last)) = panes.open.pop_if(|pane, _| pane < end - size + slide) {
                match &mut total {
                    Some(total) => merge(total, &last),
                    None => total = Some(last),
                }
            }
            for (_, later) in panes.open.range(i64::MIN..=end - 1) {
                add(&mut total, later, merge);
            }
            return total;
        }
        let past = panes.past.get_or_insert_default();
        while let Some((pane, total)) = panes.open.pop_if(|pane, _| pane < end) {
            if !past.older.is_empty() {
                add(&mut past.newer, &total, merge);
            }
            past.panes.push_back((pane, total));
        }
        match self.grows || self.has_few_panes() {
            true => past.total(end - size, end, merge),
            false => past.total_from(end - size, merge),
        }
    }

    #[cold]
    fn correct<A>(&self, panes: &mut Panes<A>, pane: i64, watermark: i64, addend: impl Addend<A>) {
        let past = panes.past.get_or_insert_default();
        match past.panes.binary_search_by_key(&pane, |it| it.0) {
            Ok(at) => addend.add_to(&mut past.panes[at].1),
            Err(at) => past.panes.insert(at, (pane, addend.alone())),
        }
        panes.closed = self.grid.first_end(watermark) - self.grid.slide;
        (past.older, past.newer) = (Vec::new(), None);
        let ends = self.grid.first_end(pane)..=self.grid.last_end(pane).min(panes.closed);
        past.changed.extend(ends.step_by(self.grid.slide as usize));
    }
}

impl Shape for Fixed {
    type State<A: Data> = Panes<A>;

    /// It is late as soon as one of its windows has closed.
    fn closes(&self, time: i64) -> i64 {
        self.grid.first_end(time)
    }

    fn terms(&self, show: fn(i64) -> String) -> String {
        let Grid { size, slide, offset } = self.grid;
        let [size, slide, offset] = [size, slide, offset.rem_euclid(slide)].map(show);
        format!("windows of {size} every {slide} from {offset}")
    }

    fn keep(&self) -> i64 {
        self.keep
    }

    #[inline(always)]
    fn add<A: Data>(
        &self,
        panes: &mut Panes<A>,
        time: i64,
        watermark: i64,
        addend: impl Addend<A>,
        _: &impl Merge<A>,
    ) -> i64 {
        let pane = self.grid.pane(time).start;
        if let Some((_, total)) = panes.open.floor(pane).filter(|&(other, _)| other == pane) {
            addend.add_to(total);
            return i64::MAX;
        }
        let end = self.grid.first_end(time);
        if end <= watermark {
            self.correct(panes, pane, watermark, addend);
        } else {
            panes.open.insert(pane, addend.alone());
        }
        end
    }

    fn wake<A: Data>(
        &self,
        panes: &mut Panes<A>,
        watermark: i64,
        merge: &impl Merge<A>,
    ) -> (Option<Closed<A>>, Option<i64>) {
        let size = self.grid.size;
        let closed = |end: i64, is_correction| {
            move |total| Closed { span: end - size..end, total, is_correction }
        };
        let result = if let Some(past) = &mut panes.past
            && let Some(end) = past.changed.pop_first()
        {
            past.total(end - size, end, merge).map(closed(end, true))
        } else {
            let end = self.next_end(panes).filter(|&end| end <= watermark);
            end.and_then(|end| self.close(panes, end, merge).map(closed(end, false)))
        };
        let mut next = self.next_end(panes);
        if let Some(past) = &mut panes.past {
            if let Some(&end) = past.changed.first() {
                return (result, Some(end));
            }
            // A pane goes when its last window has closed, and can no longer be corrected.
            let spent =
                |pane: i64| Some(self.grid.last_end(pane)).filter(|&end| end <= panes.closed);
            let is_over = |pane| spent(pane).is_some_and(|end| end + self.keep <= watermark);
            while past.panes.pop_front_if(|(pane, _)| is_over(*pane)).is_some() {}
            let oldest = past.panes.front().and_then(|&(pane, _)| spent(pane));
            next = next.into_iter().chain(oldest.map(|end| end + self.keep)).min();
        }
        panes.past.take_if(|past| past.panes.is_empty());
        (result, next)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    struct One;

    impl Addend<u64> for One {
        fn alone(self) -> u64 {
            1
        }

        fn add_to(self, total: &mut u64) {
            *total += 1;
        }
    }

    #[test]
    fn a_window_costs_three_merges_whatever_its_overlap() {
        for size in [10, 100, 1000] {
            let shape = Fixed { grid: Grid { size, slide: 1, offset: 0 }, keep: 0, grows: false };
            let (mut panes, merges) = (Panes::default(), Cell::new(0));
            let merge = |total: &mut u64, later: &u64| {
                merges.update(|merges| merges + 1);
                *total += later;
            };
            for time in 0..10_000 {
                shape.add(&mut panes, time, time, One, &merge);
                let (closed, _) = shape.wake(&mut panes, time + 1, &merge);
                assert_eq!(closed.unwrap().total, size.min(time + 1) as u64);
            }
            assert!(merges.get() <= 30_000, "{} merges", merges.get());
            assert!(panes.past.unwrap().panes.len() < size as usize);
        }
    }
}
