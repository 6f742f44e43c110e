//! Writes keyed state for a checkpoint, and reads it back.
//!
//! Each key group that has something to say is one section: a header, and then a record for each
//! key. A key that is gone has a record with empty state. Later records replace earlier ones, and
//! a section that has the whole group replaces all before it. A section of the group after the last
//! holds the bolt's watermark and terms.

use std::mem;
use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::Bytes;

use super::table::Table;
use super::{KeyedState, State, expiry};
use crate::batch::weigh;
use crate::checkpoint::{Section, sections};
use crate::codec::{self, Decoder, Encoder};
use crate::key::{EncodedKey, KEY_GROUPS, Short, key_group};
use crate::time::Timestamp;
use crate::tuple::Data;

/// A piece ends with the section that takes it past this size, so that a resume holds little
/// besides the state.
const PIECE: usize = 32 << 20;
/// A chain is begun again before it holds this many records for each key, and a few more.
const RECORDS_PER_KEY: usize = 3;
const SPARE_RECORDS: usize = 1024;
/// Starts a long key. No short one has this tag.
const LONG: u8 = 0xc1;

/// Keyed state with its types hidden.
pub trait AnyKeyed {
    /// Saves what has changed since the last call, or everything. Says whether it is the former.
    fn save(&mut self) -> Result<(Vec<Bytes>, bool)>;

    /// Writes one key group for another executor: all of it, or what has changed since the last call.
    fn copy(&mut self, group: usize, all: bool) -> Result<Bytes>;

    /// For each key group, how many of a sample of the tuples it has had.
    fn heat(&self) -> &[u64];

    /// Takes in the records of these key groups.
    fn restore(&mut self, piece: &[u8], groups: &Range<usize>) -> Result<()>;

    /// Says that all that was restored came from one chain, to which changes can be added.
    fn continue_chain(&mut self);

    /// About how much memory it takes, going by one value of each key group.
    fn size(&self) -> usize;

    /// Whether some key has a timer in event time.
    fn awaits_event_time(&self) -> bool;

    /// Forgets how to undo the last tuple.
    fn keep(&mut self);

    /// Takes back what the last tuple did to its key's state.
    fn undo(&mut self);
}

/// What the executor's chain in the store holds.
#[derive(Default)]
pub(super) struct Written {
    /// Whether there is one, and the tables' marks say how they differ from it.
    pub is_current: bool,
    records: usize,
    /// The mean size of a record in the last save.
    record_bytes: usize,
    /// Its pieces, whose memory is used again once they are stored. Fresh memory costs page faults.
    pieces: Vec<Bytes>,
    watermark: Option<Timestamp>,
}

impl<K: Data, S: State> AnyKeyed for KeyedState<K, S> {
    fn save(&mut self) -> Result<(Vec<Bytes>, bool)> {
        self.expire_some();
        let (keys, changes) = (self.len(), self.groups.iter().map(Table::changes).sum::<usize>());
        let all = !self.written.is_current
            || (changes > 0 && changes >= keys - keys / 8)
            || self.written.records + changes > RECORDS_PER_KEY * keys + SPARE_RECORDS;
        let records = if all { keys } else { changes };
        if self.written.record_bytes == 0 {
            self.groups.iter().find_map(Table::any_value).map_or(Ok(()), codec::prove)?;
        }
        let mut expected = records * (self.written.record_bytes + 1);
        let spares = mem::take(&mut self.written.pieces).into_iter().flat_map(Bytes::try_into_mut);
        let mut spares = spares.map(|mut spare| {
            spare.clear();
            Vec::from(spare)
        });
        let (mut pieces, mut bytes) = (Vec::<Bytes>::new(), Vec::new());
        for (group, table) in self.groups.iter_mut().enumerate() {
            if let Some(whole) = extent(table, all) {
                if bytes.is_empty() {
                    // Large buffers are all of one size, so that any spare one fits.
                    let wanted = if expected < PIECE / 32 { expected } else { PIECE + PIECE / 4 };
                    let fits = |spare: &Vec<u8>| (wanted..=4 * wanted).contains(&spare.capacity());
                    bytes = spares.find(fits).unwrap_or_else(|| Vec::with_capacity(wanted));
                }
                let mut section = Section::after(bytes);
                write_group(&mut section.encoder, group, table, whole, self.expiry.is_some())?;
                bytes = section.end();
            }
            table.note_saved();
            if bytes.len() >= PIECE {
                expected = expected.saturating_sub(bytes.len());
                pieces.push(mem::take(&mut bytes).into());
            }
        }
        let before = self.written.watermark.replace(self.watermark.time);
        let has_advanced = before != self.written.watermark && self.watermark.time > Timestamp::MIN;
        if all || has_advanced {
            bytes = self.write_watermark(bytes)?;
        }
        pieces.push(bytes.into());
        let written = &mut self.written;
        let size: usize = pieces.iter().map(Bytes::len).sum();
        written.record_bytes = size.checked_div(records).unwrap_or(written.record_bytes);
        written.records =
            records + if all { 0 } else { written.records + usize::from(has_advanced) };
        (written.is_current, written.pieces) = (true, pieces.clone());
        Ok((pieces, !all))
    }

