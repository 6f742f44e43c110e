//! Reads numbers with a decimal point or a decimal comma, and refuses those that could be misread.

use std::any::type_name;
use std::str::FromStr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::read::RowError;

/// The one decimal mark of an input. Until a number has shown it, it is zero.
#[derive(Serialize, Deserialize)]
pub(super) struct DecimalMark {
    mark: AtomicU8,
    /// Whether `1,234` is a fraction if nothing else tells, as it is between semicolons.
    comma_is_usual: bool,
    /// Those of the numbers up to the first with a mark.
    #[serde(skip)]
    pub seen: Spellings,
}

/// The ways in which some numbers are spelt.
#[derive(Default)]
pub(crate) struct Spellings(AtomicU8);

impl Spellings {
    const WHOLE: u8 = 1;
    /// Like `1.050`.
    const GROUPED: u8 = 2;
    /// With a mark that cannot be between thousands.
    const FRACTION: u8 = 4;

    pub fn add(&mut self, other: &Self) {
        *self.0.get_mut() |= other.0.load(Relaxed);
    }

    /// Fractions are written with a fixed number of places, or with no zeros at their end.
    pub fn suggest_thousands(&self) -> bool {
        self.0.load(Relaxed) == Self::WHOLE | Self::GROUPED
    }

    fn note(&self, cell: &str) {
        let spelling = match cell.split_once(['.', ',']) {
            None => Self::WHOLE,
            Some((before, after)) if cell.contains(',') || !may_be_thousands(before, after) => {
                Self::FRACTION
            }
            Some((_, after)) => {
                if after.ends_with('0') {
                    Self::GROUPED
                } else {
                    0
                }
            }
        };
        if self.0.load(Relaxed) & spelling != spelling {
            self.0.fetch_or(spelling, Relaxed);
        }
    }
}

impl DecimalMark {
    pub fn new(given: Option<char>, delimiter: u8) -> Self {
        let mark = given.or((delimiter == b',').then_some('.')).map_or(0, |mark| mark as u8);
        Self { mark: mark.into(), comma_is_usual: delimiter == b';', seen: Spellings::default() }
    }

    pub fn is_known(&self) -> bool {
        self.mark.load(Relaxed) != 0
    }

    #[inline]
    pub fn float<F: FromStr>(&self, cell: &str) -> Result<F, RowError> {
        match self.mark.load(Relaxed) {
            b'.' if let Ok(number) = cell.parse() => Ok(number),
            known => self.other_float(cell, known),
        }
    }

    fn other_float<F: FromStr>(&self, cell: &str, known: u8) -> Result<F, RowError> {
        if known == 0 {
            self.seen.note(cell);
        }
        let Some(at) = cell.bytes().position(|byte| matches!(byte, b'.' | b',')) else {
            return cell.parse().map_err(|_| not_a("number", cell));
        };
        let (mut short, mut long) = ([0; 64], Vec::new());
        let copy = short.get_mut(..cell.len()).unwrap_or_else(|| {
            long.resize(cell.len(), 0);
            &mut long
        });
        copy.copy_from_slice(cell.as_bytes());
        let mark = std::mem::replace(&mut copy[at], b'.');
        let number = str::from_utf8(copy).ok().and_then(|copy| copy.parse().ok());
        let number = number.ok_or_else(|| not_a("number", cell))?;
        if known == mark {
            return Ok(number);
        }
        let advice = "write all numbers with one decimal mark and no thousands separators";
        if known != 0 {
            let (mark, known) = (mark as char, known as char);
            return Err(RowError::new(format!(
                "{cell:?} has a `{mark}`, but the decimal mark of this input is `{known}`: {advice}"
            )));
        }
        if mark == b',' && !self.comma_is_usual && may_be_thousands(&cell[..at], &cell[at + 1..]) {
            return Err(RowError::new(format!(
                "the comma in {cell:?} may be a decimal mark or a thousands separator: {advice}"
            )));
        }
        self.mark.store(mark, Relaxed);
        Ok(number)
    }
}

fn may_be_thousands(before: &str, after: &str) -> bool {
    let digits = before.trim_start_matches(['-', '+']);
    after.len() == 3 && (1..=3).contains(&digits.len()) && !digits.starts_with('0')
}

/// Also takes `12.0`, as a column with gaps is often exported.
#[inline]
pub(super) fn integer<I: FromStr>(cell: &str) -> Result<I, RowError> {
    cell.parse().or_else(|_| {
        let whole = cell.split_once(['.', ',']).filter(|(_, zeros)| matches!(*zeros, "0" | "00"));
        whole
            .and_then(|(whole, _)| whole.parse().ok())
            .ok_or_else(|| not_a(&format!("whole number that fits `{}`", type_name::<I>()), cell))
    })
}

#[cold]
fn not_a(kind: &str, cell: &str) -> RowError {
    let separator = |it: char| matches!(it, '.' | ',' | '\'') || it.is_whitespace();
    let digits = cell.trim_start_matches('-');
    let grouped = digits.chars().all(|it| it.is_ascii_digit() || separator(it))
        && digits.split(separator).nth(1).is_some_and(|group| group.len() == 3);
    let advice = if grouped { ": write it with no thousands separators" } else { "" };
    match cell.is_empty() {
        true => RowError::new(format!("it is empty, and must be a {kind}")),
        false => RowError::new(format!("{:?} is not a {kind}{advice}", format!("{cell:.60}"))),
    }
}
