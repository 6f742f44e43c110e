//! Runs Koel beside its peers, checks every result and prints the tables.

mod balance;
mod cluster;
mod engine;
mod expected;
mod layout;
mod mesh;
mod meter;
mod nexmark;
mod options;
mod planner;
mod plot;
mod report;
mod row;
mod statistics;
mod target;
mod text;
mod trial;
mod windows;

use std::{error::Error, process::ExitCode};

use clap::Parser;

use crate::{
    engine::Engine,
    layout::Layout,
    options::Options,
    report::Report,
    row::{Row, Size},
};

/// Every failure ends the run with a message, so none needs a type of its own.
type Outcome<T> = Result<T, Box<dyn Error>>;

/// Prints a table of its own.
type Study = fn(Size) -> Outcome<()>;

/// What has no peer. A filter that is one of these names runs it alone.
const STUDIES: [(&str, Study); 4] = [
    ("planner", planner::print),
    ("matching", mesh::matching::print),
    ("shapes", mesh::shapes::print),
    ("windows", windows::print),
];

/// The worker's, for the studies.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let outcome = meter::serve().unwrap_or_else(|| run(&Options::parse()));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Outcome<()> {
    if let Some((_, study)) = STUDIES.iter().find(|(name, _)| *name == options.filter) {
        return study(options.size());
    }
    let layout = Layout::find()?;
    let rows = row::select(row::all(&layout.scratch, options.size()), &options.filter)?;
    rows.iter().flat_map(Row::texts).try_for_each(text::prepare)?;

    let mut report = Report::new(options.threads.get(), options.size());
    let mut engines = Vec::new();
    for engine in Engine::ALL {
        if !options.engines.contains(&engine) {
            report.not_run(engine, "left out by `--engines`".into());
        } else if rows.iter().any(|row| row.engines.contains(&engine)) {
            eprintln!("building {engine}");
            match engine.build(&layout) {
                Ok(()) => {
                    report.version(engine, engine.version(&layout));
                    engines.push(engine);
                }
                Err(error) if engine == Engine::Koel => return Err(error),
                Err(error) => report.not_run(engine, error.to_string()),
            }
        }
    }
    if engines.is_empty() {
        return Err("no chosen engine both builds and takes part in the chosen rows".into());
    }

    for row in rows {
        let samples = trial::run_row(&row, &engines, options, &layout)?;
        report.add(row, samples);
    }
    print!("{report}");
    if options.filter.is_empty() {
        STUDIES.iter().try_for_each(|(_, study)| study(options.size()))?;
    }
    Ok(())
}
