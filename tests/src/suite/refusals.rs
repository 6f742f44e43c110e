//! A topology that makes no sense is refused before anything starts.

use koel::{Bolt, Output, Result, RunError, Stream, Topology};

#[derive(Clone)]
struct Pass;

impl Bolt for Pass {
    type Input = u64;
    type Outputs = Output<u64>;

    fn execute(&mut self, number: &u64, out: &mut Output<u64>) -> Result<()> {
        out.emit(number);
        Ok(())
    }
}

fn refusal<R>(build: impl FnOnce(Stream<u64>) -> R) -> String {
    let topology = Topology::new().threads(2);
    let built = topology.counter("built");
    let counter = built.clone();
    build(topology.parallel_iter("numbers", move |_| {
        counter.increment();
        0..3
    }));
    let Err(RunError::Invalid(error)) = topology.try_run() else {
        panic!("the topology was not refused")
    };
    assert_eq!(built.get(), 0);
    error.to_string()
}

#[test]
fn a_duplicate_name() {
    assert_eq!(
        refusal(|numbers| numbers.apply("numbers", Pass)),
        "two components are named `numbers`"
    );
    assert_eq!(
        refusal(|numbers| numbers.apply("a", Pass).group_by(|n| n).count("a")),
        "two components are named `a`"
    );
}

#[test]
fn a_name_that_is_not_plain() {
    for name in ["", "../x", "a b", ".hidden", "a\n", &"x".repeat(101)] {
        assert!(
            refusal(|numbers| numbers.apply(name, Pass))
                .starts_with(&format!("{name:?} is not a valid component name"))
        );
    }
}

#[test]
fn a_cycle() {
    let cycle = refusal(|numbers| {
        let first = numbers.connect("a", Pass);
        let last = first.outputs().group_by(|n| n).count("b").map("c", |(n, _)| *n);
        last.apply("outside", Pass);
        first.also(&last, Pass::execute);
    });
    assert_eq!(cycle, "the topology has a cycle: a -> b -> c -> a");
    let to_itself = refusal(|numbers| {
        let only = numbers.connect("a", Pass);
        only.also(&only.outputs(), Pass::execute);
    });
    assert_eq!(to_itself, "the topology has a cycle: a -> a");
}

#[test]
fn parallelism_out_of_range() {
    assert_eq!(
        refusal(|numbers| numbers.parallelism(0)),
        "`numbers` has parallelism 0, but it must be from 1 to 256"
    );
    assert_eq!(
        refusal(|numbers| numbers.apply("a", Pass).parallelism(257)),
        "`a` has parallelism 257, but it must be from 1 to 256"
    );
}

#[test]
fn a_setting_with_no_component() {
    assert!(
        refusal(|numbers| numbers.shuffle().parallelism(2))
            .starts_with("`.parallelism()` follows a grouping")
    );
}

#[test]
fn no_concurrency() {
    assert!(
        refusal(|numbers| numbers.map_async("a", 0, async |n| Ok(n)))
            .starts_with("`a` has a limit of 0")
    );
}

#[test]
fn streams_of_two_topologies() {
    assert_eq!(
        refusal(|numbers| numbers.merge(&Topology::new().iter("b", [1]))),
        "streams of two topologies cannot be joined"
    );
}

#[test]
fn no_spout_or_no_thread() {
    assert_eq!(Topology::new().try_run().unwrap_err().to_string(), "the topology has no spout");
    assert_eq!(
        Topology::new().threads(0).try_run().unwrap_err().to_string(),
        "cannot run on 0 threads: use 1 to 256"
    );
}
