//! Writes messages to standard error, above the progress bar.

use std::fmt::{self, Display};
use std::io::{self, Write};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::progress;

pub(crate) fn say(line: impl Display) {
    // If standard error is closed, there is nowhere left to complain.
    let _ = AboveBar.write_all(format!("{line}\n").as_bytes());
}

/// Shows what is logged, unless the program has a subscriber of its own.
pub(crate) fn show_log() {
    let subscriber = tracing_subscriber::fmt().log_internal_errors(false).event_format(Plain);
    let _ = subscriber.with_writer(|| AboveBar).try_init();
}

struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        progress::suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes a logged line look like the runner's own.
struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        match *event.metadata().level() {
            Level::ERROR => write!(line, "error: ")?,
            Level::WARN => write!(line, "warning: ")?,
            _ => {}
        }
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
