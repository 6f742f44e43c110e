//! A topology with its types hidden: components, and the edges between them.

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use crate::batch::{AnyParcel, Parcel, Tuples};
use crate::component::{Bolt, Spout};
use crate::context::{Context, Shared};
use crate::edge::{Connect, Grouping, Spread};
use crate::executor::{BoltStage, Built, Pace, SpoutStage, Stage};
use crate::metrics::Metrics;
use crate::output::Outputs;
use crate::policy::Retries;
use crate::ports::Ports;
use crate::time::{Late, TimeRole};
use crate::tuple::Tuple;

/// Names a component of one [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ComponentId(pub(crate) usize);

/// One output of a component.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// The component.
    pub component: ComponentId,
    /// Which of its outputs, from zero.
    pub output: usize,
}

impl Port {
    /// The number of the output that a bolt's dead letters leave from.
    pub const DEAD_LETTERS: usize = usize::MAX;
}

type Build = Box<dyn Fn(&mut Context, &mut Ports) -> Result<Built> + Send + Sync>;

/// A spout or bolt, and how to run it.
pub struct Component {
    /// Its number of executors. If unset, the layout chooses.
    pub parallelism: Option<usize>,
    /// Whether each executor has a thread of its own.
    pub blocking: bool,
    /// Whether it may be fused to the component that feeds it.
    pub fusable: bool,
    /// Whether it is an inner part of another component, whose name it shares.
    pub helper: bool,
    /// How often it is tried again after a failure.
    pub retries: Retries,
    /// Whether a tuple that it keeps failing on goes to [`Port::DEAD_LETTERS`].
    pub dead_letters: bool,
    /// How long a key's state is kept after its last tuple.
    pub time_to_live: Option<Duration>,
    /// The labels that a worker must have to run it.
    pub labels: Vec<String>,
    /// Whether its executors stay where they have started.
    pub pinned: bool,
    /// The outputs that late tuples can leave from, one for each input, with their types.
    pub late_outputs: Vec<(usize, TypeId)>,
    /// Whether late tuples that no stream takes are dropped.
    pub drops_late: bool,
    /// How long a spout's partition must be caught up before event time goes on without it.
    pub idle_after: Duration,
    pub(crate) name: Arc<str>,
    pub(crate) is_spout: bool,
    /// Whether it is a spout that has a use for an error policy.
    pub(crate) rejects: bool,
    pub(crate) time: TimeRole,
    pub(crate) shared: Shared,
    pub(crate) agreed: Shared,
    pub(crate) lasting: Shared,
    pub(crate) build: Build,
}

impl Component {
    /// A spout, of which `make` gives each executor an instance.
    pub fn spout<S: Spout>(
        name: &str,
        make: impl FnMut(&mut Context) -> Result<S> + Send + 'static,
    ) -> Self {
        let spout = Self::new(name, make, |spout, ports, context| {
            ports.roster = context.roster(S::PARTITIONED, S::TIME);
            SpoutStage::build(spout, Outputs::connect(ports))
        });
        Self {
            is_spout: true,
            rejects: S::REJECTS,
            time: S::TIME,
            blocking: S::BLOCKING,
            parallelism: (!S::PARALLEL).then_some(1),
            ..spout
        }
    }

    /// A bolt, of which `make` gives each executor an instance.
    pub fn bolt<B: Bolt>(
        name: &str,
        make: impl FnMut(&mut Context) -> Result<B> + Send + 'static,
    ) -> Self {
        let bolt = Self::new(name, make, |bolt, ports, context| {
            BoltStage::build(bolt, Outputs::connect(ports), context)
        });
        Self { blocking: B::BLOCKING, time: B::TIME, ..bolt }
    }

    /// The component's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn new<C: 'static>(
        name: &str,
        make: impl FnMut(&mut Context) -> Result<C> + Send + 'static,
        stage: fn(C, &mut Ports, &Context) -> Built,
    ) -> Self {
        let make = Mutex::new(make);
        let build: Build = Box::new(move |context, ports| {
            let instance = make.lock()(context)?;
            Ok(stage(instance, ports, context))
        });
        Self {
            parallelism: None,
            blocking: false,
            fusable: true,
            helper: false,
            retries: Retries::default(),
            dead_letters: false,
            time_to_live: None,
            labels: Vec::new(),
            pinned: false,
            name: name.into(),
            late_outputs: Vec::new(),
            drops_late: false,
            idle_after: Duration::from_secs(5),
            is_spout: false,
            rejects: false,
            time: TimeRole::None,
            shared: Shared::default(),
            agreed: Shared::default(),
            lasting: Shared::default(),
            build,
        }
    }
}

/// Gives a bolt a range of the tuples of a parcel, and moves its start past those that it took.
/// If that fails, the last one taken is to blame.
pub(crate) type Deliver = Arc<
    dyn Fn(&mut dyn Stage, &dyn AnyParcel, &mut Range<usize>, &Pace) -> Result<()> + Send + Sync,
