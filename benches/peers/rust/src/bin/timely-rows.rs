//! The benchmark rows as Timely dataflows.

use std::{cell::RefCell, env, error::Error, io, mem, path::PathBuf, rc::Rc, time::Instant};

use koel_peers::{CustomerTotals, KeyedState, TickCounts, WordCounts};
use koel_workloads::{Orders, Pace, Task, TextShare, Work, print_ranking};
use timely::{
    CommunicationConfig, Config, ExchangeData,
    container::{
        CapacityContainerBuilder, ContainerBuilder, LengthPreservingContainerBuilder, PushInto,
    },
    dataflow::{
        InputHandle, ProbeHandle,
        channels::pact::ExchangeCore,
        operators::{Operator, Probe},
    },
    worker::Worker,
};

/// Tuples in an exchange's message when the aim is throughput.
const LARGE: usize = 4096;
/// The same when the aim is latency, where most messages leave with one tuple.
const SMALL: usize = 16;
/// Tuples that a worker feeds under one timestamp before it steps.
const ROUND: usize = 8192;
/// How many rounds a worker may be ahead of the slowest.
const LEAD: u64 = 16;

/// The variable with the addresses of all processes, if there are several.
const HOSTS: &str = "TIMELY_HOSTS";

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let Task { threads, work, state: None } = Task::from_env() else {
        return Err("this program takes no checkpoints".into());
    };
    match work {
        Work::KeyedWords(file) => summarise(&words(threads, file)?),
        // Timely has no pre-aggregating operator, so this is the same dataflow.
        Work::WordCount(file) => {
            let parts = words(threads, file)?.into_iter();
            print_ranking(parts.flat_map(|part| part.0).collect())?;
        }
        Work::OwnMapWords { .. } => return Err("Timely has no tuple tracking".into()),
        Work::Orders(stream) => summarise(&orders(threads, stream)?),
        Work::Latency(pace) => summarise(&latency(threads, pace)?),
        Work::Nexmark { .. } => return Err("this program has no Nexmark queries".into()),
    }
    Ok(())
}

fn summarise(parts: &[impl KeyedState]) {
    for part in parts {
        println!("{}", part.summary());
    }
}

fn words(threads: usize, file: PathBuf) -> Outcome<Vec<WordCounts>> {
    run::<LARGE, _>(threads, WordCounts::default(), move |feed| {
        let mut share = TextShare::open(&file, feed.worker.index(), threads)?;
        while let Some(block) = share.next_block()? {
            for word in block.split_ascii_whitespace() {
                feed.push(word.into());
            }
        }
        Ok(())
    })
}

fn orders(threads: usize, orders: Orders) -> Outcome<Vec<CustomerTotals>> {
    run::<LARGE, _>(threads, CustomerTotals::default(), move |feed| {
        for id in orders.share(feed.worker.index(), threads) {
            feed.push(orders.order(id));
        }
        Ok(())
    })
}

fn latency(threads: usize, pace: Pace) -> Outcome<Vec<TickCounts>> {
    let clock = pace.start();
    run::<SMALL, _>(threads, TickCounts::new(clock), move |feed| {
        let mut ticks = clock.ticks(feed.worker.index(), threads);
        while !ticks.is_done() {
            while let Some(tick) = ticks.poll() {
                feed.push(tick);
            }
            if !feed.buffer.is_empty() {
                feed.send();
            }
            feed.worker.step();
        }
        Ok(())
    })
}

