//! Clusters of real processes, and the helpers that their tests share.

mod access;
mod addresses;
mod balancer;
mod commands;
mod failures;
mod guarantees;
mod mesh;
mod moves;
mod network;
mod refusals;
mod runners;
mod sample;
mod time;
mod topics;

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use koel_protocol::{State, TopologyView};
use koel_rig::{Cluster, Daemon, Host};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::examples::{program, programs, ranking, seen};
use super::{lines_in, wait_until};

const OFTEN: &str = "--checkpoint-interval=100ms";

/// Its executors move only when a test says so.
fn cluster(workers: usize) -> Cluster {
    cluster_with(workers, &[], &[])
}

fn cluster_with(workers: usize, master_flags: &[&str], worker_flags: &[&str]) -> Cluster {
    let mut cluster = master_on(&Host::loopback(), master_flags);
    (0..workers).for_each(|_| cluster.join(&Host::loopback(), worker_flags));
    cluster
}

fn master_on(host: &Host, flags: &[&str]) -> Cluster {
    Cluster::start(&programs(), host.clone(), &[flags, &["--balancer=round-robin"]].concat())
}

fn binary(name: &str) -> String {
    program(name).display().to_string()
}

/// A path in the cluster's folder, which all its workers share.
fn path(cluster: &Cluster, name: &str) -> String {
    cluster.path(name).display().to_string()
}

/// `koel submit`, for a line like `wordcount --name NAME -- ARGS` in which `@` is the cluster's folder.
fn submit(cluster: &Cluster, line: &str) -> Command {
    let words = Vec::from_iter(line.split(' ').map(|word| word.replace('@', &path(cluster, ""))));
    let mut command = cluster.koel(&["submit", &binary(&words[0])]);
    command.args(&words[1..]);
    command
}

#[track_caller]
fn start(cluster: &Cluster, line: &str) -> String {
    koel_rig::output_of(&mut submit(cluster, line))
}

/// The message of a command that must fail, with no result and no panic.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let (status, stdout, stderr) = seen(command.output().unwrap());
    assert!(status != 0 && stdout.is_empty() && !stderr.contains("panicked"), "{stdout}{stderr}");
    stderr
}

#[track_caller]
fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "no {part:?} in:\n{}", text.as_ref());
}

fn text(lines: usize) -> String {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(4);
    let mut word = || {
        let scale = random.random_range(1..=15);
        let number = random.random_range(0..1 << scale);
        if number % 7 == 0 { format!("a-long-wörd-number-{number}") } else { format!("w{number}") }
    };
    (0..lines).map(|_| [word(), word(), word(), word(), word()].join(" ") + "\n").collect()
}

fn append(cluster: &Cluster, name: &str, text: &str) {
    let file = File::options().create(true).append(true).open(cluster.path(name));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

/// Runs `wordcount` as the topology `count`, slowly enough for `meanwhile` to happen to it. Then
/// lets it finish at full speed, and checks what it has printed.
fn count_despite(cluster: &mut Cluster, meanwhile: impl FnOnce(&mut Cluster, TopologyView)) {
    let text = text(100_000);
    append(cluster, "text", &text);
    start(cluster, &format!("wordcount --name count -- @text --rate 1000 {OFTEN}"));
    let view = cluster.until_working("count", 0);
    assert_eq!(view.runners.len(), cluster.workers.len());
    meanwhile(cluster, view);
    cluster.tell(&["update", "count", &binary("wordcount"), "--", &path(cluster, "text")]);
    cluster.until("count", |view| view.state == State::Finished);
    assert!(cluster.tell(&["logs", "count", "--stdout"]) == ranking(&text));
}

/// `squares` as a topology that commits files all the time, and never runs out of input by itself.
struct Squares(&'static str);

impl Squares {
    const NUMBERS: u64 = 100_000;

    fn start(cluster: &Cluster, name: &'static str) -> Self {
        let numbers: String = (0..Self::NUMBERS).map(|number| format!("{number}\n")).collect();
        fs::write(cluster.path(&format!("{name}.in")), numbers).unwrap();
        let files = format!("@{name}.in --output @{name}.out");
        start(cluster, &format!("squares --name {name} -- {files} --rate 1000 {OFTEN}"));
        Self(name)
    }

    fn written(&self, cluster: &Cluster) -> Vec<String> {
        lines_in(&cluster.path(&format!("{}.out", self.0)), "tsv")
    }

    #[track_caller]
    fn wait_for_more(&self, cluster: &Cluster) {
        let before = self.written(cluster).len();
        wait_until(|| self.written(cluster).len() > before);
    }

    /// Lets it finish at full speed, and checks that each square was written once.
    #[track_caller]
    fn finish(self, cluster: &Cluster) {
        let [input, output] = ["in", "out"].map(|end| path(cluster, &format!("{}.{end}", self.0)));
        cluster.tell(&["update", self.0, &binary("squares"), "--", &input, "--output", &output]);
        cluster.until(self.0, |view| view.state == State::Finished);
        let mut squares = Vec::from_iter((0..Self::NUMBERS).map(|n| format!("{n}\t{}", n * n)));
        squares.sort();
        assert!(self.written(cluster) == squares);
    }
}

/// Runs a command in the background, with its standard output in the file `name`.
fn in_background(cluster: &Cluster, name: &str, mut command: Command) -> Daemon {
    command.stdout(Stdio::from(File::create(cluster.path(name)).unwrap()));
    Daemon::start(command, cluster.path(&format!("{name}.log")))
}

/// The position in `Cluster::workers` of the worker of a runner.
fn worker_of(view: &TopologyView, runner: usize) -> usize {
    view.runners[runner].worker.to_string()[1..].parse().unwrap()
}

fn pids(view: &TopologyView) -> Vec<u32> {
    view.runners.iter().map(|runner| runner.pid.unwrap()).collect()
}
