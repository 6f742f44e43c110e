//! A sorted map for a key's state. Most keys have one entry, which takes no allocation, and a hot key
//! with very many stays quick in any order of arrival.

use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;

use itertools::Either;
use koel_engine::Timestamp;
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

/// Up to so many entries are kept in a row.
const FEW: usize = 32;

#[derive(Clone)]
pub(super) enum Sorted<K, V> {
    Few(SmallVec<[(K, V); 1]>),
    Many(BTreeMap<K, V>),
}

impl<K, V> Default for Sorted<K, V> {
    #[inline]
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl<K: Ord + Copy, V> Sorted<K, V> {
    fn len(&self) -> usize {
        match self {
            Self::Few(few) => few.len(),
            Self::Many(many) => many.len(),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<(K, &V)> {
        match self {
            Self::Few(few) => few.first().map(|(key, value)| (*key, value)),
            Self::Many(many) => many.first_key_value().map(|(key, value)| (*key, value)),
        }
    }

    /// The last entry at or before `key`.
    #[inline]
    pub fn floor(&mut self, key: K) -> Option<(K, &mut V)> {
        match self {
            Self::Few(few) => few.iter_mut().rfind(|it| it.0 <= key).map(|it| (it.0, &mut it.1)),
            Self::Many(many) => many.range_mut(..=key).next_back().map(|it| (*it.0, it.1)),
        }
    }

    pub fn range(&mut self, keys: RangeInclusive<K>) -> impl Iterator<Item = (K, &mut V)> {
        match self {
            Self::Few(few) => Either::Left(
                few.iter_mut().filter(move |it| keys.contains(&it.0)).map(|it| (it.0, &mut it.1)),
            ),
            Self::Many(many) => Either::Right(many.range_mut(keys).map(|it| (*it.0, it.1))),
        }
    }

    /// Adds an entry, in place of any with that key.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        match self {
            Self::Few(few) if few.len() >= FEW => {
                *self = Self::Many(mem::take(few).into_iter().chain([(key, value)]).collect())
            }
            Self::Few(few) => match few.iter().rposition(|it| it.0 <= key) {
                Some(at) if few[at].0 == key => few[at].1 = value,
                before => few.insert(before.map_or(0, |at| at + 1), (key, value)),
            },
            Self::Many(many) => _ = many.insert(key, value),
        }
    }

    #[inline]
    pub fn remove(&mut self, key: K) -> Option<V> {
        match self {
            Self::Few(few) => few.iter().position(|it| it.0 == key).map(|at| few.remove(at).1),
            Self::Many(many) => many.remove(&key),
        }
    }

    /// Removes the first entry if it is `due`.
    #[inline]
    pub fn pop_if(&mut self, due: impl FnOnce(K, &V) -> bool) -> Option<(K, V)> {
        self.first().filter(|&(key, value)| due(key, value))?;
        match self {
            Self::Few(few) => Some(few.remove(0)),
            Self::Many(many) => many.pop_first(),
        }
    }
}

/// Tuples by time, and then in order of arrival.
pub(super) type Timeline<T> = Sorted<(Timestamp, u32), T>;

impl<T> Timeline<T> {
    pub fn add(&mut self, time: Timestamp, tuple: T) {
        let twin = self.floor((time, u32::MAX)).filter(|(key, _)| key.0 == time);
        let number = twin.map_or(0, |(key, _)| key.1 + 1);
        self.insert((time, number), tuple);
    }

    pub fn between(&mut self, from: Timestamp, to: Timestamp) -> impl Iterator<Item = &mut T> {
        self.range((from, 0)..=(to, u32::MAX)).map(|(_, tuple)| tuple)
    }

    pub fn earliest(&self) -> Option<Timestamp> {
        self.first().map(|((time, _), _)| time)
    }

    /// Removes the first tuple if it is from before `time`. All are before the finish.
    pub fn pop_before(&mut self, time: Timestamp) -> Option<(Timestamp, T)> {
        self.pop_if(|key, _| key.0 < time || time == Timestamp::MAX)
            .map(|((time, _), tuple)| (time, tuple))
    }
}

impl<K: Ord + Copy + Serialize, V: Serialize> Serialize for Sorted<K, V> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut entries = to.serialize_seq(Some(self.len()))?;
        match self {
            Self::Few(few) => few.iter().try_for_each(|entry| entries.serialize_element(entry)),
            Self::Many(many) => many.iter().try_for_each(|entry| entries.serialize_element(&entry)),
        }?;
        entries.end()
    }
}

impl<'de, K: Ord + Copy + Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Sorted<K, V> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut sorted = Self::default();
        Vec::deserialize(from)?.into_iter().for_each(|(key, value)| sorted.insert(key, value));
        Ok(sorted)
    }
}
