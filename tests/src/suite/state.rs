//! Keyed state behaves like a map from keys to values, lists and maps.

use std::collections::BTreeMap;

use koel::test::BoltTest;
use koel::{KeyedBolt, KeyedState, List, Map, Output, Result, Topology, Value};
use proptest::prelude::*;

use super::{run, seeded};

type Snapshot = (Option<u8>, Vec<u8>, BTreeMap<u8, u8>);

#[derive(Clone)]
struct Machine;

impl KeyedBolt for Machine {
    type Input = (String, u8, u8);
    type Key = String;
    type State = (Value<u8>, List<u8>, Map<u8, u8>);
    type Outputs = Output<(String, Snapshot)>;

    fn execute(
        &mut self,
        &(_, action, n): &Self::Input,
        (value, list, map): &mut Self::State,
        _: &mut Self::Outputs,
    ) -> Result<()> {
        match action {
            0 => _ = value.set(n),
            1 => list.push(n),
            2 => *map.or_default(n) += 1,
            3 => _ = value.take(),
            4 => _ = list.pop_front(),
            5 => _ = map.remove(&n),
            _ => _ = (value.take(), list.take(), map.take()),
        }
        Ok(())
    }

    fn finish_key(
        &mut self,
        key: String,
        (mut value, mut list, mut map): Self::State,
        out: &mut Self::Outputs,
    ) -> Result<()> {
        out.emit_owned((key, (value.take(), list.take(), map.take())));
        Ok(())
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn state_matches_a_plain_map(steps in prop::collection::vec(("[a-f]{0,3}(-and-a-long-ending)?", 0..7_u8, 0..3_u8), 0..3000), threads in 1..4_usize) {
        let topology = Topology::new().threads(threads);
        let states = topology.iter("steps", steps.clone()).group_by(|step| &step.0).apply("machine", Machine).collect("out");
        run(topology);
        let mut model = BTreeMap::<_, Snapshot>::new();
        for (key, action, n) in steps {
            let state = model.entry(key).or_default();
            match action {
                0 => state.0 = Some(n),
                1 => state.1.push(n),
                2 => *state.2.entry(n).or_default() += 1,
                3 => state.0 = None,
                4 => _ = state.1.drain(..state.1.len().min(1)),
                5 => _ = state.2.remove(&n),
                _ => *state = Snapshot::default(),
            }
        }
        model.retain(|_, state| *state != Snapshot::default());
        prop_assert_eq!(states.sorted(), Vec::from_iter(model));
    }
}

#[test]
fn a_tick_can_read_and_expire_every_key() {
    /// Emits each key that was not seen since the tick before, and forgets it.
    struct Expire;

    impl KeyedBolt for Expire {
        type Input = str;
        type Key = String;
        type State = Value<bool>;
        type Outputs = (Output<String>, Output<usize>);

        fn execute(
            &mut self,
            _: &str,
            fresh: &mut Value<bool>,
            _: &mut Self::Outputs,
        ) -> Result<()> {
            fresh.set(true);
            Ok(())
        }

        fn tick(
            &mut self,
            keys: &mut KeyedState<String, Value<bool>>,
            (expired, sizes): &mut Self::Outputs,
        ) -> Result<()> {
            keys.for_each(|key, fresh| {
                if fresh.set(false) == Some(false) {
                    fresh.take();
                    expired.emit_owned(key);
                }
            })?;
            sizes.emit(&keys.len());
            Ok(())
        }
    }

    let (expired, sizes) = BoltTest::keyed(Expire, |word| word)
        .feed(["a", "b"])
        .tick()
        .feed(["b"])
        .tick()
        .tick()
        .finish()
        .unwrap();
    assert_eq!(expired, ["a", "b"]);
    assert_eq!(sizes, [2, 1, 0]);

    let forget = |_: &mut Expire, _: &String, fresh: &mut Value<bool>, _: &mut _| {
        fresh.take();
        Ok(())
    };
    let test = BoltTest::keyed(Expire, |word| word).feed(["a", "b"]).feed_keyed(
        ["a".to_owned()],
        |word| word,
        forget,
    );
    assert_eq!(test.tick().tick().finish().unwrap().0, ["b"]);
}

#[test]
fn a_closure_gets_its_keys_state() {
    let topology = Topology::new().threads(2);
    let visits = topology.iter("visits", [(1, 'a'), (2, 'b'), (1, 'c')]).group_by(|(user, _)| user);
    let paths = visits.bolt("path", |&(_, page), pages: &mut List<char>, out| {
        pages.push(page);
        out.emit_owned(pages.iter().collect::<String>());
    });
    let paths = paths.collect("out");
    run(topology);
    assert_eq!(paths.sorted(), ["a", "ac", "b"]);
}
