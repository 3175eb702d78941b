//! The programs that a shell script starts. It is not run, so any word that names a file of code counts.

use std::path::{Path, PathBuf};

use super::{
    kind::name,
    search::{Search, entries, folder_of, read_text},
};
use crate::{Error, Reach};

const SEPARATORS: &str = "\"'`;()=|&<>,:{}";

pub(super) fn script(search: &mut Search, file: &Path) -> Result<(), Error> {
    commands(search, &read_text(file)?, folder_of(file))
}

/// `folder` is where the script is.
pub(super) fn commands(search: &mut Search, text: &str, folder: &Path) -> Result<(), Error> {
    let finds_itself = ["$0", "${0", "BASH_SOURCE"].iter().any(|name| text.contains(name));
    let own_folders = [folder.to_owned(), search.layout.working_dir.clone()];
    // A script may enter any folder that it names.
    let mut folders = own_folders.to_vec();
    for word in words(text) {
        let is_own = own_folders.iter().any(|own| own.parent().is_some() && Path::new(word).starts_with(own));
        let (path, reach) = match word.split_once('/') {
            _ if is_own => (word, Reach::Absolute),
            // What comes before the slash is a variable, or the output of a command.
            Some((start, rest)) if start.is_empty() || start.starts_with('$') => {
                (rest, if finds_itself { Reach::Command } else { Reach::WorkingDir })
            }
            _ => (word, Reach::WorkingDir),
        };
        if path.is_empty() || (path.starts_with('/') && !is_own) {
            continue;
        }
        let matches = Vec::from_iter(folders.iter().flat_map(|folder| matches(folder, path)));
        for found in matches {
            if search.follow(&found)? {
                search.needs(reach);
            } else if let Ok(real) = found.canonicalize()
                && real.is_dir()
                && !folders.contains(&real)
                && !word.contains("..")
            {
                folders.push(real);
            }
        }
        // As in `cd "$(dirname "$0")/.."`.
        if path == ".." {
            folders.push(folder_of(folder).into());
        }
    }
    Ok(())
}

/// A name in quotes may have spaces, so it is a word both as a whole and in its pieces.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let phrases = lines.flat_map(|line| line.split(|c| SEPARATORS.contains(c)));
    phrases.flat_map(|phrase| phrase.contains(' ').then_some(phrase).into_iter().chain(phrase.split_whitespace()))
}

/// A name that goes on with a variable, as in `server.$ARCH`, may be any file that starts so.
fn matches(folder: &Path, path: &str) -> Vec<PathBuf> {
    let Some((start, _)) = path.split_once('$') else { return vec![folder.join(path)] };
    let (within, prefix) = start.rsplit_once('/').unwrap_or(("", start));
    let candidates = if prefix.is_empty() { Vec::new() } else { entries(&folder.join(within)) };
    candidates.into_iter().filter(|entry| name(entry).starts_with(prefix) && entry.is_file()).collect()
}
