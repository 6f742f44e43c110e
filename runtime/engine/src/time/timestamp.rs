//! A point in time, and how it is spelt.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result};
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use serde::de::{self, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const EXPECTED: &str = "an RFC 3339 time such as 2027-01-02T10:00:00Z";

/// The serde name by which Koel's own encoding knows a timestamp, to write it as eight bytes.
pub(crate) const SERDE_NAME: &str = "KoelTimestamp";

/// A point in time, in whole microseconds since 1970 in UTC.
///
/// As text, JSON and CSV included, it is RFC 3339. Adding or subtracting a [`Duration`] saturates.
///
/// ```
/// # use koel_engine::Timestamp;
/// let time: Timestamp = "2027-01-02 11:00:00+01:00".parse()?;
/// assert_eq!(time.to_string(), "2027-01-02T10:00:00Z");
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// Before all others.
    pub const MIN: Self = Self(i64::MIN);
    /// After all others.
    pub const MAX: Self = Self(i64::MAX);

    /// What the machine's clock says.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// So many seconds after the start of 1970.
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    /// So many milliseconds after the start of 1970.
    pub const fn from_millis(milliseconds: i64) -> Self {
        Self(milliseconds.saturating_mul(1000))
    }

    /// So many microseconds after the start of 1970.
    pub const fn from_micros(microseconds: i64) -> Self {
        Self(microseconds)
    }

    /// The seconds since the start of 1970, rounded down.
    pub const fn as_secs(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// The milliseconds since the start of 1970, rounded down.
    pub const fn as_millis(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// The microseconds since the start of 1970.
    pub const fn as_micros(self) -> i64 {
        self.0
    }

    /// How long after `earlier` it is, or zero if it is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.max(earlier.0).abs_diff(earlier.0))
    }

    /// Its date and time in UTC, if its year has four digits.
    fn civil(self) -> Option<DateTime> {
        EPOCH.checked_add(SignedDuration::from_micros(self.0)).ok()
    }
}

#[inline]
fn micros(time: Duration) -> u64 {
    time.as_secs().saturating_mul(1_000_000).saturating_add(time.subsec_micros().into())
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(micros(time)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, time: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(micros(time)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Self(0) + after,
            Err(before) => Self(0) - before.duration(),
        }
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // `jiff::Timestamp` ends a day short of 9999-12-31, which often stands for "never".
        let pieces = Pieces::parse(text.trim_ascii()).ok();
        let pieces = pieces.with_context(|| format!("{text:?} is not {EXPECTED}"))?;
        let (time, offset) = pieces.time().zip(pieces.to_numeric_offset()).with_context(|| {
            format!(
                "{text:?} has no time zone: end it with `Z` for UTC, or an offset like `+01:00`"
            )
        })?;
        let local = DateTime::from_parts(pieces.date(), time).duration_since(EPOCH);
        let fraction = local.subsec_nanos().div_euclid(1000);
        Ok(Self((local.as_secs() - i64::from(offset.seconds())) * 1_000_000 + i64::from(fraction)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.civil() {
            Some(civil) => write!(text, "{civil}Z"),
            None => write!(text, "{} microseconds from 1970", self.0),
        }
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, text)
    }
}

/// What is inside the newtype. It is never a number, whose unit a reader would have to guess.
struct Spelt(Timestamp);

impl Serialize for Spelt {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            time if !to.is_human_readable() => to.serialize_bytes(&time.0.to_le_bytes()),
            time if time.civil().is_some() => to.collect_str(&time),
            time => Err(S::Error::custom(format_args!("{time} is past the years of RFC 3339"))),
        }
    }
}

impl Serialize for Timestamp {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_newtype_struct(SERDE_NAME, &Spelt(*self))
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Timestamp;

    fn expecting(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.write_str(EXPECTED)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Timestamp, D::Error> {
        match from.is_human_readable() {
            true => from.deserialize_str(self),
            false => from.deserialize_bytes(self),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Timestamp, E> {
        let bytes = bytes.try_into().map_err(|_| E::invalid_length(bytes.len(), &self))?;
        Ok(Timestamp(i64::from_le_bytes(bytes)))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(SERDE_NAME, Reader)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::codec::{decode, encode};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Buffered {
        Time { time: Option<Timestamp>, address: std::net::Ipv4Addr },
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn it_reads_back_from_text_and_from_a_checkpoint(spelt in -6e16 as i64..25e16 as i64, stored: i64) {
            prop_assert_eq!(Timestamp(spelt).to_string().parse::<Timestamp>().unwrap(), Timestamp(spelt));
            let value = Buffered::Time { time: Some(Timestamp(stored)), address: [1, 2, 3, 4].into() };
            prop_assert_eq!(decode::<Buffered>(&encode(&value).unwrap()).unwrap(), value);
            prop_assert_eq!(encode(&Timestamp(stored)).unwrap().len(), 10);
        }
    }

    #[test]
    fn spellings_of_one_time_agree_and_a_missing_zone_is_refused() {
        for text in ["2027-01-02T10:00:00Z", " 2027-01-02 11:00+01", "2027-01-02t10:00:00.0000009z"]
        {
            assert_eq!(text.parse::<Timestamp>().unwrap(), Timestamp::from_secs(1_798_884_000));
        }
        assert_eq!("9999-12-31T23:59:59Z".parse::<Timestamp>().unwrap().as_secs(), 253_402_300_799);
        let error = "2027-01-02 10:00:00".parse::<Timestamp>().unwrap_err();
        assert!(error.to_string().contains("has no time zone"));
    }
}
