//! The CPU quota of this process's cgroup, in version 1 or 2. `sysinfo` does not read it.

use std::fs;
use std::path::{Path, PathBuf};

/// The tightest quota above a process.
#[derive(Debug, PartialEq)]
pub struct Quota {
    pub cores: f64,
    /// The group that has it.
    group: PathBuf,
}

impl Quota {
    pub fn own() -> Option<Self> {
        Self::of(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
    }

    /// In a container the process's own path may not be mounted, and its limit is then at the root.
    fn of(membership: &str, mount: &Path) -> Option<Self> {
        let hierarchies = membership.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let has_cpu =
                controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
            has_cpu.then(|| (mount.join(controllers), Path::new(path.trim_start_matches('/'))))
        });
        let groups = hierarchies
            .flat_map(|(root, path)| path.ancestors().map(move |above| root.join(above)));
        let quotas = groups.filter_map(|group| Some(Self { cores: cores(&group)?, group }));
        quotas.min_by(|one, other| one.cores.total_cmp(&other.cores))
    }

    /// The processes that share it.
    pub fn processes(&self) -> Vec<u32> {
        let (mut groups, mut pids) = (vec![self.group.clone()], Vec::new());
        while let Some(group) = groups.pop() {
            let listed = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
            pids.extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()));
            let entries = fs::read_dir(group).into_iter().flatten().flatten();
            groups.extend(
                entries
                    .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|it| it.path()),
            );
        }
        pids
    }
}

fn cores(group: &Path) -> Option<f64> {
    let read = |name| fs::read_to_string(group.join(name)).ok();
    let both = read("cpu.max")
        .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
    // No quota is `max` in one version and `-1` in the other.
    let mut numbers = both.split_whitespace().map(|number| number.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(membership: &str, files: &[(&str, &str)]) -> Option<(f64, Vec<u32>)> {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(mount.path().join(path).parent().unwrap()).unwrap();
            fs::write(mount.path().join(path), text).unwrap();
        }
        Quota::of(membership, mount.path()).map(|quota| (quota.cores, quota.processes()))
    }

    #[test]
    fn the_tightest_quota_above_the_process_counts() {
        let nested = [
            ("a/cpu.max", "55000 100000\n"),
            ("a/b/cpu.max", "max 100000\n"),
            ("a/b/cgroup.procs", "7\n8\n"),
        ];
        assert_eq!(quota("0::/a/b\n", &nested), Some((0.55, vec![7, 8])));
        assert_eq!(quota("0::/other\n", &nested), None);
        let first = |quota| {
            [("cpu,cpuacct/cpu.cfs_quota_us", quota), ("cpu,cpuacct/cpu.cfs_period_us", "100000\n")]
        };
        let membership = "4:memory:/x\n2:cpu,cpuacct:/docker/unmounted\n0::/\n";
        assert_eq!(quota(membership, &first("250000\n")), Some((2.5, vec![])));
        assert_eq!(quota(membership, &first("-1\n")), None);
    }
}
