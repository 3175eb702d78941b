//! DemandRecord: what was asked of a Fleet in one hour.

use std::ops::AddAssign;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The time that each number of [`DemandRecordSpec::requests`] covers.
pub const SLOT_SECONDS: i64 = 10;

/// One hour of a Fleet's demand. The Fleet owns the record, and a label repeats its name.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "regatta.dev",
    version = "v1",
    kind = "DemandRecord",
    doc = "What was asked of a Fleet in one hour.",
    namespaced,
    derive = "Default",
    derive = "PartialEq"
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct DemandRecordSpec {
    /// The Fleet's name.
    pub fleet: String,
    /// When the hour began.
    pub start: Option<Time>,
    /// How many servers were asked for in each 10 seconds, served or not. Zeros at the end are left out.
    #[schemars(length(max = 360), inner(range(min = 0)))]
    pub requests: Vec<i32>,
    /// The matches that started or ended in this hour.
    pub matches: Matches,
    /// How long the Fleet's servers then took to turn Ready. Absent if none had yet.
    pub load_millis: Option<i64>,
}

/// A match lasts for as long as its server is Allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Matches {
    /// How many started.
    pub started: i64,
    /// How many ended.
    pub ended: i64,
    /// Of those that ended, the ones whose server stayed for another match.
    pub reused: i64,
    /// The total length of those that ended.
    pub total_millis: i64,
}

impl AddAssign for Matches {
    fn add_assign(&mut self, more: Self) {
        self.started = self.started.saturating_add(more.started);
        self.ended = self.ended.saturating_add(more.ended);
        self.reused = self.reused.saturating_add(more.reused);
        self.total_millis = self.total_millis.saturating_add(more.total_millis);
    }
}
