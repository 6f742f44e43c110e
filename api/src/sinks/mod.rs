//! Sinks that write a line of text for each tuple.

mod files;
mod sorted;
mod stdout;

use std::fmt::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
pub use files::Files;
use koel_engine::caught;
pub use stdout::Stdout;

/// How much text a sink gathers before it writes.
const BUFFER: usize = 64 << 10;

type WriteLine<T> = dyn Fn(&T, &mut String) -> fmt::Result + Send + Sync;

/// Turns a tuple into a line.
struct Format<T: ?Sized>(Arc<WriteLine<T>>);

impl<T: ?Sized> Clone for Format<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: ?Sized> Format<T> {
    fn display() -> Self
    where
        T: fmt::Display,
    {
        Self(Arc::new(|tuple, line| write!(line, "{tuple}")))
    }

    /// Appends the tuple's line, with its newline, to `text`. If that fails it appends nothing.
    fn append(&self, tuple: &T, text: &mut String) -> Result<()> {
        let before = text.len();
        let formatted = caught(|| (self.0)(tuple, text).context("cannot format a tuple"));
        formatted.map(|()| text.push('\n')).inspect_err(|_| text.truncate(before))
    }
}
