//! Content filters, and whether one implies another.
//!
//! They have SQL's three values, and let an event pass when they are true. Every `NOT` is pushed
//! down into the tests, each of which is false where SQL's is unknown, so two values are enough.

mod like;
mod parse;
mod tokens;
mod value;

use std::cmp::Ordering;
use std::hint::black_box;

pub use like::Like;
pub use parse::parse;
pub use value::{Field, Literal, Value};

/// How many pairs of parts are compared before a search for a cover gives up.
const EFFORT: u32 = 20_000;

/// The outcomes of a comparison that pass, a bit for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Op(u8);

impl Op {
    pub const LESS: Self = Self(1);
    pub const EQUAL: Self = Self(2);
    pub const AT_MOST: Self = Self(3);
    pub const GREATER: Self = Self(4);
    pub const UNEQUAL: Self = Self(5);
    pub const AT_LEAST: Self = Self(6);

    #[inline]
    pub fn passes(self, order: Option<Ordering>) -> bool {
        order.is_some_and(|order| self.0 >> (order as i8 + 1) & 1 == 1)
    }

    fn negated(self) -> Self {
        Self(self.0 ^ 7)
    }

    /// With its sides exchanged.
    fn mirrored(self) -> Self {
        Self(self.0.reverse_bits() >> 5)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Test(Field, Test),
}

/// The flags say whether it is as its name says, or the opposite.
#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    Compare(Op, Literal),
    CompareWith(Op, Field),
    Like(bool, Like),
    Null(bool),
}

impl Filter {
    pub fn passes(&self, event: &[u8]) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.passes(event)),
            Self::Any(parts) => parts.iter().any(|part| part.passes(event)),
            Self::Test(field, Test::CompareWith(op, other)) => {
                op.passes(field.of(event).compare(other.of(event)))
            }
            Self::Test(field, test) => test.passes(field.of(event)),
        }
    }

    /// Brings what a test reads into the processor's cache, or returns the parts.
    #[inline]
    pub fn touch(&self) -> &[Self] {
        match self {
            Self::All(parts) | Self::Any(parts) => return parts,
            Self::Test(field, Test::Like(_, like)) => _ = black_box((field.size(), like.first())),
            Self::Test(field, _) => _ = black_box(field.size()),
        }
        &[]
    }

    fn negated(self) -> Self {
        let negate = |parts: Vec<Self>| parts.into_iter().map(Self::negated).collect();
        match self {
            Self::All(parts) => Self::Any(negate(parts)),
            Self::Any(parts) => Self::All(negate(parts)),
            Self::Test(field, test) => Self::Test(
                field,
                match test {
                    Test::Compare(op, literal) => Test::Compare(op.negated(), literal),
                    Test::CompareWith(op, other) => Test::CompareWith(op.negated(), other),
                    Test::Like(like, pattern) => Test::Like(!like, pattern),
                    Test::Null(null) => Test::Null(!null),
                },
            ),
        }
    }

    /// Whether all that passes it passes `wider`. It may say no in error, but never yes.
    pub fn implies(&self, wider: &Self) -> bool {
        self.proves(wider, &mut { EFFORT })
    }

    fn proves(&self, wider: &Self, effort: &mut u32) -> bool {
        let Some(left) = effort.checked_sub(1) else { return false };
        *effort = left;
        match (self, wider) {
            (_, Self::All(parts)) => parts.iter().all(|part| self.proves(part, effort)),
            (Self::Any(parts), _) => parts.iter().all(|part| part.proves(wider, effort)),
            (_, Self::Any(parts)) if parts.iter().any(|part| self.proves(part, effort)) => true,
            (Self::All(parts), _) => parts.iter().any(|part| part.proves(wider, effort)),
            (Self::Test(field, test), Self::Test(other, wider)) => {
                field == other && test.implies(wider)
            }
            (Self::Test(..), Self::Any(_)) => false,
        }
    }
}

impl Test {
    /// A comparison with another field cannot be judged from one value, and does not pass.
    #[inline]
    fn passes(&self, value: Value<'_>) -> bool {
        match (self, value) {
            (Self::Compare(op, literal), _) => op.passes(value.compare(literal.value())),
            (Self::Like(like, pattern), Value::Text(text)) => pattern.matches(text) == *like,
            (Self::Null(null), _) => matches!(value, Value::Null) == *null,
            _ => false,
        }
    }

    fn implies(&self, wider: &Self) -> bool {
        match (self, wider) {
            _ if self == wider => true,
            (Self::Null(_), _) => false,
            (_, Self::Null(null)) => !null,
            (Self::Compare(Op::EQUAL, literal), _) => wider.passes(literal.value()),
            (Self::Compare(op, bound), Self::Compare(wider, other)) => {
                // A value that lies beyond one bound may be on any side of the other.
                let possible = match bound.value().compare(other.value()) {
                    None => return false,
                    Some(Ordering::Equal) => *op,
                    Some(Ordering::Less) if op.0 & Op::GREATER.0 == 0 => Op::LESS,
                    Some(Ordering::Greater) if op.0 & Op::LESS.0 == 0 => Op::GREATER,
                    Some(_) => return false,
                };
                possible.0 & !wider.0 == 0
            }
            (Self::Like(true, pattern), Self::Like(true, wider)) => {
                wider.is_prefix() && pattern.prefix().starts_with(wider.prefix())
            }
            _ => false,
        }
    }
}
