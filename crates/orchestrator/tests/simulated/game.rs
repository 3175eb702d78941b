//! A game's side of its Pod: the real SDK server as a process under test, and the real gRPC clients.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use regatta_sidecar::{
    Sidecar,
    proto::{Empty, alpha, beta, sdk_client::SdkClient},
};
use regatta_simulation::{Context, Process};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{cluster::Middleware, transport::KubeTransport};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Clones share one SDK server, which runs until the last is dropped.
#[derive(Clone)]
pub(crate) struct Game {
    pub(crate) name: String,
    pub(crate) context: Context,
    channel: Channel,
    _sidecar: Arc<Process>,
}

/// The way to the SDK server's latest instance, with a token that tells of its death.
#[derive(Clone, Default)]
pub(crate) struct Channel(Arc<Mutex<Option<(Sidecar, CancellationToken)>>>);

impl Game {
    pub(crate) fn start(context: &Context, name: String, middleware: Middleware) -> Self {
        let channel = Channel::default();
        let (instances, server) = (channel.clone(), name.clone());
        let sidecar = context.spawn(&format!("sidecar of {name}"), move |kube| {
            let sidecar =
                Sidecar::with_transport("default".into(), server.clone(), Box::new(KubeTransport(middleware(kube))));
            let dead = CancellationToken::new();
            *instances.0.lock() = Some((sidecar.clone(), dead.clone()));
            async move {
                let _die_on_drop = dead.drop_guard();
                sidecar.run_without_ports().await;
                Ok::<_, Infallible>(())
            }
        });
        Self { context: context.named(&format!("game {name}")), name, channel, _sidecar: sidecar.into() }
    }

    pub(crate) fn sdk(&self) -> SdkClient<Channel> {
        SdkClient::new(self.channel.clone())
    }

    pub(crate) fn players(&self) -> alpha::sdk_client::SdkClient<Channel> {
        alpha::sdk_client::SdkClient::new(self.channel.clone())
    }

    pub(crate) fn counters(&self) -> beta::sdk_client::SdkClient<Channel> {
        beta::sdk_client::SdkClient::new(self.channel.clone())
    }

    /// Calls `Ready`, and again only if the SDK server has died without storing that. A second one could end a match.
    pub(crate) async fn become_ready(&self) {
        loop {
            let dead = self.channel.0.lock().as_ref().map(|(_, dead)| dead.clone());
            if let Some(dead) = dead {
                match self.state().await.as_deref() {
                    Some("Creating" | "Starting" | "Scheduled") => {
                        // Whether it was stored shows in the state.
                        _ = self.sdk().ready(Empty {}).await;
                        if dead
                            .run_until_cancelled(self.until_state_is(&["RequestReady", "Ready", "Allocated"]))
                            .await
                            .is_some()
                        {
                            return;
                        }
                    }
                    Some(_) => return,
                    None => {}
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub(crate) async fn until_state_is(&self, states: &[&str]) {
        while !self.state().await.is_some_and(|state| states.contains(&state.as_str())) {
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn state(&self) -> Option<String> {
        Some(self.sdk().get_game_server(Empty {}).await.ok()?.into_inner().status?.state)
    }
}

impl tower::Service<http::Request<tonic::body::Body>> for Channel {
    type Response = http::Response<tonic::body::Body>;
    type Error = tonic::Status;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let instance = self.0.lock().clone().filter(|(_, dead)| !dead.is_cancelled());
        Box::pin(async {
            let is_down = || tonic::Status::unavailable("the SDK server is down");
            let (sidecar, dead) = instance.ok_or_else(is_down)?;
            dead.run_until_cancelled(sidecar.answer_grpc(request)).await.ok_or_else(is_down)
        })
    }
}
