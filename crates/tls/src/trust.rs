//! Which certificates to trust.
//!
//! Go accepts a certificate that is itself a root, whatever signed it and even if it is marked as an
//! authority, and Agones' users rely on that: `openssl req -x509` makes such certificates. rustls
//! refuses them, so that case is decided here, and every other is left to rustls.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};
use x509_parser::prelude::{ExtendedKeyUsage, FromDer, X509Certificate};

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

#[derive(Debug)]
pub(crate) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(crate) fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let algorithms = provider().signature_verification_algorithms;
        Self { roots: roots(certificates.clone()), certificates, algorithms }
    }

    pub(crate) fn admits_client(&self, chain: &[CertificateDer]) -> bool {
        chain.split_first().is_some_and(|(leaf, rest)| self.verify_client_cert(leaf, rest, UnixTime::now()).is_ok())
    }

    fn is_root(&self, leaf: &CertificateDer) -> bool {
        self.certificates.iter().any(|root| root == leaf)
    }
}

/// A root needs no signature, but its dates and purposes still count.
fn check_root(root: &CertificateDer, now: UnixTime, has_purpose: fn(&ExtendedKeyUsage) -> bool) -> Result<(), Error> {
    let (_, root) = X509Certificate::from_der(root).map_err(|_| CertificateError::BadEncoding)?;
    let purposes = root.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let now = now.as_secs().cast_signed();
    if now < root.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet.into())
    } else if now > root.validity().not_after.timestamp() {
        Err(CertificateError::Expired.into())
    } else if purposes.is_some_and(|purposes| !purposes.value.any && !has_purpose(purposes.value)) {
        Err(CertificateError::InvalidPurpose.into())
    } else {
        Ok(())
    }
}

/// Both verifiers leave the proof that the peer holds the certificate's key to rustls.
macro_rules! verify_signatures_as_usual {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    /// None, since a Go client withholds a certificate whose issuer is not among the hints.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.is_root(leaf) {
            return check_root(leaf, now, |purposes| purposes.client_auth).map(|()| ClientCertVerified::assertion());
        }
        // It cannot be built without a root, and then nobody is let in.
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider()).build();
        verifier.map_err(|_| CertificateError::UnknownIssuer)?.verify_client_cert(leaf, intermediates, now)
    }

    verify_signatures_as_usual!();
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        if self.is_root(leaf) {
            check_root(leaf, now, |purposes| purposes.server_auth)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures_as_usual!();
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd};

    use super::*;
    use crate::{Authority, certificates_in};

    fn self_signed_authority(change: impl FnOnce(&mut CertificateParams)) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["allocator.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        change(&mut params);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    /// Whether `leaf` passes as a client, and as the server `allocator.test`.
    fn passes_as(roots: &[CertificateDer<'static>], leaf: &CertificateDer<'static>) -> (bool, bool) {
        let (trust, name) = (Trust::new(roots.into()), "allocator.test".try_into().unwrap());
        let as_server = trust.verify_server_cert(leaf, &[], &name, &[], UnixTime::now());
        (trust.admits_client(std::slice::from_ref(leaf)), as_server.is_ok())
    }

    #[test]
    fn a_root_may_stand_for_itself_within_its_dates_purposes_and_names() {
        let own = |change: fn(&mut CertificateParams)| {
            let root = [self_signed_authority(change)];
            passes_as(&root, &root[0])
        };
        assert_eq!(own(|_| {}), (true, true));
        assert_eq!(own(|params| params.not_after = date_time_ymd(2001, 1, 1)), (false, false));
        assert_eq!(own(|params| params.not_before = date_time_ymd(3001, 1, 1)), (false, false));
        assert_eq!(own(|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]), (false, true));
        assert_eq!(own(|params| params.subject_alt_names.clear()), (true, false));
    }

    #[test]
    fn a_lookalike_of_a_root_is_refused_and_no_roots_admit_nobody() {
        let (root, lookalike) = (self_signed_authority(|_| {}), self_signed_authority(|_| {}));
        assert_eq!(passes_as(&[root], &lookalike), (false, false));
        assert_eq!(passes_as(&[], &lookalike), (false, false));
    }

    #[test]
    fn an_issued_certificate_serves_its_own_purpose_under_its_own_authority() {
        let [ours, theirs] =
            [(); 2].map(|()| Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap());
        let roots = certificates_in(ours.certificate().as_bytes());
        let leaf = |pair: crate::Pair| certificates_in(&pair.certificate).remove(0);

        assert_eq!(passes_as(&roots, &leaf(ours.issue_client().unwrap())), (true, false));
        assert_eq!(passes_as(&roots, &leaf(ours.issue_server(&["allocator.test".into()]).unwrap())), (false, true));
        assert_eq!(passes_as(&roots, &leaf(theirs.issue_client().unwrap())), (false, false));
    }
}
