//! All that one executor is made of, in a form that can be sent to its thread.

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use crossbeam_channel::Receiver;

use super::bell::Bell;
use super::handover::Arrival;
use super::pace::{Pace, Site};
use super::saving::check_soundness;
use super::stage::Built;
use super::step::Step;
use super::survivor::Survivor;
use crate::arrangement::Spot;
use crate::checkpoint::Kind;
use crate::context::Context;
use crate::edge::{Inbox, Link, Wires};
use crate::gauge::Gauge;
use crate::plan::{Plan, Port};
use crate::policy::{ErrorPolicy, Remedy};
use crate::ports::Ports;
use crate::run::Restored;
use crate::settings::{Guarantee, Settings};
use crate::team::Team;
use crate::time::Timings;
use crate::tracking::{Ledgers, Note, Roots};

pub(crate) struct Blueprint {
    pub plan: Arc<Plan>,
    pub settings: Arc<Settings>,
    pub restored: Arc<Restored>,
    pub spot: Spot,
    pub timings: Arc<Timings>,
    /// In a cluster, the other runners. The indexes are of the chain's executors in this one.
    pub team: Option<Arc<dyn Team>>,
    pub neighbours: Arc<[usize]>,
    pub witnesses: Arc<[usize]>,
    pub gauge: Option<Arc<Gauge>>,
    /// If it takes over from executors that leave.
    pub arrival: Option<Arrival>,
    pub bell: Arc<Bell>,
    /// A spout has none.
    pub inbox: Option<Inbox>,
    /// The links of each edge that leaves the executor, by the edge's number in the plan.
    pub links: HashMap<usize, Vec<Link>>,
    /// Under tracking, the way to all ledgers, and a spout's own with its number.
    pub ledgers: Option<Ledgers>,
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
        for id in self.spot.components.clone().iter().copied().rev() {
            let component = &plan.components[id];
            let site = Site::new(component, self.spot.index, pace);
            let survivor = survivor.filter(|_| component.is_spout);
            let built = site.guard(|| {
                let targets = self.targets(id, &site).into_iter().map(|(edge, target)| {
                    let joint = || joints.remove(&edge.to).expect("an edge without links is fused");
                    (edge.output, target.unwrap_or_else(joint))
                });
                let targets = targets.collect();
                let own_roots = self.ledger.take_if(|_| component.is_spout).map(|ledger| {
                    let replayed = plan.metrics.replayed.clone();
                    Roots::new(ledger, site.clone(), &self.settings, component.retries, replayed)
                });
                let mut ports = Ports::new(targets, pace.clone(), component.is_spout, own_roots);
                let mut context = self.context(id, &site, &mut ports);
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

    fn context(&self, id: usize, site: &Site, ports: &mut Ports) -> Context {
        let component = &self.plan.components[id];
        let remedy = match self.settings.guarantee {
            _ if component.dead_letters => Remedy::DeadLetter(
                component.retries,
                Box::new(ports.output(Port::DEAD_LETTERS).into()),
            ),
            Guarantee::AtMostOnce if component.rejects => Remedy::Drop,
            // A helper works on many tuples at once, and a spout on none, so there is no one to give up.
            _ if component.helper || component.is_spout => Remedy::RollBack,
            Guarantee::ExactlyOnce => Remedy::RollBack,
            Guarantee::AtLeastOnce => Remedy::Replay,
            Guarantee::AtMostOnce => Remedy::Drop,
        };
        Context {
            name: component.name.clone(),
            index: self.spot.index,
            parallelism: self.spot.parallelism,
            groups: self.spot.groups.clone(),
            seed: self.restored.index.seed,
            waker: Waker::from(self.bell.clone()),
            metrics: self.plan.metrics.clone(),
            shared: component.shared.clone(),
            agreed: component.agreed.clone(),
            lasting: component.lasting.clone(),
            topology_wide: self.plan.shared.clone(),
            team: self.team.clone(),
            neighbours: self.neighbours.clone(),
            witnesses: self.witnesses.clone(),
            pinned: component.pinned.into(),
            arriving: self.arrival.is_some(),
            blocking: component.blocking,
            tick: None,
            settings: self.settings.clone(),
            resumes: !component.helper
                && !self.restored.index.chains(component.name(), Kind::Executor).is_empty(),
            time_to_live: component.time_to_live,
            policy: ErrorPolicy::new(remedy, site.clone(), self.plan.metrics.clone()),
            timing: self.timings.components[id].clone(),
            idle_after: component.idle_after,
            late: self.plan.late_policies(component.name()),
        }
    }

    /// Each edge out of `component`, with what sends over its links unless it is fused.
    pub(super) fn targets(
        &mut self,
        component: usize,
        site: &Site,
    ) -> Vec<(Exit, Option<Box<dyn Any>>)> {
        let edges = self.plan.edges.iter().enumerate();
        let seed = self.restored.index.seed;
        let targets =
            edges.filter(|(_, edge)| edge.from.component.0 == component).map(|(number, edge)| {
                let connect = |links| (edge.connect)(Wires { links, seed, sender: site.clone() });
                (
                    Exit { output: edge.from.output, to: edge.to },
                    self.links.remove(&number).map(connect),
                )
            });
        targets.collect()
    }
}

/// The output that an edge leaves from, and the component that it leads to.
pub(super) struct Exit {
    pub output: usize,
    to: usize,
}
