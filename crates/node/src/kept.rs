//! The copies of the programs that `regatta run` has run.
//!
//! | Path | Holds |
//! |---|---|
//! | `builds/ID/root` | A build's files, each beneath its original path. The folder arrives and leaves by a rename |
//! | `builds/ID/contents.json` | Its [`Contents`] |
//! | `files/SHA256` | One more hard link to each file, through which builds share it |
//! | `tmp` | A copy or a removal that is under way |

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use regatta_program::{Contents, Digest, Item};
use serde::{Deserialize, Serialize};
use tracing::info;

use crate::{
    images::Room,
    step::{Step, absent_is_none},
};

/// A build is kept before its Fleet is stored, and a template may pass from one object to another.
const KEEP_UNNAMED: Duration = Duration::from_secs(5);
/// Files are shared by content, so all have one mode. Unreal's launcher relies on making its binary executable.
const MODE: u32 = 0o555;

const BUILDS: &str = "builds";
const FILES: &str = "files";
const SCRATCH: &str = "tmp";

/// The folder of one build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kept(PathBuf);

impl Kept {
    pub(crate) fn root(&self) -> PathBuf {
        self.0.join("root")
    }

    /// Where the copy of an absolute path is.
    pub(crate) fn copy_of(&self, original: &Path) -> PathBuf {
        self.root().join(original.strip_prefix("/").unwrap_or(original))
    }

    pub(crate) fn contents(&self) -> io::Result<Contents> {
        Ok(serde_json::from_slice(&fs::read(self.contents_file())?)?)
    }

    fn contents_file(&self) -> PathBuf {
        self.0.join("contents.json")
    }

    /// Someone may have removed files to make room, or restored only some.
    fn is_whole(&self) -> bool {
        let is_there = |(path, item): (&PathBuf, &Item)| match (item, fs::symlink_metadata(self.copy_of(path))) {
            (Item::File { bytes }, Ok(copy)) => copy.len() == *bytes,
            (_, copy) => copy.is_ok(),
        };
        self.contents().is_ok_and(|contents| contents.layout.items.iter().all(is_there))
    }
}

/// Its methods block.
pub(crate) struct Store {
    dir: PathBuf,
    /// When each build was last named or asked for.
    wanted_at: Mutex<HashMap<String, Instant>>,
    /// Held by whoever adds or removes files.
    writer: Mutex<()>,
}

impl Store {
    /// It writes nothing, so a machine that keeps no program never gets the folder.
    pub(crate) fn at(dir: PathBuf) -> Self {
        Self { dir, wanted_at: Mutex::default(), writer: Mutex::default() }
    }

    /// If the build is here, it stays long enough for an object to name it.
    pub(crate) fn find(&self, id: &str) -> Option<Kept> {
        self.wanted_at.lock().insert(id.into(), Instant::now());
        Some(self.build(id)).filter(Kept::is_whole)
    }

    /// Afterwards the store has all of the build, or nothing of it.
    pub(crate) fn insert(&self, contents: &Contents) -> io::Result<Kept> {
        let _writer = self.writer.lock();
        // Another copy may have just ended, and games may run from it already.
        if let Some(kept) = self.find(&contents.id) {
            return Ok(kept);
        }
        let build = self.build(&contents.id);
        // What is there is damaged, and a power cut may have left files that are not whole.
        self.discard(&build)?;
        self.remove_leftovers()?;

        let draft = Kept(self.dir.join(SCRATCH).join(&contents.id));
        let written = self.write(contents, &draft).and_then(|()| fs::rename(&draft.0, &build.0));
        self.wanted_at.lock().insert(contents.id.clone(), Instant::now());
        written.and(self.remove_leftovers()).map(|()| build)
    }

