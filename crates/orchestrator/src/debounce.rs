//! Coalesces the runs of a controller that recounts many objects whenever one of them changes.

use std::time::Duration;

use kube::core::ObjectMeta;
use parking_lot::Mutex;
use regatta_conventions::flow_control::TokenBucket;
use regatta_determinism::HashMap;
use regatta_runtime::{Client, Key, Outcome, ReconcileError, Reconciler};
use tokio::time::{Instant, sleep};

/// So many runs go at once after a rest, so that only a lasting stream of changes is ever held up.
const BURST: u32 = 10;
const MIN_SPACING: Duration = Duration::from_millis(200);
/// Counting a server takes about a microsecond, so a large set gets no greater share of the CPU than a small one.
const SPACING_PER_SERVER: Duration = Duration::from_micros(50);

/// An allocation's reply is still passing through the API server when its write shows. The writes that follow from it
/// wait this long, so that the player comes first.
pub(crate) const STATUS_DELAY: Duration = Duration::from_millis(8);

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
        let is_recount = matches!(trigger, Trigger::Recount { .. });
        if let Some(delay) = self.buckets.lock().take(&key, trigger, Instant::now()) {
            return Ok(Outcome::RequeueAfter(delay));
        }
        if is_recount {
            sleep(STATUS_DELAY).await;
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
    use super::*;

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
