//! A move, from the wish for it to the roster that follows it.
//!
//! Workers that get their first executor start runners. All runners, old and new, are then given
//! the next roster beside the current one, and change over by themselves. The next is current once
//! its first runner says so. A runner that is left with no executor goes by a second move, which
//! moves nothing. If anything fails, the current roster stands.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use koel_protocol::{Code, MoveView, Name, Rebalance, Roster, RunnerState, Shape, TopologyId};
use serde::{Deserialize, Serialize};

use super::seating::{Layout, News, Seating};
use super::workers::Workers;

/// How long a move may take, and how much longer for each byte of the topology's state.
const PATIENCE: Duration = Duration::from_secs(60);
const SECONDS_PER_BYTE: f64 = 1e-7;
/// How long the balancer leaves a topology alone after a failed move. It doubles with each.
const REST: Duration = Duration::from_secs(30);
const MOVES_KEPT: usize = 10;
const CHANGES_SHOWN: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Move {
    pub layout: Layout,
    /// There is none if it only lets runners go.
    reason: Option<String>,
    predicted_gain: Option<f64>,
    /// Whether the topology must restart if this fails, because its executors cannot stay.
    pub is_forced: bool,
    since: Duration,
    pub roster: Option<Roster>,
}

/// A topology's moves.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Moves {
    pub current: Option<Move>,
    /// Whether a user is waiting for the balancer to place it anew.
    pub is_asked: bool,
    pub must_restart: bool,
    pub error: Option<String>,
    failures: u32,
    pub not_before: Duration,
    pub history: VecDeque<MoveView>,
}

impl Moves {
    /// What is left when the runners are gone.
    pub fn ended(self) -> Self {
        let cut_short = self.is_busy().then(|| "the topology has stopped".into());
        Self { error: cut_short.or(self.error), history: self.history, ..Self::default() }
    }

    pub fn is_busy(&self) -> bool {
        self.is_asked || self.current.is_some()
    }

    pub fn begin(
        &mut self,
        layout: Layout,
        reason: Option<String>,
        predicted_gain: Option<f64>,
        now: Duration,
    ) -> &mut Move {
        self.error.take_if(|_| reason.is_some());
        self.current.insert(Move {
            layout,
            reason,
            predicted_gain,
            is_forced: false,
            since: now,
            roster: None,
        })
    }
}

/// What differs between two layouts that are complete, for users, and which of the first's executors that replaces.
fn compare(old: &Layout, new: &Layout) -> (Vec<String>, Vec<usize>) {
    let (Some(before), Some(after)) = (&old.shape, &new.shape) else { return Default::default() };
    let homes: BTreeMap<_, _> = after.names().zip(&new.homes).collect();
    let (mut changes, mut replaced, mut first) = (Vec::new(), Vec::new(), 0);
    let names = Vec::from_iter(before.names());
    for chain in &before.chains {
        let (own, head) = (first..first + chain.parallelism as usize, &chain.components[0]);
        first = own.end;
        let is_recut = old.cuts.get(head) != new.cuts.get(head);
        if !after.chains.contains(chain) {
            let heirs = after
                .chains
                .iter()
                .filter(|it| it.components.iter().any(|it| chain.components.contains(it)));
            let heirs = heirs.filter(|heir| heir.parallelism != chain.parallelism);
            changes.extend(heirs.map(|heir| {
                format!(
                    "{} {} -> {} executors",
                    heir.components.join("+"),
                    chain.parallelism,
                    heir.parallelism
                )
            }));
        } else if is_recut {
            changes.push(format!("{head} divides its key groups anew"));
        }
        let moved = own.clone().filter_map(|at| {
            let (from, to) = old.homes[at].as_ref().zip(homes.get(&names[at])?.as_ref())?;
            (from != to).then(|| (at, format!("{} {from} -> {to}", names[at])))
        });
        let (moved, texts): (Vec<_>, Vec<_>) = moved.unzip();
        let all =
            !after.chains.contains(chain) || is_recut || (chain.is_spout && !moved.is_empty());
        replaced.extend(if all { own.collect() } else { moved });
        changes.extend(texts);
    }
    (changes, replaced)
}

