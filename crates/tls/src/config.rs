//! The settings of a server, and of a client.

use std::sync::Arc;

use anyhow::Context;
use rustls::{ClientConfig, ServerConfig, pki_types::CertificateDer};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::{Accept, TlsAcceptor, TlsConnector};

use crate::{
    optional::OptionalTrust,
    pem::{Pair, common_name},
    trust::{Trust, provider},
};

/// A port's latest settings. `None` until there is a certificate to serve.
pub type Current = watch::Receiver<Option<ServerTls>>;

/// Which certificates a server asks of its clients.
#[derive(Clone)]
pub enum ClientAuth {
    None,
    /// A client may show any, or none. Only one that these roots signed gives it a name.
    Optional(Vec<CertificateDer<'static>>),
    /// A client must show one of these roots, or one that they signed.
    Required(Vec<CertificateDer<'static>>),
}

#[derive(Clone)]
pub struct ServerTls {
    acceptor: TlsAcceptor,
    required_trust: Option<Arc<Trust>>,
    optional_trust: Option<Arc<OptionalTrust>>,
}

impl ServerTls {
    pub fn new(pair: &Pair, client_auth: ClientAuth) -> anyhow::Result<Self> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let (mut required_trust, mut optional_trust) = (None, None);
        let builder = match client_auth {
            ClientAuth::None => builder.with_no_client_auth(),
            ClientAuth::Optional(certificates) => {
                let trust = Arc::new(OptionalTrust::new(certificates)?);
                optional_trust = Some(trust.clone());
                builder.with_client_cert_verifier(trust)
            }
            ClientAuth::Required(certificates) => {
                let trust = Arc::new(Trust::new(certificates));
                required_trust = Some(trust.clone());
                builder.with_client_cert_verifier(trust)
            }
        };
        let (chain, key) = pair.parse()?;
        let mut config = builder.with_single_cert(chain, key).context("cannot use tls.crt with tls.key")?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), required_trust, optional_trust })
    }

    /// For a port whose certificate never changes.
    pub fn into_current(self) -> Current {
        watch::Sender::new(Some(self)).subscribe()
    }

    pub fn accept(&self, stream: TcpStream) -> Accept<TcpStream> {
        self.acceptor.accept(stream)
    }

    pub fn requires_client_certificate(&self) -> bool {
        self.required_trust.is_some()
    }

    /// The common name of a client that has shown this chain in its handshake, if the chain is trusted.
    pub fn trusted_name(&self, chain: &[CertificateDer]) -> Option<String> {
        // A required certificate was checked in the handshake.
        let is_trusted = self.optional_trust.as_ref().is_none_or(|trust| trust.trusts(chain));
        chain.first().filter(|_| is_trusted).and_then(common_name)
    }

    /// False if a certificate is required, and a client that showed this chain would not be let in now.
    pub fn admits(&self, chain: &[CertificateDer]) -> bool {
        self.required_trust.as_ref().is_none_or(|trust| trust.admits_client(chain))
    }
}

/// A client that trusts `server_roots`, and shows `pair` if it is asked for a certificate.
pub fn client_config(pair: Option<&Pair>, server_roots: Vec<CertificateDer<'static>>) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(Trust::new(server_roots)));
    Ok(match pair.map(Pair::parse).transpose()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).context("cannot use tls.crt with tls.key")?,
        None => builder.with_no_client_auth(),
    })
}

/// The same, for HTTP/2 alone.
pub fn connector(pair: Option<&Pair>, server_roots: Vec<CertificateDer<'static>>) -> anyhow::Result<TlsConnector> {
    let mut config = client_config(pair, server_roots)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}
