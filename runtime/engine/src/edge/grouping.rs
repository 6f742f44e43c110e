//! Groupings: which of a bolt's executors gets each tuple.

use std::any::Any;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::anyhow;

use super::lane::{Given, Lane, Moved};
use super::link::Link;
use crate::executor::{Pause, Site};
use crate::key::{KeyFn, key_group, owner};
use crate::output::{Consumer, Signal};
use crate::tuple::Tuple;

/// What a grouping means for the layout of executors.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    /// Each sender has one receiver, and is fused to it, if their numbers allow.
    Forward,
    /// Any sender may reach any receiver.
    Any,
    /// Everything goes to the first receiver.
    First,
}

/// One sender's side of an edge.
pub(crate) struct Wires {
    pub links: Vec<Link>,
    pub seed: u64,
    pub sender: Site,
}

/// Makes a `Box<dyn Consumer<T>>` that sends over the wires.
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
        Self::new(Spread::Forward, |wires| Shuffle::new(wires, false))
    }

    /// Each batch goes to the executor with the least work queued, in turn among equals.
    pub fn shuffle() -> Self {
        Self::new(Spread::Any, |wires| Shuffle::new(wires, false))
    }

    /// Like a shuffle, but executors on the sender's thread come first while they have credit.
    pub fn local_or_shuffle() -> Self {
        Self::new(Spread::Any, |wires| Shuffle::new(wires, true))
    }

    /// Each tuple goes to the executor that owns its key's key group.
    pub fn by_key(key: impl KeyFn<T>) -> Self {
        Self::new(Spread::Any, move |wires| ByKey {
            key: key.clone(),
            seed: wires.seed,
            scratch: Vec::new(),
        })
    }

    /// Each key has two executors, and a tuple goes to the one that the sender has given fewer.
    pub fn partial_key(key: impl KeyFn<T>) -> Self {
        Self::new(Spread::Any, move |wires| PartialKey {
            by: ByKey { key: key.clone(), seed: wires.seed, scratch: Vec::new() },
            sent: vec![0; wires.links.len()],
        })
    }

    /// Each tuple goes to every executor.
    pub fn all() -> Self {
        Self::custom(|_, executors| 0..executors)
    }

    /// Each tuple goes to the first executor.
    pub fn global() -> Self {
        Self::new(Spread::First, |_| First)
    }

    /// Each tuple goes where [`Direct::emit_to`](crate::Direct::emit_to) says.
    pub fn direct() -> Self {
        Self::new(Spread::Any, |_| First)
    }

    /// Each tuple goes to the executors that `choose` lists, given the tuple and their number.
    pub fn custom<I: IntoIterator<Item = usize>>(
        choose: impl FnMut(&T, usize) -> I + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::new(Spread::Any, move |_| Custom(choose.clone()))
    }

    fn new<R: Route<T>>(
        spread: Spread,
        route: impl Fn(&Wires) -> R + Send + Sync + 'static,
    ) -> Self {
        let connect = Arc::new(move |wires: Wires| {
            let route = route(&wires);
            let lanes = wires
                .links
                .into_iter()
                .map(|link| Lane::new(link, Rc::clone(&wires.sender.pace)))
                .collect();
            let router: Box<dyn Consumer<T>> =
                Box::new(Router { route, fan: Fan { lanes, sender: wires.sender } });
            Box::new(router) as Box<dyn Any>
        });
        Self { spread, connect, tuple: PhantomData }
    }
}

/// One sender's lanes, in the order of the receivers.
struct Fan<T: Tuple + ?Sized> {
    lanes: Vec<Lane<T>>,
    sender: Site,
}

impl<T: Tuple + ?Sized> Fan<T> {
    /// Sends to an executor that user code chose.
    #[inline(always)]
    fn push_to(&mut self, executor: usize, tuple: &T) {
        let executors = self.lanes.len();
        match self.lanes.get_mut(executor) {
            Some(lane) => _ = lane.push(tuple),
            None => self.sender.fail(anyhow!(
                "a tuple was sent to executor {executor}, but the receiving bolt has executors 0 to {}",
                executors - 1
            )),
        }
    }
}

trait Route<T: Tuple + ?Sized>: 'static {
    fn send(&mut self, tuple: impl Given<T>, fan: &mut Fan<T>);

    /// Called after the lanes have acted on a signal.
    fn signalled(&mut self, _signal: Signal, _fan: &mut Fan<T>) {}
}

struct Router<T: Tuple + ?Sized, R> {
    route: R,
    fan: Fan<T>,
}

impl<T: Tuple + ?Sized, R: Route<T>> Consumer<T> for Router<T, R> {
    fn push(&mut self, tuple: &T) {
        self.route.send(tuple, &mut self.fan);
    }

    fn push_owned(&mut self, tuple: T::Owned) {
        self.route.send(Moved(tuple), &mut self.fan);
    }

