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
    format::{self, MIGRATIONS, Migration, Snapshot},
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
    read(connection, kind, MIGRATIONS)
}

/// Reads the latest commit of a file that a server may be writing to.
pub(super) fn read_shared(path: &Path, kind: FileKind) -> Result<Snapshot, StorageError> {
    read(open_to_read(path, "")?, kind, MIGRATIONS)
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

fn read(mut connection: Connection, kind: FileKind, migrations: &[Migration]) -> Result<Snapshot, StorageError> {
    match connection.pragma_query_value(None, "application_id", |row| row.get::<_, i32>(0))? {
        id if id == kind as i32 => {}
        id if id == FileKind::Backup as i32 => return Err(StorageError::Foreign("a backup, which has to be restored")),
        id if id == FileKind::Database as i32 => {
            return Err(StorageError::Foreign("a server's own database, not a backup"));
        }
        _ => return Err(StorageError::Foreign("another program's database")),
    }
    let (found, supported) = (format::number(&connection)?, migrations.len() as i64);
    if found > supported {
        return Err(StorageError::Newer { found, supported });
    }
    let integrity: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if integrity != "ok" {
        return Err(StorageError::damaged(integrity));
    }
    if found < supported {
        // The migrations are tried on a copy, so the file is migrated only once the result has passed its checks.
        let name = format!("file:/{}?vfs=memdb", uuid::Uuid::new_v4());
        let copy = Connection::open(&name)?;
        connection.execute("VACUUM INTO ?1", [name])?;
        connection = copy;
        format::migrate(&mut connection, migrations)?;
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
    format::migrate(&mut connection, MIGRATIONS)?;
    format::fill(&mut connection, snapshot)?;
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

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tempfile::{TempDir, tempdir};

    use super::*;
    use crate::store::{Key, Object, database::format::Head};

    const ADD_NOTES: Migration = |connection| connection.execute_batch("CREATE TABLE notes (text TEXT)");
    const WRITE_NOTE: Migration = |connection| connection.execute_batch("INSERT INTO notes VALUES ('once')");
    const FAIL: Migration = |connection| connection.execute_batch("DROP TABLE absent");
    const SPOIL: Migration = |connection| connection.execute_batch("DELETE FROM objects");

    fn of_todays_format() -> (TempDir, PathBuf) {
        let folder = tempdir().unwrap();
        let path = folder.path().join("a name? 100% #odd.db");
        let object = Object::encode(Key::new("things", "", "a"), json!({}), 7).unwrap();
        write(&path, FileKind::Database, &Snapshot { head: Head::new(9), objects: vec![object] }).unwrap();
        (folder, path)
    }

    fn then(later: &[Migration]) -> Vec<Migration> {
        [MIGRATIONS, later].concat()
    }

    #[test]
    fn the_missing_steps_are_taken_in_order_and_once() {
        let (_folder, path) = of_todays_format();
        let mut connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, "").unwrap();
        let migrations = then(&[ADD_NOTES, WRITE_NOTE]);

        format::migrate(&mut connection, &migrations).unwrap();
        format::migrate(&mut connection, &migrations).unwrap();

        assert_eq!(format::number(&connection), Ok(migrations.len() as i64));
        assert_eq!(connection.query_row("SELECT count(*) FROM notes", [], |row| row.get(0)), Ok(1));
        assert_eq!(read(connection, FileKind::Database, &migrations).unwrap().objects.len(), 1);
    }

    #[test]
    fn a_step_that_fails_undoes_those_before_it() {
        let (_folder, path) = of_todays_format();
        let mut connection = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, "").unwrap();

        format::migrate(&mut connection, &then(&[ADD_NOTES, FAIL])).unwrap_err();

        assert_eq!(format::number(&connection), Ok(MIGRATIONS.len() as i64));
        assert_eq!(connection.table_exists(None, "notes"), Ok(false));
    }

    #[test]
    fn an_older_format_is_read_through_the_steps_and_stays_as_it_is() {
        let (_folder, path) = of_todays_format();
        let before = fs::read(&path).unwrap();
        let read_after = |later| read(open_to_read(&path, "immutable=1").unwrap(), FileKind::Database, &then(later));

        let snapshot = read_after(&[ADD_NOTES, WRITE_NOTE]).unwrap();

        assert_eq!((snapshot.head.version, snapshot.objects[0].version), (9, 7));
        assert!(matches!(read_after(&[SPOIL]), Err(StorageError::Damaged(_))));
        assert!(fs::read(&path).unwrap() == before);
    }
}
