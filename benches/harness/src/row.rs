//! The rows of the benchmark: what each runs, on which engines, against which targets.

use std::path::Path;

use koel_workloads::{Orders, Pace, Spread, Task, Work};

use crate::{
    Outcome,
    balance::{self, Experiment},
    engine::Engine::{self, Baseline, Flink, Koel, Loop, Renoir, Storm, Timely},
    mesh::{self, Route},
    nexmark,
    statistics::Measure::{self, Checkpoints, P50, P99, P999, PeakMemory, Rate, Recovery},
    target::Target,
    text::Text,
};

const PEERS: &[Engine] = &[Timely, Renoir, Flink, Storm];
const KOEL_AND_PEERS: &[Engine] = &[Koel, Timely, Renoir, Flink, Storm];

/// The heap that Flink's default configuration gives a job manager (1024 MiB) and a task
/// manager (512 MiB) together. A local cluster holds both in one JVM.
pub const ORDINARY_HEAP_MIB: u32 = 1536;

/// One comparison, which becomes one table, or one line of Nexmark's.
pub struct Row {
    /// What the filter matches.
    pub name: String,
    /// A sentence for above the table.
    pub about: String,
    /// What the Rust engines run.
    pub work: Work,
    /// What the JVM engines run, if it differs. `about` says how.
    pub jvm_work: Option<Work>,
    /// What Koel runs with and [`Baseline`] without, if the row measures such a cost.
    pub feature: Option<Feature>,
    /// Where it runs.
    pub venue: Venue,
    /// The JVM engines' heap.
    pub heap_mib: u32,
    /// Who takes part.
    pub engines: &'static [Engine],
    /// The table's columns.
    pub measures: &'static [Measure],
    /// What Koel is to reach.
    pub targets: Vec<Target>,
}

/// Where a row's work is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Venue {
    /// In one process.
    Process,
    /// In a process for each thread, over loopback.
    Loopback,
    /// The same, with each process in a network namespace, at an MTU of 1500.
    Namespaces,
    /// On three workers, of which one is killed.
    Failover,
    /// On workers that cgroups hold to parts of a core.
    Balance(Experiment),
    /// From a publisher over two brokers to subscribers.
    Mesh(Route),
}

/// Something that Koel can run with or without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// A checkpoint every second.
    Checkpoints,
    /// Tuple tracking.
    Tracking,
}

/// How large the inputs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// For figures to publish.
    Full,
    /// For a smoke test.
    Quick,
}

/// Every row. The word rows read their texts from the folder `texts`.
pub fn all(texts: &Path, size: Size) -> Vec<Row> {
    let text = &Text::TenTimes.path(texts, size);
    vec![
        keyed_words(text),
        wordcount(text),
        orders("1k", 1000, Spread::Even, size),
        orders("1k", 1000, Spread::Skewed, size),
        orders("10m", 10_000_000, Spread::Even, size),
        orders("10m", 10_000_000, Spread::Skewed, size),
        latency(size),
        checkpoints(
            "words",
            "The work of keyed-words, on four times the text.",
            Work::KeyedWords(Text::FortyTimes.path(texts, size)),
        ),
        checkpoints_of_orders(Spread::Even, size),
        checkpoints_of_orders(Spread::Skewed, size),
        tracking(text, &Text::ThreeTimes.path(texts, size), size),
        workers("loopback", Venue::Loopback, "over loopback", text),
        workers(
            "mtu-1500",
            Venue::Namespaces,
            "between network namespaces with an MTU of 1500",
            text,
        ),
        recovery(&Text::Once.path(texts, size)),
    ]
    .into_iter()
    .chain(nexmark::rows(size))
    .chain(mesh::rows(|| latency(size), size))
    .chain(balance::rows(|| wordcount(&Text::FortyTimes.path(texts, size)), size))
    .collect()
}

/// The rows whose name contains `filter`, of which there must be one.
pub fn select(mut rows: Vec<Row>, filter: &str) -> Outcome<Vec<Row>> {
    let names: Vec<_> = rows.iter().map(|row| row.name.clone()).collect();
    rows.retain(|row| row.name.contains(filter));
    if rows.is_empty() {
        return Err(format!("no row matches `{filter}`; the rows are {}", names.join(", ")).into());
    }
    Ok(rows)
}

fn keyed_words(text: &Path) -> Row {
    Row {
        name: "keyed-words".into(),
        about: "Every word crosses a keyed exchange into a user-written stateful operator.".into(),
        work: Work::KeyedWords(text.into()),
        jvm_work: None,
        feature: None,
        venue: Venue::Process,
        heap_mib: ORDINARY_HEAP_MIB,
        engines: KOEL_AND_PEERS,
        measures: &[Rate, PeakMemory],
        targets: vec![
            Target::new(Rate, 2.0, &[Timely]),
            Target::new(Rate, 10.0, &[Flink]),
            Target::new(Rate, 20.0, &[Storm]),
        ],
    }
}

