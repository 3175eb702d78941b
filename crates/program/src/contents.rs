//! One build of a program: its files, by their content.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::error::{Error, unreadable};

const ID_LENGTH: usize = 16;

/// It is stored beside the kept files, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub id: String,
    pub layout: Layout,
    /// Of each [`Item::File`].
    pub digests: BTreeMap<PathBuf, Digest>,
}

/// Where a program's files are. No path leads through a link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    pub items: BTreeMap<PathBuf, Item>,
    /// The item that a word of the command, or a path of `keep`, stands for.
    pub named: BTreeMap<String, PathBuf>,
    /// The items that are machine code, and no libraries.
    pub executables: BTreeSet<PathBuf>,
    pub working_dir: PathBuf,
    pub reach: Reach,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Item {
    File {
        bytes: u64,
    },
    Link {
        target: PathBuf,
    },
    /// All that it holds is kept. A folder with anything live in it is no item.
    Folder,
}

/// The least movable way in which a program finds any of its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    /// From the files that the command names.
    #[default]
    Command,
    WorkingDir,
    Absolute,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digest {
    pub sha256: String,
    /// The file had that content for as long as it has this stamp.
    stamp: Stamp,
}

/// The inode and the time of its last change, which no program can set back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Stamp(u64, i64, i64);

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self(file.ino(), file.ctime(), file.ctime_nsec())
    }
}

impl Layout {
    /// The items that lie in no other.
    pub fn parts(&self) -> impl Iterator<Item = (&PathBuf, &Item)> {
        self.items.iter().filter(|(path, _)| path.parent().is_none_or(|parent| !self.items.contains_key(parent)))
    }

    pub fn bytes(&self) -> u64 {
        self.items.values().map(|item| if let Item::File { bytes } = item { *bytes } else { 0 }).sum()
    }
}

impl Item {
    /// Whether the same kind of thing is at `path` now, whatever it holds.
    pub fn has_counterpart(&self, path: &Path) -> bool {
        match self {
            Self::File { .. } => fs::symlink_metadata(path).is_ok_and(|found| found.is_file()),
            Self::Folder => fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()),
            Self::Link { target } => fs::read_link(path).is_ok_and(|found| found == *target),
        }
    }
}

impl Contents {
    /// `settings` is whatever else decided the layout.
    pub(crate) fn read(layout: Layout, settings: &str) -> Result<Self, Error> {
        let mut digests = BTreeMap::new();
        let mut id = Context::new(&SHA256);
        let mut add = |fields: [&[u8]; 2]| fields.iter().for_each(|field| id.update(&[field, &b"\0"[..]].concat()));
        add([settings.as_bytes(), bytes_of(&layout.working_dir)]);
        for (word, path) in &layout.named {
            add([word.as_bytes(), bytes_of(path)]);
        }
        for (path, item) in &layout.items {
            match item {
                Item::File { .. } => {
                    let digest = Digest::of(path).map_err(unreadable(path))?;
                    add([bytes_of(path), digest.sha256.as_bytes()]);
                    digests.insert(path.clone(), digest);
                }
                Item::Link { target } => add([bytes_of(path), bytes_of(target)]),
                // A folder stops being an item when a log appears in it, and that is no new build.
                Item::Folder => {}
            }
        }
        Ok(Self { id: hex(&id.finish().as_ref()[..ID_LENGTH / 2]), layout, digests })
    }

    /// Whether the original files are still those of this build.
    pub fn is_unchanged(&self) -> bool {
        self.layout.items.keys().all(|path| self.is_unchanged_at(path))
    }

    /// The same for one item, apart from what a folder holds.
    pub fn is_unchanged_at(&self, path: &Path) -> bool {
        match (self.layout.items.get(path), self.digests.get(path)) {
            (Some(Item::File { bytes }), Some(digest)) => digest.describes(path, *bytes).unwrap_or(false),
            (item, _) => item.is_some_and(|item| item.has_counterpart(path)),
        }
    }

    /// The folders in which a shared library is no longer this build's.
    pub fn folders_of_changed_libraries(&self) -> BTreeSet<&Path> {
        let libraries = self.layout.items.keys().filter(|path| is_named_as_library(path));
        libraries.filter(|path| !self.is_unchanged_at(path)).filter_map(|path| path.parent()).collect()
    }
}

pub(crate) fn is_named_as_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".so") || name.contains(".so.")
}

impl Digest {
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let stamp = Stamp::of(&file.metadata()?);
        let mut reader = BufReader::with_capacity(1 << 16, file);
        let mut content = Context::new(&SHA256);
        while let chunk @ [_, ..] = reader.fill_buf()? {
            content.update(chunk);
            let length = chunk.len();
            reader.consume(length);
        }
        Ok(Self { sha256: hex(content.finish().as_ref()), stamp })
    }

    fn describes(&self, path: &Path, bytes: u64) -> io::Result<bool> {
        let found = fs::symlink_metadata(path)?;
        let is_alike = found.is_file() && found.len() == bytes;
        Ok(is_alike && (Stamp::of(&found) == self.stamp || Self::of(path)?.sha256 == self.sha256))
    }
}

pub(crate) fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
