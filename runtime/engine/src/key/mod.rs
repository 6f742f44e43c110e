//! Keys: their canonical bytes, their stable hash, and the key group that the hash picks.
//!
//! A key is its text or its MessagePack encoding, so state tables need not know its type, `str` and `String`
//! are the same key, and the hash is the same in every build.

mod scalar;
mod short;

use std::hash::Hash;
use std::ops::Range;
use std::{fmt, ptr};

use anyhow::{Context, Result};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub(crate) use short::Short;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::scalar::Encoded;
use crate::batch::Batch;
use crate::tuple::{Data, Tuple};

/// The number of key groups. A key group is the unit of keyed state that has one owner.
pub const KEY_GROUPS: usize = 256;

/// Starts a long key that is not text. UTF-8 never has this byte.
const NOT_TEXT: u8 = 0xc1;

/// What a stream can be grouped by. Two keys are the same when they serialise the same.
///
/// `Eq + Hash` keeps out floats and hash maps, whose equal values may serialise differently.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key",
    note = "a key is text, bytes, an integer, or a type with `#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]`"
)]
pub trait Key: Tuple + Eq + Hash {}

impl<K: Tuple + Eq + Hash + ?Sized> Key for K {}

/// Finds the key of a tuple. It runs on both sides of an edge and must give both the same answer.
pub trait KeyFn<T: ?Sized>: Clone + Send + Sync + 'static {
    /// The key's owned form.
    type Key: Data;

    /// The canonical bytes of the key of `tuple`.
    #[doc(hidden)]
    fn encode<'a>(&self, tuple: &'a T, scratch: &'a mut Vec<u8>) -> EncodedKey<'a>;

    /// The key of `tuple`.
    #[doc(hidden)]
    fn owned(&self, tuple: &T) -> Result<Self::Key> {
        self.encode(tuple, &mut Vec::new()).decode()
    }

    /// Like `encode`, for a tuple of text that a batch may hold `packed` as a key already.
    #[doc(hidden)]
    #[inline(always)]
    fn encode_packed<'a>(
        &self,
        tuple: &'a T,
        _packed: Option<Short>,
        scratch: &'a mut Vec<u8>,
    ) -> EncodedKey<'a> {
        self.encode(tuple, scratch)
    }
}

/// A key that is a part of the tuple.
#[derive(Clone)]
pub struct BorrowedKey<F>(pub F);

impl<T: ?Sized, K: Key + ?Sized, F> KeyFn<T> for BorrowedKey<F>
where
    F: Fn(&T) -> &K + Clone + Send + Sync + 'static,
{
    type Key = K::Owned;

    #[inline(always)]
    fn encode<'a>(&self, tuple: &'a T, scratch: &'a mut Vec<u8>) -> EncodedKey<'a> {
        self.encode_packed(tuple, None, scratch)
    }

    #[inline(always)]
    fn encode_packed<'a>(
        &self,
        tuple: &'a T,
        packed: Option<Short>,
        scratch: &'a mut Vec<u8>,
    ) -> EncodedKey<'a> {
        let key = (self.0)(tuple);
        match (key.as_text(), packed) {
            // For `|word| word` the compiler works this out.
            (Some(text), Some(packed))
                if ptr::addr_eq(text, tuple) && text.len() == size_of_val(tuple) =>
            {
                EncodedKey::Short(packed)
            }
            (Some(text), _) if text.len() > Short::CAPACITY => EncodedKey::Long(text.as_bytes()),
            _ => EncodedKey::new(key, scratch),
        }
    }
}

/// A key that is computed from the tuple.
#[derive(Clone)]
pub struct ComputedKey<F>(pub F);

impl<T: ?Sized, K: Key + Data, F> KeyFn<T> for ComputedKey<F>
where
    F: Fn(&T) -> K + Clone + Send + Sync + 'static,
{
    type Key = K;

    #[inline(always)]
    fn encode<'a>(&self, tuple: &'a T, scratch: &'a mut Vec<u8>) -> EncodedKey<'a> {
        EncodedKey::new(&(self.0)(tuple), scratch)
    }
}

/// A key's canonical bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EncodedKey<'a> {
    /// Up to 16 bytes of MessagePack, with the first as the tag.
    Short(Short),
    /// Longer text as it is, or `NOT_TEXT` and then MessagePack.
    Long(&'a [u8]),
}

