//! What a topology is made of, and how it ends.

use std::collections::BTreeMap;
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
