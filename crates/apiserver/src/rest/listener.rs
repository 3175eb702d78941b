//! Connections: TCP, TLS, then HTTP/1.1 or HTTP/2.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use regatta_http::{Listener, MAX_HEAD_BYTES, Visit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use super::{Api, Origin};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// This also closes idle connections. Clients drop theirs after 90 seconds, and must be first, or
/// a request could cross our close.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long replies that are under way may take once the server stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STREAMS: u32 = 1000;

pub(crate) async fn run(socket: TcpListener, tls: TlsAcceptor, api: Arc<Api>, tasks: TaskTracker) {
    let mut listener = Listener::sharing(socket, 2);
    while let Some((stream, visit)) = api.stop.run_until_cancelled(listener.accept()).await {
        tasks.spawn(visit.clone().host(serve(stream, visit, tls.clone(), api.clone())));
    }
}

async fn serve(stream: TcpStream, visit: Visit, tls: TlsAcceptor, api: Arc<Api>) {
    let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
    let Some(Ok(Ok(stream))) = api.stop.run_until_cancelled(handshake).await else { return };

    let first_request = Notify::new();
    let service = service_fn(|request| {
        first_request.notify_one();
        let (api, visit) = (api.clone(), visit.clone());
        async move { Ok::<_, Infallible>(api.handle(request, Origin::Network(&visit)).await) }
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD_BYTES as usize);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => {}
        Err(_) = timeout(FIRST_REQUEST_TIMEOUT, first_request.notified()) => {}
        () = api.stop.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(DRAIN_TIMEOUT, connection).await;
        }
    }
}
