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
//! [`KeyedBolt`], and test them with the [`test`](mod@test) kit.

mod aggregates;
mod asynchronous;
mod closures;
mod groupings;
mod keyed;
mod keyed_bolt;
mod lines;
mod sinks;
mod spouts;
mod stream;
pub mod test;
mod topology;
mod wiring;

pub use anyhow::{Error, Result, anyhow, bail, ensure};
pub use closures::Outcome;
pub use keyed::Keyed;
pub use keyed_bolt::KeyedBolt;
pub use koel_engine::{
    Bolt, Context, Control, Counter, Data, Direct, Ending, Fault, Key, KeyFn, KeyedState, List,
    MAX_PARALLELISM, Map, Metrics, Next, Output, Outputs, Panic, PlanError, Report, Run, RunError,
    Spout, State, Tuple, Value,
};
pub use lines::Lines;
pub use sinks::{Files, Stdout};
pub use stream::{Sink, Stream};
pub use topology::Topology;
pub use wiring::{KeyedWiring, Streams, Wiring};
