//! A session that follows its kubeconfig to a new address or a new credential.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::{task::spawn_blocking, time::Instant};

use crate::{
    Target,
    session::{ApiError, Session},
};

/// A new client runs the kubeconfig's plug-in, which may ask its user to log in.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Connection {
    pub(super) session: Session,
    target: Target,
    settings: Value,
    opened_at: Instant,
}

impl Connection {
    pub(super) fn open(target: Target) -> anyhow::Result<Self> {
        let settings = settings(&target.config()?.0);
        Ok(Self { session: target.connect()?, target, settings, opened_at: Instant::now() })
    }

    /// Reads the kubeconfig again after `trouble`. One that cannot be used leaves all as it is, since a daemon that
    /// restarts has none for a while.
    pub(super) async fn renew(&mut self, trouble: &anyhow::Error) {
        // The credential may be in a file of its own, or come from a plug-in.
        let needs_credential = ApiError::code(trouble) == Some(401) && self.opened_at.elapsed() > RENEWAL_INTERVAL;
        let old = self.clone();
        if needs_credential {
            self.opened_at = Instant::now();
        }
        let reopen = move || {
            let (config, title) = old.target.config().ok()?;
            let is_due = needs_credential || settings(&config) != old.settings;
            (is_due && is_same_installation(&title, &old.session.title)).then(|| Self::open(old.target).ok())?
        };
        if let Ok(Some(renewed)) = spawn_blocking(reopen).await {
            *self = renewed;
        }
    }
}

fn settings(config: &kube::Config) -> Value {
    json!([config.cluster_url.to_string(), config.root_cert, config.auth_info])
}

/// With no `regatta up`, or another current context, the same flags mean another cluster. The buttons must not.
fn is_same_installation(title: &str, other: &str) -> bool {
    let [name, other] = [title, other].map(|title| title.rsplit_once(" at ").map(|(name, _)| name));
    name == other
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_may_move_but_not_turn_into_another() {
        let local = "the local `regatta up` at https://127.0.0.1:6767";
        assert!(is_same_installation(local, "the local `regatta up` at https://127.0.0.1:7000"));
        assert!(!is_same_installation(local, r#"context "live" at https://127.0.0.1:6767"#));
        assert!(!is_same_installation(r#"context "a at b" at https://a"#, r#"context "a at c" at https://a"#));
    }
}
