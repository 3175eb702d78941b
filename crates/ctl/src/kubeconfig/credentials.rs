//! Rewords those of kube's errors that quote a token or a key, or that say nothing to a user.

use std::sync::Arc;

use anyhow::anyhow;
use kube::{
    Client, Config, Error,
    client::{AuthError, ClientBuilder, ConfigExt, RustlsTlsError},
    config::{KubeconfigError, LoadDataError},
};
use tower::{BoxError, util::MapErrLayer};

/// How rustls names a certificate of X.509 version 1, which OpenSSL before 3.2 makes if it is given no extension.
const VERSION_1: &str = "UnsupportedCertVersion";
const AS_VERSION_3: &str = "have it signed again as version 3";

/// For settings with no exec plug-in.
pub(super) fn client(config: Config) -> anyhow::Result<Client> {
    install_provider();
    let builder = ClientBuilder::try_from(config).map_err(redact_at_start)?;
    Ok(builder.with_layer(&MapErrLayer::new(redact_in_request)).build())
}

/// Tries the user's certificate and key, while it is still known which file they are from.
pub(super) fn check_certificate(config: &Config) -> anyhow::Result<()> {
    install_provider();
    let mut alone = config.clone();
    // Neither a login nor the system's authorities are needed for that.
    (alone.auth_info.exec, alone.auth_info.auth_provider, alone.root_cert) = (None, None, Some(Vec::new()));
    alone.rustls_client_config().map(drop).map_err(redact_at_start)
}

/// What is wrong with the API's certificate and what to do, if that is why a connection failed.
pub(crate) fn explain_handshake(cause: &str) -> Option<String> {
    let fault = cause.strip_prefix("invalid peer certificate: ")?;
    Some(if fault.contains(VERSION_1) {
        format!("its certificate is of X.509 version 1, which is not supported; {AS_VERSION_3}")
    } else if ["UnknownIssuer", "BadSignature"].contains(&fault) {
        "its certificate is not from the kubeconfig's authority; get a new kubeconfig from that installation".into()
    } else {
        format!("its certificate is refused: {fault}; check the kubeconfig's `server`, and both clocks")
    })
}

fn install_provider() {
    // kube takes the process's provider. It fails only if there is one already.
    _ = Arc::unwrap_or_clone(regatta_tls::provider()).install_default();
}

fn redact_at_start(error: Error) -> anyhow::Error {
    let cause = match &error {
        Error::Auth(error) => of_authentication(error),
        Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            Some("the client's certificate or key is not valid PEM; copy both again".into())
        }
        Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(error)) => Some(match format!("{error:?}") {
            fault if fault.contains(VERSION_1) => format!(
                "the client's certificate is of X.509 version 1, which is not supported; {AS_VERSION_3}, as \
                 `openssl x509 -req -extfile <(echo extendedKeyUsage=clientAuth)` does"
            ),
            fault if fault.contains("KeyMismatch") => {
                "the client's key is not that of its certificate; copy both again".into()
            }
            _ => format!("the client's certificate or key cannot be used: {error}; ask for a new pair"),
        }),
        Error::InferKubeconfig(KubeconfigError::LoadClientKey(LoadDataError::ReadFile(error, _))) => {
            Some(format!("cannot read the file that `client-key` names: {error}; a key goes in `client-key-data`"))
        }
        Error::InferKubeconfig(KubeconfigError::LoadClientKey(LoadDataError::DecodeBase64(_))) => {
            Some("`client-key-data` is not base64; copy it again".into())
        }
        _ => None,
    };
    cause.map_or_else(|| error.into(), |cause| anyhow!(cause))
}

fn redact_in_request(error: BoxError) -> BoxError {
    let cause = error.downcast_ref().and_then(of_authentication);
    cause.map_or(error, Into::into)
}

fn of_authentication(error: &AuthError) -> Option<String> {
    let AuthError::ReadTokenFile(error, _) = error else { return None };
    Some(format!("cannot read the file that `tokenFile` names: {error}; a token goes in `token`"))
}