    fn write(&self, contents: &Contents, draft: &Kept) -> io::Result<()> {
        let layout = &contents.layout;
        for folder in [self.dir.join(BUILDS), self.dir.join(FILES), draft.copy_of(&layout.working_dir)] {
            fs::create_dir_all(folder)?;
        }
        for (path, item) in &layout.items {
            let copy = draft.copy_of(path);
            copy.parent().map_or(Ok(()), fs::create_dir_all)?;
            match item {
                Item::Folder => fs::create_dir_all(copy)?,
                // One in a kept folder is also seen at the folder's original path.
                Item::Link { target } if path.parent().is_some_and(|folder| layout.items.contains_key(folder)) => {
                    symlink(target, copy)?;
                }
                Item::Link { target } => symlink(relative(path, target), copy)?,
                Item::File { bytes } => {
                    self.copy(path, *bytes, &contents.digests[path], &copy).step(format_args!("copy {path:?}"))?;
                }
            }
        }
        fs::write(draft.contents_file(), serde_json::to_vec(contents)?)?;
        // The originals are about to be overwritten, so the copies must outlast a power cut.
        Ok(rustix::fs::syncfs(File::open(&draft.0)?)?)
    }

    fn copy(&self, original: &Path, bytes: u64, digest: &Digest, copy: &Path) -> io::Result<()> {
        let shared = self.dir.join(FILES).join(&digest.sha256);
        // This fails for a new file, and for one that has all the links that it can have.
        if fs::metadata(&shared).is_ok_and(|file| file.len() == bytes) && fs::hard_link(&shared, copy).is_ok() {
            return Ok(());
        }
        if Room::after_writing(&self.dir, bytes) == Room::Exhausted {
            return Err(io::Error::other("the data folder's disk is too full"));
        }
        // Never a hard link, since compilers write in place. A file system that can share the blocks does so.
        fs::copy(original, copy)?;
        if Digest::of(copy)?.sha256 != digest.sha256 {
            return Err(io::Error::other("it changed meanwhile"));
        }
        // Python tells by this time whether its cached code is that of the file.
        File::open(copy)?.set_modified(fs::metadata(original)?.modified()?)?;
        fs::set_permissions(copy, Permissions::from_mode(MODE))?;
        absent_is_none(fs::remove_file(&shared))?;
        fs::hard_link(copy, shared)
    }

    pub(crate) fn exists(&self) -> bool {
        self.dir.exists()
    }

    /// Removes the builds that nothing has named for a while.
    pub(crate) fn sweep(&self, named: &HashSet<String>, now: Instant) -> io::Result<()> {
        let mut wanted_at = self.wanted_at.lock();
        wanted_at.extend(named.iter().map(|id| (id.clone(), now)));
        // A copy can take minutes, and the next sweep is soon enough.
        let Some(_writer) = self.writer.try_lock() else { return Ok(()) };
        for entry in absent_is_none(fs::read_dir(self.dir.join(BUILDS)))?.into_iter().flatten() {
            let id = entry?.file_name().to_string_lossy().into_owned();
            if now >= *wanted_at.entry(id.clone()).or_insert(now) + KEEP_UNNAMED {
                info!("Removing the unused program {id}");
                self.discard(&self.build(&id))?;
            }
        }
        wanted_at.retain(|_, time| now < *time + KEEP_UNNAMED);
        drop(wanted_at);
        if self.dir.join(SCRATCH).exists() { self.remove_leftovers() } else { Ok(()) }
    }

    fn discard(&self, build: &Kept) -> io::Result<()> {
        let scratch = self.dir.join(SCRATCH);
        fs::create_dir_all(&scratch)?;
        absent_is_none(fs::rename(&build.0, scratch.join(format!("{:016x}", fastrand::u64(..))))).map(drop)
    }

