//! Turns chains into executors on threads, with a link for each pair that an edge joins.
//!
//! Every runner numbers all executors, links and ledgers alike, and makes the ends that are its own.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Restored;
use super::supervisor::Supervisor;
use crate::edge::{Distance, End, Inbox, Link, Spread, Window};
use crate::executor::{Blueprint, Survivors};
use crate::plan::{Edge, Plan};
use crate::team::{Routes, Team};
use crate::tracking::{Letterbox, Post};

/// An executor, and the shared thread that it runs on. A blocking one has none.
pub(super) struct Placed {
    pub blueprint: Blueprint,
    pub thread: Option<usize>,
}

pub(super) struct Wiring<'a> {
    plan: &'a Plan,
    team: Option<Arc<dyn Team>>,
    /// By number. Those of other runners are missing.
    executors: Vec<Option<Placed>>,
    /// The numbers of each component's executors.
    spans: Vec<Range<usize>>,
    links: usize,
    routes: Routes,
}

impl<'a> Wiring<'a> {
    /// This runner's executors, and the ways to them from other runners.
    pub fn of(
        supervisor: &'a Supervisor,
        team: Option<Arc<dyn Team>>,
        restored: &Arc<Restored>,
        survivors: &Survivors,
    ) -> (Vec<Placed>, Routes) {
        let Supervisor { plan, chains, settings, .. } = supervisor;
        let (mut executors, mut spans) = (Vec::new(), vec![0..0; plan.components.len()]);
        let is_here =
            |number: usize| team.as_ref().is_none_or(|it| it.homes()[number] == it.here());
        // Executors are dealt to the threads in turn, so that small components do not pile up on one.
        let mut dealt = (0..settings.threads).cycle();
        for chain in chains {
            let (first, indexes) = (executors.len(), 0..chain.parallelism);
            chain.components.iter().for_each(|&id| spans[id] = first..first + chain.parallelism);
            let neighbours: Arc<[_]> = indexes.clone().filter(|at| is_here(first + at)).collect();
            let blocking = plan.components[chain.components[0]].blocking;
            executors.extend(indexes.map(|index| {
                let number = first + index;
                let bell = survivors.lock().get(&number).map(|(bell, _)| bell.clone());
                is_here(number).then(|| Placed {
                    blueprint: Blueprint {
                        plan: plan.clone(),
                        components: chain.components.clone(),
                        index,
                        parallelism: chain.parallelism,
                        number,
                        team: team.clone(),
                        neighbours: neighbours.clone(),
                        settings: settings.clone(),
                        restored: restored.clone(),
                        bell: bell.unwrap_or_default(),
                        inbox: None,
                        links: HashMap::new(),
                        post: None,
                        ledger: None,
                    },
                    thread: if blocking { None } else { dealt.next() },
                })
            }));
        }
        let mut wiring = Self { plan, team, executors, spans, links: 0, routes: Routes::default() };
        let heads = chains.iter().map(|chain| chain.components[0]);
        let (spouts, bolts): (Vec<_>, _) = heads.partition(|&head| plan.components[head].is_spout);
        for bolt in bolts {
            wiring.spans[bolt].clone().for_each(|receiver| wiring.link_to(receiver, bolt));
        }
        if settings.tracks() {
            wiring.add_ledgers(&spouts);
        }
        (wiring.executors.into_iter().flatten().collect(), wiring.routes)
    }

    /// The end of link or ledger `link` that is with an `executor` of another runner.
    fn away<T>(&self, executor: usize, link: usize) -> End<T> {
        let team = self.team.clone().expect("only a team has executors elsewhere");
        End::Away { runner: team.homes()[executor], team, link }
    }

    /// Gives each executor of `spouts` a ledger, and every executor the way to them.
    fn add_ledgers(&mut self, spouts: &[usize]) {
        let mut post = Post::default();
        for (ledger, executor) in spouts.iter().flat_map(|&id| self.spans[id].clone()).enumerate() {
            post.0.push(match &mut self.executors[executor] {
                Some(Placed { blueprint, .. }) => {
                    let (letterbox, notes) = Letterbox::new(blueprint.bell.clone());
                    blueprint.ledger = Some((ledger, notes));
                    self.routes.ledgers.insert(ledger, letterbox.clone());
                    End::Here(letterbox)
                }
                None => self.away(executor, ledger),
            });
        }
        let post = Arc::new(post);
        self.executors.iter_mut().flatten().for_each(|it| it.blueprint.post = Some(post.clone()));
    }

    /// Gives `receiver`, an executor of `bolt`, its inbox, and each of its senders a link to it.
    fn link_to(&mut self, receiver: usize, bolt: usize) {
        let receivers = &self.spans[bolt];
        let senders = |edge: &Edge| {
            let all = self.spans[edge.from.component.0].clone();
            let (twin, width) =
                (all.start + receiver - receivers.start, all.len().max(receivers.len()));
            let one_to_one = edge.spread == Spread::Forward && all.len() == receivers.len();
            if one_to_one { (twin..twin + 1, 1) } else { (all, width) }
        };
        let edges = self.plan.edges.iter().enumerate().filter(|(_, edge)| edge.to == bolt);
        let feeders = Vec::from_iter(edges.enumerate().flat_map(|(input, (number, edge))| {
            let (senders, width) = senders(edge);
            let is_here = |executor: usize| self.executors[executor].is_some();
            let window = move |sender| Window::new(width, is_here(sender) != is_here(receiver));
            senders.map(move |sender| (sender, number, input, window(sender)))
        }));
        let mut inbox = self.executors[receiver].as_ref().map(|placed| {
            let blanks = self.plan.inputs(bolt).map(|edge| edge.blank);
            let inbox = Inbox::new(feeders.iter().map(|&(.., window)| window), blanks);
            (inbox, placed.blueprint.bell.clone(), placed.thread)
        });
        for (sender, edge, input, window) in feeders {
            let link = self.links;
            self.links += 1;
            let from =
                self.executors[sender].as_ref().map(|it| (it.blueprint.bell.clone(), it.thread));
            let made = match (from, &mut inbox) {
                (Some((from, thread)), Some((inbox, bell, its_thread))) => {
                    let near = thread.is_some() && thread == *its_thread;
                    let distance = if near { Distance::SameThread } else { Distance::SameRunner };
                    let entrance = End::Here(inbox.entrance(bell.clone()));
                    let (made, till) = Link::new(from, entrance, window, distance);
                    inbox.admit(input, window, End::Here(till));
                    made
                }
                (Some((from, _)), None) => {
                    let (made, till) =
                        Link::new(from, self.away(receiver, link), window, Distance::Remote);
                    self.routes.tills.insert(link, till);
                    made
                }
                (None, Some((inbox, bell, _))) => {
                    self.routes.entrances.insert(link, inbox.entrance(bell.clone()));
                    inbox.admit(input, window, self.away(sender, link));
                    continue;
                }
                (None, None) => continue,
            };
            let sender = self.executors[sender].as_mut().expect("a link was made for it");
            sender.blueprint.links.entry(edge).or_default().push(made);
        }
        if let Some(placed) = &mut self.executors[receiver] {
            placed.blueprint.inbox = inbox.map(|(inbox, ..)| inbox);
        }
    }
}
