//! What a serde type expects of a row, found by offering to deserialise it.

use serde::de::value::{Error, MapDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// Named fields. With `aliases`, some of them have more than one of these names.
    Struct { names: &'static [&'static str], aliases: bool },
    /// Any names, as a map or a struct with a flattened field takes.
    Map,
    /// Cells in order, with no names.
    Positional,
}

impl Shape {
    pub fn of<T: DeserializeOwned>() -> Self {
        let mut shape = Self::Positional;
        _ = T::deserialize(Probe(&mut shape));
        shape
    }
}

struct Probe<'a>(&'a mut Shape);

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        *self.0 = Shape::Map;
        self.deserialize_any(visitor)
    }

    /// Fields can also be asked for by number, and with aliases there are fewer fields than names.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut aliases = true;
        let last = (names.len().saturating_sub(1) as u64, LastField(&mut aliases));
        let result = visitor.visit_map(MapDeserializer::new([last].into_iter()));
        *self.0 = Shape::Struct { names, aliases };
        result
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct enum identifier ignored_any
    }
}

/// Clears its flag if the struct has a use for it.
struct LastField<'a>(&'a mut bool);

impl IntoDeserializer<'_> for LastField<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for LastField<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        *self.0 = false;
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier
    }
}
