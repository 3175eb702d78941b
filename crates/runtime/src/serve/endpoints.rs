use std::{fmt::Display, sync::Arc};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, StatusCode};
use regatta_determinism::HashMap;
use regatta_http::{Limits, Server, response};
use tokio::net::TcpListener;

use super::port::{self, text};
use crate::{Metrics, Shutdown};

/// Probes, metrics and your own paths, in plain HTTP. Give it to [`Manager::serve`](crate::Manager::serve).
///
/// | Path | Answer |
/// |---|---|
/// | `/healthz` | 200, or 503 with the liveness checks that fail |
/// | `/readyz` | The same for readiness. The caches must be filled, and the manager not stopping |
/// | `/metrics` | The manager's [`Metrics`] |
///
/// ```
/// use regatta_runtime::Endpoints;
///
/// # async fn serve(manager: &mut regatta_runtime::Manager) -> std::io::Result<()> {
/// let endpoints = Endpoints::new(tokio::net::TcpListener::bind("0.0.0.0:8080").await?)
///     .readiness("licence", || std::fs::metadata("/etc/licence").map(drop))
///     .route("/version", |_| async { http::Response::new("1.0".into()) });
/// manager.serve(endpoints);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Endpoints {
    listener: TcpListener,
    routes: Routes,
}

#[derive(Default)]
struct Routes {
    liveness: Vec<Check>,
    readiness: Vec<Check>,
    routes: HashMap<String, Handler>,
}

/// Gives a line if it fails.
type Check = Box<dyn Fn() -> Option<String> + Send + Sync>;
type Handler = Box<dyn Fn(Request<Bytes>) -> BoxFuture<'static, Response<Bytes>> + Send + Sync>;

impl Endpoints {
    /// With just the three paths above.
    pub fn new(listener: TcpListener) -> Self {
        Self { listener, routes: Routes::default() }
    }

    /// Adds a check to `/healthz`. It must be quick. Fail it only for what a restart would mend.
    pub fn liveness<E: Display>(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.routes.liveness.push(named(name, check));
        self
    }

    /// Adds a check to `/readyz`. It must be quick.
    pub fn readiness<E: Display>(
        mut self,
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.routes.readiness.push(named(name, check));
        self
    }

    /// Answers requests for exactly this path, whatever their method. It may replace one of the three.
    pub fn route<Fut>(mut self, path: &str, handler: impl Fn(Request<Bytes>) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Response<Bytes>> + Send + 'static,
    {
        self.routes.routes.insert(path.into(), Box::new(move |request| Box::pin(handler(request))));
        self
    }

    pub(crate) async fn serve(self, metrics: Metrics, stop: Shutdown) {
        let routes = Arc::new(self.routes);
        let answer = move |request| routes.clone().answer(request, metrics.clone());
        let server = Server::new(self.listener, None, Limits { descriptor_divisor: 16, ..Limits::HTTP1_ONLY });
        port::serve(server, stop.requested(), answer).await;
    }
}

impl Routes {
    async fn answer(self: Arc<Self>, request: Request<Bytes>, metrics: Metrics) -> Response<Bytes> {
        match (self.routes.get(request.uri().path()), request.uri().path()) {
            (Some(handler), _) => handler(request).await,
            (None, "/healthz") => run_checks(&self.liveness),
            (None, "/readyz") => run_checks(&self.readiness),
            // A collector may block.
            (None, "/metrics") => match tokio::task::spawn_blocking(move || metrics.encode()).await {
                Ok(page) => {
                    response(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", page)
                }
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
            },
            (None, _) => text(StatusCode::NOT_FOUND, "not found"),
        }
    }
}

fn named<E: Display>(name: &str, check: impl Fn() -> Result<(), E> + Send + Sync + 'static) -> Check {
    let name = name.to_owned();
    Box::new(move || check().err().map(|error| format!("{name}: {error}")))
}

fn run_checks(checks: &[Check]) -> Response<Bytes> {
    match checks.iter().filter_map(|check| check()).collect::<Vec<_>>() {
        failures if failures.is_empty() => text(StatusCode::OK, "ok"),
        failures => text(StatusCode::SERVICE_UNAVAILABLE, failures.join("\n")),
    }
}
