//! The Pod controller: binds, starts, reports and stops.

use std::{
    borrow::Cow,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Binding, Node, ObjectReference, Pod, PodStatus};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams},
};
use regatta_runtime::{Client, Error, Event, Key, Outcome, ReconcileError};
use tokio::net::UnixStream;
use tracing::warn;

use super::{Shared, claims::Claims, node, status};
use crate::{
    folder::PodFolder,
    launch::{self, Blocked},
    procfs,
    report::Report,
    running::{mark_lost, stop_and_wait},
    supervisor_client::{SupervisorClient, connect},
};

/// How often to look again for a port, a folder, an uncordon, a ConfigMap or a Secret that a Pod waits for.
const RECHECK: Outcome = Outcome::RequeueAfter(Duration::from_secs(2));
/// As on Kubernetes, a Pod that was deleted by force still gets a moment to stop.
const FORCED_GRACE: Duration = Duration::from_secs(2);

/// What the agent remembers about a Pod, so that it can clean up when the object is gone.
pub(super) struct Tracked {
    uid: String,
    /// Present once this agent has talked to the Pod's supervisor.
    link: Option<SupervisorClient>,
    /// The Pod's version and the count of its supervisor's updates, when the two were last found to agree.
    synced_at: Option<(String, u64)>,
}

impl Tracked {
    /// Each write of a status brings its Pod here again, and so does a start.
    fn is_in_sync(&self, pod: &Pod) -> bool {
        let Some((link, (version, updates))) = self.link.as_ref().zip(self.synced_at.as_ref()) else { return false };
        link.is_alive() && link.updates() == *updates && pod.metadata.resource_version.as_ref() == Some(version)
    }
}

