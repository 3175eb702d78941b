//! Writes the game's changes at once and in order. Those that come during a write share the next.

use std::sync::Arc;

use http::StatusCode;
use regatta_model::keys;
use tokio::sync::watch;
use tracing::{debug, error, warn};

use crate::{
    api::{Api, Error},
    changes::{self, Change},
    mirror::Mirror,
    server::GameServer,
};

/// Bounds memory while the API is away.
const MOST_PENDING: usize = 4096;

/// The changes that the API has yet to take, oldest first.
#[derive(Default)]
pub(crate) struct Outbox(watch::Sender<Vec<Change>>);

impl Outbox {
    /// Returns whether there was room. There always is for a change that ends the server.
    pub(crate) fn push(&self, change: Change) -> bool {
        self.0.send_if_modified(|pending| {
            let is_end = matches!(change, Change::Shutdown | Change::Unhealthy) && !pending.contains(&change);
            let has_room = is_end || pending.len() < MOST_PENDING;
            pending.extend(has_room.then_some(change));
            has_room
        })
    }

    pub(crate) async fn emptied(&self) {
        // The wait cannot fail: `self` is the sender.
        _ = self.0.subscribe().wait_for(Vec::is_empty).await;
    }

    pub(crate) async fn deliver(&self, api: &Arc<Api>, mirror: &Mirror) {
        let mut writer = Writer { api, mirror, newest: Arc::default() };
        let mut pending = self.0.subscribe();
        while let Ok(batch) = pending.wait_for(|pending| !pending.is_empty()).await.map(|pending| pending.clone()) {
            if writer.write(&batch).await.is_err() {
                // One bad change must not take the others with it.
                for change in batch.chunks(1) {
                    if let Err(error) = writer.write(change).await {
                        error!("dropping a change that the API server will not take: {error}");
                    }
                }
            }
            self.0.send_modify(|pending| drop(pending.drain(..batch.len())));
        }
    }
}

struct Writer<'a> {
    api: &'a Arc<Api>,
    mirror: &'a Mirror,
    /// The newest version known, which may be ahead of the watch.
    newest: Arc<GameServer>,
}

impl Writer<'_> {
    /// Retries until the changes are stored. Fails only if no retry can help.
    async fn write(&mut self, changes: &[Change]) -> Result<(), Error> {
        // After a lost reply the stamp tells whether the write landed. Without it, a repeated Ready
        // could undo an allocation that came in between.
        let stamp = format!("{:x}", fastrand::u64(..));
        let mut backoff = self.api.backoff();
        loop {
            let watched = self.mirror.get().await;
            self.learn(watched);
            if self.newest.metadata.annotations.get(keys::LAST_SDK_WRITE) == Some(&stamp) {
                return Ok(());
            }
            let Some(write) = changes::plan(&self.newest, changes, &stamp) else { return Ok(()) };
            match self.api.patch(&write.patch).await {
                Ok(written) => {
                    self.learn(Arc::new(written));
                    write.new_state.into_iter().for_each(|state| self.report(state));
                    return Ok(());
                }
                Err(Error::Refused { code: StatusCode::NOT_FOUND, .. }) => return Ok(()),
                Err(Error::Refused { code: StatusCode::CONFLICT, .. }) if self.catch_up().await => {}
                Err(error @ Error::Refused { code, .. }) if matches!(code.as_u16(), 400 | 413 | 422) => {
                    return Err(error);
                }
                Err(error) => {
                    if backoff.is_fresh() {
                        warn!("cannot write to the GameServer, and will keep trying: {error}");
                    }
                    backoff.wait().await;
                }
            }
        }
    }

    /// Returns whether it found a newer version.
    async fn catch_up(&mut self) -> bool {
        let known = self.newest.version();
        if let Some(server) = self.api.list().await.ok().and_then(|listed| listed.server) {
            self.learn(Arc::new(server));
        }
        self.newest.version() > known
    }

    fn learn(&mut self, server: Arc<GameServer>) {
        if server.version() >= self.newest.version() {
            self.newest = server;
        }
    }

    /// In the background, so that the next write does not wait for it.
    fn report(&self, state: regatta_model::GameServerState) {
        let (api, server) = (self.api.clone(), self.newest.clone());
        tokio::spawn(async move {
            if let Err(error) = api.report(&server, state).await {
                debug!("dropping an event: {error}");
            }
        });
    }
}
