//! A serving certificate as a Secret holds it, and the making of one.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use regatta_tls::{self as tls, Authority, Pair, certificates_in};
use rustls::{
    CertificateError,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier, verify_server_name},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::prelude::{FromDer, X509Certificate};

/// A certificate is valid from this long before it is made, for machines whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

pub(super) type SecretData = BTreeMap<String, ByteString>;

#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    pub(super) pair: Pair,
    chain: Vec<CertificateDer<'static>>,
    /// What callers must trust.
    pub(super) authorities: Vec<CertificateDer<'static>>,
}

impl Identity {
    pub(super) fn read(data: &SecretData) -> anyhow::Result<Self> {
        let entry = |name: &str| data.get(name).map(|bytes| bytes.0.as_slice()).unwrap_or_default();
        let pair = Pair { certificate: entry("tls.crt").into(), key: entry("tls.key").into() };
        let chain = certificates_in(&pair.certificate);
        let authorities = certificates_in(entry("ca.crt"));
        ensure!(!chain.is_empty() && !pair.key.is_empty(), "it needs a tls.crt and a tls.key");
        // Without a ca.crt, the end of the chain is all that there is to trust.
        let authorities = if authorities.is_empty() { chain[chain.len() - 1..].to_vec() } else { authorities };
        Ok(Self { pair, chain, authorities })
    }

    /// Fails if the API server would refuse this certificate when it calls `dns_name`.
    pub(super) fn check(&self, dns_name: &str, now: Timestamp) -> anyhow::Result<()> {
        let leaf = &self.chain[0];
        let name = ServerName::try_from(dns_name)?;
        verify_server_name(&ParsedCertificate::try_from(leaf)?, &name).context("tls.crt is for another name")?;
        let (_, end) = self.validity()?;
        ensure!(now < end, "tls.crt expired at {end}");

        // Only the signatures: Kubernetes accepts some chains that rustls would refuse for other reasons.
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().unsigned_abs()));
        let verifier =
            WebPkiServerVerifier::builder_with_provider(tls::roots(self.authorities.clone()), tls::provider())
                .build()?;
        let is_unsigned = matches!(
            verifier.verify_server_cert(leaf, &self.chain[1..], &name, &[], now),
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature))
        );
        ensure!(!is_unsigned || self.authorities.contains(leaf), "ca.crt did not sign tls.crt");
        Ok(())
    }

    /// What a replica trusts when it calls another. That includes the certificate itself, since Kubernetes accepts
    /// some chains that rustls would refuse, such as one whose leaf is marked as an authority.
    pub(super) fn peer_roots(&self) -> Vec<CertificateDer<'static>> {
        [&self.authorities[..], &self.chain[..1]].concat()
    }

    fn validity(&self) -> anyhow::Result<(Timestamp, Timestamp)> {
        let (_, certificate) = X509Certificate::from_der(&self.chain[0]).context("cannot read tls.crt")?;
        let validity = certificate.validity();
        let start = Timestamp::from_second(validity.not_before.timestamp())?;
        Ok((start, Timestamp::from_second(validity.not_after.timestamp())?))
    }

    /// After two thirds of its own lifetime, or of `lifetime` if that is shorter.
    pub(super) fn renew_at(&self, lifetime: Duration) -> anyhow::Result<Timestamp> {
        let (start, end) = self.validity()?;
        let made_at = start + BACKDATING;
        let own_lifetime = end.duration_since(made_at);
        Ok(made_at + own_lifetime.min(SignedDuration::try_from(lifetime)?) * 2 / 3)
    }
}

/// A certificate for `dns_name`, from an authority of its own whose key is thrown away.
pub(super) fn issue(dns_name: &str, now: Timestamp, lifetime: Duration) -> anyhow::Result<SecretData> {
    let name = format!("regatta-ca-{}", now.as_second());
    let validity = (now - BACKDATING).into()..(now + lifetime).into();
    let authority = Authority::new(&name, Authority::generate_key()?.as_bytes(), Some(validity))?;
    let Pair { certificate, key } = authority.issue_server(&[dns_name.into()])?;

    let entries = [("ca.crt", authority.certificate().into()), ("tls.crt", certificate), ("tls.key", key)];
    Ok(entries.map(|(name, pem)| (name.to_owned(), ByteString(pem))).into())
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
    fn a_certificate_that_the_api_server_would_refuse_is_named() {
        let now = Timestamp::now();
        let check = |data: &SecretData, name, at| {
            Identity::read(data).unwrap().check(name, at).map_err(|error| error.to_string())
        };
        let mut data = issue("regatta.ns.svc", now, DAY).unwrap();

        assert_eq!(check(&data, "regatta.ns.svc", now), Ok(()));
        assert_eq!(check(&data, "other.ns.svc", now).unwrap_err(), "tls.crt is for another name");
        assert!(check(&data, "regatta.ns.svc", now + 2 * DAY).unwrap_err().starts_with("tls.crt expired"));
        data.extend(issue("regatta.ns.svc", now - DAY, 2 * DAY).unwrap().remove_entry("ca.crt"));
        assert_eq!(check(&data, "regatta.ns.svc", now).unwrap_err(), "ca.crt did not sign tls.crt");
    }

    #[test]
    fn a_secret_without_an_authority_trusts_its_own_certificate() {
        let mut data = issue("regatta.ns.svc", Timestamp::now(), DAY).unwrap();
        data.remove("ca.crt");
        let identity = Identity::read(&data).unwrap();
        assert_eq!(identity.authorities, identity.chain);
        identity.check("regatta.ns.svc", Timestamp::now()).unwrap();
        data.remove("tls.key");
        assert!(Identity::read(&data).is_err());
    }
}
