//! Where a spout or bolt puts its tuples.

use std::any::Any;
use std::collections::VecDeque;
use std::rc::Rc;

use crate::edge::Signal;
use crate::executor::{Pace, Pause};
use crate::outlet::{Outlet, Target};
use crate::tuple::{Data, Tuple};

/// Emits from a paused iterator until the next pause, and says whether the iterator ended.
type Paused<T> = Box<dyn FnMut(&mut Outlet<T>, &Pace) -> bool>;

/// Emits from `tuples` until the executor pauses, and says whether they ended.
#[inline]
fn pour<T: Tuple + ?Sized>(
    tuples: &mut impl Iterator<Item = T::Owned>,
    outlet: &mut Outlet<T>,
    pace: &Pace,
) -> bool {
    while !pace.is_paused() {
        let Some(tuple) = tuples.next() else { return true };
        outlet.push_owned(tuple);
        pace.count();
    }
    false
}

/// One stream of tuples out of a spout or bolt. Tuples leave in the order they are emitted.
///
/// Emitting never blocks and never fails. When the bolts downstream are behind, the tuples wait
/// in memory, and the executor takes no more input until they have left.
pub struct Output<T: Tuple + ?Sized> {
    outlet: Outlet<T>,
    /// Paused iterators, and what was emitted after them. Meanwhile the outlet is kept stalled.
    backlog: VecDeque<Paused<T>>,
    pace: Rc<Pace>,
}

impl<T: Tuple + ?Sized> Output<T> {
    /// Emits a borrowed tuple. It is copied only if it has to cross an edge.
    #[inline(always)]
    pub fn emit(&mut self, tuple: &T) {
        if self.outlet.packs() || self.backlog.is_empty() {
            self.outlet.push(tuple);
        } else {
            self.postpone_copy(tuple);
        }
    }

    /// Emits the owned form of a tuple, in code that is generic over [`Tuple`].
    #[inline(always)]
    pub fn pass_on(&mut self, tuple: T::Owned) {
        // With one path for the tuple, the compiler builds it right in the buffer.
        if self.outlet.stage_owned(tuple) {
            self.spill();
        }
    }

    #[inline(never)]
    fn spill(&mut self) {
        if self.backlog.is_empty() {
            self.outlet.spill();
        } else {
            let tuple = self.outlet.unstage();
            self.postpone(std::iter::once(tuple));
        }
    }

    /// Makes the executor take no more input until [`Context::waker`](crate::Context::waker) is
    /// woken. A bolt with too much work under way calls this from `execute` and from `poll`.
    pub fn hold_input(&mut self) {
        self.pace.pause(Pause::Held);
    }

    #[cold]
    #[inline(never)]
    fn postpone_copy(&mut self, tuple: &T) {
        self.postpone(std::iter::once(tuple.to_owned()));
    }

    #[cold]
    #[inline(never)]
    fn postpone(&mut self, mut tuples: impl Iterator<Item = T::Owned> + 'static) {
        self.outlet.stall();
        self.backlog.push_back(Box::new(move |outlet, pace| pour(&mut tuples, outlet, pace)));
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
        if !(self.backlog.is_empty() && pour(&mut tuples, &mut self.outlet, &self.pace)) {
            self.postpone(tuples);
        }
    }
}

/// An output whose sender picks the receiving executor for each tuple: the direct grouping.
pub struct Direct<T: Tuple + ?Sized>(Output<T>);

impl<T: Tuple + ?Sized> Direct<T> {
    /// How many executors there are to choose from.
    pub fn receivers(&self) -> usize {
        self.0.outlet.receivers()
    }

    /// Emits a tuple to one executor. An index past `receivers` ends the run with an error.
    pub fn emit_to(&mut self, executor: usize, tuple: &T) {
        self.0.outlet.push_to(executor, tuple);
    }
}

/// An output with its tuple type hidden.
pub trait AnyOutput {
    fn signal(&mut self, signal: Signal);

    /// Carries on with paused iterators, and says whether they have all ended.
    fn resume(&mut self) -> bool;

    /// The number of tuples emitted so far.
    fn emitted(&self) -> u64;
}

impl<T: Tuple + ?Sized> AnyOutput for Output<T> {
    fn signal(&mut self, signal: Signal) {
        self.outlet.signal(signal);
        if !self.backlog.is_empty() {
            self.outlet.stall();
        }
    }

    fn resume(&mut self) -> bool {
        while let Some(paused) = self.backlog.front_mut() {
            if !paused(&mut self.outlet, &self.pace) {
                self.outlet.stall();
                return false;
            }
            self.backlog.pop_front();
        }
        true
    }

    fn emitted(&self) -> u64 {
        self.outlet.emitted()
    }
}

/// What one component's outputs lead to: each a `Target<T>`, with its output's number.
pub struct Ports {
    targets: Vec<(usize, Box<dyn Any>)>,
    next: usize,
    pace: Rc<Pace>,
}

impl Ports {
    pub(crate) fn new(targets: Vec<(usize, Box<dyn Any>)>, pace: Rc<Pace>) -> Self {
        Self { targets, next: 0, pace }
    }

    fn next_output<T: Tuple + ?Sized>(&mut self) -> Output<T> {
        let port = self.next;
        self.next += 1;
        let targets = self.targets.extract_if(.., |(from, _)| *from == port);
        let targets = targets.map(|(_, target)| {
            *target.downcast::<Target<T>>().expect("both ends of an edge have one tuple type")
        });
        Output {
            outlet: Outlet::to_all(targets.collect()),
            backlog: VecDeque::new(),
            pace: self.pace.clone(),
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
    fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput));
}

impl<T: Tuple + ?Sized> Outputs for Output<T> {
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.pace.is_paused()
    }

    fn connect(ports: &mut Ports) -> Self {
        ports.next_output()
    }

    fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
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

    fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
        visit(&mut self.0);
    }
}

impl Outputs for () {
    fn is_full(&self) -> bool {
        false
    }

    fn connect(_: &mut Ports) {}

    fn visit(&mut self, _: &mut dyn FnMut(&mut dyn AnyOutput)) {}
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

            fn visit(&mut self, visit: &mut dyn FnMut(&mut dyn AnyOutput)) {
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
