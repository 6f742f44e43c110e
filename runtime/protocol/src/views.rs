//! What the master says of the cluster. As JSON, these are what `koel --json` prints.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Figures, FileHash, Name, Resources, Role, TopologyId};

/// A worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerView {
    /// Its name.
    pub name: Name,
    /// `up` when it can be used, and otherwise `drained` or `down`.
    pub state: String,
    /// Whether it takes no executors.
    pub broker_only: bool,
    /// Its zone.
    pub zone: Option<Name>,
    /// Its labels.
    pub labels: Vec<Name>,
    /// Where others reach it.
    pub address: String,
    /// Its processor.
    pub architecture: String,
    /// What it may use.
    pub capacity: Resources,
    /// What is in use.
    pub load: Resources,
    /// What its runners could have.
    pub available: Resources,
    /// How many executors it has.
    pub executors: usize,
}

/// Where a topology is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Its executors have yet to open.
    Starting,
    /// All its executors are at work.
    Running,
    /// Its spouts are waiting.
    Paused,
    /// It has lost a runner, or is going back to a checkpoint.
    Recovering,
    /// It is coming to one of the three ends below.
    Stopping,
    /// It can resume.
    Stopped,
    /// Its input is over.
    Finished,
    /// It has given up. It can be tried again.
    Failed,
}

impl State {
    /// Whether it has no runner, and will have none.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Stopped | Self::Finished | Self::Failed)
    }
}

impl fmt::Display for State {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopologyView {
    /// Its name.
    pub name: Name,
    /// Its number.
    pub id: TopologyId,
    /// Its state.
    pub state: State,
    /// Why it has failed, or what it is waiting for.
    pub reason: Option<String>,
    /// The name of its binary.
    pub binary: String,
    /// The binary's hash.
    pub hash: FileHash,
    /// Its arguments.
    pub arguments: Vec<String>,
    /// The names of its side files.
    pub files: Vec<String>,
    /// The names of its secrets.
    pub secrets: Vec<String>,
    /// The most bytes that one runner may take.
    pub memory_limit: Option<u64>,
    /// Whether its code has ever opened all its executors.
    pub has_run: bool,
    /// Whether an update is under way.
    pub updating: bool,
    /// Why the last update was undone, if it was.
    pub update_error: Option<String>,
    /// Its epoch.
    pub epoch: u64,
    /// How many executors it has.
    pub executors: usize,
    /// The workers that it is on.
    pub workers: Vec<Name>,
    /// The sums of its runners' figures.
    pub figures: Figures,
    /// Its runners.
    pub runners: Vec<RunnerView>,
    /// What has happened to it lately, oldest first.
    pub events: Vec<EventView>,
    /// Whether a move is asked for or under way.
    pub moving: bool,
    /// Why the last move did not happen, if it did not.
    pub move_error: Option<String>,
    /// Its latest moves, oldest first.
    pub moves: Vec<MoveView>,
    /// What the balancer makes of the cluster.
    pub balance: BalanceView,
}

/// Executors that have moved together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveView {
    /// When, in seconds since 1970.
    pub time: u64,
    /// Why.
    pub reason: String,
    /// What changed, such as `count#1 w0 -> w2`.
    pub changes: Vec<String>,
    /// By what factor the load that the cluster can take was to grow, if the balancer planned it.
    pub predicted_gain: Option<f64>,
    /// The same, as it was measured a few seconds later.
    pub observed_gain: Option<f64>,
}

/// The balancer's latest findings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BalanceView {
    /// Its method.
    pub method: String,
    /// The weights of CPU, memory, disk and network in its last plan.
    pub weights: Option<[f64; 4]>,
    /// The highest ratio of demand to what is available, and what that is of.
    pub peak: Option<(f64, String)>,
    /// What no move can mend.
    pub findings: Vec<String>,
}

/// One runner of a topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunnerView {
    /// Its worker.
    pub worker: Name,
    /// Its process there.
    pub pid: Option<u32>,
    /// Its resident memory, in bytes.
    pub memory: u64,
    /// Whether it coordinates the checkpoints.
    pub coordinates: bool,
    /// Its executors, each as the fused components and an index: `lines+split#0`.
    pub executors: Vec<String>,
}

/// Something that has happened to a topology.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventView {
    /// When, in seconds since 1970.
    pub time: u64,
    /// What.
    pub text: String,
}

/// A holder of a certificate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertificateView {
    /// Its name.
    pub name: Name,
    /// Its role.
    pub role: Role,
    /// When its latest certificate ends, in seconds since 1970.
    pub expires_at: u64,
    /// Whether it is shut out.
    pub revoked: bool,
}
