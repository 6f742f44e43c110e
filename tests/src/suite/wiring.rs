//! Bolts with several inputs and several outputs.

use koel::{Bolt, KeyedBolt, Output, Result, Topology, Value};

use super::run;

#[test]
fn each_output_has_its_own_type_and_readers() {
    let topology = Topology::new().threads(2);
    let texts = topology.iter("texts", ["1", "x", "22"].map(String::from));
    let (numbers, _unread, rejects) = texts.fork(
        "parse",
        |text, (numbers, unread, rejects): &mut (Output<u64>, Output<u64>, Output<str>)| {
            unread.emit(&0);
            text.parse().map_or_else(|_| rejects.emit(text), |number| numbers.emit_owned(number));
        },
    );
    let (fused, apart, rejects) =
        (numbers.collect("fused"), numbers.shuffle().collect("apart"), rejects.collect("rejects"));
    run(topology);
    assert_eq!(
        (fused.take(), apart.sorted(), rejects.take()),
        (vec![1, 22], vec![1, 22], vec!["x".to_owned()])
    );
}

#[test]
fn each_input_has_its_own_type_and_grouping() {
    #[derive(Clone, Default)]
    struct Tally {
        sum: u64,
        notes: String,
    }

    impl Bolt for Tally {
        type Input = u64;
        type Outputs = Output<(String, u64)>;

        fn execute(&mut self, number: &u64, _: &mut Self::Outputs) -> Result<()> {
            self.sum += number;
            Ok(())
        }

        fn finish(&mut self, out: &mut Self::Outputs) -> Result<()> {
            out.emit_owned((self.notes.clone(), self.sum));
            Ok(())
        }
    }

    let topology = Topology::new().threads(3);
    let notes = topology.iter("notes", ['a', 'b']).all();
    let tally = topology.iter("numbers", 1..=1000).shuffle().connect("tally", Tally::default());
    let take_note = |tally: &mut Tally, note: &char, _: &mut _| {
        tally.notes.push(*note);
        Ok(())
    };
    let tallies = tally.also(&notes, take_note).outputs().collect("out");
    run(topology);
    let (notes, sums): (Vec<_>, Vec<_>) = tallies.take().into_iter().unzip();
    assert_eq!(notes, ["ab"; 3]);
    assert_eq!(sums.iter().sum::<u64>(), 500_500);
}

#[test]
fn two_keyed_inputs_share_the_state_of_a_key() {
    #[derive(Clone, Default)]
    struct Balance {
        fee: i64,
    }

    impl KeyedBolt for Balance {
        type Input = (String, i64);
        type Key = String;
        type State = Value<i64>;
        type Outputs = Output<(String, i64)>;

        fn execute(
            &mut self,
            (_, amount): &(String, i64),
            balance: &mut Value<i64>,
            _: &mut Self::Outputs,
        ) -> Result<()> {
            *balance.or_default() += amount;
            Ok(())
        }

        fn finish_key(
            &mut self,
            account: String,
            mut balance: Value<i64>,
            out: &mut Self::Outputs,
        ) -> Result<()> {
            out.emit_owned((account, *balance.or_default() - self.fee));
            Ok(())
        }
    }

    let topology = Topology::new().threads(3);
    let account = |id: usize| format!("{id:0width$}", width = id % 25);
    let deposits = topology.iter("deposits", (0..500).map(move |id| (account(id), 10)));
    let withdrawals =
        topology.iter("withdrawals", (0..500).map(account)).map_ref("account", String::as_str);
    let balances = deposits
        .group_by(|(account, _)| account)
        .connect("balance", Balance::default())
        .also_keyed(&withdrawals.group_by(|account| account), |_, _, balance, _| {
            *balance.or_default() -= 1;
            Ok(())
        })
        .also(&topology.iter("fees", [2]).all(), |bolt, fee, _| {
            bolt.fee = *fee;
            Ok(())
        })
        .outputs()
        .collect("out");
    run(topology);
    let balances = balances.take();
    assert_eq!(balances.len(), 500);
    assert!(balances.iter().all(|(_, balance)| *balance == 7));
}

#[test]
fn a_stream_merged_with_itself_has_each_tuple_twice() {
    let topology = Topology::new().threads(2);
    let numbers = topology.iter("numbers", [1, 2]);
    let twice = numbers.merge(&numbers).collect("out");
    run(topology);
    assert_eq!(twice.sorted(), [1, 1, 2, 2]);
}
