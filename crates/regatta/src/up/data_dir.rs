//! The folder that holds all of an installation's state.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use regatta_apiserver::Storage;

const NODE: &str = "node";

pub(super) struct DataDir {
    path: PathBuf,
    /// The kernel releases it however this process ends.
    _lock: File,
}

impl DataDir {
    pub(super) fn open(path: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = locate(path)?;
        let unusable = || format!("cannot use {} as the data folder", path.display());
        let path = create_private_dir(&path).with_context(unusable)?;

        let lock_path = path.join("lock");
        let mut lock = private_file().create(true).open(&lock_path).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "another `regatta up` (process {}) is already using {}; stop it, or pass another --data-dir",
                fs::read_to_string(lock_path).unwrap_or_default().trim(),
                path.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        // The number only serves that message, so a full disk may go without.
        _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        Ok(Self { path, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn storage(&self) -> Storage {
        storage_in(&self.path)
    }

    /// How many Pods of an earlier `regatta up` still run.
    pub(super) async fn running_pods(&self) -> anyhow::Result<usize> {
        let folder = self.path.join(NODE);
        regatta_node::running_pods(&folder).await.with_context(|| format!("cannot read {}", folder.display()))
    }

    pub(super) fn node_dir(&self) -> anyhow::Result<PathBuf> {
        self.part(NODE)
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.path.join("kubeconfig")
    }

    pub(super) fn write_kubeconfig(&self, content: &str) -> anyhow::Result<()> {
        write_private(&self.kubeconfig(), content.as_bytes())
    }

    /// A private folder within this one.
    pub(super) fn part(&self, name: &str) -> anyhow::Result<PathBuf> {
        let path = self.path.join(name);
        create_private_dir(&path).with_context(|| format!("cannot create {}", path.display()))
    }
}

/// The folder that was asked for, or else the default one.
pub(super) fn locate(path: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    path.or_else(regatta_ctl::default_data_dir).context("there is no home folder to keep data in; pass --data-dir")
}

pub(super) fn storage_in(folder: &Path) -> Storage {
    // Outside `api`, which an operator may well delete or put back as a whole.
    Storage::new(folder.join("api")).witness(folder.join("witness"))
}

/// Always a new file, so that it is private whatever was there, and is never seen half written.
pub(super) fn write_private(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let draft = path.with_added_extension("draft");
    _ = fs::remove_file(&draft);
    let file = private_file().create_new(true).open(&draft);
    let written = file.and_then(|mut file| file.write_all(content).and_then(|()| file.sync_all()));
    written.and_then(|()| fs::rename(draft, path)).with_context(|| format!("cannot write {}", path.display()))
}

fn create_private_dir(path: &Path) -> io::Result<PathBuf> {
    if path.is_file() {
        return Err(io::Error::other("it is a file"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.canonicalize()
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}