impl Shared {
    pub(super) async fn sync(
        self: &Arc<Self>,
        key: &Key,
        pod: Option<&Pod>,
        client: &Client,
    ) -> Result<Outcome, ReconcileError> {
        self.track(key, pod);
        let Some(pod) = pod else { return Ok(Outcome::Done) };
        if self.tracked.lock().get(key).is_some_and(|tracked| tracked.is_in_sync(pod)) {
            return Ok(Outcome::Done);
        }
        let synced = match pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) {
            None if pod.metadata.deletion_timestamp.is_none() => self.bind(pod, client).await,
            Some(node::NAME) => self.run(key, pod, client).await,
            Some(other) => self.refuse_elsewhere(pod, other, client).await,
            None => Ok(Outcome::Done),
        };
        match synced {
            Err(SyncError::Blocked(blocked)) => match self.block(pod, blocked, client).await {
                Err(error) if !error.is_not_found() => Err(error.into()),
                _ => Ok(RECHECK),
            },
            Err(SyncError::Api(error)) if error.is_not_found() => Ok(Outcome::Done),
            Err(SyncError::Api(error)) => Err(error.into()),
            Err(error @ SyncError::Local(_)) => {
                client.record(pod, Event::warning("Failed", error.to_string()));
                Err(error.into())
            }
            Ok(outcome) => Ok(outcome),
        }
    }

    pub(super) fn track(self: &Arc<Self>, key: &Key, pod: Option<&Pod>) {
        let uid = pod.and_then(Pod::uid);
        let mut tracked = self.tracked.lock();
        if tracked.get(key).map(|known| &known.uid) == uid.as_ref() {
            return;
        }
        if let Some(gone) = tracked.remove(key) {
            let shared = self.clone();
            tokio::spawn(async move { shared.discard(shared.folder(&gone.uid)).await });
        }
        tracked.extend(uid.map(|uid| (key.clone(), Tracked { uid, link: None, synced_at: None })));
    }

    /// Removes all but the logs of a Pod that no longer exists.
    pub(super) async fn discard(&self, folder: PodFolder) {
        stop_and_wait(&folder, FORCED_GRACE).await;
        self.release(folder.uid());
        if let Err(error) = self.archive.keep(&folder) {
            warn!(%error, "cannot keep the logs in {}", folder.path().display());
        }
        if let Err(error) = self.userns.remove_dir_all(folder.path()).await {
            warn!(%error, "cannot remove {}", folder.path().display());
        }
    }

    async fn bind(&self, pod: &Pod, client: &Client) -> Result<Outcome, SyncError> {
        let honoured = launch::without_ignored(pod);
        let claims = Claims::read(&honoured, client).await?;
        let node = self.nodes.get(&Key::cluster(node::NAME));
        let claimed = match node.and_then(|node| node.spec.as_ref()?.unschedulable) {
            Some(true) => Err(format!("The node is cordoned; `kubectl uncordon {}` lifts that", node::NAME)),
            _ => self.try_claim(&honoured, &claims),
        };
        if let Err(message) = claimed {
            if write_status(client, pod, status::unschedulable(pod, message.clone(), Timestamp::now())).await? {
                self.port_conflict.notify_one();
                client.record(pod, Event::warning("FailedScheduling", message));
            }
            return Ok(RECHECK);
        }
        let ObjectMeta { name, uid, resource_version, .. } = pod.metadata.clone();
        let binding = Binding {
            metadata: ObjectMeta { name, uid, resource_version, ..Default::default() },
            target: ObjectReference { kind: Some("Node".into()), name: Some(node::NAME.into()), ..Default::default() },
        };
        let pods = Api::<Pod>::namespaced(client.kube().clone(), &pod.namespace().unwrap_or_default());
        let bound = pods.create_subresource("binding", &pod.name_any(), &PostParams::default(), &binding).await;
        let _: serde_json::Value = bound.map_err(Error::from)?;
        Ok(Outcome::Done)
    }

    /// Gives the Pod its folders, its requests and its ports, or none of them.
    fn try_claim(&self, pod: &Pod, claims: &Claims) -> Result<(), String> {
        let is_stopping = |key: &Key, uid: &str| {
            let other = self.pods.get(key).filter(|other| other.metadata.uid.as_deref() == Some(uid));
            other.is_none_or(|other| other.metadata.deletion_timestamp.is_some())
        };
        let mut lasting_folders = self.lasting_folders.lock();
        lasting_folders.check(pod, claims, is_stopping)?;
        let mut capacity = self.capacity.lock();
        capacity.check(pod)?;
        self.host_ports.lock().try_claim(pod, procfs::is_open, Instant::now())?;
        lasting_folders.claim(pod);
        capacity.claim(pod);
        Ok(())
    }

    fn release(&self, uid: &str) {
        self.host_ports.lock().release(uid, Instant::now());
        self.lasting_folders.lock().release(uid);
        for waiting in self.capacity.lock().release(uid) {
            // Sending fails only once the controller has stopped.
            _ = self.wake.unbounded_send(waiting);
        }
    }

    async fn run(self: &Arc<Self>, key: &Key, pod: &Pod, client: &Client) -> Result<Outcome, SyncError> {
        let folder = self.folder(&pod.uid().unwrap_or_default());
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        let mut pod = Cow::Borrowed(pod);

        if !status::is_finished(&pod) {
            let honoured = launch::without_ignored(&pod);
            self.host_ports.lock().claim(&honoured);
            self.lasting_folders.lock().claim(&honoured);
            self.capacity.lock().claim(&honoured);
            let link = self.link(key, &folder).await?;
            // Asked before the report is read, so that a last report is never mistaken for a loss.
            let live = link.clone().filter(SupervisorClient::is_alive);
            let updates = live.as_ref().map(SupervisorClient::updates);
            let report = match (folder.load_report(), &live) {
                (Ok(Some(report)), _) if live.is_some() || report.ending.is_some() => Some(report),
                (Err(error), Some(_)) => return Err(error.into()),
                (Ok(None), Some(_)) => None,
                (Ok(None), None) if is_deleted => None,
                (Ok(None), None) if link.is_none() && status::phase(&pod) != Some("Running") => {
                    self.start(key, &pod, &folder, client).await?;
                    // The supervisor's first report wakes this Pod again, unless it is gone already.
                    return Ok(if self.link(key, &folder).await?.is_some() { Outcome::Done } else { RECHECK });
                }
                (report, _) => Some(mark_lost(&folder, report.ok().flatten())),
            };
            if let Some(live) = live.as_ref().filter(|_| is_deleted) {
                live.stop(launch::grace(&pod));
            }
            if let Some(report) = report.filter(Report::has_begun) {
                let status = status::reported(&pod, &report, &self.host, Timestamp::now());
                if Some(&status) != pod.status.as_ref() {
                    pod = Cow::Owned(client.set_status(&*pod, &status).await?);
                    if let Some(notice) = report.notice {
                        self.warn(client, &pod, Event::warning("Unreachable", notice));
                    }
                }
            }
            if live.is_some() && !status::is_finished(&pod) {
                if let Some(tracked) = self.tracked.lock().get_mut(key) {
                    tracked.synced_at = pod.resource_version().zip(updates);
                }
                return Ok(Outcome::Done);
            }
        }

        self.release(folder.uid());
        finish_deletion(&pod, client).await
    }

    /// Nobody else would ever start or remove a Pod that names a Node which does not exist.
    async fn refuse_elsewhere(&self, pod: &Pod, node: &str, client: &Client) -> Result<Outcome, SyncError> {
        if client.get_live::<Node>(&Key::cluster(node)).await?.is_some() {
            return Ok(Outcome::Done);
        }
        if pod.metadata.deletion_timestamp.is_some() {
            return finish_deletion(pod, client).await;
        }
        let message = format!("The Pod's nodeName is {node:?}, but this machine is {:?}. Leave it out.", node::NAME);
        Err(Blocked { container: String::new(), reason: "NoSuchNode", message }.into())
    }

    async fn block(&self, pod: &Pod, blocked: Blocked, client: &Client) -> Result<(), Error> {
        let is_new = write_status(client, pod, status::blocked(pod, &blocked, &self.host, Timestamp::now())).await?;
        if is_new && blocked.reason != status::CREATING {
            self.warn(client, pod, Event::warning(blocked.reason, blocked.message));
        }
        Ok(())
    }

    /// The connection that this agent has had to the Pod's supervisor, or a new one if that runs.
    async fn link(&self, key: &Key, folder: &PodFolder) -> io::Result<Option<SupervisorClient>> {
        if let Some(known) = self.tracked.lock().get(key).and_then(|tracked| tracked.link.clone()) {
            return Ok(Some(known));
        }
        Ok(connect(folder).await?.map(|connection| self.listen_to(key, connection)))
    }

    /// Makes this the connection to the Pod's supervisor.
    pub(super) fn listen_to(&self, key: &Key, connection: UnixStream) -> SupervisorClient {
        let wake = self.wake.clone();
        let subject = key.clone();
        // Sending fails only once the controller has stopped, and then there is nobody to wake.
        let link = SupervisorClient::new(connection, move || _ = wake.unbounded_send(subject.clone()));
        if let Some(tracked) = self.tracked.lock().get_mut(key) {
            tracked.link = Some(link.clone());
        }
        link
    }

    /// Also tells whoever watches the daemon's log, but only once: every Pod of a Fleet has the same to say.
    pub(super) fn warn(&self, client: &Client, pod: &Pod, event: Event) {
        if self.warned.lock().insert(event.message().to_owned()) {
            warn!("{}", event.message());
        }
        client.record(pod, event);
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum SyncError {
    #[error(transparent)]
    Blocked(#[from] Blocked),
    #[error(transparent)]
    Api(#[from] Error),
    #[error("cannot run the Pod's supervisor: {0}")]
    Local(#[from] io::Error),
}

/// For a Pod with no processes: if it is being deleted, it may go now.
async fn finish_deletion(pod: &Pod, client: &Client) -> Result<Outcome, SyncError> {
    if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0) {
        client.delete_with(pod, DeleteParams::default().grace_period(0)).await?;
    }
    Ok(Outcome::Done)
}

/// Returns whether the status was new.
async fn write_status(client: &Client, pod: &Pod, status: PodStatus) -> Result<bool, Error> {
    if pod.status.as_ref() == Some(&status) {
        return Ok(false);
    }
    client.set_status(pod, &status).await.map(|_| true)
}
