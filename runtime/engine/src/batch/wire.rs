//! How a batch is encoded for an edge that leads to another runner.
//!
//! A parcel is a byte of flags, the hashes and the tags if it has them, and the tuples. Sized tuples
//! are in the self-describing format of checkpoints, because bincode misreads `flatten`, `untagged`
//! and `skip_serializing_if`. Both ends run the same binary, so the layout has no version.

use anyhow::{Context, Result, ensure};

use super::{Batch, Bytes, LONG, Parcel};
use crate::codec::{Decoder, Encoder};
use crate::key::Short;
use crate::tracking::Tag;
use crate::tuple::{Data, Tuple};

/// The largest encoded batch. Only a single tuple can take one near it.
pub const MAX_BATCH: usize = 256 << 20;

const HASHED: u8 = 1;
const TAGGED: u8 = 2;
const MALFORMED: &str = "a batch is malformed";

/// For each length, the bits of a cell that hold so many bytes.
static MASKS: [u128; 16] = {
    let (mut masks, mut length) = ([0; 16], 0);
    while length < 16 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

impl<T: Tuple + ?Sized> Parcel<T> {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let flag = |flag, empty: bool| if empty { 0 } else { flag };
        let mut bytes = Vec::with_capacity(32 + self.tuples.len() * 16);
        // Text is hashed again for less than it costs to encrypt and carry its hash.
        let is_text = size_of::<&T>() > size_of::<usize>();
        let hashes = if is_text { &[][..] } else { &self.hashes };
        bytes.push(flag(HASHED, hashes.is_empty()) | flag(TAGGED, self.tags.is_empty()));
        bytes.extend(hashes.iter().flat_map(|hash| hash.to_le_bytes()));
        Tag::encode(&self.tags, &mut bytes);
        let bytes = self.tuples.encode(bytes).context("a tuple does not serialise")?;
        ensure!(
            bytes.len() <= MAX_BATCH,
            "a tuple of {} MiB is past the limit of {} MiB",
            bytes.len() >> 20,
            MAX_BATCH >> 20
        );
        Ok(bytes)
    }

    pub(super) fn read(&mut self, count: usize, mut bytes: &[u8]) -> Result<()> {
        self.clear();
        let flags = *bytes.split_off_first().context(MALFORMED)?;
        if flags & HASHED != 0 {
            let hashes = bytes.split_off(..count.saturating_mul(4)).context(MALFORMED)?;
            self.hashes.extend(hashes.as_chunks().0.iter().map(|&hash| u32::from_le_bytes(hash)));
        }
        if flags & TAGGED != 0 {
            Tag::decode(&mut self.tags, count, &mut bytes).context(MALFORMED)?;
        }
        self.tuples.decode(count, bytes)
    }

    /// Finds out in a local run that the tuples could not cross to another runner.
    #[cold]
    pub fn prove(&self) -> Result<()> {
        Self::default().read(self.tuples.len(), &self.encode()?)
    }
}

pub(super) fn encode_values<T: Data>(values: &[T], bytes: Vec<u8>) -> Result<Vec<u8>> {
    let mut encoder = Encoder::after(bytes);
    values.iter().try_for_each(|value| encoder.value(value))?;
    Ok(encoder.bytes)
}

pub(super) fn decode_values<T: Data>(
    values: &mut Vec<T>,
    count: usize,
    bytes: &[u8],
) -> Result<()> {
    let mut decoder = Decoder::new(bytes);
    values.clear();
    let read = (0..count).try_for_each(|_| decoder.value().map(|value| values.push(value)));
    read.context("a tuple does not deserialise from its own serialised form")?;
    ensure!(decoder.is_empty(), MALFORMED);
    Ok(())
}

impl Bytes {
    /// Appends each cell's tag, the cells without their padding, 16 spare bytes, and the long tuples.
    pub(super) fn squeeze(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let (start, count) = (bytes.len(), self.cells.len());
        bytes.resize(start + 16 * count + 16, 0);
        let (tags, text) = bytes[start..].split_at_mut(count);
        let mut end = 0;
        // Whole cells are copied, each over the padding of the last, so no branch depends on a length.
        for (cell, tag) in self.cells.iter().zip(tags) {
            *tag = cell[Short::CAPACITY];
            text[end..end + 16].copy_from_slice(cell);
            end += usize::from(*tag) & Short::CAPACITY;
        }
        bytes.truncate(start + count + end + 16);
        bytes.extend_from_slice(&self.long);
        bytes
    }