/// Runs `source` on every worker into an exchange and a stateful operator, and returns each
/// worker's final state.
fn run<const BATCH: usize, S: KeyedState<Tuple: ExchangeData + Clone>>(
    threads: usize,
    empty: S,
    source: impl Fn(&mut Feed<S::Tuple>) -> io::Result<()> + Send + Sync + 'static,
) -> Outcome<Vec<S>> {
    let workers = timely::execute(config(threads)?, move |worker| {
        let connected = Instant::now();
        let state = Rc::new(RefCell::new(empty.clone()));
        let mut input = InputHandle::new();
        let probe = ProbeHandle::new();
        worker.dataflow(|scope| {
            let state = Rc::clone(&state);
            let exchange = ExchangeCore::<Batches<S::Tuple, BATCH>, _>::new_core(S::route);
            input
                .to_stream(scope)
                .unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(exchange, "State", |_, _| {
                    move |input, _| {
                        let mut state = state.borrow_mut();
                        input.for_each(|_, batch| batch.drain(..).for_each(|t| state.update(t)));
                    }
                })
                .probe_with(&probe);
        });
        let mut feed = Feed { worker, input, probe, buffer: Vec::new() };
        let fed = source(&mut feed);
        feed.finish();
        fed?;
        if env::var_os(HOSTS).is_some() {
            println!("seconds {}", connected.elapsed().as_secs_f64());
        }
        io::Result::Ok(state.replace(empty.clone()))
    })?;
    let states = workers.join().into_iter();
    states.map(|state| Ok(state??)).collect()
}

/// All threads in this process, or one in each of the processes that the environment lists.
fn config(threads: usize) -> Outcome<Config> {
    let Ok(hosts) = env::var(HOSTS) else { return Ok(Config::process(threads)) };
    let communication = CommunicationConfig::Cluster {
        threads: 1,
        process: env::var("TIMELY_PROCESS")?.parse()?,
        addresses: hosts.split(',').map(String::from).collect(),
        report: false,
        zerocopy: false,
    };
    Ok(Config { communication, ..Config::thread() })
}

/// A worker's input, which steps the dataflow as it fills.
struct Feed<'a, T: Clone + 'static> {
    worker: &'a mut Worker,
    input: InputHandle<u64, CapacityContainerBuilder<Vec<T>>>,
    probe: ProbeHandle<u64>,
    buffer: Vec<T>,
}

impl<T: Clone> Feed<'_, T> {
    #[inline]
    fn push(&mut self, tuple: T) {
        self.buffer.push(tuple);
        if self.buffer.len() == ROUND {
            self.end_round();
        }
    }

    /// Advancing the timestamp is what flushes the exchange.
    fn send(&mut self) {
        self.input.send_batch(&mut self.buffer);
        self.input.advance_to(self.input.time() + 1);
    }

    /// Timely's queues have no bound, so a worker that is ahead waits on the probe.
    fn end_round(&mut self) {
        self.send();
        self.buffer.reserve(ROUND);
        self.worker.step();
        let oldest = self.input.time().saturating_sub(LEAD);
        self.worker.step_while(|| self.probe.less_than(&oldest));
    }

    fn finish(mut self) {
        self.send();
        self.input.close();
        self.worker.step_while(|| !self.probe.done());
    }
}

/// Fills the exchange's messages to `BATCH` tuples, where Timely's own builder stops at 8 KiB.
struct Batches<T, const BATCH: usize> {
    filling: Vec<T>,
    leaving: Vec<T>,
}

impl<T, const BATCH: usize> Default for Batches<T, BATCH> {
    fn default() -> Self {
        Self { filling: Vec::new(), leaving: Vec::new() }
    }
}

impl<T, const BATCH: usize> PushInto<T> for Batches<T, BATCH> {
    #[inline]
    fn push_into(&mut self, tuple: T) {
        if self.filling.capacity() == 0 {
            self.filling.reserve(BATCH);
        }
        self.filling.push(tuple);
    }
}

impl<T, const BATCH: usize> ContainerBuilder for Batches<T, BATCH> {
    type Container = Vec<T>;

    #[inline]
    fn extract(&mut self) -> Option<&mut Vec<T>> {
        if self.filling.len() < BATCH {
            return None;
        }
        self.finish()
    }

    fn finish(&mut self) -> Option<&mut Vec<T>> {
        if self.filling.is_empty() {
            return None;
        }
        self.leaving.clear();
        mem::swap(&mut self.filling, &mut self.leaving);
        Some(&mut self.leaving)
    }
}

impl<T, const BATCH: usize> LengthPreservingContainerBuilder for Batches<T, BATCH> {}
