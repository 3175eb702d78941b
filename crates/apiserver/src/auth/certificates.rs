//! The certificate authority, and the serving certificate that it signs at each start.

use std::{net::IpAddr, sync::Arc};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, date_time_ymd,
};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};

use super::{failed, remembered};
use crate::{StartError, data_dir::DataDir};

/// Where a clock begins that has lost its time.
const EARLIEST_YEAR: i32 = 1970;

pub(crate) struct Authority {
    pub(crate) certificate_pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub(crate) fn load(folder: Option<&DataDir>) -> Result<Self, StartError> {
        let key_pem = remembered(folder, "ca.key", || Ok(new_key()?.serialize_pem()))?;
        let key = KeyPair::from_pem(&key_pem).map_err(|_| failed("ca.key holds no PKCS#8 key in PEM".to_owned()))?;

        // Stored certificates carry this name, so it can never change.
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "regatta-ca");
        params.not_before = date_time_ymd(EARLIEST_YEAR, 1, 1);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate_pem = remembered(folder, "ca.crt", || Ok(params.self_signed(&key).map_err(failed)?.pem()))?;
        Ok(Self { certificate_pem, issuer: Issuer::new(params, key) })
    }

    /// TLS settings with a new certificate for localhost, loopback and `addresses`.
    pub(crate) fn tls_config(&self, addresses: &[IpAddr]) -> Result<ServerConfig, StartError> {
        let local = ["localhost", "127.0.0.1", "::1"].map(String::from);
        let names = local.into_iter().chain(addresses.iter().map(IpAddr::to_string));
        let mut params = CertificateParams::new(Vec::from_iter(names)).map_err(failed)?;
        params.distinguished_name.push(DnType::CommonName, "regatta-apiserver");
        params.not_before = date_time_ymd(EARLIEST_YEAR, 1, 1);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(failed)?;

        #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds quickly")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())
            .map_err(failed)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }
}

/// Each game's supervisor checks these signatures, and rcgen's default curve takes it milliseconds.
fn new_key() -> Result<KeyPair, StartError> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(failed)
}
