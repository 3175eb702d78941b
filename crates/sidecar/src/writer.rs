//! Sends the game's writes at once and in order. Those that come while one is under way share the next.

use std::{mem, sync::Arc, time::Duration};

use http::StatusCode;
use regatta_conventions::flow_control::TokenBucket;
use regatta_model::{GameServerState, outage::SDK_TIMEOUT};
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tracing::{debug, error, warn};

use crate::{
    api::{Api, Error},
    patch,
    pending::{BatchRequest, PendingWrites},
    sdk::Sdk,
    server::GameServer,
};

/// After this many conflicts in a row, another writer is taken to leave no gap.
const CONFLICTS_BEFORE_CLAIMING_TURN: u32 = 2;
/// Short, since the allocator waits only a few seconds for the writes that were kept through an outage.
const MAX_BACKOFF: Duration = Duration::from_millis(800);
/// After a burst, what is not urgent is sent once in this time.
const METADATA_INTERVAL: Duration = Duration::from_millis(200);
const METADATA_BURST: u32 = 10;

pub(crate) struct Writer<'a> {
    api: &'a Arc<Api>,
    sdk: &'a Sdk,
    /// The API has decided a write, for it or against it.
    progress: Notify,
    went_offline: Notify,
}

enum SendResult {
    Done,
    /// Another writer came first, and the newer version is known.
    Conflict,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(api: &'a Arc<Api>, sdk: &'a Sdk) -> Self {
        Self { api, sdk, progress: Notify::new(), went_offline: Notify::new() }
    }

    pub(crate) async fn run(self) {
        tokio::join!(self.write_all(), self.time_out_calls());
    }

    /// One timer serves all calls. A game may cancel each call before a timer of its own would notice the outage.
    async fn time_out_calls(&self) {
        loop {
            self.sdk.pending_until(PendingWrites::has_waiting_call).await;
            tokio::select! {
                biased;
                () = self.progress.notified() => {}
                () = self.sdk.pending_until(|pending| !pending.has_waiting_call()) => {}
                () = sleep(SDK_TIMEOUT) => {
                    warn!("the API server is silent, so calls are answered from the last version seen until it is back");
                    self.sdk.with_pending(PendingWrites::go_offline);
                    self.went_offline.notify_waiters();
                }
            }
        }
    }

    async fn write_all(&self) {
        self.sdk.loaded().await;
        let mut bucket = TokenBucket::default();
        loop {
            self.wait_for_work(&bucket).await;
            let is_rate_limited = !self.sdk.read_pending(PendingWrites::is_urgent);
            if self.store_batch().await && is_rate_limited {
                bucket.take(Instant::now().into_std(), METADATA_INTERVAL);
            }
        }
    }

    async fn wait_for_work(&self, bucket: &TokenBucket) {
        self.sdk.pending_until(|pending| !pending.is_idle()).await;
        let delay = bucket.delay(Instant::now().into_std(), METADATA_INTERVAL, METADATA_BURST);
        // Even a wait of no length lasts until the timer's next tick.
        if !delay.is_zero() {
            // Either way it is time to write.
            _ = timeout(delay, self.sdk.pending_until(PendingWrites::is_urgent)).await;
        }
    }

    /// Retries until a batch is stored, or no retry can help. Returns whether anything was sent.
    async fn store_batch(&self) -> bool {
        let mut retries = self.api.retries(MAX_BACKOFF);
        let mut conflicts = 0;
        let mut has_sent = false;
        let mut has_reconnected = false;
        while let Some((request, held)) =
            self.sdk.with_pending(|pending| Some((pending.begin_batch(nonce())?, pending.stored().clone())))
        {
            has_sent = true;
            let sent = tokio::select! {
                biased;
                sent = self.send(request, &held, conflicts) => sent,
                // A peer that has vanished says nothing, and TCP would take minutes to give it up.
                () = self.went_offline.notified() => {
                    self.api.reconnect();
                    has_reconnected = true;
                    continue;
                }
            };
            if sent.is_ok() && mem::take(&mut has_reconnected) {
                self.api.connection_replaced.notify_waiters();
            }
            match sent {
                Ok(SendResult::Done) => {
                    self.progress.notify_waiters();
                    break;
                }
                // Each conflict takes a write by someone else, so these retries need no back-off.
                Ok(SendResult::Conflict) => {
                    self.progress.notify_waiters();
                    conflicts += 1;
                }
                Err(error) => {
                    if retries.is_first_failure() {
                        warn!("cannot write to the GameServer, and will keep trying: {error}");
                    }
                    retries.wait(Some(&error)).await;
                }
            }
        }
        has_sent
    }

