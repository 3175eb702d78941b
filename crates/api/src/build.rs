//! What a Fleet's status says of its builds. A build is one of the templates that the Fleet has had.

use std::ops::{AddAssign, SubAssign};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// How one of a Fleet's templates has done.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Build {
    /// Its number in the Fleet's history.
    pub revision: i64,
    /// Identifies the template when it comes back under another number.
    pub template_hash: String,
    /// The furthest that it has come.
    pub phase: BuildPhase,
    /// All that it has played.
    pub total: Outcomes,
    /// The part of that by which it is judged, and later builds are. Each match makes up for one early crash.
    pub recent: Outcomes,
    /// Since when it is judged. Absent once it has passed.
    pub on_trial_since: Option<Time>,
    /// Why it has failed, if it has.
    pub failure: Option<BuildFailure>,
    /// Whether somebody went back from it to an earlier build.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
}

/// How far a build has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum BuildPhase {
    /// None of its servers has turned Ready.
    #[default]
    Untried,
    /// One has turned Ready.
    Started,
    /// One has stayed Ready, or has got a match.
    Trusted,
    /// It has taken over the whole warm pool.
    Promoted,
}

/// How matches and servers have ended. Those that a node or an operator ended are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcomes {
    /// Matches that are over.
    pub played: i64,
    /// Of those, the ones whose game crashed or hung.
    pub lost: i64,
    /// How long the lost ones had lasted, in all.
    pub lost_after_millis: i64,
    /// Unused servers that crashed just after they turned Ready.
    pub early_crashes: i64,
}

impl Outcomes {
    fn combine(&mut self, other: Self, operation: fn(i64, i64) -> i64) {
        self.played = operation(self.played, other.played);
        self.lost = operation(self.lost, other.lost);
        self.lost_after_millis = operation(self.lost_after_millis, other.lost_after_millis);
        self.early_crashes = operation(self.early_crashes, other.early_crashes);
    }
}

impl AddAssign for Outcomes {
    fn add_assign(&mut self, other: Self) {
        self.combine(other, i64::saturating_add);
    }
}

impl SubAssign for Outcomes {
    fn sub_assign(&mut self, other: Self) {
        self.combine(other, i64::saturating_sub);
    }
}

/// Why a build has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BuildFailure {
    /// A reason of the condition `Degraded`.
    pub reason: String,
    /// The evidence.
    pub message: String,
    /// When it failed.
    pub time: Time,
}

impl BuildFailure {
    /// A failure with these fields.
    pub fn new(reason: String, message: String, time: Time) -> Self {
        Self { reason, message, time }
    }
}

/// A build that gets a share of the new matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Canary {
    /// The build's number.
    pub revision: i64,
    /// In percent.
    pub share: u8,
}

impl Canary {
    /// A canary with these fields.
    pub fn new(revision: i64, share: u8) -> Self {
        Self { revision, share }
    }
}

/// The time in which an earlier build serves in the place of a failed one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Fallback {
    /// The build that serves.
    pub revision: i64,
    /// The build that has failed.
    pub failed_revision: i64,
    /// What the serving build had played before.
    pub baseline: Outcomes,
    /// Whether the failed build gets any request for which the serving one has no server.
    pub last_resort: bool,
    /// The latest new matches.
    pub matches: i64,
    /// Of those, the ones that only the failed build could take. Its part of the warm pool follows them.
    pub matches_on_failed: i64,
}
