//! Every window and join, each beside a naive computation over the whole input.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use koel::{Count, Data, Stream, TimeWindow, Tumbling, Windowed};
use proptest::prelude::*;

use super::{Event, seconds};

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Sliding { size: i64, step: i64, offset: i64 },
    Sessions(i64),
}

/// Joins have the events with even ids on their left.
#[derive(Clone, Copy, Debug)]
pub enum Query {
    Sum(Shape),
    Collect(Shape),
    TopTuples(Shape),
    TopKeys(Shape),
    Join(Shape),
    /// Windows of the results of windows.
    Twice(Shape, i64),
    Interval {
        before: i64,
        after: i64,
        outer: bool,
    },
    Latest,
    Distinct(i64),
    Count {
        size: u32,
        step: u32,
    },
}

pub fn shapes() -> impl Strategy<Value = Shape> {
    prop_oneof![
        (1..20_i64, 0..30_i64).prop_map(|(size, offset)| Shape::Sliding {
            size,
            step: size,
            offset
        }),
        (1..6_i64, 0..40_i64, 0..9_i64).prop_map(|(step, more, offset)| Shape::Sliding {
            size: step + more,
            step,
            offset
        }),
        (1..15_i64).prop_map(Shape::Sessions),
    ]
}

pub fn queries() -> impl Strategy<Value = Query> {
    prop_oneof![
        shapes().prop_map(Query::Sum),
        shapes().prop_map(Query::Collect),
        shapes().prop_map(Query::TopTuples),
        shapes().prop_map(Query::TopKeys),
        shapes().prop_map(Query::Join),
        (shapes(), 1..30_i64).prop_map(|(shape, size)| Query::Twice(shape, size)),
        (0..9_i64, 0..9_i64, any::<bool>()).prop_map(|(before, after, outer)| Query::Interval {
            before,
            after,
            outer
        }),
        Just(Query::Latest),
        (0..12_i64).prop_map(Query::Distinct),
        (1..4_u32, 0..30_u32).prop_map(|(step, more)| Query::Count { size: step + more, step }),
    ]
}

/// Runs `$body` with `$kind` as the kind of window that `$shape` names.
macro_rules! with_kind {
    ($shape:expr, $kind:ident => $body:expr) => {
        match $shape {
            Shape::Sliding { size, step, offset } => {
                let $kind = koel::Sliding::of(seconds(size), seconds(step)).offset(seconds(offset));
                $body
            }
            Shape::Sessions(gap) => {
                let $kind = koel::Sessions::with_gap(seconds(gap));
                $body
            }
        }
    };
}
pub(super) use with_kind;

type Values = Vec<Box<dyn Debug>>;

fn row(fields: impl Debug) -> String {
    format!("{fields:?}")
}

fn rows<K: Data + Debug, A: Data, B: Debug + 'static>(
    results: Stream<Windowed<K, A>>,
    show: fn(&A) -> B,
) -> Stream<String> {
    results.map("row", move |Windowed { window, key, value, .. }| {
        row((key, window.start.as_secs(), window.end.as_secs(), show(value)))
    })
}

fn ids(events: &[Event]) -> Vec<u32> {
    events.iter().map(|event| event.id).collect()
}

fn sum(events: &[Event]) -> u64 {
    events.iter().map(|event| u64::from(event.id)).sum()
}

impl Shape {
    /// The events of each key, start and end.
    pub fn windows(self, events: &[Event]) -> BTreeMap<(u8, i64, i64), Vec<Event>> {
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        let times = BTreeSet::from_iter(events.iter().map(|it| (it.key, it.second)));
        for &event @ Event { second, key, .. } in events {
            let spans = match self {
                Self::Sliding { size, step, offset } => {
                    let starts =
                        (second - size + 1..=second).filter(|it| (it - offset) % step == 0);
                    Vec::from_iter(starts.map(|start| (start, start + size)))
                }
                Self::Sessions(gap) => {
                    let reach = |way: i64| {
                        let next = |&from: &i64| {
                            (1..gap)
                                .map(|by| from + way * by)
                                .find(|&it| times.contains(&(key, it)))
                        };
                        std::iter::successors(Some(second), next).last().unwrap()
                    };
                    vec![(reach(-1), reach(1) + gap)]
                }
            };
            spans
                .into_iter()
                .for_each(|(start, end)| windows.entry((key, start, end)).or_default().push(event));
        }
        windows
    }
}

