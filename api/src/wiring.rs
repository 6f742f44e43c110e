//! Bolts with several inputs or several outputs.

use std::marker::PhantomData;

use anyhow::Result;
use koel_engine::{
    Bolt, Component, ComponentId, Direct, Grouping, Intake, KeyFn, Output, Outputs, Port, Tuple,
};

use crate::keyed::Keyed;
use crate::keyed_bolt::{KeyedBolt, Stateful};
use crate::stream::{Sink, Source, Stream};
use crate::topology::Graph;

/// Gives each set of [`Outputs`] its streams: a [`Stream`] for one output, a tuple of streams for
/// a tuple, and a [`Sink`] for `()`.
pub trait Streams: Outputs {
    /// The streams.
    type Streams;

    #[doc(hidden)]
    fn streams(graph: &Graph, component: ComponentId, next_output: &mut usize) -> Self::Streams;
}

pub(crate) type StreamsOf<O> = <O as Streams>::Streams;

fn stream<T: ?Sized>(
    graph: &Graph,
    component: ComponentId,
    next_output: &mut usize,
    grouping: Grouping<T>,
) -> Stream<T> {
    let port = Port { component, output: *next_output };
    *next_output += 1;
    Stream {
        graph: graph.clone(),
        sources: vec![Source { port, grouping }],
        producer: Some(component),
    }
}

impl<T: Tuple + ?Sized> Streams for Output<T> {
    type Streams = Stream<T>;

    fn streams(graph: &Graph, component: ComponentId, next_output: &mut usize) -> Stream<T> {
        stream(graph, component, next_output, Grouping::forward())
    }
}

impl<T: Tuple + ?Sized> Streams for Direct<T> {
    type Streams = Stream<T>;

    fn streams(graph: &Graph, component: ComponentId, next_output: &mut usize) -> Stream<T> {
        stream(graph, component, next_output, Grouping::direct())
    }
}

impl Streams for () {
    type Streams = Sink;

    fn streams(graph: &Graph, component: ComponentId, _: &mut usize) -> Sink {
        Sink { graph: graph.clone(), component }
    }
}

macro_rules! several {
    ($($output:ident),*) => {
        impl<$($output: Streams),*> Streams for ($($output,)*) {
            type Streams = ($($output::Streams,)*);

            fn streams(graph: &Graph, component: ComponentId, next_output: &mut usize) -> Self::Streams {
                ($($output::streams(graph, component, next_output),)*)
            }
        }
    };
}

several!(A, B);
several!(A, B, C);
several!(A, B, C, D);
several!(A, B, C, D, E);
several!(A, B, C, D, E, F);

/// A bolt that can be given more inputs, each with its own tuple type and grouping.
///
/// The inputs are not ordered among themselves.
pub struct Wiring<B> {
    graph: Graph,
    component: ComponentId,
    bolt: PhantomData<B>,
}

impl<B: Bolt> Wiring<B> {
    pub(crate) fn new(graph: Graph, component: ComponentId) -> Self {
        Self { graph, component, bolt: PhantomData }
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Component)) {
        self.graph.edit(|plan| edit(plan.component(self.component)));
    }

    pub(crate) fn feed<U: Tuple + ?Sized>(&self, input: &Stream<U>, intake: &Intake<U>) {
        input.feed(&self.graph, self.component, intake);
    }

    /// Adds an input, whose tuples go to `execute`: usually a method of the bolt.
    pub fn also<U: Tuple + ?Sized>(
        &self,
        input: &Stream<U>,
        execute: impl Fn(&mut B, &U, &mut B::Outputs) -> Result<()> + Send + Sync + 'static,
    ) -> &Self {
        let intake = Intake::with(move |bolt: &mut B, tuples, out| {
            tuples.try_for_each(|tuple| execute(bolt, tuple, out))
        });
        self.feed(input, &intake);
        self
    }

    /// A stream for each of the bolt's outputs.
    pub fn outputs(&self) -> StreamsOf<B::Outputs>
    where
        B::Outputs: Streams,
    {
        B::Outputs::streams(&self.graph, self.component, &mut 0)
    }
}

/// A keyed bolt that can be given more inputs.
pub struct KeyedWiring<B: KeyedBolt, X>(pub(crate) Wiring<Stateful<B, X>>);

impl<B: KeyedBolt, X: KeyFn<B::Input, Key = B::Key>> KeyedWiring<B, X> {
    /// Adds an input with the same type of key. Its tuples go to `execute`, with their key's state.
    pub fn also_keyed<U: Tuple + ?Sized, Y: KeyFn<U, Key = B::Key>>(
        &self,
        input: &Keyed<U, Y>,
        execute: impl Fn(&mut B, &U, &mut B::State, &mut B::Outputs) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> &Self {
        let key = input.key.clone();
        let intake =
            Intake::with(move |Stateful { bolt, state, .. }: &mut Stateful<B, X>, tuples, out| {
                state.execute_batch(tuples, &key, |tuple, state| execute(bolt, tuple, state, out))
            });
        self.0.feed(&input.stream(), &intake);
        self
    }

    /// Adds an input with no key, such as rules sent to [`all`](Stream::all) executors.
    pub fn also<U: Tuple + ?Sized>(
        &self,
        input: &Stream<U>,
        execute: impl Fn(&mut B, &U, &mut B::Outputs) -> Result<()> + Send + Sync + 'static,
    ) -> &Self {
        self.0.also(input, move |stateful, tuple, out| execute(&mut stateful.bolt, tuple, out));
        self
    }

    /// A stream for each of the bolt's outputs.
    pub fn outputs(&self) -> StreamsOf<B::Outputs>
    where
        B::Outputs: Streams,
    {
        self.0.outputs()
    }
}
