//! Tells one build of a game's files from another, and says which of them the daemon is to keep.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, anyhow};
use regatta_program::{Layout, Program, Reference, Selection};

use super::program::utf8_path;

const MAX_LISTED_PARTS: usize = 4;

pub(super) struct Build {
    /// It changes with any kept file, and with any other that the command names.
    pub(super) checksum: String,
    /// `None` if all files are live.
    pub(super) kept: Option<Reference>,
    /// What is kept, as a sentence.
    pub(super) summary: String,
}

impl Build {
    /// Reads all of the program's files.
    pub(super) fn of(program: &Program) -> anyhow::Result<Self> {
        let contents = select(program)?.read().map_err(advise)?;
        let layout = &contents.layout;
        let live = program.command.iter().filter(|word| !layout.named.contains_key(*word));
        let live = Vec::from_iter(live.map(|word| program.working_dir.join(word)).filter(|path| path.is_file()));
        let checksum =
            if live.is_empty() { contents.id.clone() } else { format!("{}-{}", contents.id, checksum(&live)?) };
        let reference = Reference { id: contents.id.clone(), overrides: program.overrides.clone() };
        Ok(Self { checksum, kept: (!layout.items.is_empty()).then_some(reference), summary: summary(layout) })
    }
}

/// Reads only scripts, so it refuses a program that is too large at once.
pub(super) fn select(program: &Program) -> anyhow::Result<Selection> {
    Selection::of(program).map_err(advise)
}

fn advise(error: regatta_program::Error) -> anyhow::Error {
    anyhow!("{error}; `--live PATH` leaves a file or a folder out of what is kept for an undo")
}

/// The value of `--keep`.
pub(super) fn kept_path(path: &Path) -> anyhow::Result<String> {
    anyhow::ensure!(path.exists(), "there is no file or folder {path:?} to keep");
    utf8_path(&path::absolute(path)?)
}

/// The value of `--live`, with no links in it. The game may have yet to make it.
pub(super) fn live_path(path: &Path) -> anyhow::Result<String> {
    let path = path::absolute(path)?;
    let real = |start: &Path| Some(start.canonicalize().ok()?.iter().chain(path.strip_prefix(start).ok()?).collect());
    let real: Option<PathBuf> = path.ancestors().find_map(real);
    utf8_path(&real.unwrap_or(path))
}

fn summary(layout: &Layout) -> String {
    let mut parts = Vec::from_iter(layout.parts().map(|(path, _)| path));
    if parts.is_empty() {
        return "No file is kept for an undo; --keep names some.".into();
    }
    parts.sort_by_key(|path| (!layout.named.values().any(|named| named == *path), path.components().count()));
    let short = |path: &&PathBuf| path.strip_prefix(&layout.working_dir).unwrap_or(path).display().to_string();
    let mut list = Vec::from_iter(parts.iter().take(MAX_LISTED_PARTS).map(short)).join(", ");
    if parts.len() > MAX_LISTED_PARTS {
        list += &format!(" and {} more", parts.len() - MAX_LISTED_PARTS);
    }
    let megabytes = layout.bytes().div_ceil(1_000_000);
    format!("Keeping {list} ({megabytes} MB) for an undo. Other files stay live, unless --keep names them.")
}

fn checksum(files: &[PathBuf]) -> anyhow::Result<String> {
    let mut checksum = crc32fast::Hasher::new();
    for file in files {
        digest(file, &mut checksum).with_context(|| format!("cannot read {}", file.display()))?;
    }
    Ok(format!("{:08x}", checksum.finalize()))
}

fn digest(file: &Path, checksum: &mut crc32fast::Hasher) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(file)?);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        checksum.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(())
}
