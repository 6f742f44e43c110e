//! The balancers on real clusters, whose workers cgroups hold to parts of a core.

mod rows;

use std::{
    cell::{OnceCell, RefCell},
    path::PathBuf,
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use koel_protocol::{MoveView, State};
use koel_rig::{Cluster, Daemon, Host, output_of};
use koel_workloads::{Pace, Work};
pub use rows::rows;

use crate::{
    Outcome,
    engine::Engine,
    expected::Expected,
    layout::Layout,
    plot::{self, Period},
    row::Size,
    statistics::{Measure, Sample},
};

const UNEQUAL: &[f64] = &[0.55, 0.4, 0.3, 0.2];
const MIXED: &[&str] = &["cpu", "memory", "disk", "network"];

/// What a row does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Experiment {
    /// Word count at full speed on unequal workers.
    Throughput,
    /// The same on equal ones.
    Equal,
    /// A word count at a fixed rate.
    Words,
    /// The four workloads at a fixed rate.
    Mixed,
    /// A hog appears, and a worker joins.
    Adaptation,
    /// Nothing changes.
    Steady,
    /// An executor is moved by hand.
    Stall,
}

impl Experiment {
    /// The long ones are not repeated as often.
    pub fn most_runs(self) -> usize {
        if matches!(self, Self::Adaptation | Self::Steady) { 1 } else { 3 }
    }
}

/// What the runs of one row share.
pub struct Bench {
    programs: PathBuf,
    plot: PathBuf,
    size: Size,
    /// The tasks a second that round-robin takes, of each workload.
    most: OnceCell<f64>,
    timelines: RefCell<Vec<(Engine, Vec<Period>)>>,
}

/// A cluster, which must end before its cgroups do.
struct Site {
    cluster: Cluster,
    hosts: Vec<Host>,
}

/// Some of the `workloads` program's topologies, each named for its kind.
struct Load<'a> {
    kinds: &'a [&'a str],
    flags: &'a [&'a str],
    tasks: u64,
    rate: Option<u64>,
}

fn millis_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

fn mean_latency(periods: &[Period], from: u64, to: u64) -> f64 {
    let within = || periods.iter().filter(|period| (from..to).contains(&period.start));
    let sum = within().map(|period| period.mean * period.tuples as f64).sum::<f64>();
    sum / within().map(|period| period.tuples as f64).sum::<f64>()
}

impl Site {
    fn join(&mut self, cores: f64) {
        self.hosts.push(if cores.is_finite() { Host::limited(cores) } else { Host::loopback() });
        self.cluster.join(&self.hosts[self.hosts.len() - 1], &[]);
    }

    fn moves(&self, topologies: &[&str]) -> Vec<MoveView> {
        topologies.iter().flat_map(|name| self.cluster.status(name).moves).collect()
    }

    /// Waits for the end, and checks that each task was done once.
    fn finish(&self, load: &Load<'_>) -> Outcome<Vec<Period>> {
        let mut periods = Vec::new();
        for kind in load.kinds {
            let rows = self.cluster.tell(&["logs", kind, "--stdout", "--follow"]);
            let own = rows.lines().map(str::parse).collect::<Outcome<Vec<Period>>>()?;
            let (done, view) =
                (own.iter().map(|period| period.tuples).sum::<u64>(), self.cluster.status(kind));
            let wanted = load.tasks * if *kind == "words" { 10 } else { 1 };
            if (view.state, done) != (State::Finished, wanted) {
                return Err(
                    format!("`{kind}` is {} with {done} tuples of {wanted}", view.state).into()
                );
            }
            periods.extend(own);
        }
        Ok(periods)
    }
}

impl Bench {
    /// A bench with no runs yet.
    pub fn new(layout: &Layout, size: Size) -> Self {
        let (programs, plot) = (layout.target.join("release"), layout.scratch.join("balancer.svg"));
        Self { programs, plot, size, most: OnceCell::new(), timelines: RefCell::default() }
    }

