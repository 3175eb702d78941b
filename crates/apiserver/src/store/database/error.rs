//! Tells a bad file from a bad moment, and finds the causes that SQLite leaves out.

use std::{fs, io, os::unix::fs::FileExt, path::Path};

use rusqlite::{Error, ErrorCode, ffi};

use super::file::wal_path;
use crate::{StartError, data_dir::file_error};

/// Why a file cannot be read.
#[derive(Debug)]
pub(super) enum StorageError {
    Newer {
        found: i64,
        supported: i64,
    },
    Damaged(String),
    /// What the file is instead.
    Foreign(&'static str),
    Unavailable(io::Error),
}

impl StorageError {
    /// The cause may quote the damage, so it is made safe to print.
    pub(super) fn damaged(cause: impl AsRef<str>) -> Self {
        Self::Damaged(cause.as_ref().replace(char::is_control, " "))
    }

    pub(super) fn into_start_error(self, path: &Path) -> StartError {
        match self {
            Self::Newer { found, supported } => StartError::NewerDatabase { path: path.into(), found, supported },
            Self::Damaged(cause) => StartError::DamagedDatabase { path: path.into(), cause },
            Self::Foreign(what) => file_error(path)(io::Error::other(format!("it is {what}; it was left untouched"))),
            Self::Unavailable(cause) => file_error(path)(cause),
        }
    }
}

impl From<io::Error> for StorageError {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error)
    }
}

impl From<Error> for StorageError {
    fn from(error: Error) -> Self {
        match error.sqlite_error_code() {
            Some(
                ErrorCode::CannotOpen
                | ErrorCode::DatabaseBusy
                | ErrorCode::DiskFull
                | ErrorCode::PermissionDenied
                | ErrorCode::ReadOnly
                | ErrorCode::SystemIoFailure,
            ) => Self::Unavailable(io::Error::other(error.to_string())),
            _ => Self::damaged(error.to_string()),
        }
    }
}

/// Whether a commit failed only after the whole of it had been written to the log.
pub(super) fn may_have_landed(error: &Error) -> bool {
    let late = [ffi::SQLITE_IOERR_FSYNC, ffi::SQLITE_IOERR_SHMSIZE, ffi::SQLITE_IOERR_SHMMAP];
    error.sqlite_error().is_some_and(|error| late.contains(&error.extended_code.get()))
}

/// The system's own error behind a failed write to this database.
pub(super) fn explain(error: Error, database: &Path) -> io::Error {
    let cause = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Some(io::ErrorKind::StorageFull.into()),
        // A quota, a limit on file size, or no room for a new file or for the log's index.
        Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => try_to_grow(database).err(),
        _ => None,
    };
    cause.unwrap_or_else(|| io::Error::other(error.to_string()))
}

fn try_to_grow(database: &Path) -> io::Result<()> {
    let size = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
    let probe = tempfile::tempfile_in(database.parent().unwrap_or(database))?;
    probe.write_all_at(&vec![1; 64 << 10], size(database).max(size(&wal_path(database))))
}
