//! Finds where rows end, and cuts a row into cells.

use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};
use memchr::{memchr, memchr_iter, memrchr};
use wide::u8x16;

use super::read::RowError;

/// Where the first of two bytes is, from offset `from` on, or else the length.
///
/// Cells are mostly so short that calling `memchr` takes longer than this search.
#[inline(always)]
pub(crate) fn find(bytes: &[u8], mut from: usize, one: u8, other: u8) -> usize {
    while let Some(&chunk) = bytes[from..].first_chunk() {
        let chunk = u8x16::from_array(chunk);
        let found = chunk.simd_eq(u8x16::splat(one)) | chunk.simd_eq(u8x16::splat(other));
        match found.to_bitmask() {
            0 => from += 16,
            mask => return from + mask.trailing_zeros() as usize,
        }
    }
    from + bytes[from..].iter().take_while(|&&byte| byte != one && byte != other).count()
}

/// A search for the ends of rows, which can go on when more bytes have come. The bytes start at
/// the start of a row.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scan {
    pub at: usize,
    pub quoted: bool,
    /// Whether it has passed a newline in quotes. Until then, each one ends a row.
    pub spans_lines: bool,
}

impl Scan {
    /// A search from the start of other bytes of the same input.
    pub fn restarted(self) -> Self {
        Self { at: 0, quoted: false, ..self }
    }

    /// Goes past the next `newline` that is not in quotes, and says whether there is one.
    #[inline(always)]
    pub fn next_row(&mut self, bytes: &[u8], delimiters: &[u8], newline: u8) -> bool {
        while !self.quoted || self.close(bytes, newline) {
            self.at = find(bytes, self.at, newline, b'"');
            if self.at == bytes.len() {
                break;
            }
            self.at += 1;
            if bytes[self.at - 1] == newline {
                return true;
            }
            // Only a quote at the start of a cell opens one: `5" disk` is plain text.
            let before = bytes[..self.at - 1].iter().rfind(|&&byte| byte != b' ');
            self.quoted = before.is_none_or(|byte| *byte == newline || delimiters.contains(byte));
        }
        false
    }

    /// Goes past all the whole rows, and returns where they end if there are any.
    pub fn last_row(&mut self, bytes: &[u8], delimiters: &[u8], newline: u8) -> Option<usize> {
        let (from, mut end) = (self.at, None);
        if !self.quoted {
            self.at = memchr(b'"', &bytes[from..]).map_or(bytes.len(), |quote| from + quote);
            end = memrchr(newline, &bytes[from..self.at]).map(|last| from + last + 1);
        }
        while self.next_row(bytes, delimiters, newline) {
            end = Some(self.at);
        }
        end
    }

    /// Goes past the closing quote, if it has come. A quote that is the last byte may be doubled yet.
    #[inline(always)]
    fn close(&mut self, bytes: &[u8], newline: u8) -> bool {
        while self.quoted {
            self.at = find(bytes, self.at, newline, b'"');
            if bytes.get(self.at) == Some(&newline) {
                self.spans_lines = true;
                self.at = find(bytes, self.at, b'"', b'"');
            }
            let Some(&next) = bytes.get(self.at + 1) else { return false };
            self.quoted = next == b'"';
            self.at += 1 + usize::from(self.quoted);
        }
        true
    }
}

/// The cells of one row after another. Only a cell with a quote within its quotes, or
/// padding after them, is copied.
pub(crate) struct Cells {
    delimiter: u8,
    /// Where each cell is, and whether that is in `unquoted` and not in the row.
    places: Vec<(Range<usize>, bool)>,
    unquoted: String,
    parser: Option<Box<csv_core::Reader>>,
    parsed: Vec<u8>,
}

impl Cells {
    pub fn new(delimiter: u8) -> Self {
        let (places, unquoted, parsed) = Default::default();
        Self { delimiter, places, unquoted, parser: None, parsed }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// A cell of the `row` that was cut last, without its quotes or the padding around them.
    #[inline]
    pub fn get<'a>(&'a self, row: &'a str, index: usize) -> &'a str {
        match self.places[index].clone() {
            (place, false) => &row[place],
            (place, true) => &self.unquoted[place],
        }
    }

    pub fn all<'a>(&'a self, row: &'a str) -> impl Iterator<Item = &'a str> {
        (0..self.len()).map(|index| self.get(row, index))
    }

    #[inline]
    pub fn cut(&mut self, row: &str) -> Result<(), RowError> {
        self.places.clear();
        self.unquoted.clear();
        let (bytes, mut start) = (row.as_bytes(), 0);
        while start <= bytes.len() {
            let first = start + bytes[start..].iter().take_while(|&&byte| byte == b' ').count();
            if bytes.get(first) != Some(&b'"') {
                let end = find(bytes, first, self.delimiter, self.delimiter);
                let cell = bytes[first..end].trim_ascii_start();
                let from = end - cell.len();
                self.places.push((from..from + cell.trim_ascii_end().len(), false));
                start = end + 1;
                continue;
            }
            let quote = find(bytes, first + 1, b'"', b'"');
            if quote + 1 == bytes.len() || bytes.get(quote + 1) == Some(&self.delimiter) {
                self.places.push((first + 1..quote, false));
                start = quote + 2;
            } else {
                start = first + self.unquote(&bytes[first..])? + 1;
            }
        }
        Ok(())
    }

    /// Adds the quoted cell that `rest` starts with, and returns its length there.
    fn unquote(&mut self, rest: &[u8]) -> Result<usize, RowError> {
        let parser = self.parser.get_or_insert_with(|| {
            // The row has been found already, and a zero byte is not text.
            let mut builder = ReaderBuilder::new();
            builder.delimiter(self.delimiter).terminator(Terminator::Any(0)).build().into()
        });
        parser.reset();
        self.parsed.resize(self.parsed.len().max(rest.len()), 0);
        let (result, read, written) = parser.read_field(rest, &mut self.parsed);
        let length = read - usize::from(matches!(result, ReadFieldResult::Field { .. }));
        let padding = length - rest[..length].trim_ascii_end().len();
        let cell = &self.parsed[..written - padding];
        // The parser forgives a stray quote, and would then take the rows up to the next for one.
        let quotes = memchr_iter(b'"', cell).count();
        let closed =
            rest[length - padding - 1] == b'"' && cell.len() + quotes + 2 + padding == length;
        let Some(cell) = str::from_utf8(cell).ok().filter(|_| closed) else {
            let cause = "its quote is not closed at the end of the cell (a quote within quotes must be doubled)";
            return Err(RowError::new(cause).in_cell(self.len()));
        };
        let start = self.unquoted.len();
        self.unquoted.push_str(cell);
        self.places.push((start..self.unquoted.len(), true));
        Ok(length)
    }
}

impl Clone for Cells {
    fn clone(&self) -> Self {
        Self::new(self.delimiter)
    }
}
