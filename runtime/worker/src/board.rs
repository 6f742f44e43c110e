//! What the worker will say in its next heartbeat. Each part of the worker writes its own lines.

use koel_protocol::{Assignment, Heartbeat, Resources, RunnerReport, TopologyId};
use tokio::sync::watch;

/// A topology and a seat in it.
pub type Seat = (TopologyId, u64);

pub fn seat_of(assignment: &Assignment) -> Seat {
    (assignment.topology, assignment.seat)
}

#[derive(Default)]
pub struct Board(watch::Sender<Heartbeat>);

impl Board {
    /// The receiver is told only when a runner's state changes. Figures wait for the next beat.
    pub fn subscribe(&self) -> watch::Receiver<Heartbeat> {
        self.0.subscribe()
    }

    pub fn set_load(&self, load: Resources, available: Resources) {
        self.0.send_if_modified(|heartbeat| {
            (heartbeat.load, heartbeat.available) = (load, available);
            false
        });
    }

    /// The runners' processes.
    pub fn pids(&self) -> Vec<u32> {
        self.0.borrow().runners.iter().filter_map(|report| report.pid).collect()
    }

    /// Gives each of `seats` a line, and no other.
    pub fn set_seats(&self, seats: impl Iterator<Item = Seat>) {
        self.0.send_modify(|Heartbeat { runners, .. }| {
            let mut earlier = std::mem::take(runners);
            runners.extend(seats.map(|(topology, seat)| {
                let kept =
                    earlier.extract_if(.., |it| (it.topology, it.seat) == (topology, seat)).next();
                kept.unwrap_or_else(|| RunnerReport::new(topology, seat))
            }));
        });
    }

    /// Reads or changes a seat's line, if it still has one.
    pub fn edit<R>(&self, seat: Seat, edit: impl FnOnce(&mut RunnerReport) -> R) -> Option<R> {
        let mut result = None;
        self.0.send_if_modified(|heartbeat| {
            heartbeat.runners.iter_mut().find(|it| (it.topology, it.seat) == seat).is_some_and(
                |report| {
                    let before = report.state.clone();
                    result = Some(edit(report));
                    report.state != before
                },
            )
        });
        result
    }
}