    fn push_to(&mut self, executor: usize, tuple: &T) {
        self.fan.push_to(executor, tuple);
    }

    fn receivers(&self) -> usize {
        self.fan.lanes.len()
    }

    fn signal(&mut self, signal: Signal) {
        self.fan.lanes.iter_mut().for_each(|lane| lane.signal(signal));
        self.route.signalled(signal, &mut self.fan);
    }
}

struct Shuffle {
    prefer_near: bool,
    /// The lane whose batch is being filled.
    filling: Option<usize>,
    /// Where the next search starts, so that equals take turns.
    turn: usize,
    /// Whether the last full batch used up the last credit on any lane.
    starved: bool,
}

impl Shuffle {
    fn new(wires: &Wires, prefer_near: bool) -> Self {
        Self { prefer_near, filling: None, turn: wires.sender.executor, starved: false }
    }

    #[inline(never)]
    fn choose<T: Tuple + ?Sized>(&mut self, lanes: &mut [Lane<T>]) -> usize {
        let count = lanes.len();
        let chosen =
            (self.turn..self.turn + count).map(|index| index % count).min_by_key(|&index| {
                let link = &mut lanes[index].link;
                let spent = !link.has_credit();
                (link.queue.len(), spent, self.prefer_near && !link.near, link.in_flight)
            });
        let chosen = chosen.expect("an edge has a receiver");
        self.turn = chosen + 1;
        self.filling = Some(chosen);
        chosen
    }

    /// Waits for any receiver, rather than start a batch for one that may be the slowest.
    #[inline(never)]
    fn pause_without_credit<T: Tuple + ?Sized>(&mut self, fan: &mut Fan<T>) {
        self.starved = !fan.lanes.iter_mut().any(|lane| lane.link.has_credit());
        if self.starved {
            fan.sender.pace.pause(Pause::Credit);
        }
    }
}

impl<T: Tuple + ?Sized> Route<T> for Shuffle {
    #[inline(always)]
    fn send(&mut self, tuple: impl Given<T>, fan: &mut Fan<T>) {
        let lane = self.filling.unwrap_or_else(|| self.choose(&mut fan.lanes));
        if fan.lanes[lane].push(tuple) {
            self.filling = None;
            self.pause_without_credit(fan);
        }
    }

    fn signalled(&mut self, signal: Signal, fan: &mut Fan<T>) {
        self.filling.take_if(|lane| fan.lanes[*lane].is_empty());
        if signal == Signal::Retry && self.starved {
            self.pause_without_credit(fan);
        }
    }
}

struct ByKey<X> {
    key: X,
    seed: u64,
    scratch: Vec<u8>,
}

impl<X> ByKey<X> {
    #[inline(always)]
    fn hash<T: ?Sized>(&mut self, tuple: &T) -> u32
    where
        X: KeyFn<T>,
    {
        self.key.encode(tuple, &mut self.scratch).hash(self.seed)
    }
}

impl<T: Tuple + ?Sized, X: KeyFn<T>> Route<T> for ByKey<X> {
    #[inline(always)]
    fn send(&mut self, tuple: impl Given<T>, fan: &mut Fan<T>) {
        let hash = self.hash(tuple.get());
        let lane = owner(key_group(hash), fan.lanes.len());
        fan.lanes[lane].push_keyed(tuple, hash);
    }
}

struct PartialKey<X> {
    by: ByKey<X>,
    sent: Vec<u64>,
}

impl<T: Tuple + ?Sized, X: KeyFn<T>> Route<T> for PartialKey<X> {
    #[inline(always)]
    fn send(&mut self, tuple: impl Given<T>, fan: &mut Fan<T>) {
        let hash = self.by.hash(tuple.get()) as usize;
        let count = fan.lanes.len();
        let first = ((hash >> 16) * count) >> 16;
        // The second is never the first, unless there is only one.
        let second = first + 1 + (((hash & 0xffff) * (count - 1)) >> 16);
        let second = if second < count { second } else { second - count };
        let lane = if self.sent[second] < self.sent[first] { second } else { first };
        self.sent[lane] += 1;
        fan.lanes[lane].push(tuple);
    }
}

struct First;

impl<T: Tuple + ?Sized> Route<T> for First {
    #[inline(always)]
    fn send(&mut self, tuple: impl Given<T>, fan: &mut Fan<T>) {
        fan.lanes[0].push(tuple);
    }
}

struct Custom<F>(F);

impl<T: Tuple + ?Sized, I: IntoIterator<Item = usize>, F: FnMut(&T, usize) -> I + 'static> Route<T>
    for Custom<F>
{
    #[inline(always)]
    fn send(&mut self, tuple: impl Given<T>, fan: &mut Fan<T>) {
        for executor in (self.0)(tuple.get(), fan.lanes.len()) {
            fan.push_to(executor, tuple.get());
        }
    }
}
