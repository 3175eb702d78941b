//! Gets a Pod its images, tells it how their pulls are going, and removes those that no Pod uses.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Container, Pod, Secret};
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_runtime::{Client, Error, Event, Key};
use rustix::process::geteuid;
use tokio::{sync::Notify, time::timeout};
use tracing::warn;

use super::Shared;
use crate::{
    folder::pod_folders,
    images::{
        Image, ImageName, Login, Lookup, PullError, PullPolicy, Puller, Pulls, Request, Status, Store, logins_in,
    },
    launch::Blocked,
    programs::Program,
    step::absent_is_none,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// The reasons of a container that waits, as the kubelet words them.
const PULLING: &str = "ContainerCreating";
const FAILED: &str = "ErrImagePull";
const BACKING_OFF: &str = "ImagePullBackOff";
const NOT_PRESENT: &str = "ErrImageNeverPull";
const INVALID: &str = "InvalidImageName";

pub(super) struct Images {
    store: Store,
    /// What the last daemon's pulls left.
    abandoned: Vec<PathBuf>,
    pulls: Mutex<Pulls>,
    /// By the Pod's UID and the image.
    waits: Mutex<HashMap<(String, ImageName), Wait>>,
    disk_full: Notify,
}

/// A Pod that did not find an image at once.
struct Wait {
    /// Under the policy `Always`, a check that began since then is the Pod's own.
    since: Instant,
    asked_at: Instant,
    is_over: bool,
}

/// Why a container has no image yet: the reason and the message.
struct Pending(&'static str, String);

impl Images {
    pub(super) fn open(node_dir: &Path) -> io::Result<Self> {
        let store = Store::open(node_dir.join("images"))?;
        let abandoned = store.scratch_folders()?;
        Ok(Self { store, abandoned, pulls: Mutex::default(), waits: Mutex::default(), disk_full: Notify::new() })
    }
}

impl Shared {
    /// The image of each container, by the container's name. It never waits for a pull, whose end wakes the Pod.
    pub(super) async fn images_of(
        self: &Arc<Self>,
        key: &Key,
        pod: &Pod,
        containers: &[&Container],
        client: &Client,
    ) -> Result<Result<BTreeMap<String, Image>, Blocked>, Error> {
        let (mut images, mut waiting) = (BTreeMap::new(), Vec::new());
        // All are asked for, so that their pulls run side by side.
        for container in containers {
            match self.image_of(key, pod, container, client).await? {
                Ok(image) => images.extend([(container.name.clone(), image)]),
                Err(pending) => waiting.push(blocked(container, pending)),
            }
        }
        let failure_first = waiting.into_iter().min_by_key(|blocked| blocked.reason == PULLING);
        Ok(failure_first.map_or(Ok(images), Err))
    }

    async fn image_of(
        self: &Arc<Self>,
        key: &Key,
        pod: &Pod,
        container: &Container,
        client: &Client,
    ) -> Result<Result<Image, Pending>, Error> {
        let (name, policy) = match wanted_by(container) {
            Ok(wanted) => wanted,
            Err(invalid) => return Ok(Err(invalid)),
        };
        let (namespace, now) = (pod.namespace().unwrap_or_default(), Instant::now());
        let waiter = (pod.uid().unwrap_or_default(), name.clone());
        let since = self.images.waits.lock().get_mut(&waiter).map_or(now, |wait| {
            wait.asked_at = now;
            wait.since
        });
        // An archive that is gone still stands for what was loaded from it.
        let version = version_of(&name);
        let lookup = Lookup {
            name: &name,
            version: version.as_ref().ok().and_then(Option::as_deref),
            namespace: &namespace,
            checked_since: (policy == PullPolicy::Always).then_some(since),
        };
        let find = || {
            let image = self.images.store.find(&lookup)?;
            if let Some(wait) = self.images.waits.lock().get_mut(&waiter).filter(|wait| !wait.is_over) {
                wait.is_over = true;
                let seconds = since.elapsed().as_secs_f64();
                client.record(pod, Event::normal("Pulled", format!("Pulled {name} in {seconds:.1} s: {}", image.id)));
            }
            Some(image)
        };
        if let Some(image) = find() {
            return Ok(Ok(image));
        }

        let version = match check_can_pull(&name, policy).and(version.clone().map_err(|why| Pending(FAILED, why))) {
            Ok(version) => version,
            Err(pending) => return Ok(Err(pending)),
        };
        let (logins, remarks) = read_logins(key, pod, &name, client).await?;
        let namespace = (!logins.is_empty()).then(|| namespace.clone());
        let request = Request { name: name.clone(), version, namespace, logins };

        let mut pulls = self.images.pulls.lock();
        // A pull may have ended while the Secrets were read.
        if let Some(image) = find() {
            return Ok(Ok(image));
        }
        self.images.waits.lock().entry(waiter).or_insert_with(|| {
            client.record(pod, Event::normal("Pulling", format!("Pulling {name}")));
            Wait { since, asked_at: now, is_over: false }
        });
        let (status, must_pull) = pulls.join(&request, key, Instant::now());
        if must_pull {
            tokio::spawn(self.clone().pull(request));
        }
        Ok(Err(match status {
            Status::Pulling { progress } => Pending(PULLING, progress),
            Status::Failed { error, failures } => Pending(
                if failures == 1 { FAILED } else { BACKING_OFF },
                format!("Cannot pull {name}: {error}{remarks}"),
            ),
        }))
    }

    async fn pull(self: Arc<Self>, request: Request) {
        let Images { store, pulls, disk_full, .. } = &self.images;
        let on_progress = |progress| pulls.lock().set_progress(&request, progress);
        let pulled = Puller { store, userns: &self.userns, request: &request, on_progress: &on_progress }.pull().await;
        if let Err(PullError::DiskFull) = pulled {
            disk_full.notify_one();
        }
        for pod in pulls.lock().finish(&request, pulled.map_err(|error| error.to_string()), Instant::now()) {
            // Sending fails only once the controller has stopped, and then there is nobody to wake.
            _ = self.wake.unbounded_send(pod);
        }
    }

    /// Removes what cut-off pulls left, and from then on the images that no Pod uses.
    pub(super) async fn remove_unused_images(&self) {
        let Images { store, abandoned, pulls, waits, disk_full } = &self.images;
        for folder in abandoned {
            if let Err(error) = self.userns.remove_dir_all(folder).await {
                warn!(%error, "cannot remove {}", folder.display());
            }
        }
        loop {
            // The wait comes first, so that after a long stop the Fleets claim their images before those expire.
            let needs_room = timeout(SWEEP_INTERVAL, disk_full.notified()).await.is_ok();
            let now = Instant::now();
            pulls.lock().forget_abandoned(now);
            waits.lock().retain(|_, wait| now < wait.asked_at + SWEEP_INTERVAL);
            if store.is_empty() {
                continue;
            }
            match roots_in_use(&self.config.dir) {
                Ok(in_use) => store.sweep(&in_use, now, needs_room, &self.userns).await,
                Err(error) => warn!(%error, "cannot tell which images are in use, so none is removed"),
            }
        }
    }
}

fn wanted_by(container: &Container) -> Result<(ImageName, PullPolicy), Pending> {
    let invalid =
        |why: &str| Pending(INVALID, format!("The image of container {:?} is invalid: {why}", container.name));
    let name = ImageName::parse(container.image.as_deref().unwrap_or_default()).map_err(invalid)?;
    let policy = name.policy(container.image_pull_policy.as_deref()).map_err(|why| invalid(&why))?;
    Ok((name, policy))
}

fn check_can_pull(name: &ImageName, policy: PullPolicy) -> Result<(), Pending> {
    if policy == PullPolicy::Never {
        let message = format!("{name} has not been pulled for this namespace, and its imagePullPolicy is Never");
        return Err(Pending(NOT_PRESENT, message));
    }
    // All are named now, so that nobody waits for a download only to hear of the next missing part.
    let rootless = Program::ROOTLESS.into_iter().filter(|_| !geteuid().is_root());
    let programs = [Program::Runc, Program::Pasta, Program::Skopeo].into_iter().chain(rootless);
    Program::require(programs).map_err(|message| Pending(FAILED, message))
}

fn blocked(container: &Container, Pending(reason, mut message): Pending) -> Blocked {
    if reason != PULLING && container.command.as_ref().is_some_and(|command| !command.is_empty()) {
        message.push_str(". If the container's command is a program of this machine, set `image: local`");
    }
    Blocked { container: container.name.clone(), reason, message }
}

/// A text that changes when an archive's file does.
fn version_of(name: &ImageName) -> Result<Option<String>, String> {
    let ImageName::Archive { path, .. } = name else { return Ok(None) };
    let file = fs::metadata(path).map_err(|error| format!("Cannot read {}: {error}", path.display()))?;
    if !file.is_file() {
        return Err(format!("Cannot read {}: an archive must be a plain file", path.display()));
    }
    // Unlike the time of modification, this one cannot be set back, as `cp -p` would.
    Ok(Some(format!("{} {} {}.{:09}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
}

/// The Pod's logins for an image, and sentences about the Secrets that gave none. As on Kubernetes, those stop no pull.
async fn read_logins(key: &Key, pod: &Pod, name: &ImageName, client: &Client) -> Result<(Vec<Login>, String), Error> {
    let (mut logins, mut remarks) = (Vec::new(), String::new());
    let references = pod.spec.iter().flat_map(|spec| spec.image_pull_secrets.iter().flatten());
    // Helm charts often render an entry with no name.
    for secret_name in references.map(|reference| &reference.name).filter(|name| !name.is_empty()) {
        let secret = match regatta_conventions::names::check_dns_subdomain(secret_name) {
            Ok(()) => client.get_live::<Secret>(&key.sibling(secret_name)).await?,
            Err(_) => None,
        };
        match secret.ok_or_else(|| "does not exist".into()).and_then(|secret| logins_in(&secret, name)) {
            Ok(found) => logins.extend(found),
            Err(why) => remarks.push_str(&format!(". The Secret {secret_name:?} {why}")),
        }
    }
    Ok((logins, remarks))
}

fn roots_in_use(node_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut roots = Vec::new();
    for folder in pod_folders(node_dir)? {
        if let Some(launch) = absent_is_none(folder.load_launch())? {
            roots.extend(launch.rootfs_in_use().map(Path::to_owned));
        }
    }
    Ok(roots)
}
