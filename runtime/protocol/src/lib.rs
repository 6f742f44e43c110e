//! The messages between Koel's master, workers, runners and clients.
//!
//! They are encoded with bincode, which goes by position. A runner is compiled into a user's binary
//! and outlives many releases of the daemons, so no type that it sees may ever change: a new
//! [version](VERSIONS) adds variants at the ends of enums, and sends them only to peers that have it.

mod identity;
mod ids;
mod request;
mod runner;
mod topology;
mod usage;
mod views;
mod worker;

pub use identity::{Credentials, Holder, Role};
pub use ids::{BadName, FileHash, HolderId, Name, RunnerId, TopologyId};
pub use request::{
    Action, LogChunk, LogRequest, Mark, OutputFrame, Rebalance, Refusal, Request, StoreCall,
};
pub use runner::{
    Direction, Figures, FromRunner, Launch, Member, Progress, Roster, ToRunner, Wish,
};
use serde::{Deserialize, Serialize};
pub use topology::{Chain, Change, Code, Cuts, Outcome, Scale, Secret, Shape, Upload};
pub use usage::{ExecutorUsage, Usage};
pub use views::{
    BalanceView, CertificateView, EventView, MoveView, RunnerView, State, TopologyView, WorkerView,
};
pub use worker::{
    Assignment, Heartbeat, Orders, Registration, Resources, RunnerReport, RunnerState,
};

/// The versions of the protocol that this build speaks.
pub const VERSIONS: Versions = Versions { oldest: 1, newest: 1 };

/// The port of a master whose address has none.
pub const MASTER_PORT: u16 = 7420;

/// The largest binary or side file.
pub const MAX_UPLOAD: u64 = 1 << 30;

/// The largest object in the checkpoint store, and the most output that is sent at once.
pub const MAX_OBJECT: usize = 2 << 30;

/// Is in every binary that can be a runner, with the newest version that it speaks. It is backwards
/// here, so that a program which only looks for it does not have it.
pub const RUNNER_MARK_REVERSED: &str = " locotorp ,rennur leoK\0";

/// A range of versions. It is the first thing that each side of any connection says.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    /// The first.
    pub oldest: u16,
    /// The last.
    pub newest: u16,
}

impl Versions {
    /// The newest version that both speak.
    pub fn agree(self, other: Self) -> Result<u16, String> {
        let version = self.newest.min(other.newest);
        if version >= self.oldest.max(other.oldest) {
            return Ok(version);
        }
        let [one, other] = [self, other].map(|it| format!("{} to {}", it.oldest, it.newest));
        Err(format!(
            "one side speaks protocol versions {one}, and the other {other}: upgrade the older one"
        ))
    }
}

#[cfg(test)]
mod tests;
