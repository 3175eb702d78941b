//! Collects a program's files, within the limits.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use super::kind::{JAVASCRIPT, Kind, extension, name};
use crate::{
    Error, Item, Layout, Program, Reach,
    error::{MAX_FILES, MAX_GIGABYTES, unreadable},
};

/// What a game writes, even among its own files. They are compared in lower case.
const STATE_FOLDERS: [&str; 7] = ["save", "saves", "saved", "log", "logs", "__pycache__", ".git"];
const STATE_EXTENSIONS: [&str; 7] = ["log", "sav", "save", "pid", "db", "sqlite", "sqlite3"];
/// What SQLite appends to a database's name for the files beside it.
const SQLITE_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];
/// Of a virtual environment, a cache, and Regatta's data folder, which holds copies of the game's own code.
const FOREIGN_MARKERS: [&str; 3] = ["pyvenv.cfg", "CACHEDIR.TAG", "node/programs/builds"];
const PACKAGE_MARKERS: [&str; 3] = ["__init__.py", "index.js", "index.ts"];
/// How much of a script is searched for the names of other files.
const MAX_TEXT_BYTES: u64 = 16 << 20;

pub(super) struct Search {
    pub(super) layout: Layout,
    /// The JSON files that modules name.
    pub(super) named_json: Vec<PathBuf>,
    /// The names of those that a module may write to.
    pub(super) opened_json: HashSet<String>,
    live: Vec<PathBuf>,
    bytes: u64,
    /// The entries of the folders that were searched for code, which may hold none.
    searched: usize,
    visited: HashSet<PathBuf>,
    to_follow: Vec<(PathBuf, Kind)>,
}

impl Search {
    pub(super) fn new(program: &Program) -> Self {
        Self {
            layout: Layout { working_dir: program.working_dir.clone(), ..Layout::default() },
            named_json: Vec::new(),
            opened_json: HashSet::new(),
            live: program.overrides.live.iter().map(PathBuf::from).collect(),
            bytes: 0,
            searched: 0,
            visited: HashSet::new(),
            to_follow: Vec::new(),
        }
    }

    /// Keeps what a word of the command stands for.
    pub(super) fn name(&mut self, word: &str, kind: Option<Kind>) -> Result<(), Error> {
        let path = self.layout.working_dir.join(word);
        let real = path.canonicalize().map_err(unreadable(&path))?;
        if self.add(&real)? {
            self.layout.named.insert(word.into(), real.clone());
            self.follow_later(real, kind);
        }
        Ok(())
    }

    /// Keeps a file of code, and in time all that it loads. It is false for anything else.
    pub(super) fn follow(&mut self, path: &Path) -> Result<bool, Error> {
        let Some(kind) = Kind::of(path) else { return Ok(false) };
        let Some(real) = self.keep(path)? else { return Ok(false) };
        self.follow_later(real, Some(kind));
        Ok(true)
    }

    fn follow_later(&mut self, real: PathBuf, kind: Option<Kind>) {
        if let Some(kind) = kind.filter(|_| self.is_first_visit(&real)) {
            self.to_follow.push((real, kind));
        }
    }

    pub(super) fn next_to_follow(&mut self) -> Option<(PathBuf, Kind)> {
        self.to_follow.pop()
    }

    pub(super) fn is_first_visit(&mut self, real: &Path) -> bool {
        self.visited.insert(real.into())
    }

    pub(super) fn needs(&mut self, reach: Reach) {
        self.layout.reach = self.layout.reach.max(reach);
    }

    /// Keeps a file or a folder, with the links that lead to it. Gives its real path, unless it is absent or live.
    pub(super) fn keep(&mut self, path: &Path) -> Result<Option<PathBuf>, Error> {
        let Some(real) = self.resolve(path)? else { return Ok(None) };
        self.add(&real)?;
        Ok(Some(real))
    }

    /// Keeps those of a folder's entries that pass `is_wanted`. The folder itself still takes new files.
    pub(super) fn keep_in(&mut self, folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let wanted = entries(folder).into_iter().filter(|entry| is_wanted(entry) && !is_state(entry));
        wanted.into_iter().try_for_each(|entry| self.keep(&entry).map(drop))
    }

