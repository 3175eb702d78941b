//! The unpacked images, and what their names stand for.
//!
//! | Path | Holds |
//! |---|---|
//! | `ID/rootfs` | An image's files. The folder arrives and leaves by a rename, so it is always whole |
//! | `ID/image.json` | Its [`Image`]. The file's time is that of the image's last use |
//! | `names.json` | The id that each name stood for when it was last pulled |
//! | `tmp/*` | Pulls and removals under way. The next start removes what they leave |

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tracing::{info, warn};

use super::{
    disk::Room,
    image::{Image, digits_of},
    name::ImageName,
};
use crate::{folder::replace_file, step::absent_is_none, userns::UserNamespace};

/// So an undo, or a Fleet that comes back from zero, needs no pull.
const KEEP_UNUSED: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// An image that was just handed out is in use, though no Pod's folder may say so yet.
const HANDOVER: Duration = Duration::from_secs(60);

const ROOTFS: &str = "rootfs";
const RECORD: &str = "image.json";
const NAMES: &str = "names.json";
const SCRATCH: &str = "tmp";

pub(crate) struct Store {
    dir: PathBuf,
    index: Mutex<Index>,
    downloads: Mutex<HashMap<String, Weak<AsyncMutex<()>>>>,
}

struct Index {
    /// By id.
    images: HashMap<String, Stored>,
    /// Each list has the latest last.
    names: BTreeMap<String, Vec<Resolution>>,
}

struct Stored {
    /// `None` if its record is lost. Containers may still run on its files, and the next pull mends it.
    image: Option<Image>,
    used_at: SystemTime,
    handed_out_at: Option<Instant>,
}

#[derive(Serialize, Deserialize)]
struct Resolution {
    id: String,
    /// Of an archive's file.
    version: Option<String>,
    /// The one namespace that may use it, if it took that namespace's login.
    namespace: Option<String>,
    #[serde(skip)]
    checked_at: Option<Instant>,
}

pub(crate) struct Lookup<'a> {
    pub(crate) name: &'a ImageName,
    /// With `None`, any version will do.
    pub(crate) version: Option<&'a str>,
    pub(crate) namespace: &'a str,
    /// The registry must have been asked at this time or later.
    pub(crate) checked_since: Option<Instant>,
}

