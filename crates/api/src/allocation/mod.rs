//! GameServerAllocation: a request for a server, and its answer. It is never stored.

mod validation;

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::NodeAddress,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Counter, GameServerState, List, Metadata, Priority, PublicPort, Scheduling};

/// Which server to take, and what to change on it.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "allocation.agones.dev",
    version = "v1",
    kind = "GameServerAllocation",
    doc = "A request for a game server. Creating one gives the answer in its status; nothing is stored.",
    shortname = "gsa",
    namespaced,
    status = "GameServerAllocationStatus",
    derive = "Default",
    derive = "PartialEq"
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerAllocationSpec {
    /// Tried in order: the first that matches any server wins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub selectors: Vec<Selector>,
    /// Deprecated. Without `selectors`, these are tried before `required`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preferred: Vec<Selector>,
    /// Deprecated. Without `selectors`, this is tried last. Left out, it matches any Ready server.
    pub required: Option<Selector>,
    /// Packed prefers the busiest node; Distributed, the idlest.
    pub scheduling: Scheduling,
    /// Orders the matching servers by free capacity.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub priorities: Vec<Priority>,
    /// Labels and annotations to set on the server.
    pub metadata: Metadata,
    /// Changes to the server's counters.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, CounterAction>,
    /// Changes to the server's lists.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, ListAction>,
    /// Whether other clusters may answer.
    pub multi_cluster_setting: MultiClusterSetting,
}

impl GameServerAllocationSpec {
    /// The selectors to try, in order, whichever fields they were given in.
    pub fn selectors_in_order(&self) -> Vec<Selector> {
        if self.selectors.is_empty() {
            self.preferred.iter().cloned().chain([self.required.clone().unwrap_or_default()]).collect()
        } else {
            self.selectors.clone()
        }
    }
}

/// The servers that a request accepts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Selector {
    /// Labels that the server must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Conditions on the server's labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelSelectorRequirement>,
    /// Ready (the default) or Allocated.
    pub game_server_state: Option<GameServerState>,
    /// Bounds on the server's counters.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, CounterSelector>,
    /// Bounds on the server's lists.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, ListSelector>,
}

impl Selector {
    /// The state that the server must be in.
    pub fn state(&self) -> GameServerState {
        self.game_server_state.unwrap_or(GameServerState::Ready)
    }

    /// The conditions on labels, as one selector.
    pub fn labels(&self) -> LabelSelector {
        LabelSelector {
            match_labels: Some(self.match_labels.clone()),
            match_expressions: Some(self.match_expressions.clone()),
        }
    }
}

/// Inclusive bounds on a counter. A maximum of 0 is no bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct CounterSelector {
    /// The lowest count.
    pub min_count: i64,
    /// The highest count.
    pub max_count: i64,
    /// The least free capacity.
    pub min_available: i64,
    /// The most free capacity.
    pub max_available: i64,
}

/// Inclusive bounds on a list. A maximum of 0 is no bound.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListSelector {
    /// A value that the list must hold, unless empty.
    pub contains_value: String,
    /// The least free capacity.
    pub min_available: i64,
    /// The most free capacity.
    pub max_available: i64,
}

/// A change to a counter.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CounterAction {
    /// Increment or Decrement. It needs `amount`.
    pub action: Option<CounterDirection>,
    /// How far to move the count.
    pub amount: Option<i64>,
    /// A new capacity.
    pub capacity: Option<i64>,
}

/// Which way a count moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CounterDirection {
    /// Up.
    Increment,
    /// Down.
    Decrement,
}

/// A change to a list.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ListAction {
    /// Values to add.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub add_values: Vec<String>,
    /// Values to remove.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub delete_values: Vec<String>,
    /// A new capacity.
    pub capacity: Option<i64>,
}

/// Whether other clusters may answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MultiClusterSetting {
    /// Allocate by the namespace's GameServerAllocationPolicies.
    pub enabled: bool,
    /// Which policies apply; all unless set.
    pub policy_selector: LabelSelector,
}

/// The answer, with the server as it is after the allocation.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerAllocationStatus {
    /// Allocated, UnAllocated when no server matches, or Contention.
    pub state: AllocationState,
    /// The server's name.
    pub game_server_name: String,
    /// The ports that players connect to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PublicPort>,
    /// The address that players connect to.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// All of the server's addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<NodeAddress>,
    /// The node that runs the game.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// `local`, or the endpoint of the cluster that answered.
    pub source: String,
    /// The server's labels and annotations.
    pub metadata: Option<Metadata>,
    /// The server's counters.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, Counter>,
    /// The server's lists.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, List>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AllocationState {
    /// The server is the caller's.
    Allocated,
    /// No server matched.
    #[default]
    UnAllocated,
    /// Other writers kept changing the servers that matched. A retry may succeed.
    Contention,
}
