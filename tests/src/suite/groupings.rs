//! Each grouping keeps its contract, and order between any two executors.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use koel::{Bolt, Context, Direct, Output, Result, Stream, Topology};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::{error, run, seeded};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Item {
    sender: usize,
    number: usize,
    key: String,
}

/// Emits each tuple with the index of the executor that got it.
#[derive(Clone, Default)]
struct Stamp(usize);

impl Bolt for Stamp {
    type Input = Item;
    type Outputs = Output<(usize, Item)>;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.0 = context.index();
        Ok(())
    }

    fn execute(&mut self, item: &Item, out: &mut Self::Outputs) -> Result<()> {
        out.emit_owned((self.0, item.clone()));
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    threads: usize,
    senders: usize,
    receivers: usize,
    tuples: usize,
    keys: usize,
}

fn shapes() -> impl Strategy<Value = Shape> {
    (1..4_usize, 1..5_usize, 1..12_usize, 0..2500_usize, 1..60_usize).prop_map(
        |(threads, senders, receivers, tuples, keys)| Shape {
            threads,
            senders,
            receivers,
            tuples,
            keys,
        },
    )
}

impl Shape {
    fn items(self, sender: usize) -> impl Iterator<Item = Item> {
        (0..self.tuples).map(move |number| {
            let key = (number * 7 + sender) % self.keys;
            Item { sender, number, key: format!("{key:0width$}", width = key % 30) }
        })
    }

    /// The executors that each tuple reached. It also checks that nothing overtook or repeated.
    fn deliver(
        self,
        group: impl FnOnce(Stream<Item>) -> Stream<Item>,
    ) -> BTreeMap<Item, Vec<usize>> {
        let topology = Topology::new().threads(self.threads);
        let items = topology
            .parallel_iter("send", move |context| self.items(context.index()))
            .parallelism(self.senders);
        let stamped = group(items)
            .apply("receive", Stamp::default())
            .parallelism(self.receivers)
            .collect("out");
        run(topology);
        let mut reached: BTreeMap<_, _> = (0..self.senders)
            .flat_map(|sender| self.items(sender))
            .map(|item| (item, vec![]))
            .collect();
        let mut latest = BTreeMap::new();
        for (receiver, item) in stamped.take() {
            assert!(
                latest.insert((item.sender, receiver), item.number) < Some(item.number),
                "{item:?} is out of order"
            );
            reached.get_mut(&item).unwrap().push(receiver);
        }
        reached.values_mut().for_each(|receivers| receivers.sort());
        reached
    }
}

/// The executors that saw each key. Every tuple must have reached exactly one.
fn by_key(reached: &BTreeMap<Item, Vec<usize>>) -> BTreeMap<&str, BTreeSet<usize>> {
    let mut executors: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (item, receivers) in reached {
        assert_eq!(receivers.len(), 1);
        executors.entry(item.key.as_str()).or_default().extend(receivers);
    }
    executors
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn shuffles_deliver_each_tuple_once(shape in shapes()) {
        for group in [Stream::shuffle, Stream::local_or_shuffle] {
            prop_assert!(shape.deliver(|items| group(&items)).values().all(|receivers| receivers.len() == 1));
        }
    }

    #[test]
    fn no_grouping_keeps_to_the_same_executor_where_it_can(shape in shapes(), same: bool) {
        let shape = Shape { receivers: if same { shape.senders } else { shape.receivers }, ..shape };
        for (item, receivers) in shape.deliver(|items| items.filter("cut", |_| true).unfused()) {
            prop_assert_eq!(receivers.len(), 1);
            prop_assert!(shape.senders != shape.receivers || receivers == [item.sender]);
        }
    }

    #[test]
    fn a_key_has_one_executor(shape in shapes()) {
        let borrowed = shape.deliver(|items| items.group_by(|item| &item.key).stream());
        prop_assert!(by_key(&borrowed).values().all(|executors| executors.len() == 1));
        let computed = shape.deliver(|items| items.group_by_value(|item| (item.key.len(), item.key.clone())).stream());
        prop_assert!(by_key(&computed).values().all(|executors| executors.len() == 1));
    }

    #[test]
    fn a_partial_key_has_at_most_two_executors(shape in shapes()) {
        let reached = shape.deliver(|items| items.partial_key(|item| &item.key));
        prop_assert!(by_key(&reached).values().all(|executors| executors.len() <= 2));
    }

    #[test]
    fn a_hot_partial_key_is_split_in_half(shape in shapes()) {
        let shape = Shape { keys: 1, receivers: shape.receivers + 1, tuples: shape.tuples * 2 + 2, ..shape };
        let mut counts = BTreeMap::<_, usize>::new();
        shape.deliver(|items| items.partial_key(|item| &item.key)).into_values().for_each(|to| *counts.entry(to).or_default() += 1);
        prop_assert_eq!(counts.into_values().collect::<Vec<_>>(), [shape.senders * shape.tuples / 2; 2]);
    }

    #[test]
    fn all_reaches_every_executor(shape in shapes()) {
        let everyone: Vec<_> = (0..shape.receivers).collect();
        prop_assert!(shape.deliver(|items| items.all()).values().all(|receivers| *receivers == everyone));
    }

    #[test]
    fn global_reaches_the_first_executor(shape in shapes()) {
        prop_assert!(shape.deliver(|items| items.global()).values().all(|receivers| *receivers == [0]));
    }

    #[test]
    fn direct_reaches_the_named_executor(shape in shapes()) {
        let pick = |item: &Item, out: &mut Direct<Item>| out.emit_to(item.number % out.receivers(), item);
        for (item, receivers) in shape.deliver(|items| items.fork("pick", pick)) {
            prop_assert_eq!(receivers, [item.number % shape.receivers]);
        }
    }

    #[test]
    fn custom_reaches_the_listed_executors(shape in shapes()) {
        let choose = |item: &Item, executors: usize| (item.number % 5..executors).step_by(3);
        for (item, receivers) in shape.deliver(|items| items.custom(choose)) {
            prop_assert_eq!(receivers, choose(&item, shape.receivers).collect::<Vec<_>>());
        }
    }
}

