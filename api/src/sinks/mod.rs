//! Sinks that write a line of text for each tuple.

mod disk;
mod files;
mod format;
mod one_file;
mod sorted;
mod stdout;

pub use files::Files;
pub use stdout::Stdout;

/// How much text a sink gathers before it writes.
const BUFFER: usize = 64 << 10;
/// An executor that holds this much in memory asks for a checkpoint.
const HELD: usize = 16 << 20;
