//! Coalesces the runs of a controller that recounts many objects whenever one of them changes.

use std::time::Duration;

use futures::{Stream, StreamExt, channel::mpsc, stream};
use kube::{ResourceExt, core::ObjectMeta};
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerState, keys};
use regatta_conventions::flow_control::TokenBucket;
use regatta_determinism::HashMap;
use regatta_runtime::{Cache, Change, Client, Key, Outcome, Predicate, ReconcileError, Reconciler};
use tokio::time::{Instant, sleep_until};

/// So many runs go at once after a rest, so that only a lasting stream of changes is ever held up.
const BURST: u32 = 10;
const MIN_SPACING: Duration = Duration::from_millis(200);
/// Counting a server takes about a microsecond, so a large set gets no greater share of the CPU than a small one.
const SPACING_PER_SERVER: Duration = Duration::from_micros(50);

/// An allocation's reply is still passing through the API server when its write shows, and nothing tells when it is through.
/// The Event and the recounts that follow from it wait this long, so that the player comes first.
pub(crate) const STATUS_DELAY: Duration = Duration::from_millis(8);

/// Leaves allocations to [`after_allocations`].
pub(crate) fn unless_allocation() -> Predicate<GameServer> {
    Predicate::on_update(|old, new| !is_allocation(old, new))
}

/// For each allocation, the key that `key_of` gives for the server as it was, [`STATUS_DELAY`] later.
pub(crate) fn after_allocations(
    servers: Cache<GameServer>,
    key_of: impl Fn(&GameServer) -> Option<Key> + Send + 'static,
) -> impl Stream<Item = Key> + Send {
    // It observes only from its first poll, since nothing would empty a standby's channel.
    let allocations = stream::once(async move {
        let (sender, receiver) = mpsc::unbounded();
        servers.observe(move |change| {
            if let Change::Updated { old, new } = change
                && is_allocation(old, new)
                && let Some(key) = key_of(old)
            {
                _ = sender.unbounded_send((key, Instant::now() + STATUS_DELAY));
            }
        });
        receiver
    });
    allocations.flatten().then(|(key, due)| async move {
        sleep_until(due).await;
        key
    })
}

fn is_allocation(old: &GameServer, new: &GameServer) -> bool {
    // A watch may tell of several writes as one change.
    new.state() == GameServerState::Allocated
        && !new.is_leaving()
        && old.owner_references() == new.owner_references()
        && old.annotations().get(keys::LAST_ALLOCATED) != new.annotations().get(keys::LAST_ALLOCATED)
}

/// What a run of a key is for.
pub(crate) enum Trigger {
    /// A new spec, or a crash that may fail a build. It never waits.
    Urgent,
    /// The object is gone.
    Deleted,
    Recount {
        servers: usize,
    },
}

impl Trigger {
    /// `observed` is the generation that the object's status was written for.
    pub(crate) fn on(metadata: &ObjectMeta, observed: Option<i64>, servers: usize) -> Self {
        if observed == metadata.generation { Self::Recount { servers } } else { Self::Urgent }
    }
}

pub(crate) struct Debounced<R> {
    reconciler: R,
    trigger_of: fn(&R, &Key) -> Trigger,
    buckets: Mutex<Buckets>,
}

impl<R> Debounced<R> {
    pub(crate) fn new(reconciler: R, trigger_of: fn(&R, &Key) -> Trigger) -> Self {
        Self { reconciler, trigger_of, buckets: Mutex::default() }
    }
}

impl<R: Reconciler> Reconciler for Debounced<R> {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let trigger = (self.trigger_of)(&self.reconciler, &key);
        if let Some(delay) = self.buckets.lock().take(&key, trigger, Instant::now()) {
            return Ok(Outcome::RequeueAfter(delay));
        }
        // A delayed retry would pass for a success, and so end the back-off.
        self.reconciler.reconcile(key.clone(), client).await.inspect_err(|_| self.buckets.lock().fill(&key))
    }
}

#[derive(Default)]
struct Buckets(HashMap<Key, TokenBucket>);

impl Buckets {
    /// Takes a token, or says how long it is until there is one.
    fn take(&mut self, key: &Key, trigger: Trigger, now: Instant) -> Option<Duration> {
        if matches!(trigger, Trigger::Deleted) {
            self.fill(key);
        }
        let Trigger::Recount { servers } = trigger else { return None };
        let spacing = MIN_SPACING.max(SPACING_PER_SERVER * u32::try_from(servers).unwrap_or(u32::MAX));
        let bucket = self.0.entry(key.clone()).or_default();
        let delay = bucket.delay(now.into_std(), spacing, BURST);
        if delay.is_zero() {
            bucket.take(now.into_std(), spacing);
        }
        Some(delay).filter(|delay| !delay.is_zero())
    }

    fn fill(&mut self, key: &Key) {
        self.0.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;
    use kube::client::Body;
    use regatta_runtime::Manager;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{CREATED, changed, server_on};

    #[tokio::test(start_paused = true)]
    async fn a_recount_that_has_a_token_does_not_wait() {
        let kube = kube::Client::new(tower::service_fn(|_| pending::<kube::Result<http::Response<Body>>>()), "ns");
        let client = Manager::new(kube).client("test");
        let reconciler = |_: Key, _: Client| async { Ok::<_, ReconcileError>(Outcome::Done) };
        let debounced = Debounced::new(reconciler, |_, _| Trigger::Recount { servers: 1 });

        assert!(matches!(debounced.reconcile(Key::cluster("set"), client).now_or_never(), Some(Ok(Outcome::Done))));
    }

    #[test]
    fn only_an_allocation_is_put_off_and_never_the_end_of_a_server() {
        let ready = server_on("n", "a", GameServerState::Ready);
        let allocated_at = |time: &str| json!({"annotations": {keys::LAST_ALLOCATED: time}});
        let allocated = changed(&ready, json!({"metadata": allocated_at("1"), "status": {"state": "Allocated"}}));
        let joined = changed(&allocated, json!({"metadata": allocated_at("2")}));
        let ended = changed(&joined, json!({"status": {"state": "Shutdown"}}));
        let deleted = changed(&joined, json!({"metadata": {"deletionTimestamp": CREATED}}));

        assert!(is_allocation(&ready, &allocated) && is_allocation(&allocated, &joined));
        assert!([&allocated, &ended, &deleted].iter().all(|new| !is_allocation(&allocated, new)));
    }

    #[test]
    fn ten_recounts_go_at_once_and_later_ones_wait_by_the_size_of_the_set() {
        for (servers, spacing) in [(10, 200), (10_000, 500)] {
            let (mut buckets, key, now) = (Buckets::default(), Key::cluster("set"), Instant::now());
            let spacing = Duration::from_millis(spacing);
            let mut recount = |key, at| buckets.take(key, Trigger::Recount { servers }, at);

            assert_eq!([(); 10].map(|()| recount(&key, now)), [None; 10]);
            assert_eq!([recount(&key, now), recount(&key, now + spacing)], [Some(spacing), None]);
            assert_eq!(recount(&key, now + spacing), Some(spacing));
            assert_eq!(buckets.take(&key.sibling("other"), Trigger::Recount { servers }, now), None);
            assert_eq!(buckets.take(&key, Trigger::Urgent, now), None);
            assert!(buckets.take(&key, Trigger::Recount { servers }, now).is_some());
            buckets.take(&key, Trigger::Deleted, now);
            assert!(!buckets.0.contains_key(&key));
        }
    }
}