impl<'a> EncodedKey<'a> {
    #[inline(always)]
    pub(crate) fn new<K: Serialize + ?Sized>(key: &K, scratch: &'a mut Vec<u8>) -> Self {
        match scalar::encode(key, scratch) {
            Some(Encoded::Short(short)) => Self::Short(short),
            Some(Encoded::Text) => Self::Long(scratch),
            None => match serialize(key, scratch) {
                [_, marker, rest @ ..] if rest.len() <= Short::CAPACITY => {
                    Self::Short(Short::pack(rest, *marker))
                }
                bytes => Self::Long(bytes),
            },
        }
    }

    #[inline(always)]
    pub(crate) fn hash(self, seed: u64) -> u32 {
        let hash = match self {
            Self::Short(short) => xxh3_64_with_seed(&short.to_bytes(), seed),
            Self::Long(bytes) => hash_long(bytes, seed),
        };
        hash as u32
    }

    #[inline(always)]
    pub(crate) fn decode<K: Data>(self) -> Result<K> {
        match self {
            Self::Short(short) if let Some(integer) = scalar::decode(short) => Ok(integer),
            _ => self.decode_any(),
        }
    }

    fn decode_any<K: Data>(self) -> Result<K> {
        match self {
            // The padding follows a whole value, and is not read.
            Self::Short(short) => rmp_serde::from_slice(
                &u128::from_le_bytes(short.to_bytes()).rotate_left(8).to_le_bytes(),
            ),
            Self::Long([NOT_TEXT, encoded @ ..]) => rmp_serde::from_slice(encoded),
            Self::Long(text) => rmp_serde::from_slice(&rmp_serde::to_vec(str::from_utf8(text)?)?),
        }
        .context("a key does not deserialise from its own serialised form")
    }
}

#[inline(never)]
fn serialize<'a, K: Serialize + ?Sized>(key: &K, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    scratch.push(NOT_TEXT);
    // With field names, so that skipped fields cannot make two keys alike.
    if let Err(error) = rmp_serde::encode::write_named(scratch, key) {
        // Only the user's `Serialize` can fail, and the executor reports this as it does a panic there.
        panic!("a key does not serialise: {error}");
    }
    scratch
}

#[inline(never)]
fn hash_long(bytes: &[u8], seed: u64) -> u64 {
    xxh3_64_with_seed(bytes, seed)
}

/// An [`EncodedKey`] that owns its bytes.
#[derive(Clone)]
pub(crate) enum OwnedKey {
    Short(Short),
    Long(Box<[u8]>),
}

impl OwnedKey {
    pub fn new(key: EncodedKey<'_>) -> Self {
        match key {
            EncodedKey::Short(short) => Self::Short(short),
            EncodedKey::Long(bytes) => Self::Long(bytes.into()),
        }
    }

    #[inline(always)]
    pub fn encoded(&self) -> EncodedKey<'_> {
        match self {
            Self::Short(short) => EncodedKey::Short(*short),
            Self::Long(bytes) => EncodedKey::Long(bytes),
        }
    }
}

/// One number or one string of bytes, because every partial total that crosses runners has a key.
impl Serialize for OwnedKey {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Short(short) => to.serialize_u128(u128::from_le_bytes(short.to_bytes())),
            Self::Long(bytes) => to.serialize_bytes(bytes),
        }
    }
}

impl<'de> Deserialize<'de> for OwnedKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;

        impl Visitor<'_> for Either {
            type Value = OwnedKey;

            fn expecting(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
                text.write_str("a key")
            }

            fn visit_u128<E: de::Error>(self, short: u128) -> Result<OwnedKey, E> {
                Ok(OwnedKey::Short(Short::from_bytes(short.to_le_bytes())))
            }

            fn visit_bytes<E: de::Error>(self, long: &[u8]) -> Result<OwnedKey, E> {
                Ok(OwnedKey::Long(long.into()))
            }
        }

        from.deserialize_any(Either)
    }
}

