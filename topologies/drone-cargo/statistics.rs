//! Delivery statistics: an interval join of take-offs with deliveries, and then a window.

use std::time::Duration;

use koel::{Joined, Stdout, Stream, Timestamp, Tumbling};
use serde::{Deserialize, Serialize};

use crate::{Phase, Report};

/// A flight with no delivery this long after its take-off is unconfirmed.
const DEADLINE: Duration = Duration::from_secs(240);
const PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Totals {
    delivered: u64,
    unconfirmed: u64,
    grams: u64,
    seconds: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Row {
    period_start: Timestamp,
    depot: u32,
    delivered: u64,
    unconfirmed: u64,
    kilograms: f64,
    mean_seconds: Option<u64>,
}

fn totals(
    Joined { left: take_off, right: delivery, .. }: &Joined<Report, Option<Report>>,
) -> Totals {
    delivery.map_or(Totals { unconfirmed: 1, ..Totals::default() }, |delivery| Totals {
        delivered: 1,
        unconfirmed: 0,
        grams: delivery.cargo_grams.into(),
        seconds: delivery.time.since(take_off.time).as_secs(),
    })
}

pub fn add(reports: Stream<Report>) {
    let of = |name, phase| {
        let reports = reports.filter(name, move |report| report.phase == phase);
        reports.group_by_value(|report| (report.drone, report.flight))
    };
    of("take-offs", Phase::TakeOff)
        .left_interval_join("flights", &of("deliveries", Phase::Delivery), Duration::ZERO, DEADLINE)
        // Anyone may publish old reports again.
        .drop_late()
        .group_by(|flight| &flight.left.depot)
        .window(Tumbling::of(PERIOD))
        .aggregate("totals", totals, |totals, more| {
            totals.delivered += more.delivered;
            totals.unconfirmed += more.unconfirmed;
            totals.grams += more.grams;
            totals.seconds += more.seconds;
        })
        .map("row", |period| Row {
            period_start: period.window.start,
            depot: period.key,
            delivered: period.value.delivered,
            unconfirmed: period.value.unconfirmed,
            kilograms: period.value.grams as f64 / 1000.0,
            mean_seconds: period.value.seconds.checked_div(period.value.delivered),
        })
        .sink("report", Stdout::csv());
}
