//! Whether a node is leaving, by its cordon and its taints.

use k8s_openapi::api::core::v1::{Node, Taint, Toleration};

const CORDON: &str = "node.kubernetes.io/unschedulable";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// The taints that follow a node's conditions, and go when it recovers. One that ends in `/` is a prefix.
const OF_CONDITIONS: [&str; 12] = [
    NOT_READY,
    UNREACHABLE,
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "readiness.k8s.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];

/// Why the node is leaving, for a Pod with these tolerations. It is a taint's key, or else a word.
pub(crate) fn departure<'a>(node: &'a Node, tolerations: &[Toleration]) -> Option<&'a str> {
    // A toleration with a time only puts the eviction off.
    let is_for_good = |toleration: &Toleration| toleration.toleration_seconds.is_none();
    let is_tolerated = |taint| tolerations.iter().any(|it| tolerates(it, taint) && is_for_good(it));
    let mut taints = binding_taints(node).filter(|taint| taint.key != CORDON && !is_of_condition(&taint.key));
    match taints.find(|taint| !is_tolerated(taint)) {
        Some(taint) => Some(&taint.key),
        None if is_cordoned(node) => Some(CORDON),
        None if is_shutting_down(node) => Some("shutdown"),
        None => node.metadata.deletion_timestamp.is_some().then_some("deleted"),
    }
}

/// Whether the scheduler keeps a new Pod with these tolerations off the node.
pub(super) fn repels(node: &Node, tolerations: &[Toleration]) -> bool {
    let cordon =
        is_cordoned(node).then(|| Taint { key: CORDON.into(), effect: "NoSchedule".into(), ..Taint::default() });
    binding_taints(node).chain(&cordon).any(|taint| !tolerations.iter().any(|it| tolerates(it, taint)))
}

pub(crate) fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or(false)
}

/// Its games may yet be running, but Kubernetes takes five minutes to give them up.
pub(crate) fn is_not_ready(node: &Node) -> bool {
    not_ready_message(node).is_some()
}

/// Whether Kubernetes has tainted the node as down, so that the scheduler knows.
pub(super) fn is_marked_down(node: &Node) -> bool {
    binding_taints(node).any(|taint| [NOT_READY, UNREACHABLE].contains(&taint.key.as_str()))
}

/// Whether a change can make a node leave or stay.
pub(crate) fn leaves_differently(old: &Node, new: &Node) -> bool {
    old.spec != new.spec
        || old.metadata.deletion_timestamp != new.metadata.deletion_timestamp
        || is_shutting_down(old) != is_shutting_down(new)
}

/// A kubelet's graceful shutdown, as on GKE's spot machines, sets no taint of its own. Only this message tells of it.
fn is_shutting_down(node: &Node) -> bool {
    not_ready_message(node).is_some_and(|message| message.contains("node is shutting down"))
}

fn not_ready_message(node: &Node) -> Option<&str> {
    let ready = node.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == "Ready")?;
    (ready.status != "True").then(|| ready.message.as_deref().unwrap_or_default())
}

fn binding_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.filter(|taint| matches!(taint.effect.as_str(), "NoSchedule" | "NoExecute"))
}

fn is_of_condition(key: &str) -> bool {
    OF_CONDITIONS.iter().any(|known| key == *known || (known.ends_with('/') && key.starts_with(known)))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    fn text(field: &Option<String>) -> &str {
        field.as_deref().unwrap_or_default()
    }
    let value_fits = match text(&toleration.operator) {
        "" | "Equal" => text(&toleration.value) == text(&taint.value),
        // Also `Lt` and `Gt`: the Pod was placed here, so its bound holds.
        _ => true,
    };
    let covers = |field, wanted: &str| ["", wanted].contains(&text(field));
    value_fits && covers(&toleration.key, &taint.key) && covers(&toleration.effect, &taint.effect)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn tainted(key: &str, effect: &str) -> Value {
        json!({"spec": {"taints": [{"key": key, "value": "1", "effect": effect}]}})
    }

    fn not_ready(message: &str) -> Value {
        let conditions = json!({"conditions": [{"type": "Ready", "status": "False", "message": message}]});
        crate::fixtures::merged(tainted(NOT_READY, "NoSchedule"), json!({"status": conditions}))
    }

    /// Why the node is leaving, and whether a replacement would stay off it.
    fn judged(node: Value, tolerations: Value) -> (Option<String>, bool) {
        let (node, tolerations): (Node, Vec<_>) = (from_value(node).unwrap(), from_value(tolerations).unwrap());
        (departure(&node, &tolerations).map(Into::into), repels(&node, &tolerations))
    }

    #[test]
    fn each_tool_that_removes_nodes_is_understood() {
        for (key, effect) in [
            ("karpenter.sh/disrupted", "NoSchedule"),
            ("ToBeDeletedByClusterAutoscaler", "NoSchedule"),
            ("aws-node-termination-handler/spot-itn", "NoSchedule"),
            ("aws-node-termination-handler/rebalance-recommendation", "NoExecute"),
            ("cloud.google.com/impending-node-termination", "NoSchedule"),
            ("node.cloudprovider.kubernetes.io/shutdown", "NoSchedule"),
            ("node.kubernetes.io/out-of-service", "NoExecute"),
        ] {
            assert_eq!(judged(tainted(key, effect), json!([])), (Some(key.into()), true));
        }
        assert_eq!(judged(json!({"spec": {"unschedulable": true}}), json!([])), (Some(CORDON.into()), true));
        let shutdown = not_ready("[container runtime is down, node is shutting down]");
        assert_eq!(judged(shutdown, json!([])), (Some("shutdown".into()), true));
        let deleted = json!({"metadata": {"deletionTimestamp": crate::fixtures::CREATED}});
        assert_eq!(judged(deleted, json!([])), (Some("deleted".into()), false));
    }

    #[test]
    fn a_node_that_flaps_or_is_only_a_candidate_for_removal_stays() {
        for node in [
            not_ready("PLEG is not healthy"),
            tainted(UNREACHABLE, "NoExecute"),
            tainted("node.kubernetes.io/disk-pressure", "NoSchedule"),
            tainted("readiness.k8s.io/storage", "NoSchedule"),
            tainted("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"),
            // For a moment after `kubectl uncordon`.
            tainted(CORDON, "NoSchedule"),
        ] {
            assert_eq!(judged(node.clone(), json!([])).0, None, "{node}");
        }
    }

    #[test]
    fn a_toleration_must_fit_the_key_the_value_and_the_effect() {
        for (toleration, fits) in [
            (json!({"key": "gpu", "value": "1"}), true),
            (json!({"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"operator": "Exists"}), true),
            (json!({"key": "gpu"}), false),
            (json!({"key": "gpu", "operator": "Equal", "value": "2"}), false),
            (json!({"key": "cpu", "operator": "Exists"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            let (departure, repels) = judged(tainted("gpu", "NoSchedule"), json!([toleration]));
            assert_eq!([departure.is_none(), !repels], [fits; 2], "{toleration}");
        }
    }

    #[test]
    fn a_node_can_be_leaving_and_still_take_the_replacement() {
        let for_a_while =
            json!([{"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}]);
        assert_eq!(judged(tainted("spot", "NoExecute"), for_a_while), (Some("spot".into()), false));
        let cordoned = json!({"spec": {"unschedulable": true}});
        assert_eq!(judged(cordoned, json!([{"operator": "Exists"}])), (Some(CORDON.into()), false));
    }
}
