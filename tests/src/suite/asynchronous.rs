//! Async spouts and bolts keep their order and their limits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use koel::{Bolt, Output, Stream, Topology, bail};
use tokio::sync::{Barrier, Notify};
use tokio::time::sleep;

use super::{error, outcome, run, wait_until};

#[test]
fn results_keep_their_order_and_calls_reach_but_never_pass_the_limit() {
    let placements: [fn(Stream<u64>) -> Stream<u64>; 3] =
        [|fused| fused, Stream::unfused, Stream::blocking];
    for place in placements {
        let topology = Topology::new().threads(1);
        let (under_way, eight) = (Arc::new(AtomicUsize::new(0)), Arc::new(Barrier::new(8)));
        let numbers = topology
            .iter("tens", 0..16_u64)
            .bolt("burst", |ten, out| (ten * 10..ten * 10 + 10).for_each(|n| out.emit(&n)));
        let echoed = numbers.map_async("echo", 8, move |number| {
            let (under_way, eight) = (under_way.clone(), eight.clone());
            async move {
                assert!(under_way.fetch_add(1, SeqCst) < 8);
                eight.wait().await;
                sleep(Duration::from_millis(number % 3)).await;
                under_way.fetch_sub(1, SeqCst);
                Ok(number)
            }
        });
        let echoed = place(echoed).collect("out");
        run(topology);
        assert!(echoed.take().into_iter().eq(0..160));
    }
}

#[test]
fn unordered_results_pass_a_slow_call() {
    let topology = Topology::new().threads(1);
    let release = Arc::new(Notify::new());
    let released = release.clone();
    let echoed = topology.iter("numbers", 0..100).map_async_unordered("echo", 2, move |number| {
        let released = released.clone();
        async move {
            if number == 0 {
                released.notified().await;
            }
            Ok(number)
        }
    });
    let echoed = echoed.shuffle().collect("out");
    let run = topology.start().unwrap();
    echoed.wait_for(|numbers| numbers.len() == 99);
    release.notify_one();
    outcome(run).unwrap();
    assert_eq!(echoed.take().last(), Some(&0));
}

#[test]
fn a_full_async_bolt_holds_the_spout_back() {
    let topology = Topology::new().threads(1);
    let (made, done) = (topology.counter("made"), topology.counter("done"));
    let (counter, finished) = (made.clone(), done.clone());
    topology.iter("numbers", (0_u64..).inspect(move |_| counter.increment())).map_async(
        "slow",
        5,
        move |_| {
            let (made, done) = (made.clone(), done.clone());
            async move {
                sleep(Duration::from_millis(1)).await;
                // The last few that the spout made may be waiting for a free call.
                assert!(made.get() - done.get() < 10);
                done.increment();
                Ok(())
            }
        },
    );
    let run = topology.start().unwrap();
    wait_until(|| finished.get() > 100);
    run.control().stop();
    let report = outcome(run).unwrap();
    assert_eq!(report.counters["made"], report.counters["done"]);
}

#[test]
fn an_async_spout_emits_its_stream() {
    let topology = Topology::new().threads(1);
    let fetch = async |page: u64| {
        sleep(Duration::from_millis(page % 3)).await;
        Ok(page)
    };
    let pages = topology
        .async_spout("pages", move |_| stream::iter(0..50).map(fetch).buffered(4))
        .collect("out");
    run(topology);
    assert!(pages.take().into_iter().eq(0..50));
}

#[test]
fn an_async_error_ends_the_run() {
    let topology = Topology::new();
    topology.iter("numbers", 0..).map_async("lookup", 3, async |number: u64| {
        if number < 9 { Ok(()) } else { bail!("no row {number}") }
    });
    assert_eq!(error(topology), "`lookup` failed on 9: no row 9");
}

#[test]
fn a_fused_sink_is_told_of_a_pause_after_an_async_result() {
    #[derive(Clone, Default)]
    struct Buffer(Vec<u64>);

    impl Bolt for Buffer {
        type Input = u64;
        type Outputs = Output<u64>;

        fn execute(&mut self, number: &u64, _: &mut Output<u64>) -> koel::Result<()> {
            self.0.push(*number);
            Ok(())
        }

        fn idle(&mut self, out: &mut Output<u64>) -> koel::Result<()> {
            out.emit_all(std::mem::take(&mut self.0));
            Ok(())
        }
    }

    let topology = Topology::new().threads(1);
    let numbers =
        topology.async_spout("numbers", |_| stream::iter(0..5).map(Ok).chain(stream::pending()));
    let late = numbers.shuffle().map_async("late", 8, async |number| {
        sleep(Duration::from_millis(20)).await;
        Ok(number)
    });
    let flushed = late.apply("buffer", Buffer::default()).collect("out");
    let _run = topology.start().unwrap();
    flushed.wait_for(|numbers| numbers == [0, 1, 2, 3, 4]);
}
