//! Writes values.

use std::collections::HashMap;
use std::ptr;

use serde::ser::{self, Serialize};

use super::{Error, MAX_DEPTH, Result, tag};
use crate::time::timestamp;

type Name = &'static str;

/// The field that last came after some name, and its number.
#[derive(Clone, Copy)]
struct Successor(*const str, usize);

const NO_SUCCESSOR: Successor = Successor(ptr::slice_from_raw_parts(ptr::null::<u8>(), 0) as _, 0);

/// Appends values to `bytes`. They share names, so they must be read in order, from the first.
pub(crate) struct Encoder {
    pub bytes: Vec<u8>,
    /// Names count from one. Zero stands for the start.
    numbers: HashMap<Name, usize>,
    successors: Vec<Successor>,
    last_field: usize,
    depth: u32,
    in_timestamp: bool,
}

impl Default for Encoder {
    fn default() -> Self {
        Self::after(Vec::new())
    }
}

impl Encoder {
    /// Starts a new run of values at the end of `bytes`.
    pub fn after(bytes: Vec<u8>) -> Self {
        let successors = vec![NO_SUCCESSOR];
        Self {
            bytes,
            numbers: HashMap::new(),
            successors,
            last_field: 0,
            depth: 0,
            in_timestamp: false,
        }
    }

    #[inline(always)]
    pub fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        value.serialize(self)
    }

    /// Appends the first `length` of `bytes`, with no branch on that length.
    #[inline(always)]
    pub fn prefix<const N: usize>(&mut self, bytes: [u8; N], length: usize) {
        let end = self.bytes.len() + length;
        self.bytes.extend_from_slice(&bytes);
        self.bytes.truncate(end);
    }

    #[inline(always)]
    fn number(&mut self, tag: u8, number: u64) -> Result<()> {
        let length = (number | 1).ilog2() as u8 / 8 + 1;
        let mut tagged = [tag | length; 9];
        tagged[1..].copy_from_slice(&number.to_le_bytes());
        self.prefix(tagged, usize::from(length) + 1);
        Ok(())
    }

    #[inline(always)]
    fn tagged(&mut self, tag: u8, bytes: &[u8]) -> Result<()> {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    #[inline(always)]
    fn sized(&mut self, tag: u8, bytes: &[u8]) -> Result<()> {
        self.number(tag, bytes.len() as u64)?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes a name as text the first time, and after that as its number. Returns the number.
    #[inline(never)]
    fn name(&mut self, tag: u8, name: Name) -> Result<usize> {
        self.bytes.push(tag);
        let new = self.successors.len();
        let number = *self.numbers.entry(name).or_insert(new);
        if number == new {
            self.successors.push(NO_SUCCESSOR);
            self.sized(tag::TEXT, name.as_bytes())?;
        } else {
            self.number(tag::UNSIGNED, number as u64)?;
        }
        Ok(number)
    }

    #[inline(always)]
    fn field(&mut self, name: Name) -> Result<()> {
        let Successor(expected, mut number) = self.successors[self.last_field];
        if !ptr::eq(expected, name) {
            number = self.name(tag::FIELD, name)?;
            self.successors[self.last_field] = Successor(name, number);
        }
        self.last_field = number;
        Ok(())
    }

    #[inline(always)]
    fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(Error::too_deep()) } else { Ok(()) }
    }

    #[inline(always)]
    fn open(&mut self, variant: Option<Name>, tag: u8) -> Result<&mut Self> {
        if let Some(variant) = variant {
            self.name(tag::VARIANT, variant)?;
        }
        self.descend()?;
        self.bytes.push(tag);
        Ok(self)
    }

    #[inline(always)]
    fn close(&mut self) -> Result<()> {
        self.depth -= 1;
        self.tagged(tag::END, &[])
    }
}

macro_rules! scalars {
    ($($method:ident($encoder:ident $(, $value:ident: $type:ty)*) $body:expr;)*) => {$(
        #[inline(always)]
        fn $method(self $(, $value: $type)*) -> Result<()> {
            let $encoder = self;
            $body
        }
    )*};
}

