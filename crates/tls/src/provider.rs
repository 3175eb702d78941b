//! The parts that every rustls configuration is made from.

use std::sync::Arc;

use rustls::{RootCertStore, crypto::CryptoProvider, pki_types::CertificateDer};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider that Regatta links")]
pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};

    // A client offers the first, and the default's first is the slowest by far.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..default_provider() })
}

pub fn roots(certificates: Vec<CertificateDer>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    Arc::new(roots)
}
