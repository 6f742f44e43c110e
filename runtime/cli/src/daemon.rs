//! What all the long-running programs do alike: they log, and stop at a signal.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

pub fn log_to_stderr() {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

/// Resolves at SIGINT or SIGTERM.
pub async fn told_to_stop() {
    let listen = |kind| signal(kind).expect("these signals can be caught");
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt()), listen(SignalKind::terminate()));
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
}
