//! Adds to what a Pod requires of its node, and keeps all that its template requires.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};

pub(crate) fn require(pod: &mut PodSpec, needs: NodeSelectorTerm) {
    let affinity = pod.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let required = affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default();
    if required.node_selector_terms.is_empty() {
        required.node_selector_terms.push(needs);
        return;
    }
    // A node must match one of the terms, so each gets the needs.
    for term in required.node_selector_terms.iter_mut().filter(|term| !matches_nothing(term)) {
        extend(&mut term.match_expressions, &needs.match_expressions);
        extend(&mut term.match_fields, &needs.match_fields);
    }
}

fn extend(rules: &mut Option<Vec<NodeSelectorRequirement>>, more: &Option<Vec<NodeSelectorRequirement>>) {
    for rule in more.iter().flatten() {
        rules.get_or_insert_default().push(rule.clone());
    }
}

fn matches_nothing(term: &NodeSelectorTerm) -> bool {
    term.match_expressions.iter().chain(&term.match_fields).all(Vec::is_empty)
}
