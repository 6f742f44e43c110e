//! The pending messages of one executor of a spout. It decides, and does no I/O.
//!
//! A timeout that measured a message's age would replay all that waits in a long queue, and so
//! make the queue longer. This one measures the lack of progress, much as TCP does:
//!
//! - A message's clock starts again whenever an older one completes.
//! - Of the overdue messages that no younger one has overtaken, only the oldest is replayed, as a
//!   probe. The others get twice the time.
//! - A message that completes late still teaches how long to wait.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::Tree;
use crate::policy::Retries;

/// The highest bound on pending messages. One call of a spout may pass it by as many again.
pub const MAX_PENDING: usize = 1 << (Tree::BITS - 1);
/// How many timed-out tries are remembered, in case they complete after all.
const MAX_LATE: usize = 1024;
/// After this long, a message that its spout has not sent again counts as given up.
const MEMORY: Duration = Duration::from_secs(3600);

/// Who can send a message again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    /// The spout, which knows it by this id.
    Spout(u64),
    /// The engine, which keeps a copy with this output.
    Kept(usize),
}

/// A message, and its place in the ledger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Message {
    pub slot: usize,
    pub origin: Origin,
}

#[derive(Clone, Copy, Default)]
struct Setbacks {
    failures: u32,
    timeouts: u32,
}

/// One try of a message.
#[derive(Clone, Copy)]
struct Try {
    xor: u64,
    /// Its place among all tries.
    order: u64,
    /// When its clock was started. That is left to the next check, which spares a look at the time.
    since: Option<Instant>,
}

struct Slot {
    generation: u32,
    origin: Origin,
    /// None while the slot is free, or the message waits to be replayed.
    current: Option<Try>,
    /// The order of its first try.
    born: u64,
    setbacks: Setbacks,
}

struct Owed {
    setbacks: Setbacks,
    born: u64,
    since: Instant,
}

/// A message that has had all its tries.
#[derive(Debug, PartialEq)]
pub(super) struct Hopeless {
    pub message: Message,
    pub attempts: u32,
}

pub(super) struct Ledger {
    number: usize,
    slots: Vec<Slot>,
    free: Vec<usize>,
    tries: u64,
    /// The slots that wait to be replayed, by when they are due.
    waiting: BinaryHeap<Reverse<(Instant, usize)>>,
    /// The messages that their spout was told to send again, by id.
    owed: HashMap<u64, Owed>,
    late: HashMap<Tree, Try>,
    /// The order of the first try after the last barrier, and how many older messages are pending.
    barrier: u64,
    before_barrier: usize,
    timeout: Duration,
    max_timeouts: u32,
    /// The timeout as it has been stretched, and when there was last a reason to.
    patience: Duration,
    stretched: Option<Instant>,
    next_check: Option<Instant>,
    /// The lowest order that has completed since the last check, and the highest ever.
    oldest_done: u64,
    youngest_done: u64,
}

impl Ledger {
    pub fn new(number: usize, timeout: Duration, max_timeouts: u32) -> Self {
        Self {
            number,
            slots: Vec::new(),
            free: Vec::new(),
            tries: 0,
            waiting: BinaryHeap::new(),
            owed: HashMap::new(),
            late: HashMap::new(),
            barrier: 0,
            before_barrier: 0,
            timeout,
            max_timeouts,
            patience: timeout,
            stretched: None,
            next_check: None,
            oldest_done: u64::MAX,
            youngest_done: 0,
        }
    }

