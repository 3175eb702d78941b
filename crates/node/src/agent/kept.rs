//! Keeps the program that a Pod template names, and removes those that nothing names.

use std::{
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{Container, Pod},
};
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServerSet, PodTemplate};
use regatta_model::keys;
use regatta_program::{Program, Reference, Selection};
use regatta_runtime::{Cache, Manager};
use serde_json::Value;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{Config, status};
use crate::{
    folder::HOME,
    images::ImageName,
    kept::{Kept, Store},
    launch::Blocked,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// A try reads all of the program's files.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// A Pod that waits for longer says so, and leaves its worker to other Pods.
const POD_TIMEOUT: Duration = Duration::from_secs(1);
/// Well within the minute that a request may take.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(40);

/// It goes on when nobody waits for it. Its error is for the user.
type Attempt = future::Shared<BoxFuture<'static, Result<Kept, String>>>;

pub(super) struct Programs {
    store: Arc<Store>,
    /// The latest attempt to keep each build, with its start.
    attempts: Mutex<HashMap<String, (Attempt, Instant)>>,
    data_dir: PathBuf,
    /// The part of the data folder that games see.
    home: PathBuf,
    fleets: Cache<Fleet>,
    revisions: Cache<ControllerRevision>,
    sets: Cache<GameServerSet>,
    pods: Cache<Pod>,
}

/// The program of one of a Pod's containers.
pub(super) struct KeptContainer {
    pub(super) name: String,
    pub(super) kept: Kept,
}

/// What a Pod asks to have kept.
struct Wanted {
    container: String,
    id: String,
    program: Program,
}

impl Wanted {
    fn by(pod: &Pod) -> Option<Self> {
        let Reference { id, overrides } = Reference::parse(pod.annotations().get(keys::KEPT_PROGRAM)?)?;
        // After an undo, an apply of another program leaves the annotation behind, but replaces the variable.
        let is_of_build = |container: &&Container| {
            let mut builds = container.env.iter().flatten().filter(|variable| variable.name == keys::BUILD_VARIABLE);
            builds.any(|build| build.value.as_ref().is_some_and(|value| value.starts_with(&id)))
        };
        let container = pod.spec.as_ref()?.containers.iter().find(is_of_build)?;
        // The command of an image names the image's files.
        let command = container.command.clone().filter(|_| container.image.as_deref() == Some(keys::LOCAL_IMAGE));
        let working_dir = Path::new("/").join(container.working_dir.as_deref().unwrap_or_default());
        let program = Program { command: command.unwrap_or_default(), working_dir, overrides };
        Some(Self { container: container.name.clone(), id, program })
    }
}

impl Programs {
    pub(super) fn new(manager: &mut Manager, config: &Config) -> Self {
        Self {
            store: Store::at(config.dir.join("programs")).into(),
            attempts: Mutex::default(),
            data_dir: config.data_dir.clone(),
            home: config.dir.join(HOME),
            fleets: manager.cache(),
            revisions: manager.cache(),
            sets: manager.cache(),
            pods: manager.cache(),
        }
    }

    /// Keeps the program of a Pod that may never be made. Gives a warning if it is not kept yet.
    pub(super) async fn keep_ahead(&self, pod: &Pod) -> Option<String> {
        let wanted = Wanted::by(pod)?;
        // Whoever writes a template again may have put the files right.
        self.attempts.lock().retain(|id, (attempt, _)| *id != wanted.id || !is_over(attempt));
        match timeout(ADMISSION_TIMEOUT, self.keep(wanted)).await {
            Ok(kept) => kept.err(),
            Err(_) => Some("the program is still being copied; leave its files as they are until a server runs".into()),
        }
    }

    pub(super) async fn of(&self, pod: &Pod) -> Result<Option<KeptContainer>, Blocked> {
        let Some(wanted) = Wanted::by(pod) else { return Ok(None) };
        let name = wanted.container.clone();
        let (reason, message) = match timeout(POD_TIMEOUT, self.keep(wanted)).await {
            Ok(Ok(kept)) => return Ok(Some(KeptContainer { name, kept })),
            Ok(Err(message)) => ("ProgramNotKept", message),
            Err(_) => (status::CREATING, "Copying the program".into()),
        };
        Err(Blocked { container: name, reason, message })
    }

    async fn keep(&self, wanted: Wanted) -> Result<Kept, String> {
        let (store, id) = (self.store.clone(), wanted.id.clone());
        if let Ok(Some(kept)) = spawn_blocking(move || store.find(&id)).await {
            return Ok(kept);
        }
        let attempt = {
            let mut attempts = self.attempts.lock();
            attempts.retain(|_, (attempt, since)| match attempt.clone().now_or_never() {
                None => true,
                Some(outcome) => outcome.is_err() && since.elapsed() < RETRY_INTERVAL,
            });
            attempts.entry(wanted.id.clone()).or_insert_with(|| (self.start(wanted), Instant::now())).0.clone()
        };
        attempt.await
    }

    fn start(&self, wanted: Wanted) -> Attempt {
        let (store, data_dir, home) = (self.store.clone(), self.data_dir.clone(), self.home.clone());
        let id = wanted.id.clone();
        let copy = spawn_blocking(move || {
            copy(&store, &wanted, |path| path.starts_with(&data_dir) && !path.starts_with(&home))
        });
        let explain = move |cause| {
            format!(
                "There is no copy of the program {id}, and none can be made: {cause}. Repeat `regatta run` on this \
                 machine, or put back `node/programs` of the data folder"
            )
        };
        async { copy.await.unwrap_or_else(|error| Err(error.into())).map_err(explain) }.boxed().shared()
    }

    pub(super) async fn remove_unused(&self) {
        let mut last_error = None;
        loop {
            sleep(SWEEP_INTERVAL).await;
            if !self.store.exists() {
                continue;
            }
            let (store, named) = (self.store.clone(), self.named());
            let swept = spawn_blocking(move || store.sweep(&named, Instant::now())).await;
            let error = swept.unwrap_or_else(|error| Err(error.into())).err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                warn!(%error, "cannot remove an unused program");
            }
            last_error = error;
        }
    }

    fn named(&self) -> HashSet<String> {
        let in_metadata = |metadata: &Value| metadata["annotations"][keys::KEPT_PROGRAM].as_str().map(str::to_owned);
        let in_template = |template: &PodTemplate| in_metadata(template.as_json().get("metadata")?);
        let in_revision = |revision: &ControllerRevision| {
            in_metadata(&revision.data.0["spec"]["template"]["spec"]["template"]["metadata"])
        };
        let mut annotations = HashSet::new();
        annotations.extend(self.fleets.list().iter().filter_map(|it| in_template(&it.spec.template.spec.template)));
        annotations.extend(self.sets.list().iter().filter_map(|it| in_template(&it.spec.template.spec.template)));
        annotations.extend(self.revisions.list().iter().filter_map(|revision| in_revision(revision)));
        annotations.extend(self.pods.list().iter().filter_map(|it| it.annotations().get(keys::KEPT_PROGRAM).cloned()));
        annotations.iter().filter_map(|annotation| Some(Reference::parse(annotation)?.id)).collect()
    }
}

