//! CustomResourceDefinitions, and the resources that they describe.

use std::sync::OnceLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use regatta_conventions::names;
use serde_json::{Value, json};

use super::describe::{describe, words};
use crate::{
    catalog::{Catalog, Column, Resource, ResourceType, ScalePaths, Strategy},
    field_error::{self, FieldError},
    json::{self, items, plain, text},
    metadata,
    resource_ids::resource_id,
    schema::Schema,
};

/// Holds a deleted definition until the collector has removed its objects.
pub(crate) const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

const VERSION: &str = "spec.versions[0]";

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

/// The resource that a definition describes, less any part that is reported in `errors`.
pub(crate) fn compile(definition: &Value, errors: &mut Vec<FieldError>) -> Resource {
    let spec = &definition["spec"];
    let names = &spec["names"];
    let version = &spec["versions"][0];
    let published = version["schema"]["openAPIV3Schema"].clone();
    let schema = Schema::compile(&published, &format!("{VERSION}.schema.openAPIV3Schema"), errors);
    let selectable = items(&version["selectableFields"])
        .iter()
        .enumerate()
        .map(|(index, field)| dotted(&field["jsonPath"], &format!("selectableFields[{index}].jsonPath"), errors));
    Resource {
        id: resource_id(text(&spec["group"]), text(&names["plural"])),
        group: plain(&spec["group"]),
        version: plain(&version["name"]),
        kind: plain(&names["kind"]),
        list_kind: plain(&names["listKind"]),
        plural: plain(&names["plural"]),
        singular: plain(&names["singular"]),
        short_names: json::strings(&names["shortNames"]),
        categories: json::strings(&names["categories"]),
        namespaced: spec["scope"] == "Namespaced",
        has_status: version["subresources"]["status"].is_object(),
        selectable: selectable.collect(),
        scale: version["subresources"].get("scale").map(|scale| scale_paths(scale, errors)),
        columns: columns(items(&version["additionalPrinterColumns"]), errors),
        resource_type: ResourceType::Custom { schema: schema.into(), published },
        layout: OnceLock::new(),
    }
}

/// An error if another resource has this definition's plural or kind.
pub(crate) fn find_clash(definition: &Value, catalog: &Catalog) -> Option<FieldError> {
    let spec = &definition["spec"];
    let id = metadata::name(definition);
    let kind = text(&spec["names"]["kind"]);
    let other = catalog.resources().find(|other| match other.resource_type {
        ResourceType::Custom { .. } if other.is(id) => false,
        _ => other.is(id) || (spec["group"] == other.group && kind == other.kind),
    })?;
    Some(field_error::invalid("spec.names.kind", kind, format!("clashes with {}", other.id)))
}

fn scale_paths(scale: &Value, errors: &mut Vec<FieldError>) -> ScalePaths {
    let mut path = |name| dotted(&scale[name], &format!("subresources.scale.{name}"), errors);
    ScalePaths {
        spec_replicas: path("specReplicasPath"),
        status_replicas: path("statusReplicasPath"),
        selector: scale.get("labelSelectorPath").map(|_| path("labelSelectorPath")),
    }
}

/// Turns `.spec.size` into `spec.size`.
fn dotted(path: &Value, field: &str, errors: &mut Vec<FieldError>) -> String {
    let simple =
        |path: &&str| !path.contains(['[', '\\']) && !path.starts_with("metadata.") && path.split('.').count() < 32;
    let dotted = text(path).strip_prefix('.').filter(simple);
    if dotted.is_none() {
        let why = "must be a path of plain fields outside metadata, such as .spec.replicas";
        errors.push(field_error::invalid(format!("{VERSION}.{field}"), path.clone(), why));
    }
    dotted.unwrap_or_default().to_owned()
}

fn columns(sources: &[Value], errors: &mut Vec<FieldError>) -> Vec<Column> {
    if sources.is_empty() {
        return vec![Column::age()];
    }
    let column = |(index, source): (usize, &Value)| {
        let at = |field| format!("{VERSION}.additionalPrinterColumns[{index}].{field}");
        let types = ["boolean", "date", "integer", "number", "string"];
        errors.extend(field_error::unless_among(at("type"), &source["type"], &types));
        let column = Column::defined(source);
        if column.is_none() {
            let path = format!("the JSONPath {}", source["jsonPath"]);
            errors.push(field_error::not_implemented(at("jsonPath"), path));
        }
        column
    };
    sources.iter().enumerate().filter_map(column).collect()
}

pub(crate) fn set_defaults(definition: &mut Value) {
    let kind = plain(&definition["spec"]["names"]["kind"]);
    json::set_default(definition, "spec.names.singular", kind.to_lowercase());
    json::set_default(definition, "spec.names.listKind", format!("{kind}List"));
    json::set_default(definition, "spec.conversion.strategy", "None");
}

/// A definition is served from the moment that it is stored, so it is Established at once.
fn prepare(definition: &mut Value, _: Option<&Value>) {
    let condition = |name, reason, message| {
        json!({
            "type": name, "status": "True", "reason": reason, "message": message,
            "lastTransitionTime": definition["metadata"]["creationTimestamp"],
        })
    };
    let status = json!({
        "acceptedNames": definition["spec"]["names"],
        "storedVersions": [text(&definition["spec"]["versions"][0]["name"])],
        "conditions": [
            condition("NamesAccepted", "NoConflicts", "no conflicts found"),
            condition("Established", "InitialNamesAccepted", "the initial names have been accepted"),
        ],
    });
    json::set(definition, "status", status);
}

fn validate(definition: &Value, old: Option<&Value>) -> Vec<FieldError> {
    let spec = &definition["spec"];
    let mut errors = Vec::new();
    let resource = compile(definition, &mut errors);
    validate_names(&resource, metadata::name(definition), &mut errors);
    errors.extend(field_error::unless_among("spec.scope", &spec["scope"], &["Cluster", "Namespaced"]));
    match items(&spec["versions"]) {
        [only] if only["served"] == true && only["storage"] == true => {}
        _ => {
            let what = "anything but one version that is both served and stored";
            errors.push(field_error::not_implemented("spec.versions", what));
        }
    }
    if spec["conversion"]["strategy"] != "None" {
        errors.push(field_error::not_implemented("spec.conversion", "conversion webhooks"));
    }
    if spec["preserveUnknownFields"] == true {
        errors.push(field_error::invalid("spec.preserveUnknownFields", true, "cannot be set to true"));
    }
    if let Some(old) = old {
        for field in ["spec.scope", "spec.names.kind"] {
            let value = json::at(definition, field);
            errors.extend((value != json::at(old, field)).then(|| field_error::immutable(field, value)));
        }
        if old["spec"]["versions"][0]["name"] != resource.version {
            errors.push(field_error::not_implemented(format!("{VERSION}.name"), "a change of version"));
        }
    }
    errors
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
        ("spec.versions[0].name", &resource.version),
    ] {
        errors.extend(field_error::check(field, name, names::check_dns_label));
    }
}
