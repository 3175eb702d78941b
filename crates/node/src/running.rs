//! Finds and stops the Pods that run in an agent's [`dir`](crate::Config::dir). It needs no agent.

use std::{io, os::unix::fs::MetadataExt, path::Path, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use tokio::{net::UnixStream, time::timeout};
use tracing::warn;

use crate::{
    cgroup::Cgroup,
    folder::{API_CA, API_URL, PodFolder, pod_folders, replace_file},
    procfs::{self, ProcessId},
    report::{Report, State, Termination},
    supervisor::FLUSH,
    supervisor_client::{SupervisorClient, ask},
};

const SDK_FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const PARALLEL_FLUSHES: usize = 64;

/// A Pod whose supervisor ran when it was found.
pub struct RunningPod {
    folder: PodFolder,
    link: SupervisorClient,
}

impl RunningPod {
    pub fn uid(&self) -> &str {
        self.folder.uid()
    }

    pub fn is_running(&self) -> bool {
        self.link.is_alive()
    }

    /// Whether this container has exited and will not start again. Others may keep the Pod running.
    pub fn has_exited(&self, container: &str) -> bool {
        self.folder.load_report().ok().flatten().is_some_and(|report| report.has_exited(container))
    }

    /// Has the supervisor end the Pod within its grace period. That goes on even if this process exits.
    pub fn stop(&self) {
        self.link.stop(grace_of(&self.folder));
    }

    /// Waits until the SDK writes that these Pods' games have made are stored.
    pub async fn flush_sdks(pods: &[Self]) {
        stream::iter(pods).for_each_concurrent(PARALLEL_FLUSHES, async |pod| drop(flush_sdk(&pod.folder).await)).await;
    }
}

pub async fn running_pods(dir: &Path) -> io::Result<Vec<RunningPod>> {
    let mut running = Vec::new();
    for folder in pod_folders(dir)? {
        let link = SupervisorClient::open(&folder).await?;
        running.extend(link.map(|link| RunningPod { folder, link }));
    }
    Ok(running)
}

/// Tells the supervisors, also those that run already, how to reach the API.
pub fn announce_api(dir: &Path, url: &str, ca_pem: &str) -> io::Result<()> {
    replace_file(&dir.join(API_URL), url.as_bytes())?;
    replace_file(&dir.join(API_CA), ca_pem.as_bytes())
}

/// Stops every Pod's processes, each within its own grace period and within `max_grace`.
///
/// No agent may run, or it could start more.
pub async fn stop_pods(dir: &Path, max_grace: Duration) -> io::Result<()> {
    let stop = async |folder: PodFolder| stop_and_wait(&folder, grace_of(&folder).min(max_grace)).await;
    join_all(pod_folders(dir)?.into_iter().map(stop)).await;
    Ok(())
}

/// Waits until the SDK writes that a game made while the API was away are stored. Gives the connection, if they are.
pub(crate) async fn flush_sdk(folder: &PodFolder) -> Option<UnixStream> {
    let answer = timeout(SDK_FLUSH_TIMEOUT, ask(folder, FLUSH)).await;
    let answer = answer.inspect_err(|_| warn!("the supervisor in {} does not answer", folder.path().display())).ok()?;
    // An error means that it has just exited.
    answer.ok().flatten()
}

fn grace_of(folder: &PodFolder) -> Duration {
    folder.load_launch().map_or(Duration::ZERO, |launch| launch.grace)
}

/// A game without its supervisor has no SDK and no log, so it ends too.
pub(crate) fn mark_lost(folder: &PodFolder, last: Option<Report>) -> Report {
    let report = last.unwrap_or_else(|| Report { started_at: Timestamp::now(), ..Default::default() });
    let running = report.containers.iter().filter_map(|container| match &container.state {
        State::Running { process, .. } => Some(process),
        _ => None,
    });
    // No process outlives a reboot, and each Pod of a full machine would search all processes in vain.
    let has_rebooted = running.clone().any(ProcessId::is_of_earlier_boot);
    if has_rebooted || !is_copy(folder) {
        if !has_rebooted {
            procfs::kill_leftovers(folder.uid(), running);
        }
        let processes = folder.load_launch().map(|launch| launch.processes).unwrap_or_default();
        processes.iter().filter_map(|process| process.cgroup.as_ref()).for_each(Cgroup::kill_and_remove);
    }
    Report { ending: Some(Termination::Lost), ..report }
}

/// In a copy of a data folder every Pod looks lost, but its processes are the original's matches.
fn is_copy(folder: &PodFolder) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let supervised = procfs::supervised_folder(folder.uid()).and_then(|path| identity(&path));
    supervised.is_some() && supervised != identity(folder.path())
}

/// Ends a Pod's processes, whatever state its supervisor is in.
pub(crate) async fn stop_and_wait(folder: &PodFolder, grace: Duration) {
    const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
    if let Ok(Some(link)) = SupervisorClient::open(folder).await {
        link.stop(grace);
        // If the supervisor does not exit, its report shows that, and its processes are killed below.
        _ = timeout(grace + EXIT_TIMEOUT, link.exited()).await;
    }
    match folder.load_report() {
        Ok(None | Some(Report { ending: Some(_), .. })) => {}
        unfinished => drop(mark_lost(folder, unfinished.ok().flatten())),
    }
}