    #[inline]
    pub fn pending(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// The pending messages, oldest first.
    pub fn messages(&self) -> Vec<Message> {
        let free: HashSet<_> = self.free.iter().collect();
        let mut slots = Vec::from_iter((0..self.slots.len()).filter(|at| !free.contains(at)));
        slots.sort_by_key(|&at| self.slots[at].born);
        slots.into_iter().map(|at| self.message(at)).collect()
    }

    /// Adds a message whose tree starts with the member `id`.
    #[inline]
    pub fn open(&mut self, origin: Origin, id: u64) -> Tree {
        let owed = match origin {
            Origin::Spout(id) if !self.owed.is_empty() => self.owed.remove(&id),
            _ => None,
        };
        let (setbacks, born) =
            owed.map_or((Setbacks::default(), self.tries), |it| (it.setbacks, it.born));
        self.before_barrier += usize::from(born < self.barrier);
        let new = Slot { generation: 0, origin, current: None, born, setbacks };
        let at = self.free.pop().unwrap_or(self.slots.len());
        match self.slots.get_mut(at) {
            Some(slot) => *slot = Slot { generation: slot.generation, ..new },
            None => {
                assert!(at < 2 * MAX_PENDING, "more than {at} messages are pending at once");
                self.slots.push(new);
            }
        }
        self.reopen(at, id)
    }

    /// Begins another try of a message that is `due`.
    #[inline]
    pub fn reopen(&mut self, at: usize, id: u64) -> Tree {
        let slot = &mut self.slots[at];
        slot.generation = slot.generation.wrapping_add(1);
        slot.current = Some(Try { xor: id, order: self.tries, since: None });
        self.tries += 1;
        self.tree(at)
    }

    /// Returns the message if this completes it.
    #[inline]
    pub fn xor(&mut self, tree: Tree, bits: u64, now: Instant) -> Option<Message> {
        let at = tree.slot();
        let live = self.tree(at) == tree;
        let Some(current) = self.slots[at].current.as_mut().filter(|_| live) else {
            self.xor_late(tree, bits, now);
            return None;
        };
        current.xor ^= bits;
        let done = self.slots[at].current.take_if(|current| current.xor == 0)?;
        self.note_progress(done, now);
        Some(self.close(at))
    }

    #[cold]
    fn xor_late(&mut self, tree: Tree, bits: u64, now: Instant) {
        let Some(late) = self.late.get_mut(&tree) else { return };
        late.xor ^= bits;
        if let done @ Try { xor: 0, .. } = *late {
            self.late.remove(&tree);
            self.note_progress(done, now);
        }
    }

    /// Says whether the message is now to be replayed. A second failure of one try is ignored.
    pub fn fail(&mut self, tree: Tree, retries: Retries, now: Instant) -> Result<bool, Hopeless> {
        let at = tree.slot();
        if self.tree(at) != tree || self.slots[at].current.take().is_none() {
            return Ok(false);
        }
        self.slots[at].setbacks.failures += 1;
        let attempts = self.slots[at].setbacks.failures;
        let wait = retries.wait_after(attempts);
        let wait = wait.ok_or(Hopeless { message: self.message(at), attempts })?;
        self.waiting.push(Reverse((now + wait, at)));
        Ok(true)
    }

    /// Times messages out, if it is time to look. Returns how many.
    pub fn check(&mut self, now: Instant) -> Result<usize, Hopeless> {
        if self.pending() == 0 || self.next_check.is_some_and(|next| next > now) {
            return Ok(0);
        }
        self.next_check = Some(now + self.timeout / 4);
        self.owed.retain(|_, owed| now - owed.since < MEMORY);
        if self.stretched.is_some_and(|then| now - then > self.patience * 4) {
            (self.patience, self.stretched) = (self.timeout.max(self.patience / 2), Some(now));
        }
        let oldest_done = std::mem::replace(&mut self.oldest_done, u64::MAX);
        let (mut lost, mut stalled) = (Vec::new(), Vec::new());
        for (at, slot) in self.slots.iter_mut().enumerate() {
            let Some(current) = &mut slot.current else { continue };
            let since = current.since.filter(|_| current.order < oldest_done).unwrap_or(now);
            current.since = Some(since);
            let own = self.timeout.saturating_mul(2_u32.saturating_pow(slot.setbacks.timeouts));
            if now - since >= self.patience.max(own) {
                let overtaken = current.order < self.youngest_done;
                if overtaken { &mut lost } else { &mut stalled }.push((current.order, at));
            }
        }
        if let Some(&probe) = stalled.iter().min() {
            lost.push(probe);
            (self.patience, self.stretched) = (self.patience.saturating_mul(2), Some(now));
        }
        lost.sort_unstable();
        lost.iter().try_for_each(|&(_, at)| self.time_out(at, now))?;
        Ok(lost.len())
    }

    fn time_out(&mut self, at: usize, now: Instant) -> Result<(), Hopeless> {
        if self.late.len() >= MAX_LATE {
            let patience = self.patience;
            self.late.retain(|_, late| late.since.is_some_and(|since| now - since < patience * 64));
        }
        let (tree, slot) = (self.tree(at), &mut self.slots[at]);
        self.late.extend(
            slot.current.take().filter(|_| self.late.len() < MAX_LATE).map(|late| (tree, late)),
        );
        slot.setbacks.timeouts += 1;
        let attempts = slot.setbacks.timeouts;
        if attempts > self.max_timeouts {
            return Err(Hopeless { message: self.message(at), attempts });
        }
        self.waiting.push(Reverse((now, at)));
        Ok(())
    }

    /// The next message to replay. A kept one must be reopened, and a spout's own leaves the ledger.
    pub fn due(&mut self, now: Instant) -> Option<Message> {
        self.waiting.peek().filter(|Reverse((due, _))| *due <= now)?;
        let Reverse((_, at)) = self.waiting.pop()?;
        let Origin::Spout(id) = self.slots[at].origin else { return Some(self.message(at)) };
        let Slot { setbacks, born, .. } = self.slots[at];
        self.owed.insert(id, Owed { setbacks, born, since: now });
        Some(self.close(at))
    }

    /// When `check` or `due` will next have something to do.
    pub fn next_time(&self, now: Instant) -> Option<Instant> {
        let due = self.waiting.peek().map(|Reverse((due, _))| *due);
        let check = (self.pending() > 0).then(|| self.next_check.unwrap_or(now));
        due.into_iter().chain(check).min()
    }

    /// Notes that the spout's position has been saved.
    pub fn pass_barrier(&mut self) {
        (self.barrier, self.before_barrier) = (self.tries, self.pending());
    }

    /// Whether no message from before the last barrier is pending.
    pub fn is_past_barrier(&self) -> bool {
        self.before_barrier == 0
    }

    /// Whether the spout has yet to send such a message again. Its position is then past one that
    /// was not processed. To wait for it might be to wait for ever.
    pub fn is_owed_from_before_barrier(&self) -> bool {
        self.owed.values().any(|owed| owed.born < self.barrier)
    }

    #[inline]
    fn note_progress(&mut self, done: Try, now: Instant) {
        self.oldest_done = self.oldest_done.min(done.order);
        self.youngest_done = self.youngest_done.max(done.order);
        let enough = done.since.map(|since| (now - since) * 2);
        if let Some(enough) = enough.filter(|enough| *enough > self.patience / 2) {
            (self.patience, self.stretched) = (self.patience.max(enough), Some(now));
        }
    }

    #[inline]
    fn close(&mut self, at: usize) -> Message {
        self.before_barrier -= usize::from(self.slots[at].born < self.barrier);
        self.free.push(at);
        self.message(at)
    }

    #[inline]
    fn message(&self, at: usize) -> Message {
        Message { slot: at, origin: self.slots[at].origin }
    }

    #[inline]
    fn tree(&self, at: usize) -> Tree {
        Tree::new(self.number, at, self.slots[at].generation)
    }
}

#[cfg(test)]
mod tests;
