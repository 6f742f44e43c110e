//! Serialises a tuple as a row.

use std::fmt::{Display, Write as _};
use std::io::Write as _;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::value::Error;
use serde::ser::{self, Error as _, Impossible, Serializer};

use super::Csv;

/// A row's number of cells and, if it is a struct, their names.
#[derive(Clone, Default, PartialEq)]
struct Columns {
    count: usize,
    names: Vec<&'static str>,
}

#[derive(Clone)]
pub(super) struct Writer {
    delimiter: u8,
    decimal_comma: bool,
    exact: bool,
    /// Those of the first row, which all others must have.
    settled: Option<Columns>,
    columns: Columns,
    shown: String,
}

impl Writer {
    pub fn new(csv: &Csv) -> Self {
        let (settled, columns, shown) = Default::default();
        let (delimiter, decimal_comma) = (csv.delimiter_byte(), csv.decimal_mark == Some(','));
        Self { delimiter, decimal_comma, exact: csv.exact, settled, columns, shown }
    }

    /// The names of the columns, once there has been a row.
    pub fn names(&self) -> Option<&[&'static str]> {
        self.settled.as_ref().map(|columns| &*columns.names)
    }

    pub fn header(mut self, names: &[&str]) -> Option<String> {
        let mut bytes = Vec::new();
        let mut row = Row { writer: &mut self, bytes: &mut bytes, depth: 0 };
        names.iter().for_each(|name| row.text(name));
        String::from_utf8(bytes).ok().filter(|_| !names.is_empty())
    }

    pub fn row<T: Serialize>(&mut self, tuple: &T, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        self.columns.count = 0;
        self.columns.names.clear();
        tuple.serialize(&mut Row { writer: self, bytes, depth: 0 })?;
        // Without quotes, a row of empty cells would pass for no row.
        if bytes.len() - start < self.columns.count {
            bytes.splice(start..start, *b"\"\"");
        }
        ensure!(
            *self.settled.get_or_insert_with(|| self.columns.clone()) == self.columns,
            "it has other fields than the first row: write JSON instead of CSV"
        );
        Ok(())
    }
}

/// Whether a spreadsheet would run this text. A negative number it only reads.
fn is_formula(text: &str) -> bool {
    let starts = |text: &str| text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    let negative = || text.starts_with('-') && text.parse().is_ok_and(f64::is_finite);
    (starts(text) || starts(text.trim_ascii_start())) && !negative()
}

struct Row<'a> {
    writer: &'a mut Writer,
    bytes: &'a mut Vec<u8>,
    /// How many structs and tuples the next value is in.
    depth: usize,
}

impl Row<'_> {
    fn begin_cell(&mut self) {
        self.bytes.extend((self.writer.columns.count > 0).then_some(self.writer.delimiter));
        self.writer.columns.count += 1;
    }

    fn text(&mut self, text: &str) {
        self.begin_cell();
        let guard = (!self.writer.exact && is_formula(text)).then_some(b'\'');
        // A spreadsheet may split at another delimiter than ours, and readers drop padding.
        let special = |byte| matches!(byte, b',' | b';' | b'\t' | b'"' | b'\r' | b'\n');
        if text.trim_ascii().len() == text.len()
            && !text.bytes().any(|byte| special(byte) || byte == self.writer.delimiter)
        {
            self.bytes.extend(guard);
            return self.bytes.extend_from_slice(text.as_bytes());
        }
        self.bytes.extend([b'"'].into_iter().chain(guard));
        let start = self.bytes.len();
        self.bytes.resize(start + 2 * text.len(), 0);
        let (.., length) =
            csv_core::quote(text.as_bytes(), &mut self.bytes[start..], b'"', 0, true);
        self.bytes.truncate(start + length);
        self.bytes.push(b'"');
    }

    fn number(&mut self, number: impl Serialize + Display, finite: bool) -> Result<(), Error> {
        self.begin_cell();
        let start = self.bytes.len();
        match finite {
            true => serde_json::to_writer(&mut *self.bytes, &number).map_err(Error::custom)?,
            false => write!(self.bytes, "{number}").map_err(Error::custom)?,
        }
        if self.writer.decimal_comma {
            self.bytes[start..].iter_mut().filter(|it| **it == b'.').for_each(|it| *it = b',');
        }
        if self.bytes[start..].contains(&self.writer.delimiter) {
            self.bytes.insert(start, b'"');
            self.bytes.push(b'"');
        }
        Ok(())
    }

    /// In a tuple, the cells of what is nested follow one another. A named column is one cell.
    fn enter(&mut self, what: &str) -> Result<&mut Self, Error> {
        self.depth += 1;
        if self.writer.columns.names.is_empty() { Ok(self) } else { self.refuse(what) }
    }

    fn refuse<R>(&self, what: &str) -> Result<R, Error> {
        let field = self.writer.columns.names.last();
        let field = field.map(|name| format!("field `{name}`: ")).unwrap_or_default();
        Err(Error::custom(format!("{field}CSV cannot hold {what}: write JSON instead")))
    }
}

macro_rules! exact {
    ($($method:ident($kind:ty))*) => {$(
        fn $method(self, value: $kind) -> Result<(), Error> {
            self.number(value, true)
        }
    )*};
}

impl Serializer for &mut Row<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeStruct = Self;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeMap = Impossible<(), Error>;
    type SerializeStructVariant = Impossible<(), Error>;

    exact! {
        serialize_bool(bool)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
    }

    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.number(value, value.is_finite())
    }

    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        self.number(value, value.is_finite())
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Result<(), Error> {
        self.text(value);
        Ok(())
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<(), Error> {
        let mut shown = std::mem::take(&mut self.writer.shown);
        shown.clear();
        write!(shown, "{value}").map_err(Error::custom)?;
        self.text(&shown);
        self.writer.shown = shown;
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.serialize_str(str::from_utf8(value).or_else(|_| self.refuse("bytes"))?)
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.serialize_str("")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Error> {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, it: &T) -> Result<(), Error> {
        it.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: &T,
    ) -> Result<(), Error> {
        self.refuse("an enum with data")
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.enter("a list in a cell")
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        self.enter("a tuple in a cell")
    }

    fn serialize_tuple_struct(self, _: &str, length: usize) -> Result<Self, Error> {
        self.serialize_tuple(length)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.enter("a struct in a cell")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, Error> {
        self.refuse("a map or a flattened field")
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant, Error> {
        self.refuse("an enum with data")
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant, Error> {
        self.refuse("an enum with data")
    }
}

macro_rules! in_order {
    ($($kind:ident::$method:ident)*) => {$(
        impl ser::$kind for &mut Row<'_> {
            type Ok = ();
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
                value.serialize(&mut **self)
            }

            fn end(self) -> Result<(), Error> {
                self.depth -= 1;
                Ok(())
            }
        }
    )*};
}

in_order! {
    SerializeSeq::serialize_element
    SerializeTuple::serialize_element
    SerializeTupleStruct::serialize_field
}

impl ser::SerializeStruct for &mut Row<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        self.writer.columns.names.extend((self.depth == 1).then_some(name));
        value.serialize(&mut **self)
    }

    fn skip_field(&mut self, name: &'static str) -> Result<(), Error> {
        self.serialize_field(name, &())
    }

    fn end(self) -> Result<(), Error> {
        self.depth -= 1;
        Ok(())
    }
}
