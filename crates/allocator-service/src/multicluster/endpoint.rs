//! Each endpoint of another cluster: its credentials, and a connection that requests share.

use std::{collections::HashMap, net::Ipv6Addr, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use regatta_api::multicluster::ConnectionInfo;
use regatta_runtime::{Client, Key};
use regatta_tls::{self as tls, Pair};
use tokio::{
    sync,
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;
use tracing::{info, warn};

use super::connection::Connection;

const DEFAULT_PORT: u16 = 443;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// So long may a changed Secret go unnoticed. No load balancer drops an idle connection this soon.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const UNUSED_ENDPOINT_LIFETIME: Duration = Duration::from_secs(600);

pub(super) struct Endpoints {
    client: Client,
    /// With the time of each one's last use.
    known: Mutex<HashMap<Target, (Arc<Endpoint>, Instant)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Target {
    address: String,
    secret: Option<Key>,
    server_ca: String,
}

pub(super) struct Endpoint {
    target: Target,
    client: Client,
    /// When the latest attempt to connect ended, and how.
    latest: Mutex<Option<(Instant, Result<Connection, String>)>>,
    connecting: sync::Mutex<()>,
}

impl Endpoints {
    pub(super) fn new(client: Client) -> Self {
        Self { client, known: Mutex::default() }
    }

    /// One for each endpoint. `namespace` is the request's, where the Secret is.
    pub(super) fn to(&self, namespace: &str, cluster: &ConnectionInfo) -> Vec<Arc<Endpoint>> {
        let mut known = self.known.lock();
        let now = Instant::now();
        known.retain(|_, (_, used_at)| now < *used_at + UNUSED_ENDPOINT_LIFETIME);
        let secret = cluster.secret_name.as_ref().filter(|name| !name.is_empty()).map(|name| Key::new(namespace, name));
        let server_ca = cluster.server_ca.clone().unwrap_or_default();
        let endpoint = |address: &String| {
            let target = Target { address: with_port(address), secret: secret.clone(), server_ca: server_ca.clone() };
            let (endpoint, used_at) = known.entry(target.clone()).or_insert_with(|| {
                let client = self.client.clone();
                (Arc::new(Endpoint { target, client, latest: Mutex::default(), connecting: Default::default() }), now)
            });
            *used_at = now;
            endpoint.clone()
        };
        cluster.allocation_endpoints.iter().flatten().map(endpoint).collect()
    }
}

impl Endpoint {
    /// `HOST:PORT`.
    pub(super) fn address(&self) -> &str {
        &self.target.address
    }

    pub(super) fn is_down(&self) -> bool {
        matches!(*self.latest.lock(), Some((_, Err(_))))
    }

    /// Calls in progress keep the old connection.
    pub(super) fn disconnect(&self) {
        self.latest.lock().take_if(|(_, attempt)| attempt.is_ok());
    }

    /// Requests that come during an attempt to connect share its result.
    pub(super) async fn connection(&self) -> Result<Connection, String> {
        let asked_at = Instant::now();
        let _turn = self.connecting.lock().await;
        match &*self.latest.lock() {
            Some((at, Ok(open))) if at.elapsed() < CONNECTION_LIFETIME && open.is_open() => return Ok(open.clone()),
            Some((at, Err(why))) if *at > asked_at => return Err(why.clone()),
            _ => {}
        }
        let attempt = self.connect().await.map_err(|error| format!("{error:#}"));
        match (&attempt, self.is_down()) {
            (Err(why), false) => warn!("cannot reach the allocator at {}: {why}", self.address()),
            (Ok(_), true) => info!("the allocator at {} answers again", self.address()),
            _ => {}
        }
        *self.latest.lock() = Some((Instant::now(), attempt.clone()));
        attempt
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let connect = async { Connection::open(self.address(), self.connector().await?).await };
        timeout(CONNECT_TIMEOUT, connect).await.ok().with_context(|| format!("no answer within {CONNECT_TIMEOUT:?}"))?
    }

    async fn connector(&self) -> anyhow::Result<TlsConnector> {
        let server_ca = BASE64_STANDARD.decode(self.target.server_ca.replace(['\r', '\n'], ""));
        let server_ca = server_ca.context("the policy's serverCa is not base64")?;
        let mut roots = tls::certificates_in(&server_ca);
        ensure!(server_ca.is_empty() || !roots.is_empty(), "the policy's serverCa holds no PEM certificate");

        let mut pair = None;
        if let Some(key) = &self.target.secret {
            let data = self.secret(key).await?.data.unwrap_or_default();
            let entry = |name| data.get(name).map(|bytes| bytes.0.clone()).unwrap_or_default();
            roots.extend(tls::certificates_in(&entry("ca.crt")));
            pair = Some(Pair { certificate: entry("tls.crt"), key: entry("tls.key") });
        }
        if roots.is_empty() {
            roots = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs;
        }
        tls::connector(pair.as_ref(), roots).context("cannot use the policy's Secret")
    }

    async fn secret(&self, key: &Key) -> anyhow::Result<Secret> {
        match self.client.get_live(key).await {
            Err(error) if error.status().is_some_and(|status| status.is_forbidden()) => {
                bail!("Regatta may not read the Secret {key}; add its name to the Helm value multiCluster.secretNames")
            }
            read => read?.with_context(|| format!("the Secret {key} does not exist")),
        }
    }
}

fn with_port(address: &str) -> String {
    match address.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
        Ok(ip) => format!("[{ip}]:{DEFAULT_PORT}"),
        Err(_) if address.contains(':') => address.into(),
        Err(_) => format!("{address}:{DEFAULT_PORT}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_without_a_port_gets_that_of_https() {
        let written = ["west.test", "west.test:8443", "192.0.2.1", "2001:db8::1", "[2001:db8::1]", "[::1]:8443"];
        let completed = [
            "west.test:443",
            "west.test:8443",
            "192.0.2.1:443",
            "[2001:db8::1]:443",
            "[2001:db8::1]:443",
            "[::1]:8443",
        ];
        assert_eq!(written.map(with_port), completed);
    }
}
