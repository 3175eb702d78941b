//! A definition that belongs to one test.

use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use super::Lab;
use crate::{
    shapes,
    support::{Answer, DEFINITIONS, Endpoint},
};

/// The kind Shape, in a group that is named for the test's namespace.
pub(super) struct Defined {
    pub(super) lab: Lab,
    pub(super) group: String,
    pub(super) definition: Endpoint,
}

impl Lab {
    /// The answer to a dry run of a definition of Shape.
    pub(super) async fn try_definition(&self, spec: Value) -> Answer {
        let definition = shapes::definition(&format!("{}.regatta.dev", self.namespace), spec);
        Endpoint::new(&self.client, DEFINITIONS).post("?dryRun=All", definition).await
    }
}

impl Defined {
    /// It must serve v1.
    pub(super) async fn new(spec: Value) -> Self {
        let lab = Lab::new().await;
        let group = format!("{}.regatta.dev", lab.namespace);
        Endpoint::new(&lab.client, DEFINITIONS).create(shapes::definition(&group, spec)).await;
        let definition = Endpoint::new(&lab.client, &format!("{DEFINITIONS}/shapes.{group}"));
        let defined = Self { lab, group, definition };
        until("the kind is served", async || defined.at("v1").get("").await.code == 200).await;
        defined
    }

    pub(super) fn at(&self, version: &str) -> Endpoint {
        let Self { lab, group, .. } = self;
        Endpoint::new(&lab.client, &format!("/apis/{group}/{version}/namespaces/{}/shapes", lab.namespace))
    }

    pub(super) fn shape(&self, version: &str, name: &str, spec: Value) -> Value {
        shapes::shape(&self.group, version, name, spec)
    }

    /// Kubernetes holds up each create of a kind that is new for two seconds, but no apply.
    pub(super) async fn apply(&self, version: &str, name: &str, manager: &str, spec: Value) -> Answer {
        self.at(version).apply(&format!("/{name}"), manager, self.shape(version, name, spec)).await
    }

    pub(super) async fn set_versions(&self, versions: Value) -> Answer {
        self.definition.patch("", json!({"spec": {"versions": versions}})).await
    }

    /// A definition whose webhook is gone would hold up a cluster's garbage collector.
    pub(super) async fn remove(self) {
        self.definition.delete("").await.ok();
        self.definition.until_gone("").await;
    }
}
