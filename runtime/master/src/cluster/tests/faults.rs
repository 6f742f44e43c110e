//! Workers, runners and the master failing: in scripts, and at seeded random.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::super::workers::GRACE;
use super::*;

#[test]
fn only_the_executors_of_a_worker_that_is_silent_past_its_timeout_move() {
    let mut world = World::new(3);
    let (homes, runners) = (world.seating().layout.homes.clone(), world.runners());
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
    for (old, new) in homes.iter().zip(&world.seating().layout.homes) {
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
    assert!(matches!(world.register(0, 9, &[]), Err(Refusal::Later(_))));
    world.machines[0].silent = true;
    world.pass(TIMEOUT + BEAT);
    assert_eq!(world.register(0, 9, &[]), Ok(()));
    world.cluster.hang_up(&worker(1));
    assert_eq!(world.register(1, 8, &[]), Ok(()));
}

#[derive(Clone, Debug)]
enum Step {
    Silence(usize, bool),
    KillRunners(usize),
    RestartMaster(u32),
    Drain(usize, bool),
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
        Action::Rebalance(Rebalance::default()),
        Action::Rebalance(Rebalance { scale: [("bolt".into(), 3)].into(), moves: Vec::new() }),
        Action::Rebalance(Rebalance {
            scale: Scale::new(),
            moves: vec![("bolt#0".into(), worker(3))],
        }),
    ];
    prop_oneof![
        (0..4_usize, any::<bool>()).prop_map(|(worker, silent)| Step::Silence(worker, silent)),
        (0..4_usize).prop_map(Step::KillRunners),
        (0..3_usize, any::<bool>()).prop_map(|(worker, drained)| Step::Drain(worker, drained)),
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
                Step::Drain(number, drained) => _ = world.cluster.drain(&worker(number), drained),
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
        let view = world.pass(GRACE);
        prop_assert_eq!((view.state, view.updating, view.moving), (State::Running, false, false));
        prop_assert!(world.cluster.worker_views().iter().all(|it| it.state == "up" || it.executors == 0));
        prop_assert_ne!(&view.arguments[0], "bad");
        let runners = world.machines.iter().map(|machine| machine.runners.len()).sum::<usize>();
        prop_assert_eq!(runners, view.runners.len());
    }
}
