//! Runs a plan as the whole job of a process: it answers signals, shows progress, and turns the
//! outcome into a message and an exit status.

mod options;
mod progress;
mod stdout;

use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, thread};

use koel_engine::{Control, Panic, Plan, Report, Run, RunError};
pub use options::Options;
pub use progress::hide_progress;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
pub use stdout::write_stdout;

/// The shell's exit status for a process that was interrupted.
const INTERRUPTED: u8 = 130;

/// Runs `plan` in this process until it ends.
///
/// The first SIGINT or SIGTERM finishes the run, and the second aborts it.
pub fn run(plan: Plan, options: &Options) -> ExitCode {
    // With other sinks, a reader that leaves cuts their results short, and that must be said.
    let only_sink = plan.sinks() == 1;
    match run_with_signals(plan, options) {
        Ok(report) => {
            report.counters.iter().for_each(|(name, count)| say(format_args!("{name}: {count}")));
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

fn run_with_signals(plan: Plan, options: &Options) -> Result<Report, RunError> {
    let signals = Signals::new([SIGINT, SIGTERM])?;
    let listening = signals.handle();
    let run = Run::start(plan, options.threads())?;
    let control = run.control();
    thread::Builder::new().name("koel-signals".into()).spawn(move || answer(signals, &control))?;
    let outcome = progress::show_until_end(run);
    listening.close();
    outcome
}

fn answer(mut signals: Signals, control: &Control) {
    for (earlier, _) in signals.forever().enumerate() {
        if earlier == 0 {
            // With no store to resume from, stopping would throw the results away.
            control.finish();
            say("finishing; interrupt again to quit without results");
        } else {
            control.abort();
        }
    }
}

/// Prints a line on standard error, above the progress bar.
fn say(line: impl std::fmt::Display) {
    // If standard error is closed, there is nowhere left to complain.
    progress::suspend(|| _ = writeln!(io::stderr(), "{line}"));
}
