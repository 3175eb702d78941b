//! OpenAPI: the schemas in full, and of the operations only what kubectl reads.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use super::{ApiResponse, response};
use crate::{
    catalog::{Catalog, Resource},
    json,
};

const SCHEMAS: &str = "/components/schemas";
const KIND_EXTENSION: &str = "x-kubernetes-group-version-kind";

/// kubectl fetches version 2, as protobuf, to check a `kind: List` file by itself. With no
/// definitions in it, kubectl leaves the checking to the server.
pub(super) fn empty_v2() -> ApiResponse {
    const SWAGGER_2_0: &[u8] = b"\x0a\x032.0";
    response::whole("application/com.github.proto-openapi.spec.v2.v1.0+protobuf", SWAGGER_2_0)
}

pub(super) fn index(catalog: &Catalog) -> Value {
    let entry = |root: String| (root.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{root}")}));
    json!({"paths": catalog.resources().map(Resource::root).map(entry).collect::<Value>()})
}

/// The document for the resources of one group and version, if there are any.
pub(super) fn document(resources: &[&Resource]) -> Option<Value> {
    let title = resources.first()?.api_version();
    let settings = SchemaSettings::draft07().with(|settings| settings.definitions_path = SCHEMAS.into());
    let mut generator = settings.into_generator();
    let mut paths = Map::new();
    for resource in resources {
        add_schema(resource, &mut generator);
        paths.extend(operations(resource));
    }
    let mut schemas = Value::from(generator.take_definitions(false));
    wrap_references(&mut schemas);
    Some(json!({
        "openapi": "3.0.0",
        "info": {"title": title, "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": schemas},
    }))
}

fn add_schema(resource: &Resource, generator: &mut SchemaGenerator) {
    let mut name = (resource.strategy().publish)(generator);
    let schemas = generator.definitions_mut();
    if let Some(mut schema) = resource.published_schema().cloned() {
        let field = |description| json!({"type": "string", "description": description});
        json::set(&mut schema, "properties.apiVersion", field("The object's group and version."));
        json::set(&mut schema, "properties.kind", field("The object's kind."));
        json::set(&mut schema, "properties.metadata", json!({"$ref": format!("#{SCHEMAS}/{name}")}));
        let domain: Vec<_> = resource.group.rsplit('.').collect();
        name = format!("{}.{}.{}", domain.join("."), resource.version, resource.kind);
        schemas.insert(name.clone(), schema);
    }
    if let Some(schema) = schemas.get_mut(&name) {
        json::set(schema, KIND_EXTENSION, [kind_of(resource)]);
    }
}

/// kubectl finds a resource's kind in its operations, and validates on the server only if `patch`
/// takes `fieldValidation`. No patch types are listed, since these schemas lack the merge keys:
/// kubectl then builds strategic patches from the types that it was compiled with.
fn operations(resource: &Resource) -> Vec<(String, Value)> {
    let parameter = |name| json!({"name": name, "in": "query", "schema": {"type": "string"}});
    let responses = json!({"default": {"description": "The object, or a Status."}});
    let read = json!({KIND_EXTENSION: kind_of(resource), "responses": responses});
    let mut write = read.clone();
    write["parameters"] = json!([parameter("dryRun"), parameter("fieldValidation")]);

    let scope = if resource.namespaced { "/namespaces/{namespace}" } else { "" };
    let collection = format!("/{}{scope}/{}", resource.root(), resource.plural);
    if resource.is_action() {
        return vec![(collection, json!({"post": write}))];
    }
    let object = json!({"get": read, "put": write, "patch": write, "delete": read});
    vec![(format!("{collection}/{{name}}"), object), (collection, json!({"get": read, "post": write}))]
}

fn kind_of(resource: &Resource) -> Value {
    json!({"group": resource.group, "version": resource.version, "kind": resource.kind})
}

/// OpenAPI 3.0 ignores whatever stands beside a `$ref`, such as a field's description.
fn wrap_references(value: &mut Value) {
    let Value::Object(fields) = value else { return };
    fields.values_mut().for_each(wrap_references);
    if fields.len() > 1 && fields.get("$ref").is_some_and(Value::is_string) {
        let reference = fields.remove("$ref");
        fields.insert("allOf".into(), json!([{"$ref": reference}]));
    }
}
