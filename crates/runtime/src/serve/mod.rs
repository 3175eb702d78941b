//! The manager's two ports: one for probes and metrics, and one for admission webhooks.

mod admission;
mod certificate;
mod endpoints;
mod webhooks;

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use regatta_http::{BodyError, BodyLimiter, Listener, MAX_HEAD_BYTES};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::JoinSet,
};
use tracing::debug;

pub use self::{
    admission::{Admission, Denial, Operation, Webhook},
    endpoints::Endpoints,
    webhooks::Webhooks,
};
use crate::Shutdown;

/// A review holds the old object and the new, and Kubernetes allows 3 MiB for each.
const MAX_BODY_MIB: usize = 7;
/// Longer than the 90 seconds for which the API server keeps an idle connection, so that it closes first.
const LONGEST_IDLE: Duration = Duration::from_secs(120);

/// What a connection shares with the others on its port.
struct Session {
    watcher: Watcher,
    limiter: BodyLimiter,
}

/// Accepts connections until `stop`, and then lets the requests in progress finish.
///
/// Nobody shows a credential here, so no connection is trusted, and the oldest always makes way.
async fn accept_until<Served>(mut listener: Listener, stop: Shutdown, serve: impl Fn(TcpStream, Session) -> Served)
where
    Served: Future<Output = ()> + Send + 'static,
{
    let (graceful, mut connections) = (GracefulShutdown::new(), JoinSet::new());
    let limiter = BodyLimiter::new(MAX_BODY_MIB);
    loop {
        tokio::select! {
            () = stop.requested() => break,
            Some(_) = connections.join_next() => {}
            (stream, visit) = listener.accept() => {
                let session = Session { watcher: graceful.watcher(), limiter: limiter.clone() };
                connections.spawn(visit.host(serve(stream, session)));
            }
        }
    }
    drop(listener);
    graceful.shutdown().await;
}

async fn serve_connection<Answer>(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    Session { watcher, limiter }: Session,
    answer: impl Fn(Request<Bytes>) -> Answer + Clone,
) where
    Answer: Future<Output = Response<Bytes>>,
{
    let service = service_fn(move |request: Request<Incoming>| {
        let (answer, limiter) = (answer.clone(), limiter.clone());
        async move {
            let (head, body) = request.into_parts();
            let (body, _permit) = match limiter.read(body).await {
                Ok(read) => read,
                Err(error) => return Ok(refusal(&error).map(Full::new)),
            };
            let reply = answer(Request::from_parts(head, body));
            Ok::<_, Infallible>(reply.await.map(Full::new))
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(LONGEST_IDLE).max_buf_size(MAX_HEAD_BYTES as usize);
    if let Err(error) = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await {
        debug!(%error, "a connection ended");
    }
}

fn refusal(error: &BodyError) -> Response<Bytes> {
    let code = if *error == BodyError::Busy { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::BAD_REQUEST };
    text(code, error.to_string())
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
