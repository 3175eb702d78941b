//! Keeps a certificate in the Secret, its authority in the API server's bundles, and both in use.
//!
//! Every replica does this, and conditional writes settle any race. A new certificate is served
//! only once the API server has had time to trust it, so a renewal fails no call.

pub(crate) mod allocator;
mod bundle;
mod identity;
mod watched;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::{ConfigMap, Secret},
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use regatta_runtime::{Client, Key, Manager, Shutdown};
use regatta_tls::{ClientAuth, Current, ServerTls, certificates_in};
use rustls::pki_types::CertificateDer;
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use self::{
    bundle::{HasCaBundles, Others},
    identity::{Identity, SecretData},
    watched::Watched,
};
use crate::{
    config::{CertificateSource, NAME},
    discovery,
    front_proxy::{self, FrontProxy},
    tls::{Credentials, CurrentCredentials},
};

const PEER_TOKEN: &str = "peer-token";
/// How long all API servers may take to load a new bundle.
const BUNDLE_PROPAGATION: Duration = Duration::from_secs(5);
/// How long all replicas may take to stop serving under an old authority.
const REPLICA_PROPAGATION: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Timers do not follow the wall clock, which certificates do.
const MAX_SLEEP: Duration = Duration::from_secs(600);

pub(crate) fn install(
    manager: &mut Manager,
    namespace: &str,
    source: CertificateSource,
) -> (Current, CurrentCredentials) {
    let changed = Arc::new(Notify::new());
    let tls_secret = match &source {
        CertificateSource::Own { .. } => NAME,
        CertificateSource::Secret(name) => name,
    };
    let (tls, current_tls) = watch::channel(None);
    let (credentials, current_credentials) = watch::channel(None);
    let proxy_config = Key::new(front_proxy::CONFIG_NAMESPACE, front_proxy::CONFIG_NAME);
    let rotator = CertRotator {
        own_secret: Watched::new(manager, Key::new(namespace, NAME), &changed),
        tls_secret: Watched::new(manager, Key::new(namespace, tls_secret), &changed),
        proxy_config: Watched::new(manager, proxy_config, &changed),
        mutating: Watched::new(manager, Key::cluster(NAME), &changed),
        validating: Watched::new(manager, Key::cluster(NAME), &changed),
        api_service: Watched::new(manager, Key::cluster(&format!("v1.{}", discovery::GROUP)), &changed),
        client: manager.client("certificates"),
        dns_name: format!("{NAME}.{namespace}.svc"),
        serving: None,
        trusted_since: None,
        prune_at: None,
        source,
        tls,
        credentials,
    };
    manager.add_task("certificates", |shutdown| rotator.run(changed, shutdown));
    (current_tls, current_credentials)
}

impl<K: HasCaBundles> Watched<K> {
    /// Returns whether its bundles were right already.
    async fn trust(
        &self,
        authorities: &[CertificateDer<'static>],
        others: Others,
        client: &Client,
    ) -> anyhow::Result<bool> {
        let seen = self.get()?;
        let Some(wanted) = bundle::trusting(&*seen, authorities, others) else { return Ok(true) };
        client.patch(&*seen, json!(wanted)).await?;
        Ok(false)
    }
}

struct CertRotator {
    source: CertificateSource,
    dns_name: String,
    own_secret: Watched<Secret>,
    tls_secret: Watched<Secret>,
    proxy_config: Watched<ConfigMap>,
    mutating: Watched<MutatingWebhookConfiguration>,
    validating: Watched<ValidatingWebhookConfiguration>,
    api_service: Watched<APIService>,
    client: Client,
    tls: watch::Sender<Option<ServerTls>>,
    credentials: watch::Sender<Option<Arc<Credentials>>>,
    serving: Option<Identity>,
    /// The next certificate, and since when the bundles have held its authority.
    trusted_since: Option<(Identity, Instant)>,
    /// Once for each new certificate, so that two replicas that disagree cannot fight.
    prune_at: Option<Instant>,
}

impl CertRotator {
    async fn run(mut self, changed: Arc<Notify>, shutdown: Shutdown) -> Result<(), Infallible> {
        while !shutdown.is_requested() {
            let wait = self.step().await.unwrap_or_else(|error| {
                if !error.downcast_ref().is_some_and(regatta_runtime::Error::is_conflict) {
                    warn!("cannot bring the certificate up to date: {error:#}");
                }
                RETRY_DELAY
            });
            tokio::select! {
                () = sleep(wait.min(MAX_SLEEP)) => {}
                () = changed.notified() => {}
                () = shutdown.requested() => {}
            }
        }
        Ok(())
    }

