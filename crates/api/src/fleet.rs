//! Fleet: a pool of warm servers that rolls from one build to the next.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use regatta_model::null_as_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Amount, FieldError, GameServerTemplate, Metadata, Priority, Scheduling,
    build::{Build, Canary, Fallback},
    field::Errors,
    keys,
    set::{PlayerTotals, Totals},
};

/// How many servers to keep, from which template, and how to roll out a new one.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "agones.dev",
    version = "v1",
    kind = "Fleet",
    doc = "A pool of warm game servers that rolls from one build to the next without ending a match.",
    shortname = "flt",
    namespaced,
    status = "FleetStatus",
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
pub struct FleetSpec {
    /// How many servers to keep, Allocated and Reserved ones included; 0 unless set.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// What each server is made from. A change starts a rollout.
    pub template: GameServerTemplate,
    /// How the servers are spread over nodes.
    pub scheduling: Option<Scheduling>,
    /// How a new template replaces the old.
    pub strategy: Option<Strategy>,
    /// Marks for the Allocated servers that the Fleet no longer wants.
    pub allocation_overflow: Option<Metadata>,
    /// Which servers to remove first.
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub priorities: Vec<Priority>,
}

/// How a new template replaces the old.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Strategy {
    /// Which way to roll out.
    #[serde(rename = "type")]
    pub kind: Option<StrategyType>,
    /// The size of a RollingUpdate's steps.
    pub rolling_update: Option<RollingUpdate>,
}

/// RollingUpdate (the default) replaces servers in steps; Recreate, all at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyType {
    /// In steps.
    #[default]
    RollingUpdate,
    /// All servers that are not in use, at once.
    Recreate,
}

/// The size of a rollout's steps.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RollingUpdate {
    /// How far the Fleet may grow past `replicas`; 25% unless set.
    pub max_surge: Option<Amount>,
    /// How far the Ready servers may fall short; 25% unless set.
    pub max_unavailable: Option<Amount>,
}

impl RollingUpdate {
    /// `maxSurge`, or its default.
    pub fn surge(&self) -> Amount {
        self.max_surge.clone().unwrap_or_else(default_step)
    }

    /// `maxUnavailable`, or its default.
    pub fn unavailable(&self) -> Amount {
        self.max_unavailable.clone().unwrap_or_else(default_step)
    }
}

fn default_step() -> Amount {
    Amount::Percent("25%".into())
}

/// How many servers a Fleet has, over all its sets.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct FleetStatus {
    /// The generation of the spec that this status follows.
    pub observed_generation: Option<i64>,
    /// Servers that are neither Shutdown nor being deleted.
    pub replicas: i32,
    /// Of those, the Ready ones.
    pub ready_replicas: i32,
    /// Of those, the Reserved ones.
    pub reserved_replicas: i32,
    /// Of those, the Allocated ones.
    pub allocated_replicas: i32,
    /// How often a server has turned Allocated.
    pub allocations: i64,
    /// Requests that wait for one of its servers, counted about once a second.
    pub waiting_requests: i32,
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
    /// The builds of its history, oldest first.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<Build>,
    /// The build that new matches prefer.
    pub serving_revision: Option<i64>,
    /// The build that an undo would restore: the last that worked.
    pub undo_revision: Option<i64>,
    /// Present while the current build gets only a share of the new matches.
    pub canary: Option<Canary>,
    /// Present while an earlier build serves in the place of the current one.
    pub fallback: Option<Fallback>,
    /// `Available`, `Progressing` and `Degraded`.
    #[serde(deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl Fleet {
    /// Fills in what a new Fleet leaves out. The template stays as it was written.
    pub fn apply_defaults(&mut self) {
        self.annotations_mut().insert(keys::SDK_VERSION.into(), keys::AGONES_VERSION.into());
        self.spec.replicas.get_or_insert_default();
        self.spec.scheduling.get_or_insert_default();
        let strategy = self.spec.strategy.get_or_insert_default();
        if *strategy.kind.get_or_insert_default() == StrategyType::RollingUpdate {
            let steps = strategy.rolling_update.get_or_insert_default();
            steps.max_surge.get_or_insert_with(default_step);
            steps.max_unavailable.get_or_insert_with(default_step);
        }
    }

    /// Checks a new Fleet after [`Fleet::apply_defaults`], or a changed one as it is.
    pub fn validate(&self) -> Vec<FieldError> {
        Errors::collect(|errors| {
            errors.check_name(self.metadata.name.as_deref());
            self.spec.strategy.clone().unwrap_or_default().check(errors);
            self.spec.template.check(errors);
            if let Some(overflow) = &self.spec.allocation_overflow {
                overflow.check("spec.allocationOverflow", errors);
            }
        })
    }
}

impl Strategy {
    fn check(self, errors: &mut Errors) {
        let steps = match self.kind {
            Some(StrategyType::RollingUpdate) => self.rolling_update.unwrap_or_default(),
            Some(StrategyType::Recreate) => return,
            None => {
                return errors.push(FieldError::unsupported("spec.strategy.type", "", &["RollingUpdate", "Recreate"]));
            }
        };
        for (name, step) in [("maxUnavailable", steps.unavailable()), ("maxSurge", steps.surge())] {
            let field = format!("spec.strategy.rollingUpdate.{name}");
            match step {
                Amount::Number(..1) => errors.invalid(field, step, "must be at least 1"),
                Amount::Percent(_) if step.percent().is_none() => {
                    errors.invalid(field, step, "must be between 1% and 99%");
                }
                _ => {}
            }
        }
    }
}
