//! Where a spout or bolt puts its tuples.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;

use crate::batch::Batch;
use crate::component::Next;
use crate::edge::Signal;
use crate::executor::{Pace, Pause};
use crate::fault::caught;
use crate::outlet::{NewTargets, Outlet, Parked};
use crate::ports::Ports;
use crate::time::{Mark, Partition, Roster};
use crate::tracking::{Anchor, anchored};
use crate::tuple::{Data, Tuple};

/// How many items of an iterator are made while they can still be taken back.
const UNDOABLE_ITEMS: usize = 1 << 16;

/// A larger tuple costs more to move into a buffer than a call of its own does.
const BULKY: usize = 96;

/// Emits until the next pause, and says whether that was all.
type Emit<T> = Box<dyn FnMut(&mut Outlet<T>, &Pace) -> bool>;

/// Tuples that are still to be emitted, and the messages that wait for them.
struct Postponed<T: Tuple + ?Sized> {
    emit: Emit<T>,
    anchor: Anchor,
}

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
    backlog: VecDeque<Postponed<T>>,
    pace: Rc<Pace>,
    /// While what is emitted may still be taken back, where in the backlog it starts.
    tentative: Option<usize>,
    parked: Parked<T>,
    /// In a spout, the ids of the messages that nothing tracks and that have yet to be acked.
    untracked: Option<Vec<u64>>,
    /// In a spout that event time depends on, its partitions.
    roster: Option<Box<Roster>>,
    /// The last watermark.
    watermark: Option<Mark>,
}

impl<T: Tuple + ?Sized> Output<T> {
    pub(crate) fn new(
        outlet: Outlet<T>,
        pace: Rc<Pace>,
        of_spout: bool,
        roster: Option<Roster>,
    ) -> Self {
        let (backlog, parked, tentative, watermark) = Default::default();
        let (untracked, roster) = (of_spout.then(Vec::new), roster.map(Box::new));
        Self { outlet, backlog, pace, tentative, parked, untracked, roster, watermark }
    }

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
        if size_of::<T::Owned>() > BULKY && !T::Batch::PLAIN && self.outlet.lends() {
            return self.emit(tuple.borrow());
        }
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

    /// Emits a message from a spout, which hears [`ack`](crate::Spout::ack) or
    /// [`fail`](crate::Spout::fail) with this id. Under tracking, what a spout emits with no id is
    /// a message too, of which the engine keeps a copy to replay.
    ///
    /// # Panics
    /// In a bolt.
    pub fn emit_message(&mut self, id: u64, tuple: &T) {
        let untracked = self.untracked.as_mut().expect("only a spout can emit a message");
        if self.pace.tracker.is_none() {
            untracked.push(id);
            return self.emit(tuple);
        }
        self.in_turn(tuple, move |outlet, tuple| outlet.push_message(id, tuple));
    }

    /// Tells event time of one of a spout's partitions. `id` must be the same after a resume.
    ///
    /// A spout that sets [`PARTITIONED`](crate::Spout::PARTITIONED) names all that it knows of before
    /// its first tuple. Saying the same again costs next to nothing.
    #[inline]
    pub fn partition(&mut self, id: u64, status: Partition) {
        if self.roster.as_ref().is_some_and(|roster| !roster.knows(id, status)) {
            self.tell(|roster| roster.note(id, status, Instant::now()));
        }
    }

    /// Changes the roster, if there is one, and sends what is new.
    #[inline(never)]
    fn tell(&mut self, change: impl FnOnce(&mut Roster)) {
        let Some(roster) = &mut self.roster else { return };
        change(roster);
        std::mem::take(&mut roster.news).into_iter().for_each(|mark| self.mark(mark));
    }

    /// Sends a mark behind all that has been emitted.
    #[doc(hidden)]
    pub fn mark(&mut self, mark: Mark) {
        if mark.is_watermark() {
            self.watermark = Some(mark);
        }
        if self.backlog.is_empty() {
            return self.outlet.signal(Signal::Mark(mark));
        }
        self.queue(Box::new(move |outlet, _| {
            outlet.signal(Signal::Mark(mark));
            true
        }));
    }

    /// Calls `push` once all that was emitted before has left.
    fn in_turn(&mut self, tuple: &T, push: impl Fn(&mut Outlet<T>, &T) + 'static) {
        if self.backlog.is_empty() {
            return push(&mut self.outlet, tuple);
        }
        let tuple = tuple.to_owned();
        self.queue(Box::new(move |outlet, _| {
            push(outlet, tuple.borrow());
            true
        }));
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
        self.queue(Box::new(move |outlet, pace| pour(&mut tuples, outlet, pace)));
    }

    fn queue(&mut self, emit: Emit<T>) {
        self.outlet.stall();
        self.backlog.push_back(Postponed { emit, anchor: Anchor::current() });
    }

    /// Makes the first items at once, so that a panic in the iterator counts against the tuple.
    #[cold]
    #[inline(never)]
    fn postpone_all(&mut self, tuples: impl Iterator<Item = T::Owned> + 'static) {
        let (mut tuples, at_once) = (tuples.fuse(), self.tentative.map_or(0, |_| UNDOABLE_ITEMS));
        let first: Vec<_> = tuples.by_ref().take(at_once).collect();
        if first.len() < at_once {
            return self.postpone(first.into_iter());
        }
        if !first.is_empty() {
            self.postpone(first.into_iter());
        }
        self.postpone(tuples);
    }
}

impl<T: Data> Output<T> {
    /// Emits a tuple without cloning it.
    #[inline(always)]
    pub fn emit_owned(&mut self, tuple: T) {
        self.pass_on(tuple);
    }

