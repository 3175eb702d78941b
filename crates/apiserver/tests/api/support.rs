//! Plain JSON requests over a `kube::Client`, and a custom kind to make them about.

use futures::{AsyncBufReadExt, StreamExt, stream::BoxStream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, Config, config::Kubeconfig};
use regatta_apiserver::{
    ApiServer, Builder,
    wait::{self, until},
};
use serde_json::{Value, json};

pub(crate) const GROUP: &str = "test.regatta.dev";
pub(crate) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(crate) const APPLY: &str = "application/apply-patch+yaml";
pub(crate) const MERGE: &str = "application/merge-patch+json";

/// A definition with a schema, `/status`, `/scale`, a column and a selectable field.
pub(crate) fn definition(kind: &str) -> CustomResourceDefinition {
    let plural = format!("{}s", kind.to_lowercase());
    let ports = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port", "protocol"],
        "items": {"type": "object", "required": ["port"], "properties": {
            "port": {"type": "integer"},
            "protocol": {"type": "string", "default": "UDP"},
            "name": {"type": "string"},
        }},
    });
    serde_json::from_value(json!({
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": {
                    "status": {},
                    "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"},
                },
                "selectableFields": [{"jsonPath": ".spec.colour"}],
                "additionalPrinterColumns": [{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}],
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {
                    "spec": {"type": "object", "required": ["size"], "properties": {
                        "size": {"type": "integer"},
                        "weight": {"type": "integer", "minimum": 0},
                        "colour": {"type": "string", "enum": ["red", "blue"], "default": "red"},
                        "note": {"type": "string", "maxLength": 8},
                        "steps": {"type": "array", "items": {"type": "string"}},
                        "tags": {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"},
                        "ports": ports,
                        "selector": {
                            "type": "object", "additionalProperties": {"type": "string"},
                            "x-kubernetes-map-type": "atomic",
                        },
                        "extra": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
                    }},
                    "status": {"type": "object", "properties": {"size": {"type": "integer"}}},
                }}},
            }],
        },
    }))
    .unwrap()
}

pub(crate) fn with_widgets() -> Builder {
    ApiServer::builder().crd(definition("Widget"))
}

pub(crate) fn widget(name: &str) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}})
}

pub(crate) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub(crate) fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": "image"}]}})
}

/// A ConfigMap that blocks the foreground deletion of the ConfigMaps that own it.
pub(crate) fn owned(name: &str, owners: &[&Value]) -> Value {
    let reference = |owner: &&Value| {
        let metadata = &owner["metadata"];
        json!({
            "apiVersion": "v1", "kind": "ConfigMap", "blockOwnerDeletion": true,
            "name": metadata["name"], "uid": metadata["uid"],
        })
    };
    json!({"metadata": {"name": name, "ownerReferences": owners.iter().map(reference).collect::<Value>()}})
}

pub(crate) fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

pub(crate) fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// The fields of each manager, under `NAME OPERATION` or `NAME OPERATION SUBRESOURCE`.
pub(crate) fn owners(object: &Value) -> Value {
    let owner = |entry: &Value| {
        let words = ["manager", "operation", "subresource"].iter().filter_map(|field| entry[field].as_str());
        (words.collect::<Vec<_>>().join(" "), entry["fieldsV1"].clone())
    };
    object["metadata"]["managedFields"].as_array().into_iter().flatten().map(owner).collect()
}

pub(crate) fn names(list: &Value) -> Vec<&str> {
    let items = list["items"].as_array().unwrap();
    items.iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

/// A client that connects over TLS.
pub(crate) async fn connect(kubeconfig: &str) -> Client {
    let kubeconfig = Kubeconfig::from_yaml(kubeconfig).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    config.unwrap().try_into().unwrap()
}

pub(crate) async fn with_timeout<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(wait::TIMEOUT, work).await.expect("waited too long")
}

/// A path on a server. The argument of each method is appended to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    client: Client,
    path: String,
    accept: &'static str,
}

