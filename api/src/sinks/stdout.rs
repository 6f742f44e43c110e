//! The sink for standard output.

use std::fmt::{self, Display};
use std::sync::Arc;

use anyhow::Result;
use koel_engine::{Bolt, Tuple};
use koel_runner::write_stdout;

use super::{BUFFER, Format};

/// Prints a line for each tuple, as soon as the input pauses or 64 KiB have gathered. Lines from several executors do not mix.
///
/// When the reader leaves, as `head` does, [`Topology::run`](crate::Topology::run) ends quietly.
pub struct Stdout<T: ?Sized> {
    format: Format<T>,
    text: String,
}

impl<T: ?Sized> Stdout<T> {
    /// Prints each tuple with [`Display`].
    pub fn display() -> Self
    where
        T: Display,
    {
        Self { format: Format::display(), text: String::new() }
    }

    /// Prints what `format` appends for each tuple, and a newline.
    pub fn new(format: impl Fn(&T, &mut String) -> fmt::Result + Send + Sync + 'static) -> Self {
        Self { format: Format(Arc::new(format)), text: String::new() }
    }
}

impl<T: ?Sized> Clone for Stdout<T> {
    fn clone(&self) -> Self {
        Self { format: self.format.clone(), text: String::new() }
    }
}

impl<T: Tuple + ?Sized> Bolt for Stdout<T> {
    type Input = T;
    type Outputs = ();

    /// A full pipe blocks its writer.
    const BLOCKING: bool = true;

    fn execute(&mut self, tuple: &T, out: &mut ()) -> Result<()> {
        self.format.append(tuple, &mut self.text)?;
        if self.text.len() >= BUFFER { self.idle(out) } else { Ok(()) }
    }

    fn idle(&mut self, (): &mut ()) -> Result<()> {
        if !self.text.is_empty() {
            write_stdout(self.text.as_bytes())?;
            self.text.clear();
        }
        Ok(())
    }
}
