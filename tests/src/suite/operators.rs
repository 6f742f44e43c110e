//! The built-in operators give what a plain loop gives.

use std::collections::{BTreeMap, BTreeSet};

use koel::Topology;
use proptest::prelude::*;

use super::{outcome, run, seeded};

fn totals<A>(
    pairs: &[(String, i64)],
    mut add: impl FnMut(Option<A>, i64) -> A,
) -> Vec<(String, A)> {
    let mut totals = BTreeMap::new();
    for (key, value) in pairs {
        let total = add(totals.remove(key), *value);
        totals.insert(key.clone(), total);
    }
    totals.into_iter().collect()
}

/// Keys are empty, short, long, and too long for a combiner to keep.
fn pairs() -> impl Strategy<Value = Vec<(String, i64)>> {
    let key = (0..900_usize).prop_map(|id| id.to_string().repeat([0, 1, 1, 1, 5, 6, 100][id % 7]));
    prop::collection::vec((key, -99..99_i64), 0..4000)
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn aggregates_match_a_loop(pairs in pairs(), threads in 1..4_usize) {
        let topology = Topology::new().threads(threads);
        let (left, right) = pairs.split_at(pairs.len() / 3);
        let merged = topology.iter("left", left.to_vec()).merge(&topology.iter("right", right.to_vec()).shuffle().filter("spread", |_| true));
        let keyed = merged.group_by(|(key, _)| key);
        let counts = keyed.count("count").collect("counts");
        let words = merged.map_ref("word", |(key, _)| key.as_str()).group_by(|word| word).count("word-count").collect("word-counts");
        let bytes = merged.map_ref("bytes", |(key, _)| key.as_bytes()).group_by(|bytes| bytes).count("byte-count").collect("byte-counts");
        let largest = keyed.reduce("max", |max, pair| max.1 = max.1.max(pair.1)).map("value", |(key, pair)| (key.clone(), pair.1)).collect("largest");
        let distinct = keyed.aggregate("set", |pair| BTreeSet::from([pair.1]), |set, more| set.extend(more)).collect("distinct");
        let running = keyed.running_aggregate("sum", |pair| pair.1, |sum, more| *sum += more).collect("running");
        run(topology);

        let expected = totals(&pairs, |count, _| count.unwrap_or(0_u64) + 1);
        prop_assert_eq!(&counts.sorted(), &expected);
        prop_assert_eq!(&words.sorted(), &expected);
        prop_assert!(bytes.sorted().into_iter().eq(expected.into_iter().map(|(key, count)| (key.into_bytes(), count))));
        prop_assert_eq!(largest.sorted(), totals(&pairs, |max, value| value.max(max.unwrap_or(value))));
        prop_assert_eq!(distinct.sorted(), totals(&pairs, |set: Option<BTreeSet<_>>, value| set.into_iter().flatten().chain([value]).collect()));
        let latest: BTreeMap<_, _> = running.take().into_iter().collect();
        prop_assert_eq!(Vec::from_iter(latest), totals(&pairs, |sum, value| sum.unwrap_or(0) + value));
    }

    #[test]
    fn an_aggregate_sees_one_senders_tuples_in_order(pairs in pairs()) {
        let topology = Topology::new().threads(2);
        // Borrowed and owned tuples take different ways into the combiner.
        let mixed = topology.iter("pairs", pairs.clone()).bolt("mix", |pair, out| if pair.1 % 2 == 0 { out.emit(pair) } else { out.emit_owned(pair.clone()) });
        let lists = mixed.group_by(|(key, _)| key).aggregate("list", |pair| vec![pair.1], |list, more| list.extend(more)).collect("out");
        run(topology);
        prop_assert_eq!(lists.sorted(), totals(&pairs, |list: Option<Vec<_>>, value| [list.unwrap_or_default(), vec![value]].concat()));
    }

    #[test]
    fn a_chain_gives_the_same_fused_or_cut(numbers in prop::collection::vec(0..50_u32, 0..300), cuts: [bool; 3]) {
        let topology = Topology::new().threads(2);
        let cut = |stream: koel::Stream<u32>, cut| if cut { stream.unfused() } else { stream };
        let stream = cut(topology.iter("numbers", numbers.clone()).map("map", |n| n * 3), cuts[0]);
        let stream = cut(stream.filter("filter", |n| n % 2 == 1), cuts[1]);
        let out = cut(stream.flat_map("flat-map", |&n| 0..n), cuts[2]).collect("out");
        let report = run(topology);
        let expected: Vec<_> = numbers.iter().map(|n| n * 3).filter(|n| n % 2 == 1).flat_map(|n| 0..n).collect();
        prop_assert_eq!(report.emitted["flat-map"], expected.len() as u64);
        prop_assert_eq!(out.take(), expected);
    }
}

#[test]
fn a_key_that_is_part_of_a_text_tuple_is_not_the_whole() {
    let topology = Topology::new().threads(2);
    let words = topology
        .iter("words", ["ab", "ac", "b", "a"].map(String::from))
        .map_ref("text", String::as_str);
    let initials = words.group_by(|word| &word[..1]).count("count").collect("out");
    run(topology);
    assert_eq!(initials.sorted(), [("a".to_owned(), 3), ("b".to_owned(), 1)]);
}

#[test]
fn a_fused_bolt_sees_the_senders_own_bytes() {
    let topology = Topology::new();
    let text = "borrowed all the way";
    let texts = topology.iter("start", [()]).bolt("emit", move |(), out| out.emit(text));
    let same = texts
        .filter("pass", |_| true)
        .map("compare", move |seen| std::ptr::eq(seen, text))
        .collect("out");
    run(topology);
    assert_eq!(same.take(), [true]);
}

#[test]
fn a_very_long_chain_runs() {
    let topology = Topology::new().threads(2);
    let out = (0..1000)
        .fold(topology.iter("start", [0_u32]), |stream, step| {
            stream.map(&format!("add-{step}"), |n| n + 1)
        })
        .collect("out");
    run(topology);
    assert_eq!(out.take(), [1000]);
}

#[test]
fn a_running_count_reports_as_soon_as_the_input_pauses() {
    let topology = Topology::new().threads(2);
    let (send, receive) = std::sync::mpsc::channel();
    let counts = topology
        .iter_once("words", receive)
        .blocking()
        .group_by(|word: &char| word)
        .running_count("count")
        .collect("out");
    let run = topology.start().unwrap();
    for count in 1..=3 {
        send.send('a').unwrap();
        counts.wait_for(|counts| counts.last() == Some(&('a', count)));
    }
    drop(send);
    outcome(run).unwrap();
    assert_eq!(counts.take().len(), 3);
}

#[test]
fn counters_add_up_across_executors() {
    let topology = Topology::new().threads(3);
    let odd = topology.counter("odd");
    topology
        .parallel_iter("numbers", |_| 0..1000_u64)
        .shuffle()
        .for_each("tally", move |n| odd.add(n % 2));
    assert_eq!(run(topology).counters["odd"], 1500);
}