impl KeptContainer {
    /// Makes the container name the copy of its image's archive, if it has one.
    pub(super) fn use_archive(&self, container: &mut Container) -> io::Result<()> {
        let image = container.image.as_deref().filter(|_| container.name == self.name).map(ImageName::parse);
        let Some(Ok(ImageName::Archive { format, path, selector })) = image else { return Ok(()) };
        if let Some(real) = self.kept.contents()?.layout.named.get(&*path.to_string_lossy()) {
            container.image = Some(ImageName::Archive { format, path: self.kept.copy_of(real), selector }.to_string());
        }
        Ok(())
    }
}

fn is_over(attempt: &Attempt) -> bool {
    attempt.clone().now_or_never().is_some()
}

/// Copies the files that are on the disk now, if they are the wanted build's.
fn copy(store: &Store, wanted: &Wanted, is_hidden: impl Fn(&Path) -> bool) -> io::Result<Kept> {
    let selection = Selection::of(&wanted.program).map_err(io::Error::other)?;
    if let Some(path) = selection.layout.items.keys().find(|path| is_hidden(path)) {
        return Err(io::Error::other(format!("{path:?} is in the data folder, which games cannot see")));
    }
    let contents = selection.read().map_err(io::Error::other)?;
    if contents.id != wanted.id {
        return Err(io::Error::other("the files at its paths are those of another build"));
    }
    let kept = store.insert(&contents)?;
    info!("Kept the program {}: {} MB", contents.id, contents.layout.bytes().div_ceil(1_000_000));
    Ok(kept)
}
