//! Where a spout or bolt puts its tuples.

use std::any::Any;
use std::borrow::Borrow;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::executor::{Pace, Pause};
use crate::tuple::{Data, Tuple};

/// How many tuples an iterator yields between looks at the clock.
const CLOCK_STRIDE: u64 = 64;

/// What the executor asks of the edges behind an output.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    /// Send what was waiting for credit, and pause the executor if some still is.
    Retry,
    /// Send partly filled batches where there is credit.
    Flush,
    /// Send partly filled batches, and pause the executor until they have left.
    Seal,
    /// Seal, and then end the stream.
    End(crate::Ending),
}

/// The far side of an output: a fused bolt, or an edge.
pub(crate) trait Consumer<T: Tuple + ?Sized> {
    fn push(&mut self, tuple: &T);

    fn push_owned(&mut self, tuple: T::Owned);

    /// Sends to one executor. Only a direct grouping has that choice.
    fn push_to(&mut self, _executor: usize, tuple: &T) {
        self.push(tuple);
    }

    /// How many executors `push_to` can choose from.
    fn receivers(&self) -> usize {
        1
    }

    fn signal(&mut self, _signal: Signal) {}
}

/// Hands each tuple to all of a stream's consumers, when it has none or several.
struct FanOut<T: Tuple + ?Sized>(Vec<Box<dyn Consumer<T>>>);

impl<T: Tuple + ?Sized> Consumer<T> for FanOut<T> {
    fn push(&mut self, tuple: &T) {
        self.0.iter_mut().for_each(|consumer| consumer.push(tuple));
    }

    fn push_owned(&mut self, tuple: T::Owned) {
        if let Some((last, others)) = self.0.split_last_mut() {
            others.iter_mut().for_each(|consumer| consumer.push(tuple.borrow()));
            last.push_owned(tuple);
        }
    }

    fn push_to(&mut self, executor: usize, tuple: &T) {
        self.0.iter_mut().for_each(|consumer| consumer.push_to(executor, tuple));
    }

    fn receivers(&self) -> usize {
        self.0.iter().map(|consumer| consumer.receivers()).min().unwrap_or(1)
    }

    fn signal(&mut self, signal: Signal) {
        self.0.iter_mut().for_each(|consumer| consumer.signal(signal));
    }
}

/// Emits from a paused iterator until the next pause, and says whether the iterator ended.
type Paused<T> = Box<dyn FnMut(&mut Sink<T>) -> bool>;

struct Sink<T: Tuple + ?Sized> {
    consumer: Box<dyn Consumer<T>>,
    emitted: u64,
    pace: Rc<Pace>,
}

impl<T: Tuple + ?Sized> Sink<T> {
    /// Emits from `tuples` until the executor pauses, and says whether they ended.
    #[inline]
    fn pour(&mut self, tuples: &mut impl Iterator<Item = T::Owned>) -> bool {
        while !self.pace.is_paused() {
            let Some(tuple) = tuples.next() else { return true };
            self.emitted += 1;
            self.consumer.push_owned(tuple);
            if self.emitted.is_multiple_of(CLOCK_STRIDE) {
                self.pace.check_clock();
            }
        }
        false
    }
}

/// One stream of tuples out of a spout or bolt. Tuples leave in the order they are emitted.
///
/// Emitting never blocks and never fails. When the bolts downstream are behind, the tuples wait
/// in memory, and the executor takes no more input until they have left.
pub struct Output<T: Tuple + ?Sized> {
    sink: Sink<T>,
    backlog: VecDeque<Paused<T>>,
}

impl<T: Tuple + ?Sized> Output<T> {
    /// Emits a borrowed tuple. It is copied only if it has to cross an edge.
    #[inline(always)]
    pub fn emit(&mut self, tuple: &T) {
        if self.backlog.is_empty() {
            self.sink.emitted += 1;
            self.sink.consumer.push(tuple);
        } else {
            self.postpone_copy(tuple);
        }
    }

    /// Emits the owned form of a tuple, in code that is generic over [`Tuple`].
    #[inline(always)]
    pub fn pass_on(&mut self, tuple: T::Owned) {
        if self.backlog.is_empty() {
            self.sink.emitted += 1;
            self.sink.consumer.push_owned(tuple);
        } else {
            self.postpone(std::iter::once(tuple));
        }
    }

    /// Makes the executor take no more input until [`Context::waker`](crate::Context::waker) is
    /// woken. A bolt with too much work under way calls this from `execute` and from `poll`.
    pub fn hold_input(&mut self) {
        self.sink.pace.pause(Pause::Held);
    }

    #[cold]
    #[inline(never)]
    fn postpone_copy(&mut self, tuple: &T) {
        self.postpone(std::iter::once(tuple.to_owned()));
    }

    #[cold]
    #[inline(never)]
    fn postpone(&mut self, mut tuples: impl Iterator<Item = T::Owned> + 'static) {
        self.backlog.push_back(Box::new(move |sink| sink.pour(&mut tuples)));
    }
}

impl<T: Data> Output<T> {
    /// Emits a tuple without cloning it.
    #[inline(always)]
    pub fn emit_owned(&mut self, tuple: T) {
        self.pass_on(tuple);
    }

