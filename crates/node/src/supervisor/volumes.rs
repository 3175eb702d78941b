//! Makes a Pod's volumes, and mounts the part that each container gets in that container's folder.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io, mem,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown, fchown},
    },
    path::{Component, Path, PathBuf},
    time::Duration,
};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags, chmodat, mkdirat, open, openat},
    io::Errno,
    mount::{MountFlags, mount, mount_bind_recursive},
};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{
    folder::PodFolder,
    launch::{self, HostPathType, Launch, MAX_EXPANDED_BYTES, Mount, Volume, expand},
    mount::{Bind, create_mount_point, make_read_only},
    step::Step,
};

/// As often as a kubelet looks.
const SIZE_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Any user may write, as on Kubernetes. The data folder around it keeps the machine's other users out.
const SHARED: u32 = 0o777;

pub(super) struct Volumes {
    /// The root of each, in the launch's order.
    roots: Vec<Root>,
    size_limits: Vec<SizeLimit>,
    data_dir: PathBuf,
}

struct Root {
    path: PathBuf,
    is_host_path: bool,
    is_files: bool,
}

struct SizeLimit {
    volume: String,
    folder: PathBuf,
    max_bytes: u64,
}

impl Volumes {
    /// Takes the launch's volumes, whose files need not stay in memory. It makes the scratch folder too.
    pub(super) fn create(folder: &PodFolder, launch: &mut Launch) -> io::Result<Self> {
        create_dir(&folder.scratch(), SHARED).step("make the scratch folder")?;
        let mut volumes = Self { roots: Vec::new(), size_limits: Vec::new(), data_dir: launch.data_dir.clone() };
        // An ordinary user's plain processes have no group but their own, which owns the files already.
        let group = launch.fs_group.filter(|_| launch.machine.is_root() || launch.parts.is_some());
        for (position, volume) in mem::take(&mut launch.volumes).into_iter().enumerate() {
            let is_host_path = matches!(volume, Volume::HostPath { .. });
            let is_files = matches!(volume, Volume::Files(_));
            let path = volumes.create_one(volume, folder.volume_dir(position), group)?;
            if let Some(group) = group.filter(|_| !is_host_path && !is_files) {
                share_with_group(&path, group).step("give a volume to the fsGroup")?;
            }
            volumes.roots.push(Root { path, is_host_path, is_files });
        }
        Ok(volumes)
    }

    fn create_one(&mut self, volume: Volume, folder: PathBuf, group: Option<u32>) -> io::Result<PathBuf> {
        match volume {
            Volume::Empty { name, is_in_memory, max_bytes } => {
                let step = format!("make the volume {name}");
                create_dir(&folder, SHARED).step(&step)?;
                if is_in_memory {
                    mount_tmpfs(&folder, max_bytes).step(&step)?;
                } else if let Some(max_bytes) = max_bytes {
                    self.size_limits.push(SizeLimit { volume: name, folder: folder.clone(), max_bytes });
                }
                Ok(folder)
            }
            Volume::Files(files) => write_files(&folder, &files, group).step("write a volume's files").map(|()| folder),
            Volume::Claim(path) if path.is_dir() => Ok(path),
            Volume::Claim(path) => create_dir(&path, SHARED).step("make a claim's folder").map(|()| path),
            Volume::HostPath { path, expected } => {
                prepare_host_path(&path, expected).step(format_args!("use the hostPath {path:?}")).map(|()| path)
            }
        }
    }

