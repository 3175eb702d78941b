//! The SDK server of a GameServer that is stored in an API server.

use std::{sync::Arc, time::Duration};

use tokio::net::{TcpListener, TcpStream};
use tracing::{debug, warn};

use crate::{
    Access,
    api::{Api, Connection, Error, Retries, transport::Transport},
    changes::Transition,
    grpc, listen,
    pending::PendingWrites,
    port_readiness::{self, GameWithoutSdk},
    sdk::{Mode, Sdk},
    writer::Writer,
};

const MAX_WATCH_BACKOFF: Duration = Duration::from_millis(3200);

/// The SDK server of one game. Clones share it.
#[derive(Clone)]
pub struct Sidecar {
    api: Arc<Api>,
    sdk: Sdk,
}

/// The sockets that a sidecar serves.
pub struct Listeners {
    pub grpc: TcpListener,
    pub rest: TcpListener,
    pub probes: TcpListener,
    /// Whether to serve a connection to any of them.
    pub admits: fn(&TcpStream) -> bool,
}

pub(crate) struct Connected;

impl Mode for Connected {
    fn on_call_received(&self, name: &str, arguments: &[&str]) {
        debug!("the game calls {name} {arguments:?}");
    }

    // The writer waits for pending writes by itself.
    fn on_write_queued(&self, _: &Sdk) {}
}

impl Sidecar {
    pub fn new(access: Access) -> Self {
        Self::with_transport(access.namespace.clone(), access.name.clone(), Box::new(Connection::new(access)))
    }

    /// The SDK server of the GameServer with this namespace and name.
    pub fn with_transport(namespace: String, name: String, transport: Box<dyn Transport>) -> Self {
        Self { api: Arc::new(Api::new(namespace, name, transport)), sdk: Sdk::new(Connected) }
    }

    /// Serves the game until the future is dropped. While the API is away, writes wait for it.
    pub async fn run(self, listeners: Listeners) {
        tokio::join!(
            listen::serve_game(&self.sdk, listeners.grpc, listeners.rest, listeners.admits),
            listen::serve_probes(&self.sdk, listeners.probes, listeners.admits),
            self.run_without_ports()
        );
    }

    /// Like [`run`](Self::run), for a game in this process, which calls [`answer_grpc`](Self::answer_grpc).
    pub async fn run_without_ports(&self) {
        let Self { api, sdk } = &self;
        let monitor_game = async {
            // A game with no SDK sends no pings either.
            if port_readiness::is_requested(&*sdk.loaded().await) {
                return;
            }
            let health = sdk.loaded().await.spec.health.unwrap_or_default();
            sdk.health_monitor().monitor(health, || sdk.enter(Transition::Unhealthy)).await;
        };
        tokio::join!(
            self.follow(),
            Writer::new(api, sdk).run(),
            monitor_game,
            sdk.end_reservations(),
            sdk.expire_seats()
        );
    }

    pub async fn answer_grpc(self, request: http::Request<tonic::body::Body>) -> http::Response<tonic::body::Body> {
        grpc::answer(self.sdk, request).await
    }

    /// `None` if the game speaks for itself.
    pub async fn game_without_sdk(&self) -> Option<GameWithoutSdk> {
        port_readiness::is_requested(&*self.sdk.loaded().await).then(|| GameWithoutSdk(self.sdk.clone()))
    }

    /// Tries the API again at once, and waits until every accepted write is stored.
    pub async fn flush(&self) {
        self.api.retry_now();
        self.sdk.pending_until(PendingWrites::is_idle).await;
    }

    /// Like [`flush`](Self::flush), once the game has ended for good.
    pub async fn finish(&self) {
        self.sdk.health_monitor().stop();
        self.flush().await;
    }

    async fn follow(&self) {
        let mut retries = self.api.retries(MAX_WATCH_BACKOFF);
        loop {
            let error = self.list_and_watch(&mut retries).await.err();
            if let Some(error) = &error
                && retries.is_first_failure()
            {
                warn!("lost the watch of the GameServer, and will keep trying: {error}");
            }
            retries.wait(error.as_ref()).await;
        }
    }

    /// Each version goes to the pending writes first, so that no call sees an older one than a watcher has.
    async fn list_and_watch(&self, retries: &mut Retries) -> Result<(), Error> {
        let held = self.sdk.read_pending(|pending| pending.stored().clone());
        let listed = self.api.list().await?;
        if let Some(server) = listed.server.map(Arc::new) {
            self.sdk.with_pending(|pending| pending.observe_list(&held, Some(server.clone())));
            self.sdk.broadcaster().publish(server);
        }
        let mut watch = self.api.watch(&listed.version).await?;
        *retries = self.api.retries(MAX_WATCH_BACKOFF);
        while let Some(server) = watch.next().await?.map(Arc::new) {
            self.sdk.with_pending(|pending| pending.observe(server.clone()));
            self.sdk.broadcaster().publish(server);
        }
        Ok(())
    }
}
