//! A copy of the database's head, in a file of its own. On disk its name is `witness`.
//!
//! A database with a damaged or deleted WAL opens as a valid, earlier state, and so does an old copy. SQLite cannot
//! tell either from a crash. The head file is written after each commit is durable, so a database that is behind it
//! has lost something.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use super::format::Head;
use crate::data_dir::private;

pub(super) struct HeadFile(File);

impl HeadFile {
    pub(super) fn open(path: &Path, head: Head) -> io::Result<Self> {
        let head_file = Self(private().open(path)?);
        head_file.record(head)?;
        head_file.0.sync_all()?;
        Ok(head_file)
    }

    /// Overwrites in place, which works on a full disk. It does not sync, since only a power cut can make it lag.
    pub(super) fn record(&self, head: Head) -> io::Result<()> {
        self.0.write_all_at(format!("{}\n", head.to_line()).as_bytes(), 0)
    }

    /// `None` if the file is absent or garbled.
    pub(super) fn read(path: &Path) -> io::Result<Option<Head>> {
        match fs::read(path) {
            Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).lines().next().and_then(Head::parse)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Why the database that has `found` cannot be the one that committed `recorded`, if so.
pub(super) fn staleness(recorded: Head, found: Head) -> Option<String> {
    if found.id != recorded.id {
        Some("is not the one that was last used here".into())
    } else if found.version < recorded.version {
        Some(format!(
            "ends at version {}, but {} was committed: it is an old copy, or its `-wal` file is damaged or missing",
            found.version, recorded.version
        ))
    } else {
        None
    }
}
