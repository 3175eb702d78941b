//! A certificate in a folder, which may be replaced at any time.

use std::{fs, io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::BoxError;

/// The content of `tls.crt` and `tls.key`.
type Files = [Vec<u8>; 2];

pub(super) struct Certificate {
    folder: PathBuf,
    loaded: Mutex<(Files, TlsAcceptor)>,
}

impl Certificate {
    pub(super) fn load(folder: PathBuf) -> io::Result<Self> {
        let explain =
            |error| io::Error::other(format!("cannot use tls.crt and tls.key in {}: {error}", folder.display()));
        let files = read(&folder).map_err(explain)?;
        let acceptor = acceptor(&files).map_err(explain)?;
        Ok(Self { folder, loaded: Mutex::new((files, acceptor)) })
    }

    /// Reads the files anew, which costs far less than a handshake. While they are broken, the last pair serves.
    pub(super) fn current(&self) -> TlsAcceptor {
        let mut loaded = self.loaded.lock();
        let reloaded = read(&self.folder).and_then(|files| {
            if files != loaded.0 {
                loaded.1 = acceptor(&files)?;
                loaded.0 = files;
            }
            Ok(())
        });
        if let Err(error) = reloaded {
            warn!(%error, "keeping the old certificate, since that in {} cannot be used", self.folder.display());
        }
        loaded.1.clone()
    }
}

fn read(folder: &std::path::Path) -> Result<Files, BoxError> {
    let read = |name| fs::read(folder.join(name)).map(|file| regatta_manifest::pem(&file));
    Ok([read("tls.crt")?, read("tls.key")?])
}

fn acceptor([chain, key]: &Files) -> Result<TlsAcceptor, BoxError> {
    #[allow(deprecated, reason = "ring is the provider that kube links by default")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    // The parser's errors would quote a line of the file.
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().map_err(|_| "tls.crt is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "tls.key holds no unencrypted PEM key")?;
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into())
}
