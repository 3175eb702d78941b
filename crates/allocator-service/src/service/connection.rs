//! One connection: TLS, then HTTP/1.1 or HTTP/2, for as long as it is in use and its client is trusted.

use std::{convert::Infallible, future::pending, pin::pin, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Version, header, request::Parts};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use regatta_http::{BodyError, BodyLimiter, Visit};
use regatta_tls as tls;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{Notify, watch},
    time::timeout,
};
use tonic::{Status, body::Body};
use tonic_health::server::HealthReporter;
use tower::BoxError;
use tracing::debug;

use super::{answer::Answerer, grpc, rest};

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than the 90 seconds for which clients keep an idle connection, so that they close first.
const LONGEST_IDLE: Duration = Duration::from_secs(300);
const LONGEST_DRAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Serving,
    /// Told to stop, but callers may not know yet.
    Unrouting,
    Closing,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) answerer: Answerer,
    pub(super) limiter: BodyLimiter,
    pub(super) health: HealthReporter,
    pub(super) tls: Option<tls::Current>,
    pub(super) phase: watch::Receiver<Phase>,
}

impl Connection {
    pub(super) async fn serve(self, stream: TcpStream, visit: Visit) {
        let served = visit.clone().host(async {
            match self.tls.clone() {
                Some(current) => self.serve_tls(stream, &visit, current).await,
                None => self.serve_http(stream, &visit, pending()).await,
            }
        });
        if let Some(Err(error)) = served.await {
            debug!("a connection to the allocator service ended: {error}");
        }
    }

    async fn serve_tls(&self, stream: TcpStream, visit: &Visit, mut current: tls::Current) -> Result<(), BoxError> {
        let handshake = async {
            let tls = current.wait_for(Option::is_some).await?.clone().ok_or("there is no certificate")?;
            Ok::<_, BoxError>(tls.acceptor.accept(stream).await?)
        };
        let stream = tokio::select! {
            accepted = timeout(LONGEST_HANDSHAKE, handshake) => accepted??,
            () = self.closing() => return Ok(()),
        };
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        if !chain.is_empty() {
            visit.trust();
        }
        // A gRPC connection lasts for days, and must not outlast the root that let it in.
        let distrusted = async {
            if current.wait_for(|tls| tls.as_ref().is_some_and(|tls| !tls.admits(&chain))).await.is_err() {
                pending().await
            }
        };
        self.serve_http(stream, visit, distrusted).await
    }

    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        visit: &Visit,
        distrusted: impl Future<Output = ()>,
    ) -> Result<(), BoxError> {
        let request_came = Notify::new();
        let service = service_fn(|request| {
            // Whoever gets this far may allocate.
            visit.trust();
            request_came.notify_one();
            self.clone().answer(request)
        });
        let http = regatta_http::http_server();
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));

        let idle = async { while timeout(LONGEST_IDLE, request_came.notified()).await.is_ok() {} };
        tokio::select! {
            ended = connection.as_mut() => return ended,
            () = idle => {}
            () = distrusted => {}
            () = self.closing() => {}
        }
        connection.as_mut().graceful_shutdown();
        timeout(LONGEST_DRAIN, connection).await?
    }

    async fn closing(&self) {
        _ = self.phase.clone().wait_for(|phase| *phase == Phase::Closing).await;
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        Ok(match self.limiter.read(body).await {
            Ok((body, permit)) => permit.until_sent(self.reply(head, Ok(body)).await).map(Body::new),
            Err(error @ BodyError::Busy) => self.reply(head, Err(Status::resource_exhausted(error.to_string()))).await,
            Err(error) => self.reply(head, Err(Status::invalid_argument(error.to_string()))).await,
        })
    }

    async fn reply(self, head: Parts, body: Result<Bytes, Status>) -> Response<Body> {
        if grpc::is_call(&head) {
            return grpc::answer(self.answerer, self.health, head, body).await.unwrap_or_else(Status::into_http);
        }
        let mut reply = rest::answer(&self.answerer, &head, body).await;
        // Closing a connection unannounced could cross a request, and HTTP/1 has no other way to announce it.
        if *self.phase.borrow() != Phase::Serving && head.version < Version::HTTP_2 {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use regatta_http::Listener;
    use tokio::{net::TcpListener, time::Instant};

    use super::*;
    use regatta_tls::{Authority, Mode, Reloader, Sources};

    async fn patience_with_a_silent_client(mode: Mode) -> Duration {
        let server = Authority::new(&Authority::generate_key().unwrap()).unwrap().issue_server(&[]).unwrap();
        let (mut reloader, tls) = Reloader::new(mode);
        reloader.offer(Sources { server, client_roots: Default::default() }).unwrap();
        let answerer = Answerer { allocate: Arc::new(|_| unreachable!()), unallocated: tonic::Code::Ok };
        let (_phases, phase) = watch::channel(Phase::Serving);
        let mut listener = Listener::sharing(TcpListener::bind("127.0.0.1:0").await.unwrap(), 4);
        let _client = TcpStream::connect(listener.address().unwrap()).await.unwrap();
        let ((stream, visit), start) = (listener.accept().await, Instant::now());

        Connection { answerer, limiter: BodyLimiter::new(1), health: HealthReporter::new(), tls, phase }
            .serve(stream, visit)
            .await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_says_nothing_is_let_go() {
        assert_eq!(patience_with_a_silent_client(Mode::Mutual).await.as_secs(), LONGEST_HANDSHAKE.as_secs());
        assert_eq!(patience_with_a_silent_client(Mode::Off).await.as_secs(), LONGEST_IDLE.as_secs());
    }
}
