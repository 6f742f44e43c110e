//! The engines: how each is built and started.

use std::{
    env,
    ffi::OsString,
    fmt, fs, io, iter,
    path::{Path, PathBuf},
    process::Command,
};

use clap::ValueEnum;
use koel_workloads::{Task, Work};

use crate::{Outcome, layout::Layout};

/// Koel or something it is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Engine {
    /// Koel, with default settings
    Koel,
    /// Koel without the feature whose cost a row measures. It runs whenever Koel does
    #[value(skip)]
    Baseline,
    /// Koel with the first stage of its balancer alone. It runs whenever Koel does
    #[value(skip)]
    Paper,
    /// Koel with executors placed in turn. It runs whenever Koel does
    #[value(skip)]
    RoundRobin,
    /// Timely Dataflow
    Timely,
    /// Renoir
    Renoir,
    /// A hand-written loop with no engine
    Loop,
    /// Apache Flink on a local MiniCluster
    Flink,
    /// Apache Storm on a LocalCluster
    Storm,
    /// The NATS server
    Nats,
    /// Eclipse Zenoh
    Zenoh,
}

impl Engine {
    /// Every engine that is built and chosen by itself, in the tables' order.
    pub const ALL: [Self; 8] = [
        Self::Koel,
        Self::Timely,
        Self::Renoir,
        Self::Loop,
        Self::Flink,
        Self::Storm,
        Self::Nats,
        Self::Zenoh,
    ];

    /// The engine whose programs this one runs.
    pub fn built_as(self) -> Self {
        if matches!(self, Self::Baseline | Self::Paper | Self::RoundRobin) {
            Self::Koel
        } else {
            self
        }
    }

    /// Whether it runs on the JVM, and so reports its own time to leave start-up out.
    pub fn is_jvm(self) -> bool {
        matches!(self, Self::Flink | Self::Storm)
    }

    /// Builds the engine's programs. The tools' messages go to stderr.
    pub fn build(self, layout: &Layout) -> Outcome<()> {
        let id = self.id();
        match self {
            Self::Koel | Self::Baseline | Self::Paper | Self::RoundRobin => {
                let args = "--workspace --example wordcount --bin koel-rows --bin koel-events --bin workloads --bin nexmark --bin koel --bin koel-master --bin koel-worker";
                cargo_build(&layout.root, &layout.target, args)
            }
            Self::Nats if self.version(layout).is_none() => {
                Err("`nats-server` is not installed".into())
            }
            Self::Timely | Self::Renoir | Self::Loop | Self::Nats | Self::Zenoh => {
                let features = if self == Self::Zenoh { " --features zenoh" } else { "" };
                let (folder, args) =
                    (&layout.rust_peers, format!("--locked --bin {id}-rows{features}"));
                cargo_build(folder, &folder.join("target"), &args)
            }
            Self::Flink | Self::Storm => {
                // Maven never removes a jar that is no longer a dependency.
                let jars = layout.jvm_peers.join(&id).join("target/dependency");
                if jars.exists() {
                    fs::remove_dir_all(jars)?;
                }
                let args = format!("--batch-mode --quiet --projects {id} --also-make package");
                run_tool(Command::new("mvn").current_dir(&layout.jvm_peers), &args)
            }
        }
    }

    /// The program and arguments that run `task`. A JVM gets this heap and `temp` for its files.
    pub fn command(
        self,
        task: &Task,
        heap_mib: u32,
        temp: &Path,
        layout: &Layout,
    ) -> Vec<OsString> {
        let id = self.id();
        let release = layout.target.join("release");
        let mut command: Vec<OsString> = match (self, &task.work) {
            (
                Self::Koel | Self::Baseline | Self::Paper | Self::RoundRobin,
                Work::WordCount(file),
            ) => {
                let example = release.join("examples/wordcount");
                let threads = task.threads.to_string();
                return vec![example.into(), file.into(), "--threads".into(), threads.into()];
            }
            (Self::Koel, Work::Nexmark { query, events }) => {
                let threads = task.threads;
                let args =
                    format!("--query {query} --events {events} --threads {threads} --digest");
                let args = args.split(' ').map(OsString::from);
                return iter::once(release.join("nexmark").into()).chain(args).collect();
            }
            (Self::Koel | Self::Baseline | Self::Paper | Self::RoundRobin, _) => {
                vec![release.join("koel-rows").into()]
            }
            (Self::Timely | Self::Renoir | Self::Loop | Self::Nats | Self::Zenoh, _) => {
                vec![self.program(layout).into()]
            }
            (Self::Flink | Self::Storm, _) => {
                let built = layout.jvm_peers.join(&id).join("target");
                let built = built.display();
                let java = [
                    "java".into(),
                    "-XX:+UseParallelGC".into(),
                    format!("-Xms{heap_mib}m"),
                    format!("-Xmx{heap_mib}m"),
                    format!("-Djava.io.tmpdir={}", temp.display()),
                    format!("--class-path={built}/classes:{built}/dependency/*"),
                    format!("koel.peers.{id}.{self}Rows"),
                ];
                java.map(OsString::from).into()
            }
        };
        command.extend(task.to_args().into_iter().map(OsString::from));
        command
    }

    /// The program of a peer that is written in Rust.
    pub fn program(self, layout: &Layout) -> PathBuf {
        layout.rust_peers.join(format!("target/release/{}-rows", self.id()))
    }

    /// The version that was built, read from the file that pins it.
    pub fn version(self, layout: &Layout) -> Option<String> {
        let id = self.id();
        let (file, before, after) = match self {
            Self::Baseline | Self::Paper | Self::RoundRobin | Self::Loop => return None,
            Self::Nats => {
                let said = Command::new("nats-server").arg("--version").output().ok()?.stdout;
                return Some(str::from_utf8(&said).ok()?.split_once(" v")?.1.trim().into());
            }
            Self::Koel | Self::Timely | Self::Renoir | Self::Zenoh => {
                let folder = if self == Self::Koel { &layout.root } else { &layout.rust_peers };
                let before = format!("name = \"{id}\"\nversion = \"");
                (folder.join("Cargo.lock"), before, '"')
            }
            Self::Flink | Self::Storm => {
                (layout.jvm_peers.join("pom.xml"), format!("<{id}.version>"), '<')
            }
        };
        let text = fs::read_to_string(file).ok()?;
        Some(text.split_once(&before)?.1.split_once(after)?.0.into())
    }

    fn id(self) -> String {
        self.built_as().to_string().to_lowercase()
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Baseline => f.write_str("Koel without"),
            Self::Nats => f.write_str("NATS"),
            Self::Paper => f.write_str("paper"),
            Self::RoundRobin => f.write_str("round-robin"),
            _ => fmt::Debug::fmt(self, f),
        }
    }
}

/// Builds optimised programs. `args` are words for `cargo build`.
pub fn cargo_build(folder: &Path, target: &Path, args: &str) -> Outcome<()> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", target);
    // Build scripts that watch these would rebuild between `cargo run` and a plain shell.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    run_tool(&mut cargo, &format!("build --release {args}"))
}

fn run_tool(tool: &mut Command, args: &str) -> Outcome<()> {
    let line = format!("`{} {args}`", tool.get_program().display());
    match tool.args(args.split(' ')).stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{line} failed ({status})").into()),
        Err(error) => Err(format!("{line} could not start: {error}").into()),
    }
}
