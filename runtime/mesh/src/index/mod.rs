//! Finds the subscriptions that match an event, or that cover another, without looking at the rest.
//!
//! A table and a tree of patterns lead from a topic to a few shelves, once for each batch. A shelf files each
//! filter under values that an event must have to pass it.

mod keys;
mod shelf;

use std::str::Split;
use std::sync::Arc;

use compact_str::CompactString;
use hashbrown::HashMap;
use smallvec::SmallVec;

use self::shelf::{Entry, Filed, RUN, Shelf};
use crate::filter::Filter;
use crate::topic::{ANY, REST};
use crate::{Subscription, Topic};

/// How many subscriptions are tried as a cover of one.
const TRIES: usize = 64;

/// Subscriptions, each with a `T` that says whose it is. No such pair may be added twice.
pub struct Index<T> {
    /// The patterns that are plain topics, which are one lookup away.
    topics: HashMap<CompactString, Shelf<T>>,
    wild: Node<T>,
}

struct Node<T> {
    shelf: Shelf<T>,
    /// By the next part of the pattern.
    named: HashMap<CompactString, Self>,
    any: Option<Box<Self>>,
    rest: Option<Box<Self>>,
}

/// The subscriptions that want one topic.
pub struct Selection<'a, T>(SmallVec<[&'a Shelf<T>; 4]>);

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self { topics: HashMap::new(), wild: Node::default() }
    }
}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self { shelf: Shelf::default(), named: HashMap::new(), any: None, rest: None }
    }
}

impl<T: Copy + PartialEq> Node<T> {
    fn child(&mut self, part: &str) -> &mut Self {
        match part {
            ANY => self.any.get_or_insert_default(),
            REST => self.rest.get_or_insert_default(),
            _ => self.named.entry(part.into()).or_default(),
        }
    }

    fn is_empty(&self) -> bool {
        self.named.is_empty() && self.any.is_none() && self.rest.is_none() && self.shelf.is_empty()
    }

    /// Says whether that leaves this node empty.
    fn remove(&mut self, mut parts: Split<'_, char>, entry: &Entry<T>) -> bool {
        match parts.next() {
            None => self.shelf.remove(entry),
            Some(part) if !self.child(part).remove(parts, entry) => {}
            Some(ANY) => self.any = None,
            Some(REST) => self.rest = None,
            Some(part) => drop(self.named.remove(part)),
        }
        self.is_empty()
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
}

impl<T: Copy + PartialEq> Index<T> {
    /// Adds a subscription.
    pub fn insert(&mut self, subscription: Arc<Subscription>, holder: T) {
        let pattern = &subscription.pattern;
        let shelf = match pattern.is_wild() {
            true => &mut pattern.parts().fold(&mut self.wild, Node::child).shelf,
            false => self.topics.entry(pattern.as_str().into()).or_default(),
        };
        shelf.insert((subscription, holder));
    }

    /// Takes one out, if it is there.
    pub fn remove(&mut self, subscription: &Arc<Subscription>, holder: T) {
        let (pattern, entry) = (&subscription.pattern, (subscription.clone(), holder));
        if pattern.is_wild() {
            self.wild.remove(pattern.parts(), &entry);
        } else if let Some(shelf) = self.topics.get_mut(pattern.as_str()) {
            shelf.remove(&entry);
            if shelf.is_empty() {
                self.topics.remove(pattern.as_str());
            }
        }
    }

    /// Those that want `topic`.
    pub fn select(&self, topic: &Topic) -> Selection<'_, T> {
        self.covering(topic.as_str())
    }

    /// Those whose patterns cover this topic or pattern.
    fn covering(&self, text: &str) -> Selection<'_, T> {
        let mut found = Selection(self.topics.get(text).into_iter().collect());
        self.wild.gather(text.split('.'), &mut found);
        found
    }

    /// One that covers `narrow`, if that is easy to find.
    pub(crate) fn cover_of(&self, narrow: &Subscription) -> Option<&Arc<Subscription>> {
        let (shelves, mut witnesses) = (self.covering(narrow.pattern.as_str()), Vec::new());
        if let Some((wide, _)) = shelves.plain().find(|(wide, _)| wide.covers(narrow)) {
            return Some(wide);
        }
        keys::witnesses(narrow.filter.as_ref()?, &mut witnesses);
        let near = shelves.filed().flat_map(|filed| filed.near(&witnesses));
        near.take(TRIES).map(|(wide, _)| wide).find(|wide| wide.covers(narrow))
    }
}

impl<'a, T: Copy + PartialEq> Selection<'a, T> {
    /// Those that take every event.
    pub fn plain(&self) -> impl Iterator<Item = &'a Entry<T>> {
        self.0.iter().flat_map(|shelf| &shelf.plain)
    }

    fn filed(&self) -> impl Iterator<Item = &'a Filed<T>> {
        self.0.iter().filter_map(|shelf| shelf.filed.as_deref())
    }

    /// Those that do not. One may come more than once.
    pub(crate) fn filtered(&self) -> impl Iterator<Item = &'a Entry<T>> {
        self.filed().flat_map(Filed::filtered)
    }

    /// Visits each of `events` with each filter that passes it, in their order and with their numbers
    /// from one. A filter may come more than once.
    #[inline]
    pub fn passing<'e>(
        &self,
        mut events: impl Iterator<Item = &'e [u8]>,
        mut visit: impl FnMut(usize, &'e [u8], &'a Entry<T>),
    ) {
        let shelves = SmallVec::<[_; 4]>::from_iter(self.filed());
        let (mut before, mut found) = (0, Vec::new());
        while !shelves.is_empty()
            && let run @ [_, ..] = &SmallVec::<[_; RUN]>::from_iter(events.by_ref().take(RUN))[..]
        {
            shelves.iter().for_each(|shelf| shelf.look_up(run, &mut found));
            if shelves.iter().any(|shelf| shelf.is_large()) {
                fetch(found.iter().filter_map(|(_, entry)| entry.0.filter.as_ref()).collect());
            }
            found.sort_by_key(|(at, _)| *at);
            let mut found = found.drain(..).peekable();
            for (at, event) in run.iter().enumerate() {
                let celled = std::iter::from_fn(|| found.next_if(|it| it.0 == at).map(|it| it.1));
                let others = shelves.iter().flat_map(|shelf| shelf.uncelled(event));
                let passing = celled.chain(others).filter(|entry| entry.0.passes(event));
                passing.for_each(|entry| visit(before + at + 1, event, entry));
            }
            before += run.len();
        }
    }
}

/// Brings filters into the processor's cache a level at a time, where trying one after another would
/// wait for each in turn.
fn fetch(mut filters: Vec<&Filter>) {
    for _ in 0..3 {
        filters = filters.iter().flat_map(|filter| filter.touch().iter().take(4)).collect();
    }
}
