//! Gives a game the kept files of its build, in place of those that have come since.
//!
//! A game runs at its original paths where it can, so that all that it writes lands in the user's folders. With a mount
//! namespace, the copies are mounted over the originals. Without one, the originals serve while they are unchanged.
//! Otherwise the game is *moved*: it runs at the paths of the copies, among links to the live files.
//!
//! A linker removes its output before it writes, and Linux then detaches the mount on that file. A process that was
//! started from that mount would find only `/` in `/proc/self/exe`, so executables get special care.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::symlink,
    },
    path::{Path, PathBuf},
};

use regatta_program::{Contents, Item, Reach};
use rustix::{
    fs::CWD,
    mount::{MoveMountFlags, OpenTreeFlags, mount_bind, move_mount, open_tree},
};

use crate::{kept::Kept, step::Step};

pub(super) struct Placement<'a> {
    kept: &'a Kept,
    contents: Contents,
    /// The executable that the command starts, if it starts a kept one itself.
    program: Option<PathBuf>,
    is_moved: bool,
}

pub(super) struct OpenProgram {
    pub(super) path: PathBuf,
    _root: OwnedFd,
}

impl<'a> Placement<'a> {
    /// It may write to the kept folder, so it comes before the confinement.
    pub(super) fn prepare(kept: &'a Kept, command: &[String], can_mount: bool) -> io::Result<Self> {
        let contents = kept.contents().step("read the list of its kept files")?;
        let is_in_place = match can_mount {
            // A mount point that is missing is not made, since the folder is the user's.
            true => contents.layout.parts().all(|(path, item)| item.has_counterpart(path)),
            false => contents.is_unchanged(),
        };
        let program = command.first().and_then(|word| contents.layout.named.get(word));
        let program = program.filter(|program| contents.layout.executables.contains(*program)).cloned();
        let placement = Self { kept, contents, program, is_moved: !is_in_place };
        if placement.is_moved {
            if placement.contents.layout.reach == Reach::Absolute && !can_mount {
                return Err(io::Error::other(
                    "its files have changed, and it cannot use the kept ones, since it names them by absolute paths \
                     and this user may make no namespaces",
                ));
            }
            placement.link_live_files().step("link its kept files to the live ones")?;
        }
        Ok(placement)
    }

    fn link_live_files(&self) -> io::Result<()> {
        let around_parts = self.contents.layout.parts().flat_map(|(path, _)| path.ancestors());
        let folders = BTreeSet::from_iter(around_parts.chain(self.contents.layout.working_dir.ancestors()));
        for folder in folders.into_iter().filter(|folder| !self.contents.layout.items.contains_key(*folder)) {
            // A folder that is gone has nothing live in it.
            for live in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                if self.hides_kept_module(&live) {
                    continue;
                }
                match symlink(&live, self.kept.copy_of(&live)) {
                    // It is kept, or another server has linked it.
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    linked => linked?,
                }
            }
        }
        Ok(())
    }

    /// Python prefers a package to a file of the same name, and a later build may have turned the file into one.
    fn hides_kept_module(&self, live: &Path) -> bool {
        self.contents.layout.items.contains_key(&live.with_added_extension("py")) && live.join("__init__.py").exists()
    }

    /// The kept folder must be read-only by now, so that these mounts are too.
    pub(super) fn mount(&self) -> io::Result<()> {
        let layout = &self.contents.layout;
        for (path, item) in layout.parts() {
            if let Item::Link { .. } = item {
                self.cover_changed_link(path, item).step(format_args!("mount the kept target of {path:?}"))?;
                continue;
            }
            let is_started_by_script = layout.executables.contains(path) && self.program.as_ref() != Some(path);
            if item.has_counterpart(path) && !(is_started_by_script && self.contents.is_unchanged_at(path)) {
                mount_bind(self.kept.copy_of(path), path).step(format_args!("mount the kept copy of {path:?}"))?;
            }
        }
        Ok(())
    }

    /// A program may have the absolute path of a library's link built in, and a later build points that elsewhere.
    fn cover_changed_link(&self, path: &Path, link: &Item) -> io::Result<()> {
        let copy = self.kept.copy_of(path);
        if link.has_counterpart(path) || !path.is_symlink() || !copy.is_file() {
            return Ok(());
        }
        let target = open_tree(CWD, copy, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
        // Unlike `mount`, this call covers the link itself.
        Ok(move_mount(target, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }

    /// The command's executable, within a mount of the kept folder that is attached nowhere. The kernel names it by its
    /// path in that mount, which is its original one.
    pub(super) fn open_program(&self) -> io::Result<Option<OpenProgram>> {
        let Some(program) = self.program.as_ref().filter(|_| !self.is_moved) else { return Ok(None) };
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let root = open_tree(CWD, self.kept.root(), flags).step("open its kept files")?;
        let path = format!("/proc/self/fd/{}{}", root.as_raw_fd(), program.display()).into();
        Ok(Some(OpenProgram { path, _root: root }))
    }

    pub(super) fn working_dir(&self, original: PathBuf) -> PathBuf {
        let must_move = self.is_moved && (self.contents.layout.reach >= Reach::WorkingDir || !original.exists());
        if must_move && original == self.contents.layout.working_dir { self.kept.copy_of(&original) } else { original }
    }

    /// `LD_LIBRARY_PATH` for a moved game, which may have the absolute path of its libraries built in.
    pub(super) fn library_path(&self, own: Option<OsString>) -> io::Result<Option<OsString>> {
        let changed = if self.is_moved { self.contents.folders_of_changed_libraries() } else { BTreeSet::new() };
        if changed.is_empty() {
            return Ok(None);
        }
        let copies = changed.into_iter().map(|folder| self.kept.copy_of(folder));
        let own = own.iter().filter(|own| !own.is_empty()).flat_map(env::split_paths);
        env::join_paths(copies.chain(own)).map(Some).map_err(io::Error::other).step("name its kept libraries")
    }

    /// What to write for a word of the command.
    pub(super) fn word(&self, word: &str) -> PathBuf {
        let leads_to =
            |real: &Path| self.contents.layout.working_dir.join(word).canonicalize().is_ok_and(|path| path == real);
        match self.contents.layout.named.get(word) {
            Some(real) if self.is_moved => self.kept.copy_of(real),
            // A link on the way, such as `current`, now leads to another build.
            Some(real) if !leads_to(real) => real.clone(),
            _ => word.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use regatta_program::{Program, Selection};
    use tempfile::TempDir;

    use super::*;
    use crate::kept::Store;

    #[test]
    fn a_moved_game_does_not_get_the_package_that_replaced_its_module() {
        let [source, data] = [(); 2].map(|()| TempDir::new().unwrap());
        let folder = source.path().canonicalize().unwrap();
        fs::write(folder.join("game.py"), "import rules").unwrap();
        fs::write(folder.join("rules.py"), "").unwrap();
        let command = vec!["python3".to_owned(), "game.py".to_owned()];
        let program = Program { command, working_dir: folder.clone(), ..Program::default() };
        let contents = Selection::of(&program).unwrap().read().unwrap();
        let kept = Store::at(data.path().into()).insert(&contents).unwrap();
        fs::create_dir(folder.join("rules")).unwrap();
        fs::rename(folder.join("rules.py"), folder.join("rules/__init__.py")).unwrap();
        fs::write(folder.join("scores"), "").unwrap();

        Placement::prepare(&kept, &program.command, true).unwrap();

        let seen = ["rules.py", "rules", "scores"].map(|name| kept.copy_of(&folder.join(name)).exists());
        assert_eq!(seen, [true, false, true]);
    }
}
