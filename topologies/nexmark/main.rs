//! The Nexmark benchmark: nine queries over the events of an online auction.

mod queries;
mod sales;

use std::marker::PhantomData;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use koel::{At, Bolt, Data, ExecutorState, Files, Result, Stdout, Stream, Timestamp, Topology};
use koel_nexmark::{Bid, Digest, Event, MAX_DISORDER, Query, Row, Share};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs one Nexmark query over generated events, and prints its rows.
#[derive(Parser)]
#[command(name = "nexmark")]
struct Args {
    /// The query, from 0 to 8
    #[arg(long)]
    query: Query,
    /// How many events to generate; 10,000 make a second of event time
    #[arg(long, default_value_t = 1_000_000)]
    events: u64,
    /// Write the rows to DIR/*.tsv
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print only a digest of each executor's rows
    #[arg(long, conflicts_with = "output")]
    digest: bool,
    /// Have each executor of the source emit no more tuples than this in a second
    #[arg(long, value_name = "TUPLES_PER_SECOND", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

struct Job {
    topology: Topology,
    args: Args,
}

fn main() -> ExitCode {
    let (topology, args) = Topology::with_args();
    let job = Job { topology, args };
    match job.args.query {
        Query::PassThrough => job.report(job.events(Some)),
        Query::Currency => job.report(job.events(|it| it.into_bid().map(Bid::in_euros))),
        Query::Selection => job.report(job.events(|it| it.into_bid()?.selected())),
        Query::LocalItems => job.report(queries::local_items(&job)),
        Query::CategoryPrices => job.report(sales::category_prices(&job)),
        Query::HotItems => job.report(queries::hot_items(&job)),
        Query::SellerPrices => job.report(sales::seller_prices(&job)),
        Query::HighestBids => job.report(queries::highest_bids(&job)),
        Query::NewSellers => job.report(queries::new_sellers(&job)),
    }
    job.topology.run()
}

impl Job {
    /// The parts of the events that `cut` keeps.
    fn events<T: Data>(
        &self,
        cut: impl Fn(Event) -> Option<T> + Copy + Send + 'static,
    ) -> Stream<T> {
        let Args { events, rate, .. } = self.args;
        let kept = self.topology.parallel_iter("events", move |share| {
            Cut(Share::new(events, share.index(), share.parallelism()), cut)
        });
        let Some(rate) = rate else { return kept };
        // A sleep for each tuple would overshoot.
        let (burst, mut tuples) = (rate.div_ceil(1000), 0);
        kept.filter("pace", move |_| {
            tuples = (tuples + 1) % burst;
            if tuples == 0 {
                std::thread::sleep(Duration::from_secs(1) * burst / rate);
            }
            true
        })
    }

    /// Like `events`, in event time.
    fn timed<T: Data>(
        &self,
        cut: impl Fn(Event) -> Option<T> + Copy + Send + 'static,
    ) -> Stream<At<T>> {
        let events = self.events(move |event| {
            let time = Timestamp::from_millis(event.date_time());
            cut(event).map(|value| At { time, value })
        });
        events.event_time("clock", millis(MAX_DISORDER))
    }

    fn report<R: Data + Row>(&self, rows: Stream<R>) {
        match &self.args.output {
            Some(folder) => rows.sink("report", Files::display(folder, "tsv")),
            None if self.args.digest => {
                rows.sink("report", Digests(vec![Digest::default()], PhantomData))
            }
            None => rows.sink("report", Stdout::display()),
        };
    }
}

/// `filter_map`, always inlined, so that what is kept of an event never goes through memory whole.
struct Cut<F>(Share, F);

impl<T, F: Fn(Event) -> Option<T>> Iterator for Cut<F> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        loop {
            if let Some(kept) = self.1(self.0.next()?) {
                return Some(kept);
            }
        }
    }
}

fn millis(milliseconds: i64) -> Duration {
    Duration::from_millis(milliseconds.unsigned_abs())
}

/// Adds rows to its first digest. A rescale may give it others, or none.
#[derive(Clone)]
struct Digests<R>(Vec<Digest>, PhantomData<R>);

impl<R: Data + Row> Bolt for Digests<R> {
    type Input = R;
    type Outputs = ();

    #[inline]
    fn execute(&mut self, row: &R, (): &mut ()) -> Result<()> {
        match self.0.first_mut() {
            Some(digest) => row.add_to(digest),
            None => row.add_to(self.0.push_mut(Digest::default())),
        }
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(&mut self.0)
    }

    fn finish(&mut self, (): &mut ()) -> Result<()> {
        println!("{}", self.0.iter().copied().sum::<Digest>());
        Ok(())
    }
}
