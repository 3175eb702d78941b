//! What a replica proves itself with, and whom it believes.

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::Context;
use http::{HeaderMap, HeaderValue, header};
use regatta_tls::{certificates_in, private_key, provider, roots};
use ring::digest::{SHA256, digest};
use rustls::{
    ClientConfig, ServerConfig,
    pki_types::{CertificateDer, ServerName},
    server::WebPkiClientVerifier,
};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::{TlsAcceptor, TlsConnector, client::TlsStream};

use crate::{certificates::Identity, front_proxy::FrontProxy};

/// `None` until there is a certificate that the API server trusts. It closes when the replica is stopping.
pub(crate) type CurrentCredentials = watch::Receiver<Option<Arc<Credentials>>>;

pub(crate) struct Credentials {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) front_proxy: FrontProxy,
    /// The `Authorization` header with which replicas call each other.
    pub(crate) peer_authorization: HeaderValue,
    peer_connector: TlsConnector,
    /// The name in the certificate that all replicas share.
    peer_name: ServerName<'static>,
}

impl Credentials {
    pub(crate) fn new(
        identity: &Identity,
        peer_authorities: Vec<CertificateDer<'static>>,
        peer_name: &str,
        peer_token: &[u8],
        front_proxy: FrontProxy,
    ) -> anyhow::Result<Self> {
        let provider = provider();
        // Optional, since the API server shows none to a webhook, and nor does a peer.
        let proxy_roots = roots(certificates_in(front_proxy.authority_pem.as_bytes()));
        let verifier =
            WebPkiClientVerifier::builder_with_provider(proxy_roots, provider.clone()).allow_unauthenticated();
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build().context("cannot use the front proxy's certificate authority")?)
            .with_single_cert(identity.chain.clone(), private_key(&identity.key_pem)?)
            .context("cannot use tls.crt with tls.key")?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        let mut client = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(peer_authorities))
            .with_no_client_auth();
        client.alpn_protocols = vec![b"h2".to_vec()];

        let mut peer_authorization =
            HeaderValue::from_bytes(&[b"Bearer ", peer_token].concat()).context("cannot use peer-token")?;
        peer_authorization.set_sensitive(true);
        Ok(Self {
            acceptor: Arc::new(server).into(),
            front_proxy,
            peer_authorization,
            peer_connector: Arc::new(client).into(),
            peer_name: ServerName::try_from(peer_name.to_owned())?,
        })
    }

    pub(crate) fn is_from_peer(&self, headers: &HeaderMap) -> bool {
        // Digests, so that the time that the comparison takes says nothing of the token.
        let hash = |value: &HeaderValue| digest(&SHA256, value.as_bytes());
        headers
            .get(header::AUTHORIZATION)
            .is_some_and(|given| hash(given).as_ref() == hash(&self.peer_authorization).as_ref())
    }

    pub(crate) async fn connect_to_peer(&self, address: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        self.peer_connector.connect(self.peer_name.clone(), stream).await
    }
}
