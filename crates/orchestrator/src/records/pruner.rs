//! Deletes the records that are past their bounds.
//!
//! It lists them each time. With a cache, a missing CRD or right would keep every controller from starting.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, stream};
use regatta_api::GameServerRecord;
use regatta_determinism::Watched;
use regatta_runtime::{Client, Error, IgnoreNotFound, Manager, Scope};
use tokio::time::{error::Elapsed, sleep, timeout};
use tracing::warn;

use super::retention;
use crate::settings::MAX_RETRY;

/// Past this many writes since the last pass began, records wait. So the bounds hold however fast servers end.
const MAX_UNPRUNED: usize = 500;
/// A pass follows a write after this long, so that many writes share its list.
const PASS_DELAY: Duration = Duration::from_secs(5);
/// Without a write, records only grow old.
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);
const PARALLEL_DELETES: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Pruner {
    /// The writes that no finished pass has seen.
    unpruned: Watched<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("no more records are written until the old ones can be deleted")]
pub(super) struct Behind;

impl Pruner {
    pub(super) fn install(manager: &mut Manager) -> Self {
        let pruner = Self::default();
        let (running, client) = (pruner.clone(), manager.client("record-controller"));
        manager.add_leader_task("pruning records", |shutdown| async move {
            tokio::select! {
                biased;
                () = running.run(&client) => {}
                () = shutdown.requested() => {}
            }
            Ok::<_, Infallible>(())
        });
        pruner
    }

    pub(super) fn note_write(&self) {
        self.unpruned.modify(|writes| *writes += 1);
    }

    pub(super) async fn until_caught_up(&self) -> Result<(), Behind> {
        self.until(CATCH_UP_TIMEOUT, |writes| writes < MAX_UNPRUNED).await.map_err(|_| Behind)
    }

    async fn until(&self, limit: Duration, holds: impl Fn(usize) -> bool) -> Result<(), Elapsed> {
        timeout(limit, self.unpruned.until(|writes| holds(*writes))).await
    }

    async fn run(&self, client: &Client) {
        loop {
            let seen = self.unpruned.read(|writes| *writes);
            match prune(client).await {
                Ok(()) => self.unpruned.modify(|writes| *writes -= seen),
                Err(error) => {
                    warn!(%error, "cannot delete old records");
                    sleep(MAX_RETRY).await;
                }
            }
            // A pass follows each of these waits, however it ends.
            _ = self.until(IDLE_INTERVAL, |writes| writes > 0).await;
            _ = self.until(PASS_DELAY, |writes| writes >= MAX_UNPRUNED / 2).await;
        }
    }
}

async fn prune(client: &Client) -> Result<(), Error> {
    let records = client.list_live::<GameServerRecord>(Scope::all()).await?;
    let deletes = Vec::from_iter(
        retention::excess(&records, regatta_determinism::now()).into_iter().map(|record| client.delete(record)),
    );
    let results: Vec<_> = stream::iter(deletes).buffer_unordered(PARALLEL_DELETES).collect().await;
    results.into_iter().try_for_each(|deleted| deleted.ignore_not_found().map(drop))
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, sync::Arc};

    use jiff::{SignedDuration, Timestamp};
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;

    /// Records as JSON, by name.
    type Stored = Arc<Mutex<BTreeMap<String, String>>>;

    /// An API that answers a deletion after 10 ms, with this code.
    fn client(stored: Stored, deletion_code: u16) -> Client {
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let stored = stored.clone();
            async move {
                let (code, body) = if request.method() == http::Method::DELETE {
                    sleep(Duration::from_millis(10)).await;
                    if deletion_code == 200 {
                        stored.lock().remove(request.uri().path().rsplit('/').next().unwrap());
                    }
                    (deletion_code, "{}".to_owned())
                } else {
                    let items = Vec::from_iter(stored.lock().values().cloned()).join(",");
                    (200, format!(r#"{{"metadata": {{}}, "items": [{items}]}}"#))
                };
                http::Response::builder().status(code).body(Body::from(body.into_bytes()))
            }
        });
        Manager::new(kube::Client::new(service, "default")).client("test")
    }

    /// Writes the records of 10,000 crashes as fast as it may. Returns the most at any time, and the names at the end.
    async fn crash_loop(deletion_code: u16) -> (usize, Vec<String>) {
        let (stored, pruner, start) = (Stored::default(), Pruner::default(), Timestamp::now());
        let client = client(stored.clone(), deletion_code);
        let mut most = 0;
        let crash = async {
            for number in 0..10_000 {
                pruner.until_caught_up().await?;
                let name = format!("{number:04}");
                let metadata = json!({"name": name, "namespace": "ns", "resourceVersion": "1"});
                let spec = json!({"reason": "ExitCode", "endedAt": start + SignedDuration::from_millis(number)});
                stored.lock().insert(name, json!({"metadata": metadata, "spec": spec}).to_string());
                pruner.note_write();
                most = most.max(stored.lock().len());
            }
            pruner.until(CATCH_UP_TIMEOUT, |writes| writes == 0).await.map_err(|_| Behind)
        };
        tokio::select! {
            () = pruner.run(&client) => {}
            crashed = crash => assert_eq!(crashed.is_ok(), deletion_code == 200),
        }
        (most, stored.lock().keys().cloned().collect())
    }

    #[tokio::test(start_paused = true)]
    async fn ten_thousand_crashes_never_outrun_the_deletions() {
        let (most, kept) = crash_loop(200).await;
        assert_eq!(most, 100 + MAX_UNPRUNED);
        assert_eq!(kept, Vec::from_iter([0].into_iter().chain(9901..10_000).map(|number| format!("{number:04}"))));
    }

    #[tokio::test(start_paused = true)]
    async fn records_stop_when_none_can_be_deleted() {
        assert_eq!(crash_loop(403).await.0, MAX_UNPRUNED);
    }
}
