//! One pull: asks what a name stands for, downloads that image if it is new, and unpacks it.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use tokio::time::sleep;
use tracing::{info, warn};

use super::{
    configuration::{Configuration, Manifest},
    disk::{self, Room, megabytes},
    error::PullError,
    helper::Unpack,
    logins::Login,
    name::ImageName,
    pulls::Request,
    skopeo::Skopeo,
    store::Store,
};
use crate::userns::UserNamespace;

/// Longer than skopeo's own wait for a connection, whose error says more.
const CHECK_TIMEOUT: Duration = Duration::from_secs(90);
/// skopeo syncs each layer, and on a slow disk nothing grows for that long.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
const WATCH_INTERVAL: Duration = Duration::from_millis(200);
/// Each report is a write to every Pod that waits.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Puller<'a> {
    pub(crate) store: &'a Store,
    pub(crate) userns: &'a UserNamespace,
    pub(crate) request: &'a Request,
    /// Is told how far a download has come, as a sentence for the user.
    pub(crate) on_progress: &'a (dyn Fn(String) + Sync),
}

impl Puller<'_> {
    /// Afterwards the store has the image under the request's name, or nothing of it.
    pub(crate) async fn pull(&self) -> Result<(), PullError> {
        let started = Instant::now();
        // Without the namespace, a download would be in vain.
        self.userns.path().await.map_err(PullError::Other)?;
        let scratch = self.store.create_scratch().map_err(PullError::cannot("make a folder for the image"))?;
        let pulled = self.fetch(&scratch).await;
        if let Ok((id, login)) = &pulled {
            let Request { name, version, namespace, .. } = self.request;
            // What the machine itself may pull is for every namespace.
            let namespace = namespace.as_deref().filter(|_| login.is_some());
            self.store.record(name, version.as_deref(), namespace, id, started);
        }
        if let Err(error) = self.userns.remove_dir_all(&scratch).await {
            warn!(%error, "cannot remove {}", scratch.display());
        }
        pulled.map(drop)
    }

    /// Gives the image's id, and the Pod's login that the registry took.
    async fn fetch(&self, scratch: &Path) -> Result<(String, Option<&Login>), PullError> {
        let name = &self.request.name;
        if let ImageName::Archive { .. } = name {
            // To look into an archive can take as long as to copy it.
            return Ok((self.download(&Skopeo::new(name, None, scratch)?, scratch).await?, None));
        }
        let (id, login) = self.check(scratch).await?;
        // Another name or login may be bringing the same image.
        let _turn = self.store.lock_download(&id).await;
        if self.store.retain(&id) {
            return Ok((id, login));
        }
        // The tag may have moved since the check, so the id is taken from what arrives.
        Ok((self.download(&Skopeo::new(name, login, scratch)?, scratch).await?, login))
    }

    /// Tries the Pod's logins, and then the machine's. If all are refused, the first refusal is the error.
    async fn check(&self, scratch: &Path) -> Result<(String, Option<&Login>), PullError> {
        let check_with = async |login| {
            let timeout = async {
                sleep(CHECK_TIMEOUT).await;
                PullError::Stalled(CHECK_TIMEOUT.as_secs())
            };
            let json = Skopeo::new(&self.request.name, login, scratch)?.configuration(timeout).await?;
            Ok((Configuration::parse(&json)?.id, login))
        };
        let mut first_refusal = None;
        for login in &self.request.logins {
            match check_with(Some(login)).await {
                // Some registries deny that a private repository exists.
                Err(refusal @ (PullError::Denied(_) | PullError::NotFound(_))) => {
                    first_refusal.get_or_insert(refusal);
                }
                answer => return answer,
            }
        }
        check_with(None).await.map_err(|error| first_refusal.unwrap_or(error))
    }

    async fn download(&self, skopeo: &Skopeo<'_>, scratch: &Path) -> Result<String, PullError> {
        let (name, started) = (&self.request.name, Instant::now());
        let (blobs, rootfs) = (scratch.join("blobs"), scratch.join("rootfs"));
        self.report(format!("Pulling {name}"));
        let on_growth = |bytes| self.report(format!("Pulling {name}: {} so far", megabytes(bytes)));
        skopeo.copy(&blobs, watch(scratch, STALL_TIMEOUT, on_growth)).await?;

        let read = |file| fs::read(blobs.join(file)).map_err(PullError::cannot("read what skopeo wrote"));
        let manifest = Manifest::parse(&read("manifest.json")?)?;
        let configuration = Configuration::parse(&read(manifest.configuration_file()?)?)?;
        let layers = manifest.layer_files(&configuration)?.into_iter().map(|file| blobs.join(file)).collect();
        let mut image = configuration.into_image();
        if self.store.retain(&image.id) {
            return Ok(image.id);
        }

        let size = megabytes(disk::bytes_in(&blobs));
        (self.on_progress)(format!("Unpacking {name}: {size}"));
        let user_namespace = self.userns.path().await.map_err(PullError::Other)?;
        let accounts = Unpack { user_namespace, layers, rootfs: rootfs.clone() }.in_helper().await?;
        (image.passwd, image.group) = (accounts.passwd, accounts.group);
        let id = image.id.clone();
        self.store.insert(image, &rootfs).map_err(PullError::cannot("store the image"))?;
        info!("Pulled {name}: {size} in {:.1} s", started.elapsed().as_secs_f64());
        Ok(id)
    }

    fn report(&self, progress: String) {
        info!("{progress}");
        (self.on_progress)(progress);
    }
}

/// Ends when the download into `folder` must be given up.
async fn watch(folder: &Path, stall_timeout: Duration, on_growth: impl Fn(u64)) -> PullError {
    let (mut size, mut grew_at, mut reported_at) = (0, Instant::now(), Instant::now());
    loop {
        sleep(WATCH_INTERVAL).await;
        if Room::at(folder) == Room::Exhausted {
            return PullError::DiskFull;
        }
        let earlier = std::mem::replace(&mut size, disk::bytes_in(folder));
        if size != earlier {
            grew_at = Instant::now();
            if reported_at.elapsed() >= PROGRESS_INTERVAL {
                reported_at = grew_at;
                on_growth(size);
            }
        } else if grew_at.elapsed() >= stall_timeout {
            return PullError::Stalled(stall_timeout.as_secs());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_download_that_stops_growing_is_given_up() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("layer"), "a part").unwrap();
        assert!(matches!(watch(folder.path(), WATCH_INTERVAL, |_| ()).await, PullError::Stalled(_)));
    }
}
