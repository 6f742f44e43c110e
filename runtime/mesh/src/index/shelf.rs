//! The subscriptions of one pattern, filed by their filters.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::keys::{Grain, Key, Keys, choices, is_open_ended, rank};
use crate::Subscription;
use crate::filter::{Field, Filter, Value};

/// A subscription, and who has it.
pub type Entry<T> = (Arc<Subscription>, T);
type Bucket<T> = SmallVec<[Entry<T>; 1]>;

/// What a key that is open to one side counts for, beside a cell with one entry.
const OPEN_ENDED: usize = 1 << 10;

/// How many events are looked up at once.
pub const RUN: usize = 32;
/// With fewer cells than this, a field's entries stay in the processor's cache.
const CACHED: usize = 4096;

/// It is small, since a broker may have one for each of very many topics.
pub struct Shelf<T> {
    /// Those with no filter.
    pub plain: Bucket<T>,
    pub filed: Option<Box<Filed<T>>>,
}

/// Those with a filter.
pub struct Filed<T> {
    /// Those whose filter has no key, and is tried on every event.
    unkeyed: Vec<Entry<T>>,
    axes: Vec<Axis<T>>,
}

/// The entries that are filed under one field.
struct Axis<T> {
    field: Field,
    /// The grains in use, and how many entries each has.
    grains: SmallVec<[(Grain, u32); 2]>,
    cells: HashMap<u64, Bucket<T>>,
    from: BTreeMap<u64, Bucket<T>>,
    up_to: BTreeMap<u64, Bucket<T>>,
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self { plain: SmallVec::new(), filed: None }
    }
}

impl<T: Copy + PartialEq> Shelf<T> {
    pub fn insert(&mut self, entry: Entry<T>) {
        let Some(filter) = &entry.0.filter else { return self.plain.push(entry) };
        let new = || Box::new(Filed { unkeyed: Vec::new(), axes: Vec::new() });
        self.filed.get_or_insert_with(new).insert(filter, &entry);
    }

    pub fn remove(&mut self, entry: &Entry<T>) {
        match entry.0.filter.as_ref().zip(self.filed.as_mut()) {
            Some((filter, filed)) => filed.remove(filter, entry),
            None => self.plain.retain(|it| !is_same(it, entry)),
        }
        self.filed.take_if(|it| it.unkeyed.is_empty() && it.axes.is_empty());
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.filed.is_none()
    }
}