impl ser::Serializer for &mut Encoder {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(to, value: bool) to.tagged(if value { tag::TRUE } else { tag::FALSE }, &[]);
        serialize_u8(to, value: u8) to.serialize_u64(value.into());
        serialize_u16(to, value: u16) to.serialize_u64(value.into());
        serialize_u32(to, value: u32) to.serialize_u64(value.into());
        serialize_u64(to, value: u64) to.number(tag::UNSIGNED, value);
        serialize_u128(to, value: u128) to.tagged(tag::U128, &value.to_le_bytes());
        serialize_i8(to, value: i8) to.serialize_i64(value.into());
        serialize_i16(to, value: i16) to.serialize_i64(value.into());
        serialize_i32(to, value: i32) to.serialize_i64(value.into());
        serialize_i64(to, value: i64) to.number(if value < 0 { tag::NEGATIVE } else { tag::UNSIGNED }, (value ^ value >> 63) as u64);
        serialize_i128(to, value: i128) to.tagged(tag::I128, &value.to_le_bytes());
        serialize_f32(to, value: f32) to.tagged(tag::F32, &value.to_le_bytes());
        serialize_f64(to, value: f64) to.tagged(tag::F64, &value.to_le_bytes());
        serialize_char(to, value: char) to.serialize_str(value.encode_utf8(&mut [0; 4]));
        serialize_str(to, value: &str) to.sized(tag::TEXT, value.as_bytes());
        serialize_bytes(to, value: &[u8]) to.sized(tag::BYTES, value);
        serialize_none(to) to.tagged(tag::NONE, &[]);
        serialize_unit(to) to.tagged(tag::UNIT, &[]);
        serialize_unit_struct(to, _name: Name) to.serialize_unit();
        serialize_unit_variant(to, _name: Name, _index: u32, variant: Name) to.name(tag::UNIT_VARIANT, variant).map(drop);
    }

    #[inline(always)]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        let start = self.bytes.len();
        self.value(value)?;
        if matches!(self.bytes[start], tag::NONE | tag::SOME) {
            self.bytes.insert(start, tag::SOME);
        }
        Ok(())
    }

    #[inline(always)]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Result<()> {
        if name != timestamp::SERDE_NAME {
            return self.value(value);
        }
        self.in_timestamp = true;
        let written = self.value(value);
        self.in_timestamp = false;
        written
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<()> {
        self.name(tag::VARIANT, variant)?;
        self.descend()?;
        self.value(value)?;
        self.depth -= 1;
        Ok(())
    }

    #[inline(always)]
    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        self.open(None, tag::SEQUENCE)
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Self> {
        self.open(None, tag::SEQUENCE)
    }

    #[inline(always)]
    fn serialize_tuple_struct(self, _: Name, _: usize) -> Result<Self> {
        self.open(None, tag::SEQUENCE)
    }

    fn serialize_tuple_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.open(Some(variant), tag::SEQUENCE)
    }

    #[inline(always)]
    fn serialize_map(self, _: Option<usize>) -> Result<Self> {
        self.open(None, tag::MAP)
    }

    #[inline(always)]
    fn serialize_struct(self, _: Name, _: usize) -> Result<Self> {
        self.open(None, tag::STRUCT)
    }

    fn serialize_struct_variant(self, _: Name, _: u32, variant: Name, _: usize) -> Result<Self> {
        self.open(Some(variant), tag::STRUCT)
    }

    /// Serde reads `flatten`, `tag` and `untagged` through a buffer that always says yes, so any
    /// other answer would write addresses and times in a form that those cannot read. A
    /// [`Timestamp`](crate::Timestamp) reads both of its forms anywhere.
    fn is_human_readable(&self) -> bool {
        !self.in_timestamp
    }
}

macro_rules! compounds {
    ($($compound:ident { $($method:ident($($name:ident)?))* })*) => {$(
        impl ser::$compound for &mut Encoder {
            type Ok = ();
            type Error = Error;

            $(
                #[inline(always)]
                fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? value: &T) -> Result<()> {
                    $(self.field($name)?;)?
                    self.value(value)
                }
            )*

            #[inline(always)]
            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(name) }
    SerializeStructVariant { serialize_field(name) }
}
