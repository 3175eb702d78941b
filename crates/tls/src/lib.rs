//! TLS settings: for the allocator service, and for calls to other clusters and to webhooks.

mod authority;
mod reload;
mod trust;

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::trust::Trust;
pub use self::{
    authority::{Authority, new_key},
    reload::{Current, Mode, Reloader, Sources},
};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider that Regatta links")]
pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};

    // A client offers the first, and the default's first is the slowest by far.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..default_provider() })
}

pub fn certificates_in(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(&regatta_manifest::pem(pem)).flatten().collect()
}

pub fn private_key(pem: &[u8]) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The parser's error would quote a line, which is the whole key once its newlines are lost.
    PrivateKeyDer::from_pem_slice(&regatta_manifest::pem(pem)).ok().context("tls.key holds no unencrypted PEM key")
}

pub fn roots(certificates: Vec<CertificateDer>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Arc::new(roots)
}

/// A certificate chain and its key, as PEM.
#[derive(Clone, Default, PartialEq)]
pub struct Pair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Pair {
    fn parse(&self) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let chain = certificates_in(&self.certificate);
        ensure!(!chain.is_empty(), "tls.crt holds no PEM certificate");
        Ok((chain, private_key(&self.key)?))
    }
}

#[derive(Clone)]
pub struct ServerTls {
    pub acceptor: TlsAcceptor,
    clients: Option<Arc<Trust>>,
}

impl ServerTls {
    /// With `client_roots`, a client needs a certificate that is one of them, or that one of them signed.
    fn new(pair: &Pair, client_roots: Option<Vec<CertificateDer<'static>>>) -> anyhow::Result<Self> {
        let clients = client_roots.map(|roots| Arc::new(Trust::new(roots)));
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match clients.clone() {
            Some(trust) => builder.with_client_cert_verifier(trust),
            None => builder.with_no_client_auth(),
        };
        let (chain, key) = pair.parse()?;
        let mut config = builder.with_single_cert(chain, key).context("cannot use tls.crt with tls.key")?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), clients })
    }

    /// Whether a client that showed this chain would be let in now.
    pub fn admits(&self, chain: &[CertificateDer]) -> bool {
        self.clients.as_ref().is_none_or(|trust| trust.admits_client(chain))
    }
}

/// A client that believes `server_roots`, and shows `pair` if it is asked for a certificate.
pub fn client_config(pair: Option<&Pair>, server_roots: Vec<CertificateDer<'static>>) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(Trust::new(server_roots)));
    Ok(match pair.map(Pair::parse).transpose()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).context("cannot use tls.crt with tls.key")?,
        None => builder.with_no_client_auth(),
    })
}

/// The same for gRPC.
pub fn connector(pair: Option<&Pair>, server_roots: Vec<CertificateDer<'static>>) -> anyhow::Result<TlsConnector> {
    let mut config = client_config(pair, server_roots)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_that_was_saved_on_windows_reads_the_same() {
        let clean = Authority::new(&Authority::generate_key().unwrap()).unwrap().issue_client().unwrap();
        let marked = |pem: &[u8]| format!("\u{feff}{}", String::from_utf8_lossy(pem).replace('\n', "\r\n"));
        let key = marked(&clean.key).encode_utf16().flat_map(u16::to_le_bytes).collect();
        let joined = Pair { certificate: marked(&clean.certificate).repeat(2).into(), key };

        let (chain, key) = clean.parse().unwrap();
        assert_eq!(joined.parse().unwrap(), ([chain.clone(), chain].concat(), key));
    }
}
