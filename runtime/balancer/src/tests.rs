//! The methods against trying every placement, and the limits that they keep to.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// The lowest peak of all placements that fit in memory, if any does.
fn best_peak(problem: &Problem) -> Option<f64> {
    let (workers, executors) = (problem.capacities.len(), problem.executors.len() as u32);
    let placements = (0..workers.pow(executors))
        .map(|number| Vec::from_iter((0..executors).map(|at| number / workers.pow(at) % workers)));
    let fitting = placements.filter(|placement| problem.overflow(placement) == 0.0);
    fitting.map(|placement| problem.peak(&placement).ratio).reduce(f64::min)
}

fn alike(capacities: &[Amounts], demand: Amounts, executors: usize) -> Problem {
    let executors = vec![Executor { demand, ..Executor::default() }; executors];
    Problem { capacities: capacities.into(), executors, ..Problem::default() }
}

fn counts(plan: &Plan) -> Vec<usize> {
    let workers = 0..=*plan.placement.iter().max().unwrap();
    workers.map(|worker| plan.placement.iter().filter(|at| **at == worker).count()).collect()
}

proptest! {
    #![proptest_config(Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_search_finds_the_best_that_fits_in_memory(
        workers in 2..5_usize, executors in 1..8_usize, seed: u64, overload in 1.0..4.0,
    ) {
        let mut problem = synthetic(workers, executors, seed);
        problem.executors.iter_mut().for_each(|executor| executor.demand[CPU] *= overload);
        let plan = problem.plan(Method::Cuckoo, Effort(1.0), seed);
        if let Some(best) = best_peak(&problem) {
            prop_assert_eq!(problem.overflow(&plan.placement), 0.0);
            prop_assert_eq!(problem.overflow(&problem.plan(Method::Paper, Effort(0.02), 0).placement), 0.0);
            prop_assert!(problem.lower_bound() <= best * (1.0 + 1e-9));
            prop_assert!(problem.peak(&plan.placement).ratio <= best * 1.03);
        }
    }

    #[test]
    fn executors_go_only_where_they_are_allowed(
        allowed in prop::collection::vec(prop::option::of(prop::collection::btree_set(0..5_usize, 1..4)), 1..30),
        seed: u64,
    ) {
        let mut problem = synthetic(5, allowed.len(), seed);
        for (executor, allowed) in problem.executors.iter_mut().zip(&allowed) {
            (executor.allowed, executor.home) = (allowed.clone().map(|it| it.into_iter().collect()), Some(0));
        }
        for method in Method::ALL {
            let Plan { placement, .. } = problem.plan(method, Effort(0.02), seed);
            prop_assert_eq!(placement.len(), allowed.len());
            prop_assert!(placement.iter().zip(&allowed).all(|(at, it)| it.as_ref().is_none_or(|it| it.contains(at))));
        }
    }

    #[test]
    fn key_groups_are_cut_as_evenly_as_any_cuts(loads in prop::collection::vec(0..50_u64, 3..12)) {
        let heaviest = |starts: &[usize]| {
            let ends = starts[1..].iter().copied().chain([loads.len()]);
            starts.iter().zip(ends).map(|(&from, to)| loads[from..to].iter().sum::<u64>()).max()
        };
        let all = (1..loads.len()).flat_map(|one| (one + 1..loads.len()).map(move |other| [0, one, other]));
        let starts = even_out(&loads, 3);
        prop_assert!(starts.len() == 3 && starts.is_sorted_by(|one, other| one < other));
        prop_assert_eq!(heaviest(&starts), all.map(|starts| heaviest(&starts)).min().unwrap());
    }
}

#[test]
fn the_paper_weighs_the_resource_that_is_in_demand() {
    let capacities = [[3.0, 1000.0, 100.0, 100.0], [1.0, 1000.0, 300.0, 100.0]];
    for (demand, shares) in [([0.1, 0.0, 0.0, 0.0], [9, 3]), ([0.0, 0.0, 10.0, 0.0], [3, 9])] {
        let problem = alike(&capacities, demand, 12);
        assert_eq!(counts(&problem.plan(Method::Paper, Effort(1.0), 1)), shares);
        assert_eq!(counts(&problem.plan(Method::RoundRobin, Effort(1.0), 1)), [6, 6]);
    }
}

#[test]
fn the_paper_fits_a_large_executor_that_comes_last() {
    let mut problem = alike(&[[1.0, 100.0, 1.0, 1.0]; 2], [0.1, 30.0, 0.0, 0.0], 4);
    problem.executors[3].demand[MEMORY] = 100.0;
    assert_eq!(problem.overflow(&problem.plan(Method::Paper, Effort(0.02), 0).placement), 0.0);
}

#[test]
fn what_moves_is_the_least_that_gains_and_has_the_least_state() {
    let mut problem = alike(&[[1.0; 4]; 2], [0.1, 0.0, 0.0, 0.0], 8);
    for (at, executor) in problem.executors.iter_mut().enumerate() {
        (executor.home, executor.state) =
            (Some(usize::from(at >= 5)), if at == 2 { 1.0 } else { 500.0 });
    }
    assert_eq!(problem.plan(Method::Cuckoo, Effort(1.0), 1).placement, [0, 0, 1, 0, 0, 1, 1, 1]);
    problem.executors[2].state = 50_000.0;
    problem.executors.iter_mut().for_each(|executor| executor.state *= 100.0);
    assert_eq!(problem.plan(Method::Cuckoo, Effort(1.0), 1).placement, [0, 0, 0, 0, 0, 1, 1, 1]);
}

#[test]
fn a_bad_scenario_names_its_field() {
    let good = r#"{"link_cpu": 0.5,
        "workers": [{"name": "w", "capacity": {"cpu": 1, "memory": 2, "disk": 3, "network": 4}}],
        "executors": [{"name": "a", "worker": "w", "demand": {"cpu": 5, "memory": 6, "disk": 7, "network": 8}}],
        "traffic": [{"from": "a", "to": "a", "rate": 9}]}"#;
    let json = Scenario::from_json(&format!("\u{feff}{good}")).unwrap().to_json();
    assert_eq!(Scenario::from_json(&json).unwrap().to_json(), json);
    let worker = r#"{"name": "w", "capacity": {"cpu": 1, "memory": 2, "disk": 3, "network": 4}}"#;
    for (right, wrong, message) in [
        (worker, "", "workers: there must be at least one"),
        (worker, &format!("{worker},{worker}"), r#"workers[1].name: "w" is there twice"#),
        (": 3", ": 0", "workers[0].capacity.disk: 0 is not from"),
        (": 6", ": -6", "executors[0].demand.memory: -6 is negative"),
        (r#""disk": 7,"#, "", "executors[0].demand: missing field `disk`"),
        (": 9", r#": "9""#, "traffic[0].rate: invalid type"),
        (r#""to": "a""#, r#""to": "b""#, r#"traffic[0].to: there is no executor named "b""#),
        (r#""worker": "w""#, r#""worker": "x""#, "executors[0].worker: there is no worker"),
        (r#""link_cpu": 0.5,"#, "", "the scenario: missing field `link_cpu`"),
    ] {
        let error = Scenario::from_json(&good.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}
