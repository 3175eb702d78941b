//! One connection: TLS, and then HTTP for as long as it is in use and its client is trusted.

use std::{convert::Infallible, error::Error, pin::pin, sync::Arc};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Version, header};
use hyper::{
    body::{Body, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{Notify, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use crate::{
    limits::{DRAIN_TIMEOUT, HANDSHAKE_TIMEOUT, IDLE_TIMEOUT, Limits},
    listener::ConnectionGuard,
    response::hold_until_sent,
};

type BoxError = Box<dyn Error + Send + Sync>;

pub trait ResponseBody: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static {}
impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> ResponseBody for B {}

/// A handler's view of the connection that a request came on.
#[derive(Clone)]
pub struct ConnectionHandle {
    guard: ConnectionGuard,
    common_name: Option<Arc<str>>,
}

impl ConnectionHandle {
    /// From now on the connection is not evicted to make room for others.
    pub fn mark_authenticated(&self) {
        self.guard.mark_authenticated();
    }

    /// From the client's certificate, if it showed one that the port trusts.
    pub fn common_name(&self) -> Option<&str> {
        self.common_name.as_deref()
    }
}

/// What the connections of one server share.
pub(crate) struct Port<H> {
    tls: Option<regatta_tls::Current>,
    protocols: auto::Builder<TokioExecutor>,
    handler: H,
    /// The server was told to stop, but callers may not know yet.
    pub(crate) stopping: CancellationToken,
    /// It accepts no more connections, and drains those that it has.
    pub(crate) closing: CancellationToken,
}

impl<H, F, B> Port<H>
where
    H: Fn(Request<Incoming>, ConnectionHandle) -> F + Send + Sync + 'static,
    F: Future<Output = Response<B>> + Send + 'static,
    B: ResponseBody,
{
    pub(crate) fn new(tls: Option<regatta_tls::Current>, limits: &Limits, handler: H) -> Self {
        Self { tls, protocols: limits.protocols(), handler, stopping: Default::default(), closing: Default::default() }
    }

    pub(crate) async fn serve(self: Arc<Self>, stream: TcpStream, guard: ConnectionGuard) {
        let handle = ConnectionHandle { guard: guard.clone(), common_name: None };
        let ended = match self.tls.clone() {
            Some(tls) => guard.unless_evicted(self.serve_tls(stream, handle, tls)).await,
            None => guard.unless_evicted(self.serve_http(stream, handle, std::future::pending())).await,
        };
        if let Some(Err(error)) = ended {
            debug!(%error, "a connection ended");
        }
    }

    async fn serve_tls(
        self: Arc<Self>,
        stream: TcpStream,
        mut handle: ConnectionHandle,
        mut current: regatta_tls::Current,
    ) -> Result<(), BoxError> {
        let handshake = async {
            let tls = current.wait_for(Option::is_some).await?.clone().ok_or("there is no certificate")?;
            let stream = tls.accept(stream).await?;
            if tls.requires_client_certificate() {
                handle.mark_authenticated();
            }
            Ok::<_, BoxError>((stream, tls))
        };
        let (stream, tls) = tokio::select! {
            accepted = timeout(HANDSHAKE_TIMEOUT, handshake) => accepted??,
            () = self.closing.cancelled() => return Ok(()),
        };
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        handle.common_name = tls.trusted_name(&chain).map(Arc::from);

        // A gRPC connection lasts for days, and must not outlast the root that let it in.
        let distrusted = async {
            let is_final = current.wait_for(|tls| tls.as_ref().is_some_and(|tls| !tls.admits(&chain))).await.is_err();
            if is_final {
                std::future::pending().await
            }
        };
        self.serve_http(stream, handle, distrusted).await
    }

    async fn serve_http(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        handle: ConnectionHandle,
        distrusted: impl Future<Output = ()>,
    ) -> Result<(), BoxError> {
        let activity = Activity::default();
        let service = service_fn(|request| {
            let in_progress = activity.begin_request();
            let response = self.clone().respond(request, handle.clone());
            async move { Ok::<_, Infallible>(hold_until_sent(in_progress, response.await)) }
        });
        let mut connection = pin!(self.protocols.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            ended = connection.as_mut() => return ended,
            () = activity.idle() => {}
            () = distrusted => {}
            () = self.closing.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        timeout(DRAIN_TIMEOUT, connection).await?
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>, handle: ConnectionHandle) -> Response<B> {
        let is_http1 = request.version() < Version::HTTP_2;
        let mut response = (self.handler)(request, handle).await;
        // Closing a connection unannounced could cross a request, and HTTP/1 has no other way to announce it.
        if is_http1 && self.stopping.is_cancelled() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

/// Tells when a connection is idle. hyper can do that neither for HTTP/2, nor before it knows the protocol.
#[derive(Default)]
struct Activity {
    /// Each request in progress holds a receiver.
    requests: watch::Sender<()>,
    request_began: Notify,
}

impl Activity {
    fn begin_request(&self) -> watch::Receiver<()> {
        let in_progress = self.requests.subscribe();
        self.request_began.notify_one();
        in_progress
    }

    async fn idle(&self) {
        while timeout(IDLE_TIMEOUT, self.request_began.notified()).await.is_ok() {
            self.requests.closed().await;
        }
    }
}
