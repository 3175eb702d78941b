//! What a container's processes use, as `/proc` tells it. It needs no cgroup.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use rustix::{
    param::clock_ticks_per_second,
    process::{Pid, getpgid, getpid},
};

use crate::{cgroup, procfs, resources::Limits};

const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    pub(crate) cpu_time: Duration,
    /// Without the pages of files, which the kernel can take back.
    pub(crate) memory_bytes: u64,
}

/// All that this machine has, or that the cgroups above the containers allow.
pub(crate) fn capacity() -> Limits {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let memory_bytes = cgroup::shared_memory_limit().unwrap_or(u64::MAX).min(procfs::memory_kib() * 1024);
    Limits { memory_bytes: Some(memory_bytes), cpu_millis: Some(cores * 1000) }
}

/// The process and all below it, parents first. The cost does not depend on the machine's other processes.
pub(crate) fn descendants(pid: i32) -> Vec<i32> {
    let mut found = vec![pid];
    let mut visited = 0;
    while let Some(&parent) = found.get(visited) {
        found.extend(children(parent));
        visited += 1;
    }
    found
}

/// `None` if `leader` has exited.
pub(crate) fn of_container(leader: i32) -> Option<Usage> {
    let processes = members(procfs::stat(leader)?.parent, leader);
    let ticks: u64 = processes.iter().filter_map(|pid| procfs::stat(*pid)).map(|stat| stat.cpu_ticks).sum();
    let memory_bytes = match *processes {
        [alone] => resident_bytes(alone),
        _ => processes.into_iter().map(proportional_bytes).sum(),
    };
    Some(Usage { cpu_time: Duration::from_millis(ticks * 1000 / clock_ticks_per_second()), memory_bytes })
}

/// Completes when the container that `leader` leads is past `limit`. The caller must be its supervisor.
pub(crate) async fn until_over_memory(leader: i32, limit: u64) {
    let supervisor = getpid().as_raw_pid();
    let (mut earlier, mut measured_at) = (0_u64, Instant::now());
    let mut interval = MIN_CHECK_INTERVAL;
    loop {
        tokio::time::sleep(interval).await;
        let processes = members(supervisor, leader);
        let mut used: u64 = processes.iter().copied().map(resident_bytes).sum();
        if used > limit {
            used = processes.iter().copied().map(proportional_bytes).sum();
        }
        // Once is not enough: between `vfork` and `exec`, a child shows all its parent's memory as its own.
        if used > limit && earlier > limit {
            return;
        }
        interval = next_interval(measured_at.elapsed(), used.saturating_sub(earlier), limit.saturating_sub(used));
        (earlier, measured_at) = (used, Instant::now());
    }
}

/// Checks grow rarer while memory is steady, and come halfway to the limit while it grows.
fn next_interval(elapsed: Duration, growth: u64, headroom: u64) -> Duration {
    let factor = (headroom as f64 / growth.max(1) as f64 / 2.0).min(2.0);
    elapsed.mul_f64(factor).clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL)
}

/// A container's processes. One that lost its parent is the supervisor's child, and is known by the process group
/// or the mount namespace that it shares with the leader.
fn members(supervisor: i32, leader: i32) -> Vec<i32> {
    let group = |pid| getpgid(Some(Pid::from_raw(pid)?)).ok().map(Pid::as_raw_pid);
    let shares_mounts = |pid| {
        mount_namespace(pid).is_some_and(|mounts| {
            Some(&mounts) == mount_namespace(leader).as_ref() && Some(mounts) != mount_namespace(supervisor)
        })
    };
    let belongs = |pid: &i32| *pid == leader || group(*pid) == Some(leader) || shares_mounts(*pid);
    children(supervisor).into_iter().filter(belongs).flat_map(descendants).collect()
}

fn children(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| Vec::from_iter(list.split_whitespace().filter_map(|pid| pid.parse().ok()))).collect()
}

fn mount_namespace(pid: i32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/mnt")).ok()
}

/// The memory that no file could give back. It is quick to read, but counts a shared page in full.
fn resident_bytes(pid: i32) -> u64 {
    sum_of_sizes(&read(pid, "status"), ["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0)
}

/// The same, with a shared page divided among its users. For that the kernel visits every page.
fn proportional_bytes(pid: i32) -> u64 {
    let sizes = read(pid, "smaps_rollup");
    sum_of_sizes(&sizes, ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]).unwrap_or_else(|| resident_bytes(pid))
}

/// Adds up lines such as `RssAnon: 12 kB`, if all are there.
fn sum_of_sizes(text: &str, names: [&str; 3]) -> Option<u64> {
    let kib = |name| text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    names.into_iter().map(|name| kib(name).map(|kib: u64| kib * 1024)).sum()
}

/// Empty if the process has exited.
fn read(pid: i32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_game_is_checked_sooner_the_faster_it_nears_its_limit() {
        let after = |growth, headroom| next_interval(Duration::from_millis(400), growth, headroom);
        assert_eq!(after(0, 100), MAX_CHECK_INTERVAL);
        assert_eq!(after(200, 100), Duration::from_millis(100));
        assert_eq!(after(0, 0), MIN_CHECK_INTERVAL);
    }
}
