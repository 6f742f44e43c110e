//! Encodes an integer or text as a key, and decodes an integer, without the cost of a general encoder.
//!
//! Once inlined, the serializer here tells those keys from all others at compile time.

use std::fmt::Display;

use serde::de::value::{I64Deserializer, U64Deserializer};
use serde::de::{self, DeserializeOwned};
use serde::ser::{Error, Impossible, Serialize, Serializer};

use super::Short;

// MessagePack's markers.
const UINT64: u8 = 0xcf;
const INT64: u8 = 0xd3;

/// The encoded key, if it is an integer or text.
#[inline(always)]
pub(super) fn encode<K: Serialize + ?Sized>(key: &K, scratch: &mut Vec<u8>) -> Option<Encoded> {
    key.serialize(Scalar(scratch)).ok()
}

/// The key, if it is an integer that `K` reads as it is.
#[inline(always)]
pub(super) fn decode<K: DeserializeOwned>(key: Short) -> Option<K> {
    let number = key.payload()[0].swap_bytes();
    match key.to_bytes()[Short::CAPACITY] {
        UINT64 => K::deserialize(U64Deserializer::<Other>::new(number)).ok(),
        INT64 => K::deserialize(I64Deserializer::<Other>::new(number as i64)).ok(),
        _ => None,
    }
}

pub(super) enum Encoded {
    Short(Short),
    /// Long text, which is now in the scratch buffer.
    Text,
}

struct Scalar<'a>(&'a mut Vec<u8>);

#[inline(never)]
fn copy(text: &str, scratch: &mut Vec<u8>) -> Encoded {
    scratch.clear();
    scratch.extend_from_slice(text.as_bytes());
    Encoded::Text
}

#[derive(Debug, thiserror::Error)]
#[error("the key is not an integer or text")]
struct Other;

impl Error for Other {
    fn custom<T: Display>(_: T) -> Self {
        Other
    }
}

impl de::Error for Other {
    fn custom<T: Display>(_: T) -> Self {
        Other
    }
}

macro_rules! integers {
    ($marker:ident, $wide:ty: $($method:ident($narrow:ty)),*) => {$(
        #[inline(always)]
        fn $method(self, value: $narrow) -> Result<Encoded, Other> {
            let payload = u64::from_le_bytes(<$wide>::from(value).to_be_bytes());
            Ok(Encoded::Short(Short::new([payload, 0], $marker)))
        }
    )*};
}

macro_rules! others {
    ($($method:ident$(<$value:ident>)?($($argument:ty),*) -> $ok:ty;)*) => {$(
        #[inline(always)]
        fn $method$(<$value: Serialize + ?Sized>)?(self, $(_: $argument),*) -> Result<$ok, Other> {
            Err(Other)
        }
    )*};
}

type Never = Impossible<Encoded, Other>;
type Name = &'static str;

impl Serializer for Scalar<'_> {
    type Ok = Encoded;
    type Error = Other;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    integers!(UINT64, u64: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));
    integers!(INT64, i64: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result<Encoded, Other> {
        if text.len() > Short::CAPACITY {
            return Ok(copy(text, self.0));
        }
        Ok(Encoded::Short(Short::text(text.as_bytes())))
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        inner: &T,
    ) -> Result<Encoded, Other> {
        inner.serialize(self)
    }

    /// As MessagePack answers, so that both see the same form of a value.
    fn is_human_readable(&self) -> bool {
        false
    }

    others! {
        serialize_bool(bool) -> Encoded;
        serialize_f32(f32) -> Encoded;
        serialize_f64(f64) -> Encoded;
        serialize_char(char) -> Encoded;
        serialize_bytes(&[u8]) -> Encoded;
        serialize_none() -> Encoded;
        serialize_some<T>(&T) -> Encoded;
        serialize_unit() -> Encoded;
        serialize_unit_struct(Name) -> Encoded;
        serialize_unit_variant(Name, u32, Name) -> Encoded;
        serialize_newtype_variant<T>(Name, u32, Name, &T) -> Encoded;
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(Name, usize) -> Never;
        serialize_tuple_variant(Name, u32, Name, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct(Name, usize) -> Never;
        serialize_struct_variant(Name, u32, Name, usize) -> Never;
    }
}