    pub(super) fn stage(
        &self,
        container_dir: &Path,
        mounts: &[Mount],
        variables: &BTreeMap<String, String>,
    ) -> io::Result<Vec<Bind>> {
        let stage = |(position, mount): (usize, &Mount)| {
            let source = container_dir.join(format!("mount-{position}"));
            let staged = self.stage_one(mount, &source, variables);
            staged.step(format_args!("mount a volume at {:?}", mount.target))?;
            Ok(Bind { source, target: mount.target.clone() })
        };
        let binds: Vec<_> = mounts.iter().enumerate().map(stage).collect::<io::Result<_>>()?;
        for (mount, bind) in mounts.iter().zip(&binds).filter(|(mount, _)| mount.is_read_only) {
            // A Secret is often mounted within a ConfigMap's folder, which has no room for it once it is read-only.
            for inner in binds.iter().filter(|_| self.roots[mount.volume].is_files) {
                if let Ok(within) = inner.target.strip_prefix(&bind.target)
                    && inner.target != bind.target
                {
                    create_mount_point(&bind.source.join(within), inner.source.is_dir())
                        .step(format_args!("mount a volume at {:?}", inner.target))?;
                }
            }
            make_read_only(&bind.source).step(format_args!("make {:?} read-only", bind.target))?;
        }
        Ok(binds)
    }

    fn stage_one(&self, mount: &Mount, at: &Path, variables: &BTreeMap<String, String>) -> io::Result<()> {
        let root = &self.roots[mount.volume];
        let sub_path = expand(&mount.sub_path, variables, &mut { MAX_EXPANDED_BYTES })?;
        let part =
            open_beneath(&root.path, Path::new(&sub_path)).step(format_args!("open the subPath {sub_path:?}"))?;
        // By its descriptor, since a game that shares the volume could swap the path for a link.
        let part_link = PathBuf::from(format!("/proc/self/fd/{}", part.as_raw_fd()));
        let real = fs::read_link(&part_link)?;
        if root.is_host_path && real.starts_with(&self.data_dir) {
            return Err(io::Error::other(format!("{real:?} is in the data folder, which games cannot see")));
        }
        create_mount_point(at, part_link.is_dir())?;
        mount_bind_recursive(&part_link, at)?;
        if let Ok(data_dir) = self.data_dir.strip_prefix(&real) {
            rustix::mount::mount("tmpfs", at.join(data_dir), "tmpfs", MountFlags::RDONLY, None)?;
        }
        Ok(())
    }

    /// Completes, with a message, once an emptyDir on disk is past its `sizeLimit`.
    pub(super) async fn until_too_large(&self) -> String {
        while !self.size_limits.is_empty() {
            sleep(SIZE_CHECK_INTERVAL).await;
            for SizeLimit { volume, folder, max_bytes } in &self.size_limits {
                let folder = folder.clone();
                if spawn_blocking(|| disk_usage(folder)).await.is_ok_and(|used| used > *max_bytes) {
                    return format!("The volume {volume} is past its sizeLimit of {max_bytes} bytes.");
                }
            }
        }
        std::future::pending().await
    }
}

/// With this mode, whatever the umask is.
fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub(super) fn mount_tmpfs(folder: &Path, max_bytes: Option<u64>) -> io::Result<()> {
    let size = max_bytes.map(|bytes| format!(",size={bytes}")).unwrap_or_default();
    let options = std::ffi::CString::new(format!("mode=1777{size}"))?;
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, &*options)?)
}

fn write_files(folder: &Path, files: &[launch::File], group: Option<u32>) -> io::Result<()> {
    create_dir(folder, 0o755)?;
    for file in files {
        file.path.ancestors().skip(1).try_for_each(|parent| create_dir(&folder.join(parent), 0o755))?;
        let path = folder.join(&file.path);
        fs::write(&path, &file.content.0)?;
        chown(&path, None, group)?;
        let for_group = if group.is_some() { 0o440 } else { 0 };
        fs::set_permissions(&path, Permissions::from_mode(file.mode | for_group))?;
    }
    Ok(())
}

