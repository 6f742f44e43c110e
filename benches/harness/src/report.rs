//! The Markdown that a run prints: a table for each row, the targets, and the set-up.

use std::{fmt, fs, process::Command, thread};

use koel_workloads::Work;

use crate::{
    engine::Engine,
    nexmark,
    row::{Row, Size},
    statistics::{Measure, Samples, rounded},
    target::Target,
};

/// Everything that a run found.
pub struct Report {
    threads: usize,
    size: Size,
    rows: Vec<(Row, Samples)>,
    nexmark: nexmark::Results,
    versions: Vec<(Engine, String)>,
    not_run: Vec<(Engine, String)>,
}

impl Report {
    /// A report with no rows yet.
    pub fn new(threads: usize, size: Size) -> Self {
        Self {
            threads,
            size,
            rows: Vec::new(),
            nexmark: nexmark::Results::default(),
            versions: Vec::new(),
            not_run: Vec::new(),
        }
    }

    /// Adds a row with its runs.
    pub fn add(&mut self, row: Row, samples: Samples) {
        match row.work {
            Work::Nexmark { .. } => self.nexmark.add(row, samples),
            _ => self.rows.push((row, samples)),
        }
    }

    /// Notes the version of an engine, if it has one.
    pub fn version(&mut self, engine: Engine, version: Option<String>) {
        self.versions.extend(version.map(|version| (engine, version)));
    }

    /// Notes why an engine has no figures.
    pub fn not_run(&mut self, engine: Engine, reason: String) {
        self.not_run.push((engine, reason));
    }

    fn write_targets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "### Targets\n")?;
        write_head(f, &["row", "target", "Koel's lead", "verdict"].map(String::from))?;
        for (row, samples) in &self.rows {
            for target in &row.targets {
                write_target(f, &row.name, target, samples)?;
            }
        }
        self.nexmark.write_targets(f)?;
        writeln!(f)
    }

    fn write_set_up(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = cpu_model().unwrap_or("an unknown CPU".into());
        let cores = thread::available_parallelism().map_or("?".into(), |n| n.to_string());
        writeln!(f, "### Set-up\n")?;
        writeln!(f, "- {cpu}, {cores} cores; every engine at a parallelism of {}", self.threads)?;
        for version in ["rustc", "java"].into_iter().filter_map(tool_version) {
            writeln!(f, "- {version}")?;
        }
        for (engine, version) in &self.versions {
            writeln!(f, "- {engine} {version}")?;
        }
        for (engine, reason) in &self.not_run {
            writeln!(f, "- {engine} was not run: {reason}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.size == Size::Quick {
            writeln!(f, "**These inputs are too small to compare engines by.**\n")?;
        }
        writeln!(
            f,
            "Each figure is the median of the runs, then their least and greatest. Koel's lead is \
             the ratio of medians, above 1 where Koel is better. Rust programs are timed as whole \
             processes, JVM programs from their first tuple to their last result.\n"
        )?;
        for (row, samples) in &self.rows {
            write_row(f, row, samples)?;
        }
        self.nexmark.write_table(f)?;
        self.write_targets(f)?;
        self.write_set_up(f)
    }
}

fn write_row(f: &mut fmt::Formatter<'_>, row: &Row, samples: &Samples) -> fmt::Result {
    write_title(f, &row.name, row)?;
    let mut head = vec!["engine".into(), "runs".into()];
    for measure in row.measures {
        head.push(format!("{measure}, {}", measure.unit()));
        head.extend(measure.has_lead().then(|| "Koel's lead".into()));
    }
    write_head(f, &head)?;
    for &engine in row.engines {
        let mut cells = vec![engine.to_string(), samples.runs(engine).to_string()];
        for &measure in row.measures {
            cells.push(spread(samples, engine, measure));
            cells.extend(measure.has_lead().then(|| lead(samples, engine, measure)));
        }
        write_line(f, &cells)?;
    }
    writeln!(f)
}

/// Writes a heading, and what the row says of itself.
pub fn write_title(f: &mut fmt::Formatter<'_>, name: &str, row: &Row) -> fmt::Result {
    write!(f, "### {name}\n\n{}", row.about)?;
    if row.engines.iter().any(|engine| engine.is_jvm()) {
        write!(f, " JVM heap: {} MiB.", row.heap_mib)?;
    }
    writeln!(f, "\n")
}

