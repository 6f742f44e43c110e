//! Groups, trees and super nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

fn parents(layout: &Layout) -> BTreeMap<BrokerId, Option<BrokerId>> {
    layout.members().map(|(place, it)| (it.id, layout.parent(place).map(|it| it.id))).collect()
}

fn liking(id: u64, pattern: &str) -> Candidate {
    Candidate { likes: [&pattern.parse().unwrap()].into_iter().collect(), ..candidate(id, 0) }
}

#[test]
fn a_join_or_a_death_moves_few_others_and_keeps_groups_within_their_zone_and_size() {
    let (mut random, mut layout, mut candidates) =
        (Random::seed_from_u64(1), Layout::default(), Vec::new());
    let mut moves = 0;
    for step in 0..3000 {
        let (before, groups) = (parents(&layout), layout.groups.len());
        match candidates.is_empty() || random.random_bool(if step < 1500 { 0.7 } else { 0.3 }) {
            true => candidates.push(Candidate {
                spare: random.random(),
                ..candidate(step, random.random_range(0..5))
            }),
            false => drop(candidates.swap_remove(random.random_range(0..candidates.len()))),
        }
        assert!(
            layout.arrange(&candidates, step + 1, false) && !layout.arrange(&candidates, 0, false)
        );
        let after = parents(&layout);
        assert!(after.keys().eq(BTreeSet::from_iter(candidates.iter().map(|it| &it.member.id))));
        assert!(
            layout
                .groups
                .iter()
                .all(|all| all.len() <= 16 && all.iter().all(|it| it.zone == all[0].zone))
        );
        let moved = after
            .iter()
            .filter(|(id, parent)| before.get(id).is_some_and(|it| it != *parent))
            .count();
        assert!(moved <= if groups == layout.groups.len() { 10 } else { 16 }, "{moved}");
        moves += moved;
    }
    assert!(moves < 2 * 3000, "{moves}");
}

#[test]
fn the_strongest_broker_succeeds_a_super_node_and_a_slightly_stronger_one_does_not_unseat_it() {
    let mut candidates = Vec::from_iter((0..6).map(|id| Candidate {
        spare: [8.0, 1.0, 5.0, 2.0, 1.0, 3.0][id],
        ..candidate(id as u64, 0)
    }));
    let mut layout = Layout::default();
    let mut head = |candidates: &[Candidate]| {
        layout.arrange(candidates, 1, true);
        layout.groups[0][0].id.0
    };
    assert_eq!([head(&candidates), head(&candidates[1..])], [0, 2]);
    assert_eq!(head(&candidates), 2);
    candidates[0].spare = 16.0;
    assert_eq!(head(&candidates), 0);
}

#[test]
fn brokers_that_subscribe_alike_come_together() {
    let families = |layout: &Layout| {
        Vec::from_iter(
            layout
                .groups
                .iter()
                .map(|all| BTreeSet::from_iter(all.iter().map(|it| it.id.0 % 2)).len()),
        )
    };
    let alike =
        Vec::from_iter((0..10).map(|id| liking(id, ["drones.>", "orders.*"][id as usize % 2])));
    let new = || Layout { shape: Shape { group: 9, ..Shape::default() }, ..Layout::default() };
    let mut split = new();
    split.arrange(&alike, 1, false);
    assert_eq!(families(&split), [1, 1]);

    let mut later = new();
    later.arrange(&Vec::from_iter((0..10).map(|id| candidate(id, 0))), 1, false);
    assert_eq!(families(&later), [2, 2]);
    let rounds = (2..10).take_while(|version| later.arrange(&alike, *version, true)).count();
    assert!(families(&later) == [1, 1] && rounds < 5, "{later:#?}");
}
