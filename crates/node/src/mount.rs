//! Mount namespaces, for the supervisor and for plain processes.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::sched::CloneFlags;
use rustix::{
    fs::{StatVfsMountFlags, statvfs},
    mount::{MountFlags, MountPropagationFlags, mount_change, mount_remount},
    process::{getegid, geteuid},
};
use serde::{Deserialize, Serialize};

/// A file or a folder that a container sees at another path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bind {
    pub(crate) source: PathBuf,
    pub(crate) target: PathBuf,
}

/// Gives this process mounts of its own, as this user and group. For any but root, that takes a user namespace too.
///
/// The process must have only one thread.
pub(crate) fn unshare(uid: u32, gid: u32) -> io::Result<()> {
    let outer_uid = geteuid().as_raw();
    let outer_gid = getegid().as_raw();
    if uid != 0 || outer_uid != 0 {
        nix::sched::unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {outer_uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {outer_gid} 1"))?;
    }
    nix::sched::unshare(CloneFlags::CLONE_NEWNS)?;
    // The machine's later mounts still arrive here, but none leaves.
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Makes an empty folder or file, unless something is there.
pub(crate) fn create_mount_point(path: &Path, is_dir: bool) -> io::Result<()> {
    match path.parent() {
        _ if path.exists() => Ok(()),
        Some(parent) if !is_dir => fs::create_dir_all(parent).and_then(|()| fs::File::create_new(path)).map(drop),
        _ => fs::create_dir_all(path),
    }
}

pub(crate) fn make_read_only(mount: &Path) -> io::Result<()> {
    // A user namespace may not clear these.
    let locked = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let present = statvfs(mount)?.f_flag;
    let kept: MountFlags =
        locked.into_iter().filter(|(is_set, _)| present.contains(*is_set)).map(|(_, flag)| flag).collect();
    Ok(mount_remount(mount, MountFlags::BIND | MountFlags::RDONLY | kept, "")?)
}
