//! Koel is a stream processing runtime. A topology is a graph of spouts, which emit tuples, and
//! bolts, which take tuples and may emit more.
//!
//! ```
//! let topology = koel::Topology::new();
//! let counts = topology
//!     .iter("lines", ["to be or".to_owned(), "not to be".to_owned()])
//!     .bolt("split", |line, out| line.split(' ').for_each(|word| out.emit(word)))
//!     .group_by(|word| word)
//!     .count("count")
//!     .collect("report");
//! topology.try_run()?;
//! assert_eq!(counts.sorted()[0], ("be".to_owned(), 2));
//! # Ok::<(), koel::Error>(())
//! ```
//!
//! Start at [`Topology`] and [`Stream`]. Write your own steps with [`Spout`], [`Bolt`] and
//! [`KeyedBolt`], and test them with the [`test`](mod@test) kit. To survive failures, see
//! [`Guarantee`], [`Replayable`] and [`TwoPhaseSink`]. Windows and joins start at [`Stream::event_time`].

mod aggregates;
mod asynchronous;
mod closures;
mod folders;
pub mod formats;
mod groupings;
mod iterators;
mod keyed;
mod keyed_bolt;
mod lines;
mod logged;
pub mod mesh;
mod records;
mod sinks;
mod spouts;
mod stream;
pub mod test;
mod time;
mod topology;
mod two_phase;
mod wiring;

pub use anyhow::{Error, Result, anyhow, bail, ensure};
pub use closures::Outcome;
pub use iterators::Share;
pub use keyed::Keyed;
pub use keyed_bolt::KeyedBolt;
pub use koel_engine::{
    Anchor, Bolt, Context, Control, Counter, Data, DeadLetter, Direct, Ending, ErrorPolicy,
    ExecutorState, Fault, Fence, Guarantee, Key, KeyFn, KeyedState, List, MAX_PARALLELISM, Map,
    Metrics, Next, Output, Outputs, Panic, Partition, PlanError, Replayable, Replicated, Report,
    Resume, Retries, Run, RunError, Saved, Snapshot, Spout, State, Timed, Timer, Timers, Timestamp,
    Tuple, Value, anchored, permanent,
};
pub use lines::Lines;
pub use logged::{Inlet, Logged};
pub use mesh::publish::Publish;
pub use mesh::subscribe::Subscribe;
pub use records::Records;
pub use sinks::{Files, Stdout};
pub use stream::{Sink, Stream};
pub use time::{
    At, Count, EventTime, Joined, Sessions, Sliding, TimeWindow, Tumbling, Window, WindowKind,
    Windowed, Windows,
};
pub use topology::Topology;
pub use two_phase::{IntoSink, TwoPhaseSink};
pub use wiring::{KeyedWiring, Streams, Wiring};
