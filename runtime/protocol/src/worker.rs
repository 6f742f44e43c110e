//! What a worker and the master tell each other.
//!
//! Each side says all of how things stand, and not what has changed, so neither needs to know what
//! the other has missed.

use serde::{Deserialize, Serialize};

use crate::{Code, Figures, Name, Progress, Roster, RunnerId, Shape, TopologyId, Wish};

/// Who a worker is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// Its name.
    pub name: Name,
    /// Where its machine is.
    pub zone: Option<Name>,
    /// The host and port at which others reach it.
    pub address: String,
    /// Its processor, as Rust names it.
    pub architecture: String,
    /// What it may use.
    pub capacity: Resources,
}

/// An amount of each thing that a worker can run short of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// Cores.
    pub cpu: f64,
    /// Bytes.
    pub memory: u64,
    /// Bytes read and written in a second.
    pub disk: u64,
    /// Bytes sent and received in a second.
    pub network: u64,
}

/// A worker's sign of life.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// What is in use, by anyone.
    pub load: Resources,
    /// One for each assignment.
    pub runners: Vec<RunnerReport>,
}

/// How one assignment is going.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunnerReport {
    /// The topology.
    pub topology: TopologyId,
    /// The assignment's seat.
    pub seat: u64,
    /// Its state.
    pub state: RunnerState,
    /// The process, if there is one.
    pub pid: Option<u32>,
    /// Its resident memory, in bytes.
    pub memory: u64,
    /// What it has counted.
    pub figures: Figures,
}

/// Where a runner is in its life.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunnerState {
    /// It is being fetched or started, and if this is not the first time, why.
    Starting(Option<String>),
    /// It can take part.
    Ready {
        /// Its process.
        runner: RunnerId,
        /// A host and a port.
        address: String,
        /// The graph that it has built.
        shape: Shape,
        /// How far it has got.
        progress: Progress,
    },
    /// The worker has given up on it, for this reason.
    Failed(String),
    /// It has exited as it was told to, and the master has all its output.
    Exited,
}

/// All that the master wants of a worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    /// The runners that it should have. Any other is killed.
    pub assignments: Vec<Assignment>,
    /// The topologies that have not been removed. The logs of any other are deleted.
    pub topologies: Vec<TopologyId>,
}

/// One runner that a worker should have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The topology.
    pub topology: TopologyId,
    /// Its name.
    pub name: Name,
    /// A new number asks for a new process. The code and parallelism of a seat never change.
    pub seat: u64,
    /// What to run.
    pub code: Code,
    /// The default parallelism.
    pub parallelism: u32,
    /// Whether this code has started before, so that a failure to start may pass.
    pub has_run: bool,
    /// The runners that it works with, once all are ready.
    pub roster: Option<Roster>,
    /// What it should do.
    pub wish: Wish,
}
