//! The user logic that every Rust benchmark program shares, so that only the engine differs.
//!
//! A program reads its [`Task`] from the command line, runs it, and prints on stdout:
//!
//! | work | output |
//! | --- | --- |
//! | `keyed-words`, `own-map-words`, `tracked-words`, `orders`, `nexmark` | a [`Digest`] line for each parallel instance |
//! | `wordcount` | the ranking, through [`print_ranking`] |
//! | `latency` | a [`Digest`] line and a [`Histogram`] line for each parallel instance |
//!
//! Given `--state DIR`, it also prints `checkpoints N`, the number that completed. Only Koel's
//! program takes that option.
//!
//! The Java peers repeat this logic bit for bit, and the harness holds all to one result.

mod digest;
pub mod events;
mod histogram;
mod order;
mod random;
mod schedule;
mod task;
mod text;

pub use compact_str::CompactString;
pub use digest::Digest;
pub use histogram::Histogram;
pub use order::{Order, Orders, Spread, Totals};
pub use random::splitmix64;
pub use schedule::{Clock, Pace, Tick, Ticks};
pub use task::{Task, UsageError, Work};
pub use text::{TextShare, print_ranking};
