//! All that one executor is made of, in a form that can be sent to its thread.

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_channel::Receiver;

use super::actor::Bell;
use super::pace::{Pace, Site};
use super::saving::check_soundness;
use super::stage::Built;
use super::step::Step;
use super::survivor::Survivor;
use crate::context::Context;
use crate::edge::{Inbox, Link, Wires};
use crate::plan::{Component, Plan, Port};
use crate::policy::{ErrorPolicy, Remedy};
use crate::ports::Ports;
use crate::run::Restored;
use crate::settings::{Guarantee, Settings};
use crate::team::Team;
use crate::tracking::{Note, Post, Roots};

pub(crate) struct Blueprint {
    pub plan: Arc<Plan>,
    pub settings: Arc<Settings>,
    pub restored: Arc<Restored>,
    /// The fused components, each after the one that feeds it.
    pub components: Vec<usize>,
    pub index: usize,
    pub parallelism: usize,
    /// Its number among all executors of the topology.
    pub number: usize,
    /// In a cluster, the other runners. The indexes are of the chain's executors in this one.
    pub team: Option<Arc<dyn Team>>,
    pub neighbours: Arc<[usize]>,
    pub bell: Arc<Bell>,
    /// A spout has none.
    pub inbox: Option<Inbox>,
    /// The links of each edge that leaves the executor, by the edge's number in the plan.
    pub links: HashMap<usize, Vec<Link>>,
    /// Under tracking, the way to all ledgers, and a spout's own with its number.
    pub post: Option<Arc<Post>>,
    pub ledger: Option<(usize, Receiver<Note>)>,
}

impl Blueprint {
    /// Makes each component and connects it. If one fails, `pace` has the fault.
    pub(super) fn build_steps(
        &mut self,
        pace: &Rc<Pace>,
        survivor: Option<&Survivor>,
    ) -> (Vec<Step>, Option<Roots>) {
        let plan = self.plan.clone();
        let (mut steps, mut roots) = (Vec::new(), None);
        // Backwards, so that the joint of each fused bolt is there for the step that feeds it.
        let mut joints = HashMap::new();
        for id in self.components.clone().into_iter().rev() {
            let component = &plan.components[id];
            let site = Site::new(component, self.index, pace);
            let survivor = survivor.filter(|_| component.is_spout);
            let built = site.guard(|| {
                let targets = self.targets(id, &site, &mut joints);
                let own_roots = self.ledger.take_if(|_| component.is_spout).map(|ledger| {
                    let replayed = plan.metrics.replayed.clone();
                    Roots::new(ledger, site.clone(), &self.settings, component.retries, replayed)
                });
                let mut ports = Ports::new(targets, pace.clone(), component.is_spout, own_roots);
                let mut context = self.context(component, &site, &mut ports);
                let built = match survivor {
                    Some(Survivor { stage, tick, .. }) => {
                        context.tick = *tick;
                        stage.borrow_mut().outputs(&mut |output| output.attach(&mut ports));
                        Built { stage: stage.clone(), joint: None }
                    }
                    None => (component.build)(&mut context, &mut ports)?,
                };
                check_soundness(&mut *built.stage.borrow_mut(), &context, component.is_spout)?;
                roots = ports.roots;
                Ok((built, context))
            });
            let Some((built, context)) = built else { break };
            joints.extend(built.joint.map(|joint| (id, joint)));
            let mut tallies = Vec::new();
            tallies
                .extend((!component.helper).then(|| plan.metrics.emitted.counter(&component.name)));
            tallies.extend(component.is_spout.then(|| plan.metrics.spouted.clone()));
            let mut step = Step::new(built.stage, context, tallies);
            step.opened = survivor.is_some();
            steps.push(step);
        }
        steps.reverse();
        (steps, roots)
    }

    fn context(&self, component: &Component, site: &Site, ports: &mut Ports) -> Context {
        let remedy = match self.settings.guarantee {
            _ if component.dead_letters => Remedy::DeadLetter(
                component.retries,
                Box::new(ports.output(Port::DEAD_LETTERS).into()),
            ),
            // A helper works on many tuples at once, and a spout on none, so there is no one to give up.
            _ if component.helper || component.is_spout => Remedy::RollBack,
            Guarantee::ExactlyOnce => Remedy::RollBack,
            Guarantee::AtLeastOnce => Remedy::Replay,
            Guarantee::AtMostOnce => Remedy::Drop,
        };
        Context {
            name: component.name.clone(),
            index: self.index,
            parallelism: self.parallelism,
            seed: self.restored.index.seed,
            waker: Waker::from(self.bell.clone()),
            metrics: self.plan.metrics.clone(),
            shared: component.shared.clone(),
            agreed: component.agreed.clone(),
            lasting: component.lasting.clone(),
            topology_wide: self.plan.shared.clone(),
            team: self.team.clone(),
            neighbours: self.neighbours.clone(),
            tick: None,
            settings: self.settings.clone(),
            resumes: !component.helper
                && self.restored.executor_state.contains_key(component.name()),
            time_to_live: component.time_to_live,
            policy: ErrorPolicy::new(remedy, site.clone(), self.plan.metrics.clone()),
        }
    }

    /// What each edge out of `component` leads to, with the number of the output that it leaves from.
    fn targets(
        &mut self,
        component: usize,
        site: &Site,
        joints: &mut HashMap<usize, Box<dyn Any>>,
    ) -> Vec<(usize, Box<dyn Any>)> {
        let edges = self
            .plan
            .edges
            .iter()
            .enumerate()
            .filter(|(_, edge)| edge.from.component.0 == component);
        let seed = self.restored.index.seed;
        let targets = edges.map(|(number, edge)| {
            let target = match self.links.remove(&number) {
                Some(links) => (edge.connect)(Wires { links, seed, sender: site.clone() }),
                None => joints.remove(&edge.to).expect("an edge without links is fused"),
            };
            (edge.from.output, target)
        });
        targets.collect()
    }
}
