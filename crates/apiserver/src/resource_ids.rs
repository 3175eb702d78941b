//! The ids under which resources are served and stored.

use std::sync::Arc;

pub(crate) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub(crate) const EVENTS: &str = "events";
pub(crate) const NAMESPACES: &str = "namespaces";
pub(crate) const NODES: &str = "nodes";
pub(crate) const PODS: &str = "pods";

/// `plural.group`, or `plural` in the core group. A definition has this as its name.
pub(crate) fn resource_id(group: &str, plural: &str) -> Arc<str> {
    if group.is_empty() { plural.into() } else { format!("{plural}.{group}").into() }
}
