//! Plain Kubernetes behaviour. With `REGATTA_TEST_KUBECONFIG` set, these tests run against that
//! cluster instead of the embedded server. They leave their namespaces behind, so use a spare one.

mod apply;
mod apply_lists;
mod apply_owners;
mod built_in_kinds;
mod conversion;
mod custom_resources;
mod defined;
mod deletion;
mod lists;
mod metadata_only;
mod rules;
mod selectable_fields;
mod versions;
mod watches;
mod writes;

use k8s_openapi::api::core::v1::Service;
use kube::Client;
use regatta_apiserver::{ApiServer, wait::until};
use serde_json::{Value, json};

use crate::support::{DEFINITIONS, Endpoint, connect, definition, merged, pod, widget};

/// The Widget `a` with exactly this spec.
fn with_spec(spec: Value) -> Value {
    merged(merged(widget("a"), json!({"spec": null})), json!({"spec": spec}))
}

/// The ConfigMap `a`.
fn with_data(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data})
}

/// A fresh namespace on the server under test.
struct Lab {
    client: Client,
    namespace: String,
    _embedded: Option<ApiServer>,
}

impl Lab {
    async fn new() -> Self {
        let (client, _embedded) = match std::env::var("REGATTA_TEST_KUBECONFIG") {
            Ok(path) => (connect(&std::fs::read_to_string(path).unwrap()).await, None),
            Err(_) => {
                let server = ApiServer::builder().inert::<Service>().start().await.unwrap();
                (server.client(), Some(server))
            }
        };
        let namespaces = Endpoint::new(&client, "/api/v1/namespaces");
        let created = namespaces
            .create(json!({"metadata": {"generateName": "conformance-", "labels": {"regatta.dev/test": ""}}}))
            .await;
        let namespace = created["metadata"]["name"].as_str().unwrap().into();
        Self { client, namespace, _embedded }
    }

    fn core(&self, plural: &str) -> Endpoint {
        Endpoint::core(&self.client, &self.namespace, plural)
    }

    async fn custom(&self, kind: &str) -> Endpoint {
        let answer = Endpoint::new(&self.client, DEFINITIONS).post("", json!(definition(kind))).await;
        assert!(matches!(answer.code, 201 | 409), "{answer:?}");
        let objects = Endpoint::custom(&self.client, &self.namespace, &format!("{}s", kind.to_lowercase()));
        until("the kind is served", async || objects.get("").await.code == 200).await;
        objects
    }

    async fn widgets(&self) -> Endpoint {
        self.custom("Widget").await
    }

    /// A cluster takes no Pod until it has made the namespace's service account.
    async fn pods(&self) -> Endpoint {
        let pods = self.core("pods");
        until("Pods are admitted", async || pods.post("?dryRun=All", pod("probe")).await.code == 201).await;
        pods
    }
}
