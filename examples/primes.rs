//! Lists prime numbers. It shows the `Spout` and `Bolt` traits implemented by hand.

use std::fmt::Write;
use std::ops::Range;
use std::process::ExitCode;

use koel::{Bolt, Context, Counter, Next, Output, Result, Spout, Topology};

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
        .spout("candidates", Candidates { range: 2..args.below.into() })
        .shuffle()
        .apply("test", TrialDivision { below: args.below, ..TrialDivision::default() })
        .print_sorted("report", |prime| *prime, |prime, line| write!(line, "{prime}"));
    topology.run()
}

#[derive(Clone)]
struct Candidates {
    range: Range<u64>,
}

impl Spout for Candidates {
    type Outputs = Output<u64>;

    const PARALLEL: bool = true;

    /// Each executor starts as a clone, and narrows the range to its own share.
    fn open(&mut self, context: &mut Context) -> Result<()> {
        let Range { start, end } = self.range;
        let share = end.saturating_sub(start).div_ceil(context.parallelism() as u64);
        let first = start + share * context.index() as u64;
        self.range = first..end.min(first + share);
        Ok(())
    }

    fn next(&mut self, out: &mut Output<u64>) -> Result<Next> {
        let Some(candidate) = self.range.next() else { return Ok(Next::Done) };
        out.emit(&candidate);
        Ok(Next::More)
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
