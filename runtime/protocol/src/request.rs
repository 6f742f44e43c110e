//! What can be asked of the master, and of a worker.
//!
//! Each request opens a stream of its own. It is answered with a `Result<T, Refusal>`, where `T` is
//! `()` unless the request says otherwise. Either may have a body of raw bytes.

use serde::{Deserialize, Serialize};

use crate::{
    Change, Code, FileHash, Name, Registration, Role, RunnerId, Scale, TopologyId, Upload,
};

/// A request to the master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Uses the topology's store. It is refused unless the runner is of the current epoch.
    Store(TopologyId, RunnerId, StoreCall),
    /// Adds the body to the topology's standard output, unless it has been added. A runner is
    /// fenced as above. A worker, which passes on what was printed directly, names none.
    Print(TopologyId, Option<RunnerId>, Mark),
    /// Asks for a worker's first certificate, for this public key. Gives `Credentials`.
    Join(Name, Vec<u8>),
    /// Asks for the caller's next certificate, for this public key. Gives `Credentials`.
    Renew(Vec<u8>),
    /// After the answer, the worker sends `Heartbeat`s and the master sends `Orders`.
    Attend(Registration),
    /// After the answer come frames of `()` whose bodies are the file. An empty one ends them.
    Fetch(FileHash),
    /// Gives a `bool` for whether the file is wanted. If so it follows as above, and is answered.
    Upload(Upload),
    /// Starts a topology. The flag says whether someone waits to read all of its output. Gives a
    /// `TopologyId`, and the number of the first piece of output to come.
    Submit(Name, Box<Code>, bool),
    /// Changes a topology.
    Act(Name, Action),
    /// Gives a `Vec<WorkerView>`.
    Workers,
    /// Gives a `Vec<TopologyView>`, with no arguments, files, runners or events.
    Topologies,
    /// Gives a `TopologyView`.
    Status(Name),
    /// Gives a `LogChunk` from this worker.
    Logs(Name, LogRequest),
    /// Gives one `OutputFrame` after another, from the piece with this number or else the oldest. Each
    /// is confirmed with `()`. The flag says whether to go on until the topology has ended.
    Output(TopologyId, Option<u64>, bool),
    /// Asks for a new client's certificate, for this public key. Gives `Credentials`.
    Issue(Name, Role, Vec<u8>),
    /// Shuts out every holder of this name.
    Revoke(Name),
    /// Revokes the join token, and gives the next as a `String`.
    RotateToken,
    /// Gives a `Vec<CertificateView>`.
    Certificates,
    /// Takes all executors off a worker and keeps them off, or with `false` lets it have some again.
    Drain(Name, bool),
    /// Gives what the balancer has measured, as the JSON text of a scenario.
    Scenario,
    /// A call of `koel-mesh` follows, and is what is answered.
    Mesh,
}

/// What can be done to a topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Resumes its spouts, or starts it again.
    Activate,
    /// Pauses its spouts.
    Deactivate,
    /// Stops it.
    Kill {
        /// Whether to do without a last checkpoint.
        now: bool,
    },
    /// Deletes it, and its state.
    Remove,
    /// Gives it other code.
    Update(Box<Change>),
    /// Moves its executors while it runs.
    Rebalance(Rebalance),
}

/// With neither part, the balancer is to place all executors anew.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rebalance {
    /// New numbers of executors.
    pub scale: Scale,
    /// Executors by name, each with the worker that it is to go to.
    pub moves: Vec<(String, Name)>,
}

/// A call on the objects of a store, each named by a path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StoreCall {
    /// Writes the body, unless there is such an object. Gives a `bool` for whether it did.
    Create(String),
    /// Gives a `bool` for whether there is such an object, and that as the body.
    Get(String),
    /// Gives the file names in this folder, as a `Vec<String>`.
    List(String),
    /// Removes an object, if it is there.
    Remove(String),
    /// Does nothing but pass the fence.
    Check,
}

/// Identifies a piece of output, so that a repeat can be told from the next.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    /// Who writes it.
    pub writer: String,
    /// Grows with each of that writer's pieces.
    pub number: u64,
}

/// A step in reading a topology's standard output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OutputFrame {
    /// The body is one or more pieces, of which the last has this number.
    Piece(u64),
    /// There is no more.
    End,
}

/// The only request to a worker. It comes from the master.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRequest {
    /// Whose log to read.
    pub topology: TopologyId,
    /// The offset to read from, which is zero at first.
    pub from: u64,
}

/// Some whole lines of a log, each with its time in front.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogChunk {
    /// The lines. At the end of the log there are none.
    pub text: String,
    /// The offset to read from next.
    pub next: u64,
}

/// Why a request was not carried out.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    /// The caller may not do this.
    #[error("{0}")]
    Denied(String),
    /// The runner has been replaced.
    #[error("this runner has been replaced, so it commits no more")]
    Fenced,
    /// It cannot be done, as things stand.
    #[error("{0}")]
    Invalid(String),
    /// It cannot be done yet. The caller should ask again soon.
    #[error("{0}")]
    Later(String),
    /// It went wrong, and might not next time.
    #[error("{0}")]
    Failed(String),
}