    fn site(&self, engine: Engine, cores: &[f64]) -> Site {
        let method = if engine == Engine::Koel { "cuckoo".into() } else { engine.to_string() };
        let cluster = Cluster::start(&self.programs, Host::loopback(), &["--balancer", &method]);
        let mut site = Site { cluster, hosts: Vec::new() };
        cores.iter().for_each(|&cores| site.join(cores));
        site
    }

    /// Returns about when its first task is due.
    fn submit(&self, site: &Site, load: &Load<'_>) -> u64 {
        for kind in load.kinds {
            let mut submit = site.cluster.koel(&["submit", "--name", kind]);
            submit.arg(self.programs.join("workloads")).args(["--", kind]).args(load.flags);
            submit
                .arg(format!("--tasks={}", load.tasks))
                .args(load.rate.map(|it| format!("--rate={it}")));
            output_of(&mut submit);
        }
        millis_now()
    }

    /// The load that is this `part` of the most that round-robin takes on such workers.
    fn load<'a>(
        &self,
        kinds: &'a [&str],
        flags: &'a [&str],
        cores: &[f64],
        part: f64,
        pace: Pace,
    ) -> Outcome<Load<'a>> {
        if self.most.get().is_none() {
            let tasks = self.size.pick(10, 1) * if kinds == MIXED { 3000 } else { 200_000 };
            let (site, load) = (
                self.site(Engine::RoundRobin, cores),
                Load { kinds, flags: &[flags, &["--period=10"]].concat(), tasks, rate: None },
            );
            self.submit(&site, &load);
            let starts = Vec::from_iter(site.finish(&load)?.iter().map(|period| period.start));
            let (first, last) =
                starts.iter().min().zip(starts.iter().max()).ok_or("nothing ran")?;
            let most = *self.most.get_or_init(|| tasks as f64 * 1000.0 / (last - first) as f64);
            eprintln!("round-robin takes {most:.0} tasks a second");
        }
        let rate = self.most.get().map_or(0.0, |most| most * part) as u64;
        Ok(Load {
            kinds,
            flags,
            tasks: rate * (pace.warm_up_seconds + pace.seconds),
            rate: Some(rate),
        })
    }

    /// One run.
    pub fn run(
        &self,
        experiment: Experiment,
        engine: Engine,
        work: &Work,
        expected: &Expected,
    ) -> Outcome<Sample> {
        match (experiment, work) {
            (Experiment::Throughput, Work::WordCount(file)) => {
                self.count(engine, UNEQUAL, file, expected)
            }
            (Experiment::Equal, Work::WordCount(file)) => {
                self.count(engine, &[0.36; 4], file, expected)
            }
            (Experiment::Words, &Work::Latency(pace)) => self.settle(engine, &["words"], &[], pace),
            (Experiment::Mixed, &Work::Latency(pace)) => self.settle(engine, MIXED, &[], pace),
            (Experiment::Steady, &Work::Latency(pace)) => {
                self.settle(engine, &["words"], &["--hot=40"], pace)
            }
            (Experiment::Adaptation, &Work::Latency(pace)) => self.adapt(engine, pace),
            (Experiment::Stall, &Work::Latency(pace)) => self.stall(pace),
            _ => Err("the row has the wrong work".into()),
        }
    }

    fn count(
        &self,
        engine: Engine,
        cores: &[f64],
        file: &PathBuf,
        expected: &Expected,
    ) -> Outcome<Sample> {
        let site = self.site(engine, cores);
        let mut submit = site.cluster.koel(&["submit", "--name=count", "--wait"]);
        submit.arg(self.programs.join("examples/wordcount")).arg("--").arg(file);
        let (begun, ranking) = (Instant::now(), output_of(&mut submit));
        let rate = expected.tuples as f64 / begun.elapsed().as_secs_f64();
        expected.check(&ranking)?;
        Ok(Sample {
            rate,
            ..Sample::with(&[(Measure::Moves, site.moves(&["count"]).len() as f64)])
        })
    }

    /// The latency and the moves after the warm-up.
    fn settle(
        &self,
        engine: Engine,
        kinds: &[&str],
        flags: &[&str],
        pace: Pace,
    ) -> Outcome<Sample> {
        let load = self.load(kinds, flags, UNEQUAL, 0.7, pace)?;
        let site = self.site(engine, UNEQUAL);
        let settled = self.submit(&site, &load) + pace.warm_up_seconds * 1000;
        let latency = mean_latency(&site.finish(&load)?, settled, u64::MAX);
        let moves = site.moves(kinds).iter().filter(|it| it.time * 1000 >= settled).count();
        Ok(Sample::with(&[(Measure::Latency, latency), (Measure::Moves, moves as f64)]))
    }

    fn adapt(&self, engine: Engine, pace: Pace) -> Outcome<Sample> {
        let load = self.load(&["words"], &[], &[0.3; 3], 0.6, pace)?;
        let mut site = self.site(engine, &[0.3; 3]);
        let (start, part) =
            (self.submit(&site, &load), |it: u32| Duration::from_secs(pace.seconds) * it / 55);
        sleep(part(15));
        let mut hog = site.hosts[0].command("sh");
        hog.args(["-c", "while :; do :; done"]);
        let (hog, slowed) = (Daemon::start(hog, site.cluster.path("hog.log")), millis_now());
        sleep(part(20));
        let joined = millis_now();
        site.join(0.55);
        let mut periods = site.finish(&load)?;
        drop(hog);
        let moves = site.moves(&["words"]);
        // A move's time is cut to the second, so it is taken to be at the end of that.
        let wait = |from: u64, to: u64| {
            let mut ends = moves.iter().map(|it| (it.time + 1) * 1000);
            ends.find(|end| (from + 1000..to).contains(end))
                .map_or(f64::INFINITY, |end| (end - from) as f64 / 1000.0)
        };
        let mut figures = vec![
            (Measure::Latency, mean_latency(&periods, 0, u64::MAX)),
            (Measure::Moves, moves.len() as f64),
        ];
        let adaptation = wait(slowed, joined).max(wait(joined, u64::MAX));
        figures.extend(
            (engine == Engine::Koel || adaptation.is_finite())
                .then_some((Measure::Adaptation, adaptation)),
        );
        // The first and the last are not whole.
        periods.pop();
        periods.retain(|period| period.start > start + 1000);
        periods.iter_mut().for_each(|period| period.start -= start);
        self.timelines.borrow_mut().push((engine, periods));
        Ok(Sample::with(&figures))
    }

    fn stall(&self, pace: Pace) -> Outcome<Sample> {
        // Under round-robin nothing else moves.
        let site = self.site(Engine::RoundRobin, &[f64::INFINITY; 2]);
        let (tasks, flags) = (
            pace.rate * (pace.warm_up_seconds + pace.seconds),
            &["--keys=1600000", "--period=100", "--threads=2"],
        );
        let load = Load { kinds: &["words"], flags, tasks, rate: Some(pace.rate) };
        self.submit(&site, &load);
        sleep(Duration::from_secs(pace.warm_up_seconds));
        let from = millis_now() / 100 * 100;
        for _ in 0..self.size.pick(5, 1) {
            let runners = site.cluster.status("words").runners;
            let here = runners.iter().find(|it| it.executors.iter().any(|it| it == "count+time#0"));
            let other = if here.ok_or("no such executor")?.worker.to_string() == "w0" {
                "w1"
            } else {
                "w0"
            };
            site.cluster.tell(&["rebalance", "words", &format!("--move=count#0={other}")]);
        }
        let to = millis_now() + 1000;
        let periods =
            site.finish(&load)?.into_iter().filter(|period| (from..to).contains(&period.start));
        Ok(Sample::with(&[(
            Measure::Stall,
            periods.map(|period| period.most).reduce(f64::max).ok_or("it had ended")?,
        )]))
    }

    /// Draws the timelines, if the row has any.
    pub fn plot(&self) -> Outcome<()> {
        let timelines = self.timelines.borrow();
        if !timelines.is_empty() {
            plot::draw(&timelines, &self.plot)?;
            eprintln!("the plot is {}", self.plot.display());
        }
        Ok(())
    }
}
