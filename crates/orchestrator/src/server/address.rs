//! Where players find a server.

use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube::ResourceExt;
use regatta_api::GameServer;
use serde_json::{Value, json};

use super::ports;
use crate::GamePod;

const PREFERENCE: [&str; 4] = ["ExternalDNS", "ExternalIP", "InternalDNS", "InternalIP"];

pub(super) fn of_node(node: &Node) -> &[NodeAddress] {
    node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default()
}

pub(super) fn is_on(node: &Node, address: &str) -> bool {
    of_node(node).iter().any(|known| known.address == address)
}

/// The status fields of a server whose Pod is on `node`; `None` while the node has no usable address.
pub(super) fn on_node(server: &GameServer, pod: &GamePod, node: &Node) -> Option<Value> {
    let best = PREFERENCE.iter().find_map(|kind| of_node(node).iter().find(|address| address.type_ == *kind))?;
    Some(status(server, &best.address, &node.name_any(), &all(pod, node)))
}

/// The status fields of a server that runs outside Regatta.
pub(super) fn at_dev_address(server: &GameServer, address: &str) -> Value {
    status(server, address, address, &[NodeAddress { type_: "InternalIP".into(), address: address.into() }])
}

pub(super) fn all(pod: &GamePod, node: &Node) -> Vec<NodeAddress> {
    of_node(node).iter().cloned().chain(of_pod(pod)).collect()
}

pub(super) fn of_pod(pod: &GamePod) -> impl Iterator<Item = NodeAddress> {
    let ips = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
    ips.map(|ip| NodeAddress { type_: "PodIP".into(), address: ip.ip.clone() })
}

fn status(server: &GameServer, address: &str, node: &str, addresses: &[NodeAddress]) -> Value {
    json!({"address": address, "nodeName": node, "addresses": addresses, "ports": ports::public(&server.spec.ports)})
}
