//! Rewords those of kube's errors that quote a token, a key, or what an exec plug-in printed.

use anyhow::anyhow;
use kube::{
    Error,
    client::{AuthError, RustlsTlsError},
    config::{KubeconfigError, LoadDataError},
};
use tower::BoxError;

pub(super) fn redact_at_start(error: Error) -> anyhow::Error {
    let cause = match &error {
        Error::Auth(error) => of_authentication(error),
        Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            Some("the client's certificate or key is not valid PEM".into())
        }
        Error::InferKubeconfig(KubeconfigError::LoadClientKey(LoadDataError::ReadFile(error, _))) => {
            Some(format!("cannot read the file that `client-key` names: {error}; a key goes in `client-key-data`"))
        }
        Error::InferKubeconfig(KubeconfigError::LoadClientKey(LoadDataError::DecodeBase64(_))) => {
            Some("`client-key-data` is not base64".into())
        }
        _ => None,
    };
    cause.map_or_else(|| error.into(), |cause| anyhow!(cause))
}

pub(super) fn redact_in_request(error: BoxError) -> BoxError {
    let cause = error.downcast_ref().and_then(of_authentication);
    cause.map_or(error, Into::into)
}

fn of_authentication(error: &AuthError) -> Option<String> {
    Some(match error {
        // Standard error is the plug-in's word to its user, and kubectl shows it too.
        AuthError::AuthExecRun { cmd, out } => {
            let said = String::from_utf8_lossy(&out.stderr);
            format!("the credential plug-in {cmd:?} failed with {}. {said}", out.status).trim_end().into()
        }
        AuthError::AuthExecParse(_) => "what the credential plug-in printed is no ExecCredential".into(),
        AuthError::ReadTokenFile(error, _) => {
            format!("cannot read the file that `tokenFile` names: {error}; a token goes in `token`")
        }
        _ => return None,
    })
}
