//! The benchmark rows as Renoir jobs.

mod nexmark;

use std::{error::Error, iter, path::PathBuf, thread};

use koel_peers::{CustomerTotals, KeyedState, TickCounts, WordCounts};
use koel_workloads::{Clock, CompactString, Task, TextShare, Tick, Work, print_ranking};
use renoir::{
    Stream,
    operator::{ExchangeData, Operator, StreamElement},
    prelude::*,
};

/// Tuples in an exchange's message when the aim is throughput.
const BATCH: usize = 16_384;
/// From this many keys on, the state outgrows the caches.
const MANY_KEYS: u32 = 1_000_000;
/// Tuples held back and then applied in one loop, so that their cache misses overlap.
const BURST: usize = 256;

fn main() -> Result<(), Box<dyn Error>> {
    let Task { threads, work, state: None } = Task::from_env() else {
        return Err("this program takes no checkpoints".into());
    };
    let job = StreamContext::new(RuntimeConfig::local(threads as u64)?);
    let large = BatchMode::fixed(BATCH);
    match work {
        Work::KeyedWords(file) => {
            keyed(words(&job, file).batch_mode(large), WordCounts::default(), 1)
        }
        Work::WordCount(file) => {
            let counts = words(&job, file)
                .batch_mode(large)
                .group_by_fold(CompactString::clone, 0, |n, _| *n += 1, |n, m| *n += m)
                .collect_vec();
            job.execute_blocking();
            return Ok(print_ranking(counts.get().ok_or("the job left no result")?)?);
        }
        Work::OwnMapWords { .. } => return Err("Renoir has no tuple tracking".into()),
        Work::Orders(orders) => {
            let source = job.stream_par_iter(move |index, sources| {
                let ids = orders.share(index as usize, sources as usize);
                ids.map(move |id| orders.order(id))
            });
            let burst = if orders.keys < MANY_KEYS { 1 } else { BURST };
            keyed(source.batch_mode(large), CustomerTotals::default(), burst);
        }
        Work::Latency(pace) => {
            let clock = pace.start();
            let source = job.stream_par_iter(move |index, sources| ticks(clock, index, sources));
            keyed(source.batch_mode(BatchMode::single()), TickCounts::new(clock), 1);
        }
        Work::Nexmark { query, events } => nexmark::add(&job, query.try_into()?, events),
    }
    job.execute_blocking();
    Ok(())
}

/// Reads in blocks, since Renoir's own file source allocates each line.
fn words(job: &StreamContext, file: PathBuf) -> Stream<impl Operator<Out = CompactString> + use<>> {
    job.stream_par_iter(move |index, readers| {
        let mut share = TextShare::open(&file, index as usize, readers as usize)
            .expect("the text cannot be opened");
        let blocks = iter::from_fn(move || {
            let block = share.next_block().expect("the text cannot be read")?;
            let mut words = Vec::with_capacity(block.len() / 4);
            words.extend(block.split_ascii_whitespace().map(CompactString::from));
            Some(words)
        });
        blocks.flatten()
    })
}

fn ticks(clock: Clock, index: u64, sources: u64) -> impl Iterator<Item = Tick> {
    let mut ticks = clock.ticks(index as usize, sources as usize);
    iter::from_fn(move || {
        while !ticks.is_done() {
            match ticks.poll() {
                Some(tick) => return Some(tick),
                // The operators need the same cores, and a sleep would overshoot.
                None => thread::yield_now(),
            }
        }
        None
    })
}

/// Sends every tuple over an exchange to a copy of `state`, which takes `burst` at a time and
/// prints its summary at the end. This is faster than `group_by` with `fold`.
fn keyed<S>(source: Stream<impl Operator<Out = S::Tuple> + 'static>, mut state: S, burst: usize)
where
    S: KeyedState<Tuple: ExchangeData>,
{
    let mut summarised = false;
    let mut held = Vec::new();
    source
        .repartition_by(Replication::Unlimited, S::route)
        .rich_map_custom(move |mut input| {
            if summarised {
                summarised = false;
                return StreamElement::FlushAndRestart;
            }
            loop {
                match input.next() {
                    StreamElement::Item(tuple) if burst == 1 => state.update(tuple),
                    StreamElement::Item(tuple) => {
                        held.push(tuple);
                        if held.len() == burst {
                            held.drain(..).for_each(|tuple| state.update(tuple));
                        }
                    }
                    StreamElement::FlushAndRestart => {
                        summarised = true;
                        held.drain(..).for_each(|tuple| state.update(tuple));
                        return StreamElement::Item(state.summary());
                    }
                    StreamElement::Terminate => return StreamElement::Terminate,
                    _ => {}
                }
            }
        })
        .for_each(|summary| println!("{summary}"));
}
