//! One HTTP/2 connection to the API server, made again whenever it breaks.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{
    NamedGroup,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use serde::{Deserialize, Serialize};
use tokio::{net::TcpStream, sync::Mutex, time::timeout};

use super::transport::{Body, BoxError, Transport};

/// TCP's own retries grow ever rarer, and would miss the moment at which the API is back.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Which GameServer a sidecar serves, and how it reaches the API.
///
/// The files are read at each use, since tokens rotate and a restarted API server may move.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Access {
    pub namespace: String,
    pub name: String,
    pub url: ApiUrl,
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
}

/// Where the API server is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ApiUrl {
    Fixed(String),
    /// That of `regatta up`, on this machine.
    InFile(PathBuf),
}

impl ApiUrl {
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::InFile(_))
    }
}

pub(crate) struct Connection {
    access: Access,
    open: Mutex<Option<Established>>,
    is_discarded: AtomicBool,
}

#[derive(Clone)]
struct Established {
    url: String,
    sender: http2::SendRequest<Full<Bytes>>,
}

impl Transport for Connection {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, Result<Response<Body>, BoxError>> {
        Box::pin(async {
            let mut open = self.open().await?;
            let mut request = request.map(Full::new);
            *request.uri_mut() = format!("{}{}", open.url, request.uri()).parse()?;
            let token = format!("Bearer {}", read(&self.access.token_file)?);
            request.headers_mut().insert(header::AUTHORIZATION, token.parse()?);
            let response = open.sender.send_request(request).await?;
            Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
        })
    }

    /// A watch keeps the old connection until it is begun anew.
    fn reconnect(&self) {
        self.is_discarded.store(true, Ordering::Relaxed);
    }
}

impl Connection {
    pub(crate) fn new(access: Access) -> Self {
        Self { access, open: Mutex::default(), is_discarded: AtomicBool::new(false) }
    }

    async fn open(&self) -> Result<Established, BoxError> {
        let mut slot = self.open.lock().await;
        if self.is_discarded.swap(false, Ordering::Relaxed) {
            *slot = None;
        }
        match &*slot {
            Some(open) if !open.sender.is_closed() => Ok(open.clone()),
            _ => Ok(slot.insert(self.connect().await?).clone()),
        }
    }

    async fn connect(&self) -> Result<Established, BoxError> {
        let url = match &self.access.url {
            ApiUrl::Fixed(url) => url.clone(),
            ApiUrl::InFile(path) => read(path)?,
        };
        let parts: Uri = url.parse()?;
        let host = parts.host().ok_or("the API server's URL has no host")?.trim_matches(['[', ']']);
        let tcp = timeout(CONNECT_TIMEOUT, TcpStream::connect((host, parts.port_u16().unwrap_or(443)))).await??;
        tcp.set_nodelay(true)?;
        let tls = self.tls()?.connect(ServerName::try_from(host.to_owned())?, tcp).await?;

        // The pings notice a peer that vanished without closing, which a quiet watch never would.
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(Duration::from_secs(30))
            .keep_alive_timeout(Duration::from_secs(15))
            .handshake(TokioIo::new(tls))
            .await?;
        tokio::spawn(connection);
        Ok(Established { url, sender })
    }

    fn tls(&self) -> Result<tokio_rustls::TlsConnector, BoxError> {
        let mut roots = rustls::RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(read(&self.access.ca_file)?.as_bytes()) {
            roots.add(certificate?)?;
        }
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but its successor would not fit this binary"
        )]
        let mut provider = rustls::crypto::ring::default_provider();
        // A key share is made for the first group. With the default one, that is most of a start's CPU time.
        if let Some(fastest) = provider.kx_groups.iter().position(|group| group.name() == NamedGroup::X25519) {
            provider.kx_groups.swap(0, fastest);
        }
        let mut config = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

fn read(path: &Path) -> Result<String, BoxError> {
    let text = fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim().to_owned())
}
