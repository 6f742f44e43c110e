//! The state machine among simulated workers, whose runners do at once what they are told.

mod balancing;
mod faults;

use koel_balancer::Method;
use koel_protocol::{
    Change, Direction, ExecutorUsage, Progress, Rebalance, Resources, Roster, RunnerReport,
    RunnerState, Scale, State, TopologyView, Upload, Usage, Wish,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

const TIMEOUT: Duration = Duration::from_secs(2);
const BEAT: Duration = Duration::from_millis(200);
const ID: TopologyId = TopologyId(1);

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn worker(number: usize) -> Name {
    name(&format!("w{number}"))
}

/// A runner of it fails at once if `argument` is `bad`.
fn code(argument: &str) -> Code {
    let (files, secrets, memory, parallelism) = Default::default();
    let binary = Upload { name: "binary".into(), hash: FileHash([0; 32]), size: 1 };
    let (architecture, arguments) = ("chip".into(), vec![argument.into()]);
    Code { binary, architecture, arguments, files, secrets, memory, parallelism }
}

fn update(argument: &str) -> Action {
    Action::Update(Change { code: code(argument), keeps_arguments: false }.into())
}

/// What a worker of so many cores has.
fn having(cpu: f64) -> Resources {
    Resources { cpu, memory: 1_000_000_000, disk: 1 << 30, network: 1 << 30 }
}

struct Machine {
    silent: bool,
    available: Resources,
    runners: Vec<RunnerReport>,
}

/// What the executors of `spout` and `bolt` take. A spout does next to nothing.
#[derive(Clone, Default)]
struct Demand {
    /// The cores of all bolts together.
    cpu: f64,
    /// The part of that which goes to the first key group.
    hot: f64,
    /// The bytes of each bolt's state.
    state: u64,
    /// By what part each report is off.
    noise: f64,
    bolt_labels: BTreeSet<String>,
}

struct World {
    cluster: Cluster,
    method: Method,
    now: Duration,
    machines: Vec<Machine>,
    demand: Demand,
    random: Xoshiro256PlusPlus,
    holds_moves_up: bool,
    last_runner: u64,
    /// The topologies as the database would have them.
    stored: BTreeMap<Name, String>,
}

impl World {
    /// So many workers, with the topology `t` running on them.
    fn new(workers: usize) -> Self {
        let mut world = Self::with(Method::RoundRobin, &vec![1.0; workers], Demand::default());
        assert_eq!(world.pass(TIMEOUT).state, State::Running);
        world
    }

    fn with(method: Method, cores: &[f64], demand: Demand) -> Self {
        let (now, random) = (Duration::from_secs(1000), Xoshiro256PlusPlus::seed_from_u64(1));
        let cluster = Cluster::new(Vec::new(), Vec::new(), TIMEOUT, Arc::new(method), now);
        let (machines, holds_moves_up, last_runner, stored) = Default::default();
        let mut world = Self {
            cluster,
            method,
            now,
            machines,
            demand,
            random,
            holds_moves_up,
            last_runner,
            stored,
        };
        cores.iter().for_each(|&cores| world.join(cores, &[]));
        world.cluster.submit(name("t"), code("good"), false, ID).unwrap();
        world
    }

    fn join(&mut self, cores: f64, labels: &[&str]) {
        let number = self.machines.len();
        self.machines.push(Machine {
            silent: false,
            available: having(cores),
            runners: Vec::new(),
        });
        self.register(number, number as u64, labels).unwrap();
        self.beat(number);
    }

    fn register(&mut self, number: usize, holder: u64, labels: &[&str]) -> Result<(), Refusal> {
        let (labels, capacity) =
            (labels.iter().map(|it| name(it)).collect(), self.machines[number].available);
        let (name, address, architecture) = (worker(number), "host:1".into(), "chip".into());
        let registration = Registration {
            name,
            zone: None,
            labels,
            address,
            architecture,
            capacity,
            broker_only: false,
        };
        self.cluster.register(registration, HolderId(holder))
    }

    fn store(&mut self) {
        for name in std::mem::take(&mut self.cluster.changes).topologies {
            let record = serde_json::to_string(self.cluster.find(&name).unwrap()).unwrap();
            self.stored.insert(name, record);
        }
    }

    fn restart_master(&mut self, down_for: Duration) {
        self.store();
        self.now += down_for;
        let workers = self.cluster.workers.all.values().map(|it| it.enrolment.clone()).collect();
        let topologies = self.stored.values().map(|it| serde_json::from_str(it).unwrap()).collect();
        self.cluster = Cluster::new(workers, topologies, TIMEOUT, Arc::new(self.method), self.now);
    }

    fn act(&mut self, action: Action) -> Result<(), String> {
        self.cluster.act(&name("t"), action).map(drop).map_err(|refusal| refusal.to_string())
    }

    fn shape(&self, parallelism: u32, scale: &Scale) -> Shape {
        let chain = |it: &str| Chain {
            components: vec![it.into()],
            parallelism: scale.get(it).copied().unwrap_or(parallelism),
            labels: self.demand.bolt_labels.iter().filter(|_| it == "bolt").cloned().collect(),
            is_spout: it == "spout",
            is_shuffled: false,
        };
        let chains = vec![chain("spout"), chain("bolt")];
        Shape { fingerprint: chains[1].parallelism.into(), chains }
    }

    /// Adds a beat's work to what a runner has used.
    fn work(&mut self, usage: &mut Usage, runner: RunnerId, roster: &Roster, spouts: usize) {
        if usage.epoch != roster.epoch {
            let homes = roster.homes.iter().map(|&home| roster.members[home as usize].runner);
            let own = (0..).zip(homes).filter(|(_, home)| *home == runner);
            let executors =
                own.map(|(executor, _)| ExecutorUsage { executor, ..ExecutorUsage::default() });
            *usage =
                Usage { epoch: roster.epoch, executors: executors.collect(), ..Usage::default() };
        }
        let (Demand { cpu, hot, state, noise, .. }, bolts) =
            (self.demand.clone(), roster.homes.len() - spouts);
        (usage.time, usage.spouted) =
            (usage.time + BEAT, usage.spouted + 100 * usage.executors.len() as u64);
        for executor in &mut usage.executors {
            executor.idle += BEAT / 2;
            let Some(index) = (executor.executor as usize).checked_sub(spouts) else { continue };
            let start = |index: usize| match roster.cuts.get("bolt") {
                Some(cuts) => cuts.get(index).map_or(256, |&start| start.into()),
                None => (index * 256).div_ceil(bolts),
            };
            let part = |group: usize| (1.0 - hot) / 256.0 + if group == 0 { hot } else { 0.0 };
            let (groups, beats) =
                (start(index)..start(index + 1), usage.time.div_duration_f64(BEAT));
            let off = 1.0 + noise * self.random.random_range(-1.0..1.0);
            executor.cpu += BEAT.mul_f64(cpu * off * groups.clone().map(part).sum::<f64>());
            executor.heat =
                groups.map(|it| (it as u8, (part(it) * 5000.0 * beats) as u64)).collect();
            executor.state = state;
        }
    }

    /// Has one worker follow its orders, and report.
    fn beat(&mut self, number: usize) {
        let orders = self.cluster.orders().remove(&worker(number)).unwrap();
        let earlier = std::mem::take(&mut self.machines[number].runners);
        for assignment in orders.assignments {
            let kept = earlier
                .iter()
                .find(|report| {
                    (report.topology, report.seat) == (assignment.topology, assignment.seat)
                })
                .cloned();
            let mut report = kept.unwrap_or_else(|| {
                self.last_runner += 1;
                let (runner, progress) = (RunnerId(self.last_runner), Progress::default());
                let state = match assignment.code.arguments[0].as_str() {
                    "bad" => RunnerState::Failed("it is bad".into()),
                    _ => RunnerState::Ready {
                        runner,
                        address: "host:2".into(),
                        shape: None,
                        progress,
                    },
                };
                RunnerReport { state, ..RunnerReport::new(assignment.topology, assignment.seat) }
            });
            let Direction { roster, next, wish, scale } = assignment.direction;
            match (&mut report.state, wish) {
                (state, Wish::Exit { .. }) => *state = RunnerState::Exited,
                (RunnerState::Ready { runner, progress, shape, .. }, _) => {
                    *shape = Some((scale.clone(), Ok(self.shape(assignment.parallelism, &scale))));
                    if let Some(roster) = &roster {
                        self.work(
                            &mut report.usage,
                            *runner,
                            roster,
                            assignment.parallelism as usize,
                        );
                    }
                    let next = next.filter(|_| !self.holds_moves_up);
                    if let Some(led) = next.or(roster).filter(|it| it.members[0].runner == *runner)
                    {
                        let outcome = (wish == Wish::Stop).then_some(Outcome::Stopped);
                        *progress = Progress {
                            epoch: led.epoch,
                            running: true,
                            outcome,
                            ..Progress::default()
                        };
                        report.figures.checkpoints += 1;
                    }
                }
                _ => {}
            }
            self.machines[number].runners.push(report);
        }
        let Machine { available, ref runners, .. } = self.machines[number];
        let heartbeat =
            Heartbeat { load: Resources::default(), available, runners: runners.clone() };
        self.cluster.hear(&worker(number), heartbeat);
    }

    fn pass(&mut self, time: Duration) -> TopologyView {
        for _ in 0..time.div_duration_f64(BEAT).round() as u32 {
            self.now += BEAT;
            self.cluster.at(self.now).advance();
            for number in 0..self.machines.len() {
                if !self.machines[number].silent {
                    self.beat(number);
                }
            }
            self.cluster.inquire().into_iter().for_each(|it| self.cluster.consider(it.answer()));
            self.store();
        }
        self.cluster.details(self.cluster.find(&name("t")).unwrap())
    }

    fn seating(&self) -> &seating::Seating {
        &self.cluster.find(&name("t")).unwrap().seating
    }

    fn runners(&self) -> Vec<RunnerId> {
        self.seating().roster.iter().flat_map(|it| &it.members).map(|it| it.runner).collect()
    }

    fn unfenced(&self) -> BTreeSet<u64> {
        (1..=self.last_runner).filter(|&it| self.cluster.fence(ID, RunnerId(it)).is_ok()).collect()
    }
}
