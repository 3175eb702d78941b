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
    identity: Identity,
    opened_at: Instant,
}

impl Connection {
    pub(super) fn open(target: Target) -> anyhow::Result<Self> {
        let (config, title) = target.config()?;
        let (settings, identity) = (settings(&config), Identity::of(&config, &title));
        Ok(Self { session: target.connect()?, target, settings, identity, opened_at: Instant::now() })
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
            if !is_due || Identity::of(&config, &title) != old.identity {
                return None;
            }
            // The file may have changed again.
            Self::open(old.target).ok().filter(|renewed| renewed.identity == old.identity)
        };
        if let Ok(Some(renewed)) = spawn_blocking(reopen).await {
            *self = renewed;
        }
    }
}

fn settings(config: &kube::Config) -> Value {
    json!([config.cluster_url.to_string(), config.root_cert, config.auth_info])
}

/// With no `regatta up`, another current context or a rewritten kubeconfig, the same flags mean another cluster. The
/// buttons must not.
#[derive(Clone, Debug, PartialEq)]
struct Identity {
    name: Option<String>,
    /// Many clusters' contexts have the same name, such as `default`.
    root_cert: Option<Vec<Vec<u8>>>,
    /// Only where there is no root certificate to tell them apart.
    address: Option<String>,
}

impl Identity {
    fn of(config: &kube::Config, title: &str) -> Self {
        let root_cert = config.root_cert.clone().filter(|roots| !roots.is_empty() && !config.accept_invalid_certs);
        Self {
            name: title.rsplit_once(" at ").map(|(name, _)| name.into()),
            address: root_cert.is_none().then(|| config.cluster_url.to_string()),
            root_cert,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_may_move_but_not_turn_into_another() {
        let of = |name: &str, address: &str, root: Option<u8>| {
            let mut config = kube::Config::new(address.parse().unwrap());
            config.root_cert = root.map(|byte| vec![vec![byte]]);
            Identity::of(&config, &format!("{name} at {address}"))
        };
        let live = of("live", "https://a", Some(1));
        assert_eq!(live, of("live", "https://b", Some(1)));
        assert_ne!(live, of("live", "https://a", Some(2)));
        assert_ne!(live, of("test", "https://a", Some(1)));
        assert_ne!(of("a at b", "https://a", Some(1)), of("a at c", "https://a", Some(1)));
        assert_eq!(of("live", "https://a", None), of("live", "https://a", None));
        assert_ne!(of("live", "https://a", None), of("live", "https://b", None));
    }
}
