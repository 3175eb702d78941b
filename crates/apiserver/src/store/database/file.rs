//! Reading and writing a whole database file.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig, ffi};

use super::{
    error::StorageError,
    format::{self, CREATE_TABLES, LATEST_FORMAT, Snapshot},
};
use crate::{StartError, data_dir::file_error};

const MIN_PAGE_BYTES: u64 = 512;

/// A file's `application_id`. A backup is told apart, so that it cannot take a database's place unnoticed.
#[derive(Clone, Copy, PartialEq)]
#[repr(i32)]
pub(super) enum FileKind {
    Database = i32::from_be_bytes(*b"RgtD"),
    Backup = i32::from_be_bytes(*b"RgtB"),
}

/// Where SQLite keeps the commits that it has yet to fold into the file.
pub(super) fn wal_path(database: &Path) -> PathBuf {
    let mut path = OsString::from(database.canonicalize().unwrap_or_else(|_| database.into()));
    path.push("-wal");
    path.into()
}

pub(super) fn connect(path: &Path, flags: OpenFlags, options: &str) -> rusqlite::Result<Connection> {
    let path = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    Connection::open_with_flags(format!("file:{path}?{options}"), flags | OpenFlags::SQLITE_OPEN_URI)
}

/// Reads a file that nobody writes to. It needs no disk space, and changes no byte of the file or beside it.
pub(super) fn read_idle(path: &Path, kind: FileKind) -> Result<Snapshot, StorageError> {
    // An ordinary reader would create the WAL, and rebuild its index in the `-shm` file. A reader with an exclusive
    // lock keeps that index in memory.
    let connection = open_to_read(path, if wal_path(path).exists() { "vfs=unix-none" } else { "immutable=1" })?;
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    read(connection, kind)
}

/// Reads the latest commit of a file that a server may be writing to.
pub(super) fn read_shared(path: &Path, kind: FileKind) -> Result<Snapshot, StorageError> {
    read(open_to_read(path, "")?, kind)
}

fn open_to_read(path: &Path, options: &str) -> Result<Connection, StorageError> {
    // SQLite takes an empty file for a new database, and deletes the log beside it.
    match fs::metadata(path)?.len() {
        0 => return Err(StorageError::damaged("it is empty")),
        1..MIN_PAGE_BYTES => return Err(StorageError::damaged("it is too short to be a database")),
        _ => {}
    }
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY, options)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(connection)
}

fn read(mut connection: Connection, kind: FileKind) -> Result<Snapshot, StorageError> {
    match connection.pragma_query_value(None, "application_id", |row| row.get::<_, i32>(0))? {
        id if id == kind as i32 => {}
        id if id == FileKind::Backup as i32 => return Err(StorageError::Foreign("a backup, which has to be restored")),
        id if id == FileKind::Database as i32 => {
            return Err(StorageError::Foreign("a server's own database, not a backup"));
        }
        _ => return Err(StorageError::Foreign("another program's database")),
    }
    let found = format::number(&connection)?;
    if found > LATEST_FORMAT {
        return Err(StorageError::Newer { found, supported: LATEST_FORMAT });
    }
    let integrity: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if integrity != "ok" {
        return Err(StorageError::damaged(integrity));
    }
    format::load(&mut connection)
}

/// Makes a private file that appears whole or not at all, and replaces none.
pub(super) fn write(path: &Path, kind: FileKind, snapshot: &Snapshot) -> Result<(), StartError> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        folder.metadata()?;
        let draft = tempfile::Builder::new().prefix(".regatta-").suffix(".partial").tempfile_in(folder)?;
        fill(draft.path(), kind, snapshot).map_err(|error| explain(error, draft.path()))?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(file_error(path))
}

fn fill(draft: &Path, kind: FileKind, snapshot: &Snapshot) -> rusqlite::Result<()> {
    let mut connection = connect(draft, OpenFlags::SQLITE_OPEN_READ_WRITE, "")?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    connection.pragma_update(None, "application_id", kind as i32)?;
    connection.execute_batch(CREATE_TABLES)?;
    format::store(&mut connection, snapshot)?;
    if kind == FileKind::Database {
        // Later, the switch would go through a journal, which a crash could leave behind.
        connection.pragma_update(None, "journal_mode", "WAL")?;
    }
    connection.close().map_err(|(_, error)| error)
}

/// Whether a commit failed only after the whole of it had been written to the log.
pub(super) fn may_have_landed(error: &rusqlite::Error) -> bool {
    let late = [ffi::SQLITE_IOERR_FSYNC, ffi::SQLITE_IOERR_SHMSIZE, ffi::SQLITE_IOERR_SHMMAP];
    error.sqlite_error().is_some_and(|error| late.contains(&error.extended_code.get()))
}

/// The system's own error behind a failed write to this database.
pub(super) fn explain(error: rusqlite::Error, database: &Path) -> io::Error {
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
