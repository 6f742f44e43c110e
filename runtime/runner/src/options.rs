//! The flags that every topology binary takes.

use std::thread;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Command};
use koel_engine::MAX_PARALLELISM;

/// How to run a topology.
#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Koel options")]
#[non_exhaustive]
pub struct Options {
    /// Cores to run on, and the default parallelism [default: all available]
    #[arg(long, value_name = "N", global = true)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_PARALLELISM as u64))]
    pub threads: Option<usize>,
}

impl Options {
    /// Adds these flags to a program's own, leaving the rest of its help as it is.
    pub fn beside(own: Command) -> Command {
        own.args(Self::augment_args(Command::new("koel")).get_arguments())
    }

    /// The number of threads, with the default filled in.
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(|| {
            thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_PARALLELISM))
        })
    }
}