fn wordcount(text: &Path) -> Row {
    Row {
        name: "wordcount".into(),
        about: "The `wordcount` example, which prints the whole ranking. Each engine may use its \
                built-in pre-aggregation. Loop is a hand-written program with a map for each thread."
            .into(),
        work: Work::WordCount(text.into()),
        jvm_work: None,
        feature: None,
        venue: Venue::Process,
        heap_mib: ORDINARY_HEAP_MIB,
        engines: &Engine::ALL,
        measures: &[Rate, PeakMemory],
        targets: vec![
            Target::new(Rate, 2.0, PEERS),
            Target::new(Rate, 1.0, &[Loop]),
            Target::new(PeakMemory, 10.0, &[Flink]),
        ],
    }
}

fn orders(label: &str, keys: u32, spread: Spread, size: Size) -> Row {
    let tuples = size.pick(50_000_000, 500_000);
    Row {
        name: format!("orders-{label}-{spread}"),
        about: format!(
            "{} tuples of five fields, one a string, cross a keyed exchange into per-key totals. \
             {} keys, {spread}.",
            grouped(tuples),
            grouped(keys.into()),
        ),
        work: Work::Orders(Orders { tuples, keys, spread }),
        jvm_work: None,
        feature: None,
        venue: Venue::Process,
        heap_mib: if keys > 1_000_000 { 4096 } else { ORDINARY_HEAP_MIB },
        engines: KOEL_AND_PEERS,
        measures: &[Rate],
        targets: vec![Target::new(Rate, 2.0, PEERS)],
    }
}

fn latency(size: Size) -> Row {
    let pace =
        Pace { rate: size.pick(100_000, 10_000), seconds: size.pick(5, 1), warm_up_seconds: 1 };
    let jvm_pace = Pace { warm_up_seconds: size.pick(10, 1), ..pace };
    Row {
        name: "latency".into(),
        about: format!(
            "From the time a tuple is due until a keyed stateful operator has it, at {} tuples a \
             second for {} s, after a warm-up of {} s ({} s on the JVM).",
            grouped(pace.rate),
            pace.seconds,
            pace.warm_up_seconds,
            jvm_pace.warm_up_seconds,
        ),
        work: Work::Latency(pace),
        jvm_work: Some(Work::Latency(jvm_pace)),
        feature: None,
        venue: Venue::Process,
        heap_mib: ORDINARY_HEAP_MIB,
        engines: KOEL_AND_PEERS,
        measures: &[P50, P99, P999],
        targets: vec![
            Target::new(P99, 1.0, &[Timely]),
            Target::new(P99, 10.0, &[Flink]),
            Target::new(P99, 10.0, &[Storm]),
        ],
    }
}

fn checkpoints(label: &str, about: &str, work: Work) -> Row {
    Row {
        name: format!("checkpoints-{label}"),
        about: format!("{about} Koel runs with a checkpoint to disk every second, and without."),
        work,
        jvm_work: None,
        feature: Some(Feature::Checkpoints),
        venue: Venue::Process,
        heap_mib: ORDINARY_HEAP_MIB,
        engines: &[Koel, Baseline],
        measures: &[Rate, PeakMemory, Checkpoints],
        targets: vec![Target::new(Rate, 0.9, &[Baseline]).with_checkpoints()],
    }
}

fn checkpoints_of_orders(spread: Spread, size: Size) -> Row {
    // Long enough for about ten checkpoints.
    let tuples = size.pick(150_000_000, 500_000);
    checkpoints(
        &format!("10m-{spread}"),
        &format!("The work of orders-10m-{spread}, with {} tuples.", grouped(tuples)),
        Work::Orders(Orders { tuples, keys: 10_000_000, spread }),
    )
}

fn tracking(text: &Path, jvm_text: &Path, size: Size) -> Row {
    let tracked = |file: &Path| Work::OwnMapWords { file: file.into(), tracked: true };
    Row {
        name: "tracking".into(),
        about: format!(
            "Every line is a tracked message. Its words are anchored to it, and cross a keyed \
             exchange into a bolt that counts in its own hash map. Koel runs with tracking and \
             without, Storm with acks. The rate is of words.{}",
            size.pick(" Storm reads the dictionary three times over, not ten.", ""),
        ),
        work: tracked(text),
        jvm_work: Some(tracked(jvm_text)),
        feature: Some(Feature::Tracking),
        venue: Venue::Process,
        heap_mib: ORDINARY_HEAP_MIB,
        engines: &[Koel, Baseline, Storm],
        measures: &[Rate, PeakMemory],
        targets: vec![Target::new(Rate, 0.5, &[Baseline]), Target::new(Rate, 20.0, &[Storm])],
    }
}

