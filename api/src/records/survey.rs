//! Tells from the start of an input how its records are written, and where they begin.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use memchr::{memchr_iter, memchr2};
use serde::de::DeserializeOwned;

use crate::formats::Csv;
use crate::formats::csv::cells::{Cells, Scan};
use crate::formats::csv::numbers::Spellings;
use crate::formats::csv::shape::Shape;
use crate::formats::csv::table::{Reader, Table, field_for};
use crate::lines::Layout;

/// The header must be within this many rows and bytes.
const ROWS: usize = 100;
const BYTES: usize = 1 << 20;
const DELIMITERS: &[u8] = b",;\t|";

/// The formats that an input may have.
#[derive(Clone)]
pub(super) struct Formats {
    pub json: bool,
    pub csv: Option<Csv>,
}

/// Whether a row has nothing but delimiters and white space.
#[inline]
pub(super) fn is_blank(row: &str, delimiters: &[u8]) -> bool {
    row.bytes().all(|byte| byte.is_ascii_whitespace() || delimiters.contains(&byte))
}

/// The layout of the input that begins with `start`, or none if more of it is needed to tell.
/// Once it has `ended`, there is one.
pub(super) fn survey<T: DeserializeOwned>(
    formats: &Formats,
    start: &str,
    ended: bool,
) -> Result<Option<Layout>> {
    let text = start.strip_prefix('\u{feff}').unwrap_or(start);
    let mark = start.len() - text.len();
    let json = Layout { body: 0, newline: b'\n', table: None };
    let first = text.trim_ascii_start();
    if first.is_empty() {
        return Ok(ended.then_some(json));
    }
    // A title may be in brackets, but no record of a struct is.
    let (shape, inside) = (Shape::of::<T>(), first.strip_prefix('[').map(str::trim_ascii_start));
    let is_list = |inside: &str| !matches!(shape, Shape::Struct { .. }) || inside.starts_with('{');
    let is_json = first.starts_with('{') || inside.is_some_and(is_list);
    let csv = formats.csv.as_ref().filter(|_| !(formats.json && is_json));
    let Some(csv) = csv else { return Ok(Some(json)) };
    let Some(newline) = newline(text.as_bytes(), ended || text.len() > BYTES) else {
        return Ok(None);
    };
    let given = Vec::from_iter(csv.delimiter.map(|it| it as u8));
    let (delimiters, skipped) = match text.split(newline as char).next().and_then(announced) {
        Some(delimiter) => (if given.is_empty() { vec![delimiter] } else { given }, 1),
        None => (if given.is_empty() { DELIMITERS.to_vec() } else { given }, 0),
    };
    let rows = rows(text, &delimiters, newline, ended).skip(skipped);
    let rows = Vec::from_iter(rows.filter(|row| !is_blank(row.text, &delimiters)));
    let last = ended || rows.len() > ROWS || text.len() > BYTES;
    let search = Search { csv, shape, delimiters, rows, last };
    let found = match search.shape {
        _ if search.rows.is_empty() && ended => None,
        Shape::Struct { names, .. } => match search.by_names::<T>(names, formats.json)? {
            Finding::Header(found) => Some(found),
            Finding::Json => return Ok(Some(json)),
            Finding::TooEarly => return Ok(None),
        },
        _ if search.rows.is_empty() && !last => return Ok(None),
        _ => Some(search.by_first_row()?),
    };
    let Some((body, mut reader)) = found else {
        return Ok(Some(Layout { body: start.len() as u64, ..json }));
    };
    search.check_thousands::<T>(reader.table(), body)?;
    // Executors that start further on must take the same decimal mark.
    for row in search.rows.iter().filter(|row| row.start >= body) {
        if reader.table().knows_decimal_mark() {
            break;
        }
        _ = reader.read::<T>(row.text);
    }
    Ok(Some(Layout { body: (mark + body) as u64, newline, table: Some(reader.table().clone()) }))
}

