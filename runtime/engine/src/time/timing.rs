//! Works out which edges of a plan carry marks, and refuses event time where it would be unsound.

use std::collections::BTreeSet;

use crate::edge::Spread;
use crate::layout::{Chain, PlanError};
use crate::plan::{Edge, Plan, Port};

/// What a component has to do with event time.
#[derive(Clone, Copy, PartialEq)]
pub enum TimeRole {
    /// It passes marks on, if a later one needs them.
    None,
    /// Watermarks start at it.
    Stamps,
    /// It takes the watermarks of those inputs that have any.
    Uses,
    /// All its inputs must have watermarks.
    Needs,
}

/// One component's part in event time.
#[derive(Clone, Default)]
pub(crate) struct Timing {
    /// The components at which its watermarks start. With none, it has no event time.
    pub origins: BTreeSet<usize>,
    /// Whether each executor has partitions of its own behind it.
    pub independent: bool,
    /// Whether marks come to it, and whether they leave it.
    pub hears: bool,
    pub tells: bool,
}

pub(crate) struct Timings {
    pub components: Vec<Timing>,
    /// For each edge, whether it carries marks.
    pub carries: Vec<bool>,
}

impl Timings {
    pub fn of(plan: &Plan, chains: &[Chain]) -> Result<Self, PlanError> {
        let mut widths = vec![0; plan.components.len()];
        for Chain { components, parallelism } in chains {
            components.iter().for_each(|&id| widths[id] = *parallelism);
        }
        let is_paired = |edge: &Edge| {
            edge.spread == Spread::Forward && widths[edge.from.component.0] == widths[edge.to]
        };
        // What leaves as a dead letter or as late has fallen out of the order of its stream.
        let is_main = |edge: &Edge| {
            let late = &plan.components[edge.from.component.0].late_outputs;
            edge.from.output != Port::DEAD_LETTERS
                && late.iter().all(|&(output, _)| output != edge.from.output)
        };
        let order = Vec::from_iter(chains.iter().flat_map(|chain| chain.components.clone()));
        let mut all = vec![Timing::default(); plan.components.len()];
        let mut carries = vec![false; plan.edges.len()];
        for &id in &order {
            let (component, mut timing) = (&plan.components[id], Timing::default());
            for edge in plan.inputs(id) {
                let sender = &all[edge.from.component.0];
                if is_main(edge) && !sender.origins.is_empty() {
                    timing.origins.extend(&sender.origins);
                    timing.independent |= sender.independent && is_paired(edge);
                } else if component.time == TimeRole::Needs {
                    let from = plan.components[edge.from.component.0].name();
                    return Err(PlanError::Wiring(format!(
                        "`{}` works in event time, but its input from `{from}` has none: put `.event_time()` after the spout",
                        component.name()
                    )));
                }
            }
            if component.time == TimeRole::Stamps {
                let path = path_from_spout(plan, id, |edge| is_main(edge) && is_paired(edge));
                let Some(path) = path.filter(|_| timing.origins.is_empty()) else {
                    return Err(PlanError::Wiring(format!(
                        "`{}` must see each partition of one spout in order: put it ahead of any grouping, merge, change of parallelism or other `.event_time()`",
                        component.name()
                    )));
                };
                path.into_iter().for_each(|edge| carries[edge] = true);
                (timing.origins, timing.independent) = ([id].into(), true);
            }
            all[id] = timing;
        }
        for &id in order.iter().rev() {
            let uses = matches!(plan.components[id].time, TimeRole::Uses | TimeRole::Needs);
            for (number, edge) in plan.edges.iter().enumerate().filter(|(_, edge)| edge.to == id) {
                let sender = edge.from.component.0;
                let is_timed = is_main(edge) && !all[sender].origins.is_empty();
                carries[number] |= is_timed && (uses || all[id].tells);
                all[id].hears |= carries[number];
                all[sender].tells |= carries[number];
            }
        }
        Ok(Self { components: all, carries })
    }
}

/// The numbers of the edges that lead to a component, if they are a plain line that `keeps_order`.
fn path_from_spout(
    plan: &Plan,
    mut id: usize,
    keeps_order: impl Fn(&Edge) -> bool,
) -> Option<Vec<usize>> {
    let mut path = Vec::new();
    while !plan.components[id].is_spout {
        let mut inputs = plan.edges.iter().enumerate().filter(|(_, edge)| edge.to == id);
        let (number, edge) = inputs.next().filter(|(_, edge)| keeps_order(edge))?;
        inputs.next().is_none().then_some(())?;
        path.push(number);
        id = edge.from.component.0;
    }
    Some(path)
}
