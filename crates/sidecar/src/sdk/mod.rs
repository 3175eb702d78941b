//! What each SDK call means, whichever protocol carried it and wherever the server is stored.

mod counters_and_lists;
mod lifecycle;
mod metadata;
mod players;
mod seat_expiry;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

pub(crate) use self::counters_and_lists::is_list_field;
use crate::{
    broadcaster::Broadcaster,
    call::{Call, SdkResult},
    changes::Change,
    health::HealthMonitor,
    pending::PendingWrites,
    server::GameServer,
};

/// Where a sidecar and local mode differ.
pub(crate) trait Mode: Send + Sync {
    fn on_call_received(&self, name: &str, arguments: &[&str]);
    /// A write has been queued.
    fn on_write_queued(&self, sdk: &Sdk);
}

/// Clones share one server.
#[derive(Clone)]
pub(crate) struct Sdk(Arc<Shared>);

struct Shared {
    mode: Box<dyn Mode>,
    pending: Mutex<PendingWrites>,
    pending_changed: Notify,
    broadcaster: Broadcaster,
    health_monitor: HealthMonitor,
}

impl Sdk {
    pub(crate) fn new(mode: impl Mode + 'static) -> Self {
        Self(Arc::new(Shared {
            mode: Box::new(mode),
            pending: Mutex::default(),
            pending_changed: Notify::new(),
            broadcaster: Broadcaster::new(),
            health_monitor: HealthMonitor::new(),
        }))
    }

    pub(crate) fn health_monitor(&self) -> &HealthMonitor {
        &self.0.health_monitor
    }

    pub(crate) fn broadcaster(&self) -> &Broadcaster {
        &self.0.broadcaster
    }

    /// Waits until the server has been seen, and gives its newest stored version.
    pub(crate) async fn loaded(&self) -> Arc<GameServer> {
        self.0.broadcaster.get().await;
        self.read_pending(|pending| pending.stored().clone())
    }

    pub(crate) fn read_pending<T>(&self, read: impl FnOnce(&PendingWrites) -> T) -> T {
        read(&self.0.pending.lock())
    }

    pub(crate) fn with_pending<T>(&self, act: impl FnOnce(&mut PendingWrites) -> T) -> T {
        let outcome = act(&mut self.0.pending.lock());
        self.0.pending_changed.notify_waiters();
        outcome
    }

    pub(crate) async fn pending_until(&self, holds: impl Fn(&PendingWrites) -> bool) {
        loop {
            let changed = self.0.pending_changed.notified();
            if self.read_pending(&holds) {
                return;
            }
            changed.await;
        }
    }

    fn log_call(&self, call: &str, arguments: &[&str]) {
        self.0.mode.on_call_received(call, arguments);
    }

    /// The server, with the writes that have been answered but not yet stored.
    async fn expected(&self) -> GameServer {
        self.loaded().await;
        self.read_pending(PendingWrites::expected)
    }

    /// Answers once the call is stored, or once the API has been silent for too long.
    async fn store(&self, call: Call) -> SdkResult {
        self.store_with(&|_| Ok(call.clone())).await
    }

    /// Like `store`, for a call that is made from the pending ones. No other call can come in between.
    async fn store_with(&self, make: &(dyn Fn(&PendingWrites) -> SdkResult<Call> + Sync)) -> SdkResult {
        let answer = self.with_pending(|pending| make(pending).map(|call| pending.call(call)))?;
        self.0.mode.on_write_queued(self);
        answer.await.unwrap_or_else(|_| Err(Status::unavailable("the SDK server is stopping")))
    }

    /// Queues a change that no caller waits for.
    pub(crate) fn accept(&self, change: Change) -> SdkResult<()> {
        self.with_pending(|pending| {
            change.applied_within_limits(&pending.expected()).map_err(Status::invalid_argument)?;
            pending.accept(change)
        })?;
        self.0.mode.on_write_queued(self);
        Ok(())
    }
}
