//! Lists prime numbers. It shows the `Spout`, `Replayable` and `Bolt` traits implemented by hand.

use std::fmt::Write;
use std::ops::Range;
use std::process::ExitCode;

use koel::{
    Bolt, Context, Counter, ExecutorState, Next, Output, Replayable, Result, Resume, Spout,
    Topology, ensure,
};

/// Prints the primes below a limit, in order.
#[derive(clap::Parser)]
#[command(name = "primes")]
struct Args {
    /// The limit
    #[arg(default_value_t = 100)]
    below: u32,
}

fn main() -> ExitCode {
    let (topology, args) = Topology::with_args::<Args>();
    topology
        .spout("candidates", Candidates { below: args.below.into(), left: Vec::new() })
        .shuffle()
        .apply("test", TrialDivision { below: args.below, ..TrialDivision::default() })
        .print_sorted("report", |prime| *prime, |prime, line| write!(line, "{prime}"));
    topology.run()
}

#[derive(Clone)]
struct Candidates {
    below: u64,
    left: Vec<Range<u64>>,
}

impl Spout for Candidates {
    type Outputs = Output<u64>;

    const PARALLEL: bool = true;

    /// Each executor starts as a clone, and takes its own share of the numbers.
    fn open(&mut self, context: &mut Context) -> Result<()> {
        let share = self.below.div_ceil(context.parallelism() as u64);
        let first = share * context.index() as u64;
        self.left.push(first.max(2)..self.below.min(first + share));
        Ok(())
    }

    fn next(&mut self, out: &mut Output<u64>) -> Result<Next> {
        let next = self.left.iter_mut().find_map(Iterator::next);
        let Some(candidate) = next else { return Ok(Next::Done) };
        out.emit(&candidate);
        Ok(Next::More)
    }

    fn state(&mut self) -> Option<&mut dyn ExecutorState> {
        Some(self)
    }
}

/// With `--state`, a run that was killed goes on with the ranges that were left.
impl Replayable for Candidates {
    type Position = (u64, Range<u64>);

    fn positions(&mut self) -> Result<Vec<Self::Position>> {
        Ok(self.left.iter().map(|range| (self.below, range.clone())).collect())
    }

    fn resume(&mut self, from: Resume<Self::Position>, _: &mut Context) -> Result<()> {
        ensure!(
            from.all.iter().all(|(below, _)| *below == self.below),
            "`--state` is of another limit"
        );
        self.left = from.share.into_iter().map(|(_, range)| range).collect();
        Ok(())
    }
}

#[derive(Clone, Default)]
struct TrialDivision {
    below: u32,
    divisors: Vec<u64>,
    found: Counter,
}

impl TrialDivision {
    fn is_prime(&self, number: u64) -> bool {
        let mut small = self.divisors.iter().take_while(|&divisor| divisor * divisor <= number);
        small.all(|&divisor| !number.is_multiple_of(divisor))
    }
}

impl Bolt for TrialDivision {
    type Input = u64;
    type Outputs = Output<u64>;

    fn open(&mut self, context: &mut Context) -> Result<()> {
        self.found = context.counter("primes found");
        for number in 2..=self.below.isqrt().into() {
            if self.is_prime(number) {
                self.divisors.push(number);
            }
        }
        Ok(())
    }

    fn execute(&mut self, candidate: &u64, out: &mut Output<u64>) -> Result<()> {
        if self.is_prime(*candidate) {
            self.found.increment();
            out.emit(candidate);
        }
        Ok(())
    }
}
