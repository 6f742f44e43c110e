//! Encodes an integer or a short string as a key, in registers.
//!
//! Once inlined, the serializer here tells those keys from all others at compile time.

use std::fmt::Display;

use serde::ser::{Error, Impossible, Serialize, Serializer};

use super::Short;

// MessagePack's markers.
const UINT64: u8 = 0xcf;
const INT64: u8 = 0xd3;

/// The key's MessagePack form with the marker as the tag, if the key is of a simple kind.
#[inline(always)]
pub(super) fn encode<K: Serialize + ?Sized>(key: &K) -> Option<Short> {
    key.serialize(Scalar).ok()
}

struct Scalar;

#[derive(Debug, thiserror::Error)]
#[error("the key is not an integer or a short string")]
struct Other;

impl Error for Other {
    fn custom<T: Display>(_: T) -> Self {
        Other
    }
}

macro_rules! integers {
    ($marker:ident, $wide:ty: $($method:ident($narrow:ty)),*) => {$(
        #[inline(always)]
        fn $method(self, value: $narrow) -> Result<Short, Other> {
            Ok(Short::new([u64::from_le_bytes(<$wide>::from(value).to_be_bytes()), 0], $marker))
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

type Never = Impossible<Short, Other>;
type Name = &'static str;

impl Serializer for Scalar {
    type Ok = Short;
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
    fn serialize_str(self, text: &str) -> Result<Short, Other> {
        if text.len() > Short::CAPACITY {
            return Err(Other);
        }
        Ok(Short::text(text.as_bytes()))
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        inner: &T,
    ) -> Result<Short, Other> {
        inner.serialize(self)
    }

    /// As MessagePack answers, so that both see the same form of a value.
    fn is_human_readable(&self) -> bool {
        false
    }

    others! {
        serialize_bool(bool) -> Short;
        serialize_f32(f32) -> Short;
        serialize_f64(f64) -> Short;
        serialize_char(char) -> Short;
        serialize_bytes(&[u8]) -> Short;
        serialize_none() -> Short;
        serialize_some<T>(&T) -> Short;
        serialize_unit() -> Short;
        serialize_unit_struct(Name) -> Short;
        serialize_unit_variant(Name, u32, Name) -> Short;
        serialize_newtype_variant<T>(Name, u32, Name, &T) -> Short;
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never;
        serialize_tuple_struct(Name, usize) -> Never;
        serialize_tuple_variant(Name, u32, Name, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct(Name, usize) -> Never;
        serialize_struct_variant(Name, u32, Name, usize) -> Never;
    }
}
