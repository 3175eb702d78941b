//! The Node object that stands for this machine.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Api, ResourceExt, api::ObjectMeta};
use regatta_model::keys;
use regatta_runtime::{Client, Error, Key, Shutdown};
use serde_json::json;
use tokio::task::spawn_blocking;
use tracing::debug;

use super::{Config, Shared};
use crate::{procfs, usage};

/// Fixed, so that Pods stay this machine's when its host name changes.
pub(super) const NAME: &str = "local";
/// The condition that says whether games are kept from the data folder.
const ISOLATION: &str = "regatta.dev/Isolation";
const PORT_SCAN_INTERVAL: Duration = Duration::from_secs(2);
const MAX_PORT_SCAN_INTERVAL: Duration = Duration::from_secs(30);
/// A scan reads every socket of the machine, of which each game has several. It gets this fraction of a core.
const IDLE_PER_SCAN: u32 = 100;

pub(super) async fn register(client: &Client, config: &Config) -> Result<(), Error> {
    let node = match client.get_live::<Node>(&Key::cluster(NAME)).await? {
        Some(node) => node,
        None => {
            let labels = [("kubernetes.io/hostname", NAME), ("kubernetes.io/os", "linux")];
            let labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
            let metadata = ObjectMeta { name: Some(NAME.into()), labels, ..Default::default() };
            client.create(Node { metadata, ..Default::default() }).await?
        }
    };
    let now = Time(Timestamp::now());
    let machine = usage::capacity();
    let capacity = json!({
        "cpu": machine.cpu_millis.map(|millis| (millis / 1000).to_string()),
        "memory": machine.memory_bytes.map(|bytes| format!("{}Ki", bytes / 1024)),
    });
    let isolation = match config.machine.isolation_warning() {
        Some(message) => json!({"type": ISOLATION, "status": "False", "reason": "NotAvailable", "message": message}),
        None => json!({"type": ISOLATION, "status": "True"}),
    };
    let status = json!({
        "capacity": capacity,
        "allocatable": capacity,
        "addresses": addresses(config),
        "conditions": [{"type": "Ready", "status": "True", "reason": "AgentStarted", "lastTransitionTime": now, "lastHeartbeatTime": now}, isolation],
        "nodeInfo": {
            "kubeletVersion": concat!("regatta-", env!("CARGO_PKG_VERSION")),
            "operatingSystem": std::env::consts::OS,
            "architecture": std::env::consts::ARCH,
        },
    });
    client.set_status(&node, &status).await.map(drop)
}

/// Players are told an ExternalDNS name before any other address.
fn addresses(config: &Config) -> serde_json::Value {
    let entry = |kind: &str, address: &str| json!({"type": kind, "address": address});
    let ip = config.address.to_string();
    match &config.host_name {
        Some(name) => json!([entry("ExternalDNS", name), entry("InternalIP", &ip), entry("Hostname", NAME)]),
        None => json!([entry("ExternalIP", &ip), entry("Hostname", NAME)]),
    }
}

/// The addresses under which the last agent ran, if there was one.
pub async fn registered_addresses(kube: kube::Client) -> kube::Result<Option<Vec<String>>> {
    let listed = Api::<Node>::all(kube).get_opt(NAME).await?.and_then(|node| node.status?.addresses);
    Ok(listed.map(|listed| listed.into_iter().filter(|it| it.type_ != "Hostname").map(|it| it.address).collect()))
}

/// Keeps the Node there, and its list of other programs' ports current.
pub(super) async fn maintain(shared: &Shared, shutdown: Shutdown) {
    while !shutdown.is_requested() {
        let published = publish_foreign_ports(shared).await;
        let scan_time = published.inspect_err(|error| debug!(%error, "cannot update the Node")).unwrap_or_default();
        let rest = (scan_time * IDLE_PER_SCAN).clamp(PORT_SCAN_INTERVAL, MAX_PORT_SCAN_INTERVAL);
        tokio::select! {
            () = tokio::time::sleep(rest) => {}
            () = shared.port_conflict.notified() => {}
            () = shutdown.requested() => {}
        }
    }
}

/// Gives the time that the scan took.
pub(super) async fn publish_foreign_ports(shared: &Shared) -> Result<Duration, Error> {
    let Some(node) = shared.client.get_live::<Node>(&Key::cluster(NAME)).await? else {
        return register(&shared.client, &shared.config).await.map(|()| Duration::ZERO);
    };
    // The scan blocks, so it must not run on a thread that serves requests.
    let started = Instant::now();
    let Ok(open) = spawn_blocking(procfs::open_ports).await else { return Ok(Duration::ZERO) };
    let scan_time = started.elapsed();
    let foreign = shared.host_ports.lock().foreign(open);
    let in_range = foreign.iter().filter(|number| shared.config.port_range.contains(number));
    let listed = Vec::from_iter(in_range.map(u16::to_string)).join(",");
    let publish = |node: &mut Node| {
        if !listed.is_empty() {
            node.annotations_mut().insert(keys::PORTS_IN_USE.into(), listed);
        } else if let Some(annotations) = &mut node.metadata.annotations {
            annotations.remove(keys::PORTS_IN_USE);
        }
    };
    shared.client.edit(&node, publish).await?;
    Ok(scan_time)
}
