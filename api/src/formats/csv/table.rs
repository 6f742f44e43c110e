//! Matches the columns of an input to the fields of a type.

use std::sync::Arc;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Csv;
use super::cells::Cells;
use super::numbers::{DecimalMark, Spellings};
use super::read::{Row, RowError};
use super::shape::Shape;

/// How one input is written.
#[derive(Serialize, Deserialize)]
pub(crate) struct Table {
    pub delimiter: u8,
    pub header: Option<Vec<String>>,
    mark: DecimalMark,
}

impl Table {
    pub fn new(csv: &Csv, delimiter: u8, header: Option<Vec<String>>) -> Self {
        Self { delimiter, header, mark: DecimalMark::new(csv.decimal_mark, delimiter) }
    }

    pub fn spellings(&self) -> &Spellings {
        &self.mark.seen
    }

    pub fn knows_decimal_mark(&self) -> bool {
        self.mark.is_known()
    }
}

/// The field that a column is for. `Sensor ID` is for `sensor_id`, unless a field has that very name.
pub(crate) fn field_for(column: &str, fields: &[&'static str]) -> Option<&'static str> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let ignored = |it: &char| it.is_whitespace() || matches!(it, '_' | '-' | '\u{feff}');
        name.chars().filter(move |it| !ignored(it)).flat_map(char::to_lowercase)
    }
    let alike = || fields.iter().filter(|it| letters(it).eq(letters(column))).exactly_one().ok();
    fields.iter().find(|field| **field == column).or_else(alike).copied()
}

/// Reads the rows of a table.
#[derive(Clone)]
pub(crate) struct Reader {
    table: Arc<Table>,
    /// The columns that have a name, and what the type calls each. `None` is by position.
    keys: Option<Vec<(usize, String)>>,
    cells: Cells,
}

impl Reader {
    pub fn new(table: Arc<Table>, shape: Shape) -> Result<Self> {
        let keys = table.header.as_ref().map(|header| {
            let named = header.iter().enumerate().filter(|(_, name)| !name.is_empty());
            Vec::from_iter(named.map(|(column, name)| {
                let field = match shape {
                    Shape::Struct { names, .. } => field_for(name, names),
                    _ => None,
                };
                let taken = |field: &&str| header.iter().any(|other| other == field);
                (column, field.filter(|field| !taken(field)).unwrap_or(name).to_owned())
            }))
        });
        let used = |key: &&String| match shape {
            Shape::Struct { names, .. } => names.contains(&key.as_str()),
            _ => true,
        };
        if let Some(key) =
            keys.iter().flatten().map(|(_, key)| key).filter(used).duplicates().next()
        {
            bail!("the header has more than one column for `{key}`");
        }
        Ok(Self { cells: Cells::new(table.delimiter), table, keys })
    }

    #[inline]
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    #[inline]
    pub fn read<T: DeserializeOwned>(&mut self, row: &str) -> Result<T, RowError> {
        let read = self.cells.cut(row).and_then(|()| {
            if self.table.header.as_ref().is_some_and(|it| {
                it.len() != self.cells.len() || it.last().is_some_and(String::is_empty)
            }) {
                self.check_width(row)?;
            }
            let (cells, keys, mark) = (&self.cells, self.keys.as_deref(), &self.table.mark);
            Row { text: row, cells, keys, mark, next: 0 }.read()
        });
        read.map_err(|error| error.under(self.table.header.as_deref()))
    }

    /// A row may differ from the header only in what is empty at its end.
    fn check_width(&self, row: &str) -> Result<(), RowError> {
        let (has, columns) = (self.cells.len(), self.table.header.as_ref().map_or(0, Vec::len));
        let needed = self.keys.iter().flatten().last().map_or(0, |(column, _)| column + 1);
        if has >= needed && self.cells.all(row).skip(columns).all(str::is_empty) {
            let is_fraction =
                |cell: &str| self.table.delimiter == b',' && cell.parse::<u64>().is_ok();
            return match self.cells.all(row).nth(needed).is_some_and(is_fraction) {
                true => Err(RowError::new("it has no column, and may follow a decimal comma")
                    .in_cell(needed)),
                false => Ok(()),
            };
        }
        let cause = format!("the header has {columns} cells, and this row has {has}");
        Err(if has < needed { RowError::new(cause).in_cell(has) } else { RowError::new(cause) })
    }

    /// Whether `row`, which could not be read, has no data: only empty quotes, or the header
    /// again, as where files were joined.
    pub fn is_filler(&mut self, row: &str) -> bool {
        let row = row.trim_start_matches('\u{feff}');
        self.cells.cut(row).is_ok()
            && (self.cells.all(row).all(str::is_empty)
                || self.table.header.as_ref().is_some_and(|it| {
                    self.cells
                        .all(row)
                        .map(str::to_lowercase)
                        .eq(it.iter().map(|it| it.to_lowercase()))
                }))
    }
}
