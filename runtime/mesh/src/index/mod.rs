//! Finds the subscriptions that match an event, or that cover another, without looking at the rest.
//!
//! A tree of patterns leads from a topic to a few shelves, once for each batch. A shelf files each
//! filter under values that an event must have to pass it.

mod keys;
mod shelf;

use std::ops::ControlFlow;
use std::str::Split;
use std::sync::Arc;

use compact_str::CompactString;
use hashbrown::HashMap;
use smallvec::SmallVec;

use self::shelf::{Entry, Shelf};
use crate::topic::{ANY, REST};
use crate::{Subscription, Topic};

/// How many subscriptions are tried as a cover of one.
const TRIES: usize = 64;

/// Subscriptions, each with a `T` that says whose it is. No such pair may be added twice.
pub struct Index<T> {
    shelf: Shelf<T>,
    /// By the next part of the pattern.
    named: HashMap<CompactString, Box<Self>>,
    any: Option<Box<Self>>,
    rest: Option<Box<Self>>,
}

/// The subscriptions that want one topic.
pub struct Selection<'a, T>(SmallVec<[&'a Shelf<T>; 4]>);

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { shelf: Shelf::default(), named: HashMap::new(), any: None, rest: None }
    }
}

impl<T: Copy + PartialEq> Index<T> {
    /// Adds a subscription.
    pub fn insert(&mut self, subscription: Arc<Subscription>, holder: T) {
        let node = subscription.pattern.parts().fold(self, |node, part| node.child(part));
        node.shelf.insert((subscription, holder));
    }

    /// Takes one out, if it is there.
    pub fn remove(&mut self, subscription: &Arc<Subscription>, holder: T) {
        self.remove_below(subscription.pattern.parts(), &(subscription.clone(), holder));
    }

    fn child(&mut self, part: &str) -> &mut Self {
        match part {
            ANY => self.any.get_or_insert_default(),
            REST => self.rest.get_or_insert_default(),
            _ => self.named.entry(part.into()).or_default(),
        }
    }

    /// Says whether that leaves this node empty.
    fn remove_below(&mut self, mut parts: Split<'_, char>, entry: &Entry<T>) -> bool {
        match parts.next() {
            None => self.shelf.remove(entry),
            Some(part) if !self.child(part).remove_below(parts, entry) => {}
            Some(ANY) => self.any = None,
            Some(REST) => self.rest = None,
            Some(part) => drop(self.named.remove(part)),
        }
        let has_children = !self.named.is_empty() || self.any.is_some() || self.rest.is_some();
        !has_children && self.shelf.plain.is_empty() && !self.shelf.has_filters()
    }

    /// Those that want `topic`.
    pub fn select(&self, topic: &Topic) -> Selection<'_, T> {
        let mut found = Selection(SmallVec::new());
        self.gather(topic.parts(), &mut found);
        found
    }

    /// Adds the shelves whose patterns cover these parts.
    fn gather<'a>(&'a self, mut parts: Split<'_, char>, found: &mut Selection<'a, T>) {
        let Some(part) = parts.next() else { return found.0.push(&self.shelf) };
        found.0.extend(self.rest.as_ref().map(|node| &node.shelf));
        if let Some(node) = self.any.as_ref().filter(|_| part != REST) {
            node.gather(parts.clone(), found);
        }
        if let Some(node) = self.named.get(part) {
            node.gather(parts, found);
        }
    }

    /// One that covers `narrow`, if that is easy to find.
    pub(crate) fn cover_of(&self, narrow: &Subscription) -> Option<&Arc<Subscription>> {
        let (mut shelves, mut witnesses, mut tries) = (Selection(SmallVec::new()), Vec::new(), 0);
        self.gather(narrow.pattern.parts(), &mut shelves);
        if let Some((wide, _)) = shelves.plain().find(|(wide, _)| wide.covers(narrow)) {
            return Some(wide);
        }
        keys::witnesses(narrow.filter.as_ref()?, &mut witnesses);
        let search = shelves.0.iter().try_for_each(|shelf| {
            let values = |field: &_| {
                Vec::from_iter(witnesses.iter().filter(|it| it.0 == field).map(|it| it.1))
            };
            shelf.candidates(values, |(wide, _)| {
                tries += 1;
                match wide.covers(narrow) {
                    false if tries < TRIES => ControlFlow::Continue(()),
                    covers => ControlFlow::Break(covers.then_some(wide)),
                }
            })
        });
        search.break_value().flatten()
    }
}

impl<'a, T: Copy + PartialEq> Selection<'a, T> {
    /// Those that take every event.
    pub fn plain(&self) -> impl Iterator<Item = &'a Entry<T>> {
        self.0.iter().flat_map(|shelf| &shelf.plain)
    }

    /// Those that do not. One may come more than once.
    pub(crate) fn filtered(&self) -> impl Iterator<Item = &'a Entry<T>> {
        self.0.iter().flat_map(|shelf| shelf.filtered())
    }

    /// Whether there are any such.
    pub fn has_filters(&self) -> bool {
        self.0.iter().any(|shelf| shelf.has_filters())
    }

    /// Visits those whose filters pass `event`. One may come more than once.
    #[inline]
    pub fn passing(&self, event: &[u8], mut visit: impl FnMut(&'a Entry<T>)) {
        for shelf in &self.0 {
            let _ = shelf.candidates(
                |field| [field.of(event)],
                |entry| {
                    if entry.0.passes(event) {
                        visit(entry);
                    }
                    ControlFlow::<()>::Continue(())
                },
            );
        }
    }
}
