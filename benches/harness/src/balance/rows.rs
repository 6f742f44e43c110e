//! The balancer's rows.

use koel_workloads::{Pace, Work};

use super::Experiment;
use crate::{
    engine::Engine::{Koel, Paper, RoundRobin},
    row::{Row, Size, Venue},
    statistics::Measure::{Adaptation, Latency, Moves, Rate, Stall},
    target::Target,
};

/// They differ from what `wordcount` gives only where they say.
pub fn rows(wordcount: impl Fn() -> Row, size: Size) -> Vec<Row> {
    let row = |name: &str, experiment, about: &str, targets: Vec<Target>| Row {
        name: format!("balance-{name}"),
        about: about.into(),
        venue: Venue::Balance(experiment),
        engines: &[Koel, Paper, RoundRobin],
        measures: &[Rate, Moves],
        targets,
        ..wordcount()
    };
    // A rate of 1 is found by a run of round-robin with no limit.
    let paced = |rate, seconds, warm_up_seconds| {
        let [seconds, warm_up_seconds] = [seconds, warm_up_seconds].map(|it| size.pick(it, it / 4));
        Work::Latency(Pace { rate, seconds, warm_up_seconds })
    };
    let timed = |row: Row| Row { work: paced(1, 10, 12), measures: &[Latency, Moves], ..row };
    vec![
        row(
            "throughput",
            Experiment::Throughput,
            "`wordcount` on forty times the dictionary, on workers of 0.55, 0.4, 0.3 and 0.2 cores.",
            vec![Target::new(Rate, 1.5, &[RoundRobin])],
        ),
        Row {
            engines: &[Koel, RoundRobin],
            ..row(
                "equal",
                Experiment::Equal,
                "The same on four workers of 0.36 cores.",
                vec![Target::new(Rate, 0.97, &[RoundRobin])],
            )
        },
        timed(row(
            "latency",
            Experiment::Words,
            "`workloads words` on the unequal workers, at 70% of the most that round-robin takes. \
             The latency is over 10 s, after 12 s to settle.",
            vec![Target::new(Latency, 2.0, &[RoundRobin])],
        )),
        timed(row(
            "workloads",
            Experiment::Mixed,
            "The same for the paper's four workloads together.",
            vec![Target::new(Latency, 4.0, &[RoundRobin])],
        )),
        Row {
            work: paced(1, 55, 0),
            measures: &[Latency, Moves, Adaptation],
            ..row(
                "adaptation",
                Experiment::Adaptation,
                "`workloads words` on three workers of 0.3 cores, at 60% of the most that they take. \
                 After 15 s an endless loop starts in one's cgroup, and after 35 s a worker of 0.55 cores joins.",
                vec![Target::limit(Adaptation, 15.0)],
            )
        },
        Row {
            work: paced(1, 300, 40),
            engines: &[Koel],
            measures: &[Moves],
            ..row(
                "steady",
                Experiment::Steady,
                "`workloads words` with 40% of its words one key, on the unequal workers, at 70% of \
                 the most that round-robin takes. Moves are counted for five minutes, after 40 s to settle.",
                vec![Target::limit(Moves, 0.0)],
            )
        },
        Row {
            work: paced(size.pick(50_000, 10_000), 8, 6),
            engines: &[Koel],
            measures: &[Stall],
            ..row(
                "stall",
                Experiment::Stall,
                "`workloads words` at 500,000 words a second on two workers with no quota. An executor \
                 with 800,000 keys, 10 MB in a checkpoint, moves five times. The stall is the greatest \
                 latency of any word meanwhile.",
                vec![Target::limit(Stall, 100.0)],
            )
        },
    ]
}
