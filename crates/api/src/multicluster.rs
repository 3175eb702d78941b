//! GameServerAllocationPolicy: another cluster that an allocation may try.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A cluster, and its place among the others.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "multicluster.agones.dev",
    version = "v1",
    kind = "GameServerAllocationPolicy",
    doc = "A cluster that a multi-cluster allocation may try.",
    shortname = "gsap",
    namespaced,
    derive = "Default",
    derive = "PartialEq"
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerAllocationPolicySpec {
    /// Clusters with a lower number are tried first.
    #[schemars(range(min = 0))]
    pub priority: i32,
    /// The cluster's share among those of its priority. 0 is never tried.
    #[schemars(range(min = 0))]
    pub weight: i64,
    /// How to reach the cluster.
    pub connection_info: Option<ConnectionInfo>,
}

/// How to reach a cluster's allocator.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// Each name is tried once.
    pub cluster_name: Option<String>,
    /// The namespace to allocate in.
    pub namespace: String,
    /// The allocator's addresses, tried in order. Without any, the cluster is this one.
    #[schemars(length(min = 1))]
    pub allocation_endpoints: Option<Vec<String>>,
    /// The Secret that holds the client certificate.
    pub secret_name: Option<String>,
    /// The allocator's certificate authority, as base64 PEM.
    #[schemars(extend("format" = "byte"))]
    pub server_ca: Option<String>,
}
