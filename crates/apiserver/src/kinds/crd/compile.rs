//! From a definition to the resources that it describes, one for each version.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::{
    catalog::{Column, Resource, ResourceType, ScalePaths, Version, Versions},
    conversion::Endpoint,
    field_error::{self, FieldError},
    json::{self, items, plain, text},
    resource_ids::resource_id,
    schema::Schema,
};

const MAX_SELECTABLE_FIELDS: usize = 8;

/// The storage version's resource and then the others, less any part that is reported in `errors`.
pub(crate) fn compile(definition: &Value, errors: &mut Vec<FieldError>) -> (Resource, Vec<Resource>) {
    let spec = &definition["spec"];
    let listed = items(&spec["versions"]);
    let stored = listed.iter().position(|version| version["storage"] == true).unwrap_or_default();
    let mut storage = resource(spec, stored, errors);
    let others = (0..listed.len()).filter(|&index| index != stored);
    let mut others: Vec<_> = others.map(|index| resource(spec, index, errors)).collect();
    let webhook = Endpoint::compile(&spec["conversion"], errors);
    if !others.is_empty() {
        let all = others.iter().chain([&storage]).filter_map(|resource| {
            let ResourceType::Custom { schema, published } = &resource.resource_type else { return None };
            Some((resource.api_version(), Version::new(schema.clone(), published.clone())))
        });
        let versions = Arc::new(Versions { storage: storage.api_version(), all: all.collect(), webhook });
        others.iter_mut().chain([&mut storage]).for_each(|resource| resource.versions = Some(versions.clone()));
    }
    (storage, others)
}

fn resource(spec: &Value, index: usize, errors: &mut Vec<FieldError>) -> Resource {
    let (names, version) = (&spec["names"], &spec["versions"][index]);
    let at = &format!("spec.versions[{index}]");
    let published = version["schema"]["openAPIV3Schema"].clone();
    let schema = Schema::compile(&published, &format!("{at}.schema.openAPIV3Schema"), errors);
    Resource {
        id: resource_id(text(&spec["group"]), text(&names["plural"])),
        group: plain(&spec["group"]),
        version: plain(&version["name"]),
        served: version["served"] == true,
        deprecation: deprecation(spec, version),
        versions: None,
        kind: plain(&names["kind"]),
        list_kind: plain(&names["listKind"]),
        plural: plain(&names["plural"]),
        singular: plain(&names["singular"]),
        short_names: json::strings(&names["shortNames"]),
        categories: json::strings(&names["categories"]),
        namespaced: spec["scope"] == "Namespaced",
        has_status: version["subresources"]["status"].is_object(),
        selectable: selectable(items(&version["selectableFields"]), &schema, at, errors),
        scale: version["subresources"].get("scale").map(|scale| scale_paths(scale, at, errors)),
        columns: columns(items(&version["additionalPrinterColumns"]), at, errors),
        resource_type: ResourceType::Custom { schema: schema.into(), published },
        layout: OnceLock::new(),
    }
}

/// The default names the best version that is served, not deprecated, and newer.
fn deprecation(spec: &Value, version: &Value) -> Option<String> {
    if version["deprecated"] != true {
        return None;
    }
    if let Some(warning) = version["deprecationWarning"].as_str() {
        return Some(warning.into());
    }
    let priority = |version: &Value| kube::core::Version::parse(text(&version["name"])).priority();
    let name = |version: &Value| {
        format!("{}/{} {}", text(&spec["group"]), text(&version["name"]), text(&spec["names"]["kind"]))
    };
    let current =
        items(&spec["versions"]).iter().filter(|other| other["served"] == true && other["deprecated"] != true);
    let best = current.max_by_key(|other| priority(other)).filter(|best| priority(best) > priority(version));
    let advice = best.map(|best| format!("; use {}", name(best))).unwrap_or_default();
    Some(format!("{} is deprecated{advice}", name(version)))
}

fn selectable(sources: &[Value], schema: &Schema, at: &str, errors: &mut Vec<FieldError>) -> Vec<String> {
    if sources.len() > MAX_SELECTABLE_FIELDS {
        errors.push(field_error::too_many(format!("{at}.selectableFields"), sources.len(), MAX_SELECTABLE_FIELDS));
    }
    let mut paths = Vec::new();
    for (index, source) in sources.iter().map(|source| &source["jsonPath"]).enumerate() {
        let at = format!("{at}.selectableFields[{index}].jsonPath");
        let Some(path) = dotted(source, &at, errors) else { continue };
        if !matches!(schema.type_at(&path), Some("string" | "boolean" | "integer")) {
            let why = "must point to a field of type string, boolean or integer";
            errors.push(field_error::invalid(at, source.clone(), why));
        } else if paths.len() < MAX_SELECTABLE_FIELDS && paths.contains(&path) {
            errors.push(field_error::duplicate(at, source));
        }
        paths.push(path);
    }
    paths
}

fn scale_paths(scale: &Value, at: &str, errors: &mut Vec<FieldError>) -> ScalePaths {
    let mut path = |name| dotted(&scale[name], &format!("{at}.subresources.scale.{name}"), errors).unwrap_or_default();
    ScalePaths {
        spec_replicas: path("specReplicasPath"),
        status_replicas: path("statusReplicasPath"),
        selector: scale.get("labelSelectorPath").map(|_| path("labelSelectorPath")),
    }
}

/// Turns `.spec.size` into `spec.size`.
fn dotted(path: &Value, at: &str, errors: &mut Vec<FieldError>) -> Option<String> {
    let simple =
        |path: &&str| !path.contains(['[', '\\']) && !path.starts_with("metadata.") && path.split('.').count() < 32;
    let dotted = text(path).strip_prefix('.').filter(simple);
    if dotted.is_none() {
        let why = "must be a path of plain fields outside metadata, such as .spec.replicas";
        errors.push(field_error::invalid(at, path.clone(), why));
    }
    dotted.map(Into::into)
}

fn columns(sources: &[Value], at: &str, errors: &mut Vec<FieldError>) -> Vec<Column> {
    if sources.is_empty() {
        return vec![Column::age()];
    }
    let column = |(index, source): (usize, &Value)| {
        let at = |field| format!("{at}.additionalPrinterColumns[{index}].{field}");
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
