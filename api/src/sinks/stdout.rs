//! The sink for standard output.

use std::fmt::{self, Display};
use std::sync::Arc;

use anyhow::Result;
use koel_engine::{Context, Tuple, permanent};
use koel_runner::write_stdout;
use serde::{Deserialize, Serialize};

use super::{BUFFER, Format};
use crate::two_phase::TwoPhaseSink;

/// An executor that holds this much asks for a checkpoint.
const HELD: usize = 16 << 20;

/// Prints a line for each tuple, as soon as the input pauses or 64 KiB have gathered. Lines from
/// several executors do not mix.
///
/// With checkpoints it prints when each one is durable, so that a roll-back repeats no line.
/// When the reader leaves, as `head` does, [`Topology::run`](crate::Topology::run) ends quietly.
pub struct Stdout<T: ?Sized> {
    format: Format<T>,
    text: String,
    /// On a cluster, a name that no other instance has had.
    writer: Option<String>,
}

/// Lines that are to be printed. On a cluster they have their writer and number in front, by which
/// the master knows a repeat.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Printout {
    Local(String),
    Numbered(String, u64, String),
}

impl<T: ?Sized> Stdout<T> {
    /// Prints each tuple with [`Display`].
    pub fn display() -> Self
    where
        T: Display,
    {
        Self { format: Format::display(), text: String::new(), writer: None }
    }

    /// Prints what `format` appends for each tuple, and a newline.
    pub fn new(format: impl Fn(&T, &mut String) -> fmt::Result + Send + Sync + 'static) -> Self {
        Self { format: Format(Arc::new(format)), text: String::new(), writer: None }
    }
}

impl<T: ?Sized> Clone for Stdout<T> {
    fn clone(&self) -> Self {
        Self { format: self.format.clone(), text: String::new(), writer: None }
    }
}

impl<T: Tuple + ?Sized> TwoPhaseSink for Stdout<T> {
    type Input = T;
    type Transaction = Printout;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.writer = context.worker().map(|_| format!("{:x}", rand::random::<u128>()));
        Ok(())
    }

    fn write(&mut self, tuple: &T) -> Result<()> {
        self.format.append(tuple, &mut self.text)
    }

    fn prepare(&mut self, number: u64) -> Result<Option<Printout>> {
        Ok((!self.text.is_empty()).then(|| match self.writer.clone() {
            Some(writer) => Printout::Numbered(writer, number, std::mem::take(&mut self.text)),
            None => Printout::Local(std::mem::take(&mut self.text)),
        }))
    }

    fn commit(&mut self, printout: &Printout) -> Result<()> {
        let (writer, number, text) = match printout {
            Printout::Local(text) => ("", 0, text),
            Printout::Numbered(writer, number, text) => (writer.as_str(), *number, text),
        };
        write_stdout(writer, number, text.as_bytes()).map_err(permanent)
    }

    fn is_due(&self, idle: bool) -> bool {
        idle || self.text.len() >= BUFFER
    }

    fn is_full(&self) -> bool {
        self.text.len() >= HELD
    }
}
