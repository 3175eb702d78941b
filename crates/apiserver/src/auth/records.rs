//! What is kept of named tokens: one file for each, beside the database.
//!
//! A token is valid only while its file exists. So restoring a backup of the database revives none, a full disk does
//! not prevent a revocation, and a damaged file costs only its own token.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::data_dir::write_atomically;

const FOLDER: &str = "tokens";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    pub(crate) name: String,
    pub(crate) role: String,
    pub(crate) created: Timestamp,
    pub(crate) expires: Timestamp,
    /// The token's SHA-256, which tells it from an earlier one of the same name.
    pub(super) digest: String,
    /// The key that signed the token.
    pub(super) key_id: String,
}

pub(super) struct Records {
    data_dir: PathBuf,
}

impl Records {
    pub(super) fn new(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.into() }
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.data_dir.join(FOLDER)
    }

    pub(super) fn load(&self) -> io::Result<Vec<Record>> {
        let entries = match fs::read_dir(self.folder()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut records = Vec::new();
        for entry in entries {
            let path = entry?.path();
            match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice::<Record>(&bytes)?)) {
                Ok(record) if path == self.path(&record.name) => records.push(record),
                // A draft or an editor's copy must not outlive the revocation of its original.
                Ok(_) => {}
                Err(error) => warn!(%error, "cannot read {}, so its token is refused", path.display()),
            }
        }
        Ok(records)
    }

    pub(super) fn save(&self, record: &Record) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder())?;
        File::open(&self.data_dir)?.sync_all()?;
        write_atomically(&self.path(&record.name), &serde_json::to_string(record)?)
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| File::open(self.folder())?.sync_all()),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder().join(format!("{name}.json"))
    }
}
