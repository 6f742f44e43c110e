//! How tuples are packed for an edge, and read back.

mod wire;

use std::any::Any;
use std::borrow::Borrow;
use std::ops::Range;
use std::{io, mem};

use anyhow::Result;
use bincode::enc::write::SizeWriter;

pub use self::wire::MAX_BATCH;
use crate::executor::Pace;
use crate::fault::{blame, caught};
use crate::key::Short;
use crate::raw::Deal;
pub(crate) use crate::raw::Texts;
use crate::tracking::Tag;
use crate::tuple::{Data, Tuple};

/// A reusable buffer of tuples.
pub trait Batch<T: ToOwned + ?Sized>: Default + Send + 'static {
    /// Whether `push` allocates nothing.
    const COPIES_CHEAPLY: bool = true;

    /// Whether a tuple is sized and owns no memory, so that copying is all there is to it.
    const PLAIN: bool = false;

    /// Appends a copy of `tuple`, and returns about how many bytes it holds.
    fn push(&mut self, tuple: &T) -> usize;

    /// Like `push`, but may keep `tuple` itself.
    #[inline(always)]
    fn push_owned(&mut self, tuple: T::Owned) -> usize {
        self.push(tuple.borrow())
    }

    /// Appends all of `tuples`.
    fn extend(&mut self, tuples: impl Iterator<Item = T::Owned>) {
        tuples.for_each(|tuple| _ = self.push_owned(tuple));
    }

    /// The tuple at `index`, which must be below `len`.
    fn get(&self, index: usize) -> &T;

    /// The tuple at `index` as a key, if it is text that is already packed that way.
    #[inline(always)]
    fn packed(&self, _index: usize) -> Option<Short> {
        None
    }

    /// Removes the only tuple.
    fn take_only(&mut self) -> T::Owned {
        let tuple = self.get(0).to_owned();
        self.clear();
        tuple
    }

    /// Passes the tuples to `take` until it fails. The caller must clear the batch.
    fn try_drain<E>(&mut self, mut take: impl FnMut(T::Owned) -> Result<(), E>) -> Result<(), E> {
        (0..self.len()).try_for_each(|index| take(self.get(index).to_owned()))
    }

    /// Moves each tuple to the end of its lane's batch.
    fn deal<'a>(&mut self, deal: &Deal, lanes: impl Iterator<Item = &'a mut Self>);

    /// Appends the tuples to `bytes`, for another runner.
    fn encode(&self, bytes: Vec<u8>) -> Result<Vec<u8>>;

    /// Replaces the tuples with the `count` that `encode` wrote.
    fn decode(&mut self, count: usize, bytes: &[u8]) -> Result<()>;

    /// The number of tuples.
    fn len(&self) -> usize;

    /// Removes the tuples and keeps the memory.
    fn clear(&mut self);
}

/// A batch of sized tuples, kept as they are.
pub struct Values<T>(Vec<T>);

impl<T> Default for Values<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Data> Batch<T> for Values<T> {
    const COPIES_CHEAPLY: bool = Self::PLAIN;
    const PLAIN: bool = !mem::needs_drop::<T>();

    #[inline(always)]
    fn push(&mut self, tuple: &T) -> usize {
        self.push_owned(tuple.clone())
    }

    #[inline(always)]
    fn push_owned(&mut self, tuple: T) -> usize {
        let bytes = weigh(&tuple);
        self.0.push(tuple);
        bytes
    }

    #[inline(always)]
    fn extend(&mut self, tuples: impl Iterator<Item = T>) {
        self.0.extend(tuples);
    }

    #[inline(always)]
    fn get(&self, index: usize) -> &T {
        &self.0[index]
    }

    #[inline(always)]
    fn take_only(&mut self) -> T {
        self.0.pop().expect("the batch has a tuple")
    }

    #[inline(always)]
    fn try_drain<E>(&mut self, take: impl FnMut(T) -> Result<(), E>) -> Result<(), E> {
        self.0.drain(..).try_for_each(take)
    }

    #[inline(always)]
    fn deal<'a>(&mut self, deal: &Deal, lanes: impl Iterator<Item = &'a mut Self>) {
        deal.apply(&mut self.0, lanes.map(|values| &mut values.0));
    }

    fn encode(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        wire::encode_values(&self.0, bytes)
    }

    fn decode(&mut self, count: usize, bytes: &[u8]) -> Result<()> {
        wire::decode_values(&mut self.0, count, bytes)
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.0.clear();
    }
}

impl<T> Values<T> {
    pub(crate) fn as_slice(&self) -> &[T] {
        &self.0
    }
}

