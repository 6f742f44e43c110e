//! Event time: where a stream gets it, and what becomes of late tuples.

mod joins;
mod operator;
mod order;
mod sorted;
mod windows;

use std::any::{TypeId, type_name};
use std::time::Duration;

pub use joins::Joined;
use koel_engine::{Data, Grouping, Port, Stamper, Timed, Timestamp, Tuple};
use serde::{Deserialize, Serialize};
pub use windows::{
    Count, Sessions, Sliding, TimeWindow, Tumbling, Window, WindowKind, Windowed, Windows,
};

use crate::stream::{Source, Stream};

/// Any value with an event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct At<T> {
    /// When it happened.
    pub time: Timestamp,
    /// The value.
    pub value: T,
}

impl<T> Timed for At<T> {
    #[inline]
    fn time(&self) -> Timestamp {
        self.time
    }
}

/// How the times of a spout's tuples are followed. A lateness alone converts into it.
#[derive(Clone, Copy, Debug)]
pub struct EventTime {
    lateness: Duration,
    max_leap: Duration,
    idle_after: Option<Duration>,
}

impl EventTime {
    /// A tuple may be this far behind the newest one of its partition.
    pub fn lateness(lateness: Duration) -> Self {
        let max_leap = Duration::from_hours(12).max(lateness.saturating_mul(2));
        Self { lateness, max_leap, idle_after: None }
    }

    /// Event time follows a leap this long only when four tuples in a row have made it, so that one
    /// wrong clock cannot make all the rest late. The default is 12 hours, or twice the lateness.
    pub fn max_leap(self, max_leap: Duration) -> Self {
        Self { max_leap, ..self }
    }

    /// Event time goes on without a partition that has been caught up for this long. The default is 5 s.
    pub fn idle_after(self, time: Duration) -> Self {
        Self { idle_after: Some(time), ..self }
    }
}

impl From<Duration> for EventTime {
    fn from(lateness: Duration) -> Self {
        Self::lateness(lateness)
    }
}

impl<T: Data + Timed> Stream<T> {
    /// Gives the stream event time, which windows, joins and timers further on then work in.
    ///
    /// It follows each partition of the spout, so no grouping or merge may come before it.
    pub fn event_time(&self, name: &str, settings: impl Into<EventTime>) -> Self {
        let EventTime { lateness, max_leap, idle_after } = settings.into();
        if max_leap <= lateness {
            self.graph.refuse(format!("`{name}` must have a `max_leap` above its lateness"));
        }
        if let Some(time) = idle_after {
            self.graph.edit(|plan| {
                plan.component(plan.spout_of(self.sources[0].port.component)).idle_after = time
            });
        }
        self.apply_with(name, move |context| Ok(Stamper::<T>::new(lateness, max_leap, context)))
    }
}

/// By default a late tuple is an error of the window or join that it comes to.
impl<T: Tuple + ?Sized> Stream<T> {
    /// The tuples that come too late for the window or join just added, and are in none of its
    /// results. `L` is the type of its input, or of one of the two.
    #[must_use = "add a sink for the late tuples"]
    pub fn late<L: Data>(&self) -> Stream<L> {
        let mut outputs = Vec::new();
        let component = self.edit("late", |component| outputs = component.late_outputs.clone());
        outputs.retain(|&(_, tuple)| tuple == TypeId::of::<L>());
        if outputs.is_empty() {
            let (name, tuple) = (self.name_of(component), type_name::<L>());
            self.graph.refuse(format!(
                "`{name}` has no late tuples of type `{tuple}`: put `.late()` right after a window or join, and name the type of its input"
            ));
            outputs.push((usize::MAX, TypeId::of::<L>()));
        }
        let sources = outputs.into_iter().map(|(output, _)| Source {
            port: Port { component, output },
            grouping: Grouping::forward(),
        });
        Stream { graph: self.graph.clone(), sources: sources.collect(), producer: None }
    }

    /// Has the window or join just added drop late tuples. They are still counted.
    pub fn drop_late(self) -> Self {
        let mut has_late = false;
        let component = self.edit("drop_late", |component| {
            (component.drops_late, has_late) = (true, !component.late_outputs.is_empty())
        });
        if !has_late {
            let name = self.name_of(component);
            self.graph.refuse(format!(
                "`{name}` has no late tuples: put `.drop_late()` right after a window or join"
            ));
        }
        self
    }

    fn name_of(&self, component: koel_engine::ComponentId) -> String {
        self.graph.edit(|plan| plan.component(component).name().to_owned())
    }
}
