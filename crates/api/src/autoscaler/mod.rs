//! FleetAutoscaler: sets a Fleet's `replicas` by a policy.

mod cron;
mod schedule;
mod validation;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use regatta_model::null_as_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::Amount;

pub use self::schedule::{ActivePeriod, Between, Schedule, ScheduledPolicy};

/// Which Fleet to scale, and how.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.agones.dev",
    version = "v1",
    kind = "FleetAutoscaler",
    doc = "Sets a Fleet's replicas by a policy.",
    shortname = "fas",
    namespaced,
    status = "FleetAutoscalerStatus",
    derive = "Default",
    derive = "PartialEq"
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FleetAutoscalerSpec {
    /// A Fleet in the same namespace.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub fleet_name: String,
    /// How the number of replicas is found.
    pub policy: Policy,
    /// The longest gap between runs, and the pace of Webhook and Wasm calls; 30 seconds unless set.
    pub sync: Option<SyncSettings>,
}

/// An autoscaler's policy.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Policy {
    /// Which policy. Its settings are in the field of the same name, in lower case.
    #[serde(rename = "type")]
    pub kind: PolicyType,
    /// The settings of the policies that hold no other.
    #[serde(flatten)]
    pub settings: PolicySettings,
    /// Applies another policy at certain times.
    pub schedule: Option<Schedule>,
    /// Policies in order: the first that gives a result wins.
    pub chain: Option<Vec<ChainEntry>>,
}

/// One policy of a chain.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ChainEntry {
    /// A name that is unique in the chain.
    pub id: Option<String>,
    /// Which policy: any but Chain.
    #[serde(rename = "type")]
    pub kind: PolicyType,
    /// The settings of the policies that hold no other.
    #[serde(flatten)]
    pub settings: PolicySettings,
    /// Applies another policy at certain times.
    pub schedule: Option<Schedule>,
}

/// The seven policies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PolicyType {
    /// Keep servers warm.
    #[default]
    Buffer,
    /// Ask an HTTP service.
    Webhook,
    /// Keep room in a counter.
    Counter,
    /// Keep room in a list.
    List,
    /// Ask a WebAssembly module.
    Wasm,
    /// Apply another policy at certain times.
    Schedule,
    /// Try policies in order.
    Chain,
}

/// The settings of the policies that hold no other.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicySettings {
    /// Keeps servers warm.
    pub buffer: Option<Buffer>,
    /// Asks an HTTP service.
    pub webhook: Option<Endpoint>,
    /// Keeps room in a counter.
    pub counter: Option<CapacityBuffer>,
    /// Keeps room in a list.
    pub list: Option<CapacityBuffer>,
    /// Asks a WebAssembly module.
    pub wasm: Option<Wasm>,
}

/// Keeps servers warm.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Buffer {
    /// How many servers to keep beyond the Allocated ones, or their share of the Fleet.
    /// With 0, only requests that wait start servers.
    pub buffer_size: Option<Amount>,
    /// The fewest replicas.
    #[schemars(range(min = 0))]
    pub min_replicas: Option<i32>,
    /// The most replicas.
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
}

/// Keeps room in a counter or a list, over the whole Fleet.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CapacityBuffer {
    /// The counter's or list's name.
    pub key: String,
    /// How much capacity to keep free, or its share of the total.
    pub buffer_size: Amount,
    /// The least total capacity.
    #[schemars(range(min = 0))]
    pub min_capacity: Option<i64>,
    /// The most total capacity.
    #[schemars(range(min = 1))]
    pub max_capacity: i64,
}

/// An HTTP address: either `url` or `service`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Endpoint {
    /// A full URL.
    pub url: Option<String>,
    /// A Service in the cluster.
    pub service: Option<ServiceReference>,
    /// The certificate authority to trust, as base64 PEM.
    #[schemars(extend("format" = "byte"))]
    pub ca_bundle: Option<String>,
}

/// A path on a Service.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ServiceReference {
    /// The Service's name.
    pub name: String,
    /// The Service's namespace.
    pub namespace: String,
    /// The path to request.
    pub path: Option<String>,
    /// 8000 unless set.
    pub port: Option<u16>,
}

/// Asks a WebAssembly module.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Wasm {
    /// Where the module is fetched from.
    pub from: WasmSource,
    /// The function to call.
    #[schemars(extend("default" = "scale"))]
    pub function: Option<String>,
    /// Settings that the module can read.
    pub config: Option<BTreeMap<String, String>>,
    /// The module's SHA-256, in hex.
    #[schemars(pattern(r"^[a-fA-F0-9]{64}$"))]
    pub hash: Option<String>,
}

/// Where a module is fetched from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WasmSource {
    /// The module's address.
    pub url: Endpoint,
}

/// How often a policy runs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SyncSettings {
    /// Always FixedInterval.
    #[serde(rename = "type", default)]
    pub kind: SyncType,
    /// The time between runs.
    pub fixed_interval: Option<FixedInterval>,
}

/// The ways to pace a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SyncType {
    /// At a fixed interval.
    #[default]
    FixedInterval,
}

/// The time between runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FixedInterval {
    /// In seconds.
    #[schemars(range(min = 1))]
    pub seconds: i32,
}

/// The result of an autoscaler's latest run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct FleetAutoscalerStatus {
    /// The servers that the Fleet had.
    pub current_replicas: i32,
    /// The policy's result.
    pub desired_replicas: i32,
    /// Whether the policy gave a result.
    pub able_to_scale: bool,
    /// Whether a bound changed the result.
    pub scaling_limited: bool,
    /// The policy's type, or `Chain:ID:TYPE`.
    pub last_applied_policy: String,
    /// When the Fleet was last changed.
    pub last_scale_time: Option<Time>,
    /// The generation of the spec that this status follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `AbleToScale` and `ScalingLimited`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl FleetAutoscaler {
    /// Fills in what a new or changed autoscaler leaves out.
    pub fn apply_defaults(&mut self) {
        let interval = self.spec.sync.get_or_insert_default().fixed_interval.get_or_insert_default();
        if interval.seconds == 0 {
            interval.seconds = 30;
        }
    }
}