/// Appends the hash of each tuple's key.
#[inline(never)]
pub(crate) fn hash_all<T: Tuple + ?Sized>(
    tuples: &T::Batch,
    key: &impl KeyFn<T>,
    seed: u64,
    scratch: &mut Vec<u8>,
    hashes: &mut Vec<u32>,
) {
    hashes.extend((0..tuples.len()).map(|index| {
        key.encode_packed(tuples.get(index), tuples.packed(index), scratch).hash(seed)
    }));
}

/// The key group of a hash: its top byte. State tables use the other bits.
#[inline(always)]
pub(crate) fn key_group(hash: u32) -> usize {
    (hash >> 24) as usize
}

/// The executor that owns `group`. Each has one run of neighbouring groups.
#[inline(always)]
pub(crate) fn owner(group: usize, executors: usize) -> u8 {
    // In 16 bits, so that a loop of these is vectorised.
    ((group as u16 * executors as u16) >> KEY_GROUPS.ilog2()) as u8
}

/// The key groups that executor `index` owns.
pub(crate) fn groups_of(index: usize, executors: usize) -> Range<usize> {
    (index * KEY_GROUPS).div_ceil(executors)..((index + 1) * KEY_GROUPS).div_ceil(executors)
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;
    use std::net::Ipv4Addr;

    use proptest::prelude::*;

    use super::*;
    use crate::codec;

    fn round_trip<K: Data + PartialEq + Debug>(key: K) {
        let owned = OwnedKey::new(EncodedKey::new(&key, &mut Vec::new()));
        let crossed: OwnedKey = codec::decode(&codec::encode(&owned).unwrap()).unwrap();
        assert_eq!(crossed.encoded().decode::<K>().unwrap(), key);
    }

    fn hash<K: Serialize + ?Sized>(key: &K, seed: u64) -> u32 {
        EncodedKey::new(key, &mut Vec::new()).hash(seed)
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Id(u32);

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(i64),
        Named { name: String },
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn keys_decode_to_themselves(text in ".{0,20}", signed: i64, unsigned: u32, bytes: Vec<u8>) {
            round_trip(signed);
            round_trip(signed as i8);
            round_trip(u128::from(unsigned));
            round_trip(Id(unsigned));
            round_trip(Ipv4Addr::from(unsigned));
            round_trip(bytes);
            round_trip((text.clone(), unsigned, Some(signed)));
            round_trip(Untagged::Number(signed));
            round_trip(Untagged::Named { name: text.clone() });
            round_trip(text);
        }

        #[test]
        fn borrowed_and_owned_keys_agree(text in ".{0,20}", bytes: Vec<u8>) {
            let (whole, scratch) = (BorrowedKey(str::trim_ascii_end), &mut Vec::new());
            prop_assert_eq!(whole.encode(text.as_str(), scratch).hash(1), hash(&text.trim_ascii_end().to_owned(), 1));
            prop_assert_eq!(hash(bytes.as_slice(), 1), hash(&bytes, 1));
        }
    }

    #[test]
    fn the_hash_is_xxh3_of_the_documented_bytes() {
        let xxh3 = |bytes: &[u8]| xxh3_64_with_seed(bytes, 9) as u32;
        assert_eq!(hash("koel", 9), xxh3(b"koel\0\0\0\0\0\0\0\0\0\0\0\xa4"));
        assert_eq!(hash(&258_u16, 9), xxh3(b"\0\0\0\0\0\0\x01\x02\0\0\0\0\0\0\0\xcf"));
        assert_eq!(hash(&(1, true), 9), xxh3(b"\x01\xc3\0\0\0\0\0\0\0\0\0\0\0\0\0\x92"));
        assert_eq!(hash("sixteen letters!", 9), xxh3(b"sixteen letters!"));
        assert_eq!(hash(&["sixteen letters!"], 9), xxh3(b"\xc1\x91\xb0sixteen letters!"));
    }

    #[test]
    fn key_groups_are_dealt_evenly() {
        for executors in 1..=KEY_GROUPS {
            let mut groups = vec![0; executors];
            (0..KEY_GROUPS).for_each(|group| groups[usize::from(owner(group, executors))] += 1);
            let share = KEY_GROUPS / executors;
            assert!(groups.iter().all(|&count| count == share || count == share + 1));
            for index in 0..executors {
                let owned =
                    (0..KEY_GROUPS).filter(|&group| usize::from(owner(group, executors)) == index);
                assert!(owned.eq(groups_of(index, executors)));
            }
        }
    }
}