    /// Returns how soon to look again if nothing changes.
    async fn step(&mut self) -> anyhow::Result<Duration> {
        let own_secret = self.own_secret.get()?;
        let own_data = own_secret.data.clone().unwrap_or_default();
        let (additions, renew_in) = self.additions(&own_data, Timestamp::now())?;
        if !additions.is_empty() {
            self.client.patch(&*own_secret, json!({"data": additions})).await?;
            return Ok(RETRY_DELAY);
        }

        let wanted = self
            .usable_identity(&self.tls_secret.get()?.data.clone().unwrap_or_default(), Timestamp::now())
            .with_context(|| format!("cannot use the Secret {}", self.tls_secret.key))?;
        let mut authorities = wanted.authorities.clone();
        let still_served = self.serving.iter().flat_map(|serving| &serving.authorities);
        authorities.extend(still_served.filter(|authority| !wanted.authorities.contains(authority)).cloned());
        let front_proxy = FrontProxy::from_config(&*self.proxy_config.get()?)?;
        // Optional, since a replica shows no certificate, and the API server shows a webhook none or one of its own.
        let client_auth = ClientAuth::Optional(certificates_in(front_proxy.authority_pem.as_bytes()));
        // Built before anything is published, so that a broken Secret disturbs nothing.
        let tls = ServerTls::new(&wanted.pair, client_auth)?;
        let peer_roots = self.serving.iter().chain([&wanted]).flat_map(Identity::peer_roots).collect();
        let credentials = Credentials::new(peer_roots, &self.dns_name, &own_data[PEER_TOKEN].0, front_proxy)?;

        let is_due = self.prune_at.is_some_and(|due| due <= Instant::now()) && self.serving.as_ref() == Some(&wanted);
        let others = if is_due { Others::Remove } else { Others::KeepPrevious };
        let is_trusted = self.mutating.trust(&authorities, others, &self.client).await?
            & self.validating.trust(&authorities, others, &self.client).await?
            & self.api_service.trust(&authorities, others, &self.client).await?;
        self.prune_at.take_if(|_| is_due);
        if !is_trusted {
            self.trusted_since = None;
            return Ok(RETRY_DELAY);
        }
        if self.serving.as_ref().is_some_and(|serving| serving.authorities != wanted.authorities) {
            self.trusted_since.take_if(|(waiting, _)| *waiting != wanted);
            let (_, since) = self.trusted_since.get_or_insert_with(|| (wanted.clone(), Instant::now()));
            if let Some(left) = BUNDLE_PROPAGATION.checked_sub(since.elapsed()) {
                return Ok(left);
            }
        }

        if self.serving.as_ref() != Some(&wanted) {
            info!("serving the certificate in the Secret {}", self.tls_secret.key);
            self.prune_at = Some(Instant::now() + REPLICA_PROPAGATION);
        }
        self.serving = Some(wanted);
        self.credentials.send_replace(Some(Arc::new(credentials)));
        self.tls.send_replace(Some(tls));
        Ok(self.prune_at.map_or(renew_in, |due| renew_in.min(due.saturating_duration_since(Instant::now()))))
    }

    fn usable_identity(&self, data: &SecretData, now: Timestamp) -> anyhow::Result<Identity> {
        let identity = Identity::read(data)?;
        identity.check(&self.dns_name, now).map(|()| identity)
    }

    /// What Regatta's own Secret lacks, and how long until it will lack a certificate again.
    fn additions(&self, stored: &SecretData, now: Timestamp) -> anyhow::Result<(SecretData, Duration)> {
        let mut additions = SecretData::new();
        let mut renew_in = Duration::MAX;
        if stored.get(PEER_TOKEN).is_none_or(|token| token.0.is_empty()) {
            let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new())
                .map_err(|_| anyhow!("no randomness"))?;
            additions.insert(PEER_TOKEN.into(), ByteString(BASE64_URL_SAFE_NO_PAD.encode(random.expose()).into()));
        }
        if let CertificateSource::Own { lifetime } = self.source {
            let renew_at = self.usable_identity(stored, now).and_then(|identity| identity.renew_at(lifetime));
            match renew_at.ok().and_then(|due| Duration::try_from(due.duration_since(now)).ok()) {
                Some(left) => renew_in = left,
                None => additions.extend(identity::issue(&self.dns_name, now, lifetime)?),
            }
        }
        Ok((additions, renew_in))
    }
}

#[cfg(test)]
mod tests;
