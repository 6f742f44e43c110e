//! Bolts whose keys are unevenly loaded: which can be evened out, and which have a hot key.

use std::ops::Range;

use koel_balancer::{CPU, even_out};

use super::Topology;
use super::rates::Measured;
use super::seating::Layout;
use super::workers::Workers;

/// With fewer sampled tuples, chance would pass for skew.
const LEAST_SAMPLE: u64 = 1000;
/// New cuts must take this part off the busiest executor, and that must use this part of a core.
const LEAST_RELIEF: f64 = 0.25;
const BUSY: f64 = 0.3;
/// A key group is hot if it has this part of all tuples, and more than an executor's fair part.
const HOT: f64 = 0.2;

/// One bolt's sampled tuples.
struct Heat<'a> {
    bolt: &'a str,
    executors: Range<usize>,
    groups: Vec<u64>,
    total: f64,
}

fn heats<'a>(topology: &'a Topology, measured: &'a Measured) -> impl Iterator<Item = Heat<'a>> {
    let (chains, mut first) = (topology.seating.layout.shape.iter().flat_map(|it| &it.chains), 0);
    chains.filter_map(move |chain| {
        let executors = first..first + chain.parallelism as usize;
        first = executors.end;
        let own = &measured.executors[executors.clone()];
        let groups = Vec::from_iter(own.iter().flat_map(|it| &it.heat).map(|(_, tuples)| *tuples));
        let total: u64 = groups.iter().sum();
        let is_known =
            own.len() > 1 && total >= LEAST_SAMPLE && own.iter().all(|it| !it.heat.is_empty());
        is_known.then(|| Heat {
            bolt: &chain.components[0],
            executors,
            groups,
            total: total as f64,
        })
    })
}

/// A layout with other cuts for one bolt, and the reason, if that is worth a move.
pub(super) fn remedy(topology: &Topology, workers: &Workers) -> Option<(Layout, String)> {
    let (measured, layout) =
        (topology.measured().filter(|it| it.is_full())?, &topology.seating.layout);
    heats(topology, measured).find_map(|Heat { bolt, executors, groups, total }| {
        let load = |at: &usize| measured.executors[*at].heat.iter().map(|(_, tuples)| tuples).sum::<u64>();
        let busiest = executors.clone().max_by_key(load)?;
        let cores = workers.all.get(layout.homes[busiest].as_ref()?)?.available[CPU].min(1.0);
        let starts = even_out(&groups, executors.len());
        let ends = starts[1..].iter().copied().chain([groups.len()]);
        let after = starts.iter().zip(ends).map(|(&from, to)| groups[from..to].iter().sum::<u64>()).max()?;
        let [before, after] = [load(&busiest), after].map(|tuples| tuples as f64 / total);
        let is_worth_it = after <= before * (1.0 - LEAST_RELIEF)
            && measured.executors[busiest].demand[CPU] >= BUSY * cores
            && !measured.executors[executors].iter().any(|it| it.pinned);
        is_worth_it.then(|| {
            let mut layout = layout.clone();
            layout.cuts.insert(bolt.into(), starts.into_iter().map(|group| group as u8).collect());
            let [before, after] = [before, after].map(|part| part * 100.0);
            (layout, format!("one executor of `{bolt}` had {before:.0}% of its tuples, and need have only {after:.0}%"))
        })
    })
}

pub(super) fn hot_keys(topology: &Topology) -> impl Iterator<Item = String> {
    let heats = topology.measured().into_iter().flat_map(|measured| heats(topology, measured));
    heats.filter_map(|Heat { bolt, executors, groups, total }| {
        let part = *groups.iter().max()? as f64 / total;
        (part >= HOT.max(1.0 / executors.len() as f64)).then(|| {
            format!(
                "`{bolt}` has a hot key, with about {:.0}% of its tuples, which no move can spread",
                part * 100.0
            )
        })
    })
}
