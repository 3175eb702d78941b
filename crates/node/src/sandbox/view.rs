//! A plain process's view of the machine's files: the data folder is covered, and the volumes are mounted.

use std::{
    env,
    ffi::OsString,
    fs, io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, Mode, OFlags, mkdirat, openat, symlinkat},
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, fsconfig_create,
        fsconfig_set_string, fsmount, fsopen, mount_bind, move_mount, open_tree, unmount,
    },
    process::{fchdir, getegid, geteuid, pivot_root},
};

use super::{Spec, kept::Placement};
use crate::{
    mount::{self, Bind},
    step::Step,
};

/// Some systems let a user make namespaces, but mount nothing in them.
pub(super) fn try_out() -> io::Result<()> {
    mount::unshare(geteuid().as_raw(), getegid().as_raw())?;
    attach(tmpfs()?.as_fd(), CWD, Path::new("/proc"))
}

pub(super) fn arrange(spec: &Spec, working_dir: &Path, kept: Option<&Placement>) -> io::Result<()> {
    mount::unshare(spec.machine.uid, spec.machine.gid).step("make its namespaces")?;
    // All of these are in the data folder, so they are taken before that is covered.
    let own = spec.visible_folders().iter().map(|folder| Tree::of(folder)).collect::<io::Result<Vec<_>>>();
    let own = own.step("open its own folders")?;
    let volumes = spec.binds.iter().map(|bind| Tree::of(&bind.source));
    let volumes = volumes.collect::<io::Result<Vec<_>>>().step("open its volumes")?;
    cover_data_dir(spec, &own).step("hide the data folder")?;
    if spec.machine.is_root() {
        cover_disks().step("hide the machine's disks")?;
    }
    kept.map_or(Ok(()), Placement::mount)?;

    let homes = ["HOME", "TMPDIR"].into_iter().filter_map(|name| spec.variables.get(name)).map(PathBuf::from);
    let writable =
        homes.chain([working_dir.into(), "/tmp".into(), "/var/tmp".into()]).chain(spec.own_folders().cloned());
    let mut points = MountPoints { writable: writable.collect(), copies: Vec::new() };
    for (Bind { target, .. }, volume) in spec.binds.iter().zip(volumes) {
        points.mount(&volume, target).step(format_args!("mount a volume at {target:?}"))?;
    }
    points.copies.iter().try_for_each(|copy| mount::make_read_only(copy)).step("finish its mounts")
}

fn cover_data_dir(spec: &Spec, own: &[Tree]) -> io::Result<()> {
    attach(tmpfs()?.as_fd(), CWD, &spec.data_dir)?;
    // A game of another user must reach it too, whatever the daemon's umask is.
    let umask = rustix::process::umask(Mode::from(0o022));
    let folders = spec.visible_folders();
    folders.iter().try_for_each(fs::create_dir_all)?;
    rustix::process::umask(umask);
    own.iter().zip(&folders).try_for_each(|(tree, folder)| attach(tree.mount.as_fd(), CWD, folder))?;
    spec.kept.iter().try_for_each(|kept| mount::make_read_only(&kept.root()))?;
    mount::make_read_only(&spec.data_dir)
}

/// Root owns these, and could read any file from them.
fn cover_disks() -> io::Result<()> {
    for entry in fs::read_dir("/dev")? {
        let entry = entry?;
        if entry.file_type()?.is_block_device() {
            mount_bind("/dev/null", entry.path())?;
        }
    }
    Ok(())
}

/// Makes the mount points that the machine lacks.
struct MountPoints {
    /// Where a game keeps its files. A mount point is really made there, so that the folder stays writable.
    writable: Vec<PathBuf>,
    /// Any other folder is replaced by a copy that only this game sees, so the machine is left as it was.
    copies: Vec<PathBuf>,
}

impl MountPoints {
    fn mount(&mut self, volume: &Tree, target: &Path) -> io::Result<()> {
        if !target.exists() {
            let parent = target.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
            let is_in = |folder: &PathBuf| folder.parent().is_some() && parent.starts_with(folder);
            let device = |folder: &Path| fs::metadata(folder).map(|found| found.dev()).ok();
            if !self.writable.iter().any(is_in) && !self.copies.iter().any(|copy| device(copy) == device(&parent)) {
                replace_with_copy(&parent)?;
                self.copies.push(parent);
            }
            mount::create_mount_point(target, volume.is_dir)?;
        }
        let target = target.canonicalize()?;
        attach(volume.mount.as_fd(), CWD, &target)?;
        self.writable.push(target);
        Ok(())
    }
}

/// The copy is a tmpfs on which each of the folder's real entries is mounted.
fn replace_with_copy(folder: &Path) -> io::Result<()> {
    let mut links = Vec::<(OsString, PathBuf)>::new();
    let mut trees = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match fs::read_link(entry.path()) {
            Ok(target) => links.push((entry.file_name(), target)),
            Err(_) => trees.push((entry.file_name(), Tree::of(&entry.path())?)),
        }
    }
    let copy = tmpfs()?;
    attach(copy.as_fd(), CWD, folder)?;
    for (name, target) in links {
        symlinkat(target, &copy, name)?;
    }
    for (name, tree) in trees {
        if tree.is_dir {
            mkdirat(&copy, &name, Mode::RWXU)?;
        } else {
            openat(&copy, &name, OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR)?;
        }
        attach(tree.mount.as_fd(), copy.as_fd(), name.as_ref())?;
    }
    // Paths start beneath a mount on the root, until it becomes the root itself.
    if folder.parent().is_none() {
        fchdir(&copy)?;
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        env::set_current_dir("/")?;
    }
    Ok(())
}

/// A file or a folder, with all mounts beneath it, that can be attached elsewhere.
struct Tree {
    mount: OwnedFd,
    is_dir: bool,
}

impl Tree {
    fn of(path: &Path) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        Ok(Self { mount: open_tree(CWD, path, flags)?, is_dir: path.is_dir() })
    }
}

fn tmpfs() -> io::Result<OwnedFd> {
    let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "mode", "755")?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

fn attach(mount: BorrowedFd, folder: BorrowedFd, path: &Path) -> io::Result<()> {
    Ok(move_mount(mount, "", folder, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}
