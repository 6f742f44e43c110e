//! A spout of numbered tasks that fall due at a fixed rate, however far behind it is.

use std::num::NonZero;
use std::time::{Duration, SystemTime};

use koel::{Context, ExecutorState, Next, Output, Replayable, Result, Resume, Spout};
use serde::{Deserialize, Serialize};

/// The first task is due this long after the spout opens, so that start-up is in no latency.
const LEAD: u64 = 500_000;

pub fn micros_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Task {
    pub id: u64,
    /// In microseconds since 1970.
    pub due: u64,
}

/// Every `stride`th task from `next` on, of a schedule that began at `start`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lane {
    next: u64,
    stride: u64,
    start: u64,
}

#[derive(Clone)]
pub struct Schedule {
    tasks: u64,
    rate: Option<NonZero<u64>>,
    lanes: Vec<Lane>,
}

impl Schedule {
    /// With no rate, a task is due when it is asked for.
    pub fn new(tasks: u64, rate: Option<NonZero<u64>>) -> Self {
        Self { tasks, rate, lanes: Vec::new() }
    }
}

impl Spout for Schedule {
    type Outputs = Output<Task>;

    const PARALLEL: bool = true;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        let (next, stride) = (context.index() as u64, context.parallelism() as u64);
        self.lanes = vec![Lane { next, stride, start: context.agreed(micros_now() + LEAD)? }];
        Ok(())
    }

    fn next(&mut self, out: &mut Output<Task>) -> Result<Next> {
        let open = self.lanes.iter_mut().filter(|lane| lane.next < self.tasks);
        let Some(lane) = open.min_by_key(|lane| lane.next) else { return Ok(Next::Done) };
        let now = micros_now();
        let due = self.rate.map_or(now, |rate| lane.start + lane.next * 1_000_000 / rate);
        if due > now {
            return Ok(Next::Wait(Duration::from_micros(due - now)));
        }
        out.emit_owned(Task { id: lane.next, due });
        lane.next += lane.stride;
        Ok(Next::More)
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }
}

impl Replayable for Schedule {
    type Position = Lane;

    fn positions(&mut self) -> Result<Vec<Lane>> {
        Ok(self.lanes.clone())
    }

    fn resume(&mut self, from: Resume<Lane>, _: &mut Context) -> Result<()> {
        self.lanes = from.share;
        Ok(())
    }
}
