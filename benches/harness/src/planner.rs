//! What each ingredient of the planner adds, and how long it takes, on synthetic problems.

use std::time::Instant;

use koel_balancer::{Effort, Ingredients, Method, Problem, synthetic};

use crate::{Outcome, row::Size};

/// Workers and executors.
const SIZES: [(usize, usize); 4] = [(6, 35), (16, 100), (50, 500), (200, 5000)];

/// Prints a Markdown table.
pub fn print(size: Size) -> Outcome<()> {
    let (all, seeds, effort) = (Ingredients::ALL, size.pick(3, 1), size.pick(1.0, 0.02));
    let methods = [
        ("round-robin", Method::RoundRobin, all),
        ("stage 1 alone", Method::Paper, all),
        (
            "stage 2: flights and abandoning, no polish",
            Method::Cuckoo,
            Ingredients { polishing: false, ..all },
        ),
        (
            "stage 2: a greedy polish alone",
            Method::Cuckoo,
            Ingredients { flights: false, annealing: false, ..all },
        ),
        ("stage 2: all but annealing", Method::Cuckoo, Ingredients { annealing: false, ..all }),
        (
            "stage 2: an annealed polish alone",
            Method::Cuckoo,
            Ingredients { flights: false, ..all },
        ),
        ("stage 2: all but abandoning", Method::Cuckoo, Ingredients { abandoning: false, ..all }),
        ("`cuckoo`", Method::Cuckoo, all),
    ];
    let peak = |problem: &Problem, method, with, effort| {
        problem.peak(&problem.plan_with(method, with, Effort(effort), 0).placement).ratio
    };
    let problems = SIZES.map(|(workers, executors)| {
        let problems = (1..=seeds).map(|seed| synthetic(workers, executors, seed));
        Vec::from_iter(problems.map(|it| (peak(&it, Method::Cuckoo, all, 8.0 * effort), it)))
    });
    println!("### planner\n");
    println!(
        "The peak over that of a search eight times as long, as the mean of {seeds} problems, for so many workers and executors.\n"
    );
    println!(
        "| method | {} |",
        SIZES.map(|(workers, executors)| format!("{workers}, {executors}")).join(" | ")
    );
    println!("| --- |{}", " --- |".repeat(SIZES.len()));
    let mut slowest = [0.0_f64; SIZES.len()];
    for (name, method, with) in methods {
        let cells = problems.iter().zip(&mut slowest).map(|(problems, slowest)| {
            *slowest = 0.0;
            let ratios = problems.iter().map(|(best, problem)| {
                let (begun, found) = (Instant::now(), peak(problem, method, with, effort));
                *slowest = slowest.max(begun.elapsed().as_secs_f64());
                found / best
            });
            format!("{:.3}", ratios.sum::<f64>() / seeds as f64)
        });
        println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
    }
    println!(
        "| its most seconds | {} |",
        slowest.map(|seconds| format!("{seconds:.2}")).join(" | ")
    );
    Ok(())
}
