//! A placement with its load, kept current as executors are moved and swapped.
//!
//! Steps are judged by the 32-norm of all ratios of use to capacity. Unlike the peak, that also
//! falls when the second fullest worker is relieved.

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::Random;
use crate::problem::{Amounts, MEMORY, Problem, each};

const POWER: f64 = 32.0;
/// Moving all executors must lower the peak by this part, and each GB of state by this much more.
const PRICE_OF_ALL: f64 = 0.05;
const PRICE_OF_STATE: f64 = 0.05;

pub struct Model<'a> {
    problem: &'a Problem,
    pub movable: Vec<usize>,
    /// About what part of the norm one step changes.
    pub grain: f64,
    /// Each executor's neighbours with the traffic either way, and the sum of that.
    neighbours: Vec<(Vec<(usize, f64)>, f64)>,
    prices: Vec<f64>,
    /// What turns each worker's use into a ratio, scaled so that powers stay in range.
    scales: Vec<Amounts>,
}

#[derive(Clone)]
pub struct Nest {
    pub placement: Vec<usize>,
    usage: Vec<Amounts>,
    /// Each worker's term of the norm's power, and their sum with the most it has been since it was exact.
    terms: Vec<f64>,
    sum: f64,
    highest_sum: f64,
    /// The movable executors of each worker, and where each is in its list.
    members: Vec<Vec<usize>>,
    positions: Vec<usize>,
}

/// An executor goes to a worker. Another may come from there in exchange, or go along.
#[derive(Clone, Copy)]
pub struct Step {
    executor: usize,
    to: usize,
    other: Option<usize>,
}