>;

/// How a bolt takes one of its inputs, a stream of `T`.
pub struct Intake<T: ?Sized> {
    deliver: Deliver,
    fusable: bool,
    tuple: PhantomData<fn(&T)>,
}

impl<T: Tuple + ?Sized> Intake<T> {
    /// Through the bolt's own `execute` hooks.
    pub fn main<B: Bolt<Input = T>>() -> Self {
        Self { fusable: true, ..Self::with(B::execute_batch) }
    }

    /// Through `take`, for an input besides the main one.
    pub fn with<B: Bolt>(
        take: impl Fn(&mut B, &mut Tuples<'_, T>, &mut B::Outputs) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let deliver: Deliver = Arc::new(move |stage, parcel, unread, pace| {
            let (stage, parcel): (&mut dyn Any, &dyn Any) = (stage, parcel);
            let BoltStage { bolt, outputs, .. } =
                stage.downcast_mut().expect("an intake is made for its bolt");
            let parcel = parcel.downcast_ref().expect("both ends of an edge have one tuple type");
            let mut tuples = Tuples::new(parcel, unread.clone(), pace);
            let taken = tuples.feed(|tuples| take(bolt, tuples, outputs));
            unread.start = tuples.reached();
            taken
        });
        Self { deliver, fusable: false, tuple: PhantomData }
    }
}

/// Makes an empty parcel of an edge's tuple type.
pub(crate) type Blank = fn() -> Box<dyn AnyParcel>;

pub(crate) struct Edge {
    pub from: Port,
    pub to: usize,
    pub spread: Spread,
    pub fusable: bool,
    pub connect: Connect,
    pub deliver: Deliver,
    pub blank: Blank,
    /// The name of the tuple type.
    pub tuple: &'static str,
}

/// A graph of spouts and bolts, ready for [`Run::start`](crate::Run::start) to check and run.
#[derive(Default)]
pub struct Plan {
    pub(crate) components: Vec<Component>,
    pub(crate) edges: Vec<Edge>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) shared: Shared,
}

impl Plan {
    /// Adds a component.
    pub fn add(&mut self, component: Component) -> ComponentId {
        self.components.push(component);
        ComponentId(self.components.len() - 1)
    }

    /// A component's settings.
    pub fn component(&mut self, id: ComponentId) -> &mut Component {
        &mut self.components[id.0]
    }

    /// Adds an edge. `from` must be an output of `T`, and `intake` be made for the bolt `to`.
    pub fn connect<T: Tuple + ?Sized>(
        &mut self,
        from: Port,
        grouping: &Grouping<T>,
        to: ComponentId,
        intake: &Intake<T>,
    ) {
        self.edges.push(Edge {
            from,
            to: to.0,
            spread: grouping.spread,
            fusable: intake.fusable,
            connect: grouping.connect.clone(),
            deliver: intake.deliver.clone(),
            blank: || Box::new(Parcel::<T>::default()),
            tuple: std::any::type_name::<T>(),
        });
    }

    /// The figures that a run of this plan will keep.
    pub fn metrics(&self) -> &Arc<Metrics> {
        &self.metrics
    }

    /// How many components feed no other.
    pub fn sinks(&self) -> usize {
        let feeds = |id| self.edges.iter().any(|edge| edge.from.component.0 == id);
        (0..self.components.len()).filter(|&id| !feeds(id)).count()
    }

    /// The component of this name. Its helpers are not it.
    pub(crate) fn find(&self, name: &str) -> Option<&Component> {
        self.components.iter().find(|component| !component.helper && component.name() == name)
    }

    /// The spout at the start of the first inputs that lead to `id`.
    pub fn spout_of(&self, mut id: ComponentId) -> ComponentId {
        // A cycle is refused later.
        for _ in 0..self.components.len() {
            id = self.inputs(id.0).next().map_or(id, |edge| edge.from.component);
        }
        id
    }

    /// What the component of this name does with the late tuples of each of its inputs.
    pub(crate) fn late_policies(&self, name: &str) -> Vec<Late> {
        let Some(component) = self.find(name) else { return Vec::new() };
        let is_its = |port: Port| std::ptr::eq(&self.components[port.component.0], component);
        let is_taken =
            |output| self.edges.iter().any(|it| it.from.output == output && is_its(it.from));
        let otherwise = if component.drops_late { Late::Drop } else { Late::Fail };
        let outputs = component.late_outputs.iter();
        outputs
            .map(|&(output, _)| if is_taken(output) { Late::Divert } else { otherwise })
            .collect()
    }

    /// The edges into a component. An input's number is its position here.
    pub(crate) fn inputs(&self, component: usize) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.to == component)
    }
}