    /// Undoes `squeeze`. Each tuple that is not short ASCII must be `valid`, or none is kept.
    pub(crate) fn spread(
        &mut self,
        count: usize,
        mut bytes: &[u8],
        valid: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        self.clear();
        let tags = bytes.split_off(..count).context(MALFORMED)?;
        let length: usize = tags.iter().map(|&tag| usize::from(tag) & Short::CAPACITY).sum();
        let (text, long) = bytes.split_at_checked(length + 16).context(MALFORMED)?;
        let (mut start, mut cells) = (0, std::mem::take(&mut self.cells));
        cells.extend(tags.iter().map(|&tag| {
            let length = usize::from(tag) & Short::CAPACITY;
            let loaded = text[start..].first_chunk().expect("16 spare bytes follow");
            start += length;
            (u128::from_le_bytes(*loaded) & MASKS[length] | u128::from(tag) << 120).to_le_bytes()
        }));
        let ascii = u128::from_le_bytes(Short::text(&[]).to_bytes());
        let unusual = (MASKS[15] / 0xff * 0x80) | (0xf0 << 120);
        for cell in cells.iter().filter(|&&cell| u128::from_le_bytes(cell) & unusual != ascii) {
            let (tag, [start, length]) = (cell[15], Short::from_bytes(*cell).payload());
            let tuple = match tag {
                LONG => long.get(start as usize..).and_then(|rest| rest.get(..length as usize)),
                0xa0..=0xaf => cell.get(..usize::from(tag) & Short::CAPACITY),
                _ => None,
            };
            ensure!(tuple.is_some_and(&valid), MALFORMED);
        }
        self.long.extend_from_slice(long);
        (self.cells, self.dealt_to) = (cells, true);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn parcel<T: Tuple + ?Sized>(tuples: &[T::Owned], hashed: bool) -> Parcel<T> {
        let mut parcel = Parcel::<T>::default();
        tuples.iter().for_each(|tuple| _ = parcel.tuples.push_owned(tuple.clone()));
        parcel.hashes.extend((0..tuples.len() as u32).map(|at| !at).filter(|_| hashed));
        parcel
    }

    fn crossed<T: Tuple + ?Sized>(tuples: &[T::Owned], hashed: bool) -> Vec<T::Owned> {
        let (sent, mut received) = (parcel::<T>(tuples, hashed), parcel::<T>(&tuples[..1], true));
        received.read(tuples.len(), &sent.encode().unwrap()).unwrap();
        assert!(received.hashes == sent.hashes || size_of::<&T>() > size_of::<usize>());
        (0..received.tuples.len()).map(|at| received.tuples.get(at).to_owned()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn tuples_cross_unchanged(
            texts in vec("[a-z]{0,17}|.{0,9}", 1..40),
            bytes in vec(vec(any::<u8>(), 0..20), 1..40),
            values in vec(any::<(i64, Option<Option<()>>, String)>(), 1..10),
            hashed: bool,
        ) {
            prop_assert_eq!(crossed::<str>(&texts, hashed), texts);
            prop_assert_eq!(crossed::<[u8]>(&bytes, hashed), bytes);
            prop_assert_eq!(crossed::<(i64, Option<Option<()>>, String)>(&values, hashed), values);
        }

        #[test]
        fn a_damaged_batch_is_refused_or_is_text(texts in vec(".{0,9}", 1..6), at: prop::sample::Index, byte: u8) {
            let mut bytes = parcel::<str>(&texts, false).encode().unwrap();
            let (at, mut received) = (at.index(bytes.len()), Parcel::<str>::default());
            prop_assert!(received.read(texts.len(), &bytes[..at]).is_err());
            bytes[at] = byte;
            let kept = received.read(texts.len(), &bytes).map_or(0, |()| texts.len());
            prop_assert_eq!(received.tuples.len(), kept);
            prop_assert!((0..kept).all(|at| str::from_utf8(received.tuples.get(at).as_bytes()).is_ok()));
        }
    }
}
