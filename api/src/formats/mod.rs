//! How one tuple is written as bytes, and read from them.
//!
//! A format knows nothing of where a record ends: a file has one on each line, and a queue one in
//! each message.
//!
//! ```
//! use koel::formats::{Csv, Decode, Encode, Json};
//!
//! let pair: (String, f64) = Json.decode(br#"["a,b", -3.5]"#)?;
//! let mut bytes = Vec::new();
//! Csv::new().encode(&pair, &mut bytes)?;
//! assert_eq!(bytes, br#""a,b",-3.5"#);
//! # Ok::<(), koel::Error>(())
//! ```

pub(crate) mod csv;
mod json;

use std::fmt::Display;
use std::io::Write;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};

pub use self::csv::Csv;
pub use self::json::Json;

/// A format that writes tuples of type `T`. Each executor has a clone of its own.
pub trait Encode<T: ?Sized>: Clone + Send + 'static {
    /// Appends the tuple's record, with no line ending. After an error a part of it may be there.
    fn encode(&mut self, tuple: &T, bytes: &mut Vec<u8>) -> Result<()>;

    /// The line that goes above the records in a file, if the format has one. The first record
    /// settles it. Before that it is what can be told from the type.
    fn header(&self) -> Option<String> {
        None
    }
}

/// A format that reads values of type `T`. Each executor has a clone of its own.
pub trait Decode<T>: Clone + Send + 'static {
    /// Reads one whole record. The error names the field, and leaves the place to the caller.
    fn decode(&mut self, bytes: &[u8]) -> Result<T>;
}

/// UTF-8 text, written with [`Display`] and read with [`FromStr`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl<T: Display + ?Sized> Encode<T> for Text {
    fn encode(&mut self, tuple: &T, bytes: &mut Vec<u8>) -> Result<()> {
        Ok(write!(bytes, "{tuple}")?)
    }
}

impl<T: FromStr<Err: Display>> Decode<T> for Text {
    fn decode(&mut self, bytes: &[u8]) -> Result<T> {
        text(bytes)?.parse().map_err(|error| anyhow!("{error}"))
    }
}

/// Bytes as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bytes;

impl<T: AsRef<[u8]> + ?Sized> Encode<T> for Bytes {
    fn encode(&mut self, tuple: &T, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.extend_from_slice(tuple.as_ref());
        Ok(())
    }
}

impl<T: From<Vec<u8>>> Decode<T> for Bytes {
    fn decode(&mut self, bytes: &[u8]) -> Result<T> {
        Ok(bytes.to_vec().into())
    }
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    simdutf8::compat::from_utf8(bytes).context("the record is not UTF-8 text")
}
