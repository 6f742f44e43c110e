//! Clusters of real Koel processes on one machine, for the tests and the benchmarks.
//!
//! A step that fails panics, and the daemons' logs are then printed. Dropping a value ends its
//! processes and removes what it has made.

mod cluster;
mod daemon;
mod host;

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use daemon::{Daemon, is_alive, signal};
pub use host::Host;
pub use rustix::process::Signal;

/// How long anything may take before it counts as a hang.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Asks `look` again and again, until it finds something.
#[track_caller]
pub fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Waits for `condition` to hold.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    wait_for(|| condition().then_some(()));
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
