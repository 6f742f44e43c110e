//! Deserialises a row's cells.

use std::fmt::{self, Display};

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::cells::Cells;
use super::numbers::{DecimalMark, integer};

/// What is wrong with a row. It is small, so that results stay in registers.
#[derive(Debug)]
pub(crate) struct RowError(Box<Details>);

#[derive(Debug, Default)]
struct Details {
    cause: String,
    cell: Option<usize>,
    column: Option<String>,
    missing: Option<&'static str>,
}

impl RowError {
    #[cold]
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Details { cause: cause.into(), ..Details::default() }))
    }

    pub(super) fn in_cell(mut self, index: usize) -> Self {
        self.0.cell = Some(index);
        self
    }

    /// Names the cell by its column.
    pub(super) fn under(mut self, header: Option<&[String]>) -> Self {
        self.0.column = header.zip(self.0.cell).and_then(|(names, at)| names.get(at).cloned());
        self
    }

    /// The field that the type needs and no column is for, if that is the cause.
    pub fn missing(&self) -> Option<&'static str> {
        self.0.missing
    }
}

impl Display for RowError {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.column, self.0.cell) {
            (Some(name), _) if !name.is_empty() => write!(text, "field `{name}`: ")?,
            (_, Some(index)) => write!(text, "field {}: ", index + 1)?,
            _ => {}
        }
        text.write_str(&self.0.cause)
    }
}

impl std::error::Error for RowError {}

impl de::Error for RowError {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause.to_string())
    }

    fn missing_field(field: &'static str) -> Self {
        let mut error = Self::new(format!("there is no column `{field}`"));
        error.0.missing = Some(field);
        error
    }
}

pub(super) struct Row<'a> {
    pub text: &'a str,
    pub cells: &'a Cells,
    pub keys: Option<&'a [(usize, String)]>,
    pub mark: &'a DecimalMark,
    /// The next key or, if there are none, the next cell.
    pub next: usize,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn read<T: DeserializeOwned>(mut self) -> Result<T, RowError> {
        let value = T::deserialize(&mut self)?;
        if self.keys.is_none() && self.cells.all(self.text).skip(self.next).any(|it| !it.is_empty())
        {
            let (has, used) = (self.cells.len(), self.next);
            return Err(RowError::new(format!("the row has {has} cells, and should have {used}")));
        }
        Ok(value)
    }

    #[inline]
    fn with_next<R>(
        &mut self,
        read: impl FnOnce(Cell<'a>) -> Result<R, RowError>,
    ) -> Result<R, RowError> {
        let index = self.keys.map_or(self.next, |keys| keys[self.next].0);
        self.next += 1;
        let cell = Cell { text: self.cells.get(self.text, index), mark: self.mark };
        read(cell).map_err(|error| error.in_cell(index))
    }
}

/// A type that is one plain value is the row's only cell.
macro_rules! only_cell {
    ($($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value, RowError> {
            self.with_next(|cell| cell.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Row<'_> {
    type Error = RowError;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        if self.keys.is_some() { visitor.visit_map(self) } else { visitor.visit_seq(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, RowError> {
        visitor.visit_newtype_struct(self)
    }

    only_cell! {
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_option()
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_to_deserialize_any! {
        bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Row<'_> {
    type Error = RowError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, RowError> {
        let key = self.keys.and_then(|keys| keys.get(self.next));
        key.map(|(_, key)| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, RowError> {
        self.with_next(|cell| seed.deserialize(cell))
    }
}

impl<'de> SeqAccess<'de> for Row<'_> {
    type Error = RowError;

    #[inline]
    fn next_element_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<Option<V::Value>, RowError> {
        let more = self.next < self.cells.len();
        more.then(|| self.with_next(|cell| seed.deserialize(cell))).transpose()
    }
}

struct Cell<'a> {
    text: &'a str,
    mark: &'a DecimalMark,
}

macro_rules! plain {
    ($cell:ident: $($method:ident => $visit:ident($($value:expr)?)),* $(,)?) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
            let $cell = self;
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = RowError;

    /// Where the type does not say, a cell is what JSON would make of it, or else text.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        let digits = self.text.strip_prefix('-').unwrap_or(self.text).as_bytes();
        let numeric = matches!(digits, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.' | b',', ..]);
        let whole = digits.iter().all(u8::is_ascii_digit);
        match self.text {
            text if let Ok(truth) = text.parse() => visitor.visit_bool(truth),
            text if numeric && let Ok(number) = text.parse() => visitor.visit_u64(number),
            text if numeric && let Ok(number) = text.parse() => visitor.visit_i64(number),
            text if numeric
                && !whole
                && let Ok(it) = self.mark.float(text) =>
            {
                visitor.visit_f64(it)
            }
            text => visitor.visit_str(text),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        match self.text {
            text if text == "1" || text.eq_ignore_ascii_case("true") => visitor.visit_bool(true),
            text if text == "0" || text.eq_ignore_ascii_case("false") => visitor.visit_bool(false),
            text => visitor.visit_str(text),
        }
    }

    plain! { cell:
        deserialize_i8 => visit_i8(integer(cell.text)?),
        deserialize_i16 => visit_i16(integer(cell.text)?),
        deserialize_i32 => visit_i32(integer(cell.text)?),
        deserialize_i64 => visit_i64(integer(cell.text)?),
        deserialize_i128 => visit_i128(integer(cell.text)?),
        deserialize_u8 => visit_u8(integer(cell.text)?),
        deserialize_u16 => visit_u16(integer(cell.text)?),
        deserialize_u32 => visit_u32(integer(cell.text)?),
        deserialize_u64 => visit_u64(integer(cell.text)?),
        deserialize_u128 => visit_u128(integer(cell.text)?),
        deserialize_f32 => visit_f32(cell.mark.float(cell.text)?),
        deserialize_f64 => visit_f64(cell.mark.float(cell.text)?),
        deserialize_char => visit_str(cell.text),
        deserialize_str => visit_str(cell.text),
        deserialize_string => visit_str(cell.text),
        deserialize_identifier => visit_str(cell.text),
        deserialize_bytes => visit_bytes(cell.text.as_bytes()),
        deserialize_byte_buf => visit_bytes(cell.text.as_bytes()),
    }

    plain! { _cell: deserialize_unit => visit_unit(), deserialize_ignored_any => visit_unit() }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RowError> {
        if self.text.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, RowError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RowError> {
        visitor.visit_enum(StrDeserializer::new(self.text))
    }

    forward_to_deserialize_any! { unit_struct seq tuple tuple_struct map struct }
}