/// About how many bytes `value` holds. Its encoded size stands in for what it has on the heap.
#[inline(always)]
pub(crate) fn weigh<T: Data>(value: &T) -> usize {
    if !mem::needs_drop::<T>() {
        return size_of::<T>();
    }
    let mut size = SizeWriter::default();
    let encoded =
        match bincode::serde::encode_into_writer(value, &mut size, bincode::config::legacy()) {
            Ok(()) => size.bytes_written,
            Err(_) => weigh_self_describing(value),
        };
    encoded.max(size_of::<T>())
}

/// Weighs the shapes that bincode refuses, such as `#[serde(flatten)]`.
#[cold]
fn weigh_self_describing<T: Data>(value: &T) -> usize {
    struct Tally(usize);

    impl io::Write for Tally {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut tally = Tally(0);
    // A value that refuses to be encoded weighs as much as it wrote before refusing.
    let _ = rmp_serde::encode::write(&mut tally, value);
    tally.0
}

/// A batch of byte strings, in 16-byte cells so that a short one is copied without `memcpy`.
///
/// A cell is up to 15 bytes as [`Short::text`] packs them, or a range of `long` tagged `LONG`.
#[derive(Default)]
pub struct Bytes {
    cells: Vec<[u8; 16]>,
    long: Vec<u8>,
    /// The indexes of the long tuples that were pushed, as opposed to dealt, to this batch.
    long_cells: Vec<usize>,
    /// Whether tuples were dealt to it. It cannot then be dealt itself.
    dealt_to: bool,
}

const LONG: u8 = 0xff;

/// Appends `tuple` to `long`, and returns its cell.
fn store_long(long: &mut Vec<u8>, tuple: &[u8]) -> [u8; 16] {
    let start = long.len() as u64;
    long.extend_from_slice(tuple);
    Short::new([start, tuple.len() as u64], LONG).to_bytes()
}

impl Bytes {
    #[inline(never)]
    fn push_long(&mut self, tuple: &[u8]) -> usize {
        self.long_cells.push(self.cells.len());
        self.cells.push(store_long(&mut self.long, tuple));
        size_of::<Short>() + tuple.len()
    }

    /// The cell at `index`, if it holds the bytes themselves.
    #[inline(always)]
    pub(crate) fn short(&self, index: usize) -> Option<Short> {
        let cell = &self.cells[index];
        (cell[Short::CAPACITY] != LONG).then(|| Short::from_bytes(*cell))
    }
}

impl Batch<[u8]> for Bytes {
    #[inline(always)]
    fn push(&mut self, tuple: &[u8]) -> usize {
        if tuple.len() > Short::CAPACITY {
            return self.push_long(tuple);
        }
        self.cells.push(Short::text(tuple).to_bytes());
        size_of::<Short>()
    }

    #[inline(always)]
    fn get(&self, index: usize) -> &[u8] {
        let cell = &self.cells[index];
        if cell[Short::CAPACITY] != LONG {
            return &cell[..usize::from(cell[Short::CAPACITY]) & Short::CAPACITY];
        }
        let [start, length] = Short::from_bytes(*cell).payload();
        &self.long[start as usize..][..length as usize]
    }

    #[inline(always)]
    fn deal<'a>(&mut self, deal: &Deal, lanes: impl Iterator<Item = &'a mut Self>) {
        assert!(!self.dealt_to, "a batch that was dealt to does not know its long tuples");
        let mut lanes: Vec<_> = lanes.collect();
        lanes.iter_mut().for_each(|lane| lane.dealt_to = true);
        // Long tuples are copied first, and their cells pointed at the copies.
        for &index in &self.long_cells {
            self.cells[index] = store_long(&mut lanes[deal.lane(index)].long, self.get(index));
        }
        deal.apply(&mut self.cells, lanes.into_iter().map(|bytes| &mut bytes.cells));
        self.clear();
    }

    fn encode(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.squeeze(bytes))
    }

    fn decode(&mut self, count: usize, bytes: &[u8]) -> Result<()> {
        self.spread(count, bytes, |_| true)
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline(always)]
    fn clear(&mut self) {
        self.cells.clear();
        self.long.clear();
        self.long_cells.clear();
        self.dealt_to = false;
    }
}

/// A batch with, on a keyed edge, the hash of each tuple's key, and under tracking its tag.
pub(crate) struct Parcel<T: Tuple + ?Sized> {
    pub tuples: T::Batch,
    pub hashes: Vec<u32>,
    pub tags: Vec<Tag>,
}

impl<T: Tuple + ?Sized> Default for Parcel<T> {
    fn default() -> Self {
        Self { tuples: T::Batch::default(), hashes: Vec::new(), tags: Vec::new() }
    }
}

