//! The control loop: when to look for a better placement, and whether to move to it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use koel_balancer::{Amounts, MEMORY, Peak, Plan, RESOURCES};
use koel_protocol::{BalanceView, Name};

use super::seating::Layout;
use super::survey::{Open, Part, Survey};
use super::topology::Phase;
use super::workers::MB;
use super::{Cluster, Topology, skew};
use crate::placement::Placer;

/// The time between two looks. The planner also rests for four times as long as it has worked.
const PERIOD: Duration = Duration::from_secs(1);
/// How long it waits for topologies that are moving or not measured. Then it plans around them.
const SETTLING: Duration = Duration::from_secs(5);
/// So many looks in a row must find a gain.
const CONFIRMATIONS: u32 = 3;
/// The gain that a move must promise, at first and at most. The bar rises whenever one disappoints.
const BAR: f64 = 0.08;
const HIGHEST_BAR: f64 = 1.0;
/// What a user's request must promise.
const ASKED_BAR: f64 = 0.02;
/// The least by which the measured peak must fall. Less is noise, or of no use to anyone.
const LEAST_RELIEF: f64 = 0.03;
/// A peak that changes by this factor is a new situation, in which the bar starts low again.
const UPHEAVAL: f64 = 1.5;
/// A resource that is used more than this is short.
const FULL: f64 = 0.9;
/// The cores for a MB/s between workers until that is measured, and the least traffic to measure on.
const LINK_CPU: f64 = 0.003;
const LEAST_TRAFFIC: f64 = 0.05;

/// What the loop remembers. A master that restarts learns it again.
pub(super) struct Balancing {
    pub weights: Option<Amounts>,
    pub link_cpu: f64,
    /// When to look next. While the planner is at work there is no such time.
    due: Option<Duration>,
    unsettled_since: Option<Duration>,
    streak: u32,
    bar: f64,
    /// The workers, the topologies and the peak that the bar was raised for.
    situation: (Vec<Name>, Vec<Name>, f64),
    peak: Option<(f64, String)>,
    shortage: Option<String>,
}

impl Default for Balancing {
    fn default() -> Self {
        let (weights, unsettled_since, streak, situation, peak, shortage) = Default::default();
        Self {
            weights,
            link_cpu: LINK_CPU,
            due: Some(Duration::ZERO),
            unsettled_since,
            streak,
            bar: BAR,
            situation,
            peak,
            shortage,
        }
    }
}

/// The planner's task.
pub struct Inquiry {
    survey: Survey,
    placer: Arc<dyn Placer>,
    time: Duration,
    /// The topologies that users have asked for. No other moves then.
    asked: BTreeSet<Name>,
}

pub struct Proposal(Inquiry, Plan);

impl Inquiry {
    /// It may take a second.
    pub fn answer(self) -> Proposal {
        let plan = self.placer.improve(&self.survey.offered(), self.time.as_millis() as u64);
        Proposal(self, plan)
    }
}

impl Topology {
    /// Whether the balancer may move it unasked.
    fn may_move(&self, now: Duration) -> bool {
        let moves = &self.seating.moves;
        self.phase == Phase::Active && !moves.is_busy() && moves.not_before <= now
    }
}

impl Survey {
    fn describe(&self, Peak { worker, resource, .. }: Peak) -> String {
        format!("{} on worker `{}`", RESOURCES[resource], self.workers[worker])
    }
}