    /// Emits at least one item of an iterator that has any, and at most `most`. Returns how many, and
    /// whether it has ended.
    #[doc(hidden)]
    #[inline(always)]
    pub fn emit_some(
        &mut self,
        tuples: &mut impl Iterator<Item = T>,
        most: usize,
    ) -> (usize, bool) {
        if !<T as Tuple>::Batch::PLAIN {
            let Some(tuple) = tuples.next() else { return (0, true) };
            self.pass_on(tuple);
            return (1, false);
        }
        let most = most.min(self.pace.allowance());
        let (count, is_full) = self.outlet.stage_run(tuples, most);
        if is_full {
            self.spill();
        }
        self.pace.count_ahead(count);
        (count, count < most && !is_full)
    }

    /// Emits copies of plain tuples.
    #[inline(always)]
    pub(crate) fn emit_copies(&mut self, mut tuples: &[T]) {
        while !tuples.is_empty() {
            let (count, is_full) = self.outlet.stage_run(tuples.iter().cloned(), tuples.len());
            tuples = &tuples[count..];
            if is_full {
                self.spill();
            }
        }
    }

    /// Emits every item of an iterator, as fast as the bolts downstream take them.
    ///
    /// The iterator pauses and resumes after this call has returned, so it may be endless.
    #[inline]
    pub fn emit_all(&mut self, tuples: impl IntoIterator<Item = T, IntoIter: 'static>) {
        let mut tuples = tuples.into_iter();
        if !(self.backlog.is_empty() && pour(&mut tuples, &mut self.outlet, &self.pace)) {
            self.postpone_all(tuples);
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
        self.0.in_turn(tuple, move |outlet, tuple| outlet.push_to(executor, tuple));
    }
}

/// An output with its tuple type hidden.
pub trait AnyOutput {
    fn signal(&mut self, signal: Signal);

    fn mark(&mut self, mark: Mark);

    /// Hears what its spout has answered.
    fn answered(&mut self, next: Next);

    /// Carries on with paused iterators.
    fn resume(&mut self) -> Result<()>;

    fn has_backlog(&self) -> bool;

    /// Keeps back what is emitted from now on.
    fn begin(&mut self);

    /// Lets what was kept back leave at the next `resume`, or discards it.
    fn end(&mut self, keep: bool);

    /// Moves out the ids of messages that nothing tracks.
    fn take_untracked(&mut self, ids: &mut Vec<u64>);

    /// The number of tuples emitted so far.
    fn emitted(&self) -> u64;

    /// Lets go of all that it leads to. Tracked messages that are not complete will be emitted again.
    fn detach(&mut self);

    /// Connects a detached output anew.
    fn attach(&mut self, ports: &mut Ports);

    /// Changes over to other links, and keeps its fused bolts and its messages.
    fn relink(&mut self, targets: &mut NewTargets);
}

impl<T: Tuple + ?Sized> AnyOutput for Output<T> {
    fn signal(&mut self, signal: Signal) {
        if signal == Signal::Repeat {
            self.watermark.inspect(|&mark| self.mark(mark));
            return self.tell(Roster::list);
        }
        self.outlet.signal(signal);
        if !self.backlog.is_empty() {
            self.outlet.stall();
        }
    }

    fn mark(&mut self, mark: Mark) {
        self.mark(mark);
    }

    fn answered(&mut self, next: Next) {
        let (mut again, emitted) = (None, self.outlet.emitted() + self.backlog.len() as u64);
        self.tell(|roster| again = roster.answered(next, emitted, Instant::now()));
        again.inspect(|&time| self.pace.wake_at(time));
    }

    fn resume(&mut self) -> Result<()> {
        while let Some(Postponed { mut emit, anchor }) = self.backlog.pop_front() {
            match anchored([&anchor], || caught(|| Ok(emit(&mut self.outlet, &self.pace)))) {
                Ok(true) => anchor.ack(),
                Ok(false) => {
                    self.outlet.stall();
                    self.backlog.push_front(Postponed { emit, anchor });
                    break;
                }
                Err(error) => anchor.fail(error)?,
            }
        }
        Ok(())
    }

    fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    fn begin(&mut self) {
        self.outlet.swap(&mut self.parked);
        self.tentative = Some(self.backlog.len());
        // Whatever is emitted behind something in the backlog joins it there.
        self.backlog
            .push_back(Postponed { emit: Box::new(|_, _| true), anchor: Anchor::default() });
    }

    fn end(&mut self, keep: bool) {
        self.outlet.swap(&mut self.parked);
        if let Some(start) = self.tentative.take().filter(|_| !keep) {
            self.backlog.drain(start..).for_each(|discarded| discarded.anchor.ack());
        }
    }

    fn take_untracked(&mut self, ids: &mut Vec<u64>) {
        self.untracked.iter_mut().for_each(|untracked| ids.append(untracked));
    }

    fn emitted(&self) -> u64 {
        self.outlet.emitted()
    }

    fn detach(&mut self) {
        let mut pending = self.outlet.detach().into_iter();
        let emit: Emit<T> = Box::new(move |outlet, pace| {
            while !pace.is_paused() {
                let Some((executor, tuple)) = pending.next() else { return true };
                outlet.push_to(executor, tuple.borrow());
                pace.count();
            }
            false
        });
        self.backlog.push_front(Postponed { emit, anchor: Anchor::default() });
    }

    fn attach(&mut self, ports: &mut Ports) {
        Self { outlet: self.outlet, pace: self.pace, .. } = ports.next_output();
    }

    fn relink(&mut self, targets: &mut NewTargets) {
        self.outlet.relink(targets);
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