    fn copy(&mut self, group: usize, all: bool) -> Result<Bytes> {
        // The marks no longer tell what the checkpoint lacks.
        self.written.is_current = false;
        let (table, mut section) = (&mut self.groups[group], Section::after(Vec::new()));
        if let Some(whole) = extent(table, all) {
            write_group(&mut section.encoder, group, table, whole, self.expiry.is_some())?;
        }
        table.note_saved();
        Ok(self.write_watermark(section.end())?.into())
    }

    fn heat(&self) -> &[u64] {
        &*self.heat
    }

    fn restore(&mut self, piece: &[u8], groups: &Range<usize>) -> Result<()> {
        let now = expiry::now();
        for section in sections(piece) {
            let mut section = section?;
            let (group, keys, whole, timed): (usize, usize, bool, bool) = section.value()?;
            if group == KEY_GROUPS {
                self.watermark.time = self.watermark.time.max(section.value()?);
                let terms: String = section.value()?;
                ensure!(terms == self.terms, "it had {terms}, and has {} now", self.terms);
            }
            if whole && groups.contains(&group) {
                self.groups[group].drain(|_, _| ()).for_each(drop);
            }
            while groups.contains(&group) && !section.is_empty() {
                let key = read_key(&mut section)?;
                let touched = if timed { section.value()? } else { now };
                let (mut state, hash): (S, _) = (section.value()?, key.hash(self.seed));
                ensure!(key_group(hash) == group, "a key is in the wrong key group");
                // Tuples would never find a key that reads as `K` and is written another way.
                let written =
                    key.decode::<K>().map(|own| EncodedKey::new(&own, &mut self.scratch) == key);
                ensure!(written.unwrap_or(false), "its keys are of another type");
                state.timers().into_iter().for_each(|timers| self.agenda.note(timers, key, hash));
                let table = &mut self.groups[group];
                table.restore(key, hash, state, touched, keys);
                self.written.records += 1;
            }
        }
        Ok(())
    }

    fn continue_chain(&mut self) {
        self.written.is_current = true;
        self.groups.iter_mut().for_each(Table::note_saved);
    }

    fn size(&self) -> usize {
        let heap = |table: &Table<S>| table.any_value().map_or(0, |it| weigh(it) - size_of::<S>());
        let sampled: usize = self.groups.iter().map(|table| table.len() * heap(table)).sum();
        let tables: usize = self.groups.iter().map(Table::size).sum();
        (tables + sampled).max(self.len() * self.written.record_bytes)
    }

    fn awaits_event_time(&self) -> bool {
        let states =
            self.groups.iter().flat_map(|table| table.positions().map(|at| table.get(at).1));
        self.agenda.first(0).is_some()
            && states.filter_map(S::timers_set).any(|it| it.next_event().is_some())
    }

    fn keep(&mut self) {
        self.before = None;
    }

    fn undo(&mut self) {
        if let Some((key, hash, before)) = self.before.take() {
            let table = &mut self.groups[key_group(hash)];
            super::change(table, &mut self.agenda, key.encoded(), hash, |state| *state = before);
        }
    }
}

impl<K: Data, S: State> KeyedState<K, S> {
    /// Without it, a late tuple after a resume could open a window that has closed.
    fn write_watermark(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        if self.watermark.time == Timestamp::MIN && self.terms.is_empty() {
            return Ok(bytes);
        }
        let mut section = Section::after(bytes);
        section.encoder.value(&(KEY_GROUPS, 0, false, false))?;
        section.encoder.value(&self.watermark.time)?;
        section.encoder.value(&self.terms)?;
        Ok(section.end())
    }
}

/// Whether a key group has anything to say about `all` of it or about its changes, and if so whether
/// that takes the whole group.
fn extent<S: State>(table: &Table<S>, all: bool) -> Option<bool> {
    let whole = all || !table.knows_changes();
    ((whole && !all) || (if all { table.len() } else { table.changes() }) > 0).then_some(whole)
}

#[inline(never)]
fn write_group<S: State>(
    to: &mut Encoder,
    group: usize,
    table: &Table<S>,
    whole: bool,
    timed: bool,
) -> Result<()> {
    to.value(&(group, table.len(), whole, timed))?;
    for key in table.removed().filter(|_| !whole) {
        write_record(to, key, timed.then_some(0), &S::default())?;
    }
    table.unsaved(
        whole,
        #[inline(always)]
        |key, touched, state| write_record(to, key, timed.then_some(touched), state),
    )
}

