//! Where each executor is and what it owns, and which executors a change of that replaces.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::key::{KEY_GROUPS, groups_of};
use crate::layout::{Chain, PlanError, Scale, lay_out};
use crate::plan::Plan;
use crate::settings::Settings;
use crate::time::Timings;

/// What a cluster has decided about a plan's executors.
#[derive(Clone, Debug, Default)]
pub struct Arrangement {
    /// The bolts that are rescaled.
    pub scale: Scale,
    /// For a bolt whose key groups are not divided evenly, the first of each executor.
    pub cuts: BTreeMap<String, Vec<usize>>,
    /// The runner of each executor, in the order of [`Shape::chains`](crate::Shape::chains).
    pub homes: Vec<usize>,
}

/// Names an executor in any arrangement: the number of its first component, and its index.
pub(crate) type ExecutorId = (usize, usize);

/// One executor's place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spot {
    /// The fused components, each after the one that feeds it.
    pub components: Arc<[usize]>,
    pub index: usize,
    pub parallelism: usize,
    pub groups: Range<usize>,
    pub runner: usize,
}

impl Spot {
    pub fn head(&self) -> usize {
        self.components[0]
    }

    pub fn id(&self) -> ExecutorId {
        (self.head(), self.index)
    }
}

/// All executors of a topology, by number.
pub(crate) struct Spots {
    pub chains: Vec<Chain>,
    pub all: Vec<Spot>,
    /// The numbers of each component's executors.
    pub spans: Vec<Range<usize>>,
    pub timings: Arc<Timings>,
}

impl Spots {
    /// With no homes, all executors are in one runner.
    pub fn of(plan: &Plan, settings: &Settings, arranged: &Arrangement) -> Result<Self, PlanError> {
        let chains = lay_out(plan, settings, &arranged.scale)?;
        let (mut all, mut spans) = (Vec::new(), vec![0..0; plan.components.len()]);
        for &Chain { ref components, parallelism } in &chains {
            let (first, head) = (all.len(), &plan.components[components[0]]);
            components.iter().for_each(|&id| spans[id] = first..first + parallelism);
            let cuts = arranged.cuts.get(head.name());
            let cuts = cuts.filter(|cuts| !head.helper && cuts.len() == parallelism);
            let components: Arc<[_]> = components[..].into();
            all.extend((0..parallelism).map(|index| {
                let groups = cuts.map_or(groups_of(index, parallelism), |cuts| {
                    cuts[index]..cuts.get(index + 1).copied().unwrap_or(KEY_GROUPS)
                });
                let runner = arranged.homes.get(first + index).copied().unwrap_or(0);
                Spot { components: components.clone(), index, parallelism, groups, runner }
            }));
        }
        let timings = Timings::of(plan, &chains)?.into();
        Ok(Self { chains, all, spans, timings })
    }

    pub fn of_component(&self, component: usize) -> &[Spot] {
        &self.all[self.spans[component].clone()]
    }
}

/// The step from one arrangement to the next. An executor whose spot is the same stays as it is.
/// Each other one leaves, and gives its state to the heirs that arrive.
pub(crate) struct Change {
    pub before: Spots,
    staying: HashSet<ExecutorId>,
}

impl Change {
    pub fn new(plan: &Plan, before: Spots, after: &Spots) -> Self {
        let is_kept = |spot: &&Spot| match plan.components[spot.head()].is_spout {
            // They may divide their input anew, which only all of them together can.
            true => before.of_component(spot.head()) == after.of_component(spot.head()),
            false => before.of_component(spot.head()).get(spot.index) == Some(spot),
        };
        let staying = after.all.iter().filter(is_kept).map(Spot::id).collect();
        Self { before, staying }
    }

    /// It may be a spot of either arrangement.
    pub fn stays(&self, spot: &Spot) -> bool {
        self.staying.contains(&spot.id())
    }

    pub fn leaving(&self) -> impl Iterator<Item = &Spot> {
        self.before.all.iter().filter(|spot| !self.stays(spot))
    }

    /// Whether `heir` gets any of the state that `component` has in `leaver`, and if so whether
    /// that includes its executor state.
    pub fn bequeaths(
        &self,
        plan: &Plan,
        component: usize,
        leaver: &Spot,
        heir: &Spot,
    ) -> Option<bool> {
        let component = &plan.components[component];
        let items = component.is_spout
            || leaver.parallelism != heir.parallelism
            || leaver.index == heir.index;
        let keys = leaver.groups.start < heir.groups.end && heir.groups.start < leaver.groups.end;
        let both_change = !self.stays(leaver) && !self.stays(heir);
        (both_change && (items || keys)).then_some(items)
    }
}
