//! What the master needs of a way to place executors.

use std::fmt::Display;

use koel_balancer::{Effort, Method, Plan, Problem};

/// A way to place executors. It does no I/O. It displays as its name.
pub trait Placer: Display + Send + Sync {
    /// Places executors that are waiting, in a few milliseconds. Their demand may be a guess.
    fn place(&self, problem: &Problem) -> Plan;

    /// Places executors whose demand is measured. It has a thread of its own.
    fn improve(&self, problem: &Problem, seed: u64) -> Plan;

    /// Whether executors move with no user asking.
    fn adapts(&self) -> bool;
}

impl Placer for Method {
    fn place(&self, problem: &Problem) -> Plan {
        // The second stage would fit a guess as closely as it does a measurement.
        let method = if *self == Self::Cuckoo { Self::Paper } else { *self };
        problem.plan(method, Effort(0.02), 0)
    }

    fn improve(&self, problem: &Problem, seed: u64) -> Plan {
        // It runs again and again, and a small problem needs little.
        let effort = (problem.executors.len() as f64 / 500.0).clamp(0.1, 1.0);
        problem.plan(*self, Effort(effort), seed)
    }

    fn adapts(&self) -> bool {
        *self != Self::RoundRobin
    }
}
