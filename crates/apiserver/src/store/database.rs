//! The SQLite file. It is read once, at start-up.

use std::{path::Path, sync::Arc};

use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig, params};

use super::{Change, Key, Object};
use crate::{StartError, data_dir::DataDir, kinds::EVENTS};

const FORMAT: i64 = 1;

/// Events take versions but stay off disk, so versions are reserved ahead in blocks of this size.
const VERSION_BLOCK: u64 = 10_000;

const CREATE: &str = "
    BEGIN;
    CREATE TABLE objects (
        resource  TEXT NOT NULL,
        namespace TEXT NOT NULL,
        name      TEXT NOT NULL,
        version   INTEGER NOT NULL,
        json      BLOB NOT NULL,
        PRIMARY KEY (resource, namespace, name)
    ) STRICT;
    CREATE TABLE versions (reserved INTEGER NOT NULL) STRICT;
    INSERT INTO versions VALUES (0);
    PRAGMA user_version = 1;
    COMMIT;";
const PUT: &str = "
    INSERT INTO objects VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT DO UPDATE SET version = ?4, json = ?5";
const REMOVE: &str = "DELETE FROM objects WHERE resource = ?1 AND namespace = ?2 AND name = ?3";

#[derive(Default)]
pub(crate) struct Contents {
    pub(super) objects: Vec<Object>,
    /// No version above this has ever been shown.
    pub(super) version: u64,
}

pub(crate) struct Database {
    connection: Connection,
    reserved: u64,
    /// Declared last, so that the folder is released after the connection has closed.
    _folder: DataDir,
}

enum OpenError {
    Newer(i64),
    Damaged(String),
    Unavailable(rusqlite::Error),
}

impl Database {
    pub(crate) fn open(folder: DataDir) -> Result<(Self, Contents), StartError> {
        // SQLite gives its other files the mode of this one.
        let path = folder.touch("state.db")?;
        match connect(&path) {
            Ok((connection, contents)) => {
                Ok((Self { connection, reserved: contents.version, _folder: folder }, contents))
            }
            Err(OpenError::Newer(found)) => Err(StartError::NewerDatabase { path, found, supported: FORMAT }),
            Err(OpenError::Damaged(cause)) => Err(StartError::DamagedDatabase { path, cause }),
            Err(OpenError::Unavailable(error)) => Err(StartError::File { path, cause: std::io::Error::other(error) }),
        }
    }

    /// Stores all of the changes or none. A batch of Events alone rarely touches the disk.
    pub(super) fn commit(&mut self, changes: &[Arc<Change>], version: u64) -> rusqlite::Result<()> {
        let transaction = self.connection.transaction()?;
        for change in changes.iter().filter(|change| &*change.object.key.resource != EVENTS) {
            let Object { key: Key { resource, namespace, name }, version, json, .. } = &*change.object;
            if change.removed {
                transaction.prepare_cached(REMOVE)?.execute(params![resource, namespace, name])?;
            } else {
                let row = params![resource, namespace, name, version.cast_signed(), &json[..]];
                transaction.prepare_cached(PUT)?.execute(row)?;
            }
        }
        let mut reserved = self.reserved;
        if version > reserved {
            reserved = version + VERSION_BLOCK;
            transaction.execute("UPDATE versions SET reserved = ?1", [reserved.cast_signed()])?;
        }
        transaction.commit()?;
        self.reserved = reserved;
        Ok(())
    }
}

fn connect(path: &Path) -> Result<(Connection, Contents), OpenError> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Until the file is known to be sound, closing must not fold the log into it.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0));
    let stored = match number("PRAGMA user_version")? {
        FORMAT => Some(load(&connection)?),
        0 if number("SELECT count(*) FROM sqlite_schema")? == 0 => None,
        newer if newer > FORMAT => return Err(OpenError::Newer(newer)),
        _ => return Err(OpenError::Damaged("it has no format version".into())),
    };
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    if stored.is_none() {
        connection.execute_batch(CREATE)?;
    }
    Ok((connection, stored.unwrap_or_default()))
}

fn load(connection: &Connection) -> Result<Contents, OpenError> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(OpenError::Damaged(verdict));
    }
    let reserved: i64 = connection.query_row("SELECT reserved FROM versions", [], |r| r.get(0))?;
    let mut select = connection.prepare("SELECT resource, namespace, name, version, json FROM objects")?;
    let mut rows = select.query([])?;
    let mut objects = Vec::new();
    while let Some(row) = rows.next()? {
        let key = Key { resource: row.get(0)?, namespace: row.get(1)?, name: row.get(2)? };
        let place = format!("{} {}/{}", key.resource, key.namespace, key.name);
        let version: i64 = row.get(3)?;
        if !(1..=reserved).contains(&version) {
            return Err(OpenError::Damaged(format!("{place} has an impossible version")));
        }
        let object = Object::decode(key, row.get(4)?, version.cast_unsigned());
        objects.push(object.map_err(|error| OpenError::Damaged(format!("{place}: {error}")))?);
    }
    Ok(Contents { objects, version: reserved.cast_unsigned() })
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(
                ErrorCode::CannotOpen
                | ErrorCode::DatabaseBusy
                | ErrorCode::DiskFull
                | ErrorCode::PermissionDenied
                | ErrorCode::ReadOnly
                | ErrorCode::SystemIoFailure,
            ) => Self::Unavailable(error),
            _ => Self::Damaged(error.to_string()),
        }
    }
}
