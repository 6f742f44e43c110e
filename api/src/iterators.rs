//! Spouts made from iterators that can be made again. They resume by skipping what was emitted.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use anyhow::{Result, ensure};
use koel_engine::{
    Context, Data, ExecutorState, Next, Output, Partition, Replayable, Resume, Spout, encode,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::stream::Stream;
use crate::topology::Topology;

/// One tuple in so many is hashed, to notice an iterator that gives other tuples after a resume.
const SAMPLED: u64 = 4096;

/// Which part of a parallel spout's tuples an iterator is to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    index: usize,
    parallelism: usize,
}

impl Share {
    /// Which part this is, from zero.
    pub fn index(self) -> usize {
        self.index
    }

    /// How many parts there are: the spout's parallelism when it first ran.
    pub fn parallelism(self) -> usize {
        self.parallelism
    }
}

/// To resume, these spouts make their iterators again and skip what was emitted, so the tuples
/// must be the same each time.
impl Topology {
    /// Adds a spout with one executor, which emits `tuples` in order. They may be endless.
    pub fn iter<T: Data>(
        &self,
        name: &str,
        tuples: impl IntoIterator<Item = T> + Clone + Send + 'static,
    ) -> Stream<T> {
        self.iterators::<_, false>(name, move |_| tuples.clone())
    }

    /// Adds a spout with an executor for each thread. `share` gives each one its part of the tuples.
    pub fn parallel_iter<I>(
        &self,
        name: &str,
        share: impl FnMut(Share) -> I + Send + 'static,
    ) -> Stream<I::Item>
    where
        I: IntoIterator<Item: Data, IntoIter: 'static>,
    {
        self.iterators::<_, true>(name, share)
    }

    fn iterators<I: IntoIterator<Item: Data, IntoIter: 'static>, const PARALLEL: bool>(
        &self,
        name: &str,
        mut make: impl FnMut(Share) -> I + Send + 'static,
    ) -> Stream<I::Item> {
        let make: Make<I::IntoIter> = Arc::new(Mutex::new(move |share| make(share).into_iter()));
        self.spout_with(name, move |context| {
            let share = Share { index: context.index(), parallelism: context.parallelism() };
            ensure!(
                PARALLEL || share.parallelism == 1,
                "one iterator cannot feed several executors: use `parallel_iter`"
            );
            let first = Position { share, taken: 0, digest: 0, ended: false };
            let current = (!context.resumes()).then(|| (make.lock()(share), first));
            let (waiting, ended, sampling) = (VecDeque::new(), Vec::new(), context.has_store());
            Ok(Iter::<_, PARALLEL> {
                make: make.clone(),
                current,
                waiting,
                ended,
                sampling,
                is_told: false,
                most: if context.is_blocking() { 1 } else { SAMPLED },
            })
        })
    }
}

type Make<I> = Arc<Mutex<dyn FnMut(Share) -> I + Send>>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Position {
    share: Share,
    taken: u64,
    digest: u64,
    ended: bool,
}

impl Position {
    fn sample(&mut self, tuple: &impl Data) -> Result<()> {
        self.digest = xxh3_64_with_seed(&encode(tuple)?, self.digest);
        Ok(())
    }

    /// Takes `tuples` to this position, and says whether they were the same on the way.
    fn catch_up(self, tuples: &mut impl Iterator<Item: Data>) -> Result<bool> {
        let mut again = Self { taken: 0, digest: 0, ..self };
        while again.taken < self.taken {
            let Some(tuple) = tuples.next() else { return Ok(false) };
            again.sample(&tuple)?;
            let step = SAMPLED.min(self.taken - again.taken);
            if step > 1 && tuples.nth(step as usize - 2).is_none() {
                return Ok(false);
            }
            again.taken += step;
        }
        Ok(again == self && !(self.ended && tuples.next().is_some()))
    }
}

struct Iter<I, const PARALLEL: bool> {
    make: Make<I>,
    current: Option<(I, Position)>,
    /// After a resume with fewer executors, the other parts. They take turns.
    waiting: VecDeque<(I, Position)>,
    ended: Vec<Position>,
    sampling: bool,
    /// Whether event time knows of the parts, and which is current.
    is_told: bool,
    /// How many tuples one call may take from the iterator.
    most: u64,
}

impl<I: Iterator<Item: Data>, const PARALLEL: bool> Iter<I, PARALLEL> {
    #[cold]
    #[inline(never)]
    fn tell_of_parts(&mut self, out: &mut Output<I::Item>) {
        let id = |(_, position): &(I, Position)| position.share.index as u64;
        self.waiting.iter().for_each(|part| out.partition(id(part), Partition::Waiting));
        self.current.iter().for_each(|part| out.partition(id(part), Partition::Reading));
        self.is_told = true;
    }

    #[cold]
    #[inline(never)]
    fn end_part(&mut self, out: &mut Output<I::Item>) -> Next {
        let ended = mem::replace(&mut self.current, self.waiting.pop_front());
        if let Some((_, position)) = ended {
            out.partition(position.share.index as u64, Partition::Ended);
            self.ended.push(Position { ended: true, ..position });
        }
        self.is_told = false;
        if self.current.is_some() { Next::More } else { Next::Done }
    }

    #[cold]
    #[inline(never)]
    fn emit_sampled(&mut self, out: &mut Output<I::Item>) -> Result<Next> {
        let (tuples, position) = self.current.as_mut().expect("there is a current part");
        let Some(tuple) = tuples.next() else { return Ok(self.end_part(out)) };
        position.taken += 1;
        if self.sampling {
            position.sample(&tuple)?;
        }
        out.emit_owned(tuple);
        if let Some(next) = self.waiting.pop_front() {
            self.waiting.extend(self.current.replace(next));
            self.is_told = false;
        }
        Ok(Next::More)
    }
}

impl<I: Iterator<Item: Data> + 'static, const PARALLEL: bool> Spout for Iter<I, PARALLEL> {
    type Outputs = Output<I::Item>;

    const PARALLEL: bool = PARALLEL;
    const PARTITIONED: bool = true;

    #[inline(always)]
    fn next(&mut self, out: &mut Self::Outputs) -> Result<Next> {
        if !self.is_told {
            self.tell_of_parts(out);
        }
        let Some((tuples, position)) = &mut self.current else { return Ok(Next::Done) };
        let unsampled = position.taken.wrapping_neg() % SAMPLED;
        if unsampled == 0 {
            return self.emit_sampled(out);
        }
        let (emitted, has_ended) = out.emit_some(tuples, unsampled.min(self.most) as usize);
        position.taken += emitted as u64;
        Ok(if has_ended { self.end_part(out) } else { Next::More })
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }
}

impl<I: Iterator<Item: Data>, const PARALLEL: bool> Replayable for Iter<I, PARALLEL> {
    type Position = Position;

    fn positions(&mut self) -> Result<Vec<Position>> {
        let open = self.current.iter().chain(&self.waiting).map(|(_, position)| position);
        Ok(open.chain(&self.ended).copied().collect())
    }

    fn resume(&mut self, from: Resume<Position>, _: &mut Context) -> Result<()> {
        for position in from.share {
            let mut tuples = self.make.lock()(position.share);
            ensure!(
                position.catch_up(&mut tuples)?,
                "its iterator gives other tuples than before the checkpoint: start over (another `--state`, or `koel remove`)"
            );
            if position.ended {
                self.ended.push(position);
            } else {
                self.waiting.push_back((tuples, position));
            }
        }
        self.current = self.waiting.pop_front();
        Ok(())
    }
}
