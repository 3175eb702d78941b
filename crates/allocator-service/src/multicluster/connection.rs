//! A gRPC connection to an allocator service.

use std::{error::Error, iter, time::Duration};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{Request, Uri, header};
use http_body_util::Full;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::{Response, Status, body::Body};
use tonic_health::pb::health_server;

use crate::proto::{AllocationRequest, AllocationResponse, allocation_service_client::AllocationServiceClient};

/// No compression, and a length of zero.
const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);

#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Body>,
    origin: Uri,
}

impl Connection {
    pub async fn open(endpoint: &str, tls: TlsConnector) -> anyhow::Result<Self> {
        let origin = Uri::builder().scheme("https").authority(endpoint).path_and_query("/").build();
        let origin = origin.context("an endpoint is HOST or HOST:PORT")?;
        let name = ServerName::try_from(origin.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
        let stream = TcpStream::connect(endpoint).await?;
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(tls.connect(name, stream).await?);
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);

        // TLS 1.3 refuses a client's certificate only after the handshake. Were an allocation the first
        // to hear of that, it could not be told from one whose answer was lost. Any reply will do here.
        let check = Request::post(format!("{origin}{}/Check", health_server::SERVICE_NAME))
            .header(header::CONTENT_TYPE, "application/grpc")
            .header(header::TE, "trailers")
            .body(Body::new(Full::new(EMPTY_MESSAGE)))?;
        let checked = sender.send_request(check).await;
        checked
            .map_err(|error| anyhow!("it hung up, and may not trust the client certificate: {}", describe(&error)))?;
        Ok(Self { sender, origin })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// A request that was never sent fails as `Unavailable`, and one whose answer was lost does not.
    pub async fn allocate(
        self,
        message: AllocationRequest,
        limit: Duration,
    ) -> Result<Response<AllocationResponse>, Status> {
        let Self { mut sender, origin } = self;
        let transport = tower::service_fn(move |request| {
            let sent = sender.try_send_request(request);
            async {
                sent.await.map_err(|failure| match failure.message() {
                    Some(_) => Status::unavailable(describe(failure.error())),
                    None => Status::unknown(describe(failure.error())),
                })
            }
        });
        let mut request = tonic::Request::new(message);
        request.set_timeout(limit);
        let answer = timeout(limit, AllocationServiceClient::with_origin(transport, origin).allocate(request)).await;
        answer.map_err(|_| Status::deadline_exceeded(format!("no answer within {limit:.0?}")))?
    }
}

/// hyper's outer errors say only which step failed.
fn describe(error: &hyper::Error) -> String {
    iter::successors(Some(error as &dyn Error), |error| (*error).source()).last().unwrap_or(error).to_string()
}
