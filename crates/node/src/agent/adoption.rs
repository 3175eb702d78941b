//! Takes over the Pods of an earlier run.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, core::Status};
use regatta_runtime::{Error, Key};
use tokio::time::timeout;
use tracing::warn;

use super::{Shared, StartError};
use crate::{
    folder::{PodFolder, pod_folders},
    running::{PARALLEL_FLUSHES, flush_sdk},
    supervisor::RECONNECT,
    supervisor_client::ask,
};

const INSUFFICIENT_STORAGE: u16 = 507;
/// All at once, their handshakes would keep the first allocations waiting.
const PARALLEL_RECONNECTS: usize = 4;
/// It only frees the turn. A supervisor that is frozen, or of an older release, gives no answer.
const RECONNECT_TIMEOUT: Duration = Duration::from_millis(100);

impl Shared {
    /// Gives the folders of the Pods that were bound.
    pub(super) async fn adopt(self: &Arc<Self>) -> Result<Vec<PodFolder>, StartError> {
        let pods = Api::<Pod>::all(self.client.kube().clone()).list(&Default::default()).await;
        let mut pods = pods.map_err(Error::from)?.items;
        let uids: HashSet<_> = pods.iter().filter_map(Pod::uid).collect();
        let ownerless = pod_folders(&self.config.dir)?.into_iter().filter(|folder| !uids.contains(folder.uid()));
        join_all(ownerless.map(|folder| self.discard(folder))).await;

        // A Pod that is deleted before the cache has listed it would otherwise never be cleaned up.
        for pod in &pods {
            // The receiver lives until `start` returns.
            _ = self.wake.unbounded_send(Key::of(pod));
        }

        // Only bound Pods: their ports must be claimed before any other Pod asks for one.
        pods.retain(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()));
        let adoptions = stream::iter(&pods).map(|pod| self.adopt_pod(pod)).buffer_unordered(PARALLEL_FLUSHES);
        let refusals: Vec<_> = adoptions.collect().await;
        // Dead games would still look Ready, and could be allocated as soon as the disk has space again.
        match refusals.into_iter().flatten().next() {
            Some(refusal) => Err(Error::Refused(refusal.boxed()).into()),
            None => Ok(pods.iter().filter_map(Pod::uid).map(|uid| self.folder(&uid)).collect()),
        }
    }

    /// Gives the API's refusal, if the disk is full.
    async fn adopt_pod(self: &Arc<Self>, pod: &Pod) -> Option<Status> {
        let key = Key::of(pod);
        self.track(&key, Some(pod));
        // A game that allocated itself in the meantime must not look Ready to the allocator.
        if let Some(connection) = flush_sdk(&self.folder(&pod.uid().unwrap_or_default())).await {
            self.listen_to(&key, connection);
        }
        let error = self.sync(&key, Some(pod), &self.client).await.err()?;
        let refusal = error.cause().downcast_ref().and_then(Error::status);
        let full_disk = refusal.filter(|refusal| refusal.code == INSUFFICIENT_STORAGE).cloned();
        if full_disk.is_none() {
            warn!(%error, "cannot adopt Pod {key} yet");
        }
        full_disk
    }
}

/// Tells the SDK servers that the API is back, a few at a time.
pub(super) async fn reconnect_sdks(folders: Vec<PodFolder>) {
    let reconnects = stream::iter(folders).for_each_concurrent(PARALLEL_RECONNECTS, |folder| async move {
        // One that misses this comes back by itself within seconds.
        _ = timeout(RECONNECT_TIMEOUT, ask(&folder, RECONNECT)).await;
    });
    reconnects.await;
}
