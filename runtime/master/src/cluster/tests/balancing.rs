//! The control loop, in simulated time.

use super::*;

const SOON: Duration = Duration::from_secs(15);
const FIVE_MINUTES: Duration = Duration::from_secs(300);

fn busy(cpu: f64) -> Demand {
    Demand { cpu, noise: 0.3, ..Demand::default() }
}

/// How many bolts each worker has.
fn bolts(world: &World) -> Vec<usize> {
    let seating = world.seating();
    let homes = &seating.layout.homes[seating.parallelism as usize..];
    let count = |number| homes.iter().filter(|home| **home == Some(worker(number))).count();
    (0..world.machines.len()).map(count).collect()
}

#[track_caller]
fn assert_settled(world: &mut World) -> TopologyView {
    let (before, after) = (world.pass(2 * SOON), world.pass(FIVE_MINUTES));
    assert_eq!((after.epoch, &after.moves), (before.epoch, &before.moves));
    after
}

#[test]
fn a_worker_that_joins_or_is_slowed_is_adapted_to_and_then_nothing_moves() {
    for method in [Method::Cuckoo, Method::Paper] {
        let mut world = World::with(method, &[1.0; 3], busy(1.8));
        assert!(assert_settled(&mut world).moves.is_empty());
        world.join(3.0, &[]);
        let view = world.pass(SOON);
        assert!(bolts(&world)[3] >= 2 && view.moves[0].predicted_gain > Some(1.15), "{view:#?}");
        assert!(assert_settled(&mut world).moves[0].observed_gain > Some(1.15));

        world.machines[3].available = having(0.75);
        world.pass(SOON);
        assert!(bolts(&world)[3] <= 1, "{method}: {:?}", bolts(&world));
        assert_settled(&mut world);
    }
}

#[test]
fn round_robin_moves_only_when_it_is_asked_to() {
    let mut world = World::with(Method::RoundRobin, &[1.0; 2], busy(1.8));
    world.pass(SOON);
    world.join(1.0, &[]);
    assert!(assert_settled(&mut world).moves.is_empty());
    world.act(Action::Rebalance(Rebalance::default())).unwrap();
    assert!(!world.pass(SOON).moving && bolts(&world)[2] > 0);
}

#[test]
fn a_hot_key_is_given_an_executor_to_itself_reported_and_not_chased() {
    let mut world = World::with(Method::Cuckoo, &[1.0; 2], Demand { hot: 0.3, ..busy(1.2) });
    let view = assert_settled(&mut world);
    assert_eq!(world.seating().layout.cuts["bolt"][..2], [0, 1]);
    assert!(view.balance.findings[0].contains("`bolt` has a hot key, with about 30%"), "{view:#?}");

    let mut world = World::with(Method::Cuckoo, &[1.0; 2], Demand { hot: 0.9, ..busy(0.9) });
    assert_settled(&mut world);
    assert!(world.seating().layout.cuts.is_empty());
}

#[test]
fn no_gain_in_cpu_is_planned_past_a_workers_memory_and_a_shortage_is_named() {
    let mut world =
        World::with(Method::Cuckoo, &[1.0; 3], Demand { state: 300_000_000, ..busy(4.5) });
    let view = assert_settled(&mut world);
    assert!(
        view.state == State::Running && view.balance.findings[0].starts_with("cpu on worker `w")
    );
    world.join(32.0, &[]);
    assert_settled(&mut world);
    assert!(bolts(&world).iter().all(|bolts| *bolts <= 2), "{:?}", bolts(&world));
}

#[test]
fn a_component_waits_for_a_worker_with_its_label_and_stays_on_such_workers() {
    let demand = Demand { bolt_labels: ["gpu".into()].into(), ..busy(1.5) };
    let mut world = World::with(Method::Cuckoo, &[8.0], demand);
    assert!(world.pass(SOON).reason.unwrap().contains("`--label gpu`, for `bolt`"));
    world.join(1.0, &["gpu"]);
    assert_settled(&mut world);
    assert_eq!(bolts(&world), [0, 8]);
    assert!(
        world.cluster.drain(&worker(1), true).unwrap_err().to_string().contains("`bolt` of `t`")
    );
}

#[test]
fn a_rescale_that_is_held_up_has_no_scenario_and_keeps_no_other_topology_waiting() {
    let mut world = World::with(Method::Cuckoo, &[1.0; 2], busy(1.0));
    world.cluster.submit(name("other"), code("good"), false, TopologyId(2)).unwrap();
    world.pass(SOON);
    world
        .act(Action::Rebalance(Rebalance { scale: [("bolt".into(), 9)].into(), moves: Vec::new() }))
        .unwrap();
    world.holds_moves_up = true;
    assert!(
        world.pass(TIMEOUT).moving && matches!(world.cluster.scenario(), Err(Refusal::Later(_)))
    );
    world.cluster.act(&name("other"), Action::Rebalance(Rebalance::default())).unwrap();
    assert!(world.pass(SOON).moving);
    assert!(!world.cluster.find(&name("other")).unwrap().seating.moves.is_asked);
    assert_eq!(world.pass(4 * SOON).move_error.unwrap(), "it took more than 60 s");
}
