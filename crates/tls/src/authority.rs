//! The certificate authority behind the embedded API, the allocator service and a replica's own port.
//!
//! Its key is all that must be kept, since a certificate with the same name and key stands for the same authority.

use std::{ops::Range, time::SystemTime};

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256,
};
use ring::digest::{SHA256, digest};
use rustls::{client::verify_server_name, pki_types::ServerName, server::ParsedCertificate};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::pem::{self, Pair, certificates_in};

const ALLOCATOR_PREFIX: &str = "regatta-allocator-ca-";

pub struct Authority {
    name: String,
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    validity: Option<Range<SystemTime>>,
}

impl Authority {
    /// As PEM.
    pub fn generate_key() -> anyhow::Result<String> {
        Ok(new_key()?.serialize_pem())
    }

    /// `validity` holds for the authority and for all that it issues. Without one, they never expire.
    pub fn new(name: &str, key_pem: &[u8], validity: Option<Range<SystemTime>>) -> anyhow::Result<Self> {
        let key = read_key(key_pem)?;
        let mut params = params(name, &[], validity.as_ref())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { name: name.into(), certificate, issuer: Issuer::new(params, key), validity })
    }

    /// The allocator service's, which is named after its key.
    ///
    /// It never expires, since nothing could renew a certificate that a matchmaker has copied.
    pub fn for_allocator(key_pem: &[u8]) -> anyhow::Result<Self> {
        let hash = digest(&SHA256, read_key(key_pem)?.public_key_raw());
        let fingerprint: String = hash.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        Self::new(&format!("{ALLOCATOR_PREFIX}{fingerprint}"), key_pem, None)
    }

    /// As PEM. Its signature differs each time that the key is loaded, which does not affect trust in it.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// For these DNS names and IP addresses.
    pub fn issue_server(&self, names: &[String]) -> anyhow::Result<Pair> {
        self.issue("regatta", names, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn issue_client(&self) -> anyhow::Result<Pair> {
        self.issue("regatta-allocator-client", &[], ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Whether a stored certificate is missing, is from a former authority of the allocator service, or lacks one of
    /// `names`. One that somebody else issued is never to be replaced.
    pub fn should_replace(&self, stored_pem: &[u8], names: &[String]) -> bool {
        let Some(stored) = certificates_in(stored_pem).into_iter().next() else { return stored_pem.is_empty() };
        let issuer = X509Certificate::from_der(&stored)
            .ok()
            .and_then(|(_, stored)| Some(stored.issuer().iter_common_name().next()?.as_str().ok()?.to_owned()));
        let lacks = |name: ServerName| {
            ParsedCertificate::try_from(&stored).and_then(|stored| verify_server_name(&stored, &name)).is_err()
        };
        let mut names = names.iter().filter_map(|name| name.as_str().try_into().ok());
        issuer.is_some_and(|issuer| issuer.starts_with(ALLOCATOR_PREFIX) && (issuer != self.name || names.any(lacks)))
    }

    fn issue(&self, common_name: &str, names: &[String], purpose: ExtendedKeyUsagePurpose) -> anyhow::Result<Pair> {
        let mut params = params(common_name, names, self.validity.as_ref())?;
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok(Pair { certificate: params.signed_by(&key, &self.issuer)?.pem().into(), key: key.serialize_pem().into() })
    }
}

fn params(
    common_name: &str,
    names: &[String],
    validity: Option<&Range<SystemTime>>,
) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    match validity {
        Some(validity) => {
            params.not_before = validity.start.into();
            params.not_after = validity.end.into();
        }
        // A clock that has lost its time starts here. rcgen's default end is in the year 4096.
        None => params.not_before = SystemTime::UNIX_EPOCH.into(),
    }
    Ok(params)
}

/// On P-256, since a handshake with rcgen's default curve takes milliseconds.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

fn read_key(file: &[u8]) -> anyhow::Result<KeyPair> {
    // The parser's error could quote the key.
    KeyPair::from_pem(&pem::text(file)).ok().context("it is no PKCS#8 key in PEM")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_missing_or_its_own_and_outdated_is_replaced() {
        let key = Authority::generate_key().unwrap();
        let names = ["allocator.test", "192.0.2.1"].map(String::from);
        let issued = Authority::for_allocator(key.as_bytes()).unwrap().issue_server(&names).unwrap().certificate;
        let foreign = rcgen::generate_simple_self_signed(["other.test".into()]).unwrap().cert.pem();
        let reloaded = Authority::for_allocator(key.as_bytes()).unwrap();
        let successor = Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap();

        assert!(reloaded.should_replace(b"", &names));
        assert!(reloaded.should_replace(&issued, &["192.0.2.2".into()]));
        assert!(
            successor.should_replace(&issued, &names)
                && successor.should_replace(reloaded.certificate().as_bytes(), &[])
        );
        for kept in [&issued[..], foreign.as_bytes(), b"garbled"] {
            assert!(!reloaded.should_replace(kept, &names));
        }
    }

    #[test]
    fn certificates_hold_on_a_clock_that_has_lost_its_time() {
        let authority = Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap();
        let issued = [authority.issue_server(&[]), authority.issue_client()].map(|pair| pair.unwrap().certificate);
        for pem in [authority.certificate().as_bytes(), &issued[0], &issued[1]] {
            let der = certificates_in(pem).remove(0);
            assert_eq!(X509Certificate::from_der(&der).unwrap().1.validity().not_before.timestamp(), 0);
        }
    }
}