impl<T: Copy + PartialEq> Filed<T> {
    /// Files it where it has the least company.
    fn insert(&mut self, filter: &Filter, entry: &Entry<T>) {
        let company = |keys: &Keys<'_>| {
            let sizes = keys.iter().filter_map(|(field, key)| {
                self.axes.iter().find(|it| it.field == **field)?.bucket(*key).map(SmallVec::len)
            });
            sizes.sum::<usize>() + usize::from(is_open_ended(keys)) * OPEN_ENDED
        };
        let Some(keys) = choices(filter).into_iter().min_by_key(company) else {
            return self.unkeyed.push(entry.clone());
        };
        for (field, key) in keys {
            let at = self.axes.iter().position(|it| it.field == *field).unwrap_or_else(|| {
                let (grains, cells, from, up_to) = Default::default();
                self.axes.push(Axis { field: field.clone(), grains, cells, from, up_to });
                self.axes.len() - 1
            });
            self.axes[at].insert(key, entry.clone());
        }
    }

    fn remove(&mut self, filter: &Filter, entry: &Entry<T>) {
        let choices = choices(filter);
        if choices.is_empty() {
            self.unkeyed.retain(|it| !is_same(it, entry));
        }
        for (field, key) in choices.concat() {
            self.axes
                .iter_mut()
                .filter(|it| it.field == *field)
                .for_each(|it| it.remove(key, entry));
        }
        self.axes.retain(|it| !(it.cells.is_empty() && it.from.is_empty() && it.up_to.is_empty()));
    }

    /// Adds the entries of the cells that these events are in, each with its event's position.
    ///
    /// It goes a step at a time over all of them, so that the waits for memory overlap.
    pub fn look_up<'a>(&'a self, events: &[&[u8]], found: &mut Vec<(usize, &'a Entry<T>)>) {
        for axis in self.axes.iter().filter(|it| !it.cells.is_empty()) {
            let values = SmallVec::<[_; RUN]>::from_iter(events.iter().map(|it| axis.field.of(it)));
            for (grain, _) in &axis.grains {
                let cells =
                    SmallVec::<[_; RUN]>::from_iter(values.iter().map(|it| grain.cell(*it)));
                let buckets = cells.iter().map(|cell| axis.cells.get(&(*cell)?));
                for (at, bucket) in SmallVec::<[_; RUN]>::from_iter(buckets).into_iter().enumerate()
                {
                    found.extend(bucket.into_iter().flatten().map(|entry| (at, entry)));
                }
            }
        }
    }

    /// Whether its entries are too many to stay in the processor's cache.
    pub fn is_large(&self) -> bool {
        self.axes.iter().any(|it| it.cells.len() > CACHED)
    }

    /// The entries that are in no cell, and might pass this event.
    pub fn uncelled<'a>(&'a self, event: &[u8]) -> impl Iterator<Item = &'a Entry<T>> {
        let axes = self.axes.iter().filter(|it| !(it.from.is_empty() && it.up_to.is_empty()));
        axes.flat_map(|axis| axis.bounded(axis.field.of(event))).chain(&self.unkeyed)
    }

    /// The entries that might pass an event which has some of these values.
    pub fn near<'a>(
        &'a self,
        values: &[(&Field, Value<'_>)],
    ) -> impl Iterator<Item = &'a Entry<T>> {
        let keyed = values.iter().flat_map(move |&(field, value)| {
            self.axes.iter().filter(move |axis| axis.field == *field).flat_map(move |axis| {
                let cells = axis
                    .grains
                    .iter()
                    .filter_map(move |(grain, _)| axis.cells.get(&grain.cell(value)?));
                cells.flatten().chain(axis.bounded(value))
            })
        });
        keyed.chain(&self.unkeyed)
    }

    /// All the entries that have a filter.
    pub fn filtered(&self) -> impl Iterator<Item = &Entry<T>> {
        let buckets = (self.axes.iter())
            .flat_map(|it| it.cells.values().chain(it.from.values()).chain(it.up_to.values()));
        buckets.flatten().chain(&self.unkeyed)
    }
}

fn is_same<T: PartialEq>(one: &Entry<T>, other: &Entry<T>) -> bool {
    one.1 == other.1 && one.0 == other.0
}

impl<T: PartialEq> Axis<T> {
    /// The entries whose thresholds this value is within.
    fn bounded<'a>(&'a self, value: Value<'_>) -> impl Iterator<Item = &'a Entry<T>> + use<'a, T> {
        let within = |rank| self.from.range(..=rank).chain(self.up_to.range(rank..).rev());
        value.number().map(rank).into_iter().flat_map(within).flat_map(|(_, bucket)| bucket)
    }

    fn bucket(&self, key: Key) -> Option<&Bucket<T>> {
        match key {
            Key::Cell(_, cell) => self.cells.get(&cell),
            Key::From(rank) => self.from.get(&rank),
            Key::UpTo(rank) => self.up_to.get(&rank),
        }
    }

    fn bucket_mut(&mut self, key: Key) -> &mut Bucket<T> {
        match key {
            Key::Cell(_, cell) => self.cells.entry(cell).or_default(),
            Key::From(rank) => self.from.entry(rank).or_default(),
            Key::UpTo(rank) => self.up_to.entry(rank).or_default(),
        }
    }

    fn insert(&mut self, key: Key, entry: Entry<T>) {
        if let Key::Cell(grain, _) = key {
            match self.grains.iter_mut().find(|(known, _)| *known == grain) {
                Some((_, entries)) => *entries += 1,
                None => self.grains.push((grain, 1)),
            }
        }
        self.bucket_mut(key).push(entry);
    }

    fn remove(&mut self, key: Key, entry: &Entry<T>) {
        let bucket = self.bucket_mut(key);
        let removed =
            bucket.iter().position(|it| is_same(it, entry)).map(|at| bucket.swap_remove(at));
        match (key, bucket.is_empty()) {
            (Key::Cell(_, cell), true) => drop(self.cells.remove(&cell)),
            (Key::From(rank), true) => drop(self.from.remove(&rank)),
            (Key::UpTo(rank), true) => drop(self.up_to.remove(&rank)),
            _ => {}
        }
        if let (Key::Cell(grain, _), Some(_)) = (key, removed) {
            self.grains.retain(|(known, entries)| {
                *entries -= u32::from(*known == grain);
                *entries > 0
            });
        }
    }
}
