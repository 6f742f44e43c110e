//! A typed stream, and how bolts are attached to it.

use std::time::Duration;

use anyhow::Result;
use koel_engine::{
    Bolt, Component, ComponentId, Context, DeadLetter, Grouping, Intake, Output, Port, Retries,
    Tuple,
};

use crate::topology::Graph;
use crate::two_phase::IntoSink;
use crate::wiring::{Streams, StreamsOf, Wiring};

/// One output that feeds a stream.
pub(crate) struct Source<T: ?Sized> {
    pub port: Port,
    pub grouping: Grouping<T>,
}

/// Tuples of type `T` on their way to the next bolt.
///
/// A stream may feed any number of bolts, and each gets every tuple. With no grouping, a bolt
/// has the parallelism of its input and is fused to it: both then run in one executor.
pub struct Stream<T: ?Sized> {
    pub(crate) graph: Graph,
    pub(crate) sources: Vec<Source<T>>,
    /// The component that settings apply to. A regrouped or merged stream has none.
    pub(crate) producer: Option<ComponentId>,
}

/// A bolt with no outputs.
pub struct Sink {
    pub(crate) graph: Graph,
    pub(crate) component: ComponentId,
}

/// The settings that a stream and a sink both offer, through their `edit`.
macro_rules! settings {
    () => {
        /// Sets how many executors the component just added has, from 1 to [`MAX_PARALLELISM`](crate::MAX_PARALLELISM).
        pub fn parallelism(self, executors: usize) -> Self {
            self.set("parallelism", |component| component.parallelism = Some(executors))
        }

        /// Gives each executor of the component just added a thread of its own, so that it may block.
        pub fn blocking(self) -> Self {
            self.set("blocking", |component| component.blocking = true)
        }

        /// Keeps the bolt just added from being fused to its input, so that both can run at once.
        pub fn unfused(self) -> Self {
            self.set("unfused", |component| component.fusable = false)
        }

        /// Has a cluster run the component just added only on workers that have this label.
        pub fn requires(self, label: &str) -> Self {
            self.set("requires", |component| component.labels.push(label.into()))
        }

        /// Keeps the balancer from moving the component just added, as one needs that holds
        /// something outside its managed state.
        pub fn pinned(self) -> Self {
            self.set("pinned", |component| component.pinned = true)
        }

        /// Sets how often a failure of the component just added restarts the run from its last
        /// checkpoint or, under tracking, replays the message. After that the run ends.
        pub fn retries(self, retries: Retries) -> Self {
            self.set("retries", |component| component.retries = retries)
        }

        /// Has the bolt just added retry a tuple that it fails on, and then send it to the
        /// returned stream. What a failed try emitted and did to managed state is undone.
        #[must_use = "add a sink for the dead letters"]
        pub fn dead_letters(&self, retries: Retries) -> Stream<DeadLetter> {
            let component = self.edit("dead_letters", |component| {
                (component.dead_letters, component.retries) = (true, retries);
            });
            let port = Port { component, output: Port::DEAD_LETTERS };
            let sources = vec![Source { port, grouping: Grouping::forward() }];
            Stream { graph: self.graph.clone(), sources, producer: None }
        }

        /// Has the keyed bolt or aggregate just added forget a key that has had no tuple for this long.
        pub fn time_to_live(self, time: Duration) -> Self {
            self.set("time_to_live", |component| component.time_to_live = Some(time))
        }

        fn set(self, setting: &str, set: impl FnOnce(&mut Component)) -> Self {
            self.edit(setting, set);
            self
        }
    };
}

impl Sink {
    settings!();

    fn edit(&self, _setting: &str, edit: impl FnOnce(&mut Component)) -> ComponentId {
        self.graph.edit(|plan| edit(plan.component(self.component)));
        self.component
    }
}

impl<T: Tuple + ?Sized> Stream<T> {
    /// Adds a bolt, of which each executor gets a clone. Returns a stream for each of its outputs.
    pub fn apply<B: Bolt<Input = T, Outputs: Streams> + Clone + Send>(
        &self,
        name: &str,
        bolt: B,
    ) -> StreamsOf<B::Outputs> {
        self.connect(name, bolt).outputs()
    }

    /// Adds a bolt that `make` builds for each executor, on that executor's thread.
    pub fn apply_with<B: Bolt<Input = T, Outputs: Streams>>(
        &self,
        name: &str,
        make: impl FnMut(&mut Context) -> Result<B> + Send + 'static,
    ) -> StreamsOf<B::Outputs> {
        self.connect_with(name, make).outputs()
    }