/// The byte that ends lines: a carriage return only if the first line ends in nothing else.
fn newline(bytes: &[u8], ended: bool) -> Option<u8> {
    let ending = memchr2(b'\n', b'\r', bytes).map(|at| &bytes[at..]).unwrap_or_default();
    match ending.iter().find(|&&byte| byte != b'\r') {
        Some(b'\n') => Some(b'\n'),
        Some(_) => Some(b'\r'),
        None => ended.then_some(b'\n'),
    }
}

/// The delimiter in a line such as `sep=;`, which Excel reads.
fn announced(line: &str) -> Option<u8> {
    match line.trim_end_matches('\r').trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..] => {
            Some(*delimiter).filter(|it| it.is_ascii_punctuation() || *it == b'\t')
        }
        _ => None,
    }
}

struct Row<'a> {
    text: &'a str,
    line: usize,
    start: usize,
    end: usize,
}

/// The whole rows of `text`.
fn rows<'a>(
    text: &'a str,
    delimiters: &[u8],
    newline: u8,
    ended: bool,
) -> impl Iterator<Item = Row<'a>> {
    let (mut scan, mut end, mut next_line) = (Scan::default(), 0, 1);
    std::iter::from_fn(move || {
        let (start, line) = (end, next_line);
        end = match scan.next_row(text.as_bytes(), delimiters, newline) {
            true => scan.at,
            false => Some(text.len()).filter(|&end| ended && end > start)?,
        };
        next_line += memchr_iter(newline, &text.as_bytes()[start..end]).count();
        Some(Row { text: text[start..end].trim_end_matches(['\r', '\n']), line, start, end })
    })
}

struct Search<'a> {
    csv: &'a Csv,
    shape: Shape,
    delimiters: Vec<u8>,
    /// Those that are not blank.
    rows: Vec<Row<'a>>,
    /// Whether no more rows are waited for.
    last: bool,
}

enum Finding {
    /// Where the rows below it start, and their reader.
    Header((usize, Reader)),
    Json,
    TooEarly,
}

/// A row that may be the header.
struct Candidate {
    row: usize,
    /// How many fields it names.
    named: usize,
    delimiter: u8,
    cells: Vec<String>,
}