/// Writes a line of the targets table.
pub fn write_target(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    target: &Target,
    samples: &Samples,
) -> fmt::Result {
    let lead = target.closest(samples);
    let lead = lead.map(|(rival, lead)| format!("{} × over {rival}", rounded(lead)));
    let verdict = target.judge(samples).to_string();
    write_line(f, &[name.into(), target.to_string(), lead.unwrap_or_default(), verdict])
}

/// The cell with an engine's median, least and greatest.
pub fn spread(samples: &Samples, engine: Engine, measure: Measure) -> String {
    let absent = if samples.runs(engine) == 0 { "not run" } else { "" };
    samples.summary(engine, measure).map_or(absent.into(), |summary| measure.summarise(summary))
}

/// The cell with Koel's lead over an engine.
pub fn lead(samples: &Samples, engine: Engine, measure: Measure) -> String {
    let lead = samples.lead(engine, measure).filter(|_| engine != Engine::Koel);
    lead.map_or(String::new(), |lead| format!("{} ×", rounded(lead)))
}

/// Writes the head of a table.
pub fn write_head(f: &mut fmt::Formatter<'_>, cells: &[String]) -> fmt::Result {
    write_line(f, cells)?;
    write_line(f, &vec!["---".into(); cells.len()])
}

/// Writes a line of a table.
pub fn write_line(f: &mut fmt::Formatter<'_>, cells: &[String]) -> fmt::Result {
    writeln!(f, "| {} |", cells.join(" | "))
}

fn cpu_model() -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}

fn tool_version(tool: &str) -> Option<String> {
    let output = Command::new(tool).arg("--version").output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.lines().next()?.into())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{
        engine::Engine::{Baseline, Flink, Koel, Storm, Timely},
        row,
        statistics::Sample,
    };

    #[test]
    fn figures_verdicts_and_absences_are_printed() {
        let runs = [(Koel, 40.0), (Koel, 60.0), (Timely, 20.0), (Flink, 10.0)];
        let row = row::all(Path::new("text"), Size::Full).remove(0);
        let mut report = Report::new(2, Size::Full);
        report.add(row, Samples::of(&runs));
        report.not_run(Storm, "no Maven".into());
        let printed = report.to_string();
        for line in [
            "| Koel | 2 | 50.0 (40.0 to 60.0) |  | 50.0 (40.0 to 60.0) |  |",
            "| Timely | 1 | 20.0 (20.0 to 20.0) | 2.50 × | 20.0 (20.0 to 20.0) | 0.400 × |",
            "| Storm | 0 | not run |  | not run |  |",
            "| keyed-words | rate at least 2 × Timely's | 2.50 × over Timely | met |",
            "| keyed-words | rate at least 10 × Flink's | 5.00 × over Flink | **missed** |",
            "| keyed-words | rate at least 20 × Storm's |  | not judged: Storm not run |",
            "- Storm was not run: no Maven",
        ] {
            assert!(printed.lines().any(|printed| printed == line), "{line}\n{printed}");
        }
    }

    #[test]
    fn checkpoints_are_counted_beside_their_cost() {
        let rows = row::all(Path::new("texts"), Size::Full);
        let row = row::select(rows, "checkpoints-words").unwrap().remove(0);
        let mut samples = Samples::of(&[(Baseline, 20.0)]);
        for checkpoints in [9, 10] {
            let peak_bytes = f64::from(40 << 20);
            samples.add(Koel, Sample { rate: 19e6, peak_bytes, checkpoints, ..Sample::default() });
        }
        let mut report = Report::new(2, Size::Full);
        report.add(row, samples);
        let printed = report.to_string();
        for line in [
            "| engine | runs | rate, M tuples/s | Koel's lead | peak memory, MiB | Koel's lead \
             | checkpoints, completed |",
            "| Koel | 2 | 19.0 (19.0 to 19.0) |  | 40.0 (40.0 to 40.0) |  | 9.5 (9 to 10) |",
            "| Koel without | 1 | 20.0 (20.0 to 20.0) | 0.950 × | 20.0 (20.0 to 20.0) | 0.500 × \
             | 0 (0 to 0) |",
            "| checkpoints-words | rate at least 0.9 × Koel's own without \
             | 0.950 × over Koel without | met |",
        ] {
            assert!(printed.lines().any(|printed| printed == line), "{line}\n{printed}");
        }
        assert!(!printed.contains("JVM heap"));
    }
}