    async fn send(
        &self,
        request: BatchRequest,
        held: &Arc<GameServer>,
        earlier_conflicts: u32,
    ) -> Result<SendResult, Error> {
        let BatchRequest::Write { patch, new_state, clamped } = request else {
            self.list(held).await?;
            self.sdk.with_pending(PendingWrites::ack_read);
            return Ok(SendResult::Done);
        };
        match self.patch(&patch).await {
            Ok(written) => self.report(written, new_state, &clamped),
            Err(Error::Refused { code: StatusCode::NOT_FOUND, .. }) => {
                self.sdk.with_pending(PendingWrites::observe_deletion);
            }
            Err(conflict @ Error::Refused { code: StatusCode::CONFLICT, .. }) => {
                self.catch_up(held, earlier_conflicts).await?;
                return if self.is_stale(held) { Ok(SendResult::Conflict) } else { Err(conflict) };
            }
            Err(error) if error.is_permanent() => {
                if let Some(change) = self.sdk.with_pending(|pending| pending.bisect(&error.to_string())) {
                    error!("dropping a change to the {}: {error}", change.describe());
                }
            }
            Err(error) => return Err(error),
        }
        Ok(SendResult::Done)
    }

    async fn catch_up(&self, held: &Arc<GameServer>, earlier_conflicts: u32) -> Result<(), Error> {
        // A client that writes back to back learns each new version first, from its own reply, and so wins
        // every race. After a write with no precondition, it is this sidecar that learns first.
        if earlier_conflicts + 1 >= CONFLICTS_BEFORE_CLAIMING_TURN
            && let Err(error) = self.patch(&patch::claim_turn(&nonce())).await
        {
            debug!("cannot ask for a turn: {error}");
        }
        if !self.is_stale(held) {
            self.list(held).await?;
        }
        Ok(())
    }

    fn is_stale(&self, held: &Arc<GameServer>) -> bool {
        self.sdk.read_pending(|pending| !Arc::ptr_eq(pending.stored(), held))
    }

    async fn patch(&self, patch: &Value) -> Result<Arc<GameServer>, Error> {
        let written = Arc::new(self.api.patch(patch).await?);
        self.sdk.with_pending(|pending| pending.observe(written.clone()));
        Ok(written)
    }

    async fn list(&self, held: &Arc<GameServer>) -> Result<(), Error> {
        let listed = self.api.list().await?;
        self.sdk.with_pending(|pending| pending.observe_list(held, listed.server.map(Arc::new)));
        Ok(())
    }

    fn report(&self, written: Arc<GameServer>, new_state: Option<GameServerState>, clamped: &[String]) {
        for subject in clamped {
            warn!("another writer changed the {subject} while the API was out of reach; the game's change did not fit");
        }
        // The orchestrator records an event for Ready a moment later, and each event costs the API a write.
        let Some(state) = new_state.filter(|state| *state != GameServerState::RequestReady) else { return };
        let api = self.api.clone();
        // In the background, so that the next write does not wait for it.
        tokio::spawn(async move {
            if let Err(error) = api.report(&written, state).await {
                debug!("dropping an event: {error}");
            }
        });
    }
}

fn nonce() -> String {
    format!("{:x}", fastrand::u64(..))
}
