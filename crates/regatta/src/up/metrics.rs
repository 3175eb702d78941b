//! The port on which Prometheus scrapes `regatta up`.

use std::{convert::Infallible, future::ready};

use http::{Request, Response, StatusCode};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use regatta_allocator::net::accept;
use regatta_orchestrator::Metrics;
use tokio::net::TcpListener;

pub(super) async fn serve(listener: TcpListener, metrics: Metrics) {
    loop {
        let (stream, metrics) = (accept(&listener).await, metrics.clone());
        let service = service_fn(move |request: Request<_>| {
            let mut not_found = Response::default();
            *not_found.status_mut() = StatusCode::NOT_FOUND;
            ready(Ok::<_, Infallible>(if request.uri().path() == "/metrics" { metrics.reply() } else { not_found }))
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}
