//! Turns spots into executors on threads, with a link for each pair that an edge joins.
//!
//! Every runner numbers all executors, links and ledgers alike, and makes the ends that are its own.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::Restored;
use super::supervisor::Supervisor;
use crate::arrangement::{Change, ExecutorId, Spot, Spots};
use crate::edge::{Distance, End, Inbox, Link, Spread, Window};
use crate::executor::{Arrival, Bell, Blueprint, Fate, Heir, Letterbox, Survivors, Will};
use crate::gauge::Gauge;
use crate::plan::Edge;
use crate::team::{Routes, Team};
use crate::time::Watermarks;
use crate::tracking::{Ledgers, Note};

/// An executor, and the shared thread that it runs on. A blocking one has none.
pub(super) struct Placed {
    pub blueprint: Blueprint,
    pub thread: Option<usize>,
}

/// What an executor keeps if it stays through a move.
pub(super) struct Seat {
    bell: Arc<Bell>,
    thread: Option<usize>,
    ledger: Option<Letterbox<Note>>,
}

pub(super) type Seats = HashMap<ExecutorId, Seat>;

/// What an attempt is wired from.
pub(super) struct Wiring<'a> {
    pub supervisor: &'a Supervisor,
    pub team: Option<Arc<dyn Team>>,
    pub spots: &'a Spots,
    pub change: Option<&'a Change>,
    /// In a move, the executors that this runner has.
    pub earlier: &'a Seats,
}

/// This runner's part of an attempt.
pub(super) struct Wired {
    /// The executors to make, and what becomes of those that are running.
    pub new: Vec<Placed>,
    pub fates: HashMap<ExecutorId, Fate>,
    pub seats: Seats,
    /// The ways in from other runners.
    pub routes: Routes,
}

/// The executors by number, without those of other runners, while their links are made.
struct Draft {
    executors: Vec<Option<Placed>>,
    links: usize,
    routes: Routes,
}