impl Cluster {
    /// Takes stock if that is due, and says what to plan if a plan could help.
    pub fn inquire(&mut self) -> Option<Inquiry> {
        let now = self.workers.now;
        self.balancing.due =
            Some(self.balancing.due.filter(|due| *due <= now).map(|_| now + PERIOD)?);
        let active = || self.topologies.values().filter(|it| it.phase == Phase::Active);
        let is_unsettled = |topology: &Topology| {
            let is_running = topology.progress(&self.workers).is_some_and(|(it, _)| it.running);
            topology.seating.moves.current.is_some()
                || (is_running && topology.measured().is_none())
        };
        if !active().any(is_unsettled) {
            self.balancing.unsettled_since = None;
        } else if now < *self.balancing.unsettled_since.get_or_insert(now) + SETTLING {
            return None;
        }
        let asked = BTreeSet::from_iter(
            active().filter(|it| it.seating.moves.is_asked).map(|it| it.name.clone()),
        );
        let links = active().filter_map(Topology::measured).map(|measured| measured.links);
        let (cores, traffic) = links.fold((0.0, 0.0), |sum, more| (sum.0 + more.0, sum.1 + more.1));
        if traffic >= LEAST_TRAFFIC {
            self.balancing.link_cpu = cores / traffic;
        }
        let may_move = |it: &Topology| {
            if asked.is_empty() { it.may_move(now) } else { asked.contains(&it.name) }
        };
        let survey = self.survey(Open::Movable(&may_move));
        (self.balancing.peak, self.balancing.shortage) = (None, None);
        if survey.parts.is_empty() {
            return None;
        }
        let (present, offered) = (survey.present(), survey.offered());
        let (used, wanted) = (survey.problem.peak(&present), offered.peak(&present));
        self.take_stock(&survey, used, wanted);
        let has_room = used.ratio > LEAST_RELIEF
            && wanted.ratio > offered.lower_bound() * (1.0 + self.balancing.bar);
        let is_due = self.placer.adapts()
            && !self.even_out()
            && (has_room || offered.overflow(&present) > 0.0);
        if !is_due && asked.is_empty() {
            self.balancing.streak = 0;
            return None;
        }
        self.balancing.due = None;
        Some(Inquiry { survey, placer: self.placer.clone(), time: now, asked })
    }

    /// Notes the peak as it is `used` and `wanted`, and what the last moves have gained.
    fn take_stock(&mut self, survey: &Survey, used: Peak, wanted: Peak) {
        let balancing = &mut self.balancing;
        balancing.peak = Some((wanted.ratio, survey.describe(wanted)));
        balancing.shortage =
            (used.ratio >= FULL).then(|| format!("{} is short", survey.describe(used)));
        let topologies = Vec::from_iter(survey.parts.iter().map(|part| part.name.clone()));
        let (workers, earlier, peak) = &balancing.situation;
        let is_alike = (1.0 / UPHEAVAL..UPHEAVAL).contains(&(used.ratio / peak));
        if !is_alike || (workers, earlier) != (&survey.workers, &topologies) {
            (balancing.situation, balancing.bar) =
                ((survey.workers.clone(), topologies, used.ratio), BAR);
        }
        let mut disappoints = false;
        for Part { name, .. } in &survey.parts {
            let topology = self.topologies.get_mut(name).expect("it was just surveyed");
            let Some(spouted) = topology.measured().filter(|it| it.is_full()).map(|it| it.spouted)
            else {
                continue;
            };
            let last =
                topology.seating.moves.history.back_mut().filter(|it| it.observed_gain.is_none());
            let Some((before, last)) = topology.rates.baseline.take().zip(last) else { continue };
            let Some(predicted) = last.predicted_gain else { continue };
            let observed = spouted / used.ratio / before;
            disappoints |= observed - 1.0 < (predicted - 1.0) / 3.0;
            last.observed_gain = observed.is_finite().then_some(observed);
            balancing.situation.2 = used.ratio;
            self.changes.topologies.insert(name.clone());
        }
        if disappoints {
            balancing.bar = (balancing.bar * 2.0).min(HIGHEST_BAR);
        }
    }

    /// Divides key groups anew where that is of use, and says whether it has anywhere.
    fn even_out(&mut self) -> bool {
        let workers = &self.workers;
        let started = self.topologies.iter_mut().filter_map(|(name, topology)| {
            let (layout, reason) =
                skew::remedy(topology, workers).filter(|_| topology.may_move(workers.now))?;
            topology.seating.moves.begin(layout, Some(reason), None, workers.now);
            Some(name.clone())
        });
        let started = Vec::from_iter(started);
        self.changes.topologies.extend(started.iter().cloned());
        !started.is_empty()
    }

