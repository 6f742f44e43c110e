//! Error policies: bounded restarts, dead letters with their undoing, and dropping aloud.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use koel::test::Collected;
use koel::{
    Bolt, DeadLetter, Direct, ExecutorState, Guarantee, List, Output, Result, Retries, Stream,
    Topology, anyhow, bail, ensure, permanent,
};

use super::{QUICKLY, checkpointed, error, run};

/// Says how often it has been asked about a number, in any executor or restart.
#[derive(Clone, Default)]
pub struct Tries(Arc<Mutex<HashMap<u64, u32>>>);

impl Tries {
    pub fn next(&self, number: u64) -> u32 {
        *self.0.lock().unwrap().entry(number).and_modify(|tries| *tries += 1).or_insert(1)
    }

    pub fn of(&self, number: u64) -> u32 {
        self.0.lock().unwrap()[&number]
    }
}

fn picky(number: u64) -> Result<u64> {
    assert!(number % 100 != 13, "unlucky");
    ensure!(number % 100 != 77, "too lucky");
    Ok(number)
}

fn lucky(below: u64) -> impl Iterator<Item = u64> + Clone {
    (0..below).filter(|number| ![13, 77].contains(&(number % 100)))
}

fn dead_numbers(dead: &Collected<DeadLetter>) -> Vec<u64> {
    let mut numbers: Vec<u64> = dead.take().iter().map(|letter| letter.tuple().unwrap()).collect();
    numbers.sort();
    numbers
}

type Build = fn(Stream<u64>) -> Stream<u64>;

/// Each fails on two numbers in a hundred, in another way of being given tuples.
const PICKY_BOLTS: [Build; 6] = [
    |numbers| numbers.try_map("picky", |&number| picky(number)),
    |numbers| numbers.shuffle().try_map("picky", |&number| picky(number)),
    |numbers| numbers.filter("picky", |&number| picky(number).unwrap() == number),
    |numbers| numbers.map_async("picky", 8, async |number| picky(number)),
    |numbers| numbers.try_map("picky", |&number| picky(number)).blocking(),
    |numbers| {
        let keyed = numbers.group_by_value(|number| number % 3).stream();
        keyed.bolt("picky", |&number, out| picky(number).map(|number| out.emit(&number)))
    },
];

#[test]
fn a_bad_tuple_is_tried_a_bounded_number_of_times_and_then_named() {
    for guarantee in [Guarantee::ExactlyOnce, Guarantee::AtLeastOnce] {
        for build in PICKY_BOLTS {
            let topology = checkpointed("memory://").threads(2).guarantee(guarantee);
            let numbers = topology.iter("numbers", lucky(3000).chain([13]).chain(lucky(3000)));
            build(numbers)
                .retries(Retries::times(2).back_off(Duration::from_millis(1)))
                .collect("out");
            let error = error(topology);
            assert!(
                error.starts_with("`picky` failed 3 times on 13: unlucky (a panic at"),
                "{error}"
            );
        }
    }
}

#[test]
fn a_long_tuple_is_shown_by_its_start_and_a_permanent_error_is_not_retried() {
    let topology = Topology::new();
    topology.iter("texts", ["é\n".repeat(9000)]).for_each("picky", |_| bail!("no"));
    assert_eq!(error(topology), format!("`picky` failed on \"{}é\\...: no", "é\\n".repeat(99)));

    let topology = checkpointed("memory://");
    let sink = topology
        .iter("numbers", [1])
        .for_each("picky", |_| Err(permanent(anyhow!("no table")).context("bad set-up")));
    sink.dead_letters(QUICKLY).collect("dead");
    assert_eq!(error(topology), "`picky` failed: bad set-up: no table");
}

#[test]
fn dead_letters_take_the_bad_tuples_under_every_guarantee() {
    for guarantee in [Guarantee::ExactlyOnce, Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let lazy: Build =
            |numbers| numbers.flat_map("picky", |&n| [n].into_iter().map(|n| picky(n).unwrap()));
        for build in PICKY_BOLTS.into_iter().chain([lazy]) {
            let topology = Topology::new().threads(2).guarantee(guarantee);
            let good = build(topology.iter("numbers", 0..300));
            let dead =
                good.dead_letters(Retries::times(1).back_off(Duration::ZERO)).collect("dead");
            let good = good.collect("good");
            let report = run(topology);
            assert_eq!((report.dead_letters, report.dropped, report.replayed), (6, 0, 0));
            assert!(good.sorted().into_iter().eq(lucky(300)));
            assert_eq!(dead_numbers(&dead), [13, 77, 113, 177, 213, 277]);
        }
    }
}

#[test]
fn a_dead_letter_says_who_failed_how_often_and_why() {
    let topology = Topology::new();
    let texts = topology.iter("texts", ["a\tb".to_owned()]).map_ref("text", String::as_str);
    let dead =
        texts.for_each("picky", |_| bail!("two\nlines")).dead_letters(QUICKLY).collect("dead");
    run(topology);
    let letter = dead.take().pop().unwrap();
    assert_eq!((letter.attempts, letter.tuple::<String>().unwrap().as_str()), (6, "a\tb"));
    assert_eq!(letter.to_string(), "picky\ttwo lines\t\"a\\tb\"");
}

