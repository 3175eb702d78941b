//! Connections on the two ports.

use std::{convert::Infallible, future::ready, pin::pin, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use regatta_http::http_server;
use regatta_http::{Listener, Visit};
use regatta_orchestrator::Allocator;
use regatta_runtime::Endpoints;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::timeout,
};
use tracing::debug;

use crate::{front_proxy::common_name, reply, routes::Routes, tls::CurrentCredentials};

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than the 90 seconds for which the API server keeps an idle connection, so that it closes first.
const LONGEST_IDLE: Duration = Duration::from_secs(120);
const LONGEST_DRAIN: Duration = Duration::from_secs(10);

/// With Agones' paths. Ready means that the caches are filled, the API server trusts this replica, and it is neither
/// starting nor stopping.
pub(crate) fn health(listener: TcpListener, credentials: CurrentCredentials, allocator: Allocator) -> Endpoints {
    let answer = |is_fine| {
        let mut reply = Response::default();
        *reply.status_mut() = if is_fine { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        ready(reply)
    };
    Endpoints::new(listener).route("/live", move |_| answer(true)).route("/ready", move |_| {
        answer(credentials.borrow().is_some() && !allocator.is_starting() && !is_stopping(&credentials))
    })
}

/// Serves until `stop` completes, and then finishes the requests in progress.
pub(crate) async fn serve_https(
    listener: TcpListener,
    credentials: CurrentCredentials,
    routes: Arc<Routes>,
    stop: impl Future<Output = ()>,
) {
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    let mut listener = Listener::sharing(listener, 2);
    loop {
        let (stream, visit) = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let connection =
            serve_connection(stream, visit.clone(), credentials.clone(), routes.clone(), connections.watcher());
        tokio::spawn(visit.host(async { connection.await.inspect_err(|error| debug!("a connection ended: {error}")) }));
    }
    drop(listener);
    _ = timeout(LONGEST_DRAIN, connections.shutdown()).await;
}

async fn serve_connection(
    stream: TcpStream,
    visit: Visit,
    mut current: CurrentCredentials,
    routes: Arc<Routes>,
    watcher: Watcher,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let first =
        timeout(LONGEST_HANDSHAKE, current.wait_for(Option::is_some)).await??.clone().ok_or("no certificate")?;
    let stream = timeout(LONGEST_HANDSHAKE, first.acceptor.accept(stream)).await??;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let certificate_name = certificate.and_then(|certificate| common_name(certificate));

    let first_request = &Notify::new();
    let service = service_fn(move |request: Request<_>| {
        first_request.notify_one();
        let credentials = current.borrow().clone().unwrap_or_else(|| first.clone());
        // The API server keeps its webhook connections whatever the Service says. Closing one
        // unannounced could cross a request, and HTTP/1 has no other way to announce it.
        let is_last = is_stopping(&current) && request.version() < Version::HTTP_2;
        let (routes, certificate_name, visit) = (routes.clone(), certificate_name.clone(), visit.clone());
        async move {
            let answer = routes.answer(request, &credentials, certificate_name.as_deref(), &visit).await;
            let mut reply = answer.unwrap_or_else(|refusal| reply::refused(&refusal));
            reply.headers_mut().extend(is_last.then_some((header::CONNECTION, HeaderValue::from_static("close"))));
            Ok::<_, Infallible>(reply)
        }
    });
    let mut http = http_server();
    http.http1().timer(TokioTimer::new()).header_read_timeout(LONGEST_IDLE);
    http.http2().keep_alive_interval(LONGEST_IDLE);
    tokio::select! {
        ended = watcher.watch(http.serve_connection(TokioIo::new(stream), service)) => ended,
        // hyper's own timers start only once it has seen which protocol the client speaks.
        Err(elapsed) = timeout(LONGEST_IDLE, first_request.notified()) => Err(elapsed.into()),
    }
}

fn is_stopping(credentials: &CurrentCredentials) -> bool {
    credentials.has_changed().is_err()
}
