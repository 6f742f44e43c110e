//! The hooks of a run, in order, and the difference between finishing and stopping.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use koel::{Bolt, Context, Control, Ending, Next, Output, Result, Spout, Topology};

use super::{outcome, run, wait_until};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, line: impl Into<String>) -> Result<()> {
        self.0.lock().unwrap().push(line.into());
        Ok(())
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

#[derive(Clone)]
struct OneTuple(Log, bool);

impl Spout for OneTuple {
    type Outputs = Output<str>;

    fn open(&mut self, _: &mut Context) -> Result<()> {
        self.0.note("spout open")
    }

    fn next(&mut self, out: &mut Output<str>) -> Result<Next> {
        if !std::mem::replace(&mut self.1, true) {
            out.emit("first");
        }
        Ok(Next::Idle)
    }

    fn finish(&mut self, out: &mut Output<str>) -> Result<()> {
        out.emit("last");
        Ok(())
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        self.0.note(format!("spout close {ending:?}"))
    }
}

#[derive(Clone)]
struct Recorder(Log);

impl Bolt for Recorder {
    type Input = str;
    type Outputs = ();

    fn open(&mut self, _: &mut Context) -> Result<()> {
        self.0.note("bolt open")
    }

    fn execute(&mut self, tuple: &str, (): &mut ()) -> Result<()> {
        self.0.note(tuple)
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        self.0.note("bolt finish")
    }

    fn close(&mut self, ending: Ending) -> Result<()> {
        self.0.note(format!("bolt close {ending:?}"))
    }
}

/// The same on one thread whether the joint is fused or cut.
fn transcript(end: fn(&Control)) -> Vec<String> {
    let [fused, cut] = [true, false].map(|fused| {
        let (topology, log) = (Topology::new().threads(1), Log::default());
        let sink = topology
            .spout("spout", OneTuple(log.clone(), false))
            .sink("bolt", Recorder(log.clone()));
        if !fused {
            sink.unfused();
        }
        let run = topology.start().unwrap();
        wait_until(|| log.lines().len() == 3);
        end(&run.control());
        let _ = outcome(run);
        // Executors close in no set order.
        let mut lines = log.lines();
        let closes = lines.len() - 2;
        lines[closes..].sort_by(|a, b| b.cmp(a));
        lines
    });
    assert_eq!(fused, cut);
    assert_eq!(fused[..3], ["spout open", "bolt open", "first"]);
    fused[3..].to_vec()
}

#[test]
fn finishing_fires_results_and_then_closes() {
    assert_eq!(
        transcript(Control::finish),
        ["last", "bolt finish", "spout close Finished", "bolt close Finished"]
    );
}

#[test]
fn stopping_fires_nothing() {
    assert_eq!(transcript(Control::stop), ["spout close Stopped", "bolt close Stopped"]);
}

#[test]
fn aborting_tells_everything_not_to_commit() {
    assert_eq!(transcript(Control::abort), ["spout close Failed", "bolt close Failed"]);
}

#[test]
fn both_endings_process_every_emitted_tuple() {
    for (end, ending) in
        [(Control::finish as fn(&Control), Ending::Finished), (Control::stop, Ending::Stopped)]
    {
        let topology = Topology::new().threads(2);
        let keyed = topology.parallel_iter("ones", |_| std::iter::repeat(1_u8)).group_by(|one| one);
        let (total, running) = (
            keyed.count("final").collect("final-out"),
            keyed.running_count("running").collect("running-out"),
        );
        let run = topology.start().unwrap();
        running.wait_for(|updates| !updates.is_empty());
        end(&run.control());
        let report = outcome(run).unwrap();
        assert_eq!(report.ending, ending);
        assert_eq!(running.take().last(), Some(&(1, report.emitted["ones"])));
        assert_eq!(
            total.take(),
            Vec::from_iter((ending == Ending::Finished).then_some((1, report.emitted["ones"])))
        );
    }
}

#[test]
fn ticks_come_with_no_input_and_under_full_load() {
    #[derive(Clone)]
    struct Ticker;

    impl Bolt for Ticker {
        type Input = u64;
        type Outputs = Output<()>;

        fn open(&mut self, context: &mut Context) -> Result<()> {
            context.tick_every(Duration::from_millis(5));
            Ok(())
        }

        fn execute(&mut self, _: &u64, _: &mut Output<()>) -> Result<()> {
            Ok(())
        }

        fn tick(&mut self, out: &mut Output<()>) -> Result<()> {
            out.emit(&());
            Ok(())
        }
    }

    let topology = Topology::new().threads(1);
    let quiet = topology.spout_fn("quiet", |_| Ok(Next::Idle));
    let ticks = [
        quiet.apply("fused", Ticker).collect("a"),
        quiet.apply("blocking", Ticker).blocking().collect("b"),
        topology
            .iter("start", [0])
            .flat_map("flood", |_| 0..)
            .apply("flooded", Ticker)
            .collect("c"),
    ];
    let run = topology.start().unwrap();
    ticks.iter().for_each(|ticks| ticks.wait_for(|ticks| ticks.len() >= 3));
    drop(run);
}

#[test]
fn a_waiting_spout_is_not_called_early() {
    let topology = Topology::new().threads(1);
    let (start, mut calls) = (Instant::now(), 0);
    let times = topology.spout_fn("paced", move |out| {
        // Refunds for so many tuples wake the executor while it waits.
        (0..500).for_each(|_| out.emit_owned(start.elapsed()));
        calls += 1;
        Ok(if calls < 4 { Next::Wait(Duration::from_millis(20)) } else { Next::Done })
    });
    let times = times.shuffle().collect("out");
    run(topology);
    let times = times.take();
    assert!(
        (1..4).all(|call| times[call * 500] - times[call * 500 - 1] >= Duration::from_millis(20))
    );
}

#[test]
fn a_blocking_spout_sends_before_it_blocks_again() {
    let topology = Topology::new().threads(1);
    let (send, receive) = mpsc::channel();
    let received = topology.iter_once("channel", receive).blocking().collect("out");
    let run = topology.start().unwrap();
    for number in 1..=50 {
        send.send(number).unwrap();
        received.wait_for(|numbers| numbers.len() == number);
    }
    drop(send);
    assert_eq!(outcome(run).unwrap().ending, Ending::Finished);
}

#[test]
fn a_blocking_bolt_may_run_a_runtime_of_its_own() {
    let topology = Topology::new().threads(1);
    let doubled = topology.iter("numbers", [21]).try_map("client", |number| {
        Ok(tokio::runtime::Builder::new_current_thread().build()?.block_on(async { number * 2 }))
    });
    let doubled = doubled.blocking().collect("out");
    run(topology);
    assert_eq!(doubled.take(), [42]);
}

#[test]
fn a_topology_runs_from_inside_tokio() {
    let topology = Topology::new();
    let numbers = topology.iter("numbers", [1, 2]).collect("out");
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(async { run(topology) });
    assert_eq!(numbers.take(), [1, 2]);
}