    /// Emits every item of an iterator, as fast as the bolts downstream take them.
    ///
    /// The iterator pauses and resumes after this call has returned, so it may be endless.
    #[inline]
    pub fn emit_all(&mut self, tuples: impl IntoIterator<Item = T, IntoIter: 'static>) {
        let mut tuples = tuples.into_iter();
        if !(self.backlog.is_empty() && self.sink.pour(&mut tuples)) {
            self.postpone(tuples);
        }
    }
}

/// An output whose sender picks the receiving executor for each tuple: the direct grouping.
pub struct Direct<T: Tuple + ?Sized>(Output<T>);

impl<T: Tuple + ?Sized> Direct<T> {
    /// How many executors there are to choose from.
    pub fn receivers(&self) -> usize {
        self.0.sink.consumer.receivers()
    }

    /// Emits a tuple to one executor. An index past `receivers` ends the run with an error.
    pub fn emit_to(&mut self, executor: usize, tuple: &T) {
        self.0.sink.emitted += 1;
        self.0.sink.consumer.push_to(executor, tuple);
    }
}

/// An output with its tuple type hidden.
pub trait Outlet {
    fn signal(&mut self, signal: Signal);

    /// Carries on with paused iterators, and says whether they have all ended.
    fn resume(&mut self) -> bool;

    /// The number of tuples emitted since the last call.
    fn take_emitted(&mut self) -> u64;
}

impl<T: Tuple + ?Sized> Outlet for Output<T> {
    fn signal(&mut self, signal: Signal) {
        self.sink.consumer.signal(signal);
    }

    fn resume(&mut self) -> bool {
        while self.backlog.front_mut().is_some_and(|paused| paused(&mut self.sink)) {
            self.backlog.pop_front();
        }
        self.backlog.is_empty()
    }

    fn take_emitted(&mut self) -> u64 {
        std::mem::take(&mut self.sink.emitted)
    }
}

/// The consumers of one component's outputs, each a `Box<dyn Consumer<T>>` with its output's number.
pub struct Ports {
    consumers: Vec<(usize, Box<dyn Any>)>,
    next: usize,
    pace: Rc<Pace>,
}

impl Ports {
    pub(crate) fn new(consumers: Vec<(usize, Box<dyn Any>)>, pace: Rc<Pace>) -> Self {
        Self { consumers, next: 0, pace }
    }

    fn next_output<T: Tuple + ?Sized>(&mut self) -> Output<T> {
        let port = self.next;
        self.next += 1;
        let mut consumers: Vec<Box<dyn Consumer<T>>> =
            (self.consumers.extract_if(.., |(to, _)| *to == port))
                .map(|(_, consumer)| {
                    *consumer.downcast().expect("both ends of an edge have one tuple type")
                })
                .collect();
        let consumer =
            if consumers.len() == 1 { consumers.remove(0) } else { Box::new(FanOut(consumers)) };
        Output {
            sink: Sink { consumer, emitted: 0, pace: self.pace.clone() },
            backlog: VecDeque::new(),
        }
    }
}

/// All the outputs of a spout or bolt: an [`Output`], a [`Direct`], a tuple of up to six of
/// those, or `()` for a sink.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a set of outputs",
    note = "write `Output<T>`, a tuple such as `(Output<A>, Output<B>)`, or `()` for a sink"
)]
pub trait Outputs: 'static {
    /// Whether the executor wants to pause. A hook that can carry on later should then return.
    fn is_full(&self) -> bool;

    #[doc(hidden)]
    fn connect(ports: &mut Ports) -> Self;

    #[doc(hidden)]
    fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn Outlet));
}

impl<T: Tuple + ?Sized> Outputs for Output<T> {
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.sink.pace.is_paused()
    }

    fn connect(ports: &mut Ports) -> Self {
        ports.next_output()
    }

    fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn Outlet)) {
        visit(self);
    }
}

impl<T: Tuple + ?Sized> Outputs for Direct<T> {
    fn is_full(&self) -> bool {
        self.0.is_full()
    }

    fn connect(ports: &mut Ports) -> Self {
        Self(ports.next_output())
    }

    fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn Outlet)) {
        visit(&mut self.0);
    }
}

impl Outputs for () {
    fn is_full(&self) -> bool {
        false
    }

    fn connect(_: &mut Ports) {}

    fn visit(&mut self, _: &mut dyn FnMut(&mut dyn Outlet)) {}
}

macro_rules! several {
    ($($output:ident $index:tt),*) => {
        impl<$($output: Outputs),*> Outputs for ($($output,)*) {
            fn is_full(&self) -> bool {
                $(self.$index.is_full())||*
            }

            fn connect(ports: &mut Ports) -> Self {
                ($($output::connect(ports),)*)
            }

            fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn Outlet)) {
                $(self.$index.visit(visit);)*
            }
        }
    };
}

several!(A 0, B 1);
several!(A 0, B 1, C 2);
several!(A 0, B 1, C 2, D 3);
several!(A 0, B 1, C 2, D 3, E 4);
several!(A 0, B 1, C 2, D 3, E 4, F 5);
