//! Decides which worker each executor runs on. It does no I/O and reads no clock, so a problem, a
//! method, an effort and a seed always give the same plan.

mod cuckoo;
mod groups;
mod problem;
mod scenario;
mod search;
mod shares;
mod synthetic;

use std::fmt;
use std::str::FromStr;

pub use groups::even_out;
pub use problem::{Amounts, CPU, DISK, Executor, Flow, MEMORY, NETWORK, Peak, Problem, RESOURCES};
use rand::SeedableRng;
pub use scenario::{BadScenario, Scenario};
pub use search::Ingredients;
pub use synthetic::synthetic;

/// A named generator, since `StdRng` may change between versions.
type Random = rand::rngs::Xoshiro256PlusPlus;

/// A way to place executors.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Method {
    /// Both stages.
    #[default]
    Cuckoo,
    /// The first stage alone, unless its placement does not fit in memory.
    Paper,
    /// In turn, as Storm does.
    RoundRobin,
}

impl Method {
    /// Every method.
    pub const ALL: [Self; 3] = [Self::RoundRobin, Self::Paper, Self::Cuckoo];
}

impl fmt::Display for Method {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        text.write_str(match self {
            Self::Cuckoo => "cuckoo",
            Self::Paper => "paper",
            Self::RoundRobin => "round-robin",
        })
    }
}

impl FromStr for Method {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = Self::ALL.into_iter();
        all.find(|it| it.to_string() == name).ok_or("use cuckoo, paper or round-robin")
    }
}

/// How hard to look. 1 is under a second of one core, whatever the problem's size.
#[derive(Clone, Copy, Debug)]
pub struct Effort(pub f64);

/// Where the executors are to be.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The worker of each executor.
    pub placement: Vec<usize>,
    /// The weights of the four resources that the first stage has found, if it ran.
    pub weights: Option<Amounts>,
}

impl Problem {
    /// Places all executors. There must be a worker, and each executor must be allowed on one.
    pub fn plan(&self, method: Method, effort: Effort, seed: u64) -> Plan {
        self.plan_with(method, Ingredients::ALL, effort, seed)
    }

    /// Like `plan`, to measure what each ingredient of the second stage adds.
    pub fn plan_with(&self, method: Method, with: Ingredients, effort: Effort, seed: u64) -> Plan {
        if method == Method::RoundRobin {
            return Plan { placement: self.round_robin(), weights: None };
        }
        let random = &mut Random::seed_from_u64(seed);
        let (weights, mut placement) = shares::search(self, effort, random);
        // Dealing in order may fail to fit what would fit in memory.
        if method == Method::Cuckoo || self.overflow(&placement) > 0.0 {
            placement = search::improve(self, placement, with, effort, random);
        }
        Plan { placement, weights: Some(weights) }
    }
}

#[cfg(test)]
mod tests;
