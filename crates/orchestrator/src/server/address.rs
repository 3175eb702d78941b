//! Where players find a server.

use k8s_openapi::api::core::v1::{Node, NodeAddress};
use regatta_api::GameServer;

use super::ports;
use crate::GamePod;

const PREFERENCE: [&str; 4] = ["ExternalDNS", "ExternalIP", "InternalDNS", "InternalIP"];

pub(super) fn of_node(node: &Node) -> &[NodeAddress] {
    node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default()
}

pub(super) fn is_on(node: &Node, address: &str) -> bool {
    of_node(node).iter().any(|known| known.address == address)
}

/// The address that players get; `None` while the node has no usable one.
pub(super) fn best(node: &Node) -> Option<&str> {
    let best = PREFERENCE.iter().find_map(|kind| of_node(node).iter().find(|address| address.type_ == *kind))?;
    Some(&best.address)
}

pub(super) fn all(pod: &GamePod, node: &Node) -> Vec<NodeAddress> {
    of_node(node).iter().cloned().chain(of_pod(pod)).collect()
}

pub(super) fn of_pod(pod: &GamePod) -> impl Iterator<Item = NodeAddress> {
    let ips = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
    ips.map(|ip| NodeAddress { type_: "PodIP".into(), address: ip.ip.clone() })
}

/// Fills in the status fields that players connect by.
pub(super) fn publish(server: &mut GameServer, address: &str, node: &str, addresses: Vec<NodeAddress>) {
    let status = server.status.get_or_insert_default();
    status.ports = ports::public(&server.spec.ports);
    status.address = address.into();
    status.node_name = node.into();
    status.addresses = addresses;
}
