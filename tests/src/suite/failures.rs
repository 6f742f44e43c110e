//! An error or a panic anywhere in user code ends the run and names the component.

use std::sync::{Arc, Barrier};

use koel::{Bolt, Context, Ending, Output, Panic, Result, RunError, Stream, Topology, bail};

use super::{error, outcome};

/// Panics in the hook of this name.
#[derive(Clone)]
struct Faulty(&'static str);

impl Faulty {
    fn hook(&self, name: &str) -> Result<()> {
        assert!(name != self.0, "boom in {name}");
        Ok(())
    }
}

impl Bolt for Faulty {
    type Input = u64;
    type Outputs = Output<u64>;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        context.tick_every(std::time::Duration::ZERO);
        self.hook("open")
    }

    fn execute(&mut self, number: &u64, out: &mut Output<u64>) -> Result<()> {
        out.emit(number);
        self.hook("execute")
    }

    fn tick(&mut self, _: &mut Output<u64>) -> Result<()> {
        self.hook("tick")
    }

    fn idle(&mut self, _: &mut Output<u64>) -> Result<()> {
        self.hook("idle")
    }

    fn finish(&mut self, _: &mut Output<u64>) -> Result<()> {
        self.hook("finish")
    }

    fn close(&mut self, _: Ending) -> Result<()> {
        self.hook("close")
    }
}

#[test]
fn a_panic_in_any_hook_names_the_bolt() {
    let placements: [fn(Stream<u64>) -> Stream<u64>; 3] =
        [|fused| fused, Stream::unfused, Stream::blocking];
    for hook in ["open", "execute", "tick", "idle", "finish", "close"] {
        for place in placements {
            let topology = Topology::new().threads(2);
            let end = if ["idle", "finish", "close"].contains(&hook) { 10 } else { u64::MAX };
            let numbers =
                topology.parallel_iter("numbers", move |_| 0..end).map("before", |number| *number);
            place(numbers.apply("faulty", Faulty(hook)))
                .map("after", |number| *number)
                .shuffle()
                .for_each("out", |_| ());
            let Err(RunError::Failed(fault)) = outcome(topology.start().unwrap()) else {
                panic!("{hook} did not fail")
            };
            let panic = fault.cause.downcast_ref::<Panic>().unwrap();
            assert_eq!(
                (fault.component.as_str(), panic.message.as_str()),
                ("faulty", format!("boom in {hook}").as_str())
            );
            assert!(panic.location.contains("failures.rs"));
        }
    }
}

#[test]
fn a_panic_in_any_closure_names_its_component() {
    fn boom(number: &u64) -> u64 {
        assert!(*number < 100_000, "boom");
        *number
    }

    type Build = fn(&Topology, Stream<u64>);
    let builds: [Build; 7] = [
        |topology, _| _ = topology.iter("faulty", (0..).map(|number| boom(&number))),
        |topology, _| _ = topology.parallel_iter("faulty", |_| [boom(&u64::MAX)]),
        |_, numbers| {
            _ = numbers
                .flat_map("faulty", |_| (0..).map(|number| boom(&number)))
                .shuffle()
                .collect("out")
        },
        |_, numbers| _ = numbers.group_by_value(boom).count("faulty"),
        |_, numbers| {
            _ = numbers.group_by(|_| &()).reduce("faulty", |sum, more| *sum = boom(sum) + more)
        },
        |_, numbers| _ = numbers.map_async("faulty", 4, async |number| Ok(boom(&number))),
        |_, numbers| {
            _ = numbers.filter("faulty", |_| true).group_by_value(boom).stream().collect("out")
        },
    ];
    // An iterator has no tuple to blame.
    let tuples = ["", "", "", " on 100000", " on 448", " on 100000", " on 100000"];
    for (build, tuple) in builds.into_iter().zip(tuples) {
        let topology = Topology::new().threads(2);
        build(&topology, topology.iter("numbers", 0..));
        let error = error(topology);
        let (start, rest) = error.split_once(": boom (a panic at ").expect(&error);
        assert!(rest.starts_with("tests/src/suite/failures.rs:"), "{error}");
        assert!(start.starts_with(&format!("`faulty` failed{tuple}")), "{error}");
    }
}

#[test]
fn an_error_comes_with_its_causes() {
    let topology = Topology::new();
    topology.iter("texts", ["x".to_owned()]).try_map("parse", |text| {
        text.parse::<u8>().map_err(|cause| koel::Error::new(cause).context("bad age"))
    });
    assert_eq!(error(topology), "`parse` failed on \"x\": bad age: invalid digit found in string");
}

#[test]
fn a_failed_bolt_gets_no_more_tuples() {
    let topology = Topology::new();
    let calls = topology.counter("calls");
    let counter = calls.clone();
    topology
        .iter("start", [()])
        .bolt("burst", |(), out| (0..100).for_each(|number| out.emit(&number)))
        .for_each("picky", move |_| {
            counter.increment();
            bail!("no")
        });
    assert_eq!(error(topology), "`picky` failed on 0: no");
    assert_eq!(calls.get(), 1);
}

#[test]
fn a_failure_does_not_wait_for_a_stuck_bolt() {
    let topology = Topology::new().threads(1);
    let (stuck, released) = (Arc::new(Barrier::new(2)), Arc::new(Barrier::new(2)));
    let (entered, release) = (stuck.clone(), released.clone());
    let sink = topology.iter("one", [()]).for_each("stuck", move |()| {
        entered.wait();
        release.wait();
    });
    sink.blocking();
    let faulty = topology.iter("other", [()]).for_each("faulty", move |()| {
        stuck.wait();
        bail!("no")
    });
    faulty.blocking();
    assert_eq!(error(topology), "`faulty` failed on (): no");
    released.wait();
}

#[test]
fn a_run_that_has_failed_has_closed_its_bolts_and_let_go_of_its_state() {
    #[derive(Clone)]
    struct Broken(std::sync::mpsc::Sender<Ending>);

    impl Bolt for Broken {
        type Input = u8;
        type Outputs = ();

        fn execute(&mut self, _: &u8, (): &mut ()) -> Result<()> {
            Err(std::io::Error::other("broken").into())
        }

        fn close(&mut self, ending: Ending) -> Result<()> {
            Ok(self.0.send(ending)?)
        }
    }

    let (state, (closing, closed)) = (tempfile::tempdir().unwrap(), std::sync::mpsc::channel());
    for _ in 0..200 {
        let topology = super::checkpointed(state.path()).threads(1);
        topology
            .iter("one", [1])
            .apply("broken", Broken(closing.clone()))
            .retries(koel::Retries::NONE);
        assert!(error(topology).contains("broken"));
        assert_eq!(Vec::from_iter(closed.try_iter()), [Ending::Failed]);
    }
}
