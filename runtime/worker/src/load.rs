//! Measures what the worker may use, how much of that is in use, and how much other processes leave.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use koel_protocol::Resources;
use sysinfo::{
    CGroupLimits, DiskRefreshKind, Disks, Networks, Pid, Process, ProcessRefreshKind,
    ProcessesToUpdate, System,
};

use crate::cgroup::Quota;
use crate::{Settings, Site};

const PERIOD: Duration = Duration::from_secs(1);
/// The bytes a second of a network that reports no speed. Too high a guess causes no move.
const UNKNOWN_NETWORK: u64 = 1_250_000_000;
/// The part of a processor or a disk that a runner would get however much others want it.
const FAIR_SHARE: f64 = 0.25;

pub struct Meter {
    pub capacity: Resources,
    system: System,
    disks: Disks,
    networks: Networks,
    quota: Option<Quota>,
    data: PathBuf,
    measured: Instant,
}

fn own_pid() -> Pid {
    Pid::from_u32(std::process::id())
}

fn disk_traffic() -> DiskRefreshKind {
    DiskRefreshKind::nothing().with_io_usage()
}

impl Meter {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut meter = Self {
            capacity: Resources::default(),
            system: System::new()?,
            disks: Disks::new_with_refreshed_list_specifics(disk_traffic())?,
            networks: Networks::new_with_refreshed_list()?,
            quota: Quota::own(),
            data: settings.data.canonicalize()?,
            measured: Instant::now(),
        };
        meter.measure(&[]);
        let cores = rustix::thread::sched_getaffinity(None)?.count().into();
        let cores = meter.quota.as_ref().map_or(cores, |quota| quota.cores.min(cores));
        let memory = meter.memory_limit().map_or(meter.system.total_memory(), |it| it.total_memory);
        meter.capacity = Resources {
            cpu: settings.cores.unwrap_or(cores),
            memory: settings.memory.unwrap_or(memory).min(memory),
            disk: settings.disk_bandwidth,
            network: settings
                .network_bandwidth
                .or_else(|| meter.link_speed())
                .unwrap_or(UNKNOWN_NETWORK),
        };
        Ok(meter)
    }

    /// Keeps the load on the site's board current, for as long as there is a site.
    pub fn start(mut self, site: Weak<Site>) -> Result<()> {
        thread::Builder::new().name("koel-load".into()).spawn(move || {
            thread::sleep(sysinfo::MINIMUM_CPU_UPDATE_INTERVAL);
            while let Some(site) = site.upgrade() {
                let (load, available) = self.measure(&site.board.pids());
                site.board.set_load(load, available);
                drop(site);
                thread::sleep(PERIOD);
            }
        })?;
        Ok(())
    }

    fn link_speed(&self) -> Option<u64> {
        let megabits = self.networks.keys().filter_map(|name| {
            fs::read_to_string(Path::new("/sys/class/net").join(name).join("speed"))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        });
        megabits.max().filter(|speed| *speed > 0).map(|speed| speed * 125_000)
    }

    fn memory_limit(&self) -> Option<CGroupLimits> {
        let limits = self.system.process(own_pid())?.cgroup_limits();
        limits.filter(|limits| limits.total_memory < self.system.total_memory())
    }

    /// What is in use, and what is available to these `runners`.
    fn measure(&mut self, runners: &[u32]) -> (Resources, Resources) {
        let seconds = std::mem::replace(&mut self.measured, Instant::now()).elapsed().as_secs_f64();
        self.system.refresh_cpu_usage();
        self.system.refresh_memory();
        self.disks.refresh_specifics(true, disk_traffic());
        self.networks.refresh(true);
        let sharing = self.quota.iter().flat_map(Quota::processes).map(Pid::from_u32);
        // What the worker itself takes, as for a download, passes.
        let runners =
            BTreeSet::from_iter(runners.iter().copied().map(Pid::from_u32).chain([own_pid()]));
        let pids = BTreeSet::from_iter(sharing.chain(runners.iter().copied()));
        // With those of the last time, so that the ones which have gone are forgotten.
        let known = BTreeSet::from_iter(self.system.processes().keys().chain(&pids).copied());
        let figures = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cpu()
            .with_memory()
            .with_disk_usage();
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&Vec::from_iter(known)),
            true,
            figures,
        );

        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let cpus = self.system.cpus().iter().enumerate().filter(|(at, _)| allowed.is_set(*at));
        let machine = cpus.map(|(_, cpu)| f64::from(cpu.usage()) / 100.0).sum::<f64>();
        let sum = |pids: &BTreeSet<Pid>, figure: fn(&Process) -> f64| {
            pids.iter().filter_map(|&pid| self.system.process(pid)).map(figure).sum::<f64>()
        };
        let cores = |process: &Process| f64::from(process.cpu_usage()) / 100.0;
        let cpu = self.quota.as_ref().map_or(machine, |_| sum(&pids, cores));
        let in_quota = self.quota.as_ref().map_or(f64::MAX, |quota| quota.cores - cpu);
        let idle = in_quota.min(f64::from(allowed.count()) - machine).max(0.0);
        let disks = self.disks.iter().filter(|disk| self.data.starts_with(disk.mount_point()));
        let disk =
            disks.max_by_key(|disk| disk.mount_point().as_os_str().len()).map(|disk| disk.usage());
        // A packet may pass several interfaces, so the busiest stands for all.
        let networks = self.networks.iter().filter(|(name, _)| *name != "lo");
        let network = networks.map(|(_, traffic)| traffic.received() + traffic.transmitted()).max();
        let rate = |bytes: Option<u64>| (bytes.unwrap_or(0) as f64 / seconds) as u64;
        // Not the page cache, which gives way.
        let (memory, all_memory) = match self.memory_limit() {
            Some(limits) => (limits.rss, limits.total_memory),
            None => (self.system.used_memory(), self.system.total_memory()),
        };
        let disk = rate(disk.map(|usage| usage.read_bytes + usage.written_bytes));
        let load =
            Resources { cpu: (cpu * 100.0).round() / 100.0, memory, disk, network: rate(network) };

        let own_disk =
            sum(&runners, |it| (it.disk_usage().read_bytes + it.disk_usage().written_bytes) as f64);
        let others_disk = disk.saturating_sub((own_disk / seconds) as u64);
        let others_memory = memory.saturating_sub(sum(&runners, |it| it.memory() as f64) as u64);
        let has = self.capacity;
        let available = Resources {
            cpu: (sum(&runners, cores) + idle).clamp(has.cpu * FAIR_SHARE, has.cpu),
            memory: has.memory.min(all_memory.saturating_sub(others_memory)),
            disk: has.disk.saturating_sub(others_disk).max((has.disk as f64 * FAIR_SHARE) as u64),
            network: has.network,
        };
        (load, available)
    }
}
