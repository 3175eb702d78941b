//! Follows the other replicas, and takes one on a dead node out of the Services, well before Kubernetes marks that node.
//!
//! It does what the node controller would: it sets the Pod's `Ready` condition to false. A kubelet that returns sets it back.

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    core::Selector,
};
use regatta_api::keys;
use regatta_orchestrator::NodeMonitor;
use regatta_runtime::{Cache, Manager, Scope};
use serde_json::json;
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tracing::warn;

use crate::config::NAME;

const INTERVAL: Duration = Duration::from_millis(500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Peers {
    replicas: Cache<Pod>,
    own_name: String,
}

impl Peers {
    /// Whether the Services lead to another replica.
    pub(crate) fn any_serves(&self) -> bool {
        another_serves(&self.replicas.list(), &self.own_name)
    }
}

pub(crate) fn install(manager: &mut Manager, namespace: &str, own_name: String, nodes: NodeMonitor) -> Peers {
    let labels = Selector::from_iter([("app.kubernetes.io/name", NAME), (keys::ROLE, "controller")]);
    let replicas = manager.scoped_cache::<Pod>(Scope::all().namespaces([namespace]).labels(labels));
    let pods = Api::namespaced(manager.client(NAME).kube().clone(), namespace);
    let peers = Peers { replicas: replicas.clone(), own_name: own_name.clone() };
    manager.add_task("peers", |shutdown| async move {
        let watch = async {
            loop {
                sleep(INTERVAL).await;
                for (pod, address) in suspects(&replicas.list(), &own_name, |node| nodes.is_overdue(node)) {
                    // Only its kubelet may have failed.
                    if !answers(address).await {
                        mark_not_ready(&pods, &pod).await;
                    }
                }
            }
        };
        tokio::select! {
            () = watch => {}
            () = shutdown.requested() => {}
        }
        Ok::<_, Infallible>(())
    });
    peers
}

/// A Pod that is being deleted may stay Ready, but leaves the Services at once.
fn another_serves(replicas: &[Arc<Pod>], own_name: &str) -> bool {
    replicas.iter().any(|pod| pod.name_any() != own_name && pod.metadata.deletion_timestamp.is_none() && is_ready(pod))
}

/// The Ready replicas on overdue nodes, with their addresses. One that is on such a node itself judges no other.
fn suspects(replicas: &[Arc<Pod>], own_name: &str, is_overdue: impl Fn(&str) -> bool) -> Vec<(Arc<Pod>, SocketAddr)> {
    let is_cut_off = |pod: &Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).is_some_and(&is_overdue);
    if replicas.iter().any(|pod| pod.name_any() == own_name && is_cut_off(pod)) {
        return Vec::new();
    }
    let suspects = replicas.iter().filter(|pod| is_cut_off(pod) && is_ready(pod));
    suspects.filter_map(|pod| Some((pod.clone(), address_of(pod)?))).collect()
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn address_of(pod: &Pod) -> Option<SocketAddr> {
    let ip: IpAddr = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let port = ports.find(|port| port.name.as_deref() == Some("https"))?;
    Some(SocketAddr::new(ip, port.container_port.try_into().ok()?))
}

async fn answers(address: SocketAddr) -> bool {
    matches!(timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await, Ok(Ok(_)))
}

/// On condition that the Pod is unchanged, since a change may be its kubelet's.
async fn mark_not_ready(pods: &Api<Pod>, pod: &Pod) {
    let name = pod.name_any();
    let condition = json!({
        "type": "Ready",
        "status": "False",
        "reason": "NodeSilent",
        "message": "Its node's Lease is overdue, and another replica cannot reach it",
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
    });
    let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": {"conditions": [condition]}});
    match pods.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await {
        Ok(_) => warn!("took replica {name} out of the Services, since neither it nor its node answers"),
        Err(error) => warn!(%error, "cannot take replica {name} out of the Services"),
    }
}

#[cfg(test)]
mod tests {
    use regatta_apiserver::ApiServer;
    use serde_json::from_value;

    use super::*;

    fn replica(name: &str, node: &str, ready: &str) -> Arc<Pod> {
        let container = json!({"name": NAME, "image": NAME, "ports": [{"name": "https", "containerPort": 8081}]});
        let conditions = json!([{"type": "PodScheduled", "status": "True"}, {"type": "Ready", "status": ready}]);
        let pod = json!({
            "metadata": {"name": name},
            "spec": {"nodeName": node, "containers": [container]},
            "status": {"podIP": "192.0.2.1", "conditions": conditions},
        });
        from_value(pod).unwrap()
    }

    #[test]
    fn only_a_replica_on_a_healthy_node_suspects_those_on_overdue_ones() {
        let replicas = [
            replica("a", "healthy", "True"),
            replica("b", "healthy", "True"),
            replica("c", "overdue", "True"),
            replica("d", "overdue", "False"),
        ];
        let seen_by = |own| {
            let suspects = suspects(&replicas, own, |node| node == "overdue").into_iter();
            Vec::from_iter(suspects.map(|(pod, address)| format!("{} {address}", pod.name_any())))
        };
        assert_eq!(seen_by("a"), ["c 192.0.2.1:8081"]);
        assert_eq!(seen_by("d"), [""; 0]);
    }

    #[test]
    fn another_replica_serves_while_it_is_ready_and_not_being_deleted() {
        let mut deleted = replica("b", "n", "True");
        Arc::make_mut(&mut deleted).metadata.deletion_timestamp = from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        for (other, serves) in
            [(replica("b", "n", "True"), true), (replica("b", "n", "False"), false), (deleted, false)]
        {
            assert_eq!(another_serves(&[replica("a", "n", "True"), other], "a"), serves);
        }
    }

    #[tokio::test]
    async fn a_pod_is_marked_only_as_it_was_seen_and_keeps_its_other_conditions() {
        let api = ApiServer::builder().start().await.unwrap();
        let pods = Api::<Pod>::default_namespaced(api.client());
        let wanted = replica("a", "n", "True");
        let stale = pods.create(&Default::default(), &wanted).await.unwrap();
        let status = Patch::Merge(json!({"status": wanted.status}));
        let seen = pods.patch_status("a", &PatchParams::default(), &status).await.unwrap();

        mark_not_ready(&pods, &stale).await;
        assert!(is_ready(&pods.get("a").await.unwrap()));

        mark_not_ready(&pods, &seen).await;
        let marked = pods.get("a").await.unwrap();
        assert!(!is_ready(&marked));
        assert_eq!(marked.status.unwrap().conditions.unwrap().len(), 2);
    }
}
