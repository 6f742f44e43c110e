//! Cuckoo search with an adaptive step, over any space.

use rand::RngExt;
use rand_distr::StandardNormal;

use crate::Random;

/// The exponent of the flights, and the deviation that Mantegna's method has for it.
const BETA: f64 = 1.5;
const SIGMA: f64 = 0.696_574_502_557_696_7;
/// The step factor at first, and the least that it adapts to, so that no nest stops for good.
const FIRST_STEP: f64 = 0.1;
const LEAST_STEP: f64 = 0.01;
/// The chance that a nest is abandoned in a round.
pub const ABANDON: f64 = 0.25;

/// What is searched.
pub trait Space {
    type Nest: Clone;

    /// Less is better.
    fn fitness(&self, nest: &Self::Nest) -> f64;

    /// A nest that is a Lévy flight away, with this step factor.
    fn fly(&self, from: &Self::Nest, step: f64, random: &mut Random) -> Self::Nest;

    /// A nest to take the place of one that is abandoned. `best` is the best so far.
    fn rebuild(&self, abandoned: &Self::Nest, best: &Self::Nest, random: &mut Random)
    -> Self::Nest;

    /// The mean distance between the eggs of two nests, from 0 to 1.
    fn distance(&self, one: &Self::Nest, other: &Self::Nest) -> f64;
}

/// A step of a Lévy flight: mostly about 1, and now and then far more.
pub fn levy(random: &mut Random) -> f64 {
    let [over, under]: [f64; 2] = [(); 2].map(|()| random.sample(StandardNormal));
    SIGMA * over / under.abs().max(1e-9).powf(1.0 / BETA)
}

pub struct Limits {
    pub rounds: usize,
    /// The fitness at which to stop early.
    pub good_enough: f64,
    pub abandon: f64,
}

/// The best nest that comes of `starts`, and among equals the first.
pub fn search<S: Space>(
    space: &S,
    starts: &[S::Nest],
    limits: Limits,
    random: &mut Random,
) -> S::Nest {
    let mut nests = Vec::from_iter(starts.iter().map(|nest| (space.fitness(nest), nest.clone())));
    let best = |nests: &[(f64, S::Nest)]| {
        (0..nests.len()).min_by(|&one, &other| nests[one].0.total_cmp(&nests[other].0)).unwrap_or(0)
    };
    let keep_if_better = |kept: &mut (f64, S::Nest), egg: S::Nest| {
        let fitness = space.fitness(&egg);
        if fitness < kept.0 {
            *kept = (fitness, egg);
        }
    };
    for round in 0..limits.rounds {
        for (at, start) in starts.iter().enumerate() {
            let leader = best(&nests);
            if nests[leader].0 <= limits.good_enough {
                return nests.swap_remove(leader).1;
            }
            let step = if round == 0 { FIRST_STEP } else { space.distance(&nests[at].1, start) };
            let egg = space.fly(&nests[at].1, step.max(LEAST_STEP), random);
            keep_if_better(&mut nests[at], egg);
            if random.random_bool(limits.abandon) {
                let egg = space.rebuild(&nests[at].1, &nests[leader].1, random);
                keep_if_better(&mut nests[at], egg);
            }
        }
    }
    nests.swap_remove(best(&nests)).1
}
