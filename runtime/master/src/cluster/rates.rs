//! Turns the sums that a topology's runners report into what each executor demands.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use koel_balancer::{Amounts, CPU, DISK, Flow, MEMORY};
use koel_protocol::{ExecutorUsage, Name, RunnerReport, Shape, Usage};

use super::workers::MB;

/// Rates are taken over at least the first, and at most about the second.
const SHORTEST: Duration = Duration::from_millis(1900);
const LONGEST: Duration = Duration::from_secs(5);
/// The start of an epoch is left out, as it has restoring and catching up in it.
const SETTLING: Duration = Duration::from_millis(400);
/// What a runner takes with no executor, in MB.
const RUNNER: f64 = 16.0;
/// A spout that rests less than this part of the time has more input than it can emit.
const BACKLOGGED: f64 = 0.1;
/// Nobody knows how much a backlog would offer, so the estimate stops at this multiple.
const MOST_OFFERED: f64 = 3.0;

/// The recent reports of each runner.
#[derive(Clone, Debug, Default)]
pub(super) struct Rates {
    reports: BTreeMap<Name, VecDeque<Usage>>,
    /// It is kept past its epoch, for placing executors that have lost their worker.
    pub latest: Option<Measured>,
    /// The tuples a second that it could have taken before a move whose gain is yet to be seen.
    pub baseline: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Measured {
    pub epoch: u64,
    pub fingerprint: u64,
    /// By executor, at the rate that the topology runs at.
    pub executors: Vec<Measure>,
    pub flows: Vec<Flow>,
    /// The offered rate over that one.
    pub offered: f64,
    /// Tuples a second from the spouts.
    pub spouted: f64,
    /// The cores that links take, and the MB/s that they carry, each counted at both ends.
    pub links: (f64, f64),
    /// The shortest time that any of it is taken over.
    pub window: Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Measure {
    pub demand: Amounts,
    /// In MB.
    pub state: f64,
    pub pinned: bool,
    pub heat: Vec<(u8, u64)>,
    held: f64,
    idle: f64,
}

impl Rates {
    /// Takes in the runners' reports, and measures anew if there are enough of this epoch.
    pub fn update(&mut self, epoch: u64, shape: &Shape, runners: &[(&Name, &RunnerReport)]) {
        self.reports.retain(|name, _| runners.iter().any(|(worker, _)| *worker == name));
        let mut has_news = false;
        for &(worker, RunnerReport { usage, .. }) in runners {
            let kept = self.reports.entry(worker.clone()).or_default();
            kept.retain(|old| {
                (old.epoch, old.attempt, old.executors.len())
                    == (epoch, usage.attempt, usage.executors.len())
                    && old.time + LONGEST >= usage.time
            });
            let is_new = kept.back().is_none_or(|last| last.time < usage.time);
            if usage.epoch == epoch && usage.time >= SETTLING && is_new {
                kept.push_back(usage.clone());
                has_news = true;
            }
        }
        if let Some(measured) = has_news.then(|| self.measure(epoch, shape, runners)).flatten() {
            self.latest = Some(measured);
        }
    }

    fn measure(
        &self,
        epoch: u64,
        shape: &Shape,
        runners: &[(&Name, &RunnerReport)],
    ) -> Option<Measured> {
        let mut executors = vec![None; shape.executors().count()];
        let mut measured = Measured {
            epoch,
            fingerprint: shape.fingerprint,
            window: LONGEST,
            ..Measured::default()
        };
        for (worker, report) in runners {
            let (first, last) = self.reports[*worker].front().zip(self.reports[*worker].back())?;
            let window = Some(last.time - first.time).filter(|window| *window >= SHORTEST)?;
            let rate =
                |first: u64, last: u64| last.saturating_sub(first) as f64 / window.as_secs_f64();
            let part = |first: Duration, last: Duration| {
                last.saturating_sub(first).div_duration_f64(window)
            };
            let state: u64 = last.executors.iter().map(|it| it.state).sum();
            let unmanaged = (report.memory.saturating_sub(state) as f64 / MB - RUNNER).max(0.0);
            for (first, now @ ExecutorUsage { executor, .. }) in
                first.executors.iter().zip(&last.executors)
            {
                let (from, state, mut demand) =
                    (*executor as usize, now.state as f64 / MB, [0.0; 4]);
                demand[CPU] = part(first.cpu, now.cpu);
                demand[MEMORY] = state + unmanaged / last.executors.len() as f64;
                demand[DISK] = rate(first.disk, now.disk) / MB;
                let heat = first
                    .heat
                    .iter()
                    .zip(&now.heat)
                    .map(|(a, b)| (b.0, b.1.saturating_sub(a.1)))
                    .collect();
                let (held, idle) = (part(first.held, now.held), part(first.idle, now.idle));
                *executors.get_mut(from)? =
                    Some(Measure { demand, state, pinned: now.pinned, heat, held, idle });
                let earlier = BTreeMap::from_iter(first.sent.iter().copied());
                for &(to, bytes) in
                    now.sent.iter().filter(|(to, _)| (*to as usize) < executors.len())
                {
                    let rate = rate(earlier.get(&to).copied().unwrap_or(0), bytes) / MB;
                    let is_remote =
                        last.executors.binary_search_by_key(&to, |it| it.executor).is_err();
                    measured.links.1 += if is_remote { 2.0 * rate } else { 0.0 };
                    measured.flows.push(Flow { from, to: to as usize, rate });
                }
            }
            measured.links.0 += part(first.link_cpu, last.link_cpu);
            measured.spouted += rate(first.spouted, last.spouted);
            measured.window = measured.window.min(window);
        }
        measured.executors = executors.into_iter().collect::<Option<_>>()?;
        measured.correct(shape);
        Some(measured)
    }
}

impl Measured {
    /// Whether it is over about as long as measurements get.
    pub fn is_full(&self) -> bool {
        self.window >= LONGEST * 2 / 3
    }

    /// What a slow worker gets done understates what is asked of it. Spouts with a backlog, and bolts
    /// behind a shuffle, would each do as much as the others anywhere else. And a topology that is
    /// held back is offered more than it takes.
    fn correct(&mut self, shape: &Shape) {
        let (mut factors, mut first, mut held) = (vec![1.0; self.executors.len()], 0, Vec::new());
        let mut shuffled = vec![false; factors.len()];
        for chain in &shape.chains {
            let own = first..first + chain.parallelism as usize;
            first = own.end;
            let is_even = |at: &usize| {
                chain.is_shuffled || (chain.is_spout && self.executors[*at].idle < BACKLOGGED)
            };
            let even = Vec::from_iter(own.clone().filter(is_even));
            let cpu = |&at: &usize| self.executors[at].demand[CPU].max(1e-4);
            let mean = even.iter().map(cpu).sum::<f64>() / even.len() as f64;
            even.iter().for_each(|at| factors[*at] = mean / cpu(at));
            held.extend(even.iter().filter(|_| chain.is_spout).map(|&at| self.executors[at].held));
            shuffled[own].fill(chain.is_shuffled);
        }
        for (executor, factor) in self.executors.iter_mut().zip(&factors) {
            [CPU, DISK].into_iter().for_each(|resource| executor.demand[resource] *= factor);
        }
        for Flow { from, to, rate } in &mut self.flows {
            *rate *= factors[*from] * if shuffled[*to] { factors[*to] } else { 1.0 };
        }
        let held = held.iter().sum::<f64>() / held.len().max(1) as f64;
        self.offered = (1.0 / (1.0 - held).max(0.0)).clamp(1.0, MOST_OFFERED);
    }
}
