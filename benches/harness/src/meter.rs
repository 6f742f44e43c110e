//! Runs one program and measures its wall time and peak memory.
//!
//! Linux starts a child's peak resident size at its parent's, and the harness grows large while
//! it finds the expected results. So a fresh copy of the harness starts and measures each program.

use std::{
    env,
    ffi::OsString,
    fs::File,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        resource::{UsageWho, getrusage},
        signal::{Signal, kill},
    },
    unistd::Pid,
};

use crate::Outcome;

/// The first argument of a copy that is to measure: `--meter STDOUT PROGRAM ARGS...`.
const FLAG: &str = "--meter";

/// A program that runs longer is taken to hang.
const DEADLINE: Duration = Duration::from_secs(600);

/// The unit of `ru_maxrss`.
const RSS_UNIT: f64 = if cfg!(target_os = "macos") { 1.0 } else { 1024.0 };

/// What a whole process took.
pub struct Usage {
    /// From its start to its exit.
    pub seconds: f64,
    /// Its largest resident size.
    pub peak_bytes: f64,
}

/// Runs `command` in `folder` to a successful end, with its stdout written to the file `stdout`.
pub fn measure(command: &[OsString], folder: &Path, stdout: &Path) -> Outcome<Usage> {
    let meter = Command::new(env::current_exe()?)
        .arg(FLAG)
        .arg(stdout)
        .args(command)
        .current_dir(folder)
        .stderr(Stdio::inherit())
        .output()?;
    let answer = String::from_utf8(meter.stdout)?;
    let (seconds, peak_bytes) = answer.trim().split_once(' ').ok_or("the program failed")?;
    Ok(Usage { seconds: seconds.parse()?, peak_bytes: peak_bytes.parse()? })
}

/// Does the measuring if [`measure`] started this process, and otherwise returns `None`.
pub fn serve() -> Option<Outcome<()>> {
    match &env::args_os().collect::<Vec<_>>()[..] {
        [_, flag, stdout, program, args @ ..] if flag == FLAG => {
            Some(print_usage(Command::new(program).args(args), stdout.as_ref()))
        }
        _ => None,
    }
}

fn print_usage(program: &mut Command, stdout: &Path) -> Outcome<()> {
    let line = format!("{program:?}");
    program.stdout(File::create(stdout)?);
    let start = Instant::now();
    let mut child = program.spawn().map_err(|error| format!("{line} could not start: {error}"))?;
    let pid = Pid::from_raw(child.id().try_into()?);
    thread::spawn(move || {
        thread::sleep(DEADLINE);
        eprintln!("no result after {DEADLINE:?}");
        kill(pid, Signal::SIGKILL)
    });
    let status = child.wait()?;
    let seconds = start.elapsed().as_secs_f64();
    if !status.success() {
        return Err(format!("{line} ended with {status}").into());
    }
    let peak_bytes = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 * RSS_UNIT;
    println!("{seconds} {peak_bytes}");
    Ok(())
}
