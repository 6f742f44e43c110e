//! Writes text that may have come from a topology, so that a terminal shows it and does not obey it.

use std::fmt::Display;
use std::io::{self, Write};

use koel_balancer::{Amounts, RESOURCES};
use serde::Serialize;
use tabwriter::TabWriter;

/// `text` with its control characters spelled out, except those that are `kept`.
fn plain(text: impl Display, kept: &str) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        match character.is_control() && !kept.contains(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// Writes a line to standard error. If that is closed, there is nowhere left to complain.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", plain(line, "\n\t"));
}

pub fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", plain(line, "\n\t"))
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub fn print_json_line(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?)
}

/// Prints rows in aligned columns.
pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = TabWriter::new(io::stdout().lock());
    let rows =
        [header.map(String::from)].into_iter().filter(|row| !row.concat().is_empty()).chain(rows);
    rows.into_iter().try_for_each(|row| {
        writeln!(table, "{}", row.map(|cell| plain(cell, "")).join("\t").trim_end())
    })?;
    table.flush()
}

pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

/// The balancer's weights, each after its resource.
pub fn weights(weights: Amounts) -> String {
    Vec::from_iter(RESOURCES.iter().zip(weights).map(|(name, it)| format!("{name} {it:.2}")))
        .join(", ")
}
