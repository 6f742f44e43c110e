//! The state machine among simulated workers: in scripts, and under seeded faults.

use koel_protocol::{
    Chain, Change, Figures, HolderId, Progress, Registration, RunnerReport, RunnerState, Shape,
    State, TopologyView, Upload, Wish,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::workers::GRACE;
use super::*;
use crate::placement::RoundRobin;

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

#[derive(Default)]
struct Machine {
    silent: bool,
    runners: Vec<RunnerReport>,
}

struct World {
    cluster: Cluster,
    now: Duration,
    machines: Vec<Machine>,
    last_runner: u64,
    /// The topologies as the database would have them.
    stored: BTreeMap<Name, String>,
}

impl World {
    /// So many workers, with the topology `t` running on them.
    fn new(workers: usize) -> Self {
        let now = Duration::from_secs(1000);
        let cluster = Cluster::new(Vec::new(), Vec::new(), TIMEOUT, Box::new(RoundRobin), now);
        let machines = Vec::from_iter((0..workers).map(|_| Machine::default()));
        let mut world = Self { cluster, now, machines, last_runner: 0, stored: BTreeMap::new() };
        (0..workers).for_each(|number| world.register(number, number as u64).unwrap());
        (0..workers).for_each(|number| world.beat(number));
        world.cluster.submit(name("t"), code("good"), false, ID).unwrap();
        assert_eq!(world.pass(TIMEOUT).state, State::Running);
        world
    }

    fn register(&mut self, number: usize, holder: u64) -> Result<(), Refusal> {
        let (name, address, architecture) = (worker(number), "host:1".into(), "chip".into());
        let capacity = Default::default();
        let registration = Registration { name, zone: None, address, architecture, capacity };
        self.cluster.register(Enrolment { registration, holder: HolderId(holder) })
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
        self.cluster = Cluster::new(workers, topologies, TIMEOUT, Box::new(RoundRobin), self.now);
    }

    fn act(&mut self, action: Action) -> Result<(), String> {
        self.cluster.act(&name("t"), action).map(drop).map_err(|refusal| refusal.to_string())
    }

    /// Has one worker follow its orders, and report.
    fn beat(&mut self, number: usize) {
        let orders = self.cluster.orders().remove(&worker(number)).unwrap();
        let earlier = std::mem::take(&mut self.machines[number].runners);
        for assignment in orders.assignments {
            let kept = earlier.iter().find(|report| report.seat == assignment.seat).cloned();
            let mut report = kept.unwrap_or_else(|| {
                self.last_runner += 1;
                let chain = |it: &str| Chain {
                    components: vec![it.into()],
                    parallelism: assignment.parallelism,
                };
                let shape = Shape { chains: vec![chain("spout"), chain("bolt")], fingerprint: 0 };
                let (runner, progress) = (RunnerId(self.last_runner), Progress::default());
                let state = match assignment.code.arguments[0].as_str() {
                    "bad" => RunnerState::Failed("it is bad".into()),
                    _ => RunnerState::Ready { runner, address: "host:2".into(), shape, progress },
                };
                let (topology, seat, figures) =
                    (assignment.topology, assignment.seat, Figures::default());
                RunnerReport { topology, seat, state, pid: None, memory: 0, figures }
            });
            match (&mut report.state, assignment.roster, assignment.wish) {
                (state, _, Wish::Exit { .. }) => *state = RunnerState::Exited,
                (RunnerState::Ready { runner, progress, .. }, Some(roster), wish)
                    if roster.members[0].runner == *runner =>
                {
                    let outcome = (wish == Wish::Stop).then_some(Outcome::Stopped);
                    *progress =
                        Progress { epoch: roster.epoch, running: true, outcome, trouble: None };
                    report.figures.checkpoints += 1;
                }
                _ => {}
            }
            self.machines[number].runners.push(report);
        }
        let runners = self.machines[number].runners.clone();
        self.cluster.hear(&worker(number), Heartbeat { load: Default::default(), runners });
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

#[test]
fn only_the_executors_of_a_worker_that_is_silent_past_its_timeout_move() {
    let mut world = World::new(3);
    let (homes, runners) = (world.seating().homes.clone(), world.runners());
    assert!(world.cluster.worker_views().iter().all(|worker| worker.executors == 4));
    world.machines[0].silent = true;
    assert_eq!(world.pass(TIMEOUT).epoch, 1);
    let view = world.pass(2 * BEAT);
    assert_eq!(
        (view.state, view.epoch, view.workers),
        (State::Running, 2, vec![worker(1), worker(2)])
    );
    assert_eq!(world.cluster.fence(ID, runners[0]), Err(Refusal::Fenced));
    assert_eq!(world.runners(), runners[1..]);
    for (old, new) in homes.iter().zip(&world.seating().homes) {
        assert_eq!(old == new, *old != Some(worker(0)));
    }
    world.machines[0].silent = false;
    assert_eq!(world.pass(GRACE).epoch, 2);
    assert_eq!(world.machines[0].runners, []);
}

#[test]
fn a_master_that_was_down_or_cut_off_gives_all_workers_time_to_come_back() {
    for was_down in [true, false] {
        let mut world = World::new(3);
        let runners = world.runners();
        world.machines.iter_mut().for_each(|machine| machine.silent = true);
        if was_down {
            world.restart_master(10 * GRACE);
        }
        world.pass(3 * GRACE);
        world.machines[1].silent = false;
        world.pass(GRACE - BEAT);
        world.machines[0].silent = false;
        assert_eq!((world.pass(BEAT).epoch, world.runners()), (1, runners));
        assert_eq!(world.pass(TIMEOUT).workers, [worker(0), worker(1)]);
    }
}

#[test]
fn an_update_is_kept_once_it_has_a_checkpoint_and_undone_if_it_fails() {
    let mut world = World::new(2);
    for (argument, kept, error) in [("bad", "good", Some("it is bad")), ("new", "new", None)] {
        world.act(update(argument)).unwrap();
        assert!(world.act(update("other")).is_err());
        world.restart_master(BEAT);
        let view = world.pass(2 * TIMEOUT);
        assert_eq!((view.state, view.updating, &*view.arguments[0]), (State::Running, false, kept));
        assert_eq!(view.update_error.as_ref().map(|it| it.rsplit(", ").next().unwrap()), error);
    }
}

#[test]
fn a_topology_is_stopped_even_if_no_worker_answers() {
    let mut world = World::new(2);
    world.machines.iter_mut().for_each(|machine| machine.silent = true);
    world.act(Action::Kill { now: false }).unwrap();
    assert_eq!(world.pass(TIMEOUT).state, State::Stopping);
    assert_eq!(world.pass(GRACE + BEAT).state, State::Stopped);
    assert!(world.unfenced().is_empty());
}

#[test]
fn a_name_passes_to_another_worker_only_when_the_first_is_down() {
    let mut world = World::new(2);
    assert!(matches!(world.register(0, 9), Err(Refusal::Later(_))));
    world.machines[0].silent = true;
    world.pass(TIMEOUT + BEAT);
    assert_eq!(world.register(0, 9), Ok(()));
    world.cluster.hang_up(&worker(1));
    assert_eq!(world.register(1, 8), Ok(()));
}

#[derive(Clone, Debug)]
enum Step {
    Silence(usize, bool),
    KillRunners(usize),
    RestartMaster(u32),
    Act(Action),
}

fn step() -> impl Strategy<Value = Step> {
    let actions = vec![
        Action::Activate,
        Action::Deactivate,
        Action::Kill { now: false },
        Action::Kill { now: true },
        update("bad"),
        update("new"),
    ];
    prop_oneof![
        (0..4_usize, any::<bool>()).prop_map(|(worker, silent)| Step::Silence(worker, silent)),
        (0..4_usize).prop_map(Step::KillRunners),
        (0..100_u32).prop_map(Step::RestartMaster),
        prop::sample::select(actions).prop_map(Step::Act),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_fenced_runner_stays_so_and_the_topology_recovers_once_faults_stop(
        steps in prop::collection::vec((step(), prop::sample::select(vec![0, 1, 2, 3, 15, 60])), 1..20),
    ) {
        let (mut world, mut fenced) = (World::new(4), BTreeSet::new());
        for (step, beats) in steps {
            let (epoch, unfenced) = (world.seating().epoch, world.unfenced());
            match step {
                Step::Silence(worker, silent) => world.machines[worker].silent = silent,
                Step::KillRunners(worker) => world.machines[worker].runners.clear(),
                Step::RestartMaster(beats) => world.restart_master(beats * BEAT),
                Step::Act(action) => _ = world.act(action),
            }
            world.pass(beats * BEAT);
            let now = world.unfenced();
            fenced.extend(unfenced.difference(&now));
            prop_assert!(now.is_disjoint(&fenced));
            prop_assert!(world.seating().epoch >= epoch + u64::from(!now.is_subset(&unfenced)));
            world.store();
            let topology = world.cluster.find(&name("t")).unwrap();
            prop_assert_eq!(&serde_json::to_string(topology).unwrap(), &world.stored[&name("t")]);
        }
        world.machines.iter_mut().for_each(|machine| machine.silent = false);
        world.pass(GRACE);
        prop_assert_eq!(world.act(Action::Activate), Ok(()));
        let view = world.pass(TIMEOUT);
        prop_assert_eq!((view.state, view.updating), (State::Running, false));
        prop_assert_ne!(&view.arguments[0], "bad");
        let runners = world.machines.iter().map(|machine| machine.runners.len()).sum::<usize>();
        prop_assert_eq!(runners, view.runners.len());
    }
}
