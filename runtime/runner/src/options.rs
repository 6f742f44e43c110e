//! The flags that every topology binary takes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Command};
use koel_engine::{MAX_PARALLELISM, RunError, Settings};

use crate::store;

/// How to run a topology.
#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = "Koel options")]
#[non_exhaustive]
pub struct Options {
    /// Cores to run on, and the default parallelism [default: all available]
    #[arg(long, value_name = "N", global = true)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_PARALLELISM as u64))]
    pub threads: Option<usize>,
    /// Keep checkpoints here, and resume from the last one
    #[arg(long, value_name = "DIR_OR_URL", global = true)]
    pub state: Option<OsString>,
    /// Keep the logs of durable topics here [default: in memory]
    #[arg(long, value_name = "DIR", global = true)]
    pub topics: Option<PathBuf>,
    /// Time between checkpoints, such as 200ms or 1min [default: 1s]
    #[arg(long, value_name = "TIME", global = true, value_parser = humantime::parse_duration)]
    pub checkpoint_interval: Option<Duration>,
    /// Discard this component's state if it has no owner or cannot be used
    #[arg(long, value_name = "COMPONENT", global = true)]
    pub drop_state: Vec<String>,
}

impl Options {
    /// Adds these flags to a program's own, leaving the rest of its help as it is.
    pub fn beside(own: Command) -> Command {
        own.args(Self::augment_args(Command::new("koel")).get_arguments())
    }

    /// Fills in the settings that these flags decide, and opens the store.
    pub fn apply(self, settings: Settings) -> Result<Settings, RunError> {
        let store = self.state.as_deref().map(koel_store::Store::open).transpose();
        let store = store.map_err(|error| RunError::Store(error.into()))?.map(store::bridge);
        let cores = thread::available_parallelism().map_or(1, |cores| cores.get());
        Ok(self.apply_on(cores, Settings { store, ..settings }))
    }

    /// Fills in all but the store, for a process that has this many cores.
    pub(crate) fn apply_on(self, cores: usize, settings: Settings) -> Settings {
        Settings {
            threads: self.threads.unwrap_or(cores.min(MAX_PARALLELISM)),
            checkpoint_interval: self.checkpoint_interval.unwrap_or(settings.checkpoint_interval),
            drop_state: self.drop_state,
            topics: self.topics,
            ..settings
        }
    }
}