fn workers(label: &str, venue: Venue, way: &str, text: &Path) -> Row {
    Row {
        name: format!("workers-{label}"),
        about: format!(
            "The work of keyed-words in a process for each thread, {way}. Koel encrypts, takes a \
             checkpoint every second, and is timed as the whole of `koel submit --wait`. Timely \
             uses plain TCP, and is timed from when it has connected."
        ),
        venue,
        engines: &[Koel, Timely],
        measures: &[Rate],
        targets: vec![Target::new(Rate, 2.0, &[Timely])],
        ..keyed_words(text)
    }
}

fn recovery(text: &Path) -> Row {
    Row {
        name: "recovery".into(),
        about: "`wordcount --follow` reads the dictionary for eight seconds on three workers. The \
                time is from SIGKILL of the worker that coordinates to the next committed output."
            .into(),
        venue: Venue::Failover,
        engines: &[Koel],
        measures: &[Recovery],
        targets: vec![Target::limit(Recovery, 3.0)],
        ..wordcount(text)
    }
}

impl Row {
    /// The texts that must be prepared first.
    pub fn texts(&self) -> impl Iterator<Item = &Path> {
        [&self.work].into_iter().chain(&self.jvm_work).filter_map(|work| match work {
            Work::KeyedWords(file) | Work::WordCount(file) | Work::OwnMapWords { file, .. } => {
                Some(file.as_path())
            }
            Work::Orders(_) | Work::Latency(_) | Work::Nexmark { .. } => None,
        })
    }

    /// What `engine` is to run. If it takes checkpoints, they go to `state`.
    pub fn task(&self, engine: Engine, threads: usize, state: &Path) -> Task {
        let jvm_work = self.jvm_work.as_ref().filter(|_| engine.is_jvm());
        let mut task = Task { threads, work: jvm_work.unwrap_or(&self.work).clone(), state: None };
        match (self.feature, engine, &mut task.work) {
            (Some(Feature::Checkpoints), Koel, _) => task.state = Some(state.into()),
            (Some(Feature::Tracking), Baseline, Work::OwnMapWords { tracked, .. }) => {
                *tracked = false;
            }
            _ => {}
        }
        task
    }
}

impl Size {
    /// The value that goes with this size.
    pub fn pick<T>(self, full: T, quick: T) -> T {
        match self {
            Self::Full => full,
            Self::Quick => quick,
        }
    }
}

/// A number with commas between its thousands.
fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows() -> Vec<Row> {
        all(Path::new("texts"), Size::Full)
    }

    #[test]
    fn every_target_can_be_judged_from_its_row() {
        for row in rows() {
            for target in &row.targets {
                assert!(row.measures.contains(&target.measure), "{}", row.name);
                assert!(target.rivals.iter().all(|rival| row.engines.contains(rival)));
            }
        }
    }

    #[test]
    fn a_baseline_differs_from_koel_by_the_feature_alone() {
        let line = |name, engine| {
            let row = select(rows(), name).unwrap().remove(0);
            row.task(engine, 2, Path::new("state")).to_args().join(" ")
        };
        let orders = "orders 2 150000000 10000000 even";
        assert_eq!(line("checkpoints-10m-even", Koel), format!("{orders} --state state"));
        assert_eq!(line("checkpoints-10m-even", Baseline), orders);
        assert_eq!(
            line("checkpoints-words", Baseline),
            "keyed-words 2 texts/gcide-forty-times.txt"
        );
        assert_eq!(line("tracking", Koel), "tracked-words 2 texts/gcide-ten-times.txt");
        assert_eq!(line("tracking", Baseline), "own-map-words 2 texts/gcide-ten-times.txt");
        assert_eq!(line("tracking", Storm), "tracked-words 2 texts/gcide-three-times.txt");
        for row in rows() {
            assert_eq!(row.feature.is_some(), row.engines.contains(&Baseline), "{}", row.name);
        }
    }

    #[test]
    fn the_filter_matches_substrings() {
        let names = select(rows(), "skewed").unwrap().into_iter().map(|row| row.name);
        assert!(names.eq(["orders-1k-skewed", "orders-10m-skewed", "checkpoints-10m-skewed"]));
        assert!(select(rows(), "nothing").is_err());
    }

    #[test]
    fn thousands_are_grouped() {
        assert_eq!([999, 1000, 10_020_003].map(grouped), ["999", "1,000", "10,020,003"]);
    }
}