fn prepare_host_path(path: &Path, expected: HostPathType) -> io::Result<()> {
    match expected {
        _ if path.exists() => {}
        HostPathType::Any | HostPathType::DirectoryOrCreate => fs::create_dir_all(path)?,
        HostPathType::FileOrCreate => drop(File::options().append(true).create(true).open(path)?),
        _ => {}
    }
    let found = fs::metadata(path)?.file_type();
    let is_as_expected = match expected {
        HostPathType::Any => true,
        HostPathType::Directory | HostPathType::DirectoryOrCreate => found.is_dir(),
        HostPathType::File | HostPathType::FileOrCreate => found.is_file(),
        HostPathType::Socket => found.is_socket(),
        HostPathType::CharDevice => found.is_char_device(),
        HostPathType::BlockDevice => found.is_block_device(),
    };
    if is_as_expected { Ok(()) } else { Err(io::Error::other(format!("it is not of the type {expected:?}"))) }
}

/// Follows no link below `root`, and makes the folders that are missing.
fn open_beneath(root: &Path, sub_path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let mut current = open(root, flags, Mode::empty())?;
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&current)?.st_mode);
    for part in sub_path.components().filter(|part| *part != Component::CurDir) {
        let Component::Normal(name) = part else {
            return Err(io::Error::other("it must be relative, and have no `..`"));
        };
        let is_missing = openat(&current, name, flags | OFlags::NOFOLLOW, Mode::empty()).err() == Some(Errno::NOENT);
        // If this fails, another Pod has just made it, or the next line says what is wrong.
        let is_new = is_missing && mkdirat(&current, name, mode).is_ok();
        current = openat(&current, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
        if rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&current)?.st_mode).is_symlink() {
            return Err(io::Error::other(format!("{name:?} is a link")));
        }
        if is_new {
            chmodat(&current, ".", mode, AtFlags::empty())?;
        }
    }
    Ok(current)
}

/// Lets the group read and write all of a volume, and makes it the group of new files, as a kubelet does.
fn share_with_group(root: &Path, group: u32) -> io::Result<()> {
    // By descriptors, since a game that shares the volume could swap any path for a link.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut open_folders = Vec::new();
    let mut next = Some(File::open(root)?);
    loop {
        if let Some(file) = next.take() {
            let found = file.metadata()?;
            let added = if found.is_dir() { 0o2770 } else { 0o660 };
            if found.gid() != group || found.mode() & added != added {
                fchown(&file, None, Some(group))?;
                file.set_permissions(Permissions::from_mode(found.mode() & 0o1777 | added))?;
            }
            open_folders.extend(found.is_dir().then(|| Dir::new(file)).transpose()?);
        }
        let Some(folder) = open_folders.last_mut() else { return Ok(()) };
        match folder.read().transpose()? {
            None => drop(open_folders.pop()),
            Some(entry) if [c".", c".."].contains(&entry.file_name()) => {}
            // A link or a socket does not open, and needs no group.
            Some(entry) => next = openat(folder.fd()?, entry.file_name(), flags, Mode::empty()).ok().map(File::from),
        }
    }
}

/// What vanishes meanwhile does not count.
fn disk_usage(folder: PathBuf) -> u64 {
    const BLOCK_BYTES: u64 = 512;
    let mut unvisited = vec![folder];
    let mut bytes = 0;
    while let Some(folder) = unvisited.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            bytes += found.blocks() * BLOCK_BYTES;
            unvisited.extend(found.is_dir().then(|| entry.path()));
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_sub_path_is_made_but_never_leaves_its_volume() {
        let volume = tempfile::tempdir().unwrap();
        symlink("/etc", volume.path().join("link")).unwrap();
        let open = |sub_path: &str| open_beneath(volume.path(), sub_path.as_ref()).map(drop).map_err(|e| e.to_string());

        assert_eq!(open("./worlds/one"), Ok(()));
        assert!(volume.path().join("worlds/one").is_dir());
        assert_eq!([open("link"), open("link/passwd")], [0, 1].map(|_| Err(r#""link" is a link"#.into())));
        assert!([open("/etc"), open("worlds/../..")].iter().all(|opened| opened.clone().unwrap_err().contains("`..`")));
    }
}
