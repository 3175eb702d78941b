//! Nodes that exist only in the API. The real scheduler binds Pods to them, and this writes what their
//! kubelets and sidecars would.

use std::{future::pending, time::Duration};

use futures::{TryFutureExt, future::join_all};
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use regatta_api::{GameServer, GameServerState, keys};
use regatta_runtime::{Client, Controller, Event, Key, Manager, Outcome, ReconcileError};
use serde_json::{Value, json};

use crate::product::Product;

pub(crate) const PODS_PER_NODE: usize = 100;
/// Both the label and the taint of these nodes.
pub(crate) const SIMULATED: &str = "regatta.dev/simulated";
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Real games are not held to any, so this is only to bound the connections.
pub(crate) const WORKERS: usize = 32;

/// The part of a Pod's spec that sends it to these nodes.
pub(crate) fn placement() -> Value {
    json!({"nodeSelector": {SIMULATED: "true"}, "tolerations": [{"key": SIMULATED, "operator": "Exists"}]})
}

/// They run the Pods of the namespace `default`, until this process ends.
pub(crate) async fn start(kube: &kube::Client, count: usize, product: Product) -> anyhow::Result<()> {
    for number in 0..count {
        let node = node(&format!("simulated-{number}"), number, 1000)?;
        Api::<Node>::all(kube.clone()).create(&Default::default(), &node).await?;
    }
    keep_leases(kube);
    let mut manager = Manager::new(kube.clone()).namespaces(["default"]);
    run_pods(&mut manager, product, Duration::ZERO);
    tokio::spawn(manager.run(pending()).inspect_err(|error| eprintln!("the simulated nodes stopped: {error}")));
    Ok(())
}

/// A Pod takes `start_time` to start, and none to stop.
pub(crate) fn run_pods(manager: &mut Manager, product: Product, start_time: Duration) {
    let pods = manager.cache::<Pod>();
    let servers = manager.cache::<GameServer>();
    pods.transform(|pod| pod.metadata.managed_fields = None);
    servers.transform(|server| server.metadata.managed_fields = None);
    let controller = Controller::new("nodes", &pods).watches(&servers, |server| [Key::of(server)]).workers(WORKERS);
    manager.add(controller, move |key: Key, client: Client| {
        let pod = pods.get(&key);
        let server = servers.get(&key);
        async move {
            match pod.filter(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())) {
                Some(pod) if pod.metadata.deletion_timestamp.is_some() => {
                    client.delete_with(&*pod, DeleteParams::default().grace_period(0)).await?;
                }
                Some(pod) if pod.status.as_ref().is_none_or(|status| status.pod_ip.is_none()) => {
                    if !start_time.is_zero() {
                        tokio::time::sleep(start_time).await;
                    }
                    run(&client, &pod).await?;
                }
                // Like the demo game, it waits for its address.
                Some(_) if let Some(server) = server.filter(|it| it.state() == GameServerState::Scheduled) => {
                    ask_for_ready(&client, &server, product).await?;
                }
                _ => {}
            }
            Ok(Outcome::Done)
        }
    });
}

pub(crate) fn node(name: &str, number: usize, cores: usize) -> serde_json::Result<Node> {
    let capacity = json!({"cpu": cores.to_string(), "memory": "1Ti", "pods": PODS_PER_NODE.to_string()});
    let labels = json!({SIMULATED: "true", HOSTNAME: name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
    serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": SIMULATED, "effect": "NoSchedule"}]},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "ExternalIP", "address": format!("2001:db8::{:x}", number + 1)}],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }))
}

/// Without it, Kubernetes would take the nodes for lost.
pub(crate) fn keep_leases(kube: &kube::Client) {
    let kube = kube.clone();
    tokio::spawn(async move {
        loop {
            // The next renewal makes up for one that fails.
            _ = renew_leases(&kube).await;
            tokio::time::sleep(HEARTBEAT).await;
        }
    });
}

async fn renew_leases(kube: &kube::Client) -> kube::Result<()> {
    let nodes = Api::<Node>::all(kube.clone()).list_metadata(&ListParams::default().labels(SIMULATED)).await?;
    let leases = &Api::<Lease>::namespaced(kube.clone(), "kube-node-lease");
    let renewals = nodes.iter().map(ResourceExt::name_any).map(|node| async move {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": node},
            "spec": {"holderIdentity": node, "renewTime": MicroTime(Timestamp::now())},
        });
        leases.patch(&node, &PatchParams::apply("lab"), &Patch::Apply(lease)).await.map(drop)
    });
    join_all(Vec::from_iter(renewals)).await.into_iter().collect()
}

async fn run(client: &Client, pod: &Pod) -> Result<(), ReconcileError> {
    let mut status = json!(pod.status);
    let ip = format!("2001:db8:1::{:x}:{:x}", fastrand::u16(1..), fastrand::u16(1..));
    let running = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "startTime": format!("{:.0}", Timestamp::now())});
    json_patch::merge(&mut status, &running);
    client.set_status(pod, &status).await?;
    Ok(())
}

/// Both sidecars make one conditional patch. Agones' also posts an event, and Regatta's stamps its write.
async fn ask_for_ready(client: &Client, server: &GameServer, product: Product) -> Result<(), ReconcileError> {
    let mut patch = json!({"status": {"state": GameServerState::RequestReady}});
    if product == Product::Regatta {
        patch["metadata"] = json!({"annotations": {keys::LAST_SDK_WRITE: server.name_any()}});
    }
    client.patch(server, patch).await?;
    if product == Product::Agones {
        client.record(server, Event::normal(GameServerState::RequestReady, "The game asked for it"));
    }
    Ok(())
}
