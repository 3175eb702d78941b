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
use crate::{changes::Change, health::Pulse, ledger::Ledger, mirror::Mirror, server::GameServer};

pub(crate) type Answer<T = crate::proto::Empty> = Result<T, Status>;

/// Where a sidecar and local mode differ.
pub(crate) trait Mode: Send + Sync {
    fn note_call(&self, name: &str, arguments: &[&str]);
    /// A change has joined the ledger, and its call is about to be answered.
    fn note_change(&self, sdk: &Sdk);
}

/// Clones share one server.
#[derive(Clone)]
pub(crate) struct Sdk(Arc<Parts>);

struct Parts {
    mode: Box<dyn Mode>,
    ledger: Mutex<Ledger>,
    ledger_changed: Notify,
    mirror: Mirror,
    pulse: Pulse,
}

impl Sdk {
    pub(crate) fn new(mode: impl Mode + 'static) -> Self {
        Self(Arc::new(Parts {
            mode: Box::new(mode),
            ledger: Mutex::default(),
            ledger_changed: Notify::new(),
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

    /// Takes the next stored version. The ledger comes first, so that no call knows less than a watcher.
    pub(crate) fn observe(&self, server: GameServer) {
        let server = Arc::new(server);
        self.with_ledger(|ledger| ledger.observe(server.clone()));
        self.0.mirror.publish(server);
    }

    /// Waits until the server has been seen.
    pub(crate) async fn loaded(&self) -> Arc<GameServer> {
        self.0.mirror.get().await
    }

    pub(crate) fn with_ledger<T>(&self, act: impl FnOnce(&mut Ledger) -> T) -> T {
        let outcome = act(&mut self.0.ledger.lock());
        self.0.ledger_changed.notify_waiters();
        outcome
    }

    pub(crate) async fn ledger_until(&self, holds: fn(&Ledger) -> bool) {
        loop {
            let changed = self.0.ledger_changed.notified();
            if holds(&self.0.ledger.lock()) {
                return;
            }
            changed.await;
        }
    }

    fn note(&self, call: &str, arguments: &[&str]) {
        self.0.mode.note_call(call, arguments);
    }

    /// Accepts the change that `decide` makes of the ledger, with no other change in between.
    fn submit(&self, decide: impl FnOnce(&Ledger) -> Answer<Change>) -> Answer<()> {
        if !self.with_ledger(|ledger| decide(ledger).map(|change| ledger.accept(change)))? {
            return Err(Status::resource_exhausted("more than 1 MiB of writes would be waiting for the API server"));
        }
        self.0.mode.note_change(self);
        Ok(())
    }
}
