//! A problem with names, as JSON.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::problem::{Amounts, Executor, Flow, Problem, RESOURCES};

const MAX_WORKERS: usize = 10_000;
const MAX_EXECUTORS: usize = 100_000;
/// Far past any real figure, and far from where sums overflow.
const MAX_FIGURE: f64 = 1e15;

/// A problem, and what its workers and executors are called.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// The problem.
    pub problem: Problem,
    /// The workers' names.
    pub workers: Vec<String>,
    /// The executors' names.
    pub executors: Vec<String>,
}

/// What is wrong, after the field that it is wrong with.
#[derive(Debug, thiserror::Error)]
#[error("{0}: {1}")]
pub struct BadScenario(String, String);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with link_cpu, workers, executors and traffic")]
struct Written {
    link_cpu: f64,
    workers: Vec<WrittenWorker>,
    executors: Vec<WrittenExecutor>,
    traffic: Vec<WrittenFlow>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenWorker {
    name: String,
    capacity: Figures,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenExecutor {
    name: String,
    demand: Figures,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    worker: Option<String>,
    #[serde(default)]
    state: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    allowed: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenFlow {
    from: String,
    to: String,
    rate: f64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Figures {
    cpu: f64,
    memory: f64,
    disk: f64,
    network: f64,
}

type Result<T> = std::result::Result<T, BadScenario>;

impl Figures {
    fn new([cpu, memory, disk, network]: Amounts) -> Self {
        Self { cpu, memory, disk, network }
    }

    fn read(&self, field: &str, least: f64) -> Result<Amounts> {
        let amounts = [self.cpu, self.memory, self.disk, self.network];
        let mut named = amounts.iter().zip(RESOURCES);
        named.try_for_each(|(&it, name)| {
            figure(it, least, || format!("{field}.{name}")).map(drop)
        })?;
        Ok(amounts)
    }
}

fn figure(value: f64, least: f64, field: impl FnOnce() -> String) -> Result<f64> {
    let why = match value {
        _ if (least..=MAX_FIGURE).contains(&value) => return Ok(value),
        ..0.0 => format!("{value} is negative"),
        _ => format!("{value} is not from {least} to {MAX_FIGURE:e}"),
    };
    Err(BadScenario(field(), why))
}

/// The positions of the names in one list.
struct Names<'a>(&'static str, HashMap<&'a str, usize>);

impl<'a> Names<'a> {
    fn of(kind: &'static str, names: &'a [String], most: usize) -> Result<Self> {
        if names.len() > most {
            let why = format!("there are {}, but the limit is {most}", names.len());
            return Err(BadScenario(format!("{kind}s"), why));
        }
        let mut positions = HashMap::new();
        for (at, name) in names.iter().enumerate() {
            if positions.insert(name.as_str(), at).is_some() {
                return Err(BadScenario(
                    format!("{kind}s[{at}].name"),
                    format!("{name:?} is there twice"),
                ));
            }
        }
        Ok(Self(kind, positions))
    }

    fn find(&self, name: &str, field: impl FnOnce() -> String) -> Result<usize> {
        let unknown = || BadScenario(field(), format!("there is no {} named {name:?}", self.0));
        self.1.get(name).copied().ok_or_else(unknown)
    }
}

impl Scenario {
    /// Reads and checks a scenario.
    pub fn from_json(text: &str) -> Result<Self> {
        let mut reader = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let whole = |path: String| if path.len() > 1 { path } else { "the scenario".into() };
        let written: Written = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            BadScenario(whole(error.path().to_string()), error.inner().to_string())
        })?;
        reader.end().map_err(|error| BadScenario(whole(String::new()), error.to_string()))?;
        let workers = Vec::from_iter(written.workers.iter().map(|it| it.name.clone()));
        let executors = Vec::from_iter(written.executors.iter().map(|it| it.name.clone()));
        if workers.is_empty() {
            return Err(BadScenario("workers".into(), "there must be at least one".into()));
        }
        let names = (
            Names::of("worker", &workers, MAX_WORKERS)?,
            Names::of("executor", &executors, MAX_EXECUTORS)?,
        );
        let problem = written.problem(&names.0, &names.1)?;
        Ok(Self { problem, workers, executors })
    }

    /// What `from_json` reads.
    pub fn to_json(&self) -> String {
        let Self { problem, workers, executors } = self;
        let worker = |&at: &usize| workers[at].clone();
        let written = Written {
            link_cpu: problem.link_cpu,
            workers: Vec::from_iter(workers.iter().zip(&problem.capacities).map(|(name, &has)| {
                WrittenWorker { name: name.clone(), capacity: Figures::new(has) }
            })),
            executors: Vec::from_iter(executors.iter().zip(&problem.executors).map(
                |(name, it)| WrittenExecutor {
                    name: name.clone(),
                    demand: Figures::new(it.demand),
                    worker: it.home.as_ref().map(worker),
                    state: it.state,
                    allowed:
                        it.allowed.as_ref().map(|allowed| allowed.iter().map(worker).collect()),
                },
            )),
            traffic: Vec::from_iter(problem.flows.iter().map(|&Flow { from, to, rate }| {
                WrittenFlow { from: executors[from].clone(), to: executors[to].clone(), rate }
            })),
        };
        serde_json::to_string_pretty(&written).expect("it is text and numbers")
    }
}

impl Written {
    fn problem(&self, workers: &Names<'_>, executors: &Names<'_>) -> Result<Problem> {
        let capacities = self.workers.iter().enumerate();
        let capacities =
            capacities.map(|(at, it)| it.capacity.read(&format!("workers[{at}].capacity"), 1e-6));
        let flows = self.traffic.iter().enumerate().map(|(at, WrittenFlow { from, to, rate })| {
            Ok(Flow {
                from: executors.find(from, || format!("traffic[{at}].from"))?,
                to: executors.find(to, || format!("traffic[{at}].to"))?,
                rate: figure(*rate, 0.0, || format!("traffic[{at}].rate"))?,
            })
        });
        let executors = self.executors.iter().enumerate().map(|(at, it)| {
            let field = |name: &str| format!("executors[{at}].{name}");
            let allowed = it.allowed.as_ref().map(|names| {
                let found = names.iter().map(|name| workers.find(name, || field("allowed")));
                match found.collect::<Result<std::collections::BTreeSet<_>>>()? {
                    none if none.is_empty() => {
                        Err(BadScenario(field("allowed"), "it lists no worker".into()))
                    }
                    allowed => Ok(allowed.into_iter().collect()),
                }
            });
            Ok(Executor {
                demand: it.demand.read(&field("demand"), 0.0)?,
                home: it
                    .worker
                    .as_ref()
                    .map(|name| workers.find(name, || field("worker")))
                    .transpose()?,
                state: figure(it.state, 0.0, || field("state"))?,
                allowed: allowed.transpose()?,
            })
        });
        Ok(Problem {
            link_cpu: figure(self.link_cpu, 0.0, || "link_cpu".into())?,
            capacities: capacities.collect::<Result<_>>()?,
            executors: executors.collect::<Result<_>>()?,
            flows: flows.collect::<Result<_>>()?,
        })
    }
}
