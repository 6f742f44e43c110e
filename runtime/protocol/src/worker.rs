//! What a worker and the master tell each other.
//!
//! Each side says all of how things stand, and not what has changed, so neither needs to know what
//! the other has missed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Code, Direction, Figures, Name, Progress, RunnerId, Scale, Shape, TopologyId, Usage};

/// Who a worker is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    /// Its name.
    pub name: Name,
    /// Where its machine is.
    pub zone: Option<Name>,
    /// What components may require of it.
    pub labels: BTreeSet<Name>,
    /// The host and port at which others reach it.
    pub address: String,
    /// Its processor, as Rust names it.
    pub architecture: String,
    /// What it may use.
    pub capacity: Resources,
    /// Whether it takes no executors.
    #[serde(default)]
    pub broker_only: bool,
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
    /// What its runners could have, given what other processes take. The network is not known.
    pub available: Resources,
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
    /// What its executors use.
    pub usage: Usage,
}

impl RunnerReport {
    /// That of a runner which has yet to start.
    pub fn new(topology: TopologyId, seat: u64) -> Self {
        let (state, (pid, memory, figures, usage)) =
            (RunnerState::Starting(None), Default::default());
        Self { topology, seat, state, pid, memory, figures, usage }
    }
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
        /// Its shape at the scale that it was last asked about, or why it has none.
        shape: Option<(Scale, Result<Shape, String>)>,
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
    /// What it should do.
    pub direction: Direction,
}
