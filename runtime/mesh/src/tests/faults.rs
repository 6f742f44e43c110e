//! Broken links, slow subscribers, and the gateways.

use std::time::Duration;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// A chain 2 - 1 - 0 in one zone, with a publisher at 0 and subscribers at 1 and 2.
fn chain() -> (World, usize, [usize; 2]) {
    let mut world = World::new(1, Shape { fan_out: 1, ..Shape::default() }, &[], [0; 3]);
    let subscribers = [1, 2].map(|at| world.subscribe(at, "t", None));
    let publisher = world.simulation.publisher(HolderId(0), "t").unwrap();
    (world, publisher, subscribers)
}

impl World {
    fn send(&mut self, publisher: usize, events: &[impl serde::Serialize]) {
        self.simulation.publish(publisher, events).unwrap();
        self.simulation.run();
    }

    fn wait(&mut self, time: Duration) {
        self.simulation.wait(time);
        self.simulation.run();
    }

    fn cut(&mut self, one: u64, other: u64, is_cut: bool) {
        self.simulation.cut(HolderId(one), HolderId(other), is_cut);
        self.simulation.run();
    }
}

#[test]
fn a_link_that_comes_back_is_repaired_with_no_master() {
    let (mut world, publisher, [near, far]) = chain();
    world.cut(1, 2, true);
    world.send(publisher, &[1, 2]);
    let late = world.subscribe(2, "other", None);
    world.wait(9 * SECOND);
    let waiting = |world: &World| {
        (world.simulation.clients[publisher].under_way, world.simulation.clients[late].is_confirmed)
    };
    assert_eq!((waiting(&world), world.got(near).len(), world.got(far).len()), ((1, false), 2, 0));
    world.cut(1, 2, false);
    assert!(waiting(&world) == (0, true) && world.got(near) == [1, 2] && world.got(far) == [1, 2]);
}

#[test]
fn publishers_go_on_past_a_long_cut_and_those_behind_it_are_told_even_after_the_publisher_has_left()
{
    let (mut world, publisher, [near, far]) = chain();
    world.cut(1, 2, true);
    world.send(publisher, &[1]);
    world.wait(11 * SECOND);
    world.send(publisher, &[2]);
    assert_eq!(world.simulation.clients[publisher].under_way, 0);
    world.simulation.close(publisher);
    world.cut(1, 2, false);
    assert!(world.got(near) == [1, 2] && world.got(far) == [Value::Null]);
}

#[test]
fn a_broker_that_was_out_of_the_layout_sends_its_subscribers_away() {
    let (mut world, publisher, [near, far]) = chain();
    world.cut(1, 2, true);
    world.forget(HolderId(2));
    world.arrange();
    world.send(publisher, &[1]);
    world.cut(1, 2, false);
    world.candidates.push(candidate(2, 0));
    world.arrange();
    world.simulation.run();
    assert_eq!([near, far].map(|it| world.simulation.clients[it].is_dismissed), [false, true]);
}

#[test]
fn a_newcomer_that_cannot_be_reached_holds_up_no_delivery_for_long() {
    for zone in [0, 2] {
        let mut world = World::new(1, Shape { k: 2, ..Shape::default() }, &[], [0, 0, 1]);
        let (subscriber, publisher) =
            (world.subscribe(1, "t", None), world.simulation.publisher(HolderId(0), "t").unwrap());
        (0..3).for_each(|other| world.cut(other, 9, true));
        world.join(9, zone);
        world.arrange();
        world.send(publisher, &[1]);
        world.wait(4 * SECOND);
        assert_eq!(world.got(subscriber), [1]);
    }
}

#[test]
fn a_subscriber_that_takes_nothing_pushes_back_for_a_while_and_is_then_cut_off() {
    let (mut world, publisher, [near, far]) = chain();
    world.simulation.clients[near].is_stalled = true;
    let event = ["x".repeat(1 << 19)];
    let mut sent = 0;
    while world.simulation.clients[publisher].under_way == 0 {
        world.send(publisher, &event);
        sent += 1;
    }
    world.wait(2 * SECOND);
    assert_eq!((sent, world.simulation.clients[publisher].under_way), (16, 1));
    world.wait(2 * SECOND);
    world.send(publisher, &event);
    assert_eq!(
        (
            world.simulation.clients[publisher].under_way,
            world.simulation.clients[near].is_dismissed
        ),
        (0, true)
    );
    assert_eq!([near, far].map(|it| world.got(it).len()), [16, 17]);
}

