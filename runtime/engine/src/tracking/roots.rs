//! The spout's end of tracking: it starts a tree for each message, and acts on how each one ends.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use crossbeam_channel::Receiver;

use super::ledger::{Hopeless, Ledger, Message, Origin};
use super::post::{Contents, Note};
use super::tracker::{Tracker, Trees};
use crate::edge::Signal;
use crate::executor::{Pace, Pause, Site};
use crate::fault::{Failure, Fault, show};
use crate::metrics::Counter;
use crate::outlet::{Callee, Kept, NewTargets, Outlet};
use crate::policy::{Retries, Warnings};
use crate::settings::Settings;
use crate::tuple::Tuple;

/// What the outputs of a spout's executor share.
struct Book {
    ledger: RefCell<Ledger>,
    max_pending: usize,
    tracker: Rc<Tracker>,
    pace: Rc<Pace>,
}

impl Book {
    fn is_full(&self) -> bool {
        self.ledger.borrow().pending() >= self.max_pending
    }
}

/// An output that keeps a copy of each message that has no id, with its tuple type hidden.
trait Keeper {
    fn release(&self, slot: usize);

    fn replay(&self, slot: usize);

    fn show(&self, slot: usize) -> Option<String>;
}

/// Stands in front of one output of a spout.
struct Rooting<T: Tuple + ?Sized> {
    book: Rc<Book>,
    number: usize,
    outlet: RefCell<Outlet<T>>,
    /// By slot.
    kept: RefCell<Vec<Option<Kept<T>>>>,
}

impl<T: Tuple + ?Sized> Rooting<T> {
    #[inline]
    fn start(&self, origin: Origin, executor: usize, tuple: &T) {
        let id = self.book.tracker.new_id();
        let tree = self.book.ledger.borrow_mut().open(origin, id);
        if let Origin::Kept(_) = origin {
            let mut kept = self.kept.borrow_mut();
            if kept.len() <= tree.slot() {
                kept.resize_with(tree.slot() + 1, || None);
            }
            match &mut kept[tree.slot()] {
                Some((to, copy)) => {
                    *to = executor;
                    tuple.clone_into(copy);
                }
                vacant => *vacant = Some((executor, tuple.to_owned())),
            }
        }
        let _within = self.book.tracker.enter_trees(Trees::One(tree), id);
        self.outlet.borrow_mut().push_to(executor, tuple);
        if self.book.is_full() {
            self.book.pace.pause(Pause::Pending);
        }
    }
}

impl<T: Tuple + ?Sized> Callee<T> for Rc<Rooting<T>> {
    fn push(&mut self, tuple: &T) {
        self.push_to(0, tuple);
    }

    fn push_to(&mut self, executor: usize, tuple: &T) {
        self.start(Origin::Kept(self.number), executor, tuple);
    }

    fn push_message(&mut self, id: u64, tuple: &T) {
        self.start(Origin::Spout(id), 0, tuple);
    }

    fn receivers(&self) -> Option<usize> {
        Some(self.outlet.borrow().receivers())
    }

    fn signal(&mut self, signal: Signal) {
        self.outlet.borrow_mut().signal(signal);
    }

    fn relink(&mut self, targets: &mut NewTargets) -> bool {
        self.outlet.borrow_mut().relink(targets);
        true
    }

    fn take_pending(&mut self) -> Vec<Kept<T>> {
        let (pending, mut kept) = (RefCell::borrow(&self.book.ledger).messages(), self.kept.take());
        let own = pending.into_iter().filter(|it| it.origin == Origin::Kept(self.number));
        own.filter_map(|message| kept[message.slot].take()).collect()
    }
}

impl<T: Tuple + ?Sized> Keeper for Rooting<T> {
    fn release(&self, slot: usize) {
        // The memory of short text is used again. How much another type holds is not known.
        let is_text = size_of::<&T>() > size_of::<usize>();
        self.kept.borrow_mut()[slot]
            .take_if(|(_, copy)| !is_text || size_of_val::<T>((*copy).borrow()) > 256);
    }

    fn replay(&self, slot: usize) {
        let id = self.book.tracker.new_id();
        let tree = self.book.ledger.borrow_mut().reopen(slot, id);
        let _within = self.book.tracker.enter_trees(Trees::One(tree), id);
        let kept = self.kept.borrow();
        let (executor, tuple) = kept[slot].as_ref().expect("a pending message is kept");
        self.outlet.borrow_mut().push_to(*executor, tuple.borrow());
    }

    fn show(&self, slot: usize) -> Option<String> {
        self.kept.borrow()[slot].as_ref().map(|(_, tuple)| show(tuple))
    }
}

/// The messages of one executor of a spout.
pub(crate) struct Roots {
    book: Rc<Book>,
    keepers: Vec<Rc<dyn Keeper>>,
    notes: Receiver<Note>,
    site: Site,
    replayed: Counter,
    warnings: Warnings,
}

