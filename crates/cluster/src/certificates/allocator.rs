//! Fills the allocator service's Secrets, and serves what they hold.
//!
//! The chart makes them empty, so it renders the same each time and an upgrade leaves them alone.
//! Every replica does this, and conditional writes settle any race.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Secret, Service},
};
use kube::ResourceExt;
use regatta_runtime::{Client, Key, Manager, Shutdown};
use regatta_tls::{Authority, Current, Pair, Reloader, Sources};
use rustls::pki_types::ServerName;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tracing::{info, warn};

use super::watched::Watched;
use crate::config::{AllocatorService, NAME};

/// In Regatta's own Secret.
const AUTHORITY_KEY: &str = "allocator-ca.key";
const RETRY_DELAY: Duration = Duration::from_secs(10);

pub(crate) fn install(manager: &mut Manager, namespace: &str, wanted: &AllocatorService) -> Option<Current> {
    let changed = Arc::new(Notify::new());
    let service =
        wanted.certified_service.as_ref().map(|name| Watched::new(manager, Key::new(namespace, name), &changed));
    let client = manager.client("allocator-certificates");
    let mut secret = |namespace, name| Watched::new(manager, Key::new(namespace, name), &changed);
    let reloader = Reloader::new(wanted.tls);
    let current = reloader.current();
    let issuer = SecretIssuer {
        own: secret(namespace, NAME),
        server: secret(namespace, "allocator-tls"),
        client_roots: secret(namespace, "allocator-client-ca"),
        certified: service.map(|service| (service, secret(namespace, "allocator-tls-ca"))),
        clients: wanted.client_namespaces.iter().map(|it| secret(it, "allocator-client.default")).collect(),
        authority: None,
        client,
        reloader,
    };
    manager.add_task("the allocator's certificates", |shutdown| issuer.run(changed, shutdown));
    current
}

struct SecretIssuer {
    own: Watched<Secret>,
    server: Watched<Secret>,
    client_roots: Watched<Secret>,
    /// The Service to certify, and the Secret from which its clients get the authority.
    certified: Option<(Watched<Service>, Watched<Secret>)>,
    clients: Vec<Watched<Secret>>,
    /// With the key that it was made from.
    authority: Option<(Vec<u8>, Authority)>,
    client: Client,
    reloader: Reloader,
}

impl SecretIssuer {
    async fn run(mut self, changed: Arc<Notify>, shutdown: Shutdown) -> Result<(), Infallible> {
        while !shutdown.is_requested() {
            // No step waits for another: one Secret that is missing must not hold up the rest.
            let mut steps = vec![self.load_authority().await, self.serve()];
            if let Some((_, authority)) = &self.authority {
                steps.push(self.issue_server(authority).await);
                for secret in &self.clients {
                    steps.push(self.fill(secret, authority, &[], || authority.issue_client()).await);
                }
            }
            let failures = Vec::from_iter(steps.into_iter().filter_map(Result::err));
            for error in &failures {
                if !error.downcast_ref().is_some_and(regatta_runtime::Error::is_conflict) {
                    warn!("cannot bring the allocator's certificates up to date: {error:#}");
                }
            }
            tokio::select! {
                () = sleep(RETRY_DELAY), if !failures.is_empty() => {}
                () = changed.notified() => {}
                () = shutdown.requested() => {}
            }
        }
        Ok(())
    }

    async fn load_authority(&mut self) -> anyhow::Result<()> {
        if self.certified.is_none() && self.clients.is_empty() {
            return Ok(());
        }
        let own = self.own.get()?;
        let key = entry(&own, AUTHORITY_KEY);
        if key.is_empty() {
            self.authority = None;
            self.write(&own, [(AUTHORITY_KEY, Authority::generate_key()?.into())]).await?;
        } else if self.authority.as_ref().is_none_or(|(loaded, _)| *loaded != key) {
            let authority = Authority::for_allocator(&key).with_context(|| format!("cannot use {AUTHORITY_KEY}"))?;
            self.authority = Some((key, authority));
        }
        Ok(())
    }

    fn serve(&mut self) -> anyhow::Result<()> {
        let server = self.server.get().unwrap_or_default();
        let server = Pair { certificate: entry(&server, "tls.crt"), key: entry(&server, "tls.key") };
        if server == Pair::default() && self.certified.is_some() && !self.reloader.is_serving() {
            return Ok(());
        }
        let listed = self.client_roots.get().unwrap_or_default().data.clone().unwrap_or_default();
        let mut client_roots = BTreeMap::from_iter(listed.into_iter().map(|(name, pem)| (name, pem.0)));
        if let Some((_, authority)) = self.authority.as_ref().filter(|_| !self.clients.is_empty()) {
            // No key of a Secret has a space, so this hides none.
            client_roots.insert("own authority.crt".into(), authority.certificate().into());
        }
        let offered = self.reloader.offer(Sources { server, client_roots });
        offered.with_context(|| format!("cannot use the Secret {}", self.server.key))
    }

    async fn issue_server(&self, authority: &Authority) -> anyhow::Result<()> {
        let Some((service, published)) = &self.certified else { return Ok(()) };
        let names = names_of(&*service.get()?);
        self.fill(&self.server, authority, &names, || authority.issue_server(&names)).await?;
        let published = published.get()?;
        if authority.should_replace(&entry(&published, "tls-ca.crt"), &[]) {
            self.write(&published, [("tls-ca.crt", authority.certificate().into())]).await?;
        }
        Ok(())
    }

    async fn fill(
        &self,
        secret: &Watched<Secret>,
        authority: &Authority,
        names: &[String],
        issue: impl FnOnce() -> anyhow::Result<Pair>,
    ) -> anyhow::Result<()> {
        let seen = secret.get()?;
        if authority.should_replace(&entry(&seen, "tls.crt"), names) {
            let Pair { certificate, key } = issue()?;
            let entries = [("tls.crt", certificate), ("tls.key", key), ("ca.crt", authority.certificate().into())];
            self.write(&seen, entries).await?;
            info!("issued the certificate in the Secret {}", secret.key);
        }
        Ok(())
    }

    async fn write<const N: usize>(&self, seen: &Secret, entries: [(&str, Vec<u8>); N]) -> anyhow::Result<()> {
        let data = BTreeMap::from(entries.map(|(name, bytes)| (name, ByteString(bytes))));
        Ok(self.client.patch(seen, json!({"data": data})).await.map(drop)?)
    }
}

fn entry(secret: &Secret, name: &str) -> Vec<u8> {
    secret.data.as_ref().and_then(|data| data.get(name)).map(|bytes| bytes.0.clone()).unwrap_or_default()
}

/// All that a client may call a Service, so that a load balancer's address needs no setting.
fn names_of(service: &Service) -> Vec<String> {
    let short = format!("{}.{}", service.name_any(), service.namespace().unwrap_or_default());
    let mut names = vec![service.name_any(), format!("{short}.svc"), format!("{short}.svc.cluster.local"), short];
    if let Some(spec) = service.spec.clone() {
        names.extend([spec.cluster_ips, spec.external_ips].into_iter().flatten().flatten());
        names.extend(spec.load_balancer_ip);
    }
    let ingress = service.status.clone().and_then(|status| status.load_balancer?.ingress).unwrap_or_default();
    names.extend(ingress.into_iter().flat_map(|ingress| [ingress.ip, ingress.hostname]).flatten());
    // A headless Service's address is the word "None".
    names.retain(|name| name != "None" && ServerName::try_from(name.as_str()).is_ok());
    names
}

#[cfg(test)]
mod tests;
