//! Finds a field in an event without decoding the rest, and compares values.

use std::cmp::Ordering;

use compact_str::CompactString;
use rmp::Marker;

/// What a filter can tell of a field. One that is missing, or in a malformed event, is null.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(&'a [u8]),
    /// A list, a map or bytes.
    Other,
}

/// A value in a filter.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(CompactString),
}

impl Literal {
    pub fn value(&self) -> Value<'_> {
        match *self {
            Self::Bool(it) => Value::Bool(it),
            Self::Signed(it) => Value::Integer(it.into()),
            Self::Unsigned(it) => Value::Integer(it.into()),
            Self::Float(it) => Value::Float(it),
            Self::Text(ref it) => Value::Text(it.as_bytes()),
        }
    }
}

impl Value<'_> {
    /// Values of different kinds have no order, and numbers are compared exactly.
    #[inline]
    pub fn compare(self, other: Value<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(one), Value::Integer(other)) => Some(one.cmp(&other)),
            (Self::Float(one), Value::Float(other)) => one.partial_cmp(&other),
            (Self::Text(one), Value::Text(other)) => Some(one.cmp(other)),
            (Self::Bool(one), Value::Bool(other)) => Some(one.cmp(&other)),
            (Self::Integer(one), Value::Float(other)) => Some(mixed(one, other)?),
            (Self::Float(one), Value::Integer(other)) => Some(mixed(other, one)?.reverse()),
            _ => None,
        }
    }

    /// A number, rounded in a way that keeps the order.
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Integer(it) => Some(rounded(it)),
            // The sum makes a negative zero positive.
            Self::Float(it) if !it.is_nan() => Some(it + 0.0),
            _ => None,
        }
    }
}

/// Every integer here fits one of two types, from which the processor converts by itself.
fn rounded(integer: i128) -> f64 {
    if integer < 0 { integer as i64 as f64 } else { integer as u64 as f64 }
}

fn mixed(integer: i128, float: f64) -> Option<Ordering> {
    Some(rounded(integer).partial_cmp(&float)?.then_with(|| integer.cmp(&(float as i128))))
}

/// The names on the way to a value, each with a zero byte behind it. With none it is the whole event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Field(CompactString);

impl Field {
    pub fn push(&mut self, name: &str) {
        self.0.extend([name, "\0"]);
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn of<'a>(&self, event: &'a [u8]) -> Value<'a> {
        self.find(event).unwrap_or(Value::Null)
    }

    fn find<'a>(&self, mut event: &'a [u8]) -> Option<Value<'a>> {
        let event = &mut event;
        for name in self.0.as_bytes().split_inclusive(|byte| *byte == 0) {
            let name = &name[..name.len() - 1];
            let number = || str::from_utf8(name).ok()?.parse::<u64>().ok();
            match item(event)? {
                Item::List(length) => skip(event, number().filter(|it| *it < length)?)?,
                Item::Map(mut left) => loop {
                    left = left.checked_sub(1)?;
                    match item(event)? {
                        Item::Scalar(Value::Text(key)) if key == name => break,
                        Item::Scalar(Value::Integer(key))
                            if Some(key) == number().map(i128::from) =>
                        {
                            break;
                        }
                        key => skip(event, key.contents() + 1)?,
                    }
                },
                _ => return None,
            }
        }
        Some(match item(event)? {
            Item::Scalar(value) => value,
            // It counts as the decimal that it is shown as, so that 0.1 equals 0.1.
            Item::Single(float) => {
                Value::Float(compact_str::format_compact!("{float:e}").parse().ok()?)
            }
            Item::List(_) | Item::Map(_) => Value::Other,
        })
    }
}

/// The head of a MessagePack value.
enum Item<'a> {
    Scalar(Value<'a>),
    Single(f32),
    List(u64),
    Map(u64),
}

impl Item<'_> {
    fn contents(&self) -> u64 {
        match *self {
            Self::List(length) => length,
            Self::Map(length) => 2 * length,
            _ => 0,
        }
    }
}

#[inline(always)]
fn skip(input: &mut &[u8], mut values: u64) -> Option<()> {
    while values > 0 {
        values = values - 1 + item(input)?.contents();
    }
    Some(())
}

#[inline(always)]
fn array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

#[inline(always)]
fn item<'a>(input: &mut &'a [u8]) -> Option<Item<'a>> {
    macro_rules! read {
        ($type:ty) => {
            <$type>::from_be_bytes(array(input)?)
        };
    }
    let integer = |it: i128| Item::Scalar(Value::Integer(it));
    let text = |length: usize, input: &mut &'a [u8]| {
        input.split_off(..length).map(|it| Item::Scalar(Value::Text(it)))
    };
    let other = |length: usize, input: &mut &[u8]| {
        input.split_off(..length).map(|_| Item::Scalar(Value::Other))
    };
    Some(match Marker::from_u8(read!(u8)) {
        Marker::FixStr(length) => text(length.into(), input)?,
        Marker::Str8 => text(read!(u8).into(), input)?,
        Marker::Str16 => text(read!(u16).into(), input)?,
        Marker::Str32 => text(read!(u32) as usize, input)?,
        Marker::FixPos(it) => integer(it.into()),
        Marker::FixNeg(it) => integer(it.into()),
        Marker::U8 => integer(read!(u8).into()),
        Marker::U16 => integer(read!(u16).into()),
        Marker::U32 => integer(read!(u32).into()),
        Marker::U64 => integer(read!(u64).into()),
        Marker::I8 => integer(read!(i8).into()),
        Marker::I16 => integer(read!(i16).into()),
        Marker::I32 => integer(read!(i32).into()),
        Marker::I64 => integer(read!(i64).into()),
        Marker::F32 => Item::Single(read!(f32)),
        Marker::F64 => Item::Scalar(Value::Float(read!(f64))),
        Marker::Null => Item::Scalar(Value::Null),
        Marker::True => Item::Scalar(Value::Bool(true)),
        Marker::False => Item::Scalar(Value::Bool(false)),
        Marker::FixArray(length) => Item::List(length.into()),
        Marker::Array16 => Item::List(read!(u16).into()),
        Marker::Array32 => Item::List(read!(u32).into()),
        Marker::FixMap(length) => Item::Map(length.into()),
        Marker::Map16 => Item::Map(read!(u16).into()),
        Marker::Map32 => Item::Map(read!(u32).into()),
        Marker::Bin8 => other(read!(u8).into(), input)?,
        Marker::Bin16 => other(read!(u16).into(), input)?,
        Marker::Bin32 => other(read!(u32) as usize, input)?,
        Marker::FixExt1 => other(2, input)?,
        Marker::FixExt2 => other(3, input)?,
        Marker::FixExt4 => other(5, input)?,
        Marker::FixExt8 => other(9, input)?,
        Marker::FixExt16 => other(17, input)?,
        Marker::Ext8 => other(usize::from(read!(u8)) + 1, input)?,
        Marker::Ext16 => other(usize::from(read!(u16)) + 1, input)?,
        Marker::Ext32 => other(read!(u32) as usize + 1, input)?,
        Marker::Reserved => return None,
    })
}
