//! Credentials from an exec plug-in. kube would run one three times for each client, and each run may be a login.

use std::{
    io::{self, IsTerminal},
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use kube::{
    Client, Config,
    client::Body,
    config::{AuthInfo, ExecConfig, ExecInteractiveMode},
};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::Mutex, task::spawn_blocking};
use tower::BoxError;

use super::credentials;

/// A credential must outlast the way to the API.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(5);
/// The least time between logins that fail, or whose credentials are refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Takes the plug-in out of `user`. Any other credential comes before it, as for kubectl.
pub(super) fn take(user: &mut AuthInfo) -> Option<ExecConfig> {
    let has_other = user.token.is_some() || user.token_file.is_some() || user.password.is_some();
    user.exec.take().filter(|_| !has_other && user.auth_provider.is_none())
}

/// A client that runs the plug-in now, and again only when its credential has expired or was refused.
pub(super) fn client(config: Config, plugin: ExecConfig) -> anyhow::Result<Client> {
    let namespace = config.default_namespace.clone();
    let source = Source { config, plugin };
    let renewing = Arc::new(Renewing { state: Arc::new(Mutex::new(State::new(Ok(source.log_in()?)))), source });
    Ok(Client::new(tower::service_fn(move |request| renewing.clone().send(request)), namespace))
}

struct Renewing {
    source: Source,
    state: Arc<Mutex<State>>,
}

struct State {
    /// The latest login, or why it failed.
    login: Result<Login, String>,
    ended_at: Instant,
}

/// A client has its certificate for life, so each credential gets a client of its own.
struct Login {
    client: Arc<Client>,
    validity: Validity,
}

#[derive(Clone, Copy)]
enum Validity {
    Until(Option<Timestamp>),
    Invalid,
}

impl Validity {
    fn needs_login(self, since_login: Duration, now: Timestamp) -> bool {
        match self {
            Self::Until(end) => end.is_some_and(|end| now + EXPIRY_MARGIN >= end),
            Self::Invalid => since_login >= RETRY_INTERVAL,
        }
    }
}

impl State {
    fn new(login: Result<Login, String>) -> Self {
        Self { login, ended_at: Instant::now() }
    }
}

impl Renewing {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let client = self.client().await?;
        let reply = client.send(request).await?;
        if reply.status() == StatusCode::UNAUTHORIZED
            && let Ok(login) = &mut self.state.lock().await.login
            && Arc::ptr_eq(&login.client, &client)
        {
            login.validity = Validity::Invalid;
        }
        Ok(reply)
    }

    async fn client(self: &Arc<Self>) -> Result<Arc<Client>, BoxError> {
        let mut state = self.state.clone().lock_owned().await;
        let validity = state.login.as_ref().map_or(Validity::Invalid, |login| login.validity);
        if validity.needs_login(state.ended_at.elapsed(), Timestamp::now()) {
            let renewing = self.clone();
            // A login may outlast the request that began it, so its task holds the lock and stores the result.
            let log_in = move || {
                *state = State::new(renewing.source.log_in().map_err(|error| format!("{error:#}")));
                state
            };
            state = spawn_blocking(log_in).await?;
        }
        Ok(state.login.as_ref().map_err(String::clone)?.client.clone())
    }
}

struct Source {
    config: Config,
    plugin: ExecConfig,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Source {
    fn log_in(&self) -> anyhow::Result<Login> {
        let credential = run(&self.plugin)?;
        let mut config = self.config.clone();
        let user = &mut config.auth_info;
        user.token = credential.token.map(Into::into);
        match credential.client_certificate_data.zip(credential.client_key_data) {
            Some((certificate, key)) => {
                user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
                user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
            }
            None => {
                ensure!(user.token.is_some(), "the credential plug-in gave no token, and no certificate with a key")
            }
        }
        Ok(Login {
            client: credentials::client(config)?.into(),
            validity: Validity::Until(credential.expiration_timestamp),
        })
    }
}

/// No error quotes its arguments, its variables or its output, any of which may hold a credential.
fn run(plugin: &ExecConfig) -> anyhow::Result<Credential> {
    let program = plugin.command.as_deref().context("the user's `exec` names no `command`; add one")?;
    let is_interactive = match plugin.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) if !io::stdin().is_terminal() => {
            bail!("the credential plug-in {program:?} needs a terminal, since its `interactiveMode` is Always")
        }
        _ => io::stdin().is_terminal(),
    };
    let mut spec = json!({"interactive": is_interactive});
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", info.to_string());
    // Standard error is the plug-in's word to its user, such as the address at which to log in.
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stderr(Stdio::inherit());
    let output = command.output().map_err(|error| {
        let hint = plugin.install_hint.as_deref().unwrap_or("install it, or correct the user's `exec`");
        anyhow!("cannot run the credential plug-in {program:?}: {error}; {}", hint.trim().replace('\n', " "))
    })?;
    ensure!(output.status.success(), "the credential plug-in {program:?} failed with {}", output.status);
    // kubectl takes YAML too.
    let printed = serde_saphyr::from_slice::<ExecCredential>(&output.stdout).ok();
    Ok(printed.with_context(|| format!("what the credential plug-in {program:?} printed is no ExecCredential"))?.status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_is_answered_at_once_and_a_refusal_after_a_pause() {
        let now = Timestamp::UNIX_EPOCH;
        let lasting = |seconds| Validity::Until(Some(now + SignedDuration::from_secs(seconds)));
        assert!(lasting(3).needs_login(Duration::ZERO, now));
        assert!(!lasting(60).needs_login(Duration::MAX, now));
        assert!(!Validity::Until(None).needs_login(Duration::MAX, now));
        assert!(!Validity::Invalid.needs_login(Duration::from_secs(2), now));
        assert!(Validity::Invalid.needs_login(RETRY_INTERVAL, now));
    }
}
