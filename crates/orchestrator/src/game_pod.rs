//! The few fields of a server's Pod that the controllers read. The others would be most of their memory, and much of
//! their time.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod, PodCondition, PodIP, Toleration},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time},
};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, kube::Resource)]
#[resource(inherit = Pod)]
pub struct GamePod {
    #[serde(default, deserialize_with = "brief_metadata")]
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Option<Spec>,
    pub(crate) status: Option<Status>,
}

impl GamePod {
    pub(crate) fn priority(&self) -> i32 {
        self.spec.as_ref().and_then(|spec| spec.priority).unwrap_or(0)
    }

    pub(crate) fn tolerations(&self) -> &[Toleration] {
        self.spec.as_ref().map_or(&[], |spec| &spec.tolerations)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) node_name: Option<String>,
    pub(crate) restart_policy: Option<String>,
    priority: Option<i32>,
    #[serde(default)]
    pub(crate) containers: Vec<Container>,
    /// Admission may add to the template's, as for a GPU or a RuntimeClass.
    #[serde(default, deserialize_with = "own_tolerations")]
    tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Container {
    pub(crate) name: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) phase: Option<String>,
    pub(crate) reason: Option<String>,
    pub(crate) message: Option<String>,
    #[serde(rename = "podIPs")]
    pub(crate) pod_ips: Option<Vec<PodIP>>,
    pub(crate) start_time: Option<Time>,
    pub(crate) conditions: Option<Vec<PodCondition>>,
    pub(crate) init_container_statuses: Option<Vec<ContainerStatus>>,
    pub(crate) container_statuses: Option<Vec<ContainerStatus>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BriefMetadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    deletion_timestamp: Option<Time>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
}

/// Without the two that Kubernetes gives every Pod, which only put off its eviction from a node that is down.
fn own_tolerations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Toleration>, D::Error> {
    let mut tolerations = Option::<Vec<Toleration>>::deserialize(deserializer)?.unwrap_or_default();
    let is_built_in =
        |key: &String| ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].contains(&&**key);
    tolerations.retain(|it| it.toleration_seconds.is_none() || !it.key.as_ref().is_some_and(is_built_in));
    tolerations.shrink_to_fit();
    Ok(tolerations)
}

fn brief_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let BriefMetadata { name, namespace, uid, resource_version, deletion_timestamp, annotations, owner_references } =
        BriefMetadata::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name,
        namespace,
        uid,
        resource_version,
        deletion_timestamp,
        annotations,
        owner_references,
        ..ObjectMeta::default()
    })
}
