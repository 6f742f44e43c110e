//! Comma-separated values, as spreadsheets write and read them.

pub(crate) mod cells;
pub(crate) mod numbers;
mod read;
pub(crate) mod shape;
pub(crate) mod table;
mod write;

use anyhow::{Result, ensure};
use koel_engine::Data;
use serde::de::DeserializeOwned;

use self::shape::Shape;
use self::table::{Reader, Table};
use self::write::Writer;
use super::{Decode, Encode, text};

/// One row of CSV, for a struct of plain fields, a tuple or a single value.
///
/// A record that comes with no header has its cells in the order of the type's fields.
#[derive(Clone, Default)]
pub struct Csv {
    pub(crate) delimiter: Option<char>,
    decimal_mark: Option<char>,
    exact: bool,
    reader: Option<Reader>,
    writer: Option<Writer>,
}

impl Csv {
    /// Writes commas and decimal points. In a file that is read, it finds out which are used.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the ASCII character between cells.
    pub fn delimiter(self, delimiter: char) -> Self {
        Self { delimiter: Some(delimiter), ..self }
    }

    /// Sets the character in front of a number's fraction: `.` or `,`.
    pub fn decimal_mark(self, mark: char) -> Self {
        Self { decimal_mark: Some(mark), ..self }
    }

    /// Writes text as it is. By default, text that a spreadsheet would run as a formula gets a `'`
    /// in front.
    pub fn exact(self) -> Self {
        Self { exact: true, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let usable = |it: char| it == '\t' || (it.is_ascii_punctuation() && it != '"');
        ensure!(
            self.delimiter.is_none_or(usable),
            "the CSV delimiter must be a tab, or ASCII punctuation other than a quote"
        );
        ensure!(
            matches!(self.decimal_mark, None | Some('.' | ',')),
            "the decimal mark must be a point or a comma"
        );
        Ok(())
    }

    fn delimiter_byte(&self) -> u8 {
        self.delimiter.unwrap_or(',') as u8
    }
}

impl<T: Data> Encode<T> for Csv {
    fn encode(&mut self, tuple: &T, bytes: &mut Vec<u8>) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                self.check().map_err(koel_engine::permanent)?;
                self.writer.insert(Writer::new(self))
            }
        };
        writer.row(tuple, bytes)
    }

    fn header(&self) -> Option<String> {
        match (self.writer.as_ref().and_then(Writer::names), Shape::of::<T>()) {
            (Some(names), _) => Writer::new(self).header(names),
            (None, Shape::Struct { names, aliases: false }) => Writer::new(self).header(names),
            (None, _) => None,
        }
    }
}

impl<T: DeserializeOwned> Decode<T> for Csv {
    fn decode(&mut self, bytes: &[u8]) -> Result<T> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                self.check().map_err(koel_engine::permanent)?;
                let table = Table::new(self, self.delimiter_byte(), None);
                self.reader.insert(Reader::new(table.into(), Shape::of::<T>())?)
            }
        };
        Ok(reader.read(text(bytes)?.trim_end_matches(['\r', '\n']))?)
    }
}
