//! Drives the queue: starts runs, and holds each key back until the caches show what it wrote.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tracing::{Instrument, debug, error, info_span, warn};

use super::{
    Outcome, Reconciler,
    queue::{Next, Queue},
};
use crate::{Client, Key, Shutdown, client::Writes};

/// A write that a cache missed altogether, across a re-list, must not stall its key for good.
const LONGEST_WAIT_FOR_CACHES: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct SharedQueue {
    queue: Mutex<Queue>,
    added: Notify,
}

impl SharedQueue {
    pub(super) fn add(&self, keys: Vec<Key>) {
        if !keys.is_empty() {
            let mut queue = self.queue.lock();
            keys.into_iter().for_each(|key| queue.add(key));
            self.added.notify_one();
        }
    }
}

/// Runs until the shutdown, and then lets the runs in progress finish.
pub(super) async fn run(
    name: &str,
    shared: &SharedQueue,
    mut triggers: impl Stream<Item = Key> + Unpin,
    workers: usize,
    reconciler: impl Reconciler,
    client: Client,
    shutdown: Shutdown,
) {
    let reconciler = Arc::new(reconciler);
    let mut runs = JoinSet::new();
    // These hold no worker.
    let mut waits = FuturesUnordered::new();
    while !shutdown.is_requested() {
        while runs.len() < workers {
            let Some(key) = shared.queue.lock().start(Instant::now()) else { break };
            let span = info_span!("reconcile", controller = name, %key);
            runs.spawn(run_once(reconciler.clone(), key, client.clone()).instrument(span));
        }
        let timer = shared.queue.lock().next_timer().filter(|_| runs.len() < workers);
        tokio::select! {
            () = shutdown.requested() => {}
            () = shared.added.notified() => {}
            () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            Some(key) = triggers.next() => shared.add(vec![key]),
            Some(Ok((key, next, writes))) = runs.join_next() => waits.push(wait_for_caches(key, next, writes)),
            Some((key, next)) = waits.next() => shared.queue.lock().finish(key, next, Instant::now()),
        }
    }
    while runs.join_next().await.is_some() {}
}

async fn run_once(reconciler: Arc<impl Reconciler>, key: Key, client: Client) -> (Key, Next, Writes) {
    let (client, writes) = client.for_run();
    let run = AssertUnwindSafe(async { reconciler.reconcile(key.clone(), client).await });
    let next = match run.catch_unwind().await {
        Ok(Ok(Outcome::Done)) => Next::Rest,
        Ok(Ok(Outcome::RequeueAfter(delay))) => Next::after(delay, Instant::now()),
        Ok(Err(error)) if error.is_final() => {
            error!(%error, "giving up until the next change");
            Next::Rest
        }
        Ok(Err(error)) if error.is_lost_race() => {
            debug!(%error, "another writer came first");
            Next::Retry
        }
        Ok(Err(error)) => {
            warn!(%error, "will retry");
            Next::Retry
        }
        Err(_) => {
            error!("the reconciler panicked; will retry");
            Next::Retry
        }
    };
    (key, next, writes)
}

async fn wait_for_caches(key: Key, next: Next, writes: Writes) -> (Key, Next) {
    if timeout(LONGEST_WAIT_FOR_CACHES, writes.until_cached()).await.is_err() {
        warn!(%key, "going on, though a cache has not shown this key's last writes");
    }
    (key, next)
}
