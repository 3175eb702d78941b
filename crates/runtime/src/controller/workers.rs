//! Drives the queue: starts runs, and holds each key back until the caches show what it wrote.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tracing::{Instrument, debug, error, info_span, warn};

use super::{
    Outcome, Reconciler,
    queue::{Priority, Queue, Requeue},
    rate_limiter::RateLimiter,
};
use crate::{
    Client, Key, Metrics, Shutdown,
    client::Writes,
    metrics::{ControllerMetrics, ReconcileResult},
};

/// A write that a cache missed altogether, across a re-list, must not stall its key for good.
const CACHE_WAIT_TIMEOUT: Duration = Duration::from_secs(30);
/// A fixed delay. A back-off that doubles could outlast a full disk by as long as that lasted.
const FULL_DISK_RETRY: Duration = Duration::from_secs(3);

pub(super) struct SharedQueue {
    queue: Mutex<Queue>,
    added: Notify,
    metrics: ControllerMetrics,
}

impl SharedQueue {
    pub(super) fn new(name: &str, rate_limiter: RateLimiter, workers: usize, metrics: &Metrics) -> Arc<Self> {
        let queue = Mutex::new(Queue::new(rate_limiter));
        let shared =
            Arc::new(Self { queue, added: Notify::new(), metrics: metrics.instruments().of_controller(name, workers) });
        let scraped = shared.clone();
        metrics.before_scrape(move || {
            let queue = scraped.queue.lock();
            scraped.metrics.show_queue(queue.depth(), queue.adds(), queue.running_times(Instant::now()).collect());
        });
        shared
    }

    pub(super) fn add(&self, keys: Vec<Key>, priority: Priority) {
        if !keys.is_empty() {
            let mut queue = self.queue.lock();
            let now = Instant::now();
            keys.into_iter().for_each(|key| queue.add(key, priority, now));
            self.added.notify_one();
        }
    }
}

pub(super) struct Workers<R> {
    pub(super) name: String,
    pub(super) queue: Arc<SharedQueue>,
    pub(super) count: usize,
    pub(super) timeout: Duration,
    pub(super) reconciler: Arc<R>,
    pub(super) client: Client,
}

impl<R: Reconciler> Workers<R> {
    /// Runs until the shutdown, and then lets the runs in progress finish.
    pub(super) async fn run(self, shutdown: Shutdown) {
        let workers = Arc::new(self);
        let mut runs = JoinSet::new();
        let shared = &workers.queue;
        // A key that waits for the caches takes up no worker.
        let mut waits = FuturesUnordered::new();
        while !shutdown.is_requested() {
            while runs.len() < workers.count {
                let Some((key, waited)) = shared.queue.lock().start(Instant::now()) else { break };
                shared.metrics.run_starts(waited);
                let span = info_span!("reconcile", controller = workers.name, %key);
                runs.spawn(workers.clone().run_once(key).instrument(span));
            }
            let timer = shared.queue.lock().next_timer().filter(|_| runs.len() < workers.count);
            tokio::select! {
                biased;
                () = shutdown.requested() => {}
                Some(Ok((key, next, writes))) = runs.join_next() => waits.push(wait_for_caches(key, next, writes)),
                Some((key, next)) = waits.next() => shared.queue.lock().finish(key, next, Instant::now()),
                () = shared.added.notified() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            }
        }
        while runs.join_next().await.is_some() {}
    }

    async fn run_once(self: Arc<Self>, key: Key) -> (Key, Requeue, Writes) {
        let (client, writes) = self.client.for_run();
        let started = Instant::now();
        let metrics = &self.queue.metrics;
        let run = AssertUnwindSafe(async { self.reconciler.reconcile(key.clone(), client).await });
        let (result, next) = match timeout(self.timeout, run.catch_unwind()).await {
            Ok(Ok(Ok(Outcome::Done))) => (ReconcileResult::Success, Requeue::No),
            Ok(Ok(Ok(Outcome::RequeueAfter(delay)))) => {
                (ReconcileResult::RequeueAfter, Requeue::after(delay, Instant::now()))
            }
            Ok(Ok(Err(error))) if error.is_terminal() => {
                error!(%error, "giving up until the next change");
                (ReconcileResult::TerminalError, Requeue::No)
            }
            Ok(Ok(Err(error))) if error.is_lost_race() => {
                debug!(%error, "another writer came first");
                (ReconcileResult::Conflict, Requeue::WithBackoff)
            }
            Ok(Ok(Err(error))) if error.is_full_disk() => {
                debug!(%error, "will retry");
                (ReconcileResult::Error, Requeue::after(FULL_DISK_RETRY, Instant::now()))
            }
            Ok(Ok(Err(error))) => {
                warn!(%error, "will retry");
                (ReconcileResult::Error, Requeue::WithBackoff)
            }
            Ok(Err(_)) => {
                error!("the reconciler panicked; will retry");
                (ReconcileResult::Panic, Requeue::WithBackoff)
            }
            Err(_) => {
                warn!("the run took longer than {:?}; will retry", self.timeout);
                (ReconcileResult::Timeout, Requeue::WithBackoff)
            }
        };
        metrics.run_ends(result, started.elapsed());
        (key, next, writes)
    }
}

async fn wait_for_caches(key: Key, next: Requeue, writes: Writes) -> (Key, Requeue) {
    if timeout(CACHE_WAIT_TIMEOUT, writes.until_cached()).await.is_err() {
        warn!(%key, "going on, though a cache has not shown this key's last writes");
    }
    (key, if writes.is_any_missing() { Requeue::WithBackoff } else { next })
}