impl Roots {
    pub fn new(
        (number, notes): (usize, Receiver<Note>),
        site: Site,
        settings: &Settings,
        retries: Retries,
        replayed: Counter,
    ) -> Self {
        let book = Book {
            ledger: Ledger::new(number, settings.message_timeout, retries.times).into(),
            max_pending: settings.max_pending,
            tracker: site.pace.tracker.clone().expect("tuples are tracked"),
            pace: site.pace.clone(),
        };
        Self {
            book: Rc::new(book),
            keepers: Vec::new(),
            notes,
            site,
            replayed,
            warnings: Warnings::default(),
        }
    }

    /// Makes a message of each tuple on its way to `outlet`.
    pub fn guard<T: Tuple + ?Sized>(&mut self, outlet: Outlet<T>) -> Box<dyn Callee<T>> {
        let (book, number) = (self.book.clone(), self.keepers.len());
        let rooting =
            Rc::new(Rooting { book, number, outlet: outlet.into(), kept: Vec::new().into() });
        self.keepers.push(rooting.clone());
        Box::new(rooting)
    }

    pub fn is_full(&self) -> bool {
        self.book.is_full()
    }

    pub fn is_empty(&self) -> bool {
        RefCell::borrow(&self.book.ledger).pending() == 0
    }

    /// The ids of the pending messages that only the spout can send again, oldest first.
    pub fn pending_ids(&self) -> impl Iterator<Item = u64> + use<> {
        let pending = RefCell::borrow(&self.book.ledger).messages().into_iter();
        pending.filter_map(|message| match message.origin {
            Origin::Spout(id) => Some(id),
            Origin::Kept(_) => None,
        })
    }

    pub fn pass_barrier(&self) {
        self.book.ledger.borrow_mut().pass_barrier();
    }

    pub fn is_past_barrier(&self) -> bool {
        RefCell::borrow(&self.book.ledger).is_past_barrier()
    }

    pub fn is_owed_from_before_barrier(&self) -> bool {
        RefCell::borrow(&self.book.ledger).is_owed_from_before_barrier()
    }

    pub fn next_time(&self, now: Instant) -> Option<Instant> {
        RefCell::borrow(&self.book.ledger).next_time(now)
    }

    /// Takes in the notes that have come, and calls `ack` for each complete message that has an id.
    pub fn settle(&self, now: Instant, mut ack: impl FnMut(u64) -> Result<()>) -> Result<()> {
        let book = &self.book;
        for _ in 0..self.notes.len() {
            match self.notes.try_recv().map(|note| note.0) {
                Ok(Contents::Xors(xors)) => {
                    let ledger = &mut *book.ledger.borrow_mut();
                    for (tree, bits) in xors {
                        match ledger.xor(tree, bits, now) {
                            Some(Message { origin: Origin::Spout(id), .. }) => ack(id)?,
                            Some(Message { origin: Origin::Kept(output), slot }) => {
                                self.keepers[output].release(slot)
                            }
                            None => {}
                        }
                    }
                }
                Ok(Contents::Failed(tree, complaint)) => {
                    let fault = || {
                        let mut failure = Failure::from(anyhow!(complaint.error.clone()));
                        failure.tuple = complaint.tuple.clone().map(|text| (text, None));
                        Fault::new(&complaint.component, complaint.executor, failure.into())
                    };
                    let failed = book.ledger.borrow_mut().fail(tree, complaint.retries, now);
                    match failed {
                        Ok(true) => self.note_setback(1, || fault().to_string()),
                        Ok(false) => {}
                        Err(hopeless) => self.give_up(hopeless, fault()),
                    }
                }
                Err(_) => break,
            }
        }
        let (checked, spout) = (book.ledger.borrow_mut().check(now), self.site.component.clone());
        match checked {
            Ok(0) => {}
            Ok(count) => {
                self.note_setback(count, || format!("messages from `{spout}` timed out ({count})"))
            }
            Err(hopeless) => {
                let cause = anyhow!("the message timed out: a bolt keeps its anchor, or is stuck");
                self.give_up(hopeless, self.site.fault(cause));
            }
        }
        Ok(())
    }

    /// Replays the messages that are due, and returns the id of the first that the spout must.
    pub fn replay(&self, now: Instant) -> Option<u64> {
        while !self.book.pace.is_paused() {
            let Message { slot, origin } = self.book.ledger.borrow_mut().due(now)?;
            match origin {
                Origin::Spout(id) => return Some(id),
                Origin::Kept(output) => self.keepers[output].replay(slot),
            }
            self.book.pace.count();
        }
        None
    }

    fn note_setback(&self, messages: usize, cause: impl FnOnce() -> String) {
        self.replayed.add(messages as u64);
        self.warnings.give(|| format!("{}; replaying", cause()));
    }

    fn give_up(&self, Hopeless { message, attempts }: Hopeless, mut fault: Fault) {
        fault.name_tuple(match message.origin {
            Origin::Spout(id) => Some(format!("message {id}")),
            Origin::Kept(output) => self.keepers[output].show(message.slot),
        });
        self.book.pace.fail(fault.after(attempts));
    }
}
