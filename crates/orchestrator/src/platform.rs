//! Which nodes can run the sidecar's image: those with Linux, and one of its architectures.

use k8s_openapi::api::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use kube::ResourceExt;

use crate::node_affinity;

const OS: &str = "kubernetes.io/os";
const ARCHITECTURE: &str = "kubernetes.io/arch";
const LINUX: &str = "linux";

/// Keeps `pod` off all other nodes, whatever else it asks for. With no architectures, any node will do.
pub(crate) fn require(pod: &mut PodSpec, architectures: &[String]) {
    if architectures.is_empty() {
        return;
    }
    let needs = [(OS, vec![LINUX.into()]), (ARCHITECTURE, architectures.to_vec())]
        .map(|(key, values)| NodeSelectorRequirement { key: key.into(), operator: "In".into(), values: Some(values) });
    node_affinity::require(pod, NodeSelectorTerm { match_expressions: Some(needs.into()), match_fields: None });
}

/// Such as `linux/amd64`.
pub(crate) fn of(node: &Node) -> String {
    [OS, ARCHITECTURE].map(|key| node.labels().get(key).map_or("unlabelled", String::as_str)).join("/")
}

/// In the same form.
pub(crate) fn supported(architectures: &[String]) -> Vec<String> {
    architectures.iter().map(|architecture| format!("{LINUX}/{architecture}")).collect()
}

/// False if `pod` itself asks for another system or architecture.
pub(crate) fn is_allowed_by(pod: &PodSpec, architectures: &[String]) -> bool {
    let required = pod
        .affinity
        .as_ref()
        .and_then(|all| all.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
    let allows = |architecture: &String| {
        let labels = [(OS, LINUX), (ARCHITECTURE, architecture.as_str())];
        let selects = |(key, value): &(&str, &str)| {
            pod.node_selector.as_ref().and_then(|selector| selector.get(*key)).is_none_or(|wanted| wanted == value)
        };
        let term_allows = |term: &NodeSelectorTerm| {
            term.match_expressions.iter().flatten().all(|rule| labels.iter().all(|label| permits(rule, *label)))
        };
        labels.iter().all(selects) && required.is_none_or(|it| it.node_selector_terms.iter().any(term_allows))
    };
    pod.os.as_ref().is_none_or(|os| os.name == LINUX) && architectures.iter().any(allows)
}

/// Whether a node may have this label.
fn permits(rule: &NodeSelectorRequirement, (key, value): (&str, &str)) -> bool {
    let is_listed = rule.values.iter().flatten().any(|listed| listed == value);
    match rule.operator.as_str() {
        _ if rule.key != key => true,
        "In" => is_listed,
        "NotIn" => !is_listed,
        operator => operator == "Exists",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::merged;

    fn pod(spec: Value) -> PodSpec {
        merged(json!({"containers": []}), spec)
    }

    fn with_terms(terms: Value) -> Value {
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
    }

    fn rule(key: &str, operator: &str, value: &str) -> Value {
        json!({"key": key, "operator": operator, "values": [value]})
    }

    #[test]
    fn every_way_onto_a_node_needs_the_platform() {
        let required = |spec, architectures: &[String]| {
            let mut pod = pod(spec);
            require(&mut pod, architectures);
            pod
        };
        let arm = ["arm64".to_owned()];
        let (os, architecture) = (rule(OS, "In", "linux"), rule(ARCHITECTURE, "In", "arm64"));
        let (pool, name) = (rule("pool", "In", "games"), rule("metadata.name", "In", "a"));

        assert_eq!(required(json!({}), &[]), pod(json!({})));
        assert_eq!(required(json!({}), &arm), pod(with_terms(json!([{"matchExpressions": [os, architecture]}]))));
        let own = json!([{"matchExpressions": [pool]}, {"matchFields": [name]}, {}]);
        let combined = json!([
            {"matchExpressions": [pool, os, architecture]},
            {"matchExpressions": [os, architecture], "matchFields": [name]},
            {},
        ]);
        assert_eq!(required(with_terms(own), &arm), pod(with_terms(combined)));
    }

    #[test]
    fn a_pod_can_rule_out_every_platform() {
        let any_of = |rules: &[Value]| with_terms(rules.iter().map(|it| json!({"matchExpressions": [it]})).collect());
        for (spec, expected) in [
            (json!({"nodeSelector": {"pool": "games", OS: "linux"}}), true),
            (json!({"nodeSelector": {OS: "windows"}}), false),
            (json!({"nodeSelector": {ARCHITECTURE: "arm64"}}), false),
            (json!({"os": {"name": "windows"}}), false),
            (any_of(&[rule(ARCHITECTURE, "In", "arm64")]), false),
            (any_of(&[rule(ARCHITECTURE, "NotIn", "amd64")]), false),
            (any_of(&[rule(OS, "NotIn", "windows")]), true),
            (any_of(&[rule(OS, "In", "windows"), rule("pool", "In", "games")]), true),
        ] {
            assert_eq!(is_allowed_by(&pod(spec.clone()), &["amd64".into()]), expected, "{spec}");
        }
    }
}
