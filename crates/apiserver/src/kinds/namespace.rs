//! Namespaces.

use k8s_openapi::api::core::v1::Namespace;
use regatta_conventions::names;
use serde_json::{Value, json};

use super::describe::{describe, words};
use crate::{
    catalog::{Column, Resource, Strategy},
    field_error::{self, FieldError},
    json::{self, items},
    metadata,
};

/// The namespace that always exists.
pub(crate) const DEFAULT: &str = "default";

/// Held in `spec.finalizers` until the collector has emptied the namespace.
const FINALIZER: &str = "kubernetes";

pub(super) fn resource() -> Resource {
    let strategy = Strategy { check_name: names::check_dns_label, prepare, validate, ..Strategy::of::<Namespace>() };
    Resource {
        short_names: words("ns"),
        namespaced: false,
        has_status: true,
        selectable: words("status.phase"),
        columns: vec![Column::text("Status", "status.phase"), Column::age()],
        ..describe::<Namespace>(strategy)
    }
}

fn prepare(namespace: &mut Value, old: Option<&Value>) {
    let label = json!({"kubernetes.io/metadata.name": metadata::name(namespace)});
    json_patch::merge(namespace, &json!({"metadata": {"labels": label}}));
    match old {
        Some(old) => json::copy(old, "spec", namespace),
        None => {
            json::set(namespace, "status.phase", "Active");
            if json::is_empty(&namespace["spec"]["finalizers"]) {
                json::set(namespace, "spec.finalizers", [FINALIZER]);
            }
        }
    }
}

fn validate(namespace: &Value, _: Option<&Value>) -> Vec<FieldError> {
    let foreign = items(&namespace["spec"]["finalizers"]).iter().filter(|&name| name != FINALIZER);
    let refuse = |name| field_error::not_implemented("spec.finalizers", format!("the finalizer {name}"));
    foreign.map(refuse).collect()
}
