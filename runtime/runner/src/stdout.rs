//! Writes results to standard output, and tells a reader that has left from a real failure.

use std::error::Error;
use std::io::{self, ErrorKind, IsTerminal, Write};

use koel_engine::Panic;

use crate::{cluster, progress};

#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output")]
struct StdoutError(#[source] io::Error);

/// Writes whole lines to standard output, so that no other executor's lines come between them.
///
/// On a cluster they go to the master, which drops them unless `number` is the highest that this
/// `writer` has given. So they are safe once this returns, and a repeat after a crash does no harm.
///
/// If a component fails with this error because the reader has left, [`run`](crate::run) ends quietly.
pub fn write_stdout(
    writer: &str,
    number: u64,
    lines: &[u8],
) -> Result<(), impl Error + Send + Sync + use<>> {
    if let Some(master) = cluster::MASTER.get() {
        return master
            .print(writer, number, lines)
            .map_err(|error| StdoutError(io::Error::other(error)));
    }
    let write = || io::stdout().write_all(lines).map_err(StdoutError);
    // A pipe can block for long, and the bar must go on meanwhile.
    if io::stdout().is_terminal() { progress::suspend(write) } else { write() }
}

/// Whether `cause` means only that the reader of standard output has left, as `head` does.
pub(crate) fn was_closed(cause: &(dyn Error + 'static)) -> bool {
    let from_sink = |StdoutError(error): &StdoutError| error.kind() == ErrorKind::BrokenPipe;
    let from_println =
        |panic: &Panic| panic.message.starts_with("failed printing to stdout: Broken pipe");
    cause.downcast_ref().is_some_and(from_sink) || cause.downcast_ref().is_some_and(from_println)
}
