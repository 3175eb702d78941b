//! Applies a layer to the root folder of this process, which must have been changed to the image's.
//!
//! That way the kernel resolves every symbolic link within the image, wherever it points.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, BufReader, BufWriter, ErrorKind, Read, Seek, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, lchown, symlink},
    },
    path::{Component, Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, FallocateFlags, FileType, Mode, Timespec, Timestamps, XattrFlags};
use tar::{Archive, Entry, EntryType};

use super::{
    disk::Room,
    error::PullError::{self, Damaged, DiskFull, OutsideRoot},
};
use crate::step::absent_is_none;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
const CAPABILITY: &str = "security.capability";
const TAR_BLOCK_BYTES: u64 = 512;
const BUFFER_BYTES: usize = 256 << 10;
/// How much of a layer is read between two looks at the disk.
const STEP_BYTES: u64 = 32 << 20;

/// With `consume`, the layer's file is emptied as it is read, so that a large image is never on disk twice.
pub(super) fn apply(mut layer: &File, consume: bool) -> Result<(), PullError> {
    // Whiteouts hide only what lower layers made, wherever they stand in their own. So they go first.
    layer.rewind().map_err(damaged)?;
    for entry in Archive::new(layer).entries_with_seek().map_err(damaged)? {
        let path = rooted(&entry.map_err(damaged)?.path().map_err(damaged)?)?;
        if let Some(whiteout) = Whiteout::at(&path)? {
            whiteout.apply().map_err(PullError::cannot(format_args!("apply {path:?}")))?;
        }
    }

    layer.rewind().map_err(damaged)?;
    let mut folders = Vec::new();
    let reader = BufReader::with_capacity(BUFFER_BYTES, LayerReader { layer, consume, position: 0, settled: 0 });
    let unreadable = |error| PullError::cannot("read a layer")(error);
    // umoci does not fill a layer's last block, and Docker takes such a layer.
    let length = layer.metadata().map_err(unreadable)?.len();
    let reader = reader.chain(io::repeat(0).take(length.next_multiple_of(TAR_BLOCK_BYTES) - length));
    for entry in Archive::new(reader).entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let path = rooted(&entry.path().map_err(damaged)?)?;
        let kind = entry.header().entry_type();
        // As in Docker, the root stays open to every user, whatever folder the layer was made from.
        let is_root = path.parent().is_none();
        if is_root || kind.is_pax_global_extensions() || path.iter().any(is_whiteout) {
            continue;
        }
        extract(&mut entry, &path)?;
        if kind.is_dir() {
            folders.push((path, modified(&entry)));
        }
    }
    // Making its entries has changed each folder's time. A later entry may also have removed the folder.
    for (folder, time) in folders.iter().filter(|(folder, _)| folder.is_dir()) {
        set_time(folder, *time).map_err(PullError::cannot(format_args!("unpack {folder:?}")))?;
    }
    if consume { layer.set_len(0).map_err(PullError::cannot("remove a layer")) } else { Ok(()) }
}

/// The absolute path that a name in a layer stands for.
fn rooted(name: &Path) -> Result<PathBuf, PullError> {
    let mut path = PathBuf::from("/");
    for component in name.components() {
        match component {
            Component::Normal(part) => path.push(part),
            Component::ParentDir if path.parent().is_none() => return Err(OutsideRoot(name.display().to_string())),
            Component::ParentDir => _ = path.pop(),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(path)
}

fn is_whiteout(name: &OsStr) -> bool {
    name.as_bytes().starts_with(WHITEOUT_PREFIX)
}

#[derive(Debug, PartialEq)]
struct Whiteout<'a> {
    folder: &'a Path,
    /// `None` hides all that the folder holds.
    hidden: Option<&'a OsStr>,
}

impl<'a> Whiteout<'a> {
    fn at(path: &'a Path) -> Result<Option<Self>, PullError> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        let hidden = match name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            None => return Ok(None),
            Some(b"" | b"." | b"..") => return Err(Damaged(format!("the whiteout {path:?} names no file"))),
            Some(_) if name.as_bytes() == OPAQUE_WHITEOUT => None,
            Some(hidden) => Some(OsStr::from_bytes(hidden)),
        };
        Ok(Some(Self { folder, hidden }))
    }

    fn apply(&self) -> io::Result<()> {
        // If a link stands where this layer has a folder, what it points to is not meant.
        if !self.folder.canonicalize().is_ok_and(|real| real == self.folder && real.is_dir()) {
            return Ok(());
        }
        match self.hidden {
            Some(name) => remove(&self.folder.join(name)),
            None => fs::read_dir(self.folder)?.try_for_each(|entry| remove(&entry?.path())),
        }
    }
}