impl Seating {
    /// Starts what a user asks for.
    pub fn rebalance(
        &mut self,
        Rebalance { scale, moves }: Rebalance,
        code: &Code,
        workers: &Workers,
    ) -> Result<(), String> {
        let (mut layout, reason) = (self.layout.clone(), Some("asked for".into()));
        let shape = layout.shape.as_ref().ok_or("is not running")?;
        if scale.is_empty() && moves.is_empty() {
            (self.moves.is_asked, self.moves.error) = (true, None);
            return Ok(());
        }
        for (executor, worker) in moves {
            let found = shape.executors().zip(shape.names()).position(|((chain, index), name)| {
                name == executor
                    || chain.components.iter().any(|it| format!("{it}#{index}") == executor)
            });
            let at =
                found.ok_or(format!("has no executor {executor:?}: `koel status` lists them"))?;
            let labels = &shape.executors().nth(at).expect("it was found").0.labels;
            if !workers.usable(code, labels).any(|usable| *usable == worker) {
                return Err(format!(
                    "cannot have {executor} on `{worker}`: no worker of that name is up, not drained, and suits it"
                ));
            }
            layout.homes[at] = Some(worker);
        }
        if !scale.is_empty() {
            layout.scale.extend(scale);
            (layout.shape, layout.homes) = (None, Vec::new());
        }
        self.moves.begin(layout, reason, None, workers.now);
        Ok(())
    }

    /// Ends the move that is under way, if one is, and returns the news.
    pub fn give_up_move(&mut self, why: &str, now: Duration) -> Option<String> {
        let guests = Vec::from_iter(self.seats.iter().map(|seat| self.is_guest(&seat.worker)));
        let (given_up, moves, mut guests) =
            (self.moves.current.take()?, &mut self.moves, guests.into_iter());
        self.seats.retain(|_| guests.next() == Some(false));
        if given_up.roster.is_some()
            || given_up.predicted_gain.is_some()
            || given_up.reason.is_none()
        {
            moves.not_before = now + REST * 2_u32.pow(moves.failures.min(10));
            moves.failures += 1;
        }
        moves.must_restart = given_up.is_forced;
        moves.error = given_up.reason.map(|_| why.to_owned()).or(moves.error.take());
        Some(format!("a move is given up: {why}"))
    }

    /// Takes one step, for a roster that is intact.
    pub fn advance_move(&mut self, id: TopologyId, code: &Code, workers: &Workers) -> News {
        let Some(current) = self.moves.current.clone() else {
            return self.begin_if_needed(code, workers).then(Vec::new);
        };
        let state: u64 = self.figures(id, workers).state.values().sum();
        let patience = PATIENCE + Duration::from_secs_f64(state as f64 * SECONDS_PER_BYTE);
        let stepped = match self.take_step(current.clone(), id, workers) {
            Ok(None) if workers.now > current.since + patience => {
                Err(format!("it took more than {} s", patience.as_secs()))
            }
            stepped => stepped,
        };
        stepped.unwrap_or_else(|why| Some(Vec::from_iter(self.give_up_move(&why, workers.now))))
    }

    /// Moves executors off workers that no longer suit them, and lets idle runners go.
    fn begin_if_needed(&mut self, code: &Code, workers: &Workers) -> bool {
        let (layout, mut unsuited) = (&self.layout, BTreeSet::new());
        let executors = layout.shape.iter().flat_map(Shape::executors).zip(&layout.homes);
        let homes = Vec::from_iter(executors.map(|((chain, _), home)| {
            let home = home.as_ref()?;
            let stays = workers.suits(home, code, &chain.labels)
                || workers.usable(code, &chain.labels).next().is_none();
            unsuited.extend((!stays).then_some(home));
            stays.then_some(home)
        }));
        let has_idle =
            self.seats.len() > layout.workers().len() && workers.now >= self.moves.not_before;
        let reason = unsuited
            .first()
            .map(|worker| format!("worker `{worker}` is drained, or lacks a label"));
        let is_forced = reason.is_some();
        if (is_forced || has_idle) && !self.moves.must_restart {
            let layout = Layout {
                homes: homes.into_iter().map(Option::<&Name>::cloned).collect(),
                ..layout.clone()
            };
            self.moves.begin(layout, reason, None, workers.now).is_forced = is_forced;
        }
        self.moves.current.is_some()
    }

