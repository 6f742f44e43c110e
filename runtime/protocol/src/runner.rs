//! What a worker and its runners tell each other, over a socket on their machine.
//!
//! The runner starts with its [`Versions`](crate::Versions), and the worker answers with its own.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{
    Credentials, Cuts, HolderId, Name, Outcome, RunnerId, Scale, Shape, TopologyId, Usage,
};

/// From a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToRunner {
    /// The first message.
    Launch(Box<Launch>),
    /// The worker's certificate has been renewed.
    Renewed(Credentials),
    /// What the master now wants.
    Direct(Box<Direction>),
    /// Asks for the runner's status at once.
    Report,
}

/// From a runner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromRunner {
    /// The first message: it has built its graph, and listens on this port.
    Ready(u16),
    /// Comes a few times a second, and whenever the progress changes.
    Status(Progress, Figures),
    /// Answers a direction that has another scale than the last: its shape at that, or why it has none.
    Shaped(Scale, Result<Shape, String>),
    /// Comes twice a second.
    Used(Usage),
}

/// What a runner needs to know for its whole life.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Its topology.
    pub topology: TopologyId,
    /// Itself.
    pub runner: RunnerId,
    /// The addresses of the master.
    pub master: Vec<String>,
    /// The worker's credentials.
    pub credentials: Credentials,
    /// The address to listen on.
    pub bind: IpAddr,
    /// The ports that it may use, if not any.
    pub ports: Option<RangeInclusive<u16>>,
    /// How many threads its executors share.
    pub threads: u32,
    /// The default parallelism.
    pub parallelism: u32,
    /// The host and port of the worker's broker.
    pub broker: String,
}

impl Launch {
    /// The environment variable that makes a topology binary a runner. It holds the worker's
    /// process id, a colon, and the abstract name of a Unix socket.
    pub const VARIABLE: &str = "KOEL_RUNNER";
}

/// What the master wants of a runner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Direction {
    /// The runners that it works with, once all are ready.
    pub roster: Option<Roster>,
    /// The roster to move to while it runs. That has every runner that has executors now.
    pub next: Option<Roster>,
    /// What it should do.
    pub wish: Wish,
    /// The scale at which the master wants to know its shape.
    pub scale: Scale,
}

/// The runners of one epoch. The first coordinates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// Grows whenever a runner is replaced or an executor moves.
    pub epoch: u64,
    /// The runners.
    pub members: Vec<Member>,
    /// For each executor, the position of its runner in `members`.
    pub homes: Vec<u32>,
    /// The bolts that are rescaled.
    pub scale: Scale,
    /// Those whose key groups are evened out.
    pub cuts: Cuts,
    /// Whether this code had started before this epoch.
    pub has_run: bool,
}

/// One runner in a roster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Its process.
    pub runner: RunnerId,
    /// Its worker.
    pub worker: Name,
    /// Whose certificate it shows.
    pub holder: HolderId,
    /// A host and a port.
    pub address: String,
}

/// What is wanted of a topology's runners.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    /// To process tuples.
    #[default]
    Run,
    /// To keep their spouts waiting.
    Pause,
    /// To take a last checkpoint.
    Stop,
    /// To end their processes, because the topology has ended like this.
    Exit {
        /// Whether it has failed.
        failed: bool,
    },
}

/// How far a runner has got with an epoch. Only the one that coordinates gets past waiting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The epoch.
    pub epoch: u64,
    /// Whether all executors have opened, and are still in touch.
    pub running: bool,
    /// How the topology has ended.
    pub outcome: Option<Outcome>,
    /// What it is waiting for, if something is wrong.
    pub trouble: Option<String>,
    /// The last epoch that it has given up moving to, and why.
    pub failed_move: Option<(u64, String)>,
}

/// What a runner has counted since its process started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// Tuples, by component.
    pub emitted: BTreeMap<String, u64>,
    /// Bytes of state, by component.
    pub state: BTreeMap<String, u64>,
    /// The user's counters.
    pub counters: BTreeMap<String, u64>,
    /// Restarts, replays, dead letters and the like, under the words for them. None is zero.
    pub setbacks: BTreeMap<String, u64>,
    /// Checkpoints that are complete.
    pub checkpoints: u64,
}

impl Figures {
    /// Adds another runner's figures.
    pub fn add(&mut self, other: &Self) {
        let sums = [&mut self.emitted, &mut self.state, &mut self.counters, &mut self.setbacks];
        let more = [&other.emitted, &other.state, &other.counters, &other.setbacks];
        for (sum, more) in sums.into_iter().zip(more) {
            for (name, &count) in more {
                let total = sum.entry(name.clone()).or_default();
                *total = total.saturating_add(count);
            }
        }
        self.checkpoints = self.checkpoints.saturating_add(other.checkpoints);
    }
}