#[test]
fn gateways_keep_to_their_rules_also_where_events_only_pass_through() {
    let rules = ["z0 export a.>", "z1 import a.x", "* deny a.secret"];
    let mut world =
        World::new(1, Shape { k: 2, group: 1, fan_out: 1 }, &rules, [0, 1, 2, 0, 1, 2, 1, 1]);
    let subscribers = Vec::from_iter((0..8).map(|at| world.subscribe(at, ">", None)));
    for topic in ["a.x", "a.y", "b"] {
        let publisher = world.simulation.publisher(HolderId(0), topic).unwrap();
        world.send(publisher, &[topic]);
    }
    assert_eq!(
        Vec::from_iter(subscribers.iter().map(|it| world.got(*it).len())),
        [3, 1, 2, 3, 1, 2, 1, 1]
    );
    assert_eq!(world.simulation.report(HolderId(0)).unwrap().counters.blocked, 2);
    let refusal = world.simulation.publisher(HolderId(1), "a.secret").unwrap_err().to_string();
    assert_eq!(refusal, "cannot publish to `a.secret`: the rule `* deny a.secret` forbids it");
    assert!(
        world
            .simulation
            .subscribe(HolderId(1), Subscription::new("a.secret", None).unwrap())
            .is_err()
    );
}

#[test]
fn a_rate_limit_delays_what_enters_the_core_and_drops_nothing() {
    let mut world = World::new(1, Shape::default(), &["z0 limit t 10"], [0, 1]);
    let (subscribers, publisher) = (
        [0, 1].map(|at| world.subscribe(at, "t", None)),
        world.simulation.publisher(HolderId(0), "t").unwrap(),
    );
    world.wait(60 * SECOND);
    (0..8).for_each(|batch| world.send(publisher, &[batch; 5]));
    let counts = [0, 1, 1, 1].map(|seconds| {
        world.wait(seconds * SECOND);
        subscribers.map(|it| world.got(it).len())
    });
    assert_eq!(counts, [[40, 10], [40, 20], [40, 30], [40, 40]]);
    assert_eq!(world.got(subscribers[0]), world.got(subscribers[1]));
}

#[test]
fn a_broker_that_only_the_master_has_lost_learns_so_from_its_neighbour() {
    let (mut world, _, [_, far]) = chain();
    let publisher = world.simulation.publisher(HolderId(2), "t").unwrap();
    world.forget(HolderId(2));
    world.arrange();
    world.simulation.run();
    assert!([far, publisher].iter().all(|it| world.simulation.clients[*it].is_dismissed));
}

#[test]
fn a_subscriber_that_came_while_a_publisher_was_cut_off_is_told_of_the_gap() {
    let (mut world, ..) = chain();
    let publisher = world.simulation.publisher(HolderId(2), "new").unwrap();
    world.cut(1, 2, true);
    world.forget(HolderId(2));
    world.arrange();
    let [late, other] = ["new", "other"].map(|topic| world.subscribe(0, topic, None));
    world.send(publisher, &[1]);
    world.simulation.close(publisher);
    world.candidates.push(candidate(2, 0));
    world.arrange();
    world.cut(1, 2, false);
    assert!(world.got(late) == [Value::Null] && world.got(other).is_empty());
}

#[test]
fn a_subscriber_that_keeps_holding_its_publisher_up_is_cut_off_though_it_makes_progress() {
    let (mut world, publisher, [near, _]) = chain();
    let event = ["x".repeat(1 << 19)];
    world.simulation.clients[near].is_stalled = true;
    (0..16).for_each(|_| world.send(publisher, &event));
    let seconds = (1..).take_while(|seconds| {
        world.simulation.took(near, seconds * ((1 << 19) + 600));
        world.send(publisher, &event);
        world.wait(SECOND);
        !world.simulation.clients[near].is_dismissed
    });
    assert_eq!(seconds.take(30).count(), 10);
}