impl Store {
    /// It writes nothing, so a machine that runs only plain processes never gets the folder.
    pub(crate) fn open(dir: PathBuf) -> io::Result<Self> {
        let mut images = HashMap::new();
        for entry in absent_is_none(fs::read_dir(&dir))?.into_iter().flatten() {
            let entry = entry?;
            let id = format!("sha256:{}", entry.file_name().display());
            if digits_of(&id).is_some() {
                images.insert(id, Stored::load(&entry.path()));
            }
        }
        // If the names are lost, registries are asked again.
        let names = read_json(&dir.join(NAMES)).unwrap_or_default();
        Ok(Self { dir, index: Mutex::new(Index { images, names }), downloads: Mutex::default() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.index.lock().images.is_empty()
    }

    pub(crate) fn find(&self, lookup: &Lookup) -> Option<Image> {
        let Index { images, names } = &mut *self.index.lock();
        let resolution = names.get(&lookup.name.to_string())?.iter().rfind(|resolution| resolution.serves(lookup))?;
        images.get_mut(&resolution.id)?.hand_out().cloned()
    }

    /// Whether the image is here. If so, it stays long enough to be given a name and a Pod.
    pub(super) fn retain(&self, id: &str) -> bool {
        self.index.lock().images.get_mut(id).and_then(Stored::hand_out).is_some()
    }

    /// Waits until nobody else downloads this image.
    pub(super) async fn lock_download(&self, id: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut downloads = self.downloads.lock();
            downloads.retain(|_, lock| lock.strong_count() > 0);
            let lock = downloads.get(id).and_then(Weak::upgrade).unwrap_or_default();
            downloads.insert(id.to_owned(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }

    /// For the owner alone, as is the store: it may hold a login, and images have set-user-id programs.
    pub(super) fn create_scratch(&self) -> io::Result<PathBuf> {
        let scratch = self.dir.join(SCRATCH).join(format!("{:016x}", fastrand::u64(..)));
        DirBuilder::new().recursive(true).mode(0o700).create(&scratch)?;
        Ok(scratch)
    }

    /// What pulls and removals have left. Only before the first pull is all of it abandoned.
    pub(crate) fn scratch_folders(&self) -> io::Result<Vec<PathBuf>> {
        let entries = absent_is_none(fs::read_dir(self.dir.join(SCRATCH)))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.path())).collect()
    }

    /// Moves an image's files here from a scratch folder.
    pub(super) fn insert(&self, image: Image, unpacked: &Path) -> io::Result<()> {
        let folder = self.folder(&image.id);
        let image = Image { rootfs: folder.join(ROOTFS), ..image };
        let mut index = self.index.lock();
        // Known from here on, so that it is removed in time even if a write fails.
        let stored = index.images.entry(image.id.clone()).or_insert_with(|| Stored::load(&folder));
        fs::create_dir_all(&folder)?;
        replace_file(&folder.join(RECORD), &serde_json::to_vec(&image)?)?;
        // The same id means the same files, and containers may run on those that are here.
        if !image.rootfs.exists() {
            fs::rename(unpacked, &image.rootfs)?;
        }
        *stored = Stored { image: Some(image), used_at: SystemTime::now(), handed_out_at: Some(Instant::now()) };
        Ok(())
    }

    pub(super) fn record(
        &self,
        name: &ImageName,
        version: Option<&str>,
        namespace: Option<&str>,
        id: &str,
        checked_at: Instant,
    ) {
        let (version, namespace) = (version.map(str::to_owned), namespace.map(str::to_owned));
        let mut index = self.index.lock();
        let resolutions = index.names.entry(name.to_string()).or_default();
        resolutions.retain(|earlier| earlier.namespace != namespace);
        resolutions.push(Resolution { id: id.to_owned(), version, namespace, checked_at: Some(checked_at) });
        self.save_names(&index);
    }

    /// Removes the images that have long been unused, and more while the disk is short. With `needs_room`, all unused
    /// ones go. `in_use` has the root folders that Pods named at `listed_at`.
    pub(crate) async fn sweep(&self, in_use: &[PathBuf], listed_at: Instant, needs_room: bool, userns: &UserNamespace) {
        self.mark_used(in_use, listed_at);
        loop {
            let keep = if needs_room || Room::at(&self.dir) != Room::Ample { Duration::ZERO } else { KEEP_UNUSED };
            let removed = match self.take_oldest(keep, listed_at) {
                Ok(Some(folder)) => userns.remove_dir_all(&folder).await,
                Ok(None) => return,
                Err(error) => Err(error),
            };
            if let Err(error) = removed {
                return warn!(%error, "cannot remove an unused image from {}", self.dir.display());
            }
        }
    }

    fn mark_used(&self, in_use: &[PathBuf], listed_at: Instant) {
        for (id, stored) in &mut self.index.lock().images {
            // Only the ends are compared, since the data folder may have had another path when a Pod started.
            let rootfs = Path::new(folder_name(id)).join(ROOTFS);
            if in_use.iter().any(|named| named.ends_with(&rootfs)) {
                stored.handed_out_at = stored.handed_out_at.max(Some(listed_at));
                stored.used_at = SystemTime::now();
            }
            if stored.is_in_use(listed_at) {
                // If this fails, the worst is that the image is removed sooner after a restart.
                _ = File::open(self.folder(id).join(RECORD)).and_then(|record| record.set_modified(stored.used_at));
            }
        }
    }

    /// Moves the image that has been unused for longest, if for at least `keep`, to the scratch folders.
    fn take_oldest(&self, keep: Duration, listed_at: Instant) -> io::Result<Option<PathBuf>> {
        let mut index = self.index.lock();
        let unused = index.images.iter().filter(|(_, stored)| !stored.is_in_use(listed_at));
        let expired = unused.filter(|(_, stored)| stored.used_at.elapsed().unwrap_or_default() >= keep);
        let Some(id) = expired.min_by_key(|(_, stored)| stored.used_at).map(|(id, _)| id.clone()) else {
            return Ok(None);
        };
        // A full disk may have no room for a new folder.
        let scratch = self.dir.join(SCRATCH);
        let doomed = scratch.join(folder_name(&id));
        fs::create_dir_all(scratch)?;
        absent_is_none(fs::rename(self.folder(&id), &doomed))?;

        index.images.remove(&id);
        index.names.retain(|_, resolutions| {
            resolutions.retain(|resolution| resolution.id != id);
            !resolutions.is_empty()
        });
        self.save_names(&index);
        info!("Removing the unused image {id}");
        Ok(Some(doomed))
    }

    fn save_names(&self, index: &Index) {
        let save = || replace_file(&self.dir.join(NAMES), &serde_json::to_vec(&index.names)?);
        if let Err(error) = save() {
            warn!(%error, "cannot save the names of images, so the next start may ask their registries again");
        }
    }

    fn folder(&self, id: &str) -> PathBuf {
        self.dir.join(folder_name(id))
    }
}

impl Stored {
    fn load(folder: &Path) -> Self {
        let record = folder.join(RECORD);
        Self {
            image: read_json(&record).map(|image| Image { rootfs: folder.join(ROOTFS), ..image }),
            used_at: fs::metadata(record).and_then(|record| record.modified()).unwrap_or(SystemTime::UNIX_EPOCH),
            handed_out_at: None,
        }
    }

    fn hand_out(&mut self) -> Option<&Image> {
        // Someone may have removed the folder to make room.
        let image = self.image.as_ref().filter(|image| image.rootfs.exists())?;
        (self.used_at, self.handed_out_at) = (SystemTime::now(), Some(Instant::now()));
        Some(image)
    }

    fn is_in_use(&self, listed_at: Instant) -> bool {
        self.handed_out_at.is_some_and(|handed_out_at| listed_at < handed_out_at + HANDOVER)
    }
}

impl Resolution {
    fn serves(&self, lookup: &Lookup) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| namespace == lookup.namespace)
            && lookup.version.is_none_or(|version| self.version.as_deref() == Some(version))
            && lookup.checked_since.is_none_or(|since| self.checked_at.is_some_and(|checked_at| checked_at >= since))
    }
}

/// A colon in a path would split the options of an overlay mount.
fn folder_name(id: &str) -> &str {
    id.trim_start_matches("sha256:")
}

fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests;
