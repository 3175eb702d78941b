//! The authority from which an installation gets its first certificates.
//!
//! Its key is all that must be kept: its name comes from the key, and neither it nor what it issues
//! expires. Nothing could renew a certificate that a matchmaker has copied.

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, date_time_ymd,
};
use ring::digest::{SHA256, digest};
use rustls::{client::verify_server_name, pki_types::ServerName, server::ParsedCertificate};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Pair, certificates_in};

const NAME_PREFIX: &str = "regatta-allocator-ca-";
/// Where a clock begins that has lost its time.
const EARLIEST_YEAR: i32 = 1970;

/// On P-256, since a handshake with rcgen's default curve takes milliseconds.
pub fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

pub struct Authority {
    name: String,
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate_key() -> anyhow::Result<Vec<u8>> {
        Ok(new_key()?.serialize_pem().into())
    }

    pub fn new(key_pem: &[u8]) -> anyhow::Result<Self> {
        let key = KeyPair::from_pem(&String::from_utf8_lossy(key_pem)).ok().context("it is no PKCS#8 key in PEM")?;
        let hash = digest(&SHA256, key.public_key_raw());
        let name = hash.as_ref()[..8].iter().fold(NAME_PREFIX.to_owned(), |name, byte| format!("{name}{byte:02x}"));

        let mut params = CertificateParams::default();
        params.not_before = date_time_ymd(EARLIEST_YEAR, 1, 1);
        params.distinguished_name.push(DnType::CommonName, &name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { name, certificate: params.self_signed(&key)?.pem(), issuer: Issuer::new(params, key) })
    }

    /// As PEM. Its signature differs each time that the key is loaded, which does not affect trust in it.
    pub fn certificate(&self) -> &[u8] {
        self.certificate.as_bytes()
    }

    /// For these DNS names and IP addresses.
    pub fn issue_server(&self, names: &[String]) -> anyhow::Result<Pair> {
        self.issue(CertificateParams::new(names)?, "regatta-allocator", ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn issue_client(&self) -> anyhow::Result<Pair> {
        self.issue(CertificateParams::default(), "regatta-allocator-client", ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Whether a stored certificate is missing, is from a former authority, or lacks one of `names`.
    /// One that somebody else issued is never to be replaced.
    pub fn should_replace(&self, stored_pem: &[u8], names: &[String]) -> bool {
        let Some(stored) = certificates_in(stored_pem).into_iter().next() else { return stored_pem.is_empty() };
        let issuer = X509Certificate::from_der(&stored)
            .ok()
            .and_then(|(_, stored)| Some(stored.issuer().iter_common_name().next()?.as_str().ok()?.to_owned()));
        let lacks = |name: ServerName| {
            ParsedCertificate::try_from(&stored).and_then(|stored| verify_server_name(&stored, &name)).is_err()
        };
        let mut names = names.iter().filter_map(|name| name.as_str().try_into().ok());
        issuer.is_some_and(|issuer| issuer.starts_with(NAME_PREFIX) && (issuer != self.name || names.any(lacks)))
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        name: &str,
        purpose: ExtendedKeyUsagePurpose,
    ) -> anyhow::Result<Pair> {
        params.not_before = date_time_ymd(EARLIEST_YEAR, 1, 1);
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok(Pair { certificate: params.signed_by(&key, &self.issuer)?.pem().into(), key: key.serialize_pem().into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_missing_or_its_own_and_outdated_is_replaced() {
        let key = Authority::generate_key().unwrap();
        let names = ["allocator.test", "192.0.2.1"].map(String::from);
        let issued = Authority::new(&key).unwrap().issue_server(&names).unwrap().certificate;
        let foreign = rcgen::generate_simple_self_signed(["other.test".into()]).unwrap().cert.pem();
        let reloaded = Authority::new(&key).unwrap();
        let successor = Authority::new(&Authority::generate_key().unwrap()).unwrap();

        assert!(reloaded.should_replace(b"", &names));
        assert!(reloaded.should_replace(&issued, &["192.0.2.2".into()]));
        assert!(successor.should_replace(&issued, &names) && successor.should_replace(reloaded.certificate(), &[]));
        for kept in [&issued[..], foreign.as_bytes(), b"garbled"] {
            assert!(!reloaded.should_replace(kept, &names));
        }
    }

    #[test]
    fn certificates_hold_on_a_clock_that_has_lost_its_time() {
        let authority = Authority::new(&Authority::generate_key().unwrap()).unwrap();
        let issued = [authority.issue_server(&[]), authority.issue_client()].map(|pair| pair.unwrap().certificate);
        for pem in [authority.certificate(), &issued[0], &issued[1]] {
            let der = certificates_in(pem).remove(0);
            assert_eq!(X509Certificate::from_der(&der).unwrap().1.validity().not_before.timestamp(), 0);
        }
    }
}
