//! Checks a plan, and decides its parallelism and what is fused to what.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::edge::Spread;
use crate::key::KEY_GROUPS;
use crate::plan::{Component, Edge, Plan, Port};
use crate::settings::Settings;
use crate::time::Timings;
use crate::tracking::MAX_PENDING;

/// The most executors of one component, and the most threads. Each needs a key group.
pub const MAX_PARALLELISM: usize = KEY_GROUPS;
/// The longest name of a component, in bytes.
pub const MAX_NAME: usize = 100;
/// The longest checkpoint interval or message timeout.
const LONGEST_PERIOD: Duration = Duration::from_secs(24 * 3600);
/// The most steps fused into one executor. Each is a nested call, so this bounds the stack.
const MAX_FUSED: usize = 64;

/// Why a topology was refused before it started.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// There is no source of tuples.
    #[error("the topology has no spout")]
    NoSpout,
    /// A name is empty, too long, or has an unusual character.
    #[error(
        "{0:?} is not a valid component name: use 1 to {MAX_NAME} bytes of letters, digits, `-`, `_` and `.`, starting with a letter or digit"
    )]
    BadName(String),
    /// Two components have this name.
    #[error("two components are named `{0}`")]
    DuplicateName(String),
    /// These components feed each other in a ring.
    #[error("the topology has a cycle: {}", .0.join(" -> "))]
    Cycle(Vec<String>),
    /// A component has no executor, or too many.
    #[error("`{0}` has parallelism {1}, but it must be from 1 to {MAX_PARALLELISM}")]
    Parallelism(String, usize),
    /// The run has no thread, or too many.
    #[error("cannot run on {0} threads: use 1 to {MAX_PARALLELISM}")]
    Threads(usize),
    /// A period or a bound is out of range.
    #[error("{0}")]
    Setting(String),
    /// The streams were put together in a way that has no meaning.
    #[error("{0}")]
    Wiring(String),
}

/// The parallelism of some bolts, by name, in place of what the plan says.
pub type Scale = BTreeMap<String, usize>;

/// Components that are fused, and so share their executors.
#[derive(Debug, PartialEq)]
pub(crate) struct Chain {
    /// Each comes after the one that feeds it.
    pub components: Vec<usize>,
    pub parallelism: usize,
}

/// The chains of a plan, each after those that feed it.
pub(crate) fn lay_out(
    plan: &Plan,
    settings: &Settings,
    scale: &Scale,
) -> Result<Vec<Chain>, PlanError> {
    let threads = settings.parallelism.unwrap_or(settings.threads);
    check_settings(settings)?;
    check(plan, threads)?;
    check_scale(plan, scale)?;
    let mut chains: Vec<Chain> = Vec::new();
    let mut chain_of = vec![0; plan.components.len()];
    for id in sort(plan)? {
        let component = &plan.components[id];
        let inputs: Vec<_> = plan.inputs(id).collect();
        let senders = inputs.iter().map(|edge| chains[chain_of[edge.from.component.0]].parallelism);
        let all = |spread| inputs.iter().all(|edge| edge.spread == spread);
        let scaled = scale.get(component.name()).copied().filter(|_| !component.helper);
        let parallelism = scaled.or(component.parallelism).unwrap_or(match senders.max() {
            Some(_) if all(Spread::First) => 1,
            Some(most) if all(Spread::Forward) => most,
            _ => threads,
        });
        if let [edge] = inputs[..]
            && edge.spread == Spread::Forward
            && edge.fusable
            && component.fusable
            // It has to keep its input waiting while it retries a tuple.
            && !component.dead_letters
            && !component.blocking
            && !plan.components[edge.from.component.0].blocking
            && let chain = chain_of[edge.from.component.0]
            && chains[chain].parallelism == parallelism
            && chains[chain].components.len() < MAX_FUSED
        {
            chain_of[id] = chain;
            chains[chain].components.push(id);
        } else {
            chain_of[id] = chains.len();
            chains.push(Chain { components: vec![id], parallelism });
        }
    }
    Timings::of(plan, &chains)?;
    Ok(chains)
}

/// How a plan divides into executors.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// Executors are numbered in this order.
    pub chains: Vec<ShapeChain>,
    /// Equal in two processes that have built the same graph.
    pub fingerprint: u64,
}

/// Components that are fused, as a scheduler sees them.
#[derive(Clone, Debug, PartialEq)]
pub struct ShapeChain {
    /// Their names.
    pub components: Vec<String>,
    /// How many executors they share.
    pub parallelism: usize,
    /// The labels that any of them needs.
    pub labels: BTreeSet<String>,
    /// Whether the first is a spout.
    pub is_spout: bool,
    /// Whether all its input is shuffled.
    pub is_shuffled: bool,
}

impl Plan {
    /// Checks the plan, and lays it out.
    pub fn shape(&self, settings: &Settings, scale: &Scale) -> Result<Shape, PlanError> {
        let chains = lay_out(self, settings, scale)?;
        let edges = self.edges.iter().map(|it| (it.from, it.to, it.spread as u8, it.tuple));
        let names = self.components.iter().map(Component::name);
        let graph = (&chains, Vec::from_iter(names), Vec::from_iter(edges), settings.guarantee);
        let named = chains.iter().map(|chain| {
            let components = chain.components.iter().map(|&id| &self.components[id]);
            let own = components.clone().enumerate().filter(|(at, it)| *at == 0 || !it.helper);
            let (head, is_spout) =
                (chain.components[0], self.components[chain.components[0]].is_spout);
            ShapeChain {
                components: own
                    .map(|(_, it)| {
                        format!("{}{}", it.name, if it.helper { "(sender)" } else { "" })
                    })
                    .collect(),
                parallelism: chain.parallelism,
                labels: components.flat_map(|it| it.labels.clone()).collect(),
                is_spout,
                is_shuffled: !is_spout && self.inputs(head).all(|it| it.spread == Spread::Shuffled),
            }
        });
        Ok(Shape { chains: named.collect(), fingerprint: xxh3_64(format!("{graph:?}").as_bytes()) })
    }
}

