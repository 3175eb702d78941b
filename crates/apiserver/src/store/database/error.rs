//! Why a database file cannot be read. A damaged file is told apart from one that is unavailable for now.

use std::{io, path::Path};

use rusqlite::{Error, ErrorCode};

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
