//! Decides which worker each executor runs on.

use koel_protocol::{Name, Resources, Shape};

/// A worker that can take executors.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// Its name.
    pub name: Name,
    /// What it may use.
    pub capacity: Resources,
    /// What is in use, by anyone.
    pub load: Resources,
    /// How many executors it has, of all topologies.
    pub executors: usize,
}

/// A way to place executors. It does no I/O.
pub trait Placer: Send {
    /// For each of the `homeless` executors of `shape`, given by their numbers, a position in
    /// `workers`. There is at least one worker.
    fn place(&mut self, shape: &Shape, homeless: &[usize], workers: &[Candidate]) -> Vec<usize>;
}

/// Deals executors to the workers in turn, starting with those that have the fewest.
pub struct RoundRobin;

impl Placer for RoundRobin {
    fn place(&mut self, _: &Shape, homeless: &[usize], workers: &[Candidate]) -> Vec<usize> {
        let mut turns = Vec::from_iter(0..workers.len());
        turns.sort_by_key(|&at| workers[at].executors);
        turns.into_iter().cycle().take(homeless.len()).collect()
    }
}
