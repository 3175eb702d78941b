//! A serving certificate as a Secret holds it, and the making of one.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::prelude::{FromDer, X509Certificate};

/// A certificate is valid from this long before it is made, for machines whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

pub(super) type SecretData = BTreeMap<String, ByteString>;

#[derive(Clone, PartialEq)]
pub(crate) struct Identity {
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key_pem: Vec<u8>,
    /// What callers must trust.
    pub(super) authorities: Vec<CertificateDer<'static>>,
}

pub(super) fn certificates_in(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

impl Identity {
    pub(super) fn read(data: &SecretData) -> anyhow::Result<Self> {
        let entry = |name: &str| data.get(name).map(|bytes| bytes.0.as_slice()).unwrap_or_default();
        let (chain, authorities) = (certificates_in(entry("tls.crt")), certificates_in(entry("ca.crt")));
        ensure!(!chain.is_empty() && !entry("tls.key").is_empty(), "it needs a tls.crt and a tls.key");
        // Without a ca.crt, the end of the chain is all that there is to trust.
        let authorities = if authorities.is_empty() { chain[chain.len() - 1..].to_vec() } else { authorities };
        Ok(Self { chain, key_pem: entry("tls.key").to_vec(), authorities })
    }

    /// After two thirds of its own lifetime, or of `lifetime` if that is shorter.
    pub(super) fn renew_at(&self, lifetime: Duration) -> anyhow::Result<Timestamp> {
        let (_, certificate) = X509Certificate::from_der(&self.chain[0]).context("cannot read tls.crt")?;
        let [start, end] =
            [certificate.validity().not_before, certificate.validity().not_after].map(|time| time.timestamp());
        let made_at = Timestamp::from_second(start)? + BACKDATING;
        let own_lifetime = Timestamp::from_second(end)?.duration_since(made_at);
        Ok(made_at + own_lifetime.min(SignedDuration::try_from(lifetime)?) * 2 / 3)
    }
}

/// A certificate for `dns_name`, from an authority of its own whose key is thrown away.
pub(super) fn issue(dns_name: &str, now: Timestamp, lifetime: Duration) -> anyhow::Result<SecretData> {
    let valid = |mut params: CertificateParams, name: &str| {
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = std::time::SystemTime::from(now - BACKDATING).into();
        params.not_after = std::time::SystemTime::from(now + lifetime).into();
        params
    };
    let mut authority = valid(CertificateParams::default(), &format!("regatta-ca-{}", now.as_second()));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut params = valid(CertificateParams::new([dns_name.to_owned()])?, "regatta");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, &authority)?;

    let entries = [("ca.crt", authority.pem()), ("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem())];
    Ok(entries.map(|(name, pem)| (name.to_owned(), ByteString(pem.into_bytes()))).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn a_certificate_is_renewed_after_two_thirds_of_its_life_or_of_a_shorter_setting() {
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let identity = Identity::read(&issue("regatta.ns.svc", now, 90 * DAY).unwrap()).unwrap();
        assert_eq!(identity.renew_at(90 * DAY).unwrap(), now + 60 * DAY);
        assert_eq!(identity.renew_at(900 * DAY).unwrap(), now + 60 * DAY);
        assert_eq!(identity.renew_at(9 * DAY).unwrap(), now + 6 * DAY);
    }

    #[test]
    fn a_secret_without_an_authority_trusts_its_own_certificate() {
        let mut data = issue("regatta.ns.svc", Timestamp::now(), DAY).unwrap();
        data.remove("ca.crt");
        let identity = Identity::read(&data).unwrap();
        assert_eq!(identity.authorities, identity.chain);
        data.remove("tls.key");
        assert!(Identity::read(&data).is_err());
    }
}
