//! The SDK server of a GameServer that is stored in an API server.

use std::{sync::Arc, time::Duration};

use regatta_determinism::Watched;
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
    is_watching: Watched<bool>,
    /// Whether somebody calls [`Sidecar::reconnect`] when the API is back.
    is_supervised: bool,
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
        let (namespace, name, is_supervised) = (access.namespace.clone(), access.name.clone(), access.url.is_local());
        Self { is_supervised, ..Self::with_transport(namespace, name, Box::new(Connection::new(access))) }
    }

    /// The SDK server of the GameServer with this namespace and name.
    pub fn with_transport(namespace: String, name: String, transport: Box<dyn Transport>) -> Self {
        let api = Arc::new(Api::new(namespace, name, transport));
        Self { api, sdk: Sdk::new(Connected), is_watching: Watched::default(), is_supervised: false }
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
        let Self { api, sdk, .. } = &self;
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

    /// Tries the API again at once, and waits until the GameServer is watched.
    pub async fn reconnect(&self) {
        self.api.retry_now();
        self.is_watching.until(|is_watching| *is_watching).await;
    }

    /// Waits until the writes so far are stored. If one is not, it tries the API again at once.
    pub async fn flush(&self) {
        if !self.sdk.read_pending(PendingWrites::is_idle) {
            self.api.retry_now();
            let barrier = self.sdk.read_pending(PendingWrites::barrier);
            self.sdk.pending_until(|pending| pending.has_passed(barrier)).await;
        }
    }

    /// Like [`flush`](Self::flush), once the game has ended for good.
    pub async fn finish(&self) {
        self.sdk.health_monitor().stop();
        self.flush().await;
    }

    async fn follow(&self) {
        let mut retries = self.api.retries(MAX_WATCH_BACKOFF);
        loop {
            let error = tokio::select! {
                biased;
                ended = self.list_and_watch(&mut retries) => ended.err(),
                () = self.api.connection_replaced.notified() => None,
            };
            self.is_watching.modify(|is_watching| *is_watching = false);
            if let Some(error) = &error
                && retries.is_first_failure()
            {
                warn!("lost the watch of the GameServer, and will keep trying: {error}");
            }
            // The quick retries of all games on a machine would take the CPU from the daemon's start.
            if self.is_supervised && matches!(error, Some(Error::Unreachable(_))) {
                retries.slow_down();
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
        self.is_watching.modify(|is_watching| *is_watching = true);
        while let Some(server) = watch.next().await?.map(Arc::new) {
            self.sdk.with_pending(|pending| pending.observe(server.clone()));
            self.sdk.broadcaster().publish(server);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::pending,
        sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    };

    use bytes::Bytes;
    use futures::future::BoxFuture;
    use http::{Request, Response};
    use http_body_util::{BodyExt, Full, StreamBody};
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::{
        api::transport::{Body, BoxError},
        call::Call,
    };

    /// Counts the requests.
    struct Away(Arc<AtomicUsize>);

    impl Transport for Away {
        fn send(&self, _: Request<Bytes>) -> BoxFuture<'_, Result<Response<Body>, BoxError>> {
            self.0.fetch_add(1, Relaxed);
            Box::pin(async { Err("connection refused".into()) })
        }

        fn reconnect(&self) {}
    }

    #[tokio::test(start_paused = true)]
    async fn under_an_agent_an_idle_sidecar_leaves_a_starting_api_alone_until_it_is_told() {
        let requests = Arc::<AtomicUsize>::default();
        let sidecar = Sidecar::with_transport("a".into(), "b".into(), Box::new(Away(requests.clone())));
        let sidecar = Sidecar { is_supervised: true, ..sidecar };
        let running = sidecar.clone();
        tokio::spawn(async move { running.follow().await });
        let moment = MAX_WATCH_BACKOFF / 8;

        sleep(moment).await;
        sidecar.flush().await;
        sleep(moment).await;
        assert_eq!(requests.load(Relaxed), 1);

        assert!(timeout(moment, sidecar.reconnect()).await.is_err());
        assert_eq!(requests.load(Relaxed), 2);

        sleep(MAX_WATCH_BACKOFF).await;
        assert!(requests.load(Relaxed) > 2, "it does not depend on being told");
    }

    /// Its first connection falls silent once the watch has begun. It counts the watches.
    #[derive(Default)]
    struct Vanishing {
        is_replaced: AtomicBool,
        watches: Arc<AtomicUsize>,
    }

    impl Transport for Vanishing {
        fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, Result<Response<Body>, BoxError>> {
            if self.watches.load(Relaxed) > 0 && !self.is_replaced.load(Relaxed) {
                return Box::pin(pending());
            }
            let body = if request.uri().to_string().contains("watch=true") {
                self.watches.fetch_add(1, Relaxed);
                StreamBody::new(futures::stream::pending()).boxed_unsync()
            } else {
                let list = r#"{"metadata": {}, "items": [{"metadata": {"resourceVersion": "1"}, "status": {"state": "Allocated"}}]}"#;
                Full::from(list).map_err(BoxError::from).boxed_unsync()
            };
            Box::pin(async { Ok(Response::new(body)) })
        }

        fn reconnect(&self) {
            self.is_replaced.store(true, Relaxed);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_watch_follows_the_writer_to_a_new_connection() {
        let transport = Vanishing::default();
        let watches = transport.watches.clone();
        let sidecar = Sidecar::with_transport("a".into(), "b".into(), Box::new(transport));
        let running = sidecar.clone();
        tokio::spawn(async move { tokio::join!(running.follow(), Writer::new(&running.api, &running.sdk).run()) });
        sidecar.reconnect().await;

        let unknown = Call::RemoveListValue { name: "no".into(), value: "such".into() };
        sidecar.sdk.with_pending(|pending| pending.call(unknown)).await.unwrap().unwrap_err();
        sleep(MAX_WATCH_BACKOFF).await;

        assert_eq!(watches.load(Relaxed), 2);
    }
}
