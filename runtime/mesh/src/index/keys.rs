//! The keys under which a filter can be filed, so that every event which passes it leads to one.

use std::cmp::Ordering;

use xxhash_rust::xxh3::xxh3_64;

use crate::filter::{Field, Filter, Op, Test, Value};

/// A way to cut the values of a field into cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    /// A cell for each value.
    Exact,
    /// For each stretch of numbers whose width is two to this power.
    Width(i16),
    /// For each start of text that has this many bytes.
    Prefix(u8),
}

impl Grain {
    /// A hash of the cell that `value` is in.
    #[inline]
    pub fn cell(self, value: Value<'_>) -> Option<u64> {
        let hash = match (self, value) {
            (Self::Exact, Value::Text(text)) => Some(xxh3_64(text)),
            (Self::Exact, Value::Bool(it)) => Some(it.into()),
            // Large integers that round to one float must not share a cell.
            (Self::Exact, Value::Integer(it)) => Some(it as u64),
            (Self::Exact, Value::Float(it)) if it.fract() == 0.0 => Some(it as i128 as u64),
            (Self::Exact, Value::Float(it)) => Some(it.to_bits()),
            (Self::Width(power), _) => Some(stretch(power, value.number()?) as u64),
            (Self::Prefix(length), Value::Text(text)) => text.get(..length.into()).map(xxh3_64),
            _ => None,
        };
        hash.map(|hash| self.salted(hash))
    }

    /// Keeps the cells of different grains apart.
    fn salted(self, hash: u64) -> u64 {
        let number = match self {
            Self::Exact => 0,
            Self::Prefix(length) => u64::from(length),
            Self::Width(power) => (power + 1000) as u64,
        };
        hash.wrapping_add(number.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

fn stretch(power: i16, number: f64) -> i64 {
    let scale = f64::from_bits(((1023 - power) as u64) << 52);
    (number * scale) as i64
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Cell(Grain, u64),
    /// The numbers from this [`rank`] on.
    From(u64),
    /// Those up to it.
    UpTo(u64),
}

/// An integer that is ordered as the numbers are.
pub fn rank(number: f64) -> u64 {
    if number < 0.0 { !number.to_bits() } else { number.to_bits() | 1 << 63 }
}

/// Keys of which each event that passes some filter has at least one.
pub type Keys<'a> = Vec<(&'a Field, Key)>;

/// The ways to file `filter`, the most telling first. There may be none.
pub fn choices(filter: &Filter) -> Vec<Keys<'_>> {
    let mut choices = match filter {
        Filter::Test(field, test) => Vec::from_iter(key(test).map(|key| vec![(field, key)])),
        Filter::All(parts) => stretches(parts).chain(parts.iter().flat_map(choices)).collect(),
        Filter::Any(parts) => {
            let each = parts.iter().map(|part| choices(part).into_iter().next());
            Vec::from_iter(each.collect::<Option<Vec<_>>>().map(|keys| keys.concat()))
        }
    };
    choices.sort_by_key(is_open_ended);
    choices
}

pub fn is_open_ended(keys: &Keys<'_>) -> bool {
    keys.iter().any(|(_, key)| !matches!(key, Key::Cell(..)))
}

fn key(test: &Test) -> Option<Key> {
    match test {
        Test::Compare(Op::EQUAL, literal) => {
            Grain::Exact.cell(literal.value()).map(|cell| Key::Cell(Grain::Exact, cell))
        }
        Test::Like(true, like) if !like.prefix().is_empty() => {
            let grain = Grain::Prefix(like.prefix().len().min(64) as u8);
            grain.cell(Value::Text(like.prefix())).map(|cell| Key::Cell(grain, cell))
        }
        _ => bound(test, Ordering::Less).map(|least| Key::From(rank(least))).or(bound(
            test,
            Ordering::Greater,
        )
        .map(|most| Key::UpTo(rank(most)))),
    }
}

/// A number such that the test fails for all that are on this `side` of it.
fn bound(test: &Test, side: Ordering) -> Option<f64> {
    let Test::Compare(op, literal) = test else { return None };
    literal.value().number().filter(|_| !op.passes(Some(side)) && *op != Op::EQUAL)
}

/// The cells of each field that the parts of a conjunction bound on both sides.
fn stretches(parts: &[Filter]) -> impl Iterator<Item = Keys<'_>> {
    let bounds = move |side: Ordering| {
        parts.iter().filter_map(move |part| match part {
            Filter::Test(field, test) => Some((field, bound(test, side)?)),
            _ => None,
        })
    };
    bounds(Ordering::Less).take(16).filter_map(move |(field, least)| {
        let (_, most) = bounds(Ordering::Greater).find(|(other, _)| *other == field)?;
        // Even powers only, since an event is looked up once for each that is in use.
        let power = ((most - least).max(0.0).log2() / 2.0).ceil().clamp(-30.0, 511.0) as i16 * 2;
        let cells =
            (stretch(power, least)..=stretch(power, most).max(stretch(power, least))).map(|at| {
                (field, Key::Cell(Grain::Width(power), Grain::Width(power).salted(at as u64)))
            });
        Some(cells.collect())
    })
}

/// Values that passing events have, or that lie at the edge of those. The keys of a filter that
/// covers this one are mostly reached from them.
pub fn witnesses<'a>(filter: &'a Filter, found: &mut Vec<(&'a Field, Value<'a>)>) {
    match filter {
        Filter::All(parts) => parts.iter().for_each(|part| witnesses(part, found)),
        Filter::Any(parts) => parts.iter().take(1).for_each(|part| witnesses(part, found)),
        Filter::Test(field, Test::Compare(_, literal)) => found.push((field, literal.value())),
        Filter::Test(field, Test::Like(_, like)) => found.push((field, Value::Text(like.prefix()))),
        Filter::Test(..) => {}
    }
}
