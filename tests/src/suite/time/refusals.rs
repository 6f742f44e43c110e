//! Uses of event time that are refused before the start.

use koel::{Count, Sessions, Sliding, Stream, Topology, Tumbling};

use super::{Event, events, seconds, tens};
use crate::suite::error;

#[test]
fn what_would_lose_tuples_or_never_close_a_window_is_refused() {
    fn clock(events: &Stream<Event>) -> Stream<Event> {
        events.event_time("clock", seconds(1))
    }
    fn count(
        events: Stream<Event>,
        kind: impl koel::TimeWindow,
    ) -> Stream<koel::Windowed<u8, u64>> {
        clock(&events).group_by(|it| &it.key).window(kind).count("count")
    }
    type Build = fn(Stream<Event>);
    let in_order = "`clock` must see each partition of one spout in order";
    let cases: [(Build, &str); 14] = [
        (|it| _ = tens(&it), "`count` works in event time, but its input from `events` has none"),
        (|it| _ = tens(&clock(&it).merge(&it)), "its input from `events` has none"),
        (|it| _ = clock(&it.shuffle()), in_order),
        (|it| _ = clock(&it.merge(&it)), in_order),
        (|it| _ = clock(&it).parallelism(2), in_order),
        (|it| _ = clock(&it.event_time("first", seconds(1))), in_order),
        (|it| _ = count(it, Tumbling::of(seconds(0))), "must be above zero"),
        (|it| _ = count(it, Sessions::with_gap(std::time::Duration::MAX)), "too long"),
        (|it| _ = count(it, Sliding::of(seconds(1), seconds(2))), "would be lost"),
        (
            |it| _ = count(it, Sliding::of(seconds(2_000_000), seconds(1))),
            "more than 1000000 windows",
        ),
        (|it| _ = it.group_by(|it| &it.key).window(Count::of(0)).count("count"), "above zero"),
        (
            |it| _ = count(it, Tumbling::of(seconds(1))).top("top", 0, |it| *it),
            "at least the top 1",
        ),
        (|it| _ = count(it, Tumbling::of(seconds(1))).late::<u8>(), "no late tuples of type `u8`"),
        (|it| _ = it.drop_late(), "`events` has no late tuples"),
    ];
    for (build, expected) in cases {
        let topology = Topology::new();
        build(topology.iter("events", events(&[1])));
        let error = error(topology);
        assert!(error.contains(expected), "{error}");
    }
}