    /// Adds a bolt with no outputs or a [`TwoPhaseSink`](crate::TwoPhaseSink), of which each
    /// executor gets a clone.
    pub fn sink<Kind>(&self, name: &str, sink: impl IntoSink<T, Kind> + Clone + Send) -> Sink {
        self.sink_with(name, move |_| Ok(sink.clone()))
    }

    /// Adds a sink that `make` builds for each executor, on that executor's thread.
    pub fn sink_with<S: IntoSink<T, Kind>, Kind>(
        &self,
        name: &str,
        mut make: impl FnMut(&mut Context) -> Result<S> + Send + 'static,
    ) -> Sink {
        self.apply_with(name, move |context| make(context).map(S::into_bolt))
    }

    /// Like [`apply`](Self::apply), for a bolt that takes further inputs.
    pub fn connect<B: Bolt<Input = T> + Clone + Send>(&self, name: &str, bolt: B) -> Wiring<B> {
        self.connect_with(name, move |_| Ok(bolt.clone()))
    }

    /// Like [`apply_with`](Self::apply_with), for a bolt that takes further inputs.
    pub fn connect_with<B: Bolt<Input = T>>(
        &self,
        name: &str,
        make: impl FnMut(&mut Context) -> Result<B> + Send + 'static,
    ) -> Wiring<B> {
        let bolt = self.graph.add(Component::bolt(name, make));
        self.feed(&self.graph, bolt, &Intake::main::<B>());
        Wiring::new(self.graph.clone(), bolt)
    }

    /// The tuples of both streams. Each keeps its grouping, unless the result is grouped again.
    pub fn merge(&self, other: &Self) -> Self {
        let others = other.sources.iter().filter(|_| self.graph.admits(&other.graph));
        self.of(self
            .sources
            .iter()
            .chain(others)
            .map(|source| Source { port: source.port, grouping: source.grouping.clone() }))
    }

    settings!();

    pub(crate) fn edit(&self, setting: &str, edit: impl FnOnce(&mut Component)) -> ComponentId {
        match self.producer {
            Some(producer) => self.graph.edit(|plan| edit(plan.component(producer))),
            None => self.graph.refuse(format!("`.{setting}()` follows a grouping or a merge: put it right after the spout or bolt that it is for")),
        }
        self.producer.unwrap_or(self.sources[0].port.component)
    }

    /// Fuses a helper for the component `name` to each source, and merges what they emit.
    pub(crate) fn with_helpers<U: Tuple + ?Sized, B: Bolt<Input = T, Outputs = Output<U>>>(
        &self,
        name: &str,
        make: impl Fn(&mut Context) -> B + Clone + Send + 'static,
    ) -> Stream<U> {
        self.helpers(name, make)
            .reduce(|all, more| all.merge(&more))
            .expect("a stream has a source")
    }

    /// Fuses a helper for the component `name` to each source, and gives the streams of each.
    pub(crate) fn helpers<B: Bolt<Input = T, Outputs: Streams>>(
        &self,
        name: &str,
        make: impl Fn(&mut Context) -> B + Clone + Send + 'static,
    ) -> impl Iterator<Item = StreamsOf<B::Outputs>> {
        // One for each source, because a bolt with several inputs cannot be fused.
        self.sources.iter().map(move |source| {
            let (make, alone) =
                (make.clone(), Source { port: source.port, grouping: Grouping::forward() });
            let helper =
                self.of([alone].into_iter()).connect_with(name, move |context| Ok(make(context)));
            helper.edit(|component| component.helper = true);
            helper.outputs()
        })
    }

    /// Fuses a helper behind the component just added. Settings still apply to that component.
    pub(crate) fn finished_by<U: Tuple + ?Sized>(
        &self,
        name: &str,
        execute: impl FnMut(&T, &mut Output<U>) + Clone + Send + 'static,
    ) -> Stream<U> {
        let helper = self.bolt(name, execute).set("helper", |component| component.helper = true);
        Stream { producer: self.producer, ..helper }
    }

    /// A stream of the same topology, from other sources.
    pub(crate) fn of(&self, sources: impl Iterator<Item = Source<T>>) -> Self {
        Self { graph: self.graph.clone(), sources: sources.collect(), producer: None }
    }

    /// Makes this stream an input of `bolt`, a component of `graph`.
    pub(crate) fn feed(&self, graph: &Graph, bolt: ComponentId, intake: &Intake<T>) {
        for source in self.sources.iter().filter(|_| graph.admits(&self.graph)) {
            graph.edit(|plan| plan.connect(source.port, &source.grouping, bolt, intake));
        }
    }
}
