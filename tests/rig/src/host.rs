//! Where a process runs: on this machine's loopback, or in a network namespace of its own, and perhaps
//! held to a part of a core.

use std::ffi::OsStr;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use crate::output_of;

/// A machine, as far as the network can tell. Clones are the same machine.
#[derive(Clone)]
pub struct Host {
    /// Its address.
    pub ip: String,
    namespace: Option<Arc<Namespace>>,
    quota: Option<Arc<Quota>>,
}

/// A process that keeps a namespace until its input is closed, so none outlives its maker.
struct Namespace(Child);

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A cgroup of version 1 with a CPU quota.
struct Quota(PathBuf);

impl Drop for Quota {
    fn drop(&mut self) {
        // Its last runner may still be on its way out.
        for _ in (0..500).take_while(|_| fs::remove_dir(&self.0).is_err()) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Host {
    /// This machine, with all processes of the host together held to so many cores in every 20 ms.
    /// It takes root, and must be dropped after them.
    pub fn limited(cores: f64) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let (process, number) = (std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let group = PathBuf::from(format!("/sys/fs/cgroup/cpu/koel-{process}-{number}"));
        fs::create_dir(&group).expect("a CPU quota takes root and cgroups of version 1");
        fs::write(group.join("cpu.cfs_period_us"), "20000").unwrap();
        fs::write(group.join("cpu.cfs_quota_us"), format!("{:.0}", cores * 20_000.0)).unwrap();
        Self { quota: Some(Arc::new(Quota(group))), ..Self::loopback() }
    }

    /// This machine.
    pub fn loopback() -> Self {
        Self { ip: "127.0.0.1".into(), namespace: None, quota: None }
    }

    /// Hosts that reach only each other, over veth pairs with an MTU of 1500. The first has the
    /// bridge. It takes root.
    pub fn network(count: usize) -> Vec<Self> {
        let hosts =
            Vec::from_iter((1..=count).map(|number| Self::apart(format!("10.0.0.{number}"))));
        hosts[0].run("ip link add eth0 type bridge");
        for (number, host) in hosts.iter().enumerate() {
            if let Some(namespace) = host.namespace.as_ref().filter(|_| number > 0) {
                let (port, pid) = (format!("port{number}"), namespace.0.id());
                hosts[0].run(&format!("ip link add {port} type veth peer name eth0 netns {pid}"));
                hosts[0].run(&format!("ip link set {port} master eth0 up"));
            }
            host.run(&format!("ip address add {}/24 dev eth0", host.ip));
            host.run("ip link set eth0 mtu 1500 up");
            host.run("ip link set lo up");
        }
        hosts
    }

    fn apart(ip: String) -> Self {
        let mut keeper = Command::new("unshare");
        keeper.args(["--net", "sh", "-c", "echo && exec cat"]);
        let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let made = keeper.stdout.as_mut().unwrap().read_exact(&mut [0]);
        let namespace = Some(Arc::new(Namespace(keeper)));
        made.expect("making a network namespace takes root");
        Self { ip, namespace, quota: None }
    }

    /// A command that runs `program` there. The process that it starts becomes the program.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        if let Some(quota) = &self.quota {
            let mut command = Command::new("sh");
            command
                .args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#])
                .arg(&quota.0)
                .arg(program);
            return command;
        }
        let Some(namespace) = &self.namespace else { return Command::new(program) };
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", namespace.0.id())).arg(program);
        command
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        assert!(self.namespace.is_some(), "this machine's own network is left alone");
        let (program, arguments) = line.split_once(' ').unwrap();
        output_of(self.command(program).args(arguments.split(' ')))
    }

    /// Drops the packets that come in and match this nftables expression, until `heal`.
    pub fn drop_packets(&self, matching: &str) {
        self.run("nft add table inet faults");
        self.run("nft add chain inet faults input { type filter hook input priority 0 ; }");
        self.run(&format!("nft add rule inet faults input iifname eth0 {matching} counter drop"));
    }

    /// Lets all packets in again, and returns how many were dropped.
    pub fn heal(&self) -> u64 {
        let rules = self.run("nft list table inet faults");
        self.run("nft delete table inet faults");
        let counts = rules.split("counter packets ").skip(1);
        counts.map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}
