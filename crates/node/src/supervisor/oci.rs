//! A container's `config.json`, as the OCI runtime specification defines it. No I/O happens here.

use std::collections::BTreeMap;

use rustix::io::Errno;
use serde_json::{Value, json};

use crate::{launch::Process, mount::Bind};

/// The container's root, within its bundle.
pub(super) const ROOTFS: &str = "rootfs";

/// These tell of the machine, or control it.
const MASKED_PATHS: [&str; 11] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// System calls that need no capability, and open large parts of the kernel that no game uses.
const DENIED_CALLS: [&str; 9] = [
    "add_key",
    "bpf",
    "io_uring_enter",
    "io_uring_register",
    "io_uring_setup",
    "keyctl",
    "perf_event_open",
    "request_key",
    "userfaultfd",
];

/// What one start adds to a container's launch.
pub(super) struct Start<'a> {
    pub(super) command: Vec<String>,
    pub(super) variables: &'a BTreeMap<String, String>,
    pub(super) binds: Vec<Bind>,
    pub(super) hostname: &'a str,
    /// The namespace to join. `None` is the machine's network.
    pub(super) network: Option<String>,
    /// The start waits for a line from this file, and fails if it ends without one.
    pub(super) gate: String,
}

/// It has no limits and names no cgroup: runc then joins the one that has the container's id, which has the limits.
pub(super) fn config(process: &Process, start: &Start) -> Value {
    let security = &process.security;
    let user = security.user.clone().unwrap_or_default();
    let capabilities = Vec::from_iter(security.capabilities.iter().map(|name| format!("CAP_{name}")));
    let mut namespaces = Vec::from(["pid", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({"type": kind})));
    namespaces.extend(start.network.as_ref().map(|path| json!({"type": "network", "path": path})));
    json!({
        "ociVersion": "1.0.2",
        "hostname": start.hostname,
        "root": {"path": ROOTFS, "readonly": security.has_read_only_root},
        "process": {
            "args": start.command,
            "env": Vec::from_iter(start.variables.iter().map(|(name, value)| format!("{name}={value}"))),
            "cwd": std::path::Path::new("/").join(process.working_dir.as_deref().unwrap_or_default()),
            "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "noNewPrivileges": security.no_new_privileges,
        },
        "mounts": mounts(process, start),
        "hooks": {"createRuntime": [{"path": "/bin/sh", "args": ["sh", "-c", r#"read -r line < "$0""#, start.gate]}]},
        "linux": {
            "namespaces": namespaces,
            "maskedPaths": MASKED_PATHS,
            "readonlyPaths": READ_ONLY_PATHS,
            "seccomp": security.has_seccomp.then(|| seccomp(security.capabilities.contains("SYS_ADMIN"))),
        },
    })
}

fn mounts(process: &Process, start: &Start) -> Vec<Value> {
    let mount = |target: &str, kind: &str, source: &str, options: &str| json!({"destination": target, "type": kind, "source": source, "options": Vec::from_iter(options.split(','))});
    let mut mounts = vec![
        mount("/proc", "proc", "proc", "nosuid,noexec,nodev"),
        mount("/dev", "tmpfs", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        mount("/dev/pts", "devpts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
    ];
    mounts.push(match start.network {
        Some(_) => mount("/sys", "sysfs", "sysfs", "nosuid,noexec,nodev,ro"),
        // Only a network's owner may mount a sysfs of its own.
        None => mount("/sys", "bind", "/sys", "rbind,nosuid,noexec,nodev,rro"),
    });
    // Java, .NET and Go size their heaps and pools by the limits that they find there.
    if process.cgroup.is_some() && process.limits != Default::default() {
        mounts.push(mount("/sys/fs/cgroup", "cgroup", "cgroup", "nosuid,noexec,nodev,relatime,ro"));
    }
    let bind =
        |bind: &Bind| json!({"destination": bind.target, "type": "bind", "source": bind.source, "options": ["rbind"]});
    mounts.extend(start.binds.iter().map(bind));
    mounts
}

fn seccomp(may_make_namespaces: bool) -> Value {
    const CLONE_NEWUSER: u64 = 0x1000_0000;
    let deny = |names: &[&str], errno: Errno| json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno.raw_os_error()});
    let mut rules = vec![deny(&DENIED_CALLS, Errno::PERM)];
    // In a user namespace of its own, a process would have every capability.
    if !may_make_namespaces {
        let mut new_user = deny(&["clone", "unshare"], Errno::PERM);
        new_user["args"] =
            json!([{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": CLONE_NEWUSER, "valueTwo": CLONE_NEWUSER}]);
        // A filter cannot read this call's flags. On this error, libc falls back to `clone`.
        rules.extend([new_user, deny(&["clone3"], Errno::NOSYS)]);
    }
    // Many game servers are 32-bit programs, and a call of an unlisted architecture kills the process.
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({"defaultAction": "SCMP_ACT_ALLOW", "architectures": architectures, "syscalls": rules})
}
