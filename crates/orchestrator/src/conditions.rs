//! The conditions in a status.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use regatta_api::GameServerSet;
use regatta_runtime::Conditions;

use crate::cause::{Cause, Reason};

/// On sets: a server has turned Ready at least once.
pub(crate) const PROVEN: &str = "Proven";
/// On sets: unused servers are moving to other nodes.
pub(crate) const MOVING: &str = "Moving";
/// On sets and Fleets.
const DEGRADED: &str = "Degraded";

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn degraded(next: &Conditions, cause: Option<Cause>) -> Condition {
    match cause {
        Some(Cause { reason, message }) => next.of(DEGRADED, true, &format!("{reason:?}"), message),
        None => next.of(DEGRADED, false, "AsExpected", ""),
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

/// By the counts too, for a status that Agones wrote.
pub(crate) fn is_proven(set: &GameServerSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        holding(&status.conditions, PROVEN).is_some()
            || status.ready_replicas + status.allocated_replicas + status.reserved_replicas > 0
    })
}

/// Why a set is degraded, unless more room would end that.
pub(crate) fn fault_of_build(set: &GameServerSet) -> Option<Cause> {
    let (cause, _) = degradation(&set.status.as_ref()?.conditions)?;
    (!cause.reason.is_lack_of_space()).then_some(cause)
}

/// How much longer it is a matter of course that a set waits for the room of another build.
pub(crate) fn handover_left(since: Timestamp, now: Timestamp) -> Duration {
    HANDOVER_TIMEOUT.saturating_sub(now.duration_since(since).unsigned_abs())
}

/// Why a set has no Ready server, and since when, if it is degraded.
pub(crate) fn shortage(set: &GameServerSet) -> Option<(Cause, Timestamp)> {
    degradation(&set.status.as_ref().filter(|status| status.ready_replicas == 0)?.conditions)
}

/// Whether a set has no Ready server, and is not about to get one.
pub(crate) fn cannot_serve(set: &GameServerSet, now: Timestamp) -> bool {
    shortage(set).is_some_and(|(cause, since)| !cause.reason.is_lack_of_space() || handover_left(since, now).is_zero())
}
