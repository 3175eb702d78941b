//! CustomResourceDefinitions, and the resources that they describe.

mod compile;

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use regatta_conventions::names;
use serde_json::{Value, json};

pub(crate) use self::compile::compile;
use super::describe::{describe, words};
use crate::{
    catalog::{Catalog, Column, Resource, ResourceType, Strategy},
    field_error::{self, FieldError},
    json::{self, items, plain, text},
    metadata,
    store::Store,
};

/// Holds a deleted definition until the collector has removed its objects.
pub(crate) const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// Each version has a schema to compile, with its own share of memory for patterns.
const MAX_VERSIONS: usize = 32;

pub(super) fn resource() -> Resource {
    let strategy = Strategy {
        set_defaults,
        prepare,
        validate,
        has_generation: true,
        requires_version: true,
        ..Strategy::of::<CustomResourceDefinition>()
    };
    Resource {
        short_names: words("crd crds"),
        categories: words("api-extensions"),
        namespaced: false,
        has_status: true,
        columns: vec![Column::text("Created At", "metadata.creationTimestamp")],
        ..describe::<CustomResourceDefinition>(strategy)
    }
}

/// An error if another resource has this definition's plural or kind.
pub(crate) fn find_clash(definition: &Value, catalog: &Catalog) -> Option<FieldError> {
    let spec = &definition["spec"];
    let id = metadata::name(definition);
    let kind = text(&spec["names"]["kind"]);
    let other = catalog.kinds().find(|other| match other.resource_type {
        ResourceType::Custom { .. } if other.is(id) => false,
        _ => other.is(id) || (spec["group"] == other.group && kind == other.kind),
    })?;
    Some(field_error::invalid("spec.names.kind", kind, format!("clashes with {}", other.id)))
}

/// An error for each version that is removed while an object is stored in it. Kubernetes takes
/// `status.storedVersions` at its word, and then cannot read that object.
pub(crate) fn find_stranded(definition: &Value, old: &Value, store: &Store) -> Vec<FieldError> {
    let kept: BTreeSet<_> = version_names(definition).collect();
    let stranded = |version: &str| {
        let state = store.read();
        let mut objects = state.of_resource(metadata::name(old));
        let name = &objects.find(|object| object.is_of(text(&old["spec"]["group"]), version))?.key.name;
        let why = format!("the object {name:?} is still stored as {version}; write it again before removing {version}");
        Some(field_error::forbidden("spec.versions", why))
    };
    version_names(old).filter(|version| !kept.contains(version)).filter_map(stranded).collect()
}

fn version_names(definition: &Value) -> impl Iterator<Item = &str> {
    items(&definition["spec"]["versions"]).iter().map(|version| text(&version["name"]))
}

pub(crate) fn set_defaults(definition: &mut Value) {
    let kind = plain(&definition["spec"]["names"]["kind"]);
    json::set_default(definition, "spec.names.singular", kind.to_lowercase());
    json::set_default(definition, "spec.names.listKind", format!("{kind}List"));
    json::set_default(definition, "spec.conversion.strategy", "None");
}

/// A definition is served from the moment that it is stored, so it is Established at once.
fn prepare(definition: &mut Value, _: Option<&Value>) {
    // On an update, the status is still the stored one.
    let mut stored_versions = items(&definition["status"]["storedVersions"]).to_vec();
    let storage = items(&definition["spec"]["versions"]).iter().find(|version| version["storage"] == true);
    let storage = storage.map(|version| &version["name"]).filter(|name| !stored_versions.contains(name));
    stored_versions.extend(storage.cloned());
    let condition = |name, reason, message| {
        json!({
            "type": name, "status": "True", "reason": reason, "message": message,
            "lastTransitionTime": definition["metadata"]["creationTimestamp"],
        })
    };
    let status = json!({
        "acceptedNames": definition["spec"]["names"],
        "storedVersions": stored_versions,
        "conditions": [
            condition("NamesAccepted", "NoConflicts", "no conflicts found"),
            condition("Established", "InitialNamesAccepted", "the initial names have been accepted"),
        ],
    });
    json::set(definition, "status", status);
}

fn validate(definition: &Value, old: Option<&Value>) -> Vec<FieldError> {
    let spec = &definition["spec"];
    let count = items(&spec["versions"]).len();
    if count > MAX_VERSIONS {
        return vec![field_error::too_many("spec.versions", count, MAX_VERSIONS)];
    }
    let mut errors = Vec::new();
    let (resource, _) = compile(definition, &mut errors);
    validate_names(&resource, metadata::name(definition), &mut errors);
    errors.extend(field_error::unless_among("spec.scope", &spec["scope"], &["Cluster", "Namespaced"]));
    validate_versions(definition, &mut errors);
    if spec["preserveUnknownFields"] == true {
        errors.push(field_error::invalid("spec.preserveUnknownFields", true, "cannot be set to true"));
    }
    if let Some(old) = old {
        for field in ["spec.scope", "spec.names.kind"] {
            let value = json::at(definition, field);
            errors.extend((value != json::at(old, field)).then(|| field_error::immutable(field, value)));
        }
        if old["spec"] != *spec {
            validate_stored_versions(definition, &mut errors);
        }
    }
    errors
}

fn validate_versions(definition: &Value, errors: &mut Vec<FieldError>) {
    let versions = items(&definition["spec"]["versions"]);
    for (index, version) in versions.iter().enumerate() {
        let at = |field| format!("spec.versions[{index}].{field}");
        errors.extend(field_error::check(at("name"), text(&version["name"]), names::check_dns_label));
        if let Some(warning) = version["deprecationWarning"].as_str().filter(|_| version["deprecated"] != true) {
            errors.push(field_error::invalid(
                at("deprecationWarning"),
                warning,
                "can only be set for deprecated versions",
            ));
        }
    }
    let mut complain = |why| errors.push(field_error::invalid("spec.versions", json!([]), why));
    if BTreeSet::from_iter(version_names(definition)).len() < versions.len() {
        complain("must contain unique version names");
    }
    if versions.iter().filter(|version| version["storage"] == true).count() != 1 {
        complain("must have exactly one version marked as storage version");
    }
}

fn validate_stored_versions(definition: &Value, errors: &mut Vec<FieldError>) {
    for (index, stored) in items(&definition["status"]["storedVersions"]).iter().map(text).enumerate() {
        if version_names(definition).all(|name| name != stored) {
            let why = format!(
                "missing from spec.versions; keep {stored} there until every object has been written again, \
                 and {stored} has been removed from status.storedVersions"
            );
            errors.push(field_error::invalid(format!("status.storedVersions[{index}]"), stored, why));
        }
    }
}

fn validate_names(resource: &Resource, name: &str, errors: &mut Vec<FieldError>) {
    if !resource.is(name) {
        let why = r#"must be spec.names.plural+"."+spec.group"#;
        errors.push(field_error::invalid("metadata.name", name, why));
    }
    if !resource.group.contains('.') {
        let why = "should be a domain with at least one dot";
        errors.push(field_error::invalid("spec.group", resource.group.as_str(), why));
    }
    for (field, name) in [
        ("spec.names.plural", &resource.plural),
        ("spec.names.singular", &resource.singular),
        ("spec.names.kind", &resource.kind.to_lowercase()),
    ] {
        errors.extend(field_error::check(field, name, names::check_dns_label));
    }
}
