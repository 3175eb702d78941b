//! The node pool. The autoscaler's kwok provider creates and deletes the Nodes, and this boots them.

use std::{path::Path, process::Command, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{Api, ResourceExt};
use regatta_runtime::{Client, Controller, Key, Manager, Outcome};
use serde_json::json;

use super::{
    programs::kubeconfig,
    scenario::{NODE_BOOT, SERVERS_PER_NODE, Speed},
};
use crate::nodes::{self, HOSTNAME, SIMULATED};

/// With its sidecar, a game takes just under two cores.
pub(super) const GAME_CPU: &str = "1900m";
const NAMESPACE: &str = "kube-system";
/// The API server gives it to every new Node.
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// The defaults of cluster autoscaler 1.30, in seconds.
const DELAYS: [(&str, u64); 6] = [
    ("scan-interval", 10),
    ("scale-down-unneeded-time", 600),
    ("scale-down-delay-after-add", 600),
    ("scale-down-delay-after-failure", 180),
    ("unremovable-node-recheck-timeout", 300),
    ("node-delete-delay-after-taint", 5),
];

/// Stores the provider's settings, and gives the command that reads them.
pub(super) async fn autoscaler(client: &kube::Client, program: &Path, speed: Speed) -> Result<Command> {
    let mut template = nodes::node("template", 0, 2 * SERVERS_PER_NODE)?;
    template.labels_mut().remove(HOSTNAME);
    template.annotations_mut().insert("cluster-autoscaler.kwok.nodegroup/name".into(), "games".into());
    let templates = json!({"apiVersion": "v1", "kind": "List", "items": [template]});
    let config = json!({
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "configmap": {"name": "kwok-provider-config"},
        "nodegroups": {"fromNodeLabelKey": SIMULATED},
        "nodes": {"skipTaint": true},
    });
    let settings = serde_json::from_value(json!({
        "metadata": {"name": "kwok-provider-config"},
        "data": {"config": config.to_string(), "templates": templates.to_string()},
    }))?;
    Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE).create(&Default::default(), &settings).await?;

    let mut autoscaler = Command::new(program);
    autoscaler.envs([("KWOK_PROVIDER_MODE", "local"), ("POD_NAMESPACE", NAMESPACE)]);
    autoscaler.args(["--cloud-provider=kwok", "--leader-elect=false", "--write-status-configmap=false"]);
    autoscaler.args(["--kube-client-qps=500", "--kube-client-burst=1000", "--kubeconfig", &kubeconfig()?]);
    autoscaler.args(DELAYS.map(|(flag, seconds)| format!("--{flag}={}", speed.text(Duration::from_secs(seconds)))));
    Ok(autoscaler)
}

/// Once a Node has had the time to boot, it gets its own name as a label, and takes Pods.
pub(super) fn boot_nodes(manager: &mut Manager, speed: Speed) {
    let nodes = manager.cache::<Node>();
    let controller = Controller::new("boot", &nodes).workers(nodes::WORKERS);
    manager.add(controller, move |key: Key, client: Client| {
        let nodes = nodes.clone();
        async move {
            if nodes.get(&key).is_none_or(|node| node.labels().contains_key(HOSTNAME)) {
                return Ok(Outcome::Done);
            }
            tokio::time::sleep(speed.compress(NODE_BOOT)).await;
            let Some(node) = nodes.get(&key) else { return Ok(Outcome::Done) };
            let boot = |node: &mut Node| {
                node.labels_mut().insert(HOSTNAME.into(), key.name().into());
                node.spec.get_or_insert_default().taints.get_or_insert_default().retain(|taint| taint.key != NOT_READY);
            };
            client.edit(&*node, boot).await?;
            Ok(Outcome::Done)
        }
    });
}