    /// Follows the files with these extensions, at any depth.
    pub(super) fn follow_beneath(&mut self, folder: &Path, extensions: &[&str]) -> Result<(), Error> {
        let is_foreign = name(folder).starts_with('.')
            || name(folder) == "node_modules"
            || FOREIGN_MARKERS.iter().any(|marker| folder.join(marker).exists());
        let Ok(real) = folder.canonicalize() else { return Ok(()) };
        let holds_state = is_state(folder) && !is_package(folder);
        if is_foreign || holds_state || self.is_live(&real) || !self.is_first_visit(&real) {
            return Ok(());
        }
        for entry in entries(folder) {
            self.searched += 1;
            if self.searched > MAX_FILES {
                return Err(Error::TooManyFiles(folder.into()));
            } else if entry.is_dir() && !entry.is_symlink() {
                self.follow_beneath(&entry, extensions)?;
            } else if extensions.contains(&extension(&entry)) {
                self.follow(&entry)?;
            }
        }
        Ok(())
    }

    fn resolve(&mut self, path: &Path) -> Result<Option<PathBuf>, Error> {
        let Some(real) = path.canonicalize().ok().filter(|real| !self.is_live(real)) else { return Ok(None) };
        for link in path.ancestors().filter(|step| real != path && step.is_symlink()) {
            let Some((folder, name)) = link.parent().zip(link.file_name()) else { continue };
            let link = folder.canonicalize().map_err(unreadable(folder))?.join(name);
            let target = fs::read_link(&link).map_err(unreadable(&link))?;
            // It may lead to another link, as a library's names do.
            if !self.layout.items.contains_key(&link) && self.add(&link)? {
                self.resolve(&link.with_file_name(target))?;
            }
        }
        Ok(Some(real))
    }

    /// Adds what is at `real`, and follows no link. Gives whether all of it is kept.
    fn add(&mut self, real: &Path) -> Result<bool, Error> {
        if self.layout.items.contains_key(real) {
            return Ok(true);
        } else if self.is_live(real) {
            return Ok(false);
        }
        let found = fs::symlink_metadata(real).map_err(unreadable(real))?;
        let item = if found.is_dir() {
            let mut is_whole = !self.live.iter().any(|live| live.starts_with(real));
            for entry in fs::read_dir(real).map_err(unreadable(real))? {
                let entry = entry.map_err(unreadable(real))?.path();
                is_whole &= (!is_state(&entry) || is_code_of_dependency(&entry)) && self.add(&entry)?;
            }
            is_whole.then_some(Item::Folder)
        } else if found.is_symlink() {
            let target = fs::read_link(real).map_err(unreadable(real))?;
            target.to_str().is_some().then_some(Item::Link { target })
        } else {
            self.bytes += found.len();
            found.is_file().then_some(Item::File { bytes: found.len() })
        };
        if self.bytes > MAX_GIGABYTES * 1_000_000_000 {
            return Err(Error::TooLarge(real.into()));
        } else if self.layout.items.len() >= MAX_FILES {
            return Err(Error::TooManyFiles(real.into()));
        }
        Ok(item.map(|item| self.layout.items.insert(real.into(), item)).is_some())
    }

    /// A path that is not text cannot be stored in the list of files.
    fn is_live(&self, real: &Path) -> bool {
        real.to_str().is_none() || self.live.iter().any(|live| real.starts_with(live))
    }
}

fn is_state(path: &Path) -> bool {
    let is_among = |words: &[&str], word: &str| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    let ending = extension(path);
    let ending = SQLITE_SUFFIXES.iter().find_map(|suffix| ending.strip_suffix(suffix)).unwrap_or(ending);
    (is_among(&STATE_FOLDERS, name(path)) && path.is_dir()) || is_among(&STATE_EXTENSIONS, ending)
}

/// A dependency is kept whole, and may have its modules in a folder such as `lib/log`.
fn is_code_of_dependency(folder: &Path) -> bool {
    let is_module = |entry: &PathBuf| JAVASCRIPT.extensions.contains(&extension(entry));
    folder.iter().any(|part| part == "node_modules") && entries(folder).iter().any(is_module)
}

/// Whether a folder is one of code, whatever it is called.
fn is_package(folder: &Path) -> bool {
    entries(folder).iter().any(|entry| PACKAGE_MARKERS.contains(&name(entry)) || extension(entry) == "class")
}

/// Sorted. A folder that is absent or closed has none.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    entries.sort();
    entries
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

pub(super) fn read_text(file: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(file).and_then(|file| file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)).map_err(unreadable(file))?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