#[test]
fn each_failed_try_is_undone_in_keyed_state_and_in_every_output() {
    let (topology, tries) = (checkpointed("memory://").threads(2), Tries::default());
    let keyed = topology.iter("numbers", 0..300_u64).group_by_value(|number| number % 100);
    let lists = keyed.bolt("picky", move |&number, list: &mut List<u64>, out| {
        list.push(number);
        out.emit_owned(Vec::from_iter(list.iter().copied()));
        out.emit_all([vec![]]);
        ensure!(number % 10 != 0 || tries.next(number) > 1, "not this time");
        picky(number).map(drop)
    });
    let dead = lists.dead_letters(Retries::times(1).back_off(Duration::ZERO)).collect("dead");
    let lists = lists.collect("lists");
    assert_eq!(run(topology).restarts, 0);
    let mut expected: Vec<Vec<u64>> = lucky(300)
        .flat_map(|number| [(number % 100..=number).step_by(100).collect(), vec![]])
        .collect();
    expected.sort();
    assert_eq!(lists.sorted(), expected);
    assert_eq!(dead_numbers(&dead).len(), 6);
}

#[test]
fn executor_state_and_direct_emits_are_undone_too() {
    #[derive(Clone, Default)]
    struct Keeper(Vec<u64>);

    impl Bolt for Keeper {
        type Input = u64;
        type Outputs = (Direct<u64>, Output<u64>);

        fn execute(&mut self, &number: &u64, (each, _): &mut Self::Outputs) -> Result<()> {
            self.0.push(number);
            each.emit_to(number as usize % each.receivers(), &number);
            picky(number).map(drop)
        }

        fn state(&mut self) -> Option<&mut dyn ExecutorState> {
            Some(&mut self.0)
        }

        fn finish(&mut self, (_, kept): &mut Self::Outputs) -> Result<()> {
            kept.emit_all(self.0.clone());
            Ok(())
        }
    }

    let topology = Topology::new().threads(2);
    let (each, kept) = topology.iter("numbers", 0..200).apply("keeper", Keeper::default());
    kept.dead_letters(Retries::NONE).collect("dead");
    let outs = [each.collect("each"), kept.collect("kept")];
    run(topology);
    assert!(outs.iter().all(|out| out.sorted().into_iter().eq(lucky(200))));
}

#[test]
fn dead_letters_that_would_be_lost_or_cannot_be_undone_are_refused() {
    type Build = fn(Stream<u8>);
    let cases: [(Build, &str); 3] = [
        (|numbers| _ = numbers.map("x", |n| *n).dead_letters(QUICKLY), "nothing takes them"),
        (
            |numbers| _ = numbers.group_by(|n| n).count("x").dead_letters(QUICKLY).collect("d"),
            "sums tuples up",
        ),
        (|numbers| _ = numbers.dead_letters(QUICKLY).collect("dead"), "it is a spout"),
    ];
    for (build, reason) in cases {
        let topology = Topology::new();
        build(topology.iter("numbers", [1]));
        assert!(error(topology).contains(reason));
    }
}

#[test]
fn at_most_once_drops_and_counts_just_the_bad_tuples() {
    for build in PICKY_BOLTS {
        let topology = Topology::new().threads(2).guarantee(Guarantee::AtMostOnce);
        let out = build(topology.iter("numbers", 0..5000)).collect("out");
        assert_eq!(run(topology).dropped, 100);
        assert!(out.sorted().into_iter().eq(lucky(5000)));
    }
}

#[test]
fn at_most_once_drops_the_rest_of_an_iterator_that_fails_after_a_pause() {
    let topology = Topology::new().guarantee(Guarantee::AtMostOnce);
    let long = topology
        .iter("starts", [0, 1])
        .flat_map("picky", |_| (0_u64..).inspect(|&number| assert!(number < 300_000, "too far")));
    long.shuffle().for_each("out", |_| ());
    let report = run(topology);
    assert_eq!((report.dropped, report.emitted["picky"]), (2, 600_000));
}

#[test]
fn a_restart_waits_for_a_long_call_in_another_executor() {
    let (topology, tries) = (checkpointed("memory://"), Tries::default());
    let (begun, calls) = (Arc::new(std::sync::Barrier::new(2)), tries.clone());
    let (numbers, entered) = (topology.iter("numbers", [1]), begun.clone());
    let slow = numbers.for_each("slow", move |_| {
        if calls.next(0) == 1 {
            entered.wait();
            // Longer than a run that cannot restart waits.
            std::thread::sleep(Duration::from_millis(2200));
        }
    });
    slow.blocking();
    let flaky = numbers.for_each("flaky", move |_| {
        (tries.next(1) > 1).then_some(()).ok_or_else(|| anyhow!("not now: {:?}", begun.wait()))
    });
    flaky.blocking();
    assert_eq!(run(topology).restarts, 1);
}