impl Search<'_> {
    /// The cells of a row under each delimiter.
    fn cuts(&self, row: &str) -> impl Iterator<Item = (u8, Vec<String>)> {
        self.delimiters.iter().filter_map(move |&delimiter| {
            let mut cells = Cells::new(delimiter);
            cells.cut(row).ok()?;
            Some((delimiter, cells.all(row).map(|cell| cell.trim().to_owned()).collect()))
        })
    }

    fn reader(&self, delimiter: u8, header: Option<&[String]>) -> Result<Reader> {
        let table = Table::new(self.csv, delimiter, header.map(<[_]>::to_vec));
        Reader::new(Arc::new(table), self.shape)
    }

    /// The header is the first row that names all fields. As some may be optional, it is also one
    /// that names more of them than any above it, once a row below it can be read.
    fn by_names<T: DeserializeOwned>(
        &self,
        fields: &[&'static str],
        json: bool,
    ) -> Result<Finding> {
        let (mut best, mut missing) = (None::<Candidate>, None);
        for (index, row) in self.rows.iter().enumerate().take(ROWS + 1) {
            let candidates = self.cuts(row.text).map(|(delimiter, cells)| {
                let named = cells.iter().filter_map(|it| field_for(it, fields)).unique().count();
                Candidate { row: index, named, delimiter, cells }
            });
            let better = candidates
                .min_by_key(|it| Reverse(it.named))
                .filter(|it| it.named > best.as_ref().map_or(0, |best| best.named));
            match (better, &best) {
                _ if json && best.is_none() && row.text.starts_with("{\"") => {
                    return Ok(Finding::Json);
                }
                (Some(better), _) if better.named == fields.len() => {
                    return self.accept::<T>(&better);
                }
                (Some(better), _) => (best, missing) = (Some(better), None),
                (None, Some(best)) => {
                    match self.reader(best.delimiter, Some(&best.cells))?.read::<T>(row.text) {
                        Ok(_) => return self.accept::<T>(best),
                        Err(error) => missing = missing.or(error.missing()),
                    }
                }
                (None, None) => {}
            }
        }
        match (best, missing) {
            _ if !self.last => Ok(Finding::TooEarly),
            // With no row below it to show that it is the header, it may as well be a footer.
            (Some(best), None) if best.row == 0 || best.row + 1 < self.rows.len() => {
                self.accept::<T>(&best)
            }
            (Some(best), Some(field)) => bail!(
                "the header on line {} has no column `{field}`: it has {}",
                self.rows[best.row].line,
                listed(&best.cells)
            ),
            _ => bail!(
                "there is no CSV header with the columns {} in the first {ROWS} rows{}",
                listed(fields),
                if json { ", and it is not JSON Lines" } else { "" }
            ),
        }
    }

    /// What is above the header is left out, so it must not be data.
    fn accept<T: DeserializeOwned>(&self, header: &Candidate) -> Result<Finding> {
        let reader = || self.reader(header.delimiter, Some(&header.cells));
        let Row { line, end, text, .. } = &self.rows[header.row];
        ensure!(
            !text.split('"').step_by(2).any(|unquoted| unquoted.contains(['\r', '\n'])),
            "line {line} and those after it end in another way than the first: use one of LF, CRLF and CR"
        );
        let is_data = |row: &&Row| {
            // A spreadsheet pads a title with empty cells, which fields of text would take.
            let cuts = self
                .cuts(row.text)
                .filter(|(_, cells)| cells.iter().skip(1).any(|it| !it.is_empty()));
            let mut readers = cuts.flat_map(|(delimiter, _)| {
                [Some(&header.cells[..]), None].map(|header| self.reader(delimiter, header))
            });
            readers.any(|reader| reader.is_ok_and(|mut it| it.read::<T>(row.text).is_ok()))
        };
        if let Some(data) = self.rows[..header.row].iter().find(is_data) {
            bail!("line {} looks like data, but is above the header on line {line}", data.line);
        }
        Ok(Finding::Header((*end, reader()?)))
    }

    /// Refuses the rows from `body` on if their dots look like thousands separators.
    fn check_thousands<T: DeserializeOwned>(&self, table: &Table, body: usize) -> Result<()> {
        let mut seen = Spellings::default();
        for row in self.rows.iter().filter(|row| row.start >= body).take(ROWS) {
            let mut reader = self.reader(table.delimiter, table.header.as_deref())?;
            _ = reader.read::<T>(row.text);
            seen.add(reader.table().spellings());
        }
        ensure!(
            !seen.suggest_thousands(),
            "its numbers are spelt like `950` and `1.050`, so a dot may be a decimal mark or a thousands separator: write them with no thousands separators, or all with decimals"
        );
        Ok(())
    }

    /// With no names to look for, the first row tells the delimiter. For a map it is the header.
    fn by_first_row(&self) -> Result<(usize, Reader)> {
        let first = self.rows.first().context("the first row does not end within 1 MiB")?;
        let cuts = Vec::from_iter(self.cuts(first.text));
        let splitting = Vec::from_iter(cuts.iter().filter(|(_, cells)| cells.len() > 1));
        ensure!(
            splitting.len() < 2,
            "line {} could be cut at {}: set the delimiter",
            first.line,
            splitting.iter().map(|(it, _)| format!("{:?}", *it as char)).join(" or at ")
        );
        let (delimiter, cells) = (splitting.first().copied().or(cuts.first()))
            .with_context(|| format!("line {} has a quote that is not closed", first.line))?;
        Ok(match self.shape {
            Shape::Positional => (first.start, self.reader(*delimiter, None)?),
            _ => (first.end, self.reader(*delimiter, Some(cells))?),
        })
    }
}

fn listed(names: &[impl AsRef<str>]) -> String {
    names.iter().take(50).map(|name| format!("`{:.60}`", name.as_ref().escape_debug())).join(", ")
}