impl Query {
    /// Its stateful bolts have so many executors.
    pub fn build(self, events: &Stream<Event>, executors: usize) -> Stream<String> {
        let side = |name, rest| events.filter(name, move |it| it.id % 2 == rest);
        let (left, right) = (side("left", 0), side("right", 1));
        fn key(event: &Event) -> &u8 {
            &event.key
        }
        let [all, left, right] = [events, &left, &right].map(|it| it.group_by(key));
        match self {
            Self::Sum(shape)
            | Self::Collect(shape)
            | Self::TopTuples(shape)
            | Self::TopKeys(shape)
            | Self::Twice(shape, _)
            | Self::Join(shape) => {
                with_kind!(shape, kind => self.windowed(events, kind, executors))
            }
            Self::Interval { before, after, outer: false } => left
                .interval_join("it", &right, seconds(before), seconds(after))
                .parallelism(executors)
                .map("row", |it| row((it.time.as_secs(), it.left.id, Some(it.right.id)))),
            Self::Interval { before, after, outer: true } => left
                .left_interval_join("it", &right, seconds(before), seconds(after))
                .parallelism(executors)
                // Its results must not be late for what follows.
                .group_by(|it| &it.left.id)
                .in_time_order("order")
                .map("row", |it| row((it.time.as_secs(), it.left.id, it.right.map(|it| it.id)))),
            Self::Latest => left
                .latest_join("it", &right)
                .parallelism(executors)
                .group_by(|it| &it.left.id)
                .in_time_order("order")
                .map("row", |it| row((it.left.id, it.right.map(|it| it.second)))),
            Self::Distinct(span) => all
                .distinct_within("it", seconds(span))
                .parallelism(executors)
                .map("row", |it| row((it.key, it.second))),
            Self::Count { size, step } => all
                .in_time_order("order")
                .group_by(key)
                .window(Count::of(size).every(step))
                .aggregate("it", |it| vec![it.second], |all, later| all.extend(later))
                .parallelism(executors)
                .map("row", |it| row(it)),
        }
    }

    fn windowed(
        self,
        events: &Stream<Event>,
        kind: impl TimeWindow,
        width: usize,
    ) -> Stream<String> {
        let windows = events.group_by(|it| &it.key).window(kind);
        let sums = || {
            let sums = windows.aggregate("it", |it| u64::from(it.id), |sum, more| *sum += more);
            sums.parallelism(width)
        };
        match self {
            Self::Sum(_) => rows(sums(), |&sum| sum),
            Self::Collect(_) => rows(windows.collect("it").parallelism(width), |events| {
                BTreeSet::from_iter(ids(events))
            }),
            Self::TopTuples(_) => {
                rows(windows.top("it", 2, |it| it.id).parallelism(width), |best| ids(best))
            }
            Self::TopKeys(_) => rows(sums().top("top", 2, |sum| sum % 3), Clone::clone),
            Self::Twice(_, size) => {
                let (sums, kind) = (sums(), Tumbling::of(seconds(size)));
                let all = sums.group_by_value(|_| 0_u8).window(kind);
                rows(all.aggregate("again", |it| it.value, |sum, more| *sum += more), |&sum| sum)
            }
            _ => {
                let side = |name, rest| events.filter(name, move |it| it.id % 2 == rest);
                let (left, right) = (side("even", 0), side("odd", 1));
                let pairs = left.group_by(|it| &it.key).window(kind);
                let pairs = pairs.join("it", &right.group_by(|it| &it.key)).parallelism(width);
                rows(pairs, |(left, right)| (left.id, right.id))
            }
        }
    }