    /// Moves to what the planner has found, if that is worth it.
    pub fn consider(&mut self, Proposal(inquiry, plan): Proposal) {
        let (Inquiry { survey, time, asked, .. }, now) = (inquiry, self.workers.now);
        (self.balancing.due, self.balancing.weights) =
            (Some(time + PERIOD.max((now - time) * 5)), plan.weights);
        let is_current = |part: &Part| {
            let seating = self.topologies.get(&part.name).map(|it| &it.seating);
            seating.is_some_and(|it| {
                it.epoch == part.epoch && it.moves.current.is_none() && it.roster.is_some()
            })
        };
        let (present, offered) = (survey.present(), survey.offered());
        let moved = survey
            .parts
            .iter()
            .filter(|it| present[it.executors.clone()] != plan.placement[it.executors.clone()]);
        let moved = Vec::from_iter(moved);
        if !moved.iter().all(|part| is_current(part)) {
            return;
        }
        let (before, used) = (offered.peak(&present), survey.problem.peak(&present).ratio);
        let gain = before.ratio / offered.peak(&plan.placement).ratio;
        let [overflow, overflow_after] = [&present, &plan.placement].map(|it| offered.overflow(it));
        let is_worth_it = match asked.is_empty() {
            _ if overflow_after > overflow
                || !moved.iter().all(|it| self.fits_its_limit(&survey, &plan, it)) =>
            {
                false
            }
            true => {
                overflow_after < overflow / 2.0
                    || (gain > 1.0 + self.balancing.bar && used - used / gain >= LEAST_RELIEF)
            }
            false => gain > 1.0 + ASKED_BAR || !self.placer.adapts(),
        };
        self.balancing.streak = if is_worth_it { self.balancing.streak + 1 } else { 0 };
        if is_worth_it && (self.balancing.streak >= CONFIRMATIONS || !asked.is_empty()) {
            self.balancing.streak = 0;
            let cause =
                format!("{} was wanted at {:.0}%", survey.describe(before), before.ratio * 100.0);
            let reason = if asked.is_empty() { cause } else { format!("asked for; {cause}") };
            for part in moved {
                let topology = self.topologies.get_mut(&part.name).expect("it is current");
                let layout = Layout {
                    homes: survey.homes(&plan.placement, part),
                    ..topology.seating.layout.clone()
                };
                topology.seating.moves.begin(
                    layout,
                    Some(reason.clone()),
                    gain.is_finite().then_some(gain),
                    now,
                );
                topology.rates.baseline = topology.measured().map(|it| it.spouted / used);
                self.changes.topologies.insert(part.name.clone());
            }
        }
        for name in asked {
            self.topologies
                .get_mut(&name)
                .into_iter()
                .for_each(|it| it.seating.moves.is_asked = false);
            self.changes.topologies.insert(name);
        }
        self.advance();
    }

    /// Whether no runner would get nearer to the topology's own memory limit than is safe, or than one is now.
    fn fits_its_limit(&self, survey: &Survey, plan: &Plan, part: &Part) -> bool {
        let Some(limit) = self.topologies[&part.name].code.memory else { return true };
        let largest = |placement: &[usize]| {
            let mut runners = vec![0.0; survey.workers.len()];
            part.executors.clone().for_each(|at| {
                runners[placement[at]] += survey.problem.executors[at].demand[MEMORY]
            });
            runners.into_iter().fold(0.0, f64::max)
        };
        largest(&plan.placement) <= largest(&survey.present()).max(limit as f64 / MB / 2.0)
    }

    pub(super) fn balance_view(&self, topology: &Topology) -> BalanceView {
        let Balancing { weights, peak, shortage, .. } = &self.balancing;
        let shortage = shortage.clone().filter(|_| topology.measured().is_some());
        let findings = shortage.into_iter().chain(skew::hot_keys(topology)).collect();
        BalanceView {
            method: self.placer.to_string(),
            weights: *weights,
            peak: peak.clone(),
            findings,
        }
    }
}
