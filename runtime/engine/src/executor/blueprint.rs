//! All that one executor is made of, in a form that can be sent to its thread.

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use super::actor::Bell;
use super::pace::{Pace, Site};
use super::step::Step;
use crate::context::Context;
use crate::edge::{Inbox, Link, Wires};
use crate::output::Ports;
use crate::plan::Plan;

pub(crate) struct Blueprint {
    pub plan: Arc<Plan>,
    /// The fused components, each after the one that feeds it.
    pub components: Vec<usize>,
    pub index: usize,
    pub parallelism: usize,
    pub seed: u64,
    pub bell: Arc<Bell>,
    /// A spout has none.
    pub inbox: Option<Inbox>,
    /// The links of each edge that leaves the executor, by the edge's number in the plan.
    pub links: HashMap<usize, Vec<Link>>,
}

impl Blueprint {
    /// Makes each component and connects it. If one fails, `pace` has the fault.
    pub(super) fn build_steps(&mut self, pace: &Rc<Pace>) -> Vec<Step> {
        let plan = self.plan.clone();
        let mut steps = Vec::new();
        // Backwards, so that the joint of each fused bolt is there for the step that feeds it.
        let mut joints = HashMap::new();
        for id in self.components.clone().into_iter().rev() {
            let component = &plan.components[id];
            let site = Site {
                component: component.name.clone(),
                executor: self.index,
                pace: pace.clone(),
            };
            let mut context = self.context(id);
            let built = site.guard(|| {
                let ports = Ports::new(self.targets(id, &site, &mut joints), pace.clone());
                (component.build)(&mut context, ports, site.clone())
            });
            let Some(built) = built else { break };
            joints.extend(built.joint.map(|joint| (id, joint)));
            let mut tallies = Vec::new();
            tallies
                .extend((!component.helper).then(|| plan.metrics.emitted.counter(&component.name)));
            tallies.extend(component.is_spout.then(|| plan.metrics.spouted.clone()));
            steps.push(Step::new(built.stage, site, context, tallies));
        }
        steps.reverse();
        steps
    }

    fn context(&self, component: usize) -> Context {
        Context {
            name: self.plan.components[component].name.clone(),
            index: self.index,
            parallelism: self.parallelism,
            seed: self.seed,
            waker: Waker::from(self.bell.clone()),
            metrics: self.plan.metrics.clone(),
            shared: self.plan.components[component].shared.clone(),
            tick: None,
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
        let targets = edges.map(|(number, edge)| {
            let target = match self.links.remove(&number) {
                Some(links) => {
                    (edge.connect)(Wires { links, seed: self.seed, sender: site.clone() })
                }
                None => joints.remove(&edge.to).expect("an edge without links is fused"),
            };
            (edge.from.output, target)
        });
        targets.collect()
    }
}
