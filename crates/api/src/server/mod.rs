//! GameServer: one running game.

mod defaults;
mod validation;

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1::NodeAddress, apimachinery::pkg::apis::meta::v1::Time};
use kube::{CustomResource, ResourceExt};
use regatta_model::null_as_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Counter, GameServerState, List, Players, PodTemplate, PublicPort, Scheduling, keys};

/// The port range that a port uses unless it names another.
pub const DEFAULT_RANGE: &str = "default";

/// How to run one game.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "agones.dev",
    version = "v1",
    kind = "GameServer",
    doc = "One running game, with its address, ports and state.",
    shortname = "gs",
    namespaced,
    status = "GameServerStatus",
    derive = "Default",
    derive = "PartialEq",
    scale(spec_replicas_path = ".spec.immutableReplicas", status_replicas_path = ".status.immutableReplicas"),
    selectable = ".status.state",
    selectable = ".status.nodeName"
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerSpec {
    /// The Pod that runs the game.
    pub template: PodTemplate,
    /// The name of the game's container. Needed when the Pod has several.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub container: Option<String>,
    /// The ports that players connect to.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// How often the game must ping the SDK.
    pub health: Option<Health>,
    /// Packed (the default) prefers nodes that already run games; Distributed does not.
    pub scheduling: Option<Scheduling>,
    /// Settings of the SDK server beside the game.
    pub sdk_server: Option<SdkServer>,
    /// Whether Kubernetes may evict the game.
    pub eviction: Option<Eviction>,
    /// Player tracking.
    pub players: Option<PlayersSpec>,
    /// The counters that the server starts with. Only the copy in the status changes later.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1000))]
    pub counters: BTreeMap<String, Counter>,
    /// The lists that the server starts with. Only the copy in the status changes later.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1000))]
    pub lists: BTreeMap<String, List>,
    /// Always 1. It gives PodDisruptionBudgets a scale to read.
    #[schemars(range(min = 1, max = 1), extend("default" = 1))]
    pub immutable_replicas: Option<i32>,
}

/// A port that players connect to.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Port {
    /// The name under which the status reports the port.
    pub name: Option<String>,
    /// Who picks the numbers.
    pub port_policy: Option<PortPolicy>,
    /// The range that a Dynamic or Passthrough number comes from; `default` unless set.
    pub range: Option<String>,
    /// The protocol.
    pub protocol: Option<Protocol>,
    /// The container that listens; the game's unless set.
    pub container: Option<String>,
    /// The number inside the container.
    #[schemars(range(min = 1))]
    pub container_port: Option<u16>,
    /// The number on the node.
    #[schemars(range(min = 1))]
    pub host_port: Option<u16>,
}

impl Port {
    /// The policy, or its default.
    pub fn policy(&self) -> PortPolicy {
        self.port_policy.unwrap_or_default()
    }

    /// Whether Regatta picks the host port.
    pub fn is_assigned(&self) -> bool {
        matches!(self.policy(), PortPolicy::Dynamic | PortPolicy::Passthrough)
    }
}

/// Who picks a port's numbers. Dynamic (the default): Regatta picks `hostPort`. Passthrough: it
/// picks one number for both. Static: you give both. None: there is no host port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PortPolicy {
    /// Regatta picks the host port.
    #[default]
    Dynamic,
    /// The manifest gives both numbers.
    Static,
    /// Regatta picks one number for both the host and the container.
    Passthrough,
    /// There is no host port.
    None,
}

/// UDP (the default), TCP, or TCPUDP for both under one number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    /// UDP.
    #[default]
    Udp,
    /// TCP.
    Tcp,
    /// Both, under one number.
    TcpUdp,
}

/// How often the game must ping the SDK.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Health {
    /// Turns the check off. A game that exits is still noticed.
    pub disabled: Option<bool>,
    /// The longest gap between pings; 5 unless set.
    #[schemars(range(min = 0))]
    pub period_seconds: Option<i32>,
    /// The time from the game's start to the first check; 5 unless set.
    #[schemars(range(min = 0))]
    pub initial_delay_seconds: Option<i32>,
    /// How many periods in a row may pass without a ping; 3 unless set.
    #[schemars(range(min = 1))]
    pub failure_threshold: Option<i32>,
}

/// Settings of the SDK server.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SdkServer {
    /// Info unless set.
    pub log_level: Option<LogLevel>,
    /// 9357 unless set.
    #[schemars(range(min = 1))]
    pub grpc_port: Option<u16>,
    /// 9358 unless set.
    #[schemars(range(min = 1))]
    pub http_port: Option<u16>,
}

/// How much the SDK server logs; Info unless set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LogLevel {
    /// Errors only.
    Error,
    /// Errors and milestones.
    #[default]
    Info,
    /// Also each call.
    Debug,
    /// Everything.
    Trace,
}

/// Whether Kubernetes may evict the game.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Eviction {
    /// When the game may be evicted.
    pub safe: Option<SafeToEvict>,
}

/// When a game may be evicted: Never (the default), OnUpgrade for node drains only, or Always.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SafeToEvict {
    /// By a drain, and by the cluster autoscaler.
    Always,
    /// By a drain only.
    OnUpgrade,
    /// By neither.
    #[default]
    Never,
}

/// Player tracking.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PlayersSpec {
    /// How many players fit until the game says otherwise.
    #[schemars(range(min = 0))]
    pub initial_capacity: Option<i64>,
}

/// What a server is doing, and where.
// Zero values are written out, since typed clients expect each of Agones' fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerStatus {
    /// Where the server is in its life.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<GameServerState>,
    /// The ports that players connect to.
    #[serde(default, deserialize_with = "null_as_default")]
    pub ports: Vec<PublicPort>,
    /// The address that players connect to. Empty until the Pod has a node.
    #[serde(default)]
    pub address: String,
    /// All the node's addresses, then the Pod's under the type `PodIP`.
    #[serde(default, deserialize_with = "null_as_default")]
    pub addresses: Vec<NodeAddress>,
    /// The node that runs the game.
    #[serde(default)]
    pub node_name: String,
    /// When a reservation ends.
    pub reserved_until: Option<Time>,
    /// The players that the game reports.
    pub players: Option<Players>,
    /// The counters' current values.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1000))]
    pub counters: BTreeMap<String, Counter>,
    /// The lists' current values.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1000))]
    pub lists: BTreeMap<String, List>,
    /// The eviction setting in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Eviction>,
    /// Always 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1), extend("default" = 1))]
    pub immutable_replicas: Option<i32>,
}

impl GameServer {
    /// The state, or the one that a new server with this spec starts in.
    pub fn state(&self) -> GameServerState {
        self.status.as_ref().and_then(|status| status.state).unwrap_or_else(|| {
            if self.spec.ports.iter().any(Port::is_assigned) {
                GameServerState::PortAllocation
            } else {
                GameServerState::Creating
            }
        })
    }

    /// Whether the server is Shutdown or being deleted.
    pub fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.state() == GameServerState::Shutdown
    }

    /// The node that runs the game, once there is one.
    pub fn node_name(&self) -> Option<&str> {
        Some(self.status.as_ref()?.node_name.as_str()).filter(|name| !name.is_empty())
    }

    /// The address of a game that runs outside Regatta, with no Pod.
    pub fn dev_address(&self) -> Option<&str> {
        self.annotations().get(keys::DEV_ADDRESS).map(String::as_str)
    }
}
