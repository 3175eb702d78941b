//! The folder that holds the database and the keys.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::StartError;

/// A data folder that this server alone uses, until the value is dropped.
pub(crate) struct DataDir {
    path: PathBuf,
    lock: File,
}

impl DataDir {
    pub(crate) fn claim(path: PathBuf) -> Result<Self, StartError> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(file_error(&path))?;
        let lock_path = path.join("api.lock");
        let lock = private().open(&lock_path).map_err(file_error(&lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::WouldBlock) => Err(StartError::DataDirInUse { path }),
            Err(TryLockError::Error(cause)) => Err(file_error(&lock_path)(cause)),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The text of a file, which `make` supplies the first time. With no folder, it does so every time.
    pub(crate) fn read_or_create(
        folder: Option<&Self>,
        name: &str,
        make: impl FnOnce() -> Result<String, StartError>,
    ) -> Result<String, StartError> {
        let Some(folder) = folder else { return make() };
        let path = folder.path.join(name);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let text = make()?;
                write_atomically(&path, &text).map_err(file_error(&path))?;
                Ok(text)
            }
            read => read.map_err(file_error(&path)),
        }
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        // Closing alone would leave the lock with any child process that is between fork and exec.
        let _ = self.lock.unlock();
    }
}

pub(crate) fn write_atomically(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = private().truncate(true).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(path.with_file_name("."))?.sync_all()
}

pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

pub(crate) fn file_error(path: &Path) -> impl FnOnce(io::Error) -> StartError {
    move |cause| match is_disk_full(&cause) {
        true => {
            StartError::NoRoom { cause: format!("the disk is full, so {} was not written: {cause}", path.display()) }
        }
        false => StartError::File { path: path.to_owned(), cause },
    }
}

pub(crate) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}
