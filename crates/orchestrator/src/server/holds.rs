//! Keeps a deleted server and its Pod for a moment, while another controller still needs them.

use std::{sync::Arc, time::Duration};

use futures::{
    Stream,
    channel::mpsc::{self, UnboundedSender},
};
use parking_lot::Mutex;
use regatta_determinism::HashMap;
use regatta_runtime::Key;
use tokio::time::Instant;

/// A replacement may be waiting for the Pod's port, or for its place in a quota.
const HOLD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Holds {
    /// With the time since which the server has waited.
    held: Arc<Mutex<HashMap<Key, Option<Instant>>>>,
    released: UnboundedSender<Key>,
}

impl Holds {
    /// The stream has the servers that need wait no longer.
    pub(super) fn new() -> (Self, impl Stream<Item = Key>) {
        let (released, releases) = mpsc::unbounded();
        (Self { held: Arc::default(), released }, releases)
    }

    pub(crate) fn hold(&self, server: Key) {
        self.held.lock().insert(server, None);
    }

    pub(crate) fn release(&self, server: &Key) {
        if let Some((server, Some(_waiting_since))) = self.held.lock().remove_entry(server) {
            // It fails only once the controller has stopped.
            _ = self.released.unbounded_send(server);
        }
    }

    /// How much longer a server may have to wait. The time runs from the first call.
    pub(super) fn wait_left(&self, server: &Key) -> Option<Duration> {
        let waited = self.held.lock().get_mut(server)?.get_or_insert_with(Instant::now).elapsed();
        HOLD_TIMEOUT.checked_sub(waited).filter(|left| !left.is_zero())
    }
}
