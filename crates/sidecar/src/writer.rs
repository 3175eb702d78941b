//! Writes the game's changes at once and in order. Those that come while one write is under way, or
//! waits for its turn, share the next.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use regatta_model::GameServerState;
use tokio::time::{Instant, timeout};
use tracing::{debug, error, warn};

use crate::{
    api::{Api, Error},
    changes::Change,
    ledger::Ledger,
    pace::Pace,
    patch::{self, Write},
    sdk::Sdk,
    server::GameServer,
};

/// After this many conflicts in a row, another writer is taken to leave no gap.
const CONFLICTS_BEFORE_CUTTING_IN: u32 = 2;
/// Allocation resumes as soon as there is room, and a server that took itself must not look Ready by then.
const FULL_DISK_RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Writer<'a> {
    pub(crate) api: &'a Arc<Api>,
    pub(crate) sdk: &'a Sdk,
}

impl Writer<'_> {
    pub(crate) async fn run(self) {
        self.sdk.loaded().await;
        let mut pace = Pace::new(Instant::now());
        loop {
            self.wait_for_turn(&pace).await;
            self.sdk.with_ledger(|ledger| ledger.seal(nonce()));
            if let Some(write) = self.sdk.with_ledger(Ledger::write) {
                pace.spend(Instant::now());
                self.store(write).await;
            }
        }
    }

    async fn wait_for_turn(&self, pace: &Pace) {
        let changes_state = |ledger: &Ledger| ledger.pending().iter().any(|change| matches!(change, Change::State(_)));
        self.sdk.ledger_until(|ledger| !ledger.pending().is_empty()).await;
        let (soonest, latest) = (pace.delay(true, Instant::now()), pace.delay(false, Instant::now()));
        // Even a sleep of no length lasts until the timer's next tick.
        if !soonest.is_zero() {
            tokio::time::sleep(soonest).await;
        }
        if latest > soonest {
            _ = timeout(latest - soonest, self.sdk.ledger_until(changes_state)).await;
        }
    }

    /// Retries until the batch is stored, or no retry can help.
    async fn store(&self, first: Write) {
        let (mut next, mut conflicts, mut backoff) = (Some(first), 0, self.api.backoff());
        while let Some(write) = next {
            match self.api.patch(&write.patch).await {
                Ok(written) => return self.finish(write, written),
                Err(Error::Refused { code: StatusCode::NOT_FOUND, .. }) => return self.sdk.with_ledger(Ledger::settle),
                // Each conflict takes a write by someone else, so these retries need no pace of their own.
                Err(Error::Refused { code: StatusCode::CONFLICT, .. }) if self.catch_up(&write, conflicts).await => {
                    conflicts += 1;
                }
                Err(Error::Refused { code: StatusCode::INSUFFICIENT_STORAGE, .. }) if write.new_state.is_some() => {
                    tokio::time::sleep(FULL_DISK_RETRY).await;
                }
                Err(error) if error.is_lasting() => {
                    if let Some(change) = self.sdk.with_ledger(Ledger::narrow) {
                        let (kind, name) = change.subject();
                        error!("dropping a change to the {kind} {name}: {error}");
                    }
                    return;
                }
                Err(error) => {
                    if backoff.is_fresh() {
                        warn!("cannot write to the GameServer, and will keep trying: {error}");
                    }
                    backoff.wait().await;
                }
            }
            next = self.sdk.with_ledger(Ledger::write);
        }
    }

    /// Returns whether it knows of a newer version than the one that `lost` was made from.
    async fn catch_up(&self, lost: &Write, earlier_conflicts: u32) -> bool {
        let learn = |server| self.sdk.with_ledger(|ledger| ledger.observe(Arc::new(server)));
        let is_caught_up = || self.sdk.with_ledger(|ledger| ledger.stored().version() > lost.from_version);
        // One who writes back to back always hears of the newest version first, in its own reply, and so
        // wins every race. A write with no precondition turns the tables: the next reply is ours.
        if earlier_conflicts + 1 >= CONFLICTS_BEFORE_CUTTING_IN {
            self.api.patch(&patch::claim_turn(&nonce())).await.into_iter().for_each(learn);
        }
        if !is_caught_up() {
            self.api.list().await.into_iter().filter_map(|listed| listed.server).for_each(learn);
        }
        is_caught_up()
    }

    fn finish(&self, write: Write, written: GameServer) {
        let written = Arc::new(written);
        self.sdk.with_ledger(|ledger| {
            ledger.settle();
            ledger.observe(written.clone());
        });
        for name in write.cut_short {
            warn!("{name} reached its limit through another's change, so a part of the game's was left out");
        }
        // The orchestrator tells of Ready a moment later, and each event costs the API a write.
        if let Some(state) = write.new_state.filter(|state| *state != GameServerState::RequestReady) {
            self.report(written, state);
        }
    }

    /// In the background, so that the next write does not wait for it.
    fn report(&self, server: Arc<GameServer>, state: GameServerState) {
        let api = self.api.clone();
        tokio::spawn(async move {
            if let Err(error) = api.report(&server, state).await {
                debug!("dropping an event: {error}");
            }
        });
    }
}

fn nonce() -> String {
    format!("{:x}", fastrand::u64(..))
}
