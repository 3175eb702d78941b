//! The certificate authority in the data folder, and the serving certificate that it signs at each start.

use regatta_tls::{Authority, ClientAuth, ServerTls};

use crate::{StartError, data_dir::DataDir, error::credentials_error};

/// Stored certificates carry this name, so it can never change.
const AUTHORITY_NAME: &str = "regatta-ca";

pub(crate) struct Certificates {
    pub(crate) authority_pem: String,
    pub(crate) tls: ServerTls,
}

impl Certificates {
    /// The serving certificate is for localhost, loopback and `hosts`.
    pub(crate) fn load(folder: Option<&DataDir>, hosts: &[String]) -> Result<Self, StartError> {
        let key = DataDir::read_or_create(folder, "ca.key", || Authority::generate_key().map_err(credentials_error))?;
        let authority = Authority::new(AUTHORITY_NAME, key.as_bytes(), None)
            .map_err(|error| credentials_error(format!("cannot use ca.key: {error}")))?;
        let authority_pem = DataDir::read_or_create(folder, "ca.crt", || Ok(authority.certificate().into()))?;

        let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        names.extend_from_slice(hosts);
        let pair = authority.issue_server(&names).map_err(credentials_error)?;
        Ok(Self { authority_pem, tls: ServerTls::new(&pair, ClientAuth::None).map_err(credentials_error)? })
    }
}
