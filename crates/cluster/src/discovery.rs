//! What the aggregated API says about itself.

use kube::CustomResourceExt;
use regatta_api::GameServerAllocation;
use serde_json::{Value, json};

pub(crate) const GROUP: &str = "allocation.agones.dev";
pub(crate) const RESOURCE: &str = "gameserverallocations";
const KIND: &str = "GameServerAllocation";

/// With no `list` or `delete` verb, the namespace controller has nothing to wait for here.
pub(crate) fn resources() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": format!("{GROUP}/v1"),
        "resources": [{
            "name": RESOURCE, "singularName": KIND.to_lowercase(), "shortNames": ["gsa"],
            "kind": KIND, "namespaced": true, "verbs": ["create"],
        }],
    })
}

pub(crate) fn openapi_index() -> Value {
    json!({"paths": {format!("apis/{GROUP}/v1"): {"serverRelativeURL": format!("/openapi/v3/apis/{GROUP}/v1")}}})
}

/// Enough for `kubectl explain`. By its title, the command line knows that a dry run takes no server.
pub(crate) fn openapi() -> Value {
    let kind = json!({"group": GROUP, "version": "v1", "kind": KIND});
    let mut schema = json!(GameServerAllocation::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    schema["x-kubernetes-group-version-kind"] = json!([kind]);
    let content = json!({"application/json": {"schema": {"$ref": format!("#/components/schemas/{KIND}")}}});
    let create = json!({
        "x-kubernetes-action": "post",
        "x-kubernetes-group-version-kind": kind,
        "parameters": [{"name": "namespace", "in": "path", "required": true, "schema": {"type": "string"}}],
        "requestBody": {"content": content},
        "responses": {"201": {"description": "The answer is in the status.", "content": content}},
    });
    json!({
        "openapi": "3.0.0",
        "info": {"title": "Regatta", "version": env!("CARGO_PKG_VERSION")},
        "paths": {format!("/apis/{GROUP}/v1/namespaces/{{namespace}}/{RESOURCE}"): {"post": create}},
        "components": {"schemas": {KIND: schema}},
    })
}
