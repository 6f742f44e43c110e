//! Which workers a topology is on, and which runners make up its epoch.
//!
//! One runner is started first, to learn the topology's shape. Then the executors are placed, and
//! the other runners started. When all are ready they are a roster. While that is intact, executors
//! change their workers only by a move.

use std::collections::{BTreeMap, BTreeSet};

use koel_protocol::{
    Code, Cuts, Figures, Member, Name, Roster, RunnerReport, RunnerState, Scale, Shape, TopologyId,
};
use serde::{Deserialize, Serialize};

use super::moving::Moves;
use super::workers::Workers;

/// The default parallelism stays below this, since links grow with its square.
const MOST_BY_DEFAULT: u32 = 64;
const MAX_EXECUTORS: usize = 1 << 16;

/// What users should hear of a step, if there was one to take.
pub(super) type News = Option<Vec<String>>;

/// What all topologies are seated from.
pub(super) struct Hall<'a> {
    pub workers: &'a Workers,
    /// How many executors each worker has.
    pub executors: &'a BTreeMap<Name, usize>,
}

/// A worker's place in a topology, from when it gets executors until it has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Seat {
    pub worker: Name,
    pub number: u64,
}

/// A topology's executors, and where they are or are to be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub scale: Scale,
    pub cuts: Cuts,
    /// At that scale, once a runner has said.
    pub shape: Option<Shape>,
    /// The worker of each executor.
    pub homes: Vec<Option<Name>>,
}

impl Layout {
    pub fn workers(&self) -> BTreeSet<&Name> {
        self.homes.iter().flatten().collect()
    }

    /// Takes the shape, and has no executor placed.
    pub fn adopt(&mut self, shape: &Shape) -> Result<(), String> {
        let executors = shape.chains.iter().map(|chain| chain.parallelism as usize).sum();
        if !(1..=MAX_EXECUTORS).contains(&executors) {
            return Err(format!("it has {executors} executors, but the limit is {MAX_EXECUTORS}"));
        }
        self.cuts.retain(|bolt, cuts| {
            shape
                .chains
                .iter()
                .any(|it| it.components[0] == *bolt && it.parallelism as usize == cuts.len())
        });
        (self.shape, self.homes) = (Some(shape.clone()), vec![None; executors]);
        Ok(())
    }

    /// All executors must be on `members`.
    pub fn roster(&self, epoch: u64, members: Vec<Member>, has_run: bool) -> Roster {
        let numbers = BTreeMap::from_iter(members.iter().map(|member| &member.worker).zip(0..));
        let homes = self.homes.iter().flatten().map(|home| numbers[home]).collect();
        Roster {
            epoch,
            members,
            homes,
            scale: self.scale.clone(),
            cuts: self.cuts.clone(),
            has_run,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Seating {
    /// The runner that coordinates is the first, and goes on doing so for as long as it can.
    pub seats: Vec<Seat>,
    pub parallelism: u32,
    pub layout: Layout,
    pub roster: Option<Roster>,
    pub moves: Moves,
    /// What the runners that have left had counted.
    retired: Figures,
    /// The last of each that was given out.
    pub epoch: u64,
    last_seat: u64,
}

impl Seating {
    /// Forgets all that was only true of the runners.
    pub fn clear(&mut self) {
        let Self { epoch, last_seat, layout, moves, .. } = std::mem::take(self);
        let layout = Layout { scale: layout.scale, ..Layout::default() };
        *self = Self { epoch, last_seat, layout, moves: moves.ended(), ..Self::default() };
    }

    /// Each seat's worker, and what that has said of it.
    pub fn reports<'a>(
        &self,
        id: TopologyId,
        workers: &'a Workers,
    ) -> impl Iterator<Item = (&Name, Option<&'a RunnerReport>)> {
        self.seats
            .iter()
            .map(move |seat| (&seat.worker, workers.report(&seat.worker, id, seat.number)))
    }

    /// Whether the worker has a runner only for a move that has yet to happen.
    pub fn is_guest(&self, worker: &Name) -> bool {
        let is_outside = |roster: &Roster| roster.members.iter().all(|it| it.worker != *worker);
        self.moves.current.is_some() && self.roster.as_ref().is_some_and(is_outside)
    }

    pub fn figures(&self, id: TopologyId, workers: &Workers) -> Figures {
        let mut sum = self.retired.clone();
        self.reports(id, workers)
            .filter_map(|(_, report)| report)
            .for_each(|it| sum.add(&it.figures));
        sum
    }

    /// Takes one step towards a roster of live runners, or towards the end of a move. It fails if
    /// the topology cannot run. Placing executors is left to the caller.
    pub fn advance(
        &mut self,
        id: TopologyId,
        code: &Code,
        has_run: bool,
        hall: &Hall<'_>,
    ) -> Result<News, String> {
        let workers = hall.workers;
        let lost = Vec::from_iter(self.seats.extract_if(.., |seat| workers.is_lost(&seat.worker)));
        if !lost.is_empty() {
            for home in &mut self.layout.homes {
                home.take_if(|home| lost.iter().any(|seat| seat.worker == *home));
            }
            let news = lost.iter().map(|seat| format!("lost worker `{}`", seat.worker));
            return Ok(Some(
                news.chain(self.give_up_move("a worker was lost", workers.now)).collect(),
            ));
        }
        let stepped = match self.is_intact(id, workers) {
            Some(true) => return Ok(self.advance_move(id, code, workers)),
            None => false,
            _ if self.moves.current.is_some() => {
                return Ok(Some(Vec::from_iter(
                    self.give_up_move("a runner was lost", workers.now),
                )));
            }
            _ if self.layout.shape.is_none() && self.seats.is_empty() => self.scout(code, hall),
            _ if self.layout.shape.is_none() => return self.learn_shape(id, workers),
            _ if self.layout.homes.contains(&None) => false,
            _ if self.seat_all(Vec::from_iter(self.layout.workers().into_iter().cloned())) => true,
            _ => return self.muster(id, has_run, workers),
        };
        Ok(stepped.then(Vec::new))
    }

    /// Whether all runners of the roster are alive. That is not known until their workers have reported.
    fn is_intact(&self, id: TopologyId, workers: &Workers) -> Option<bool> {
        let Some(roster) = &self.roster else { return Some(false) };
        let (reports, mut known) = (BTreeMap::from_iter(self.reports(id, workers)), true);
        for member in &roster.members {
            match reports.get(&member.worker).map(|report| report.map(|it| &it.state)) {
                Some(None) => known = false,
                Some(Some(RunnerState::Ready { runner, .. })) if *runner == member.runner => {}
                _ => return Some(false),
            }
        }
        known.then_some(true)
    }

    /// Gives these workers seats, and no other. Says whether that has changed anything.
    pub fn seat_all(&mut self, workers: impl IntoIterator<Item = Name>) -> bool {
        let (mut wanted, before) = (BTreeSet::from_iter(workers), self.seats.len());
        self.seats.retain(|seat| wanted.remove(&seat.worker));
        let changes = self.seats.len() < before || !wanted.is_empty();
        for worker in wanted {
            self.last_seat += 1;
            self.seats.push(Seat { worker, number: self.last_seat });
        }
        changes
    }

    /// Makes the seats those of `roster`, in its order.
    pub fn install(&mut self, roster: Roster, id: TopologyId, workers: &Workers) {
        let position = |seat: &Seat| roster.members.iter().position(|it| it.worker == seat.worker);
        let gone = self.seats.extract_if(.., |seat| position(seat).is_none());
        for report in gone.filter_map(|seat| workers.report(&seat.worker, id, seat.number)) {
            self.retired.add(&Figures { state: BTreeMap::new(), ..report.figures.clone() });
        }
        self.seats.sort_by_key(position);
        self.roster = Some(roster);
    }

    fn scout(&mut self, code: &Code, hall: &Hall<'_>) -> bool {
        let usable = Vec::from_iter(hall.workers.usable(code, &BTreeSet::new()).cloned());
        // At least two for each worker, so that there is something to balance.
        let cores =
            usable.iter().map(|name| hall.workers.all[name].enrolment.registration.capacity.cpu);
        let slots = cores.map(|cores| cores.ceil().max(2.0)).sum::<f64>();
        self.parallelism = code.parallelism.unwrap_or((slots as u32).min(MOST_BY_DEFAULT));
        self.seat_all(usable.into_iter().min_by_key(|name| hall.executors.get(name)))
    }

    /// What the first runner has said of its shape at `scale`.
    pub fn shape_at<'a>(
        &self,
        scale: &Scale,
        id: TopologyId,
        workers: &'a Workers,
    ) -> Option<&'a Result<Shape, String>> {
        match &self.reports(id, workers).next()?.1?.state {
            RunnerState::Ready { shape: Some((at, shape)), .. } if at == scale => Some(shape),
            _ => None,
        }
    }