impl Wiring<'_> {
    pub fn wire(&self, restored: &Arc<Restored>, survivors: &Survivors) -> Wired {
        let executors = self.place(restored, survivors);
        let mut draft = Draft { executors, links: 0, routes: Routes::default() };
        let is_spout = |spot: &Spot| self.supervisor.plan.components[spot.head()].is_spout;
        let (spouts, bolts): (Vec<_>, _) =
            (0..self.spots.all.len()).partition(|&number| is_spout(&self.spots.all[number]));
        bolts.into_iter().for_each(|receiver| self.link_to(receiver, &mut draft));
        let mut ledgers = match self.supervisor.settings.tracks() {
            true => self.add_ledgers(spouts, &mut draft),
            false => HashMap::new(),
        };
        let mut fates = self.change.map_or_else(HashMap::new, |it| self.add_heirs(it, &mut draft));
        let (mut new, mut seats, mut gauges) = (Vec::new(), Seats::new(), Vec::new());
        for placed in draft.executors.into_iter().flatten() {
            let Placed { blueprint: Blueprint { spot, bell, gauge, .. }, thread } = &placed;
            let (id, bell, ledger) = (spot.id(), bell.clone(), ledgers.remove(&spot.id()));
            seats.insert(id, Seat { bell, thread: *thread, ledger });
            gauges.extend(gauge.clone());
            match self.kept(spot) {
                Some(_) => _ = fates.insert(id, Fate::Stay(placed.blueprint.into())),
                None => new.push(placed),
            }
        }
        self.team.as_ref().inspect(|team| team.watch(gauges));
        Wired { new, fates, seats, routes: draft.routes }
    }

    fn is_here(&self, spot: &Spot) -> bool {
        self.team.as_ref().is_none_or(|team| team.here() == spot.runner)
    }

    fn kept(&self, spot: &Spot) -> Option<&Seat> {
        self.earlier.get(&spot.id()).filter(|_| self.change.is_some_and(|it| it.stays(spot)))
    }

    /// The runners that must see the files of the chain that `spot` is of. At the first start
    /// that is all of them, since the user is there to hear of it.
    fn witnesses(&self, spot: &Spot) -> Arc<[usize]> {
        let Some(team) = &self.team else { return Arc::default() };
        let components = &self.supervisor.plan.components;
        let before = self.change.iter().flat_map(|change| change.before.of_component(spot.head()));
        let hosts = self.spots.of_component(spot.head()).iter().chain(before).map(|it| it.runner);
        let others = match spot.components.iter().all(|&id| components[id].labels.is_empty()) {
            true if team.has_run() => 0..1,
            true => 0..team.size(),
            false => 0..0,
        };
        BTreeSet::from_iter(hosts.chain(others)).into_iter().collect()
    }

    fn place(&self, restored: &Arc<Restored>, survivors: &Survivors) -> Vec<Option<Placed>> {
        let Supervisor { plan, settings, .. } = self.supervisor;
        // Each goes to the thread with the fewest, so that small components do not pile up on one.
        let mut crowds = vec![0; settings.threads];
        let kept = self.spots.all.iter().filter_map(|spot| self.kept(spot)?.thread);
        kept.for_each(|thread| crowds[thread] += 1);
        let mut take_thread = || {
            let thread = (0..crowds.len()).min_by_key(|&thread| crowds[thread])?;
            crowds[thread] += 1;
            Some(thread)
        };
        let mut executors = Vec::new();
        for chain in self.spots.all.chunk_by(|one, other| one.head() == other.head()) {
            let here = chain.iter().filter(|spot| self.is_here(spot));
            let neighbours: Arc<[_]> = here.map(|spot| spot.index).collect();
            let witnesses = self.witnesses(&chain[0]);
            for spot in chain {
                let (kept, number) = (self.kept(spot), executors.len());
                let survivor = survivors.lock().get(&spot.id()).map(|(bell, _)| bell.clone());
                executors.push(self.is_here(spot).then(|| Placed {
                    blueprint: Blueprint {
                        plan: plan.clone(),
                        spot: spot.clone(),
                        timings: self.spots.timings.clone(),
                        team: self.team.clone(),
                        neighbours: neighbours.clone(),
                        witnesses: witnesses.clone(),
                        gauge: self.team.as_ref().map(|_| Gauge::new(number)),
                        arrival: None,
                        settings: settings.clone(),
                        restored: restored.clone(),
                        bell: kept.map(|seat| seat.bell.clone()).or(survivor).unwrap_or_default(),
                        inbox: None,
                        links: HashMap::new(),
                        ledgers: None,
                        ledger: None,
                    },
                    thread: match kept {
                        Some(seat) => seat.thread,
                        None if plan.components[spot.head()].blocking => None,
                        None => take_thread(),
                    },
                }));
            }
        }
        executors
    }

    /// The end of the link, ledger or letterbox with the number `link`, at an `executor` of another runner.
    fn away<T>(&self, executor: usize, link: usize) -> End<T> {
        let team = self.team.clone().expect("only a team has executors elsewhere");
        End::Away { runner: self.spots.all[executor].runner, team, link }
    }

    /// Gives each of the `spouts`' executors a ledger, and every executor the way to them. No
    /// move changes how many there are, or their order. Returns those of this runner.
    fn add_ledgers(
        &self,
        mut spouts: Vec<usize>,
        draft: &mut Draft,
    ) -> HashMap<ExecutorId, Letterbox<Note>> {
        spouts.sort_by_key(|&executor| self.spots.all[executor].id());
        let mut own = HashMap::new();
        let ways = spouts.into_iter().enumerate().map(|(ledger, executor)| {
            let Some(Placed { blueprint, .. }) = &mut draft.executors[executor] else {
                return self.away(executor, ledger);
            };
            let kept = self.kept(&blueprint.spot).and_then(|seat| seat.ledger.clone());
            let letterbox = kept.unwrap_or_else(|| {
                let (letterbox, notes) = Letterbox::new(blueprint.bell.clone());
                blueprint.ledger = Some((ledger, notes));
                letterbox
            });
            draft.routes.ledgers.insert(ledger, letterbox.clone());
            own.insert(blueprint.spot.id(), letterbox.clone());
            End::Here(letterbox)
        });
        let ledgers: Ledgers = ways.collect();
        draft
            .executors
            .iter_mut()
            .flatten()
            .for_each(|it| it.blueprint.ledgers = Some(ledgers.clone()));
        own
    }

    /// Gives each executor that arrives here a letterbox, and returns the wills of those that leave.
    fn add_heirs(&self, change: &Change, draft: &mut Draft) -> HashMap<ExecutorId, Fate> {
        let plan = &self.supervisor.plan;
        for (number, placed) in draft.executors.iter_mut().enumerate() {
            let Some(Placed { blueprint, .. }) = placed else { continue };
            let heir = &blueprint.spot;
            let givers = heir.components.iter().flat_map(|&id| {
                let leavers = change.before.of_component(id).iter();
                leavers.filter_map(move |leaver| change.bequeaths(plan, id, leaver, heir))
            });
            if !change.stays(heir) {
                let (letterbox, bequests) = Letterbox::new(blueprint.bell.clone());
                blueprint.arrival = Some(Arrival::new(bequests, givers.count()));
                draft.routes.heirs.insert(number, letterbox);
            }
        }
        let heirs = |leaver: &Spot, id: usize| {
            Vec::from_iter(self.spots.spans[id].clone().filter_map(|number| {
                let heir = &self.spots.all[number];
                let gets_items = change.bequeaths(plan, id, leaver, heir)?;
                let step = heir.components.iter().position(|&own| own == id)?;
                let here = draft.routes.heirs.get(&number).cloned();
                let way = here.map_or_else(|| self.away(number, number), End::Here);
                Some(Heir { way, step, groups: heir.groups.clone(), gets_items })
            }))
        };
        let wills = change.leaving().filter(|spot| self.is_here(spot)).map(|leaver| {
            let will = Will(leaver.components.iter().map(|&id| heirs(leaver, id)).collect());
            (leaver.id(), Fate::Leave(will))
        });
        wills.collect()
    }

    /// Gives `receiver`, an executor of a bolt, its inbox, and each of its senders a link to it.
    fn link_to(&self, receiver: usize, draft: &mut Draft) {
        let (Spots { all, spans, timings, .. }, plan) = (self.spots, &self.supervisor.plan);
        let spot = &all[receiver];
        let senders = |edge: &Edge| {
            let senders = spans[edge.from.component.0].clone();
            let (twin, width) = (senders.start + spot.index, senders.len().max(spot.parallelism));
            let one_to_one = edge.spread == Spread::Forward && senders.len() == spot.parallelism;
            if one_to_one { (twin..twin + 1, 1) } else { (senders, width) }
        };
        let edges = plan.edges.iter().enumerate().filter(|(_, edge)| edge.to == spot.head());
        let feeders = Vec::from_iter(edges.enumerate().flat_map(|(input, (number, edge))| {
            let (senders, width) = senders(edge);
            let window = move |sender: usize| Window::new(width, all[sender].runner != spot.runner);
            senders.map(move |sender| (sender, number, input, window(sender)))
        }));
        let mut inbox = draft.executors[receiver].as_ref().map(|placed| {
            let blanks = plan.inputs(spot.head()).map(|edge| edge.blank);
            let timing = |edge: &Edge| &timings.components[edge.from.component.0];
            let marks = Watermarks::new(&Vec::from_iter(plan.inputs(spot.head()).map(timing)));
            let inbox = Inbox::new(feeders.iter().map(|&(.., window)| window), blanks, marks);
            (inbox, placed.blueprint.bell.clone(), placed.thread)
        });
        for (sender, edge, input, window) in feeders {
            let link = draft.links;
            draft.links += 1;
            let from = &timings.components[plan.edges[edge].from.component.0];
            let is_timed = timings.carries[edge] && !from.origins.is_empty();
            let from =
                draft.executors[sender].as_ref().map(|it| (it.blueprint.bell.clone(), it.thread));
            let mut made = match (from, &mut inbox) {
                (Some((from, thread)), Some((inbox, bell, its_thread))) => {
                    let near = thread.is_some() && thread == *its_thread;
                    let distance = if near { Distance::SameThread } else { Distance::SameRunner };
                    let entrance = End::Here(inbox.entrance(bell.clone()));
                    let (made, till) = Link::new(from, entrance, window, distance);
                    inbox.admit(input, window, End::Here(till), is_timed);
                    made
                }
                (Some((from, _)), None) => {
                    let (made, till) =
                        Link::new(from, self.away(receiver, link), window, Distance::Remote);
                    draft.routes.tills.insert(link, till);
                    made
                }
                (None, Some((inbox, bell, _))) => {
                    draft.routes.entrances.insert(link, inbox.entrance(bell.clone()));
                    inbox.admit(input, window, self.away(sender, link), is_timed);
                    continue;
                }
                (None, None) => continue,
            };
            let sender =
                &mut draft.executors[sender].as_mut().expect("a link was made for it").blueprint;
            made.carries_marks = timings.carries[edge];
            made.groups = spot.groups.clone();
            made.traffic = sender.gauge.as_ref().map(|gauge| gauge.link(receiver));
            sender.links.entry(edge).or_default().push(made);
        }
        if let Some(placed) = &mut draft.executors[receiver] {
            placed.blueprint.inbox = inbox.map(|(inbox, ..)| inbox);
        }
    }
}
