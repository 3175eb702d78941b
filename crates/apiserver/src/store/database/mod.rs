//! The SQLite file. It is read once, at start-up, and is not opened for writing until it has passed its checks.

mod error;
mod file;
mod format;
mod head_file;
mod health;
mod storage;

use std::{fs::File, io, sync::Arc};

use rusqlite::{Connection, OpenFlags};

use self::{
    file::{FileKind, explain, may_have_landed},
    format::{Head, LATEST_FORMAT, Snapshot, VERSION_BLOCK},
    head_file::HeadFile,
};
use super::{Change, Object};
use crate::{
    StartError,
    data_dir::{DataDir, file_error, is_disk_full},
    resource_ids::EVENTS,
    status_error::{self, ApiResult, StatusError},
};

pub use self::{health::StorageHealth, storage::Storage};

/// SQLite folds its log into the database at 1,000 pages. A log that a large commit or a slow reader has
/// stretched shrinks back to this.
const MAX_WAL_BYTES: i64 = 4 << 20;

#[derive(Default)]
pub(crate) struct Contents {
    pub(super) objects: Vec<Object>,
    /// No version above this has ever been shown.
    pub(super) version: u64,
}

pub(crate) struct Database {
    pub(super) storage: Storage,
    head: Head,
    /// The result of a migration, until it has been stored. That happens before any commit.
    migrated: Option<Snapshot>,
    /// Opening needs disk space, so after a start on a full disk this is `None` until a commit succeeds.
    open: Option<(Connection, HeadFile)>,
    pub(crate) health: StorageHealth,
    /// Declared last, so that the folder is released after the connection has closed.
    pub(crate) folder: DataDir,
}

impl Database {
    pub(crate) fn open(storage: Storage) -> Result<(Self, Contents), StartError> {
        let folder = DataDir::claim(storage.folder.clone())?;
        let path = storage.database();
        if storage.is_unused()? {
            file::write(&path, FileKind::Database, &Snapshot::empty())?;
        }
        let mut snapshot = storage.read(file::read_idle)?;
        let mut migrated = None;
        if let Some(migration) = storage.migration.filter(|_| snapshot.format < LATEST_FORMAT) {
            snapshot.migrate(migration).map_err(|why| why.into_start_error(&path))?;
            migrated = Some(snapshot.clone());
        }
        let Snapshot { head, objects, .. } = snapshot;
        let mut database = Self { storage, head, migrated, open: None, health: StorageHealth::default(), folder };
        match database.connect() {
            Ok(open) => database.open = Some(open),
            Err(error) if is_disk_full(&error) => {}
            Err(error) => return Err(file_error(&path)(error)),
        }
        Ok((database, Contents { objects, version: head.version + VERSION_BLOCK }))
    }

    /// Stores all of the changes or none. A batch of Events alone rarely touches the disk.
    pub(super) fn commit(&mut self, changes: &[Arc<Change>], version: u64) -> ApiResult<()> {
        let stored: Vec<_> = changes.iter().filter(|c| &*c.object.key.resource != EVENTS).map(Arc::as_ref).collect();
        if stored.is_empty() && version <= self.head.version + VERSION_BLOCK {
            return Ok(());
        }
        self.health.begin_commit();
        let outcome = self.write(&stored, version).map_err(|error| self.write_error(&error));
        match (&outcome, self.health.end_commit(outcome.is_err())) {
            (Err(error), false) => tracing::error!("{}", error.message),
            (Ok(()), true) => tracing::info!("the database takes writes again"),
            _ => {}
        }
        outcome
    }

    fn write(&mut self, changes: &[&Change], version: u64) -> io::Result<()> {
        let open = match self.open.take() {
            Some(open) => open,
            None => self.connect()?,
        };
        let (connection, head_file) = self.open.insert(open);
        match format::commit(connection, self.head, changes, version) {
            Ok(head) => {
                self.head = head;
                // The commit stands either way. A head file that lags only detects less.
                _ = head_file.record(head);
                Ok(())
            }
            Err(error) => {
                if may_have_landed(&error) {
                    // After a crash, SQLite would replay the failed commit from the WAL. This empty commit
                    // overwrites it there, and if that fails too, the next one does.
                    _ = format::commit(connection, self.head, &[], version);
                }
                Err(explain(error, &self.storage.database()))
            }
        }
    }

    fn connect(&mut self) -> io::Result<(Connection, HeadFile)> {
        let path = self.storage.database();
        // A process that was killed may have left its last commit unsynced, and the head file must not outlast that.
        match File::open(file::wal_path(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            log => log?.sync_all()?,
        }
        let connect = || {
            let mut connection = file::connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, "")?;
            connection.pragma_update(None, "journal_mode", "WAL")?;
            connection.pragma_update(None, "journal_size_limit", MAX_WAL_BYTES)?;
            connection.pragma_update(None, "synchronous", "FULL")?;
            if let Some(migrated) = &self.migrated {
                format::store(&mut connection, migrated)?;
            }
            Ok(connection)
        };
        let connection = connect().map_err(|error| explain(error, &path))?;
        self.migrated = None;
        Ok((connection, HeadFile::open(&self.storage.head_file, self.head)?))
    }

    fn write_error(&self, error: &io::Error) -> StatusError {
        let database = self.storage.database();
        let path = database.display();
        if is_disk_full(error) {
            status_error::insufficient_storage(format!("the disk is full, so nothing was written to {path}: {error}"))
        } else {
            status_error::internal(format!("cannot write to the database {path}: {error}"))
        }
    }
}
