//! The installations of this machine: where their data folders are, and whether a daemon runs in them.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::kubeconfig;

/// The file in a data folder that its daemon keeps locked.
pub const LOCK: &str = "lock";
pub const KUBECONFIG: &str = "kubeconfig";

/// Where `regatta up` keeps its state, unless it is told otherwise.
pub fn default_data_dir() -> Option<PathBuf> {
    base_dir("XDG_DATA_HOME", ".local/share")
}

/// Whether a daemon uses this data folder. Its port cannot tell, since another installation may have taken that.
pub fn is_locked(data_dir: &Path) -> bool {
    File::open(data_dir.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The process that last took the folder's lock.
pub fn lock_holder(data_dir: &Path) -> Option<i32> {
    fs::read_to_string(data_dir.join(LOCK)).ok()?.trim().parse().ok().filter(|number| *number > 0)
}

pub(crate) fn is_data_dir(folder: &Path) -> bool {
    folder.join(LOCK).is_file()
}

/// The default data folder, if a daemon uses it.
pub(crate) fn running_here() -> Option<PathBuf> {
    default_data_dir().filter(|folder| is_locked(folder))
}

/// The settings of a client for the daemon that uses this data folder.
pub fn config(data_dir: &Path) -> anyhow::Result<kube::Config> {
    let loaded =
        kubeconfig::load(Some(&data_dir.join(KUBECONFIG)), None).context("`regatta up` may still be starting")?;
    let (mut config, _) = loaded.context("`regatta up` has no kubeconfig")?;
    // It is on this machine, at whichever of its addresses.
    config.proxy_url = None;
    Ok(config)
}

/// Notes a data folder that is not the default one, so that a command which misses it can name it.
///
/// The path must be canonical.
pub fn register(data_dir: &Path) -> io::Result<()> {
    let Some(registry) = registry().filter(|_| !is_default(data_dir)) else { return Ok(()) };
    fs::create_dir_all(&registry)?;
    for entry in fs::read_dir(&registry)? {
        let link = entry?.path();
        if !link.exists() {
            fs::remove_file(link)?;
        }
    }
    let link = registry.join(format!("{:08x}", crc32fast::hash(data_dir.as_os_str().as_bytes())));
    if link.exists() { Ok(()) } else { symlink(data_dir, link) }
}

/// The data folders that this user has used besides the default one.
pub fn other_data_dirs() -> Vec<PathBuf> {
    let entries = registry().and_then(|registry| fs::read_dir(registry).ok()).into_iter().flatten().flatten();
    let mut folders: Vec<_> = entries.filter_map(|entry| entry.path().canonicalize().ok()).collect();
    folders.retain(|folder| !is_default(folder));
    folders.sort();
    folders
}

/// What to tell someone whose `regatta up` runs with another data folder, if one does.
pub(crate) fn running_elsewhere() -> Option<String> {
    let folder = other_data_dirs().into_iter().find(|folder| is_locked(folder))?;
    let advice = format!("to reach it, set KUBECONFIG={}", folder.join(KUBECONFIG).display());
    Some(format!("`regatta up` runs in {}, and not in the default data folder; {advice}", folder.display()))
}

pub(crate) fn is_default(data_dir: &Path) -> bool {
    default_data_dir().and_then(|default| default.canonicalize().ok()).is_some_and(|default| default == data_dir)
}

/// A folder of links.
fn registry() -> Option<PathBuf> {
    Some(base_dir("XDG_STATE_HOME", ".local/state")?.join("data-dirs"))
}

fn base_dir(variable: &str, in_home: &str) -> Option<PathBuf> {
    let chosen = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(in_home)))?.join("regatta"))
}
