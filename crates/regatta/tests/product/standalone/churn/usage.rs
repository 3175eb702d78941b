//! What a daemon takes of its machine.

use std::{fs, path::Path};

use crate::daemon::Daemon;

pub(super) const MEMORY: &str = "resident KiB";

pub(super) struct Measure {
    pub(super) name: &'static str,
    /// How far it moves with the number of games and watchers of the moment.
    pub(super) slack: u64,
    pub(super) take: fn(&Daemon) -> u64,
}

pub(super) const MEASURES: [Measure; 5] = [
    Measure { name: MEMORY, slack: 0, take: |daemon| status(daemon, "VmRSS:") },
    Measure { name: "descriptors", slack: 4, take: descriptors },
    Measure { name: "threads", slack: 1, take: |daemon| status(daemon, "Threads:") },
    Measure {
        name: "database KiB",
        slack: 0,
        take: |daemon| kib(daemon, &["data/api/state.db", "data/api/state.db-wal"]),
    },
    Measure { name: "folder KiB", slack: 0, take: |daemon| kib(daemon, &["data"]) },
];

fn status(daemon: &Daemon, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid().as_raw_pid())).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok()).unwrap()
}

fn descriptors(daemon: &Daemon) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", daemon.pid().as_raw_pid())).unwrap().count() as u64
}

fn kib(daemon: &Daemon, paths: &[&str]) -> u64 {
    paths.iter().map(|path| bytes(&daemon.path(path))).sum::<u64>() >> 10
}

/// A Pod's folder may go while it is measured.
pub(crate) fn bytes(path: &Path) -> u64 {
    let within = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| bytes(&entry.path()));
    path.metadata().map_or(0, |file| file.len()) + within.sum::<u64>()
}
