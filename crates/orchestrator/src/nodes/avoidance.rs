//! Keeps a new Pod off the nodes of which the scheduler knows nothing bad.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Pod, PodAffinityTerm};
use kube::ResourceExt;
use regatta_api::{GameServerSet, keys};

use crate::{GamePod, node_affinity};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Avoidance {
    /// Nodes that Kubernetes has yet to mark as down, in order.
    pub(crate) silent: Vec<String>,
    /// The node that consolidation is emptying.
    pub(crate) being_emptied: Option<String>,
}

impl Avoidance {
    /// What a Pod was made with.
    pub(crate) fn of(pod: &GamePod) -> Self {
        let silent = pod.annotations().get(keys::AVOIDED_NODES).into_iter().flat_map(|names| names.split(','));
        Self {
            silent: silent.map(Into::into).collect(),
            being_emptied: pod.annotations().get(keys::EMPTIED_NODE).cloned(),
        }
    }

    /// `beside_games` selects the nodes that have games.
    pub(crate) fn apply(&self, pod: &mut Pod, beside_games: PodAffinityTerm) {
        let is_pinned = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()).is_some_and(|name| !name.is_empty());
        if is_pinned || *self == Self::default() {
            return;
        }
        let annotations = pod.annotations_mut();
        annotations.extend((!self.silent.is_empty()).then(|| (keys::AVOIDED_NODES.into(), self.silent.join(","))));
        annotations.extend(self.being_emptied.clone().map(|node| (keys::EMPTIED_NODE.into(), node)));

        let spec = pod.spec.get_or_insert_default();
        // A field's requirement takes just one value.
        let fields = self.silent.iter().chain(&self.being_emptied).map(other_than).collect();
        node_affinity::require(spec, NodeSelectorTerm { match_expressions: None, match_fields: Some(fields) });
        // An empty node would save nothing. Nor would a new one, and no node autoscaler adds one for this Pod.
        if self.being_emptied.is_some() {
            let of_pods = spec.affinity.get_or_insert_default().pod_affinity.get_or_insert_default();
            of_pods.required_during_scheduling_ignored_during_execution.get_or_insert_default().push(beside_games);
        }
    }
}

/// Whether the set's Pods name their node, and so pass the scheduler by.
pub(super) fn is_pinned(set: &GameServerSet) -> bool {
    let pod = set.spec.template.spec.template.as_json().get("spec");
    pod.and_then(|pod| pod["nodeName"].as_str()).is_some_and(|name| !name.is_empty())
}

fn other_than(node: impl Into<String>) -> NodeSelectorRequirement {
    NodeSelectorRequirement { key: "metadata.name".into(), operator: "NotIn".into(), values: Some(vec![node.into()]) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn applied(avoidance: &Avoidance, spec: Value) -> Value {
        let mut pod = crate::fixtures::merged(json!({"spec": {"containers": []}}), json!({"spec": spec}));
        avoidance.apply(&mut pod, PodAffinityTerm { topology_key: "host".into(), ..Default::default() });
        json!(pod)
    }

    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

    #[test]
    fn each_of_the_users_terms_is_narrowed_and_the_pod_tells_what_it_avoids() {
        let avoidance = Avoidance { silent: vec!["a".into(), "b".into()], being_emptied: None };
        let in_zone = |zone| json!([{"key": "zone", "operator": "In", "values": [zone]}]);
        let terms = ["x", "y"].map(|zone| json!({"matchExpressions": in_zone(zone)}));

        let mut pod =
            applied(&avoidance, json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}));

        let fields = ["a", "b"].map(|node| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]}));
        let terms = ["x", "y"].map(|zone| json!({"matchExpressions": in_zone(zone), "matchFields": fields}));
        assert_eq!(pod["spec"]["affinity"].take(), json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}));
        let mut cached = from_value(pod).unwrap();
        crate::transform::pod(&mut cached);
        assert_eq!(Avoidance::of(&cached), avoidance);
    }

    #[test]
    fn a_server_that_moves_to_save_a_node_must_join_other_games() {
        let avoidance = Avoidance { silent: Vec::new(), being_emptied: Some("a".into()) };
        let affinity = applied(&avoidance, json!({}))["spec"]["affinity"].take();
        assert_eq!(affinity["podAffinity"][REQUIRED], json!([{"topologyKey": "host"}]));
        assert_eq!(
            affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"][0]["matchFields"][0]["values"],
            json!(["a"])
        );
        assert_eq!(applied(&avoidance, json!({"nodeName": "a"}))["spec"]["affinity"], Value::Null);
    }
}
