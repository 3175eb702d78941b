//! GameServerSet: a number of servers from one template.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use regatta_model::null_as_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{FieldError, GameServerTemplate, Metadata, Priority, Scheduling, field::Errors};

/// How many servers to keep, and from which template.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "agones.dev",
    version = "v1",
    kind = "GameServerSet",
    doc = "A number of game servers from one template. A Fleet makes one for each build.",
    shortname = "gss",
    shortname = "gsset",
    namespaced,
    status = "GameServerSetStatus",
    derive = "Default",
    derive = "PartialEq",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.labelSelector"
    )
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerSetSpec {
    /// How many servers to keep, Allocated and Reserved ones included.
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// What each server is made from. It cannot change.
    pub template: GameServerTemplate,
    /// Packed removes servers from the emptiest nodes first; otherwise the oldest go first.
    pub scheduling: Option<Scheduling>,
    /// Marks for the Allocated servers beyond `replicas`.
    pub allocation_overflow: Option<Metadata>,
    /// Which servers to remove first.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub priorities: Vec<Priority>,
}

/// How many servers a set has, by state.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GameServerSetStatus {
    /// The generation of the spec that these counts follow.
    pub observed_generation: Option<i64>,
    /// Servers that are neither Shutdown nor being deleted.
    pub replicas: i32,
    /// Of those, the Ready ones.
    pub ready_replicas: i32,
    /// Of those, the Reserved ones.
    pub reserved_replicas: i32,
    /// Of those, the Allocated ones.
    pub allocated_replicas: i32,
    /// Servers that are Shutdown or being deleted.
    pub shutdown_replicas: i32,
    /// Players over all Ready, Reserved and Allocated servers.
    pub players: Option<PlayerTotals>,
    /// Each counter's totals.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: BTreeMap<String, Totals>,
    /// Each list's totals.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub lists: BTreeMap<String, Totals>,
    /// Selects the servers and their Pods, for whoever scales through `/scale`.
    pub label_selector: Option<String>,
    /// `Proven`, once a server has turned Ready, and `Degraded`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// A counter or a list, summed over servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    /// The count over all servers.
    pub count: i64,
    /// The capacity over all servers.
    pub capacity: i64,
    /// The count over Allocated servers.
    pub allocated_count: i64,
    /// The capacity over Allocated servers.
    pub allocated_capacity: i64,
}

/// Players, summed over servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PlayerTotals {
    /// How many are connected.
    pub count: i64,
    /// How many fit.
    pub capacity: i64,
}

impl GameServerSet {
    /// Checks a new set.
    pub fn validate(&self) -> Vec<FieldError> {
        Errors::collect(|errors| {
            errors.check_name(self.metadata.name.as_deref());
            self.spec.template.check(errors);
            self.check_overflow(errors);
        })
    }

    /// Checks a change to a stored set.
    pub fn validate_update(&self, stored: &Self) -> Vec<FieldError> {
        Errors::collect(|errors| {
            if !self.spec.template.is_equivalent(&stored.spec.template) {
                errors.invalid("spec.template", "changed", "GameServerSet template cannot be updated");
            }
            if self.spec.allocation_overflow != stored.spec.allocation_overflow {
                self.check_overflow(errors);
            }
        })
    }

    fn check_overflow(&self, errors: &mut Errors) {
        if let Some(overflow) = &self.spec.allocation_overflow {
            overflow.check("spec.allocationOverflow", errors);
        }
    }
}
