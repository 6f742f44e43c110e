//! One window or join over generated tuples: `koel-windows KIND TUPLES`. It prints how many tuples its
//! results stand for.
//!
//! A second of event time has 100,000 tuples, which come up to a millisecond out of order.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use koel::{At, Count, Sessions, Sliding, Stream, Timestamp, Topology};
use koel_workloads::splitmix64;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const STEP: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

fn main() -> koel::Result<ExitCode> {
    let [_, kind, tuples] = &Vec::from_iter(env::args())[..] else {
        koel::bail!("usage: koel-windows KIND TUPLES");
    };
    let (topology, tuples) = (Topology::new(), tuples.parse::<u64>()?);
    let numbers = topology.parallel_iter("tuples", move |share| {
        (share.index() as u64..tuples).step_by(share.parallelism()).map(|number| {
            // The two tuples of a pair have one time.
            let micros = number / 2 * 20 + splitmix64(number / 2) % 1000;
            At { time: Timestamp::from_micros(micros as i64), value: number }
        })
    });
    let numbers = numbers.event_time("clock", Duration::from_millis(1));
    let by = |keys: u64| numbers.group_by_value(move |it| splitmix64(it.value) % keys);
    let pair = |it: &At<u64>| it.value / 2;
    let side = |name, rest| numbers.filter(name, move |it| it.value % 4 / 2 == rest);
    let sides = |key: fn(&At<u64>) -> u64| {
        (side("left", 0).group_by_value(key), side("right", 1).group_by_value(key))
    };
    let partner = |it: &At<u64>| it.value / 4 * 2 + it.value % 2;
    let weights: Stream<u64> = match (kind.as_str(), kind.parse()) {
        (_, Ok(overlap)) => {
            let counts = by(100).window(Sliding::of(STEP * overlap, STEP)).count("it");
            counts.map("weigh", |it| it.value)
        }
        ("sessions", _) => {
            by(100_000).window(Sessions::with_gap(SECOND)).count("it").map("weigh", |it| it.value)
        }
        ("count", _) => by(1000).window(Count::of(100)).count("it").map("weigh", |it| it.1),
        ("interval", _) => {
            let (left, right) = sides(partner);
            left.interval_join("it", &right, STEP, STEP).map("weigh", |_| 2)
        }
        ("latest", _) => {
            let (left, right) = sides(|it| splitmix64(it.value) % 1000);
            left.latest_join("it", &right).map("weigh", |_| 2)
        }
        ("distinct", _) => {
            numbers.group_by_value(pair).distinct_within("it", SECOND).map("weigh", |_| 2)
        }
        _ => koel::bail!("no kind is called `{kind}`"),
    };
    let total =
        weights.group_by_value(|_| 0_u8).aggregate("total", |it| *it, |sum, more| *sum += more);
    total.for_each("print", |(_, total)| println!("{total}"));
    Ok(topology.run())
}
