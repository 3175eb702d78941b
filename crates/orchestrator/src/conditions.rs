//! The conditions in a status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::cause::{Cause, Reason};

/// On sets: a server has turned Ready at least once.
pub(crate) const PROVEN: &str = "Proven";
/// On sets: unused servers are leaving a cordoned node.
pub(crate) const MOVING: &str = "Moving";
/// On sets and Fleets.
const DEGRADED: &str = "Degraded";

/// Makes the conditions that follow `stored`.
pub(crate) struct Conditions<'a> {
    pub(crate) stored: &'a [Condition],
    pub(crate) generation: Option<i64>,
    pub(crate) now: Timestamp,
}

impl Conditions<'_> {
    pub(crate) fn of(&self, kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Condition {
        let status = if holds { "True" } else { "False" };
        let unchanged = self.stored.iter().find(|stored| stored.type_ == kind && stored.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: self.generation,
            last_transition_time: unchanged.map_or(Time(self.now), |stored| stored.last_transition_time.clone()),
        }
    }

    pub(crate) fn degraded(&self, cause: Option<Cause>) -> Condition {
        match cause {
            Some(Cause { reason, message }) => self.of(DEGRADED, true, &format!("{reason:?}"), message),
            None => self.of(DEGRADED, false, "AsExpected", ""),
        }
    }
}

pub(crate) fn holding<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind && condition.status == "True")
}

/// Why an object is degraded, and since when.
pub(crate) fn degradation(conditions: &[Condition]) -> Option<(Cause, Timestamp)> {
    let degraded = holding(conditions, DEGRADED)?;
    Some((Cause::new(Reason::parse(&degraded.reason)?, &degraded.message), degraded.last_transition_time.0))
}
