//! A server's files as a whole: where they are, and backups of them.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    error::StorageError,
    file::{self, FileKind},
    format::{Head, Migration, Snapshot, VERSION_BLOCK},
    head_file::{self, HeadFile},
};
use crate::{
    StartError,
    data_dir::{DataDir, file_error},
};

const PROBE_FILE: &str = "probe";
/// More than an allocation's commit takes.
const PROBE_BYTES: usize = 256 << 10;

/// Where a server keeps its database and its keys.
#[derive(Clone, Debug)]
pub struct Storage {
    pub(super) folder: PathBuf,
    pub(super) head_file: PathBuf,
    pub(super) migration: Option<Migration>,
}

impl Storage {
    /// The files in this folder, which is created when it is first needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self { head_file: folder.join("witness"), folder, migration: None }
    }

    /// Moves the small file that records the latest commit, so that a database which has lost commits is
    /// refused. Outside the folder, it also notices when the whole folder is lost or set back.
    #[must_use]
    pub fn head_file(self, file: impl Into<PathBuf>) -> Self {
        Self { head_file: file.into(), ..self }
    }

    /// Has a server that opens a database of format 1 pass every object through `migration`, and store the
    /// results as format 2, in one transaction. Without this, a database keeps its format.
    #[must_use]
    pub fn migration(self, migration: Migration) -> Self {
        Self { migration: Some(migration), ..self }
    }

    /// The path of the database.
    pub fn database(&self) -> PathBuf {
        self.folder.join("state.db")
    }

    /// Checks the objects as of one commit, copies them to a new private file, and counts them. A server may
    /// be running meanwhile. The keys are not copied. The backup has the database's format, so the release that
    /// wrote the one can restore the other.
    pub fn back_up(&self, to: &Path) -> Result<usize, StartError> {
        let snapshot = self.read(|path, kind| match file::read_shared(path, kind) {
            // A shared read needs a `-shm` file, which cannot be made on a full disk.
            Err(StorageError::Unavailable(_)) => file::read_idle(path, kind),
            read => read,
        })?;
        file::write(to, FileKind::Backup, &snapshot)?;
        Ok(snapshot.objects.len())
    }

    /// The objects of a database that no server has open. It changes no file.
    #[doc(hidden)]
    pub fn objects(&self) -> Result<Vec<serde_json::Value>, StartError> {
        Ok(self.read(file::read_idle)?.objects.iter().map(|object| object.value()).collect())
    }

    /// The size of the database with its log.
    #[doc(hidden)]
    pub fn bytes(&self) -> u64 {
        let files = [self.database(), file::wal_path(&self.database())];
        files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    }

    /// Tries whether the folder has room for a commit. The last commit cannot tell, since room comes and goes.
    pub(crate) fn probe(&self) -> io::Result<()> {
        let path = self.folder.join(PROBE_FILE);
        let mut file = File::create(&path)?;
        // Its room is given back when it is closed. A probe beside this one may have removed the name already.
        _ = fs::remove_file(&path);
        file.write_all(&vec![0; PROBE_BYTES])
    }

    /// Makes the database from a backup, with the objects that `keep` accepts. There must be none yet.
    ///
    /// `keep` gets each object as JSON. Versions continue above all that were used after the backup.
    pub fn restore(&self, from: &Path, mut keep: impl FnMut(&serde_json::Value) -> bool) -> Result<(), StartError> {
        let Snapshot { format, head, mut objects } =
            file::read_idle(from, FileKind::Backup).map_err(|why| why.into_start_error(from))?;
        objects.retain(|object| keep(&object.value()));

        let _claim = DataDir::claim(self.folder.clone())?;
        if let Some(existing) = self.existing_file()? {
            let cause = "it already exists, and a restore replaces nothing; move it away first";
            return Err(file_error(&existing)(io::Error::new(io::ErrorKind::AlreadyExists, cause)));
        }
        let head = successor(head, self.recorded()?, SystemTime::now());
        file::write(&self.database(), FileKind::Database, &Snapshot { format, head, objects })
    }

    /// Whether nothing suggests that there has ever been a database here.
    pub(super) fn is_unused(&self) -> Result<bool, StartError> {
        Ok(self.existing_file()?.is_none() && self.recorded()?.is_none())
    }

    /// The database, provided that it is sound and has every commit that the head file recorded.
    pub(super) fn read(
        &self,
        read: fn(&Path, FileKind) -> Result<Snapshot, StorageError>,
    ) -> Result<Snapshot, StartError> {
        // The head file is read first, since a running server advances both it and the database.
        let recorded = self.recorded()?;
        let path = self.database();
        let stale = |cause| StartError::StaleDatabase { path: path.clone(), cause, witness: self.head_file.clone() };
        match self.existing_file()? {
            Some(log) if log != path => {
                return Err(StorageError::damaged("only its `-wal` file is left").into_start_error(&path));
            }
            None if recorded.is_some() => return Err(stale("is missing".into())),
            _ => {}
        }
        let snapshot = read(&path, FileKind::Database).map_err(|why| why.into_start_error(&path))?;
        match recorded.and_then(|recorded| head_file::staleness(recorded, snapshot.head)) {
            Some(staleness) => Err(stale(staleness)),
            None => Ok(snapshot),
        }
    }

    /// The database, or else its log, if that exists.
    fn existing_file(&self) -> Result<Option<PathBuf>, StartError> {
        for path in [self.database(), file::wal_path(&self.database())] {
            if path.try_exists().map_err(file_error(&path))? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn recorded(&self) -> Result<Option<Head>, StartError> {
        HeadFile::read(&self.head_file).map_err(file_error(&self.head_file))
    }
}

/// The head of a restored database, which the head file accepts.
///
/// With no head file, only the clock can bound the versions that were used since the backup: no server takes
/// more than one a microsecond.
fn successor(backup: Head, recorded: Option<Head>, now: SystemTime) -> Head {
    let microseconds = now.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64);
    let known = recorded.map_or(0, |head| head.version).max(backup.version);
    let fresh = Head::new(microseconds.max(known + VERSION_BLOCK));
    Head { id: recorded.unwrap_or(fresh).id, ..fresh }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_restore_continues_above_the_backup_the_head_file_and_the_clock() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let (backup, recorded) = (Head::new(500), Head::new(70_000));

        assert_eq!(successor(backup, None, at(0)).version, 10_500);
        assert_eq!(successor(backup, None, at(3)).version, 3_000_000);
        let in_place = successor(backup, Some(recorded), at(0));
        assert_eq!((in_place.version, head_file::staleness(recorded, in_place)), (80_000, None));
    }
}
