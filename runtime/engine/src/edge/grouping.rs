//! Groupings: which of a bolt's executors gets each tuple.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use super::lane::Fan;
use super::link::Link;
use super::router::{ByKey, Custom, Router, Whole};
use crate::executor::Site;
use crate::key::KeyFn;
use crate::outlet::Target;
use crate::tuple::Tuple;

/// What a grouping means for the layout of executors.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    /// Each sender has one receiver, and is fused to it, if their numbers allow.
    Forward,
    /// Any sender may reach any receiver.
    Any,
    /// The same, and a slow receiver gets less.
    Shuffled,
    /// Everything goes to the first receiver.
    First,
}

/// One sender's side of an edge.
pub(crate) struct Wires {
    pub links: Vec<Link>,
    pub seed: u64,
    pub sender: Site,
}

/// Makes a `Target<T>` that sends over the wires.
pub(crate) type Connect = Arc<dyn Fn(Wires) -> Box<dyn Any> + Send + Sync>;

/// How a stream of `T` is divided among a bolt's executors.
pub struct Grouping<T: ?Sized> {
    pub(crate) spread: Spread,
    pub(crate) connect: Connect,
    tuple: PhantomData<fn(&T)>,
}

impl<T: ?Sized> Clone for Grouping<T> {
    fn clone(&self) -> Self {
        Self { spread: self.spread, connect: self.connect.clone(), tuple: PhantomData }
    }
}

impl<T: Tuple + ?Sized> Grouping<T> {
    /// No regrouping: one to one where the parallelism matches, and otherwise a shuffle.
    pub fn forward() -> Self {
        Self::routed(Spread::Forward, |fan, _| Whole::new(fan, false))
    }

    /// Each batch goes to the executor with the least work queued, in turn among equals.
    pub fn shuffle() -> Self {
        Self::routed(Spread::Shuffled, |fan, _| Whole::new(fan, false))
    }

    /// Like a shuffle, but the nearest executors come first while they have credit.
    pub fn local_or_shuffle() -> Self {
        Self::routed(Spread::Shuffled, |fan, _| Whole::new(fan, true))
    }

    /// Each tuple goes to the executor that owns its key's key group.
    pub fn by_key(key: impl KeyFn<T>) -> Self {
        Self::routed(Spread::Any, move |fan, seed| ByKey::new(fan, key.clone(), seed, false))
    }

    /// Each key has two executors, and a tuple goes to the one that the sender has given fewer.
    pub fn partial_key(key: impl KeyFn<T>) -> Self {
        Self::routed(Spread::Any, move |fan, seed| ByKey::new(fan, key.clone(), seed, true))
    }

    /// Each tuple goes to every executor.
    pub fn all() -> Self {
        Self::custom(|_, executors| 0..executors)
    }

    /// Each tuple goes to the first executor.
    pub fn global() -> Self {
        Self::routed(Spread::First, |fan, _| Whole::first(fan))
    }

    /// Each tuple goes where [`Direct::emit_to`](crate::Direct::emit_to) says.
    pub fn direct() -> Self {
        Self::new(Spread::Any, |fan, _| Target::Direct(fan))
    }

    /// Each tuple goes to the executors that `choose` lists, given the tuple and their number.
    pub fn custom<I: IntoIterator<Item = usize>>(
        choose: impl FnMut(&T, usize) -> I + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::new(Spread::Any, move |fan, _| {
            Target::Call(Box::new(Custom { fan, choose: choose.clone() }))
        })
    }

    fn routed<R: Router<T> + 'static>(
        spread: Spread,
        router: impl Fn(Fan<T>, u64) -> R + Send + Sync + 'static,
    ) -> Self {
        Self::new(spread, move |fan, seed| Target::Edge(Box::new(router(fan, seed))))
    }

    fn new(
        spread: Spread,
        target: impl Fn(Fan<T>, u64) -> Target<T> + Send + Sync + 'static,
    ) -> Self {
        let connect: Connect = Arc::new(move |wires| {
            Box::new(target(Fan::new(wires.links, wires.sender), wires.seed))
        });
        Self { spread, connect, tuple: PhantomData }
    }
}
