//! A container's cgroup, of version 1 or 2.
//!
//! It lies where runc puts a container of the same name that has no `cgroupsPath`, so runc joins it: on version 1
//! beneath our own cgroup, and on version 2 beside it, since a cgroup with processes can pass no controller down.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    fs::{Access, access},
    process::{Pid, Signal, kill_process},
};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::resources::Limits;

const ROOT: &str = "/sys/fs/cgroup";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// The kernel refuses a smaller quota.
const MIN_CPU_QUOTA_MICROS: u64 = 1_000;
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);
const REMOVAL_INTERVAL: Duration = Duration::from_millis(2);

/// The cgroup in which this process may make others.
static PARENT: LazyLock<Option<Cgroup>> = LazyLock::new(|| parent().filter(|parent| parent.delegates("memory")));

/// Only paths: the folders need not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cgroup {
    V1 {
        memory: PathBuf,
        cpu: Option<PathBuf>,
        /// The remaining hierarchies, in which only runc makes folders.
        others: Vec<PathBuf>,
    },
    V2(PathBuf),
}

/// Whether CPU limits apply here.
pub(crate) fn limits_cpu() -> bool {
    PARENT.as_ref().is_some_and(|parent| parent.delegates("cpu"))
}

/// The tightest limit on the memory of all containers together, such as that of a service or an outer container.
pub(crate) fn shared_memory_limit() -> Option<u64> {
    let (folder, file) = match parent()? {
        Cgroup::V1 { memory, .. } => (memory, "memory.limit_in_bytes"),
        Cgroup::V2(folder) => (folder, "memory.max"),
    };
    folder.ancestors().filter_map(|folder| read(folder.join(file)).trim().parse().ok()).min()
}

impl Cgroup {
    /// Where the cgroup of this name would be, if a memory cgroup is delegated to this process.
    pub(crate) fn at(name: &str) -> Option<Self> {
        Some(match PARENT.as_ref()? {
            Self::V1 { memory, cpu, others } => Self::V1 {
                memory: memory.join(name),
                cpu: cpu.as_ref().map(|cpu| cpu.join(name)),
                others: others.iter().map(|other| other.join(name)).collect(),
            },
            Self::V2(folder) => Self::V2(folder.join(name)),
        })
    }

    /// Makes the cgroup, with no swap beyond the memory limit. The CPU limit is set only if [`limits_cpu`].
    pub(crate) fn create(&self, limits: Limits) -> io::Result<()> {
        let quota = limits.cpu_millis.filter(|_| limits_cpu()).map(cpu_quota_micros);
        match self {
            Self::V1 { memory, cpu, .. } => {
                make_folder(memory)?;
                if let Some(bytes) = limits.memory_bytes {
                    write(memory, "memory.limit_in_bytes", bytes)?;
                    // Where swap is not accounted, only the swappiness keeps a game out of it.
                    allow(ErrorKind::NotFound, write(memory, "memory.memsw.limit_in_bytes", bytes))?;
                    write(memory, "memory.swappiness", 0)?;
                }
                if let Some((cpu, quota)) = cpu.as_ref().zip(quota) {
                    make_folder(cpu)?;
                    write(cpu, "cpu.cfs_period_us", CPU_PERIOD_MICROS)?;
                    // A quota above the parent's is refused, and then the parent's holds.
                    allow(ErrorKind::InvalidInput, write(cpu, "cpu.cfs_quota_us", quota))?;
                }
            }
            Self::V2(folder) => {
                make_folder(folder)?;
                write(folder, "../cgroup.subtree_control", "+memory")?;
                write(folder, "memory.oom.group", 1)?;
                if let Some(bytes) = limits.memory_bytes {
                    write(folder, "memory.max", bytes)?;
                    // A kernel without swap has no such file.
                    allow(ErrorKind::NotFound, write(folder, "memory.swap.max", 0))?;
                }
                if let Some(quota) = quota {
                    write(folder, "../cgroup.subtree_control", "+cpu")?;
                    write(folder, "cpu.max", format!("{quota} {CPU_PERIOD_MICROS}"))?;
                }
            }
        }
        Ok(())
    }

    /// Moves the calling process here. It must have only one thread.
    pub(crate) fn join(&self) -> io::Result<()> {
        match self {
            // A thread that moves itself avoids a lock of the whole kernel, which takes milliseconds.
            Self::V1 { memory, cpu, .. } => {
                write(memory, "tasks", 0)?;
                // That folder exists only for a CPU limit.
                cpu.iter().try_for_each(|cpu| allow(ErrorKind::NotFound, write(cpu, "tasks", 0)))
            }
            Self::V2(folder) => write(folder, "cgroup.procs", 0),
        }
    }

    /// Whether the kernel has killed a process here for lack of memory, since the cgroup was made.
    pub(crate) fn was_oom_killed(&self) -> bool {
        let events = match self {
            Self::V1 { memory, .. } => read(memory.join("memory.oom_control")),
            Self::V2(folder) => read(folder.join("memory.events")),
        };
        events.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }

    /// Kills all that runs here and removes the cgroup, if it exists. It blocks until the processes have exited.
    pub(crate) fn kill_and_remove(&self) {
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        for folder in self.folders().filter(|folder| folder.exists()) {
            while let Err(error) = allow(ErrorKind::NotFound, fs::remove_dir(folder)) {
                if error.kind() != ErrorKind::ResourceBusy || Instant::now() > deadline {
                    warn!(%error, "cannot remove the cgroup {}", folder.display());
                    break;
                }
                kill_members(folder);
                thread::sleep(REMOVAL_INTERVAL);
            }
        }
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        let (first, cpu, others) = match self {
            Self::V1 { memory, cpu, others } => (memory, cpu.as_ref(), others.as_slice()),
            Self::V2(folder) => (folder, None, [].as_slice()),
        };
        [first].into_iter().chain(cpu).chain(others)
    }

