//! A web server of a test's own, for autoscalers to call.

use std::{
    convert::Infallible,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use regatta_tls as tls;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;

/// From a request's body to the reply's. With `None`, no reply ever comes.
type Answer = Arc<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>;

pub(crate) struct Web {
    /// As a policy names it.
    pub(crate) endpoint: Value,
    counts: Arc<Counts>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct Counts {
    connections: AtomicUsize,
    requests: AtomicUsize,
}

impl Web {
    pub(crate) async fn start(
        address: IpAddr,
        has_tls: bool,
        answer: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let (acceptor, bundle) = has_tls.then(|| tls(address)).unzip();
        let url = format!("{}://{}/scale", if has_tls { "https" } else { "http" }, listener.local_addr().unwrap());
        let counts = Arc::<Counts>::default();
        let task = serve(listener, acceptor, Arc::new(answer), counts.clone());
        Self { endpoint: json!({"url": url, "caBundle": bundle}), counts, _task: JoinSet::from_iter([task]) }
    }

    pub(crate) fn connections(&self) -> usize {
        self.counts.connections.load(SeqCst)
    }

    pub(crate) fn requests(&self) -> usize {
        self.counts.requests.load(SeqCst)
    }
}

async fn serve(listener: TcpListener, acceptor: Option<TlsAcceptor>, answer: Answer, counts: Arc<Counts>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        counts.connections.fetch_add(1, SeqCst);
        let acceptor = acceptor.clone();
        let answer = answer.clone();
        let counts = counts.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            counts.requests.fetch_add(1, SeqCst);
            let answer = answer.clone();
            async move {
                match answer(&request.into_body().collect().await.unwrap().to_bytes()) {
                    Some(body) => Ok::<_, Infallible>(Response::new(Full::new(Bytes::from(body)))),
                    None => std::future::pending().await,
                }
            }
        });
        connections.spawn(async move {
            let http = http1::Builder::new();
            match acceptor {
                None => http.serve_connection(TokioIo::new(stream), service).await.ok(),
                Some(tls) => http.serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service).await.ok(),
            }
        });
    }
}

/// A new certificate that is its own authority, as `openssl req -x509` makes, and the bundle that trusts it.
fn tls(address: IpAddr) -> (TlsAcceptor, String) {
    let mut params = CertificateParams::new([address.to_string()]).unwrap();
    let key = KeyPair::generate().unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let certificate = params.self_signed(&key).unwrap();
    let config = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions().unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key).unwrap();
    (Arc::new(config).into(), BASE64_STANDARD.encode(certificate.pem()))
}
