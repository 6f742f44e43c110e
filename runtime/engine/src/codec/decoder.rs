//! Reads values.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Visitor};

use super::{Error, MAX_DEPTH, Result, tag};

/// Reads the values that one encoder wrote.
pub(crate) struct Decoder<'a> {
    input: &'a [u8],
    /// Each name, and the number of the field that last came after it. The first is the start.
    names: Vec<(&'a str, usize)>,
    last_field: usize,
    depth: u32,
}

fn malformed() -> Error {
    Error::new("the data is malformed")
}

impl<'a> Decoder<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, names: vec![("", 0)], last_field: 0, depth: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.input.is_empty()
    }

    pub fn value<T: Deserialize<'a>>(&mut self) -> Result<T> {
        T::deserialize(self)
    }

    /// The next bytes, as they are.
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.input.split_off(..length).ok_or_else(malformed)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| malformed())
    }

    /// Skips the next byte if it is `tag`, and says whether it was.
    #[inline]
    fn skip(&mut self, tag: u8) -> bool {
        self.input.strip_prefix(&[tag]).map(|rest| self.input = rest).is_some()
    }

    #[inline]
    fn number(&mut self, tag: u8) -> Result<u64> {
        let bytes = self.take(usize::from(tag & 0xf))?;
        Ok(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn bytes(&mut self, tag: u8) -> Result<&'a [u8]> {
        let length = self.number(tag)?;
        self.take(usize::try_from(length).map_err(Error::new)?)
    }

    fn text(&mut self, tag: u8) -> Result<&'a str> {
        str::from_utf8(self.bytes(tag)?).map_err(Error::new)
    }

    /// The number of the name that comes next, which may be new.
    fn name(&mut self) -> Result<usize> {
        let [tag] = self.array()?;
        if tag & 0xf0 == tag::TEXT {
            let name = self.text(tag)?;
            self.names.push((name, 0));
            return Ok(self.names.len() - 1);
        }
        let number = self.number(tag)? as usize;
        if number < self.names.len() { Ok(number) } else { Err(malformed()) }
    }

    fn variant(&mut self, has_value: bool) -> Result<Variant<'_, 'a>> {
        let number = self.name()?;
        Ok(Variant { name: Some(self.names[number].0), has_value, decoder: self })
    }

    #[inline]
    fn field(&mut self) -> Result<&'a str> {
        if self.skip(tag::FIELD) {
            self.names[self.last_field].1 = self.name()?;
        }
        self.last_field = self.names[self.last_field].1;
        Ok(self.names[self.last_field].0)
    }

    /// The bound is for damaged data. A variant that holds a struct is one level to the encoder
    /// and two here.
    #[inline]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        let value = if self.depth > 2 * MAX_DEPTH { Err(Error::too_deep()) } else { read(self) };
        self.depth -= 1;
        value
    }

    fn compound<V: Visitor<'a>>(&mut self, tag: u8, visitor: V) -> Result<V::Value> {
        self.nested(|decoder| {
            let items = Items { decoder, named: tag == tag::STRUCT };
            let value = match tag {
                tag::SEQUENCE => visitor.visit_seq(items)?,
                _ => visitor.visit_map(items)?,
            };
            let ended = decoder.skip(tag::END);
            if ended { Ok(value) } else { Err(Error::new("more items are stored than fit")) }
        })
    }
}

impl<'a> Deserializer<'a> for &mut Decoder<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let [tag] = self.array()?;
        match tag {
            tag::UNSIGNED..tag::NEGATIVE => visitor.visit_u64(self.number(tag)?),
            tag::NEGATIVE..tag::TEXT => visitor.visit_i64(!self.number(tag)? as i64),
            tag::TEXT..tag::BYTES => visitor.visit_borrowed_str(self.text(tag)?),
            tag::BYTES..tag::FALSE => visitor.visit_borrowed_bytes(self.bytes(tag)?),
            tag::FALSE | tag::TRUE => visitor.visit_bool(tag == tag::TRUE),
            tag::UNIT => visitor.visit_unit(),
            tag::NONE => visitor.visit_none(),
            tag::SOME => self.nested(|decoder| visitor.visit_some(decoder)),
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.array()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.array()?)),
            tag::U128 => visitor.visit_u128(u128::from_le_bytes(self.array()?)),
            tag::I128 => visitor.visit_i128(i128::from_le_bytes(self.array()?)),
            tag::SEQUENCE | tag::MAP | tag::STRUCT => self.compound(tag, visitor),
            tag::UNIT_VARIANT => {
                let number = self.name()?;
                visitor.visit_borrowed_str(self.names[number].0)
            }
            tag::VARIANT => self.nested(|decoder| visitor.visit_map(decoder.variant(true)?)),
            _ => Err(malformed()),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.skip(tag::NONE) {
            return visitor.visit_none();
        }
        self.skip(tag::SOME);
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        if self.skip(tag::UNIT_VARIANT) {
            visitor.visit_enum(self.variant(false)?)
        } else if self.skip(tag::VARIANT) {
            self.nested(|decoder| visitor.visit_enum(decoder.variant(true)?))
        } else {
            self.deserialize_any(visitor)
        }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// The contents of a sequence, a map or a struct.
struct Items<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    named: bool,
}

impl<'a> de::SeqAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.decoder.input.first() == Some(&tag::END) {
            Ok(None)
        } else if self.named {
            seed.deserialize(BorrowedStrDeserializer::new(self.decoder.field()?)).map(Some)
        } else {
            seed.deserialize(&mut *self.decoder).map(Some)
        }
    }
}

impl<'a> de::MapAccess<'a> for Items<'_, 'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.decoder)
    }
}

/// A variant of an enum. To a reader that does not know the enum, it is a map of one entry.
struct Variant<'d, 'a> {
    decoder: &'d mut Decoder<'a>,
    name: Option<&'a str>,
    has_value: bool,
}

impl<'d, 'a> Variant<'d, 'a> {
    fn value(self) -> Result<&'d mut Decoder<'a>> {
        let unexpected = || de::Error::invalid_type(de::Unexpected::UnitVariant, &"a value");
        self.has_value.then_some(self.decoder).ok_or_else(unexpected)
    }
}

impl<'a> de::MapAccess<'a> for Variant<'_, 'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.name
            .take()
            .map(|name| seed.deserialize(BorrowedStrDeserializer::new(name)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.decoder)
    }
}

impl<'a> de::EnumAccess<'a> for Variant<'_, 'a> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(mut self, seed: S) -> Result<(S::Value, Self)> {
        Ok((de::MapAccess::next_key_seed(&mut self, seed)?.ok_or_else(malformed)?, self))
    }
}

impl<'a> de::VariantAccess<'a> for Variant<'_, 'a> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        self.value().map_or(Ok(()), Decoder::value)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.value()?)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.value()?.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'a>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.value()?.deserialize_any(visitor)
    }
}
