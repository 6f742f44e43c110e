//! Koel's engine: it runs a [`Plan`] of spouts and bolts as actix actors.
//!
//! Topology authors use the `koel` crate, which builds plans from typed streams and re-exports
//! the traits defined here. The engine opens no file and no socket.

mod arrangement;
mod batch;
mod checkpoint;
mod codec;
mod component;
mod context;
mod coordinator;
mod edge;
mod executor;
mod fault;
mod gauge;
mod key;
mod layout;
mod metrics;
mod outlet;
mod output;
mod plan;
mod policy;
mod ports;
mod raw;
mod run;
mod settings;
mod state;
mod team;
mod time;
mod tracking;
mod tuple;

pub use arrangement::Arrangement;
pub use batch::{MAX_BATCH, Tuples};
pub use checkpoint::{
    ExecutorState, Log, Replayable, Replicated, Resume, Saved, Snapshot, Store, persistently,
};
pub use codec::{decode, encode};
pub use component::{Bolt, Ending, Feed, Next, Spout};
pub use context::{Context, Fence};
pub use edge::Grouping;
pub use fault::{Fault, Panic, blame, caught, permanent};
pub use gauge::{Gauge, Reading};
pub use key::{BorrowedKey, ComputedKey, KEY_GROUPS, Key, KeyFn};
pub use layout::{MAX_NAME, MAX_PARALLELISM, PlanError, Scale, Shape, ShapeChain};
pub use metrics::{Counter, Metrics};
pub use output::{Direct, Output, Outputs};
pub use plan::{Component, ComponentId, Intake, Plan, Port};
pub use policy::{DeadLetter, ErrorPolicy, Retries};
pub use run::{Control, Report, Run, RunError};
pub use settings::{Guarantee, Settings};
pub use state::{
    Aggregate, AnyKeyed, Combiner, KeyedState, List, Map, Partial, PartialKey, State, Timer,
    Timers, Value,
};
pub use team::{Agreements, Cluster, Letter, Mailbox, Team};
pub use time::{
    Activity, Late, Mark, Partition, Reached, Stamper, TimeRole, Timed, Timestamp, Watermark,
};
pub use tracking::{Anchor, anchored};
pub use tuple::{Data, Tuple};

/// Settings for a property test that draws the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
