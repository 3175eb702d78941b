//! Takes over the Pods of an earlier run.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, channel::mpsc, future::join_all, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, core::Status};
use regatta_api::GameServer;
use regatta_runtime::{Cache, Change, Error, Key};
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
    pub(super) async fn adopt(self: &Arc<Self>) -> Result<HashMap<Key, PodFolder>, StartError> {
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
        stream::iter(&pods).for_each_concurrent(PARALLEL_FLUSHES, |pod| self.flush(pod)).await;
        // Only now, since a game may end while a frozen supervisor holds the flushes up.
        let adoptions = stream::iter(&pods).map(|pod| self.store_exits(pod)).buffer_unordered(PARALLEL_FLUSHES);
        let refusals: Vec<_> = adoptions.collect().await;
        // Dead games would still look Ready, and could be allocated as soon as the disk has space again.
        match refusals.into_iter().flatten().next() {
            Some(refusal) => Err(Error::Refused(refusal.boxed()).into()),
            None => Ok(pods.iter().filter_map(|pod| Some((Key::of(pod), self.folder(&pod.uid()?)))).collect()),
        }
    }

    /// A game that allocated itself in the meantime must not look Ready to the allocator.
    async fn flush(self: &Arc<Self>, pod: &Pod) {
        let key = Key::of(pod);
        self.track(&key, Some(pod));
        if let Some(connection) = flush_sdk(&self.folder(&pod.uid().unwrap_or_default())).await {
            self.listen_to(&key, connection);
        }
    }

    /// Gives the API's refusal, if the disk is full.
    async fn store_exits(self: &Arc<Self>, pod: &Pod) -> Option<Status> {
        let key = Key::of(pod);
        let error = self.sync(&key, Some(pod), &self.client).await.err()?;
        let refusal = error.cause().downcast_ref().and_then(Error::status);
        let full_disk = refusal.filter(|refusal| refusal.code == INSUFFICIENT_STORAGE).cloned();
        if full_disk.is_none() {
            warn!(%error, "cannot adopt Pod {key} yet");
        }
        full_disk
    }
}

/// Tells the SDK servers of the adopted Pods that the API is back.
pub(super) fn reconnect_sdks(
    servers: &Cache<GameServer>,
    adopted: HashMap<Key, PodFolder>,
) -> impl Future<Output = ()> + use<> {
    let (changes, changed) = mpsc::unbounded();
    servers.observe(move |change| {
        if let Change::Updated { new, .. } = change
            && !changes.is_closed()
        {
            _ = changes.unbounded_send(Key::of(&**new));
        }
    });
    async move {
        let adopted = &adopted;
        let reconnect = |key| async move {
            let Some(folder) = adopted.get(&key) else { return };
            // One that misses this comes back by itself within seconds.
            _ = timeout(RECONNECT_TIMEOUT, ask(folder, RECONNECT)).await;
        };
        call_in_turn(adopted.keys().cloned().collect(), changed, reconnect).await;
    }
}

/// Calls all, a few at a time. One whose server has changed is called at once, since its players are on their way.
async fn call_in_turn<F: Future<Output = ()>>(
    all: Vec<Key>,
    changed: impl Stream<Item = Key>,
    call: impl Fn(Key) -> F,
) {
    tokio::select! {
        () = stream::iter(all).for_each_concurrent(PARALLEL_RECONNECTS, &call) => {}
        () = changed.chain(stream::pending()).for_each_concurrent(None, &call) => {}
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn a_server_that_changes_does_not_wait_for_its_turn() {
        let all = Vec::from_iter((0..100).map(|number| Key::new("games", &number.to_string())));
        let called = Mutex::new(HashSet::new());
        let never_answers = |key| {
            called.lock().insert(key);
            pending()
        };

        call_in_turn(all.clone(), stream::iter([all[99].clone()]), never_answers).now_or_never();

        assert_eq!(called.into_inner(), HashSet::from_iter([&all[..PARALLEL_RECONNECTS], &all[99..]].concat()));
    }
}
