use std::{fs, io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode};
use regatta_determinism::HashMap;
use regatta_http::{Limits, Server, response};
use regatta_tls::{Mode, Pair, Reloader, Sources};
use serde_json::Value;
use tokio::{net::TcpListener, time::Instant};
use tracing::warn;

use super::{
    admission::Webhook,
    conversion::Conversion,
    port::{self, text},
};
use crate::{Metrics, Object, Shutdown};

/// Answers a review.
type Handler = Arc<dyn Fn(Value) -> BoxFuture<'static, Value> + Send + Sync>;

/// Admission and conversion webhooks over HTTPS. Give it to [`Manager::serve_webhooks`](crate::Manager::serve_webhooks).
///
/// Kubernetes calls them once a webhook configuration, or a CRD, names this port, its paths and its authority.
#[must_use]
pub struct Webhooks {
    listener: TcpListener,
    certificate: CertificateFolder,
    routes: HashMap<String, Handler>,
}

impl Webhooks {
    /// The folder holds `tls.crt` and `tls.key`, as a mounted Secret does. New ones are taken into use at once.
    pub fn new(listener: TcpListener, certificate_folder: impl Into<PathBuf>) -> io::Result<Self> {
        Ok(Self {
            listener,
            certificate: CertificateFolder::load(certificate_folder.into())?,
            routes: HashMap::default(),
        })
    }

    /// Serves a webhook at this path.
    pub fn route(mut self, path: &str, webhook: Webhook) -> Self {
        self.routes.insert(path.into(), Arc::new(move |review| webhook.review(review).boxed()));
        self
    }

    /// Serves the conversion webhook of one kind at this path.
    pub fn conversion<Hub: Object>(mut self, path: &str, conversion: Conversion<Hub>) -> Self {
        self.routes.insert(path.into(), Arc::new(move |review| conversion.review(review).boxed()));
        self
    }

    pub(crate) async fn serve(self, metrics: Metrics, stop: Shutdown) {
        let Self { listener, mut certificate, routes } = self;
        let routes = Arc::new(routes);
        let answer =
            move |request: Request<Bytes>| answer(routes.get(request.uri().path()).cloned(), request, metrics.clone());
        let server = Server::new(listener, certificate.reloader.current(), Limits::DEFAULT);
        // Reading the files costs far less than the handshake that follows.
        port::serve(server.on_accept(move || certificate.reload()), stop.requested(), answer).await;
    }
}

async fn answer(webhook: Option<Handler>, request: Request<Bytes>, metrics: Metrics) -> Response<Bytes> {
    let Some(webhook) = webhook else { return text(StatusCode::NOT_FOUND, "no webhook has this path") };
    let started = Instant::now();
    let reply = match regatta_manifest::json::<Value>(request.body()) {
        Ok(review) => response(StatusCode::OK, "application/json", webhook(review).await.to_string()),
        Err(error) => text(StatusCode::BAD_REQUEST, format!("the body is no review: {error}")),
    };
    let instruments = metrics.instruments();
    let path = ("webhook", request.uri().path().to_owned());
    instruments.webhook_requests.get_or_create(&[path.clone(), ("code", reply.status().as_str().into())]).inc();
    instruments.webhook_latency.get_or_create(&[path]).observe(started.elapsed().as_secs_f64());
    reply
}

/// A certificate that may be replaced at any time.
struct CertificateFolder {
    path: PathBuf,
    reloader: Reloader,
}

impl CertificateFolder {
    fn load(path: PathBuf) -> io::Result<Self> {
        let mut folder = Self { path, reloader: Reloader::new(Mode::Server) };
        folder.read().map_err(|error| {
            io::Error::other(format!("cannot use tls.crt and tls.key in {}: {error}", folder.path.display()))
        })?;
        Ok(folder)
    }

    fn reload(&mut self) {
        if let Err(error) = self.read() {
            warn!(%error, "keeping the old certificate, since that in {} cannot be used", self.path.display());
        }
    }

    fn read(&mut self) -> io::Result<()> {
        let server =
            Pair { certificate: fs::read(self.path.join("tls.crt"))?, key: fs::read(self.path.join("tls.key"))? };
        let offered = self.reloader.offer(Sources { server, client_roots: Default::default() });
        offered.map_err(|error| io::Error::other(format!("{error:#}")))
    }
}
