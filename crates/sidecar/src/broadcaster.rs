//! The GameServer as the game sees it: the stored versions, in order.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};

use crate::server::GameServer;

/// A watcher that falls further behind than this skips ahead, and holds nobody up.
const BACKLOG: usize = 32;

pub(crate) struct Broadcaster {
    current: Mutex<Option<Arc<GameServer>>>,
    changes: broadcast::Sender<Arc<GameServer>>,
}

impl Broadcaster {
    pub(crate) fn new() -> Self {
        Self { current: Mutex::default(), changes: broadcast::Sender::new(BACKLOG) }
    }

    /// The server as it is, and then after each change.
    pub(crate) fn watch(&self) -> impl Stream<Item = Arc<GameServer>> + Send + Unpin + use<> {
        let current = self.current.lock();
        let changes = stream::unfold(self.changes.subscribe(), |mut changes| async move {
            loop {
                match changes.recv().await {
                    Ok(server) => return Some((server, changes)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        stream::iter(current.clone()).chain(Box::pin(changes))
    }

    pub(crate) fn watchers(&self) -> usize {
        self.changes.receiver_count()
    }

    /// The server, once it has been seen.
    pub(crate) async fn get(&self) -> Arc<GameServer> {
        // The stream cannot end: `self` keeps its sender alive.
        self.watch().next().await.unwrap_or_default()
    }

    pub(crate) fn publish(&self, server: Arc<GameServer>) {
        let mut current = self.current.lock();
        if current.as_ref() != Some(&server) {
            // It is no error that nobody watches.
            _ = self.changes.send(current.insert(server).clone());
        }
    }
}
