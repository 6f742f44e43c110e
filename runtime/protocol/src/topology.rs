//! What a topology is made of, and how it ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::FileHash;

/// A file that the master keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    /// Its name, with no folder.
    pub name: String,
    /// Its hash.
    pub hash: FileHash,
    /// Its length.
    pub size: u64,
}

/// Text that is never shown.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.write_str("[secret]")
    }
}

/// What each runner of a topology is started from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// The program.
    pub binary: Upload,
    /// The processor that it is built for, as Rust names it.
    pub architecture: String,
    /// Its arguments.
    pub arguments: Vec<String>,
    /// What it finds in its working folder.
    pub files: Vec<Upload>,
    /// What it finds in its environment.
    pub secrets: BTreeMap<String, Secret>,
    /// The most bytes of memory that one runner may take.
    pub memory: Option<u64>,
    /// The default parallelism, if the master is not to choose it.
    pub parallelism: Option<u32>,
}

impl Code {
    /// The binary and the side files.
    pub fn uploads(&self) -> impl Iterator<Item = &Upload> {
        [&self.binary].into_iter().chain(&self.files)
    }
}

/// An update. Side files and secrets are added to the old ones, and a limit that is not given stays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// What is new.
    pub code: Code,
    /// Whether the old arguments stay.
    pub keeps_arguments: bool,
}

/// How a topology divides into executors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// Executors are numbered in this order.
    pub chains: Vec<Chain>,
    /// Equal in two runners that have built the same graph.
    pub fingerprint: u64,
}

/// Components that are fused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    /// Their names.
    pub components: Vec<String>,
    /// How many executors they share.
    pub parallelism: u32,
    /// The labels that a worker needs for them.
    pub labels: BTreeSet<String>,
    /// Whether the first is a spout.
    pub is_spout: bool,
    /// Whether all its input is shuffled, so that a slow executor gets less.
    pub is_shuffled: bool,
}

/// The parallelism of some bolts, by name, in place of what the code says.
pub type Scale = BTreeMap<String, u32>;

/// For a bolt whose key groups are not divided evenly, the first of each of its executors.
pub type Cuts = BTreeMap<String, Vec<u8>>;

impl Shape {
    /// Each executor's chain and its index there, in the order of their numbers.
    pub fn executors(&self) -> impl Iterator<Item = (&Chain, u32)> {
        self.chains.iter().flat_map(|chain| (0..chain.parallelism).map(move |index| (chain, index)))
    }

    /// What users call the executors, such as `lines+split#0`.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.executors().map(|(chain, index)| format!("{}#{index}", chain.components.join("+")))
    }
}

/// How a topology has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// Its input is over, and its results are committed.
    Finished,
    /// It was told to stop, and can resume.
    Stopped,
    /// For this reason.
    Failed(String),
}
