//! The settings of a server, and of a client.

use std::{io, sync::Arc};

use anyhow::Context;
use rustls::{
    ClientConfig, NamedGroup, ServerConfig,
    pki_types::CertificateDer,
    server::{Acceptor, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, server::TlsStream};

use crate::{
    optional::OptionalTrust,
    pem::{Pair, common_name},
    trust::{Trust, provider},
};

/// rustls picks P-384 whenever a client lists it, whatever our order. Clients list it but send a key for one of these, so that
/// would cost another round trip and a far slower exchange. Each call of a webhook has a handshake.
const FAST_GROUPS: [NamedGroup; 2] = [NamedGroup::X25519, NamedGroup::secp256r1];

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
    with_fast_groups: Arc<ServerConfig>,
    with_all_groups: Arc<ServerConfig>,
    required_trust: Option<Arc<Trust>>,
    optional_trust: Option<Arc<OptionalTrust>>,
}

impl ServerTls {
    pub fn new(pair: &Pair, client_auth: ClientAuth) -> anyhow::Result<Self> {
        let (mut required_trust, mut optional_trust) = (None, None);
        let verifier: Arc<dyn ClientCertVerifier> = match client_auth {
            ClientAuth::None => WebPkiClientVerifier::no_client_auth(),
            ClientAuth::Optional(certificates) => {
                let trust = Arc::new(OptionalTrust::new(certificates)?);
                optional_trust = Some(trust.clone());
                trust
            }
            ClientAuth::Required(certificates) => {
                let trust = Arc::new(Trust::new(certificates));
                required_trust = Some(trust.clone());
                trust
            }
        };
        let config = |provider| {
            let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
            let builder = builder.with_client_cert_verifier(verifier.clone());
            let (chain, key) = pair.parse()?;
            let mut config = builder.with_single_cert(chain, key).context("cannot use tls.crt with tls.key")?;
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            anyhow::Ok(Arc::new(config))
        };
        let mut fast = provider();
        Arc::make_mut(&mut fast).kx_groups.retain(|group| FAST_GROUPS.contains(&group.name()));
        Ok(Self {
            with_fast_groups: config(fast)?,
            with_all_groups: config(provider())?,
            required_trust,
            optional_trust,
        })
    }

    /// For a port whose certificate never changes.
    pub fn into_current(self) -> Current {
        watch::Sender::new(Some(self)).subscribe()
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let offered = handshake.client_hello().named_groups().unwrap_or_default();
        let has_fast_group = offered.iter().any(|group| FAST_GROUPS.contains(group));
        let config = if has_fast_group { &self.with_fast_groups } else { &self.with_all_groups };
        handshake.into_stream(config.clone()).await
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

#[cfg(test)]
mod tests {
    use NamedGroup::{X25519, secp256r1, secp384r1};
    use rustls::HandshakeKind;
    use tokio::net::TcpListener;

    use super::*;
    use crate::{Authority, certificates_in, roots};

    #[tokio::test]
    async fn a_handshake_takes_the_group_that_the_client_sent_a_key_for() {
        let authority = Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap();
        let server = ServerTls::new(&authority.issue_server(&["api.test".into()]).unwrap(), ClientAuth::None).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();

        for offered in [&[X25519, secp256r1, secp384r1][..], &[secp256r1, secp384r1], &[secp384r1]] {
            let mut provider = provider();
            Arc::make_mut(&mut provider).kx_groups.retain(|group| offered.contains(&group.name()));
            let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
            let client = client.with_root_certificates(roots(certificates_in(authority.certificate().as_bytes())));
            let client = TlsConnector::from(Arc::new(client.with_no_client_auth()));
            let outgoing = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (incoming, _) = listener.accept().await.unwrap();

            let connecting = client.connect("api.test".try_into().unwrap(), outgoing);
            let (accepted, _client) = tokio::try_join!(server.accept(incoming), connecting).unwrap();

            let (_, connection) = accepted.get_ref();
            let group = connection.negotiated_key_exchange_group().unwrap().name();
            assert_eq!((group, connection.handshake_kind()), (offered[0], Some(HandshakeKind::Full)));
        }
    }
}