    /// Whether this process may make cgroups in this one that have the controller, and move processes there.
    fn delegates(&self, controller: &str) -> bool {
        let is_writable = |folder: &PathBuf| {
            [folder, &folder.join("cgroup.procs")].iter().all(|path| access(*path, Access::WRITE_OK).is_ok())
        };
        match self {
            Self::V1 { cpu, .. } if controller == "cpu" => {
                cpu.as_ref().is_some_and(|cpu| is_writable(cpu) && cpu.join("cpu.cfs_quota_us").exists())
            }
            Self::V1 { memory, .. } => is_writable(memory),
            Self::V2(folder) => {
                let is_offered = read(folder.join("cgroup.controllers")).split_whitespace().any(|c| c == controller);
                // Only the machine's root, which has no type, may have both processes and controllers for its
                // children. The root that a container sees may not.
                let is_root = !folder.join("cgroup.type").exists();
                is_offered && is_writable(folder) && (is_root || read(folder.join("cgroup.procs")).is_empty())
            }
        }
    }
}

fn parent() -> Option<Cgroup> {
    locate(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
}

/// The parent of the containers' cgroups, from the texts of `/proc/self/cgroup` and `/proc/self/mountinfo`.
fn locate(memberships: &str, mountinfo: &str) -> Option<Cgroup> {
    let mounts: Vec<_> = mountinfo.lines().filter_map(Mount::parse).collect();
    let (mut memory, mut cpu, mut others) = (None, None, Vec::new());
    for (controllers, own) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        // A later mount hides an earlier one.
        let mut mounts = mounts.iter().rev().filter(|mount| mount.serves(controllers));
        let Some((mount, own)) = mounts.find_map(|mount| Some((mount, Path::new(own).strip_prefix(mount.root).ok()?)))
        else {
            continue;
        };
        if controllers.is_empty() && mount.point == ROOT {
            return Some(Cgroup::V2(Path::new(ROOT).join(own.parent().unwrap_or(own))));
        }
        let folder = Path::new(mount.point).join(own);
        let has = |controller| controllers.split(',').any(|name| name == controller);
        if has("cpu") {
            cpu = Some(folder.clone());
        }
        if has("memory") {
            memory = Some(folder);
        } else if !has("cpu") {
            others.push(folder);
        }
    }
    Some(Cgroup::V1 { memory: memory?, cpu, others })
}

struct Mount<'a> {
    /// The folder of the file system that shows at `point`.
    root: &'a str,
    point: &'a str,
    kind: &'a str,
    options: &'a str,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (place, source) = line.split_once(" - ")?;
        let (mut place, mut source) = (place.split(' '), source.split(' '));
        Some(Self { root: place.nth(3)?, point: place.next()?, kind: source.next()?, options: source.nth(1)? })
    }

    /// The hierarchy of version 2 is listed with no controllers.
    fn serves(&self, controllers: &str) -> bool {
        match self.kind {
            "cgroup" => controllers.split(',').all(|name| self.options.split(',').any(|option| option == name)),
            "cgroup2" => controllers.is_empty(),
            _ => false,
        }
    }
}

fn cpu_quota_micros(millis: u64) -> u64 {
    (millis.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(MIN_CPU_QUOTA_MICROS)
}

fn kill_members(folder: &Path) {
    // Only version 2 has this file, since Linux 5.14.
    if write(folder, "cgroup.kill", 1).is_err() {
        for pid in read(folder.join("cgroup.procs")).lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
            // It fails if the process has exited.
            _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// A file that cannot be read says nothing.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn write(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let (path, value) = (folder.join(file), value.to_string());
    let written = fs::File::options().write(true).open(&path).and_then(|mut file| file.write_all(value.as_bytes()));
    written
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write {value} to {}: {error}", path.display())))
}

fn make_folder(folder: &Path) -> io::Result<()> {
    allow(ErrorKind::AlreadyExists, fs::create_dir(folder))
        .map_err(|error| io::Error::new(error.kind(), format!("cannot make the cgroup {}: {error}", folder.display())))
}

fn allow(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_version_2_containers_lie_beside_the_daemon() {
        let mounts = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        for (own, parent) in [("/system.slice/regatta.service/daemon", "system.slice/regatta.service"), ("/", "")] {
            assert_eq!(locate(&format!("0::{own}\n"), mounts), Some(Cgroup::V2(Path::new(ROOT).join(parent))));
        }
        assert_eq!(locate("0::/\n", ""), None);
    }

    #[test]
    fn on_version_1_they_lie_beneath_it_even_where_a_mount_shows_only_a_part() {
        let own = "4:memory:/docker/a/b\n3:cpu,cpuacct:/x:y\n2:cpuset:/\n1:name=systemd:/\n0::/z\n";
        let mounts = "1 0 0:1 /docker/a /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
2 0 0:2 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
3 0 0:3 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd
4 0 0:4 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";
        let at = |path| Path::new(ROOT).join(path);
        let others = vec![at("systemd"), at("unified/z")];
        let expected = Cgroup::V1 { memory: at("memory/b"), cpu: Some(at("cpu,cpuacct/x:y")), others };
        assert_eq!(locate(own, mounts), Some(expected));
    }
}