    /// The rows in order.
    pub fn expected(self, events: &[Event]) -> Vec<String> {
        let each = |shape: Shape, show: &dyn Fn(&[Event]) -> Values| {
            Vec::from_iter(shape.windows(events).into_iter().flat_map(
                |((key, start, end), events)| {
                    show(&events).into_iter().map(move |value| row((key, start, end, value)))
                },
            ))
        };
        let mut by_key = BTreeMap::<_, Vec<Event>>::new();
        BTreeSet::from_iter(events)
            .into_iter()
            .for_each(|&it| by_key.entry(it.key).or_default().push(it));
        let rights = |left: &Event| by_key[&left.key].iter().filter(|it| it.id % 2 == 1);
        let lefts = events.iter().filter(|it| it.id % 2 == 0);
        let mut rows = match self {
            Self::Sum(shape) => each(shape, &|events| vec![Box::new(sum(events))]),
            Self::Collect(shape) => each(shape, &|it| vec![Box::new(BTreeSet::from_iter(ids(it)))]),
            Self::TopTuples(shape) => each(shape, &|events| {
                let best = BTreeSet::from_iter(ids(events)).into_iter().rev().take(2);
                vec![Box::new(Vec::from_iter(best))]
            }),
            Self::Join(shape) => each(shape, &|events| {
                let pairs =
                    events.iter().flat_map(|one| events.iter().map(|other| (one.id, other.id)));
                let pairs = pairs.filter(|(left, right)| (left % 2, right % 2) == (0, 1));
                pairs.map(|pair| Box::new(pair) as _).collect()
            }),
            Self::TopKeys(shape) => {
                let mut windows = BTreeMap::<_, Vec<_>>::new();
                for ((key, start, end), events) in shape.windows(events) {
                    windows.entry((start, end)).or_default().push((key, sum(&events)));
                }
                Vec::from_iter(windows.into_iter().map(|((start, end), mut sums)| {
                    sums.sort_by_key(|&(key, sum)| (2 - sum % 3, key));
                    sums.truncate(2);
                    row(((), start, end, sums))
                }))
            }
            Self::Twice(shape, size) => {
                let mut sums = BTreeMap::<_, u64>::new();
                for ((.., end), events) in shape.windows(events) {
                    *sums.entry((end - 1).div_euclid(size) * size).or_default() += sum(&events);
                }
                sums.into_iter().map(|(start, sum)| row((0, start, start + size, sum))).collect()
            }
            Self::Interval { before, after, outer } => Vec::from_iter(lefts.flat_map(|left| {
                let near = rights(left)
                    .filter(|it| (-before..=after).contains(&(it.second - left.second)));
                let pair = |right: &Event| (left.second.max(right.second), left.id, Some(right.id));
                let mut pairs = Vec::from_iter(near.map(pair));
                pairs.extend((outer && pairs.is_empty()).then_some((
                    left.second + after,
                    left.id,
                    None,
                )));
                pairs.into_iter().map(row)
            })),
            Self::Latest => Vec::from_iter(lefts.map(|left| {
                row((
                    left.id,
                    rights(left).map(|it| it.second).filter(|&it| it <= left.second).max(),
                ))
            })),
            Self::Distinct(span) => Vec::from_iter(by_key.values().flat_map(|events| {
                let mut kept = events.clone();
                kept.dedup_by(|event, kept| event.second < kept.second + span);
                kept.into_iter().map(|it| row((it.key, it.second)))
            })),
            Self::Count { size, step } => {
                Vec::from_iter(by_key.iter().flat_map(|(key, events)| {
                    let ends = (1..=events.len().div_ceil(step as usize))
                        .map(move |at| at * step as usize);
                    ends.map(move |end| {
                        let last =
                            &events[end.saturating_sub(size as usize)..end.min(events.len())];
                        row((key, Vec::from_iter(last.iter().map(|it| it.second))))
                    })
                }))
            }
        };
        rows.sort();
        rows
    }
}