#[inline(always)]
fn write_record<S: State>(
    to: &mut Encoder,
    key: EncodedKey<'_>,
    touched: Option<u64>,
    state: &S,
) -> Result<()> {
    write_key(to, key)?;
    if let Some(touched) = touched {
        to.value(&touched)?;
    }
    Ok(to.value(state)?)
}

/// A short key is its tag, a byte that says how many zeros of its payload are skipped and how
/// many bytes follow, and those bytes.
#[inline(always)]
fn write_key(to: &mut Encoder, key: EncodedKey<'_>) -> Result<()> {
    match key {
        EncodedKey::Short(short) => {
            let (bytes, [low, high]) = (short.to_bytes(), short.payload());
            let tag = bytes[Short::CAPACITY];
            if high == 0 {
                // An integer is big-endian, so its zeros are in front. Text has them behind.
                let skipped = (low | 1 << 63).trailing_zeros() / 8;
                let rest = low >> (8 * skipped);
                let length = (rest | 1).ilog2() / 8 + 1;
                to.prefix([tag, (skipped << 4 | length) as u8], 2);
                to.prefix(rest.to_le_bytes(), length as usize);
            } else {
                let length = high.ilog2() / 8 + 9;
                to.prefix([tag, length as u8], 2);
                to.prefix(bytes, length as usize);
            }
        }
        EncodedKey::Long(bytes) => {
            to.bytes.push(LONG);
            to.value(&bytes.len())?;
            to.bytes.extend_from_slice(bytes);
        }
    }
    Ok(())
}

fn read_key<'a>(from: &mut Decoder<'a>) -> Result<EncodedKey<'a>> {
    let [tag] = from.array()?;
    if tag == LONG {
        let length = from.value()?;
        return Ok(EncodedKey::Long(from.take(length)?));
    }
    let [place] = from.array()?;
    let (skipped, length) = (usize::from(place >> 4), usize::from(place & 0xf));
    let mut bytes = [0; 32];
    bytes[skipped..skipped + length].copy_from_slice(from.take(length)?);
    bytes[Short::CAPACITY] = tag;
    Ok(EncodedKey::Short(Short::from_bytes(std::array::from_fn(|at| bytes[at]))))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::key::{BorrowedKey, groups_of};
    use crate::state::Value;

    type Counts = KeyedState<String, Value<u16>>;

    fn counts() -> Counts {
        KeyedState::with(7, true, None, false, Default::default())
    }

    /// Long, short and empty keys. Zero removes the key.
    fn set(state: &mut Counts, id: u16, value: u16) -> String {
        let key = id.to_string().repeat(usize::from(id % 8));
        state.execute(key.as_str(), &BorrowedKey(str::trim_ascii), |state| {
            if value == 0 { state.take() } else { state.set(value) }
        });
        key
    }

    proptest! {
        #![proptest_config(crate::seeded(24))]

        #[test]
        fn a_chain_restores_the_state_at_its_last_save(
            rounds in prop::collection::vec(prop::collection::vec((0..4000_u16, 0..3_u16), 0..2500), 1..8),
            executors in 1..4_usize,
        ) {
            let (mut state, mut model, mut chain) = (counts(), BTreeMap::new(), Vec::new());
            for (round, changes) in rounds.iter().enumerate() {
                for &(id, value) in changes {
                    model.insert(set(&mut state, id, value), value);
                }
                model.retain(|_, value| *value != 0);
                if round == 4 {
                    state.for_each(|_, value| _ = value.get().copied().filter(|&n| n == 2).map(|_| value.take())).unwrap();
                    model.retain(|_, value| *value != 2);
                }
                let (pieces, continues) = state.save().unwrap();
                chain.truncate(if continues { chain.len() } else { 0 });
                chain.extend(pieces);
                let mut restored = BTreeMap::new();
                for index in 0..executors {
                    let mut share = counts();
                    chain.iter().for_each(|piece| share.restore(piece, &groups_of(index, executors)).unwrap());
                    share.view(|key, value| _ = restored.insert(key, *value.get().unwrap())).unwrap();
                }
                prop_assert_eq!(&restored, &model);
                if round % 3 == 2 {
                    state = counts();
                    chain.iter().for_each(|piece| state.restore(piece, &(0..KEY_GROUPS)).unwrap());
                    state.continue_chain();
                }
            }
        }
    }

    #[test]
    fn a_key_that_comes_and_goes_between_saves_leaves_no_record() {
        let mut state = counts();
        set(&mut state, 1, 1);
        state.save().unwrap();
        (2..1000).for_each(|id| _ = [1, 0].map(|value| set(&mut state, id, value)));
        assert_eq!(state.save().unwrap(), (vec![Bytes::new()], true));
    }
}