impl<'a> Model<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let Problem { executors, flows, capacities, .. } = problem;
        let mut neighbours = vec![(Vec::new(), 0.0); executors.len()];
        for flow in flows.iter().filter(|flow| flow.from != flow.to) {
            for (own, other) in [(flow.from, flow.to), (flow.to, flow.from)] {
                neighbours[own].0.push((other, flow.rate));
                neighbours[own].1 += flow.rate;
            }
        }
        let movable =
            Vec::from_iter((0..executors.len()).filter(|&at| executors[at].fixed().is_none()));
        let price =
            |state: f64| PRICE_OF_ALL / executors.len() as f64 + PRICE_OF_STATE * state / 1000.0;
        let unit = problem
            .lower_bound()
            .max(problem.peak(&problem.round_robin()).ratio / 100.0)
            .max(1e-12);
        let workers = capacities.len() as f64;
        Self {
            grain: (4.0 * workers / executors.len() as f64).min(1.0) / workers,
            prices: executors.iter().map(|executor| price(executor.state)).collect(),
            scales: capacities.iter().map(|has| has.map(|amount| 1.0 / amount / unit)).collect(),
            problem,
            movable,
            neighbours,
        }
    }

    pub fn nest(&self, placement: Vec<usize>) -> Nest {
        let usage = self.problem.usage(&placement);
        let terms = Vec::from_iter(usage.iter().enumerate().map(|(at, used)| self.term(at, used)));
        let (mut members, mut positions) =
            (vec![Vec::new(); usage.len()], vec![0; placement.len()]);
        for &executor in &self.movable {
            positions[executor] = members[placement[executor]].len();
            members[placement[executor]].push(executor);
        }
        let sum = terms.iter().sum();
        Nest { placement, usage, terms, sum, highest_sum: sum, members, positions }
    }

    fn term(&self, worker: usize, used: &Amounts) -> f64 {
        let mut powers = each(|it| (used[it] * self.scales[worker][it]).min(1e9));
        (0..POWER.log2() as u32).for_each(|_| powers = powers.map(|power| power * power));
        powers.iter().sum()
    }

    fn price(&self, executor: usize, worker: usize) -> f64 {
        let is_away = self.problem.executors[executor].home.is_some_and(|home| home != worker);
        if is_away { self.prices[executor] } else { 0.0 }
    }

    /// The peak with the price of the moves. Nothing makes up for running out of memory.
    pub fn fitness(&self, nest: &Nest) -> f64 {
        let price: f64 =
            nest.placement.iter().enumerate().map(|(at, &to)| self.price(at, to)).sum();
        let overflow = self.problem.overflow_of(&nest.usage);
        let peak = self.problem.peak_of(&nest.usage).ratio * (1.0 + price);
        if overflow > 0.0 { peak + 1e9 * (1.0 + overflow) } else { peak }
    }

    /// A random step, more often from a full worker and towards an empty one or a neighbour.
    pub fn propose(&self, nest: &Nest, random: &mut Random) -> Option<Step> {
        let dice: [u8; 4] = random.random();
        let mut any_worker = |fuller: bool| {
            let [one, other] =
                [(); 2].map(|()| random.random_range(0..nest.terms.len() as u32) as usize);
            if (nest.terms[one] > nest.terms[other]) == fuller { one } else { other }
        };
        let (full, empty) = (any_worker(true), any_worker(dice[0] < 64));
        let executor =
            *if dice[1] < 128 { &nest.members[full] } else { &self.movable }.choose(random)?;
        let (from, neighbour) =
            (nest.placement[executor], self.neighbours[executor].0.choose(random));
        let executors = &self.problem.executors;
        let to = match (dice[2], neighbour, executors[executor].home, &executors[executor].allowed)
        {
            (..48, Some(&(neighbour, _)), ..) if nest.placement[neighbour] != from => {
                nest.placement[neighbour]
            }
            (48..64, _, Some(home), _) if home != from => home,
            (.., Some(allowed)) => *allowed.choose(random)?,
            _ => empty,
        };
        let other = match dice[3] {
            ..140 => {
                nest.members[to].choose(random).copied().filter(|&it| executors[it].may_be_on(from))
            }
            140..170 => neighbour
                .map(|it| it.0)
                .filter(|&it| nest.placement[it] == from && executors[it].may_be_on(to)),
            _ => None,
        };
        (to != from && executors[executor].may_be_on(to)).then_some(Step { executor, to, other })
    }

    /// Moves an executor between two workers, in `placement` and in what they use.
    fn shift(&self, executor: usize, to: usize, placement: &mut [usize], used: [&mut Amounts; 2]) {
        let (from, (neighbours, all)) = (placement[executor], &self.neighbours[executor]);
        let (mut left_behind, mut joined) = (0.0, 0.0);
        for &(neighbour, rate) in neighbours {
            left_behind += if placement[neighbour] == from { rate } else { 0.0 };
            joined += if placement[neighbour] == to { rate } else { 0.0 };
        }
        let demand = &self.problem.executors[executor].demand;
        let [freed, taken] = [left_behind, joined].map(|near| self.problem.links(all - 2.0 * near));
        let [source, target] = used;
        *source = each(|it| source[it] - demand[it] - freed[it]);
        *target = each(|it| target[it] + demand[it] + taken[it]);
        placement[executor] = to;
    }

    /// Takes the step unless it raises the norm, with the price of moves, by more than the part `tolerance`.
    pub fn take_if(&self, nest: &mut Nest, Step { executor, to, other }: Step, tolerance: f64) {
        let from = nest.placement[executor];
        let [mut source, mut target] = [nest.usage[from], nest.usage[to]];
        let other = other.map(|other| (other, nest.placement[other]));
        let mut price = self.price(executor, to) - self.price(executor, from);
        self.shift(executor, to, &mut nest.placement, [&mut source, &mut target]);
        if let Some((other, was)) = other {
            let (goes, used) = match was == to {
                true => (from, [&mut target, &mut source]),
                false => (to, [&mut source, &mut target]),
            };
            price += self.price(other, goes) - self.price(other, was);
            self.shift(other, goes, &mut nest.placement, used);
        }
        let terms = [self.term(from, &source), self.term(to, &target)];
        let change = terms[0] + terms[1] - nest.terms[from] - nest.terms[to];
        let past = |worker: usize, used: &Amounts| {
            (used[MEMORY] - self.problem.capacities[worker][MEMORY]).max(0.0)
        };
        let overflow = past(from, &source) + past(to, &target);
        let overflow = overflow - past(from, &nest.usage[from]) - past(to, &nest.usage[to]);
        let is_good = change <= nest.sum * (POWER * (tolerance - price)).max(-0.99);
        let moved = [(executor, from)].into_iter().chain(other);
        if overflow > 1e-9 || (overflow > -1e-9 && !is_good) {
            return moved.for_each(|(executor, was)| nest.placement[executor] = was);
        }
        for (executor, was) in moved {
            let (position, now) = (nest.positions[executor], nest.placement[executor]);
            nest.members[was].swap_remove(position);
            nest.members[was]
                .get(position)
                .into_iter()
                .for_each(|&last| nest.positions[last] = position);
            nest.positions[executor] = nest.members[now].len();
            nest.members[now].push(executor);
        }
        [nest.usage[from], nest.usage[to]] = [source, target];
        [nest.terms[from], nest.terms[to]] = terms;
        nest.sum += change;
        nest.highest_sum = nest.highest_sum.max(nest.sum);
        // Otherwise the rounding errors of a large sum would swamp a small one.
        if nest.sum < nest.highest_sum * 1e-6 {
            nest.sum = nest.terms.iter().sum();
            nest.highest_sum = nest.sum;
        }
    }
}
