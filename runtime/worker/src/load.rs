//! Measures what the worker may use, and how much of that is in use, by anyone.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Weak;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use koel_protocol::Resources;
use sysinfo::{
    CGroupLimits, DiskRefreshKind, Disks, Networks, Pid, ProcessRefreshKind, ProcessesToUpdate,
    System,
};

use crate::cgroup::Quota;
use crate::{Settings, Site};

const PERIOD: Duration = Duration::from_secs(1);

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
        meter.measure();
        let cores = rustix::thread::sched_getaffinity(None)?.count().into();
        let cores = meter.quota.as_ref().map_or(cores, |quota| quota.cores.min(cores));
        let memory = meter.memory_limit().map_or(meter.system.total_memory(), |it| it.total_memory);
        meter.capacity = Resources {
            cpu: settings.cores.unwrap_or(cores),
            memory: settings.memory.unwrap_or(memory).min(memory),
            disk: settings.disk_bandwidth,
            network: settings.network_bandwidth,
        };
        Ok(meter)
    }

    /// Keeps the load on the site's board current, for as long as there is a site.
    pub fn start(mut self, site: Weak<Site>) -> Result<()> {
        thread::Builder::new().name("koel-load".into()).spawn(move || {
            thread::sleep(sysinfo::MINIMUM_CPU_UPDATE_INTERVAL);
            while site.upgrade().map(|site| site.board.set_load(self.measure())).is_some() {
                thread::sleep(PERIOD);
            }
        })?;
        Ok(())
    }

    fn memory_limit(&self) -> Option<CGroupLimits> {
        let limits = self.system.process(own_pid())?.cgroup_limits();
        limits.filter(|limits| limits.total_memory < self.system.total_memory())
    }

    fn measure(&mut self) -> Resources {
        let seconds = std::mem::replace(&mut self.measured, Instant::now()).elapsed().as_secs_f64();
        self.system.refresh_cpu_usage();
        self.system.refresh_memory();
        self.disks.refresh_specifics(true, disk_traffic());
        self.networks.refresh(true);
        let sharing = self.quota.iter().flat_map(Quota::processes).map(Pid::from_u32);
        let pids = BTreeSet::from_iter(sharing.chain([own_pid()]));
        // With those of the last time, so that the ones which have gone are forgotten.
        let known = BTreeSet::from_iter(self.system.processes().keys().chain(&pids).copied());
        let only_cpu = ProcessRefreshKind::nothing().without_tasks().with_cpu();
        self.system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&Vec::from_iter(known)),
            true,
            only_cpu,
        );

        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let percent: f32 = match self.quota {
            Some(_) => pids
                .iter()
                .filter_map(|&pid| self.system.process(pid))
                .map(|it| it.cpu_usage())
                .sum(),
            None => self
                .system
                .cpus()
                .iter()
                .enumerate()
                .filter(|(at, _)| allowed.is_set(*at))
                .map(|(_, cpu)| cpu.usage())
                .sum(),
        };
        let disks = self.disks.iter().filter(|disk| self.data.starts_with(disk.mount_point()));
        let disk =
            disks.max_by_key(|disk| disk.mount_point().as_os_str().len()).map(|disk| disk.usage());
        // A packet may pass several interfaces, so the busiest stands for all.
        let networks = self.networks.iter().filter(|(name, _)| *name != "lo");
        let network = networks.map(|(_, traffic)| traffic.received() + traffic.transmitted()).max();
        let rate = |bytes: Option<u64>| (bytes.unwrap_or(0) as f64 / seconds) as u64;
        Resources {
            cpu: f64::from(percent).round() / 100.0,
            // Not the page cache, which gives way.
            memory: self.memory_limit().map_or(self.system.used_memory(), |limits| limits.rss),
            disk: rate(disk.map(|usage| usage.read_bytes + usage.written_bytes)),
            network: rate(network),
        }
    }
}
