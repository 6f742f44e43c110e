//! Keyed state: one table for each key group, so that a group can be saved or moved by itself.

mod agenda;
mod combiner;
mod expiry;
mod kinds;
mod marks;
mod saving;
mod table;
mod timers;

use std::marker::PhantomData;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
pub use combiner::{Aggregate, Combiner, Partial, PartialKey};
pub use kinds::{List, Map, State, Value};
pub use saving::AnyKeyed;
pub use timers::{Timer, Timers};

use self::agenda::Agenda;
use self::expiry::Expiry;
use self::marks::{Mark, Noted};
use self::saving::Written;
use self::table::Table;
use crate::batch::{Batch, Tuples};
use crate::context::Context;
use crate::executor::Pace;
use crate::key::{EncodedKey, KEY_GROUPS, KeyFn, OwnedKey, hash_all, key_group};
use crate::time::Watermark;
use crate::tuple::{Data, Tuple};

/// How many tuples have their state prefetched together, a stride before they are executed.
const STRIDE: usize = 16;
/// One tuple in so many is counted for its key group. A prime is in step with few inputs.
const SAMPLED: usize = 61;

/// The state `S` of each key `K` that one executor owns.
pub struct KeyedState<K, S> {
    groups: Box<[Table<S>; KEY_GROUPS]>,
    seed: u64,
    scratch: Vec<u8>,
    /// For a batch that came without.
    hashes: Vec<u32>,
    /// How many of the sampled tuples each key group has had, and how many go by before the next.
    heat: Box<[u64; KEY_GROUPS]>,
    unsampled: usize,
    /// Whether changes are marked, for checkpoints.
    marked: bool,
    written: Written,
    expiry: Option<Expiry>,
    /// Whether a tuple's changes may have to be undone, and the last one's key, hash and earlier state.
    undoable: bool,
    before: Option<(OwnedKey, u32, S)>,
    /// What the state's meaning depends on, such as the size of windows. Checkpoints keep it.
    #[doc(hidden)]
    pub terms: String,
    agenda: Agenda,
    watermark: Watermark,
    /// Whether watermarks come.
    is_timed: bool,
    pace: Rc<Pace>,
    key: PhantomData<fn() -> K>,
}

impl<K: Data, S: State> KeyedState<K, S> {
    /// Empty state for the executor that `context` describes.
    #[doc(hidden)]
    pub fn new(context: &Context) -> Self {
        let Context { seed, time_to_live, policy, timing, .. } = context;
        let pace = policy.site().pace.clone();
        let state = Self::with(*seed, context.has_store(), *time_to_live, policy.undoes(), pace);
        Self { is_timed: timing.hears, ..state }
    }

    fn with(
        seed: u64,
        marked: bool,
        time_to_live: Option<Duration>,
        undoable: bool,
        pace: Rc<Pace>,
    ) -> Self {
        let noted = Noted { changes: marked, times: time_to_live.is_some() };
        Self {
            groups: Box::new(std::array::from_fn(|_| Table::new(seed, noted))),
            seed,
            scratch: Vec::new(),
            hashes: Vec::new(),
            heat: Box::new([0; KEY_GROUPS]),
            unsampled: 0,
            marked,
            written: Written::default(),
            expiry: time_to_live.map(Expiry::new),
            undoable,
            before: None,
            terms: String::new(),
            agenda: Agenda::default(),
            watermark: Watermark::START,
            is_timed: false,
            pace,
            key: PhantomData,
        }
    }

    /// The number of keys that have state. It counts expired ones until they are freed.
    pub fn len(&self) -> usize {
        self.groups.iter().map(Table::len).sum()
    }

    /// Whether no key has state.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Calls `visit` with every key and its state, in no particular order.
    pub fn view(&mut self, mut visit: impl FnMut(K, &S)) -> Result<()> {
        self.expire(KEY_GROUPS, expiry::now());
        let mut entries =
            self.groups.iter().flat_map(|table| table.positions().map(|at| table.get(at)));
        entries.try_for_each(|(key, state)| key.decode().map(|key| visit(key, state)))
    }

    /// Like [`view`](Self::view), to change the state. The next checkpoint saves all of it.
    pub fn for_each(&mut self, mut visit: impl FnMut(K, &mut S)) -> Result<()> {
        self.expire(KEY_GROUPS, expiry::now());
        timers::MOMENT.set(self.watermark);
        let mut outcome = Ok(());
        for table in self.groups.iter_mut() {
            table.for_each(|key, state| match key.decode() {
                Ok(own) => {
                    let hash = if S::TIMERS > 0 { key.hash(self.seed) } else { 0 };
                    edit(state, &mut self.agenda, key, hash, |state| visit(own, state))
                }
                Err(error) => outcome = Err(error),
            });
            table.remove_all(|state, _| state.is_empty());
        }
        outcome
    }

    /// Calls `execute` with the state of one tuple's key.
    #[doc(hidden)]
    pub fn execute<T: ?Sized, R>(
        &mut self,
        tuple: &T,
        key: &impl KeyFn<T>,
        execute: impl FnOnce(&mut S) -> R,
    ) -> R {
        if self.is_careful() {
            self.prepare(tuple, key);
        }
        timers::MOMENT.set(self.moment());
        let key = key.encode(tuple, &mut self.scratch);
        let hash = key.hash(self.seed);
        change(&mut self.groups[key_group(hash)], &mut self.agenda, key, hash, execute)
    }

