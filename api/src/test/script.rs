//! Runs any part of a topology in virtual time.

use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Sender, bounded};
use koel_engine::{
    Data, Mark, Next, Output, RunError, Spout, TimeRole, Timestamp, Tuple, Watermark,
};

use super::VIRTUAL_START;
use crate::stream::Stream;
use crate::topology::Topology;

enum Step<T> {
    Tuple(T),
    Time(Watermark),
}

/// Tuples and steps of time for a stream, whose bolts then see no other clock. Processing time starts
/// at the start of 1970.
///
/// ```
/// use std::time::Duration;
/// use koel::{At, Stream, Timestamp, Tumbling, test::Script};
///
/// let at = |seconds| At { time: Timestamp::from_secs(seconds), value: 'a' };
/// let counts = |clicks: Stream<At<char>>| {
///     let minutes = clicks.group_by(|click| &click.value).window(Tumbling::of(Duration::from_secs(60)));
///     minutes.count("count").map("value", |count| count.value)
/// };
/// let script = || Script::new().feed([at(70), at(1), at(2)]).watermark(Timestamp::from_secs(60));
/// assert_eq!(script().stop(counts)?, [2]);
/// assert_eq!(script().finish(counts)?, [2, 1]);
/// # Ok::<(), koel::Error>(())
/// ```
#[must_use = "the script runs when `finish` or `stop` is called"]
pub struct Script<T> {
    steps: Vec<Step<T>>,
    time: Watermark,
}

impl<T: Data> Default for Script<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Data> Script<T> {
    /// An empty script.
    pub fn new() -> Self {
        Self { steps: vec![Step::Time(VIRTUAL_START)], time: VIRTUAL_START }
    }

    /// Adds tuples.
    pub fn feed(mut self, tuples: impl IntoIterator<Item = T>) -> Self {
        self.steps.extend(tuples.into_iter().map(Step::Tuple));
        self
    }

    /// Moves event time on to `time`. Nothing else does.
    pub fn watermark(mut self, time: Timestamp) -> Self {
        self.time.time = self.time.time.max(time);
        self.steps.push(Step::Time(self.time));
        self
    }

    /// Moves processing time on by `time`.
    pub fn advance(mut self, time: Duration) -> Self {
        self.time.now = self.time.now.map(|now| now + time);
        self.steps.push(Step::Time(self.time));
        self
    }

    /// Runs the bolts that `build` adds to the script's stream, each with one executor, and returns
    /// what they have emitted once the run has finished.
    pub fn finish<U: Tuple + ?Sized>(
        self,
        build: impl FnOnce(Stream<T>) -> Stream<U>,
    ) -> Result<Vec<U::Owned>, RunError> {
        self.run(build, true)
    }

    /// Like [`finish`](Self::finish), but windows that are open and timers that are not due stay so.
    pub fn stop<U: Tuple + ?Sized>(
        self,
        build: impl FnOnce(Stream<T>) -> Stream<U>,
    ) -> Result<Vec<U::Owned>, RunError> {
        self.run(build, false)
    }

    fn run<U: Tuple + ?Sized>(
        self,
        build: impl FnOnce(Stream<T>) -> Stream<U>,
        finishes: bool,
    ) -> Result<Vec<U::Owned>, RunError> {
        let (topology, (playing, played)) = (Topology::new().threads(1), bounded(0));
        let mut player = Some(Player { steps: self.steps.into_iter(), playing: Some(playing) });
        let stream =
            topology.spout_with("script", move |_| Ok(player.take().expect("it has one executor")));
        let emitted = build(stream).collect("script.output");
        let run = topology.start()?;
        // It is also let go of if the run fails.
        _ = played.recv();
        if finishes {
            run.control().finish()
        } else {
            run.control().stop()
        }
        run.wait().map(|_| emitted.take())
    }
}

struct Player<T> {
    steps: std::vec::IntoIter<Step<T>>,
    /// Dropped at the end of the script.
    playing: Option<Sender<()>>,
}

impl<T: Data> Spout for Player<T> {
    type Outputs = Output<T>;

    const TIME: TimeRole = TimeRole::Stamps;

    fn next(&mut self, out: &mut Output<T>) -> Result<Next> {
        match self.steps.next() {
            Some(Step::Tuple(tuple)) => out.emit_owned(tuple),
            Some(Step::Time(time)) => out.mark(Mark::Watermark(time)),
            None => {
                self.playing.take();
                return Ok(Next::Idle);
            }
        }
        Ok(Next::More)
    }
}
