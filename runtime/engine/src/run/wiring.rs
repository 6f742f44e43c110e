//! Turns chains into executors on threads, with a link for each pair that an edge joins.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Restored;
use crate::edge::{Feeder, Inbox, Spread};
use crate::executor::Blueprint;
use crate::layout::Chain;
use crate::plan::{Edge, Plan};
use crate::settings::Settings;
use crate::tracking::Post;

/// An executor, and the shared thread that it runs on. A blocking one has none.
pub(super) struct Placed {
    pub blueprint: Blueprint,
    pub thread: Option<usize>,
}

pub(super) fn wire(
    plan: &Arc<Plan>,
    chains: &[Chain],
    settings: &Arc<Settings>,
    restored: &Arc<Restored>,
) -> Vec<Placed> {
    let mut executors: Vec<Placed> = Vec::new();
    // The positions in `executors` of each component's executors.
    let mut spans = vec![0..0; plan.components.len()];
    // Executors are dealt to the threads in turn, so that small components do not pile up on one.
    let mut dealt = (0..settings.threads).cycle();
    for chain in chains {
        for &component in &chain.components {
            spans[component] = executors.len()..executors.len() + chain.parallelism;
        }
        let blocking = plan.components[chain.components[0]].blocking;
        executors.extend((0..chain.parallelism).map(|index| Placed {
            blueprint: Blueprint {
                plan: plan.clone(),
                components: chain.components.clone(),
                index,
                parallelism: chain.parallelism,
                settings: settings.clone(),
                restored: restored.clone(),
                bell: Arc::default(),
                inbox: None,
                links: HashMap::new(),
                post: None,
                ledger: None,
            },
            thread: if blocking { None } else { dealt.next() },
        }));
    }
    for head in chains
        .iter()
        .map(|chain| chain.components[0])
        .filter(|&head| !plan.components[head].is_spout)
    {
        for receiver in spans[head].clone() {
            link_to(receiver, head, plan, &spans, &mut executors);
        }
    }
    if settings.tracks() {
        add_ledgers(&mut executors);
    }
    executors
}

/// Gives each executor of a spout a ledger, and every executor the way to them.
fn add_ledgers(executors: &mut [Placed]) {
    let mut post = Post::default();
    for Placed { blueprint, .. } in executors.iter_mut().filter(|it| it.blueprint.inbox.is_none()) {
        blueprint.ledger = Some(post.add(blueprint.bell.clone()));
    }
    let post = Arc::new(post);
    executors.iter_mut().for_each(|placed| placed.blueprint.post = Some(post.clone()));
}

/// Gives `receiver`, an executor of `bolt`, its inbox, and each of its senders a link to it.
fn link_to(
    receiver: usize,
    bolt: usize,
    plan: &Plan,
    spans: &[Range<usize>],
    executors: &mut [Placed],
) {
    let receivers = &spans[bolt];
    let one_to_one = |edge: &Edge| {
        edge.spread == Spread::Forward && spans[edge.from.component.0].len() == receivers.len()
    };
    let senders = |edge: &Edge| {
        let all = spans[edge.from.component.0].clone();
        let twin = all.start + (receiver - receivers.start);
        if one_to_one(edge) { twin..twin + 1 } else { all }
    };
    let thread = executors[receiver].thread;
    let (mut feeders, mut holders) = (Vec::new(), Vec::new());
    let edges = plan.edges.iter().enumerate().filter(|(_, edge)| edge.to == bolt);
    for (input, (number, edge)) in edges.enumerate() {
        let width = if one_to_one(edge) { 1 } else { senders(edge).len().max(receivers.len()) };
        for sender in senders(edge) {
            let near = thread.is_some() && thread == executors[sender].thread;
            feeders.push(Feeder {
                input,
                bell: executors[sender].blueprint.bell.clone(),
                width,
                near,
            });
            holders.push((sender, number));
        }
    }
    let (inbox, links) = Inbox::new(&executors[receiver].blueprint.bell, feeders);
    executors[receiver].blueprint.inbox = Some(inbox);
    for ((sender, edge), link) in holders.into_iter().zip(links) {
        executors[sender].blueprint.links.entry(edge).or_default().push(link);
    }
}
