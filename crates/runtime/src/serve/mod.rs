//! The manager's two ports: one for probes and metrics, and one for admission webhooks.

mod admission;
mod certificate;
mod endpoints;
mod webhooks;

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{debug, warn};

pub use self::{
    admission::{Admission, Denial, Operation, Webhook},
    endpoints::Endpoints,
    webhooks::Webhooks,
};
use crate::Shutdown;

/// A review holds the old object and the new, and Kubernetes allows 3 MiB for each.
const LARGEST_BODY: usize = 7 << 20;
const LONGEST_BODY: Duration = Duration::from_secs(30);
/// Longer than the 90 seconds for which the API server keeps an idle connection, so that it closes first.
const LONGEST_IDLE: Duration = Duration::from_secs(120);

/// Accepts connections until `stop`, and then lets the requests in progress finish.
async fn accept_until<Served>(listener: TcpListener, stop: Shutdown, serve: impl Fn(TcpStream, Watcher) -> Served)
where
    Served: Future<Output = ()> + Send + 'static,
{
    let (graceful, mut connections) = (GracefulShutdown::new(), JoinSet::new());
    loop {
        tokio::select! {
            () = stop.requested() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    _ = stream.set_nodelay(true);
                    connections.spawn(serve(stream, graceful.watcher()));
                }
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    graceful.shutdown().await;
}

async fn serve_connection<Answer>(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    watcher: Watcher,
    answer: impl Fn(Request<Bytes>) -> Answer + Clone,
) where
    Answer: Future<Output = Response<Bytes>>,
{
    let service = service_fn(move |request: Request<Incoming>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let reply = match timeout(LONGEST_BODY, Limited::new(body, LARGEST_BODY).collect()).await {
                Ok(Ok(body)) => {
                    let body = body.to_bytes();
                    answer(Request::from_parts(head, body))
                }
                _ => return Ok(text(StatusCode::BAD_REQUEST, "the body is broken, slow or over 7 MiB").map(Full::new)),
            };
            Ok::<_, Infallible>(reply.await.map(Full::new))
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(LONGEST_IDLE);
    if let Err(error) = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await {
        debug!(%error, "a connection ended");
    }
}

fn text(code: StatusCode, text: impl Into<String>) -> Response<Bytes> {
    typed(code, "text/plain; charset=utf-8", text.into() + "\n")
}

fn typed(code: StatusCode, content_type: &'static str, body: String) -> Response<Bytes> {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = code;
    reply.headers_mut().insert(http::header::CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    reply
}
