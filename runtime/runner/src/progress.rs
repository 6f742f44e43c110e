//! Shows the progress and rate of a long run, when standard error is a terminal.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use koel_engine::{Report, Run, RunError};

/// A run shorter than this shows nothing.
const QUIET: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(250);
const SIZED: &str = "{elapsed_precise} {wide_bar} {percent}% of {total_bytes}, {msg}, {eta} left";
const ENDLESS: &str = "{elapsed_precise} {spinner} {wide_msg}";

/// A process has one terminal, so it has one bar.
static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

static UNWANTED: AtomicBool = AtomicBool::new(false);

/// Shows no progress from now on, because someone is typing on the terminal.
pub fn hide_progress() {
    UNWANTED.store(true, Ordering::Relaxed);
}

/// Calls `write` with the bar off the screen.
pub(crate) fn suspend<R>(write: impl FnOnce() -> R) -> R {
    if BAR.is_hidden() { write() } else { BAR.suspend(write) }
}

pub(crate) fn show_until_end(mut run: Run) -> Result<Report, RunError> {
    if !io::stderr().is_terminal() {
        return run.wait();
    }
    BAR.reset();
    let mut last = (Instant::now(), 0);
    let mut wait = QUIET;
    let outcome = loop {
        run = match run.wait_for(wait) {
            Ok(outcome) => break outcome,
            Err(run) => run,
        };
        wait = REFRESH;
        let tuples = run.metrics().spouted();
        let input = run.metrics().input();
        if UNWANTED.load(Ordering::Relaxed) {
            continue;
        }
        let elapsed = last.0.elapsed();
        if elapsed >= QUIET {
            let rate = ((tuples - last.1) as f64 / elapsed.as_secs_f64()) as u64;
            last = (Instant::now(), tuples);
            BAR.set_message(format!("{} tuples, {}/s", HumanCount(tuples), HumanCount(rate)));
        }
        draw(input);
    };
    BAR.finish_and_clear();
    BAR.set_draw_target(ProgressDrawTarget::hidden());
    outcome
}

fn draw(input: Option<(u64, u64)>) {
    if let Some((read, total)) = input {
        BAR.set_length(total);
        BAR.set_position(read);
    }
    if BAR.is_hidden() {
        let template = if input.is_some() { SIZED } else { ENDLESS };
        BAR.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        BAR.set_draw_target(ProgressDrawTarget::stderr());
    }
    BAR.tick();
}
