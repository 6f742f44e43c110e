//! Cuts a buffer into rows of CSV or JSON Lines, in place of lines.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use memchr::{memchr_iter, memrchr};
use serde::{Deserialize, Serialize};

use super::{LineBuffer, MAX_LINE, MAX_TAKE, line_at};
use crate::formats::csv::cells::{Scan, find};
use crate::formats::csv::table::Table;
use crate::lines::gzip;

/// How the rows of one input are written.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// Where the rows start. What is before them is taken like one row, and not passed on.
    pub body: u64,
    pub newline: u8,
    /// JSON Lines has none.
    pub table: Option<Arc<Table>>,
}

/// Tells the layout from the start of an input, or says that it needs more. It is told when there
/// is no more, and then needs none.
pub(crate) type Survey = Arc<dyn Fn(&str, bool) -> Result<Option<Layout>> + Send + Sync>;

/// Finds out on which line a row is, when an error needs that.
pub(crate) struct RowLine<'a> {
    buffer: &'a LineBuffer,
    /// Where the row starts in the unread bytes.
    at: usize,
    /// The line of the first unread byte.
    first: &'a mut Option<u64>,
}

impl RowLine<'_> {
    #[cold]
    pub fn place(&mut self) -> String {
        let Self { buffer, at, .. } = *self;
        *self.first = self.first.or_else(|| line_at(&buffer.name, buffer.offset).ok());
        match *self.first {
            Some(line) => format!("{}, line {}", buffer.name.display(), line + buffer.lines_in(at)),
            None => format!("{}, byte offset {}", buffer.name.display(), buffer.offset + at as u64),
        }
    }
}

impl LineBuffer {
    /// Where the whole row ends that starts `at` so many unread bytes.
    #[inline(always)]
    fn row_end(&self, layout: &Layout, at: usize) -> usize {
        let bytes = &self.bytes[self.unread.start..self.whole];
        let end = match &layout.table {
            _ if self.offset + (at as u64) < layout.body => (layout.body - self.offset) as usize,
            Some(table) if self.scan.spans_lines => {
                let mut scan = Scan { at, ..Scan::default() };
                let found = scan.next_row(bytes, &[table.delimiter], layout.newline);
                if found { scan.at } else { bytes.len() }
            }
            _ => find(bytes, at, layout.newline, layout.newline) + 1,
        };
        end.min(bytes.len())
    }

    /// The layout. There must be a whole row.
    pub fn layout(&mut self, survey: &Survey) -> Result<&Layout> {
        // Without a layout, rows are whole only because the input has ended.
        self.find_layout(survey, true)?;
        Ok(self.layout.as_ref().expect("an input that has ended has a layout"))
    }

    fn find_layout(&mut self, survey: &Survey, ended: bool) -> Result<()> {
        if self.layout.is_some() {
            return Ok(());
        }
        let (bytes, name) = (&self.bytes[self.unread.clone()], self.name.display());
        ensure!(
            !bytes.starts_with(&gzip::MAGIC),
            "{name} is gzip, which cannot be followed, nor piped in with `--state`: unpack it with `zcat`"
        );
        let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let found = survey(text, ended);
        if !matches!(found, Ok(Some(_))) {
            // The last character may be cut off by the end of a read.
            let cut_off = !ended && bytes.len() - text.len() < 4;
            self.check(if cut_off { text.as_bytes() } else { bytes })?;
        }
        self.layout = found.map_err(|error| anyhow!("{name}: {error:#}"))?;
        Ok(())
    }

    /// Moves `whole` to the end of the last row that has come.
    pub(super) fn find_rows(&mut self, survey: &Survey) -> Result<()> {
        self.find_layout(survey, false)?;
        let Some(layout) = &self.layout else { return Ok(()) };
        let body = self.unread.start + layout.body.saturating_sub(self.offset) as usize;
        self.whole = self.whole.max(body.min(self.unread.end));
        let (bytes, scan) = (&self.bytes[self.whole..self.unread.end], &mut self.scan);
        let length = match &layout.table {
            Some(table) => scan.last_row(bytes, &[table.delimiter], layout.newline),
            None => {
                let from = std::mem::replace(&mut scan.at, bytes.len());
                memrchr(b'\n', &bytes[from..]).map(|last| from + last + 1)
            }
        };
        self.whole += length.unwrap_or(0);
        scan.at -= length.unwrap_or(0);
        Ok(())
    }

    /// An empty buffer for the same input, whose next row starts at `offset`.
    pub(in crate::lines) fn moved_to(&self, offset: u64) -> Self {
        Self {
            layout: self.layout.clone(),
            scan: self.scan.restarted(),
            ..Self::new(self.name.clone(), offset)
        }
    }

    /// Drops the whole rows that start before offset `before`. The layout must be known.
    pub(in crate::lines) fn skip_rows(&mut self, before: u64) {
        let (bytes, mut length) = (&self.bytes[self.unread.start..self.whole], 0);
        if self.offset + bytes.len() as u64 <= before {
            length = bytes.len();
        }
        while let Some(layout) = &self.layout
            && length < bytes.len()
            && self.offset + (length as u64) < before
        {
            length = self.row_end(layout, length);
        }
        self.advance(length, self.lines_in(length));
    }

    /// Like `take`, for rows. The layout must be known.
    #[inline]
    pub fn take_rows(
        &mut self,
        most: usize,
        before: u64,
        mut each: impl FnMut(&str, &mut RowLine<'_>) -> Result<()>,
    ) -> Result<usize> {
        let layout = self.layout.as_ref().expect("the layout was asked for first");
        let bytes = &self.bytes[self.unread.start..self.whole];
        let (mut ends, mut count, mut length) = ([0; MAX_TAKE], 0, 0);
        while count < most && length < bytes.len() && self.offset + (length as u64) < before {
            length = self.row_end(layout, length);
            ends[count] = length;
            count += 1;
        }
        let (text, mut start, mut first) = (self.check(&bytes[..length])?, 0, self.line);
        for &end in &ends[..count] {
            let row = text[start..end].trim_end_matches(['\r', '\n']);
            if row.len() > MAX_LINE {
                return Err(self.too_long(start));
            }
            if self.offset + start as u64 >= layout.body {
                each(row, &mut RowLine { buffer: self, at: start, first: &mut first })?;
            }
            start = end;
        }
        self.line = first;
        self.advance(length, self.lines_in(length));
        Ok(count)
    }

    /// How many lines end in the first `length` unread bytes.
    pub(super) fn lines_in(&self, length: usize) -> u64 {
        let newline = self.layout.as_ref().map_or(b'\n', |layout| layout.newline);
        memchr_iter(newline, &self.bytes[self.unread.start..][..length]).count() as u64
    }
}
