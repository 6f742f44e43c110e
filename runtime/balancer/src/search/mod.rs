//! The second stage: cuckoo search over placements, with a local search that polishes each egg.

mod nest;

use rand::RngExt;
use rand_distr::Exp1;

use self::nest::{Model, Nest, Step};
use crate::cuckoo::{self, ABANDON, Limits, Space, levy};
use crate::problem::Problem;
use crate::{Effort, Random};

/// At an effort of 1, how many steps are tried in all, for executors with few neighbours.
const STEPS: f64 = 7e6;
/// More than this many for each executor and worker find nothing better.
const STEPS_PER_CHOICE: f64 = 6000.0;
const MOST_NESTS: usize = 4;
const MOST_ROUNDS: usize = 12;
/// A polish with fewer steps for each executor is of little use, so a large problem has fewer eggs.
const LEAST_STEPS: usize = 600;
/// The part of the steps that goes into the nests that the search starts from.
const FOUNDING: f64 = 0.5;
/// What a polish starts by putting up with, as a part of one worker's load. It cools to nothing.
const HOT: f64 = 0.12;
const WARM: f64 = 0.04;

/// The parts of the second stage.
#[derive(Clone, Copy, Debug)]
pub struct Ingredients {
    /// Whether nests take Lévy flights after their first polish.
    pub flights: bool,
    /// Whether poor nests are abandoned.
    pub abandoning: bool,
    /// Whether eggs are polished at all.
    pub polishing: bool,
    /// Whether a polish takes steps for the worse at first.
    pub annealing: bool,
}

impl Ingredients {
    /// What the balancer uses.
    pub const ALL: Self =
        Self { flights: true, abandoning: true, polishing: true, annealing: true };
}

struct Placements<'a> {
    model: Model<'a>,
    with: Ingredients,
    /// For each egg.
    steps: usize,
}

/// A placement that is no worse than `seed`, or than leaving the executors where they are.
pub fn improve(
    problem: &Problem,
    seed: Vec<usize>,
    with: Ingredients,
    Effort(effort): Effort,
    random: &mut Random,
) -> Vec<usize> {
    let model = Model::new(problem);
    let (movable, workers) = (model.movable.len(), problem.capacities.len());
    if movable == 0 || workers == 1 {
        return seed;
    }
    let neighbours = 2.0 * problem.flows.len() as f64 / problem.executors.len() as f64;
    let steps =
        (STEPS / (1.0 + neighbours / 16.0)).min(STEPS_PER_CHOICE * (movable * workers) as f64);
    let steps = (effort * steps) as usize;
    let eggs = steps / (LEAST_STEPS * movable);
    let nests = (eggs / 8).clamp(1, MOST_NESTS);
    let rounds = if with.flights { (eggs / 2 / nests).clamp(1, MOST_ROUNDS) } else { 0 };
    let later_eggs = (nests * rounds) as f64 * (1.0 + ABANDON);
    let founding = if with.flights { FOUNDING } else { 1.0 };
    let for_each_egg = (steps as f64 * (1.0 - founding) / later_eggs.max(1.0)) as usize;
    let space = Placements { model, with, steps: for_each_egg };

    // The first nest is the cluster as it is, which costs no move.
    let present = space.model.nest(problem.homes_or(&seed));
    let is_running = problem.executors.iter().any(|executor| executor.home.is_some());
    let seed = space.model.nest(seed);
    let starts = Vec::from_iter((0..nests).map(|at| {
        let (from, heat) = if is_running && at % 2 == 0 { (&present, WARM) } else { (&seed, HOT) };
        space.polish(from.clone(), (steps as f64 * founding) as usize / nests, heat, random)
    }));
    let abandon = if with.abandoning { ABANDON } else { 0.0 };
    let limits = Limits { rounds, good_enough: problem.lower_bound() * 1.001, abandon };
    let found = cuckoo::search(&space, &starts, limits, random);
    let best = [present, seed, found]
        .into_iter()
        .min_by(|a, b| space.fitness(a).total_cmp(&space.fitness(b)));
    best.expect("there are three").placement
}

impl Placements<'_> {
    /// Takes random steps: each that is for the better, and at first some that are not.
    fn polish(&self, mut nest: Nest, steps: usize, heat: f64, random: &mut Random) -> Nest {
        let heat = if self.with.annealing { heat * self.model.grain } else { 0.0 };
        for done in (0..steps).take_while(|_| self.with.polishing) {
            let Some(step) = self.model.propose(&nest, random) else { continue };
            let left = 1.0 - done as f64 / steps as f64;
            let tolerance = heat * left * left * random.sample::<f64, _>(Exp1);
            self.model.take_if(&mut nest, step, tolerance);
        }
        self.model.nest(nest.placement)
    }

    fn shake(&self, from: &Nest, steps: f64, random: &mut Random) -> Nest {
        let mut nest = from.clone();
        for _ in 0..(steps.ceil() as usize).clamp(1, self.model.movable.len()) {
            let step: Option<Step> = self.model.propose(&nest, random);
            step.into_iter().for_each(|step| self.model.take_if(&mut nest, step, f64::INFINITY));
        }
        nest
    }
}

impl Space for Placements<'_> {
    type Nest = Nest;

    fn fitness(&self, nest: &Nest) -> f64 {
        self.model.fitness(nest)
    }

    fn fly(&self, from: &Nest, step: f64, random: &mut Random) -> Nest {
        let moved = step * levy(random).abs() * (self.model.movable.len() as f64).sqrt();
        self.polish(self.shake(from, moved, random), self.steps, WARM, random)
    }

    fn rebuild(&self, _: &Nest, best: &Nest, random: &mut Random) -> Nest {
        let moved = random.random::<f64>() * (self.model.movable.len() as f64).sqrt();
        self.polish(self.shake(best, moved, random), self.steps, WARM / 2.0, random)
    }

    fn distance(&self, one: &Nest, other: &Nest) -> f64 {
        let apart = one.placement.iter().zip(&other.placement).filter(|(one, other)| one != other);
        apart.count() as f64 / one.placement.len() as f64
    }
}
