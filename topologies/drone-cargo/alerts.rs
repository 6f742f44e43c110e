//! Geofence and lost-contact alerts: a keyed bolt with a timer in event time.

use std::time::Duration;

use koel::{KeyedBolt, Output, Result, Stdout, Stream, Timer, Timers, Timestamp, Value};
use serde::{Deserialize, Serialize};

use crate::Report;

/// A drone that is not heard for longer than this is lost.
const SILENCE: Duration = Duration::from_secs(30);
/// Each closed zone's name, latitude, longitude, and radius in metres.
const ZONES: [(&str, f64, f64, f64); 2] =
    [("airport", 52.31, 4.77, 1200.0), ("heliport", 52.373, 4.893, 300.0)];

pub fn add(reports: Stream<Report>) {
    reports
        .group_by(|report| &report.drone)
        .apply("watch", Watch)
        .sink("report", Stdout::display());
}

fn zone_of(report: &Report) -> Option<usize> {
    const METRES_PER_DEGREE: f64 = 111_195.0;
    ZONES.iter().position(|&(_, latitude, longitude, radius)| {
        let east = (report.longitude - longitude) * latitude.to_radians().cos();
        east.hypot(report.latitude - latitude) * METRES_PER_DEGREE < radius
    })
}

#[derive(Clone, Serialize, Deserialize)]
struct Track {
    heard: Timestamp,
    zone: Option<usize>,
    is_lost: bool,
}

impl Track {
    fn lose(&mut self, drone: u32, out: &mut Output<String>) {
        if !std::mem::replace(&mut self.is_lost, true) {
            out.emit_owned(format!("{}\tdrone {drone}\tcontact lost", self.heard + SILENCE));
        }
    }
}

#[derive(Clone)]
struct Watch;

impl KeyedBolt for Watch {
    type Input = Report;
    type Key = u32;
    type State = (Value<Track>, Timers);
    type Outputs = Output<String>;

    fn execute(
        &mut self,
        report: &Report,
        (track, timers): &mut Self::State,
        out: &mut Output<String>,
    ) -> Result<()> {
        let Report { time, drone, .. } = *report;
        let track = track.or_insert_with(|| Track { heard: time, zone: None, is_lost: false });
        if time < track.heard {
            return Ok(());
        }
        // In a replay, the report after a silence can come before the watermark that fires the timer.
        if time > track.heard + SILENCE {
            track.lose(drone, out);
            out.emit_owned(format!("{time}\tdrone {drone}\tcontact regained"));
        }
        let zone = zone_of(report);
        if let Some(entered) = zone.filter(|_| zone != track.zone) {
            out.emit_owned(format!("{time}\tdrone {drone}\tentered the {}", ZONES[entered].0));
        }
        *track = Track { heard: time, zone, is_lost: false };
        timers.reset(Timer::Event(time + SILENCE + Duration::from_micros(1)));
        Ok(())
    }

    fn timer(
        &mut self,
        &drone: &u32,
        _: Timer,
        (track, timers): &mut Self::State,
        out: &mut Output<String>,
    ) -> Result<()> {
        // That the monitoring ends says nothing about the drone.
        if let Some(track) = track.get_mut().filter(|_| timers.watermark() < Timestamp::MAX) {
            track.lose(drone, out);
        }
        Ok(())
    }
}