fn extract(entry: &mut Entry<impl Read>, path: &Path) -> Result<(), PullError> {
    let failed = |error| PullError::cannot(format!("unpack {path:?}"))(error);
    let target = entry.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
    let kind = entry.header().entry_type();

    let is_merged = kind.is_dir() && fs::symlink_metadata(path).is_ok_and(|lower| lower.is_dir());
    if !is_merged {
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| remove(path)).map_err(failed)?;
    }
    match kind {
        EntryType::Directory if is_merged => Ok(()),
        EntryType::Directory => fs::create_dir(path),
        EntryType::Symlink => symlink(target, path),
        EntryType::Fifo => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0).map_err(Into::into),
        // It shares its owner, mode and time with its target.
        EntryType::Link => return fs::hard_link(rooted(&target)?, path).map_err(failed),
        // The runtime gives a container its devices.
        EntryType::Char | EntryType::Block => return Ok(()),
        _ => write_file(entry, path),
    }
    .map_err(failed)?;
    set_attributes(entry, path).map_err(failed)
}

fn write_file(entry: &mut Entry<impl Read>, path: &Path) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path)?);
    if io::copy(entry, &mut file)? < entry.size() {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "its layer ends before the file does"));
    }
    file.flush()
}

/// The owner goes first, since a change of owner clears the set-user-id bit and the capabilities.
fn set_attributes(entry: &mut Entry<impl Read>, path: &Path) -> io::Result<()> {
    let header = entry.header();
    // Some builders leave these fields blank for root.
    set_owner(path, header.uid().unwrap_or(0), header.gid().unwrap_or(0))?;
    if !header.entry_type().is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(header.mode()?))?;
    }
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if extension.key().is_ok_and(|key| key.strip_prefix("SCHILY.xattr.") == Some(CAPABILITY)) {
            match rustix::fs::lsetxattr(path, CAPABILITY, extension.value_bytes(), XattrFlags::empty()) {
                // Most programs of an image run without, so a file system that lacks them is no reason to refuse it.
                Err(rustix::io::Errno::NOTSUP) => {}
                other => other?,
            }
        }
    }
    set_time(path, modified(entry))
}

fn set_owner(path: &Path, uid: u64, gid: u64) -> io::Result<()> {
    let unmapped = || {
        io::Error::other(format!(
            "its owner {uid}:{gid} is beyond the daemon's ids. \
             Give the file another owner, or the daemon's user a larger range in /etc/subuid and /etc/subgid"
        ))
    };
    let (Ok(uid), Ok(gid)) = (uid.try_into(), gid.try_into()) else { return Err(unmapped()) };
    lchown(path, Some(uid), Some(gid))
        .map_err(|error| if error.kind() == ErrorKind::InvalidInput { unmapped() } else { error })
}

fn modified(entry: &Entry<impl Read>) -> Timespec {
    let seconds = entry.header().mtime().ok().and_then(|seconds| seconds.try_into().ok());
    Timespec { tv_sec: seconds.unwrap_or(0), tv_nsec: 0 }
}

fn set_time(path: &Path, time: Timespec) -> io::Result<()> {
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn remove(path: &Path) -> io::Result<()> {
    match absent_is_none(fs::symlink_metadata(path))? {
        Some(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}

fn damaged(error: io::Error) -> PullError {
    Damaged(format!("a layer is not a valid tar file: {error}"))
}

/// Reads a layer from its start, and minds the disk on the way.
struct LayerReader<'a> {
    layer: &'a File,
    consume: bool,
    position: u64,
    /// The position at the last look at the disk.
    settled: u64,
}

impl Read for LayerReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position - self.settled >= STEP_BYTES {
            self.settled = self.position;
            if self.consume {
                // Where the file system cannot do this, the room comes back at the layer's end.
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                _ = rustix::fs::fallocate(self.layer, punch, 0, self.position);
            }
            if Room::at(Path::new("/")) == Room::Exhausted {
                return Err(io::Error::new(ErrorKind::StorageFull, DiskFull));
            }
        }
        let count = self.layer.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_starts_from_the_root_and_may_not_leave_it() {
        for (name, path) in [("./", "/"), ("/etc//passwd", "/etc/passwd"), ("a/../b/./c/", "/b/c")] {
            assert_eq!(rooted(Path::new(name)).unwrap(), Path::new(path));
        }
        for name in ["..", "../a", "/../a", "a/../../b"] {
            assert!(matches!(rooted(Path::new(name)), Err(OutsideRoot(_))), "{name}");
        }
    }

    #[test]
    fn a_whiteout_hides_only_what_its_folder_holds() {
        let at = |path| Whiteout::at(Path::new(path));
        let folder = Path::new("/a");
        assert_eq!(at("/a/b.wh.c").unwrap(), None);
        assert_eq!(at("/a/.wh.b").unwrap(), Some(Whiteout { folder, hidden: Some("b".as_ref()) }));
        assert_eq!(at("/a/.wh..wh..opq").unwrap(), Some(Whiteout { folder, hidden: None }));
        for path in ["/a/.wh.", "/a/.wh..", "/a/.wh..."] {
            assert!(at(path).is_err(), "{path}");
        }
    }
}
