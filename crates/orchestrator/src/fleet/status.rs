//! A Fleet's counts and conditions.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, fleet::FleetStatus, keys};
use regatta_runtime::Conditions;

use super::{
    judgement::Judgement,
    plan::{Plan, Stage},
};
use crate::{conditions::degraded, totals::Sums};

const PROGRESSING: &str = "Progressing";

/// Whether the Fleet's status says that one build has all its unused servers.
pub(crate) fn is_rolled_out(fleet: &Fleet) -> bool {
    is_at(fleet, [Stage::Scaling, Stage::Complete])
}

/// Whether the Fleet's status says that the current build is to have all the places that matches leave.
pub(crate) fn is_promoted(fleet: &Fleet) -> bool {
    is_at(fleet, [Stage::RollingOut, Stage::Scaling, Stage::Complete])
}

fn is_at<const N: usize>(fleet: &Fleet, stages: [Stage; N]) -> bool {
    let mut conditions = fleet.status.iter().flat_map(|status| &status.conditions);
    let reasons = stages.map(|stage| format!("{stage:?}"));
    conditions.any(|condition| condition.type_ == PROGRESSING && reasons.contains(&condition.reason))
}

/// `allocations` counts those since the stored status.
pub(crate) fn status(
    fleet: &Fleet,
    sets: &[Arc<GameServerSet>],
    judgement: &Judgement,
    plan: &Plan,
    allocations: i64,
    now: Timestamp,
) -> FleetStatus {
    let mut status = FleetStatus::default();
    let mut sums = Sums::new(&fleet.spec.template.spec);
    status.observed_generation = fleet.metadata.generation;
    status.label_selector = Some(format!("{}={}", keys::FLEET, fleet.name_any()));
    status.allocations = fleet.status.as_ref().map_or(0, |stored| stored.allocations).saturating_add(allocations);
    for set in sets.iter().filter_map(|set| set.status.as_ref()) {
        status.replicas += set.replicas;
        status.ready_replicas += set.ready_replicas;
        status.reserved_replicas += set.reserved_replicas;
        status.allocated_replicas += set.allocated_replicas;
        sums.add_set(set);
    }
    status.counters = sums.counters;
    status.lists = sums.lists;
    status.players = Some(sums.players);
    status.builds = judgement.builds.clone();
    status.serving_revision = plan.serving_revision;
    status.undo_revision = judgement.undo_revision;
    status.canary = judgement.canary;
    status.fallback = judgement.fallback;

    let stored = fleet.status.as_ref().map_or(&[][..], |stored| &stored.conditions);
    let next = Conditions::after(fleet, stored).at(now);
    let in_service = status.ready_replicas + status.reserved_replicas + status.allocated_replicas;
    let available = match in_service >= plan.fewest_in_service {
        _ if plan.stage == Stage::Draining => next.of("Available", false, "Draining", "It is closed to allocation"),
        true => next.of("Available", true, "EnoughServers", ""),
        false => {
            let message = format!("{in_service} servers are Ready or in use, and {} must be", plan.fewest_in_service);
            next.of("Available", false, "TooFewServers", message)
        }
    };
    let (is_moving, message) = match plan.stage {
        Stage::Draining => (true, "The Fleet will be deleted when its matches are over"),
        Stage::FallenBack => (false, "The current template has failed, and the last good one serves"),
        Stage::Canary => (false, "Remove the annotation regatta.dev/canary to promote the current template"),
        Stage::Paused => (false, "Remove the annotation regatta.dev/paused to resume"),
        Stage::AwaitingFirstReady => (true, "No server of the current template has turned Ready yet"),
        Stage::AwaitingTrust => (true, "No server of the current template has stayed Ready or got a match yet"),
        Stage::RollingOut => (true, "Servers of earlier templates are being replaced"),
        Stage::Scaling => (true, "Servers are being started or removed"),
        Stage::Complete => (false, "Every server that is not in use is Ready, from the current template"),
    };
    let progressing = next.of(PROGRESSING, is_moving, &format!("{:?}", plan.stage), message);
    status.conditions = vec![available, progressing, degraded(&next, plan.cause.clone())];
    status
}
