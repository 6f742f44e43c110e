//! The `koel`, `koel-master` and `koel-worker` programs: their flags, and what they print.

pub mod client;
mod daemon;
mod dev;
pub mod master;
mod settings;
mod text;
pub mod worker;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

/// Prints an error, and gives the exit status. A reader of the output that has left is no error.
pub fn exit(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|it| it.kind() != ErrorKind::BrokenPipe) =>
        {
            text::say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