#[test]
fn many_keys_and_a_shuffle_use_every_executor() {
    let shape = Shape { threads: 2, senders: 1, receivers: 5, tuples: 5000, keys: 5000 };
    let used = |reached: BTreeMap<Item, Vec<usize>>| {
        reached.into_values().flatten().collect::<BTreeSet<_>>().len()
    };
    assert_eq!(used(shape.deliver(|items| items.group_by(|item| &item.key).stream())), 5);
    assert_eq!(used(shape.deliver(|items| items.shuffle())), 5);
}

#[test]
fn a_regrouped_direct_stream_follows_its_new_grouping() {
    let shape = Shape { threads: 2, senders: 2, receivers: 4, tuples: 500, keys: 9 };
    let pick = |item: &Item, out: &mut Direct<Item>| out.emit_to(item.number, item);
    let reached =
        shape.deliver(|items| items.fork("pick", pick).group_by(|item| &item.key).stream());
    assert!(by_key(&reached).values().all(|executors| executors.len() == 1));
}

#[test]
fn a_shuffle_passes_over_a_stuck_executor() {
    let topology = Topology::new().threads(2);
    let done = topology.counter("done");
    let stuck = topology.counter("stuck");
    let numbers = topology
        .iter("numbers", (0..50_000).map(|number| Item { sender: 0, number, key: String::new() }));
    let stamped = numbers.shuffle().apply_with("work", move |context| {
        Ok(Stuck { stuck: context.index() == 0, done: done.clone(), held: stuck.clone() })
    });
    stamped.parallelism(2).blocking();
    assert!(run(topology).counters["stuck"] <= 2);

    /// The first executor does nothing until the other has done nearly all the work.
    struct Stuck {
        stuck: bool,
        done: koel::Counter,
        held: koel::Counter,
    }

    impl Bolt for Stuck {
        type Input = Item;
        type Outputs = ();

        fn execute(&mut self, _: &Item, (): &mut ()) -> Result<()> {
            while self.stuck && self.done.get() < 49_998 {
                thread::sleep(Duration::from_millis(1));
            }
            if self.stuck { &self.held } else { &self.done }.increment();
            Ok(())
        }
    }
}

#[test]
fn local_or_shuffle_stays_on_the_thread_under_light_load() {
    let topology = Topology::new().threads(3);
    let thread = || format!("{:?}", thread::current().id());
    let senders = topology.parallel_iter("send", move |_| [thread()]);
    // This shifts the receivers, so that none with a sender's index is on that sender's thread.
    topology.iter("other", [()]);
    let stayed = senders
        .local_or_shuffle()
        .map("receive", move |sender| *sender == thread())
        .parallelism(6)
        .collect("out");
    run(topology);
    assert_eq!(stayed.take(), [true; 3]);
}

#[test]
fn an_executor_out_of_range_is_an_error() {
    let topology = Topology::new().threads(2);
    topology.iter("numbers", [1, 2]).custom(|number, _| [*number]).for_each("out", |_| ());
    assert_eq!(
        error(topology),
        "`numbers` failed: a tuple was sent to executor 2, but the receiving bolt has executors 0 to 1"
    );
}