    fn learn_shape(&mut self, id: TopologyId, workers: &Workers) -> Result<News, String> {
        match self.shape_at(&self.layout.scale, id, workers) {
            None => Ok(None),
            Some(Ok(shape)) => self.layout.adopt(shape).map(|()| Some(Vec::new())),
            Some(Err(why)) if self.layout.scale.is_empty() => Err(why.clone()),
            Some(Err(why)) => {
                self.layout.scale.clear();
                Ok(Some(vec![format!("the bolts have the code's own parallelism again: {why}")]))
            }
        }
    }

    /// The runners of all seats, once all are ready to run `layout`.
    pub fn members(
        &self,
        layout: &Layout,
        id: TopologyId,
        workers: &Workers,
    ) -> Result<Option<Vec<Member>>, String> {
        let mut members = Vec::new();
        for (worker, report) in self.reports(id, workers) {
            let (runner, address, shape) = match report.map(|it| &it.state) {
                Some(RunnerState::Ready {
                    runner, address, shape: Some((scale, shape)), ..
                }) if *scale == layout.scale => (*runner, address.clone(), shape),
                _ => return Ok(None),
            };
            if shape.as_ref().ok() != layout.shape.as_ref() {
                return Err(format!(
                    "the runner on worker `{worker}` has built another graph than the first did: the graph must depend only on the arguments, side files and secrets"
                ));
            }
            let holder = workers.all[worker].enrolment.holder;
            members.push(Member { runner, worker: worker.clone(), holder, address });
        }
        Ok(Some(members))
    }

    /// Starts an epoch if every runner is ready.
    fn muster(&mut self, id: TopologyId, has_run: bool, workers: &Workers) -> Result<News, String> {
        let Some(members) = self.members(&self.layout, id, workers)? else { return Ok(None) };
        let earlier = self.roster.as_ref().map_or(&[][..], |roster| &roster.members);
        let replaced = members
            .iter()
            .filter(|new| earlier.iter().any(|old| old.worker == new.worker && old != *new));
        let mut news = Vec::from_iter(
            replaced.map(|it| format!("the runner on worker `{}` was restarted", it.worker)),
        );
        self.epoch += 1;
        let (epoch, executors) = (self.epoch, self.layout.homes.len());
        news.push(format!("epoch {epoch} has {executors} executors on {} workers", members.len()));
        self.roster = Some(self.layout.roster(epoch, members, has_run));
        Ok(Some(news))
    }
}