    /// Removes the scratch folder, and then the files that no build shares.
    fn remove_leftovers(&self) -> io::Result<()> {
        absent_is_none(fs::remove_dir_all(self.dir.join(SCRATCH)))?;
        for entry in absent_is_none(fs::read_dir(self.dir.join(FILES)))?.into_iter().flatten() {
            let entry = entry?;
            if entry.metadata()?.nlink() == 1 {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn build(&self, id: &str) -> Kept {
        Kept(self.dir.join(BUILDS).join(id))
    }
}

/// The target of a link, in a form that stays within a build's root.
fn relative(link: &Path, target: &Path) -> PathBuf {
    let Ok(from_root) = target.strip_prefix("/") else { return target.into() };
    link.ancestors().skip(2).map(|_| Component::ParentDir).chain(from_root.components()).collect()
}

#[cfg(test)]
mod tests {
    use regatta_program::{Overrides, Program, Selection};
    use tempfile::TempDir;

    use super::*;

    /// A build of two files, of which only one is its own.
    fn build(folder: &Path, text: &str) -> Contents {
        fs::write(folder.join("own"), text).unwrap();
        fs::write(folder.join("common"), "common").unwrap();
        let overrides = Overrides { keep: vec![folder.display().to_string()], live: Vec::new() };
        Selection::of(&Program { working_dir: "/".into(), overrides, ..Program::default() }).unwrap().read().unwrap()
    }

    fn shared_files(store: &Store) -> usize {
        fs::read_dir(store.dir.join(FILES)).unwrap().count()
    }

    #[test]
    fn builds_share_files_and_go_once_nothing_has_named_them_for_a_while() {
        let [source, data] = [(); 2].map(|()| TempDir::new().unwrap());
        let store = Store::at(data.path().into());
        let [old, new] = ["old", "new"].map(|text| {
            let contents = build(source.path(), text);
            store.insert(&contents).unwrap();
            contents.id
        });
        let copy = store.find(&old).unwrap().copy_of(&source.path().canonicalize().unwrap().join("own"));
        let named = HashSet::from([new.clone()]);

        store.sweep(&named, Instant::now()).unwrap();
        assert_eq!((fs::read_to_string(copy).unwrap().as_str(), shared_files(&store)), ("old", 3));

        store.sweep(&named, Instant::now() + KEEP_UNNAMED).unwrap();
        assert_eq!((store.find(&old).is_some(), store.find(&new).is_some(), shared_files(&store)), (false, true, 2));
    }

    #[test]
    fn a_file_that_changes_during_the_copy_leaves_nothing() {
        let [source, data] = [(); 2].map(|()| TempDir::new().unwrap());
        let (store, contents) = (Store::at(data.path().into()), build(source.path(), "old"));
        fs::write(source.path().join("own"), "new").unwrap();

        assert!(store.insert(&contents).unwrap_err().to_string().contains("changed meanwhile"));
        assert_eq!((store.find(&contents.id).is_some(), shared_files(&store)), (false, 0));
    }

    #[test]
    fn a_build_that_has_lost_a_file_is_absent_until_it_is_kept_again() {
        let [source, data] = [(); 2].map(|()| TempDir::new().unwrap());
        let (store, contents) = (Store::at(data.path().into()), build(source.path(), "old"));
        let kept = store.insert(&contents).unwrap();
        fs::remove_file(kept.copy_of(contents.digests.keys().next().unwrap())).unwrap();

        assert!(store.find(&contents.id).is_none());
        store.insert(&contents).unwrap();
        assert!(store.find(&contents.id).is_some());
    }

    #[test]
    fn keeping_a_build_again_leaves_the_folders_that_games_have_open() {
        let [source, data] = [(); 2].map(|()| TempDir::new().unwrap());
        let (store, contents) = (Store::at(data.path().into()), build(source.path(), "old"));
        let open = fs::File::open(store.insert(&contents).unwrap().0).unwrap();

        store.insert(&contents).unwrap();

        assert_ne!(std::os::unix::fs::MetadataExt::nlink(&open.metadata().unwrap()), 0);
    }

    #[test]
    fn an_absolute_link_leads_to_the_copy_of_its_target() {
        assert_eq!(relative(Path::new("/a/b/link"), Path::new("/c/game")), Path::new("../../c/game"));
    }
}
