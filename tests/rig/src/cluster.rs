//! A master and its workers, driven through the `koel` command.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use koel_link::Profile;
use koel_protocol::{State, TopologyView, WorkerView};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{DEADLINE, Daemon, Host, output_of, wait_for, wait_until};

/// A cluster in a folder of its own. Worker `n` is named `wN`, and has the folder `wN`.
pub struct Cluster {
    /// The workers, in the order of their joining.
    pub workers: Vec<Daemon>,
    /// The master. It has the folder `master`, and starts again at the same address.
    pub master: Daemon,
    /// Where workers call the master.
    pub address: String,
    /// Where the master and the `koel` command run.
    pub host: Host,
    programs: PathBuf,
    folder: TempDir,
}

impl Cluster {
    /// Starts a master with these further flags. The folder `programs` has Koel's binaries.
    pub fn start(programs: &Path, host: Host, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let command = |listen: &str| {
            let mut command = host.command(programs.join("koel-master"));
            command.arg("--data").arg(folder.path().join("master")).args(flags);
            command.env("KOEL_LISTEN", listen);
            command
        };
        let log = folder.path().join("master.log");
        let mut master = Daemon::start(command(&format!("{}:0", host.ip)), log);
        let profile = folder.path().join("master/admin.toml");
        let address = wait_for(|| Profile::load(&profile).ok()).master.remove(0);
        master.command = command(&address);
        Self { workers: Vec::new(), master, address, host, programs: programs.into(), folder }
    }

    /// A path in the cluster's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts a worker that is not waited for. Flags override the master's address and the token.
    pub fn launch(&self, name: &str, host: &Host, flags: &[&str]) -> Daemon {
        let mut command = host.command(self.programs.join("koel-worker"));
        command.arg("--data").arg(self.path(name)).args(["--name", name]).args(flags);
        command.env("KOEL_MASTER", &self.address);
        command.env("KOEL_TOKEN_FILE", self.path("master/join-token"));
        Daemon::start(command, self.path(&format!("{name}.log")))
    }

    /// Adds a worker, and waits until it is up.
    pub fn join(&mut self, host: &Host, flags: &[&str]) {
        let name = format!("w{}", self.workers.len());
        self.workers.push(self.launch(&name, host, flags));
        wait_until(|| self.is_up(&name));
    }

    /// Whether the master can use this worker.
    pub fn is_up(&self, worker: &str) -> bool {
        let workers: Vec<WorkerView> = self.ask(&["workers"]);
        workers.iter().any(|it| it.name.to_string() == worker && it.state == "up")
    }

    /// The `koel` command, with the administrator's profile, in the cluster's folder.
    pub fn koel(&self, arguments: &[&str]) -> Command {
        let mut command = self.host.command(self.programs.join("koel"));
        command.args(arguments).env("KOEL_PROFILE", self.path("master/admin.toml"));
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    /// The standard output of a `koel` command that must succeed.
    #[track_caller]
    pub fn tell(&self, arguments: &[&str]) -> String {
        output_of(&mut self.koel(arguments))
    }

    /// What such a command reports as JSON.
    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&self, arguments: &[&str]) -> T {
        serde_json::from_str(&self.tell(&[&["--json"], arguments].concat())).unwrap()
    }

    /// What `koel status` says.
    #[track_caller]
    pub fn status(&self, topology: &str) -> TopologyView {
        self.ask(&["status", topology])
    }

    /// Waits for a status that is `wanted`. The topology must not end before that.
    #[track_caller]
    pub fn until(&self, topology: &str, wanted: impl Fn(&TopologyView) -> bool) -> TopologyView {
        let start = Instant::now();
        loop {
            let view = self.status(topology);
            if wanted(&view) {
                return view;
            }
            assert!(!view.state.has_ended() && start.elapsed() < DEADLINE, "it is still {view:#?}");
            thread::sleep((start.elapsed() / 20).min(Duration::from_millis(100)));
        }
    }

    /// Waits until the topology is running, in an epoch after `epoch`, and has taken a checkpoint
    /// and emitted tuples in it.
    #[track_caller]
    pub fn until_working(&self, topology: &str, epoch: u64) -> TopologyView {
        let running = |view: &TopologyView| view.state == State::Running && view.epoch > epoch;
        let emitted = |view: &TopologyView| view.figures.emitted.values().sum::<u64>();
        let first = self.until(topology, running);
        self.until(topology, |view| {
            running(view)
                && emitted(view) > emitted(&first)
                && view.figures.checkpoints > first.figures.checkpoints
        })
    }
}