    /// Calls `execute` with each tuple from a keyed edge and the state of its key. It reuses the
    /// sender's hashes, and loads the state of later tuples while it works on earlier ones.
    #[doc(hidden)]
    #[inline(always)]
    pub fn execute_batch<T: Tuple + ?Sized>(
        &mut self,
        tuples: &mut Tuples<'_, T>,
        key: &impl KeyFn<T>,
        execute: impl FnMut(&T, &mut S) -> Result<()>,
    ) -> Result<()> {
        let ((batch, sent, next), mut own) = (tuples.peek(0), mem::take(&mut self.hashes));
        if sent.is_empty() && (next.start == 0 || own.is_empty()) {
            own.clear();
            hash_all(batch, key, self.seed, &mut self.scratch, &mut own);
        }
        let hashes = if sent.is_empty() { &own } else { sent };
        if self.marked && next.start == 0 {
            self.sample(hashes);
        }
        timers::MOMENT.set(self.moment());
        let outcome = self.execute_hashed(tuples, hashes, key, execute);
        self.hashes = own;
        outcome
    }

    #[inline(always)]
    fn execute_hashed<T: Tuple + ?Sized>(
        &mut self,
        tuples: &mut Tuples<'_, T>,
        hashes: &[u32],
        key: &impl KeyFn<T>,
        mut execute: impl FnMut(&T, &mut S) -> Result<()>,
    ) -> Result<()> {
        let careful = self.is_careful();
        loop {
            let (batch, _, stride) = tuples.peek(if careful { 1 } else { STRIDE });
            if stride.is_empty() {
                return Ok(());
            }
            // The first stride of a batch has had none before it.
            let from = if stride.start == 0 { 0 } else { stride.start + STRIDE };
            self.prefetch(&hashes[from.min(hashes.len())..hashes.len().min(stride.end + STRIDE)]);
            if careful {
                tuples.reach(stride.end);
                self.prepare(batch.get(stride.start), key);
            }
            let Self { groups, scratch, seed, agenda, .. } = self;
            let groups = &mut **groups;
            for (index, &hash) in (stride.start..).zip(&hashes[stride.clone()]) {
                tuples.reach(index + 1);
                let tuple = batch.get(index);
                let key = key.encode_packed(tuple, batch.packed(index), scratch);
                debug_assert_eq!(
                    key.hash(*seed),
                    hash,
                    "the key function gave one tuple two different keys"
                );
                change(
                    &mut groups[key_group(hash)],
                    agenda,
                    key,
                    hash,
                    #[inline(always)]
                    |state| execute(tuple, state),
                )?;
                if tuples.is_paused() {
                    return Ok(());
                }
            }
        }
    }

    #[inline(never)]
    fn sample(&mut self, hashes: &[u32]) {
        while let Some(&hash) = hashes.get(self.unsampled) {
            self.heat[key_group(hash)] += 1;
            self.unsampled += SAMPLED;
        }
        self.unsampled -= hashes.len();
    }

    /// Whether each tuple needs `prepare`.
    #[inline(always)]
    fn is_careful(&self) -> bool {
        self.undoable || self.expiry.is_some()
    }

    /// Empties the state of the tuple's key if it has expired, and keeps a copy to undo with.
    #[inline(never)]
    fn prepare<T: ?Sized>(&mut self, tuple: &T, key: &impl KeyFn<T>) {
        let now = self.expire_some();
        let key = key.encode(tuple, &mut self.scratch);
        let hash = key.hash(self.seed);
        let table = &mut self.groups[key_group(hash)];
        let position = table.entry(key, hash);
        if let Some(expiry) = &self.expiry {
            let mark = table.marks.get(position);
            table.marks.set(position, Mark { touched: now, ..mark });
            if expiry.has_expired(mark.touched, now) && table.value(position).timers_set().is_none()
            {
                *table.value(position) = S::default();
            }
        }
        if self.undoable {
            self.before = Some((OwnedKey::new(key), hash, table.value(position).clone()));
        }
    }

    #[inline(never)]
    fn prefetch(&self, hashes: &[u32]) {
        let each = |marked| {
            hashes.iter().for_each(|&hash| self.groups[key_group(hash)].prefetch(hash, marked))
        };
        if self.marked { each(true) } else { each(false) }
    }

    /// Moves all state out. Each key group's memory is freed as the iterator passes it.
    #[doc(hidden)]
    pub fn drain(&mut self) -> impl Iterator<Item = Result<(K, S)>> + use<K, S> {
        self.expire(KEY_GROUPS, expiry::now());
        (self.written.is_current, self.agenda) = (false, Agenda::default());
        let drain = |table: &mut Table<S>| table.drain(|key, state| Ok((key.decode()?, state)));
        let entries = self.groups.iter_mut().map(drain).collect::<Vec<_>>().into_iter().flatten();
        // A panic leaves a new key behind with no state.
        entries.filter(|entry| !entry.as_ref().is_ok_and(|(_, state)| state.is_empty()))
    }
}

/// The one place where a tuple gets to change its key's state.
#[inline(always)]
fn change<S: State, R>(
    table: &mut Table<S>,
    agenda: &mut Agenda,
    key: EncodedKey<'_>,
    hash: u32,
    change: impl FnOnce(&mut S) -> R,
) -> R {
    let position = table.entry(key, hash);
    let state = table.value(position);
    let result = edit(state, agenda, key, hash, change);
    if state.is_empty() {
        table.remove(position);
    }
    result
}

/// Lets user code at a key's state, and keeps the agenda in step with what it does to the timers.
#[inline(always)]
fn edit<S: State, R>(
    state: &mut S,
    agenda: &mut Agenda,
    key: EncodedKey<'_>,
    hash: u32,
    edit: impl FnOnce(&mut S) -> R,
) -> R {
    let queued = state.timers().map(|timers| timers.queued);
    let result = edit(state);
    if let Some((timers, queued)) = state.timers().zip(queued) {
        timers.queued = queued;
        agenda.note(timers, key, hash);
    }
    result
}
