//! Lets in a client with any certificate or none, and says afterwards whether its certificate is trusted.
//!
//! Kubernetes' API server may show a webhook a certificate from an authority that only it knows.

use std::sync::Arc;

use anyhow::Context;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use crate::trust::{provider, roots};

#[derive(Debug)]
pub(crate) struct OptionalTrust(Arc<dyn ClientCertVerifier>);

impl OptionalTrust {
    pub(crate) fn new(certificates: Vec<CertificateDer<'static>>) -> anyhow::Result<Self> {
        let verifier = WebPkiClientVerifier::builder_with_provider(roots(certificates), provider()).build();
        verifier.map(Self).context("cannot use the clients' certificate authority")
    }

    pub(crate) fn trusts(&self, chain: &[CertificateDer]) -> bool {
        chain.split_first().is_some_and(|(leaf, rest)| self.0.verify_client_cert(leaf, rest, UnixTime::now()).is_ok())
    }
}

/// A client must prove that it holds its certificate's key, unless rustls cannot read the certificate, as with
/// X.509 v1. Such a one is never trusted.
fn if_readable(
    leaf: &CertificateDer,
    verify: impl FnOnce() -> Result<HandshakeSignatureValid, Error>,
) -> Result<HandshakeSignatureValid, Error> {
    if ParsedCertificate::try_from(leaf).is_ok() { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
}

impl ClientCertVerifier for OptionalTrust {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _leaf: &CertificateDer,
        _intermediates: &[CertificateDer],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if_readable(leaf, || self.0.verify_tls12_signature(message, leaf, signature))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if_readable(leaf, || self.0.verify_tls13_signature(message, leaf, signature))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
