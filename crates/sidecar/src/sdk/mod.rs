//! What each SDK call means, whichever protocol carried it and wherever the server is stored.

mod lifecycle;
mod metadata;
mod players;
mod tallies;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tonic::Status;

pub(crate) use self::tallies::is_list_field;
use crate::{
    call::{Answer, Call},
    changes::Change,
    health::Pulse,
    mirror::Mirror,
    pending::PendingWrites,
    server::GameServer,
};

/// Where a sidecar and local mode differ.
pub(crate) trait Mode: Send + Sync {
    fn note_call(&self, name: &str, arguments: &[&str]);
    /// A write has been queued.
    fn note_change(&self, sdk: &Sdk);
}

/// Clones share one server.
#[derive(Clone)]
pub(crate) struct Sdk(Arc<Parts>);

struct Parts {
    mode: Box<dyn Mode>,
    pending: Mutex<PendingWrites>,
    pending_changed: Notify,
    mirror: Mirror,
    pulse: Pulse,
}

impl Sdk {
    pub(crate) fn new(mode: impl Mode + 'static) -> Self {
        Self(Arc::new(Parts {
            mode: Box::new(mode),
            pending: Mutex::default(),
            pending_changed: Notify::new(),
            mirror: Mirror::new(),
            pulse: Pulse::new(),
        }))
    }

    pub(crate) fn pulse(&self) -> &Pulse {
        &self.0.pulse
    }

    pub(crate) fn mirror(&self) -> &Mirror {
        &self.0.mirror
    }

    /// Waits until the server has been seen, and gives its newest stored version.
    pub(crate) async fn loaded(&self) -> Arc<GameServer> {
        self.0.mirror.get().await;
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

    pub(crate) async fn pending_until(&self, holds: fn(&PendingWrites) -> bool) {
        loop {
            let changed = self.0.pending_changed.notified();
            if self.read_pending(holds) {
                return;
            }
            changed.await;
        }
    }

    fn note(&self, call: &str, arguments: &[&str]) {
        self.0.mode.note_call(call, arguments);
    }

    /// The server, with the writes that have been answered but not yet stored.
    async fn expected(&self) -> GameServer {
        self.loaded().await;
        self.read_pending(PendingWrites::expected)
    }

    /// Answers once the call is stored, or once the API has been silent for too long.
    async fn store(&self, call: Call) -> Answer {
        self.store_with(&|_| Ok(call.clone())).await
    }

    /// The same for a call that depends on those before it, with no other in between.
    async fn store_with(&self, make: &(dyn Fn(&PendingWrites) -> Answer<Call> + Sync)) -> Answer {
        let answer = self.with_pending(|pending| make(pending).map(|call| pending.call(call)))?;
        self.0.mode.note_change(self);
        answer.await.unwrap_or_else(|_| Err(Status::unavailable("the SDK server is stopping")))
    }

    /// Queues a change that no caller waits for.
    pub(crate) fn accept(&self, change: Change) -> Answer<()> {
        self.with_pending(|pending| {
            change.applied_within_limits(&pending.expected()).map_err(Status::invalid_argument)?;
            pending.accept(change)
        })?;
        self.0.mode.note_change(self);
        Ok(())
    }
}
