//! An autoscaler's status, and the events that tell of a change in it.

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{FleetAutoscaler, autoscaler::FleetAutoscalerStatus};
use regatta_runtime::{Conditions, Event};

use super::recommendation::Bound;

const ABLE_TO_SCALE: &str = "AbleToScale";
const SCALING_LIMITED: &str = "ScalingLimited";

/// How a run ended.
pub(super) enum Run {
    NoFleet,
    Failed(String),
    /// No schedule is active, so the Fleet keeps this size.
    Inactive {
        current: i32,
        size: i32,
    },
    Applied(Applied),
}

pub(super) struct Applied {
    pub(super) policy: String,
    /// Why earlier entries of a chain failed.
    pub(super) failures: Vec<String>,
    /// The servers that the Fleet has.
    pub(super) current: i32,
    pub(super) wanted: i32,
    /// More than `wanted` while the scale-down delay holds the Fleet.
    pub(super) size: i32,
    pub(super) bound: Option<Bound>,
    /// Why the goal needs the buffer that it does.
    pub(super) explanation: String,
}

pub(super) fn status(autoscaler: &FleetAutoscaler, run: &Run, now: Timestamp) -> FleetAutoscalerStatus {
    let stored = autoscaler.status.clone().unwrap_or_default();
    let mut status = FleetAutoscalerStatus::default();
    status.observed_generation = autoscaler.metadata.generation;
    status.last_scale_time = stored.last_scale_time;
    let (reason, message) = match run {
        Run::NoFleet => ("FleetNotFound", format!("There is no Fleet {:?}", autoscaler.spec.fleet_name)),
        Run::Failed(why) => ("PolicyFailed", why.clone()),
        Run::Inactive { current, size } => {
            status.able_to_scale = true;
            status.current_replicas = *current;
            status.desired_replicas = *size;
            ("NoActiveSchedule", "The Fleet is left as it is".into())
        }
        Run::Applied(applied) => {
            status.able_to_scale = true;
            status.current_replicas = applied.current;
            status.desired_replicas = applied.size;
            status.scaling_limited = applied.bound.is_some();
            status.last_applied_policy = applied.policy.clone();
            if !applied.failures.is_empty() {
                ("FellBack", applied.failures.join("; "))
            } else if applied.size > applied.wanted {
                ("ScaleDownDelayed", format!("The policy wants {} replicas", applied.wanted))
            } else {
                ("PolicyApplied", applied.explanation.clone())
            }
        }
    };
    let next = Conditions::after(autoscaler, &stored.conditions).at(now);
    let (limit_reason, limit_message) = match run {
        Run::Applied(Applied { bound: Some(bound), .. }) => ("AtBound", bound.to_string()),
        _ => ("WithinBounds", String::new()),
    };
    status.conditions = vec![
        next.of(ABLE_TO_SCALE, status.able_to_scale, reason, message),
        next.of(SCALING_LIMITED, status.scaling_limited, limit_reason, limit_message),
    ];
    status
}

/// A run that failed has no size, and says 0 whatever the Fleet has.
pub(super) fn is_at_zero(status: &FleetAutoscalerStatus) -> bool {
    status.able_to_scale && status.desired_replicas == 0
}

/// What is new since the stored status. A state that lasts is told once.
pub(super) fn events(autoscaler: &FleetAutoscaler, run: &Run, status: &FleetAutoscalerStatus) -> Vec<Event> {
    let stored = autoscaler.status.clone().unwrap_or_default();
    let new_message = |kind: &str| {
        let [was, is] =
            [&stored, status].map(|status| status.conditions.iter().find(|condition| condition.type_ == kind));
        is.map(|condition| &condition.message).filter(|message| was.is_none_or(|was| was.message != **message))
    };
    let mut events = Vec::from_iter(new_message(ABLE_TO_SCALE).and_then(|message| match run {
        Run::NoFleet => Some(Event::warning("FailedGetFleet", message)),
        Run::Failed(_) => {
            // Agones' clients look for these words.
            let words = "Error calculating desired fleet size on FleetAutoscaler";
            Some(Event::warning("FleetAutoscaler", format!("{words} {}: {message}", autoscaler.name_any())))
        }
        Run::Applied(applied) if !applied.failures.is_empty() => Some(Event::warning("ChainPolicy", message)),
        _ => None,
    }));
    if status.last_applied_policy != stored.last_applied_policy && status.last_applied_policy.starts_with("Chain") {
        events.push(Event::normal("ChainPolicy", format!("Now applying {}", status.last_applied_policy)));
    }
    if let Some(message) = new_message(SCALING_LIMITED).filter(|_| status.scaling_limited) {
        events.push(Event::warning(SCALING_LIMITED, message));
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn a_failed_run_does_not_put_a_fleet_at_zero() {
        let runs =
            [Run::Inactive { current: 0, size: 0 }, Run::Inactive { current: 0, size: 1 }, Run::Failed("down".into())];
        assert_eq!(runs.map(|run| is_at_zero(&status(&FleetAutoscaler::default(), &run, at(0)))), [true, false, false]);
    }
}