fn check_scale(plan: &Plan, scale: &Scale) -> Result<(), PlanError> {
    let is_global = |name: &str| {
        let is_its = |edge: &&Edge| {
            plan.components[edge.to].name() == name && !plan.components[edge.to].helper
        };
        plan.edges.iter().filter(is_its).all(|edge| edge.spread == Spread::First)
    };
    scale.iter().try_for_each(|(name, &parallelism)| match plan.find(name) {
        None => Err(PlanError::Setting(format!("the topology has no bolt named {name:?}"))),
        Some(component) if component.is_spout => Err(PlanError::Setting(format!(
            "`{name}` is a spout, whose parallelism only `koel update` can change"
        ))),
        Some(_) if is_global(name) => Err(PlanError::Setting(format!(
            "`{name}` takes all its input in one executor, so more would only divide its state"
        ))),
        Some(_) if (1..=MAX_PARALLELISM).contains(&parallelism) => Ok(()),
        Some(_) => Err(PlanError::Parallelism(name.clone(), parallelism)),
    })
}

fn check_settings(settings: &Settings) -> Result<(), PlanError> {
    let periods = [
        ("checkpoint interval", settings.checkpoint_interval),
        ("message timeout", settings.message_timeout),
    ];
    for (name, period) in periods {
        if !(Duration::from_millis(1)..=LONGEST_PERIOD).contains(&period) {
            let range = "it must be from 1 ms to 24 hours";
            return Err(PlanError::Setting(format!("the {name} is {period:?}, but {range}")));
        }
    }
    match settings.max_pending {
        1..=MAX_PENDING => Ok(()),
        bound => Err(PlanError::Setting(format!(
            "the bound on pending messages is {bound}, but it must be from 1 to {MAX_PENDING}"
        ))),
    }
}

fn check(plan: &Plan, threads: usize) -> Result<(), PlanError> {
    let allowed = 1..=MAX_PARALLELISM;
    if !allowed.contains(&threads) {
        return Err(PlanError::Threads(threads));
    }
    if !plan.components.iter().any(|component| component.is_spout) {
        return Err(PlanError::NoSpout);
    }
    let mut names = HashSet::new();
    for (id, component) in plan.components.iter().enumerate().filter(|(_, it)| !it.helper) {
        let name = component.name();
        let plain = name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
        if !plain || !name.starts_with(char::is_alphanumeric) || name.len() > MAX_NAME {
            return Err(PlanError::BadName(name.to_owned()));
        }
        if !names.insert(name) {
            return Err(PlanError::DuplicateName(name.to_owned()));
        }
        if let Some(parallelism) = component.parallelism.filter(|count| !allowed.contains(count)) {
            return Err(PlanError::Parallelism(name.to_owned(), parallelism));
        }
        if component.dead_letters {
            check_dead_letters(plan, id, component)?;
        }
    }
    Ok(())
}

fn check_dead_letters(plan: &Plan, id: usize, component: &Component) -> Result<(), PlanError> {
    let mut ports = plan.edges.iter().map(|edge| edge.from);
    let mistake = if component.is_spout && !component.rejects {
        "it is a spout: put them on the bolt that fails"
    } else if plan.components.iter().any(|other| other.helper && other.name == component.name) {
        "it sums tuples up on their senders: check them in a bolt in front of it, or for a window use `.late()` or `.uncombined()`"
    } else if !ports.any(|port| port.component.0 == id && port.output == Port::DEAD_LETTERS) {
        "nothing takes them, so they would be lost: add a sink to their stream"
    } else {
        return Ok(());
    };
    Err(PlanError::Wiring(format!("`{}` cannot have dead letters, as {mistake}", component.name)))
}

/// The components, each after those that feed it.
fn sort(plan: &Plan) -> Result<Vec<usize>, PlanError> {
    let ids = 0..plan.components.len();
    let mut unsorted_inputs: Vec<usize> = ids.clone().map(|id| plan.inputs(id).count()).collect();
    let mut sorted: Vec<usize> = ids.filter(|&id| unsorted_inputs[id] == 0).collect();
    let mut done = 0;
    while let Some(&id) = sorted.get(done) {
        done += 1;
        for edge in plan.edges.iter().filter(|edge| edge.from.component.0 == id) {
            unsorted_inputs[edge.to] -= 1;
            if unsorted_inputs[edge.to] == 0 {
                sorted.push(edge.to);
            }
        }
    }
    match unsorted_inputs.iter().position(|&inputs| inputs > 0) {
        None => Ok(sorted),
        Some(stuck) => Err(PlanError::Cycle(cycle_above(plan, stuck, &unsorted_inputs))),
    }
}

/// Walks upstream through unsorted components until one comes round again.
fn cycle_above(plan: &Plan, mut id: usize, unsorted_inputs: &[usize]) -> Vec<String> {
    let mut path = Vec::new();
    while !path.contains(&id) {
        path.push(id);
        let mut senders = plan.inputs(id).map(|edge| edge.from.component.0);
        id = senders
            .find(|&sender| unsorted_inputs[sender] > 0)
            .expect("an unsorted component has an unsorted input");
    }
    let between = path.into_iter().rev().take_while(|&other| other != id);
    let ring = [id].into_iter().chain(between).chain([id]).map(|id| &plan.components[id]);
    ring.filter(|component| !component.helper)
        .map(|component| component.name().to_owned())
        .collect()
}
