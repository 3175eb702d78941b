//! The custom kind Shape, whose `spec.width` in v1 is `spec.size.x` in v2, and its conversion webhook.

use std::net::SocketAddr;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use http::StatusCode;
use http_body_util::{BodyExt, Full};
use regatta_http::{Limits, Server, response};
use regatta_tls::{Authority, ClientAuth, ServerTls};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

/// The version `name`, which is served, with these properties in its `spec`.
pub(crate) fn version(name: &str, storage: bool, spec: Value) -> Value {
    let status = json!({"type": "object", "properties": {"area": {"type": "integer"}}});
    let properties = json!({"spec": {"type": "object", "properties": spec}, "status": status});
    json!({
        "name": name, "served": true, "storage": storage,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
    })
}

pub(crate) fn definition(group: &str, spec: Value) -> Value {
    let mut definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("shapes.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Shape", "plural": "shapes"}},
    });
    json_patch::merge(&mut definition["spec"], &spec);
    definition
}

/// The `versions` and the `conversion` of a definition's spec.
pub(crate) fn with_webhook(storage: &str, client_config: Value) -> Value {
    let (number, text) = (json!({"type": "integer"}), json!({"type": "string"}));
    let size = json!({"type": "object", "properties": {"x": number}});
    let versions = [("v1", "width", number.clone(), ".spec.width"), ("v2", "size", size, ".spec.size.x")];
    let versions = versions.map(|(name, field, schema, path)| {
        let mut version = version(name, name == storage, json!({field: schema, "colour": text}));
        let scale = json!({"specReplicasPath": path, "statusReplicasPath": ".status.area"});
        version["subresources"] = json!({"status": {}, "scale": scale});
        version["selectableFields"] = json!([{"jsonPath": path}]);
        version
    });
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client_config});
    json!({"versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook}})
}

pub(crate) fn shape(group: &str, version: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{group}/{version}"), "kind": "Shape", "metadata": {"name": name}, "spec": spec})
}

/// Refuses a width of 13.
pub(crate) async fn convert(review: Value) -> Value {
    let Value::Array(mut objects) = review["request"]["objects"].clone() else { panic!("{review}") };
    let desired = review["request"]["desiredAPIVersion"].as_str().unwrap();
    let mut result = json!({"status": "Success"});
    for object in &mut objects {
        let width = object.pointer("/spec/width").or(object.pointer("/spec/size/x")).cloned();
        if width == Some(13.into()) {
            result = json!({"status": "Failure", "message": "13 is unlucky"});
        }
        if let Some(Value::Object(spec)) = object.get_mut("spec") {
            spec.retain(|field, _| field == "colour");
        }
        match width {
            Some(width) if desired.ends_with("/v1") => object["spec"]["width"] = width,
            Some(width) => object["spec"]["size"] = json!({"x": width}),
            None => {}
        }
        object["apiVersion"] = desired.into();
    }
    let response = json!({"uid": review["request"]["uid"], "result": result, "convertedObjects": objects});
    json!({"apiVersion": review["apiVersion"], "kind": "ConversionReview", "response": response})
}

/// Serves [`convert`] at `/convert` on loopback, until it is dropped.
pub(crate) struct Webhook {
    address: SocketAddr,
    authority: Authority,
    task: JoinHandle<()>,
}

impl Webhook {
    pub(crate) async fn start() -> Self {
        let authority = Authority::new("shapes", Authority::generate_key().unwrap().as_bytes(), None).unwrap();
        let tls = ServerTls::new(&authority.issue_server(&["127.0.0.1".into()]).unwrap(), ClientAuth::None).unwrap();
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let server = Server::new(socket, Some(tls.into_current()), Limits::DEFAULT);
        let task = tokio::spawn(server.serve(std::future::pending(), |request, _| async {
            if request.uri().path() != "/convert" {
                return response::<Full<Bytes>>(StatusCode::NOT_FOUND, "text/plain", "no such path");
            }
            let review = serde_json::from_slice(&request.into_body().collect().await.unwrap().to_bytes());
            response(StatusCode::OK, "application/json", convert(review.unwrap()).await.to_string())
        }));
        Self { address, authority, task }
    }

    pub(crate) fn client_config(&self) -> Value {
        let url = format!("https://{}/convert", self.address);
        json!({"url": url, "caBundle": BASE64.encode(self.authority.certificate())})
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.task.abort();
    }
}