/// A parcel with its tuple type hidden.
pub(crate) trait AnyParcel: Any + Send {
    fn tags(&self) -> &[Tag];

    /// Replaces the contents with the `count` tuples that another runner has encoded.
    fn decode(&mut self, count: usize, bytes: &[u8]) -> Result<()>;
}

impl<T: Tuple + ?Sized> AnyParcel for Parcel<T> {
    fn tags(&self) -> &[Tag] {
        &self.tags
    }

    fn decode(&mut self, count: usize, bytes: &[u8]) -> Result<()> {
        self.read(count, bytes)
    }
}

impl<T: Tuple + ?Sized> Parcel<T> {
    pub fn clear(&mut self) {
        self.tuples.clear();
        self.hashes.clear();
        self.tags.clear();
    }
}

/// The unread tuples of a batch.
///
/// The iterator ends early when the executor has to pause. What is left comes in a later call.
pub struct Tuples<'a, T: Tuple + ?Sized> {
    batch: &'a T::Batch,
    hashes: &'a [u32],
    position: usize,
    end: usize,
    pace: Option<&'a Pace>,
}

impl<'a, T: Tuple + ?Sized> Tuples<'a, T> {
    #[inline(always)]
    pub(crate) fn new(parcel: &'a Parcel<T>, unread: Range<usize>, pace: &'a Pace) -> Self {
        let Parcel { tuples: batch, hashes, .. } = parcel;
        Self { batch, hashes, position: unread.start, end: unread.end, pace: Some(pace) }
    }

    /// Hands the tuples to user code. An error or a panic is blamed on the last one that it took.
    #[inline(always)]
    pub(crate) fn feed(&mut self, take: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        caught(|| take(self)).map_err(|error| match self.position.checked_sub(1) {
            Some(last) => blame(self.batch.get(last), error),
            None => error,
        })
    }

    /// The tuples of `batch`, with no pause.
    #[inline(always)]
    pub(crate) fn all(batch: &'a T::Batch) -> Self {
        Self { batch, hashes: &[], position: 0, end: batch.len(), pace: None }
    }

    /// The index of the next tuple.
    #[inline(always)]
    pub(crate) fn reached(&self) -> usize {
        self.position
    }

    /// The whole batch, its key hashes if it has any, and the indexes of the next `most` tuples.
    /// There are none if the executor has to pause.
    #[inline(always)]
    pub(crate) fn peek(&self, most: usize) -> (&'a T::Batch, &'a [u32], Range<usize>) {
        let end = if self.is_paused() { self.position } else { self.end.min(self.position + most) };
        (self.batch, self.hashes, self.position..end)
    }

    /// Marks the tuples before `index` as read.
    #[inline(always)]
    pub(crate) fn reach(&mut self, index: usize) {
        self.position = index;
    }

    #[inline(always)]
    pub(crate) fn is_paused(&self) -> bool {
        self.pace.is_some_and(Pace::is_paused)
    }
}

impl<'a, T: Data> Tuples<'a, T> {
    /// The unread tuples, or none if the executor has to pause.
    #[inline(always)]
    pub fn unread(&self) -> &'a [T] {
        let (batch, _, unread) = self.peek(self.end);
        &batch.as_slice()[unread]
    }
}

impl<'a, T: Tuple + ?Sized> Iterator for Tuples<'a, T> {
    type Item = &'a T;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a T> {
        if self.position >= self.end || self.is_paused() {
            return None;
        }
        let tuple = self.batch.get(self.position);
        self.position += 1;
        Some(tuple)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use serde::{Deserialize, Serialize};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn texts_read_back_like_a_vector(texts in prop::collection::vec(".{0,20}", 0..40)) {
            let mut batch = Texts::default();
            batch.push("left over from the last use");
            batch.clear();
            for text in &texts {
                batch.push(text);
            }
            let read: Vec<_> = (0..batch.len()).map(|index| batch.get(index)).collect();
            prop_assert_eq!(read, texts.iter().collect::<Vec<_>>());
        }
    }

    #[test]
    fn weight_includes_the_heap() {
        #[derive(Clone, Serialize, Deserialize)]
        struct Flattened {
            #[serde(flatten)]
            fields: BTreeMap<String, String>,
        }

        let large = "x".repeat(100_000);
        assert_eq!(weigh(&(1_u64, 2_u64)), 16);
        assert_eq!(weigh(&vec![large.clone()]), 100_016);
        assert!(weigh(&Flattened { fields: [("a".into(), large)].into() }) > 100_000);
    }
}
