//! The rate and the memory of each window and join, on a usual run and on one ten times as long.

use std::ffi::OsString;
use std::fs;

use crate::{Outcome, engine::cargo_build, layout::Layout, meter, row::Size, statistics::rounded};

/// What `koel-windows` takes, and its name here. A number is how many windows each tuple is in.
const KINDS: [(&str, &str); 9] = [
    ("1", "tumbling count, 100 keys"),
    ("10", "sliding count, overlap 10"),
    ("100", "sliding count, overlap 100"),
    ("1000", "sliding count, overlap 1,000"),
    ("sessions", "sessions, 100,000 keys"),
    ("count", "count windows, 1,000 keys"),
    ("interval", "interval join, a key for each pair"),
    ("latest", "latest-value join, 1,000 keys"),
    ("distinct", "`distinct_within`, a key for each pair"),
];

/// Prints a Markdown table.
pub fn print(size: Size) -> Outcome<()> {
    let (layout, usual) = (Layout::find()?, size.pick(4_000_000_u64, 40_000));
    cargo_build(&layout.root, &layout.target, "--workspace --bin koel-windows")?;
    let (program, stdout) =
        (layout.target.join("release/koel-windows"), layout.scratch.join("total"));
    println!("### windows\n\nOne run each of {usual} tuples, and of ten times as many.\n");
    println!("| work | rate, M tuples/s | at ten times | peak memory, MiB | at ten times |");
    println!("| --- | --- | --- | --- | --- |");
    for (kind, name) in KINDS {
        let run = |tuples: u64| -> Outcome<[String; 2]> {
            let command: [OsString; 3] =
                [program.clone().into(), kind.into(), tuples.to_string().into()];
            let usage = meter::measure(&command, &layout.scratch, &stdout)?;
            let (total, right) = (fs::read_to_string(&stdout)?, tuples * kind.parse().unwrap_or(1));
            if total.trim() != right.to_string() {
                return Err(format!("{name}: the total is {total}, not {right}").into());
            }
            Ok([tuples as f64 / usage.seconds / 1e6, usage.peak_bytes / f64::from(1 << 20)]
                .map(rounded))
        };
        let ([rate, memory], [long_rate, long_memory]) = (run(usual)?, run(10 * usual)?);
        println!("| {name} | {rate} | {long_rate} | {memory} | {long_memory} |");
    }
    Ok(())
}
