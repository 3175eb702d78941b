//! Finds the files that make up a game's program, and tells one build of them from another.
//!
//! `regatta run` and the node agent both read a [`Program`] from the disk. The command puts the resulting id in the
//! Fleet's template, as a [`Reference`]. The agent keeps a copy of the files if it arrives at the same id. So the
//! command needs no access to the data folder, and a copy that was lost can be made again from unchanged files.
//!
//! A game cannot write to what is kept. So a file is kept only for a positive reason, and all others stay *live*.

mod contents;
mod error;
mod select;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::{
    contents::{Contents, Digest, Item, Layout, Reach},
    error::Error,
    select::Selection,
};

/// A command, and what its user says of its files. All paths but the command's own words are absolute.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub command: Vec<String>,
    pub working_dir: PathBuf,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    /// Files and folders that are part of the program too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<String>,
    /// Those that are not, whatever else says so. They have no links in them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub live: Vec<String>,
}

/// How a Pod template names a kept program. The container has the rest of the [`Program`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub id: String,
    #[serde(flatten)]
    pub overrides: Overrides,
}

impl Reference {
    /// The id of the result is safe as a file's name.
    pub fn parse(annotation: &str) -> Option<Self> {
        serde_json::from_str(annotation).ok().filter(|reference: &Self| contents::is_id(&reference.id))
    }
}

#[cfg(test)]
mod tests;
