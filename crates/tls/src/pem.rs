//! Reads certificates and keys.

use std::borrow::Cow;

use anyhow::{Context, ensure};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use x509_parser::prelude::{FromDer, X509Certificate};

/// A certificate chain and its key, as PEM.
#[derive(Clone, Default, PartialEq)]
pub struct Pair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Pair {
    pub(crate) fn parse(&self) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let chain = certificates_in(&self.certificate);
        ensure!(!chain.is_empty(), "tls.crt holds no PEM certificate");
        // The parser's error would quote a line, which is the whole key once its newlines are lost.
        let key = PrivateKeyDer::from_pem_slice(text(&self.key).as_bytes()).ok();
        Ok((chain, key.context("tls.key holds no unencrypted PEM key")?))
    }
}

pub fn certificates_in(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    // A bundle that was joined from several files has each one's byte-order mark, which would hide its certificate.
    let bundle = text(pem).replace('\u{feff}', "");
    CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten().collect()
}

pub(crate) fn text(file: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(file).0
}

/// That of the subject, or an empty one if it has none. `None` if the certificate cannot be read.
pub(crate) fn common_name(certificate: &CertificateDer) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    Some(name.unwrap_or_default().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn a_pair_that_was_saved_on_windows_reads_the_same() {
        let clean =
            Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap().issue_client().unwrap();
        let marked = |pem: &[u8]| format!("\u{feff}{}", String::from_utf8_lossy(pem).replace('\n', "\r\n"));
        let key = marked(&clean.key).encode_utf16().flat_map(u16::to_le_bytes).collect();
        let joined = Pair { certificate: marked(&clean.certificate).repeat(2).into(), key };

        let (chain, key) = clean.parse().unwrap();
        assert_eq!(joined.parse().unwrap(), ([chain.clone(), chain].concat(), key));
    }
}
