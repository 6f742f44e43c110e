//! Runs a plan as the whole job of a process. Alone, it answers signals, shows progress, and turns
//! the outcome into a message and an exit status. Started by a worker, it is one part of a cluster.

mod cluster;
mod mesh;
mod messages;
mod options;
mod progress;
mod stdout;
mod store;

use std::process::ExitCode;
use std::{env, thread};

use koel_engine::{Control, Ending, Panic, Plan, Report, Run, RunError, Settings};
pub use mesh::mesh;
pub use options::Options;
pub use progress::hide_progress;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
pub use stdout::write_stdout;

use crate::messages::say;

/// The shell's exit status for a process that was interrupted.
const INTERRUPTED: u8 = 130;

/// Runs `plan` in this process until it ends.
///
/// The first SIGINT or SIGTERM stops the run, or with no store finishes it. The second aborts it.
/// If a worker has started the process, it does as the worker says instead.
pub fn run(plan: Plan, settings: Settings, options: Options) -> ExitCode {
    messages::show_log();
    if let Some(socket) = cluster::summons() {
        return cluster::run(&socket, plan, settings, options).unwrap_or_else(|error| {
            say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        });
    }
    // With other sinks, a reader that leaves cuts their results short, and that must be said.
    let only_sink = plan.sinks() == 1;
    match options.apply(settings).and_then(|settings| run_with_signals(plan, settings)) {
        Ok(report) => {
            summarise(&report);
            ExitCode::SUCCESS
        }
        Err(RunError::Failed(fault)) if only_sink && stdout::was_closed(fault.cause.as_ref()) => {
            ExitCode::SUCCESS
        }
        Err(RunError::Aborted) => {
            say("error: interrupted before the results were complete");
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => fail(&error),
    }
}

/// Prints `error`, and gives the exit status that goes with it.
pub fn fail(error: &RunError) -> ExitCode {
    say(format_args!("error: {error}"));
    if let RunError::Failed(fault) = error
        && let Some(Panic { backtrace: Some(stack), .. }) = fault.cause.downcast_ref()
        && env::var_os("RUST_BACKTRACE").is_some_and(|style| style == "full")
    {
        say(stack);
    }
    ExitCode::FAILURE
}

/// What has gone wrong in a run that went on, and how often.
fn setbacks(report: &Report) -> impl Iterator<Item = (&'static str, u64)> + use<> {
    let setbacks = [
        ("restarts", report.restarts),
        ("messages replayed", report.replayed),
        ("dead letters", report.dead_letters),
        ("tuples dropped", report.dropped),
        ("late tuples", report.late),
        ("tuples far in the future", report.strays),
    ];
    setbacks.into_iter().filter(|(_, count)| *count > 0)
}

fn summarise(report: &Report) {
    report.counters.iter().for_each(|(name, count)| say(format_args!("{name}: {count}")));
    setbacks(report).for_each(|(name, count)| say(format_args!("warning: {name}: {count}")));
    if report.ending == Ending::Stopped {
        say("stopped at a checkpoint; run again to resume");
    }
}

fn run_with_signals(plan: Plan, settings: Settings) -> Result<Report, RunError> {
    let signals = Signals::new([SIGINT, SIGTERM])?;
    let listening = signals.handle();
    let resumable = settings.store.as_ref().is_some_and(|store| store.is_durable());
    let run = Run::start(plan, settings)?;
    let control = run.control();
    let thread = thread::Builder::new().name("koel-signals".into());
    thread.spawn(move || answer(signals, &control, resumable))?;
    let outcome = progress::show_until_end(run);
    listening.close();
    outcome
}

fn answer(mut signals: Signals, control: &Control, resumable: bool) {
    for (earlier, _) in signals.forever().enumerate() {
        if earlier > 0 {
            control.abort();
        } else if resumable {
            control.stop();
            say("stopping; interrupt again to quit at once");
        } else {
            // With no store to resume from, stopping would throw the results away.
            control.finish();
            say("finishing; interrupt again to quit without results");
        }
    }
}
