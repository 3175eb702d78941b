//! The sidecar's copy of its GameServer, kept current by a watch.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};
use tracing::warn;

use crate::{
    api::{Api, Backoff, Error},
    server::GameServer,
};

/// A watcher that falls further behind than this skips ahead, and holds nobody up.
const BACKLOG: usize = 32;

pub(crate) struct Mirror {
    current: Mutex<Option<Arc<GameServer>>>,
    changes: broadcast::Sender<Arc<GameServer>>,
}

impl Mirror {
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

    /// The server, once it has been seen.
    pub(crate) async fn get(&self) -> Arc<GameServer> {
        // The stream cannot end: `self` keeps its sender alive.
        self.watch().next().await.unwrap_or_default()
    }

    pub(crate) async fn follow(&self, api: &Api) {
        let mut backoff = api.backoff();
        loop {
            if let Err(error) = self.list_and_watch(api, &mut backoff).await
                && backoff.is_fresh()
            {
                warn!("lost the watch of the GameServer, and will keep trying: {error}");
            }
            backoff.wait().await;
        }
    }

    async fn list_and_watch(&self, api: &Api, backoff: &mut Backoff) -> Result<(), Error> {
        let listed = api.list().await?;
        listed.server.into_iter().for_each(|server| self.publish(server));
        let mut watch = api.watch(&listed.version).await?;
        *backoff = api.backoff();
        while let Some(server) = watch.next().await? {
            self.publish(server);
        }
        Ok(())
    }

    fn publish(&self, server: GameServer) {
        let mut current = self.current.lock();
        if current.as_ref().is_none_or(|known| known.metadata.resource_version != server.metadata.resource_version) {
            // It is no error that nobody watches.
            _ = self.changes.send(current.insert(Arc::new(server)).clone());
        }
    }
}