    fn take_step(
        &mut self,
        mut current: Move,
        id: TopologyId,
        workers: &Workers,
    ) -> Result<News, String> {
        let reports =
            Vec::from_iter(self.reports(id, workers).map(|(worker, it)| (worker.clone(), it)));
        for (worker, report) in reports {
            match report.map(|it| &it.state) {
                Some(RunnerState::Failed(why) | RunnerState::Starting(Some(why))) => {
                    return Err(format!("on worker `{worker}`, {why}"));
                }
                Some(RunnerState::Ready { runner, progress, .. }) => {
                    let Some(next) = &current.roster else { continue };
                    if let Some((_, why)) =
                        progress.failed_move.as_ref().filter(|it| it.0 == next.epoch)
                    {
                        return Err(why.clone());
                    }
                    if (*runner, progress.epoch) == (next.members[0].runner, next.epoch) {
                        return Ok(Some(self.complete(current, id, workers)));
                    }
                }
                _ => {}
            }
        }
        if current.layout.shape.is_none() {
            let Some(shape) = self.shape_at(&current.layout.scale, id, workers) else {
                return Ok(None);
            };
            self.reshape(&mut current.layout, shape.as_ref()?)?;
        } else if current.roster.is_some() || current.layout.homes.contains(&None) {
            return Ok(None);
        } else if current.layout == self.layout && current.reason.is_some() {
            self.moves.current = None;
            return Ok(Some(Vec::new()));
        } else {
            let Some(pinned) = self.pinned(id, workers) else { return Ok(None) };
            if let Some(at) =
                compare(&self.layout, &current.layout).1.into_iter().find(|&at| pinned[at])
            {
                let name =
                    self.layout.shape.iter().flat_map(Shape::names).nth(at).unwrap_or_default();
                return Err(format!(
                    "{name} is pinned, or is a spout with no position, so it cannot be replaced while it runs"
                ));
            }
            let seated = self.seats.iter().map(|seat| &seat.worker).chain(current.layout.workers());
            if self.seat_all(Vec::from_iter(seated.cloned())) {
                return Ok(Some(Vec::new()));
            }
            let Some(mut members) = self.members(&current.layout, id, workers)? else {
                return Ok(None);
            };
            let (old, new) = (self.layout.workers(), current.layout.workers());
            members.retain(|member| old.contains(&member.worker) || new.contains(&member.worker));
            members.sort_by_key(|member| !new.contains(&member.worker));
            self.epoch += 1;
            current.roster = Some(current.layout.roster(self.epoch, members, true));
        }
        self.moves.current = Some(current);
        Ok(Some(Vec::new()))
    }

    /// Gives `layout` its shape, and each executor that there is already its home.
    fn reshape(&self, layout: &mut Layout, shape: &Shape) -> Result<(), String> {
        layout.adopt(shape)?;
        let earlier = self.layout.shape.iter().flat_map(Shape::executors).zip(&self.layout.homes);
        let earlier = earlier
            .map(|((chain, index), home)| ((&chain.components[0], index, &chain.labels), home));
        let earlier = BTreeMap::from_iter(earlier);
        for ((chain, index), home) in shape.executors().zip(&mut layout.homes) {
            *home = earlier
                .get(&(&chain.components[0], index, &chain.labels))
                .and_then(|it| (*it).clone());
        }
        Ok(())
    }

    /// Which executors cannot move, once all have said.
    fn pinned(&self, id: TopologyId, workers: &Workers) -> Option<Vec<bool>> {
        let (epoch, mut pinned) =
            (self.roster.as_ref()?.epoch, vec![None; self.layout.homes.len()]);
        let usages = self.reports(id, workers).filter_map(|(_, report)| Some(&report?.usage));
        for executor in
            usages.filter(|usage| usage.epoch == epoch).flat_map(|usage| &usage.executors)
        {
            *pinned.get_mut(executor.executor as usize)? = Some(executor.pinned);
        }
        pinned.into_iter().collect()
    }

    fn complete(&mut self, done: Move, id: TopologyId, workers: &Workers) -> Vec<String> {
        let Move { layout, reason, predicted_gain, roster, .. } = done;
        let (mut changes, _) = compare(&self.layout, &layout);
        let roster = roster.expect("its runners have changed over");
        let news = reason.iter().map(|why| format!("moved to epoch {}: {why}", roster.epoch));
        let (news, moves) = (news.collect(), &mut self.moves);
        if let Some(reason) = reason {
            let more = changes.len().saturating_sub(CHANGES_SHOWN);
            changes.splice(changes.len() - more.., (more > 0).then(|| format!("and {more} more")));
            let time = workers.now.as_secs();
            moves.history.push_back(MoveView {
                time,
                reason,
                changes,
                predicted_gain,
                observed_gain: None,
            });
            moves.history.drain(..moves.history.len().saturating_sub(MOVES_KEPT));
        }
        (self.layout, moves.current, moves.failures, moves.not_before) =
            (layout, None, 0, Duration::ZERO);
        self.install(roster, id, workers);
        news
    }
}
