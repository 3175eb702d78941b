use std::{future::pending, net::SocketAddr};

use http_body_util::Full;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::Body;
use regatta_allocator_service::Clusters;
use regatta_http::{Limits, Server};
use regatta_runtime::Manager;
use regatta_tls::{Authority, ClientAuth, Pair, ServerTls, certificates_in};
use rustls::{
    ClientConfig, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use serde_json::{from_value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::TlsConnector;

use super::*;
use crate::{authorize::Authorizer, dispatch::Dispatcher, front_proxy::FrontProxy, tls::Credentials};

const HOST: &str = "regatta.ns.svc";

fn authority() -> Authority {
    Authority::new("ca", Authority::generate_key().unwrap().as_bytes(), None).unwrap()
}

/// A replica's HTTPS port, which believes the clients of `front_proxy`.
struct Port {
    address: SocketAddr,
    roots: Vec<CertificateDer<'static>>,
}

impl Port {
    async fn start(front_proxy: &Authority) -> Self {
        let own = authority();
        let roots = certificates_in(own.certificate().as_bytes());
        let config = json!({"data": {
            "requestheader-client-ca-file": front_proxy.certificate(),
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
        }});
        let proxy = FrontProxy::from_config(&from_value(config).unwrap()).unwrap();
        let client_auth = ClientAuth::Optional(certificates_in(proxy.authority_pem.as_bytes()));
        let tls = ServerTls::new(&own.issue_server(&[HOST.into()]).unwrap(), client_auth).unwrap();
        let credentials = Credentials::new(roots.clone(), HOST, b"token", proxy).unwrap();
        let (_, credentials) = watch::channel(Some(Arc::new(credentials)));

        let silent = tower::service_fn(|_: Request<Body>| pending::<kube::Result<http::Response<Body>>>());
        let kube = kube::Client::new(silent, "default");
        let mut manager = Manager::new(kube.clone());
        let allocator = regatta_orchestrator::install(&mut manager, Default::default());
        let clusters = Clusters::new(&mut manager, allocator);
        let dispatcher = Arc::new(Dispatcher::new(clusters, manager.leadership(), credentials.clone()));
        let authorizer = Arc::new(Authorizer::new(kube));
        let logs = Logs { client: manager.client("test"), authorizer: authorizer.clone() };
        let routes = Arc::new(Routes::new(Allocations { dispatcher, authorizer }, logs, credentials));

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let server = Server::new(listener, Some(tls.into_current()), Limits::ALLOCATIONS);
        tokio::spawn(server.serve(pending(), move |request, peer| routes.clone().answer(request, peer)));
        Self { address, roots }
    }

    /// The codes from a webhook and from the aggregated API, for a client that names a user. `None` if TLS fails.
    async fn codes(&self, version: &'static SupportedProtocolVersion, shown: Option<&Pair>) -> Option<[u16; 2]> {
        let provider = regatta_tls::provider();
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]).unwrap();
        let builder = builder.with_root_certificates(regatta_tls::roots(self.roots.clone()));
        let config = match shown {
            // As Kubernetes' client does, it shows whatever it has, unchecked.
            Some(Pair { certificate, key }) => {
                let key = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key).unwrap()).unwrap();
                let shown = SingleCertAndKey::from(CertifiedKey::new(certificates_in(certificate), key));
                builder.with_client_cert_resolver(Arc::new(shown))
            }
            None => builder.with_no_client_auth(),
        };
        let stream = TcpStream::connect(self.address).await.unwrap();
        let stream = TlsConnector::from(Arc::new(config)).connect(HOST.try_into().unwrap(), stream).await.ok()?;
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.ok()?;
        tokio::spawn(connection);

        let mut call = async |method, path: &str| {
            let request = Request::builder().method(method).uri(format!("https://{HOST}{path}"));
            let request = request.header("x-remote-user", "admin").body(Full::new(Bytes::from("{}"))).unwrap();
            sender.send_request(request).await.ok().map(|response| response.status().as_u16())
        };
        Some([call(Method::POST, "/validate").await?, call(Method::GET, "/apis/allocation.agones.dev/v1").await?])
    }
}

#[tokio::test]
async fn webhooks_answer_any_client_and_only_the_front_proxy_names_users() {
    let front_proxy = authority();
    let port = Port::start(&front_proxy).await;
    let proxy = front_proxy.issue_client().unwrap();
    // Its own name and its issuer's are the proxy's.
    let foreign = authority().issue_client().unwrap();
    let unreadable = pem::encode(&pem::Pem::new("CERTIFICATE", *b"no X.509 v3")).into();
    let unreadable = Pair { certificate: unreadable, ..foreign.clone() };
    let mismatched = Pair { key: foreign.key.clone(), ..proxy.clone() };

    for version in [&TLS12, &TLS13] {
        assert_eq!(port.codes(version, Some(&proxy)).await, Some([200, 200]));
        for other in [None, Some(&foreign), Some(&unreadable)] {
            assert_eq!(port.codes(version, other).await, Some([200, 401]));
        }
        assert_eq!(port.codes(version, Some(&mismatched)).await, None);
    }
}
