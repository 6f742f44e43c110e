//! Turns a tuple into a line, by a function or by one of the formats.

use std::fmt::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use koel_engine::caught;

use crate::formats::{self, Encode};

type WriteLine<T> = dyn Fn(&T, &mut String) -> fmt::Result + Send + Sync;

pub(super) enum Format<T: ?Sized> {
    Function(Arc<WriteLine<T>>),
    Encoder(Box<dyn AnyEncoder<T>>),
}

/// An [`Encode`] with its type hidden, and a buffer for it.
pub(super) trait AnyEncoder<T: ?Sized>: Send {
    fn append(&mut self, tuple: &T, text: &mut String) -> Result<()>;

    fn header(&self) -> Option<String>;

    fn boxed(&self) -> Box<dyn AnyEncoder<T>>;
}

impl<T: ?Sized, E: Encode<T>> AnyEncoder<T> for (E, Vec<u8>) {
    fn append(&mut self, tuple: &T, text: &mut String) -> Result<()> {
        let (encoder, bytes) = self;
        bytes.clear();
        encoder.encode(tuple, bytes)?;
        formats::text(bytes).map(|record| text.push_str(record))
    }

    fn header(&self) -> Option<String> {
        self.0.header()
    }

    fn boxed(&self) -> Box<dyn AnyEncoder<T>> {
        Box::new(self.clone())
    }
}

impl<T: ?Sized> Clone for Format<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Function(write) => Self::Function(write.clone()),
            Self::Encoder(encoder) => Self::Encoder(encoder.boxed()),
        }
    }
}

impl<T: ?Sized> Format<T> {
    pub fn display() -> Self
    where
        T: fmt::Display,
    {
        Self::Function(Arc::new(|tuple, line| write!(line, "{tuple}")))
    }

    pub fn encoder(encoder: impl Encode<T>) -> Self {
        Self::Encoder(Box::new((encoder, Vec::new())))
    }

    /// Appends the tuple's line, with its newline, to `text`. If that fails it appends nothing.
    pub fn append(&mut self, tuple: &T, text: &mut String) -> Result<()> {
        let before = text.len();
        let formatted = caught(|| match self {
            Self::Function(write) => write(tuple, text).context("cannot format a tuple"),
            Self::Encoder(encoder) => encoder.append(tuple, text),
        });
        formatted.map(|()| text.push('\n')).inspect_err(|_| text.truncate(before))
    }

    /// The line above all others, with its newline. It is empty if there is none.
    pub fn header(&self) -> String {
        match self {
            Self::Encoder(encoder) if let Some(header) = encoder.header() => header + "\n",
            _ => String::new(),
        }
    }
}
