//! The folder that holds all of an installation's state.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use regatta_apiserver::Storage;
use regatta_ctl::{Remains, local};
use regatta_node::RunningPod;
use rustix::process::Pid;

use super::migration;

const NODE: &str = "node";
const STARTED_BY_RUN: &str = "started-by-run";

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

        let mut lock = private_file().create(true).open(path.join(local::LOCK)).with_context(unusable)?;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if local::is_locked(&path) => bail!(
                    "another `regatta up` (process {}) is already using {}; stop it, or pass another --data-dir",
                    lock_holder_pid(&path).map(|pid| pid.as_raw_pid().to_string()).unwrap_or_default(),
                    path.display()
                ),
                // A command was only looking whether a daemon runs.
                Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
            }
        }
        // The number only serves that message and `regatta down`, so a full disk may go without.
        _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        Ok(Self { path, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn storage(&self) -> Storage {
        storage_in(&self.path)
    }

    pub(super) async fn running_pods(&self) -> anyhow::Result<Vec<RunningPod>> {
        running_pods_in(&self.path).await
    }

    /// Whether the latest daemon was a `regatta run`, and so had the default flags.
    pub(super) fn was_started_by_run(&self) -> bool {
        self.path.join(STARTED_BY_RUN).exists()
    }

    pub(super) fn set_started_by_run(&self, is_run: bool) -> anyhow::Result<()> {
        let path = self.path.join(STARTED_BY_RUN);
        match (self.was_started_by_run(), is_run) {
            (false, true) => write_private(&path, b""),
            (true, false) => fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display())),
            _ => Ok(()),
        }
    }

    pub(super) fn node_dir(&self) -> anyhow::Result<PathBuf> {
        self.part(NODE)
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.path.join(local::KUBECONFIG)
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
    path.or_else(local::default_data_dir).context("there is no home folder to keep data in; pass --data-dir")
}

/// For a command that was given no folder, and finds nothing running in the default one. It must not guess.
pub(super) fn ensure_none_elsewhere(default: &Path, in_use: impl IntoIterator<Item = PathBuf>) -> anyhow::Result<()> {
    let in_use: Vec<_> = in_use.into_iter().map(|folder| folder.display().to_string()).collect();
    ensure!(
        in_use.is_empty(),
        "Regatta runs in {}, and not in the default folder {}; say which you mean with --data-dir",
        in_use.join(" and in "),
        default.display()
    );
    Ok(())
}

pub(super) async fn running_pods_in(folder: &Path) -> anyhow::Result<Vec<RunningPod>> {
    let folder = folder.join(NODE);
    regatta_node::running_pods(&folder).await.with_context(|| format!("cannot read {}", folder.display()))
}

/// The process that last took the folder's lock.
pub(super) fn lock_holder_pid(folder: &Path) -> Option<Pid> {
    Pid::from_raw(local::lock_holder(folder)?)
}

/// What a folder holds that no daemon uses.
pub(crate) async fn remains(folder: &Path) -> anyhow::Result<Remains> {
    let storage = storage_in(folder);
    Ok(Remains {
        games: running_pods_in(folder).await?.len(),
        objects: storage.objects().map_err(Into::into),
        bytes: storage.bytes(),
        database: storage.database(),
    })
}

pub(super) fn storage_in(folder: &Path) -> Storage {
    // Outside `api`, which an operator may well delete or put back as a whole.
    Storage::new(folder.join("api")).head_file(folder.join("witness")).migration(migration::to_format_2)
}

/// Always a new file, so that it is private whatever was there, and is never seen half written.
pub(super) fn write_private(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let draft = path.with_added_extension("draft");
    // Usually there is none. If one cannot be removed, the next line fails.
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