#[derive(Debug)]
#[must_use]
pub(crate) struct Answer {
    pub(crate) code: u16,
    /// A string if it was not JSON.
    pub(crate) body: Value,
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct Watch(BoxStream<'static, Value>);

impl Endpoint {
    pub(crate) fn new(client: &Client, path: &str) -> Self {
        Self { client: client.clone(), path: path.into(), accept: "application/json" }
    }

    pub(crate) fn core(client: &Client, namespace: &str, plural: &str) -> Self {
        Self::new(client, &format!("/api/v1/namespaces/{namespace}/{plural}"))
    }

    pub(crate) fn custom(client: &Client, namespace: &str, plural: &str) -> Self {
        Self::new(client, &format!("/apis/{GROUP}/v1/namespaces/{namespace}/{plural}"))
    }

    pub(crate) fn accepting(&self, accept: &'static str) -> Self {
        Self { accept, ..self.clone() }
    }

    pub(crate) async fn send(&self, method: &str, rest: &str, media: &str, body: impl Into<Vec<u8>>) -> Answer {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{rest}", self.path))
            .header("accept", self.accept)
            .header("content-type", media);
        let response = self.client.send(request.body(body.into().into()).unwrap()).await.unwrap();
        let (head, body) = response.into_parts();
        let bytes = body.collect_bytes().await.unwrap();
        let warnings = head.headers.get_all("warning").iter();
        Answer {
            code: head.status.as_u16(),
            body: serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()),
            warnings: warnings.map(|value| value.to_str().unwrap().to_owned()).collect(),
        }
    }

    pub(crate) async fn get(&self, rest: &str) -> Answer {
        self.send("GET", rest, "application/json", "").await
    }

    pub(crate) async fn post(&self, rest: &str, body: Value) -> Answer {
        self.send("POST", rest, "application/json", body.to_string()).await
    }

    pub(crate) async fn create(&self, body: Value) -> Value {
        self.post("", body).await.ok()
    }

    pub(crate) async fn put(&self, rest: &str, body: Value) -> Answer {
        self.send("PUT", rest, "application/json", body.to_string()).await
    }

    pub(crate) async fn patch(&self, rest: &str, body: Value) -> Answer {
        self.send("PATCH", rest, MERGE, body.to_string()).await
    }

    /// Further parameters may follow the manager's name, as in `m&force=true`.
    pub(crate) async fn apply(&self, rest: &str, manager: &str, body: Value) -> Answer {
        self.send("PATCH", &format!("{rest}?fieldManager={manager}"), APPLY, body.to_string()).await
    }

    pub(crate) async fn delete(&self, rest: &str) -> Answer {
        self.delete_with(rest, json!({})).await
    }

    pub(crate) async fn delete_with(&self, rest: &str, options: Value) -> Answer {
        self.send("DELETE", rest, "application/json", options.to_string()).await
    }

    pub(crate) async fn until_gone(&self, rest: &str) {
        until("the object is gone", async || self.get(rest).await.code == 404).await;
    }

    pub(crate) async fn watch(&self, query: &str) -> Watch {
        let request = http::Request::get(format!("{}?watch=true&{query}", self.path)).header("accept", self.accept);
        let lines = self.client.request_stream(request.body(Vec::new()).unwrap()).await.unwrap().lines();
        Watch(lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).boxed())
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!(self.code < 300, "{self:?}");
        self.body
    }

    /// The `field reason` of each cause of a 422, sorted.
    #[track_caller]
    pub(crate) fn faults(&self) -> Vec<String> {
        assert_eq!(self.code, 422, "{self:?}");
        let causes = self.body["details"]["causes"].as_array().unwrap().iter();
        // Kubernetes adds a cause without a field to say that it skipped its CEL rules.
        let mut faults: Vec<_> = causes
            .filter(|cause| cause["field"] != "<nil>")
            .map(|cause| format!("{} {}", cause["field"], cause["reason"]).replace('"', ""))
            .collect();
        faults.sort();
        faults.dedup();
        faults
    }

    pub(crate) fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }
}

impl Watch {
    pub(crate) async fn next(&mut self) -> Option<Value> {
        with_timeout(self.0.next()).await
    }

    /// The object of the next event, which must be of this type.
    pub(crate) async fn expect(&mut self, wanted: &str) -> Value {
        let mut event = self.next().await.unwrap();
        assert_eq!(event["type"], wanted, "{event}");
        event["object"].take()
    }
}
