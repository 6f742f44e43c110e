//! The sink for standard output.

use std::fmt::{self, Display};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use koel_engine::{Context, Data, Tuple, permanent};
use koel_runner::write_stdout;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::format::Format;
use super::{BUFFER, HELD};
use crate::formats::{Csv, Encode, Json};
use crate::two_phase::TwoPhaseSink;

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
    heading: Arc<Mutex<Heading>>,
    is_first: bool,
    /// Whether this executor prints the header, should there be no line.
    closing_first: bool,
}

/// What the executors in one process know of the header.
#[derive(Default)]
struct Heading {
    /// The name by which the master knows a repeat of it from another process.
    writer: String,
    /// The one for the lines that have been prepared.
    text: Option<String>,
    printed: bool,
}

/// Lines that are to be printed. On a cluster they have their writer and number in front, by which
/// the master knows a repeat.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Printout {
    Local(String),
    Numbered(String, u64, String),
    /// Lines that may be the first, and the header to print if so.
    Headed {
        header: String,
        lines: Box<Printout>,
    },
}

impl<T: ?Sized> Stdout<T> {
    /// Prints each tuple with [`Display`].
    pub fn display() -> Self
    where
        T: Display,
    {
        Self::with_format(Format::display())
    }

    /// Prints what `format` appends for each tuple, and a newline.
    pub fn new(format: impl Fn(&T, &mut String) -> fmt::Result + Send + Sync + 'static) -> Self {
        Self::with_format(Format::Function(Arc::new(format)))
    }

    /// Prints each tuple in a [format](crate::formats), below its header. That is printed once,
    /// however many executors and resumes there are.
    pub fn encoded(format: impl Encode<T>) -> Self {
        Self::with_format(Format::encoder(format))
    }

    /// Prints [`Csv`].
    pub fn csv() -> Self
    where
        T: Data,
    {
        Self::encoded(Csv::new())
    }

    /// Prints [`Json`].
    pub fn json_lines() -> Self
    where
        T: Serialize,
    {
        Self::encoded(Json)
    }

    fn with_format(format: Format<T>) -> Self {
        let (text, writer, heading, is_first, closing_first) = Default::default();
        Self { format, text, writer, heading, is_first, closing_first }
    }

    /// The header, if there is one and it is still to be printed.
    fn due_header(&self) -> Result<Option<String>> {
        let (header, mut heading) = (self.format.header(), self.heading.lock());
        if !self.text.is_empty() && *heading.text.get_or_insert_with(|| header.clone()) != header {
            return Err(permanent(anyhow!("its executors' rows have different columns")));
        }
        Ok(Some(header).filter(|header| !header.is_empty() && !heading.printed))
    }
}

impl<T: ?Sized> Clone for Stdout<T> {
    fn clone(&self) -> Self {
        Self::with_format(self.format.clone())
    }
}

impl<T: Tuple + ?Sized> TwoPhaseSink for Stdout<T> {
    type Input = T;
    type Transaction = Printout;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.writer = context.worker().map(|_| format!("{:x}", rand::random::<u128>()));
        self.is_first = context.index() == 0;
        self.heading = context.lasting(|| Ok(Arc::default()))?;
        self.heading.lock().writer = format!("{}#header", context.name());
        Ok(())
    }

    fn write(&mut self, tuple: &T) -> Result<()> {
        self.format.append(tuple, &mut self.text)
    }

    fn finish(&mut self) -> Result<()> {
        self.closing_first = self.is_first;
        Ok(())
    }

    fn prepare(&mut self, number: u64) -> Result<Option<Printout>> {
        if self.text.is_empty() && !self.closing_first {
            return Ok(None);
        }
        let (header, text) = (self.due_header()?, std::mem::take(&mut self.text));
        let has_lines = !text.is_empty();
        let lines = match self.writer.clone() {
            Some(writer) => Printout::Numbered(writer, number, text),
            None => Printout::Local(text),
        };
        Ok(match header {
            Some(header) => Some(Printout::Headed { header, lines: lines.into() }),
            None => has_lines.then_some(lines),
        })
    }

    /// The run before has printed the header with its first lines.
    fn recover(&mut self, next_number: u64) -> Result<()> {
        self.heading.lock().printed |= next_number > 0;
        Ok(())
    }

    fn commit(&mut self, printout: &Printout) -> Result<()> {
        let (writer, number, text) = match printout {
            Printout::Local(text) => ("", 0, text),
            Printout::Numbered(writer, number, text) => (writer.as_str(), *number, text),
            Printout::Headed { header, lines } => {
                let mut heading = self.heading.lock();
                if !std::mem::replace(&mut heading.printed, true) {
                    let header = heading.text.as_ref().unwrap_or(header);
                    write_stdout(&heading.writer, 0, header.as_bytes()).map_err(permanent)?;
                }
                drop(heading);
                return self.commit(lines);
            }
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
