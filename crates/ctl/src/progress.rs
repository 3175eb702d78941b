//! How far a rollout has come.

use regatta_api::{Fleet, GameServerSet, build::Canary, keys, set::GameServerSetStatus};

use crate::{builds, output::counted, summary};

#[derive(Debug, PartialEq)]
pub(crate) struct Progress {
    pub(crate) stage: Stage,
    /// Servers of the current template that are Ready or in use.
    pub(crate) done: i32,
    /// How many of those there will be. Matches on earlier templates hold the other places.
    pub(crate) wanted: i32,
    pub(crate) old_matches: i32,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Stage {
    /// The status does not answer the latest change yet.
    Unobserved,
    Progressing,
    /// The old build keeps the pool, until a server of the new one has stayed Ready or has got a match.
    AwaitingTrust,
    Canary(Canary),
    /// The old build is gone and enough servers are in service, but some are starting.
    Refilling,
    Draining,
    Paused,
    Failed(String),
    Complete,
}

impl Progress {
    pub(crate) fn of(fleet: &Fleet, sets: &[GameServerSet]) -> Self {
        let (current, old): (Vec<_>, Vec<_>) = sets.iter().partition(|set| summary::is_current(set, fleet));
        let stage = stage(fleet, &current);
        let [current, old] = [current, old].map(|sets| sets.into_iter().filter_map(|set| set.status.as_ref()));
        let in_use = |status: &GameServerSetStatus| status.allocated_replicas + status.reserved_replicas;
        let old_matches: i32 = old.map(in_use).sum();
        Self {
            stage,
            done: current.map(|status| status.ready_replicas + in_use(status)).sum(),
            wanted: (fleet.spec.replicas.unwrap_or(0) - old_matches).max(0),
            old_matches,
        }
    }

    pub(crate) fn describe(&self) -> String {
        let Self { done, wanted, old_matches, .. } = *self;
        let servers = format!("{done} of {} of this build Ready or in use", counted(wanted.max(done), "server"));
        let matches = match old_matches {
            1 => "1 match still runs an old build".into(),
            count => format!("{count} matches still run old builds"),
        };
        match self.stage {
            Stage::Unobserved => "waiting for Regatta to act on the change".into(),
            Stage::AwaitingTrust => {
                "waiting for a server of this build to stay Ready for 10 s, or to get a match".into()
            }
            Stage::Canary(canary) => summary::canary_share(canary),
            _ if old_matches == 0 => servers,
            _ if wanted.max(done) == 0 => format!("{matches}, and this one gets each place that comes free"),
            _ => format!("{servers}, and {matches}"),
        }
    }
}

fn stage(fleet: &Fleet, current: &[&GameServerSet]) -> Stage {
    if summary::has_option(fleet, keys::DELETE_WHEN_DRAINED) {
        return Stage::Draining;
    }
    let Some(status) = builds::observed_status(fleet) else { return Stage::Unobserved };
    // The Fleet is degraded by the build that is being left, too, and that is no failure of this rollout.
    let of_fleet = summary::degradation(&status.conditions);
    let refusal = of_fleet.filter(|cause| ["FailedCreate", "QuotaExceeded"].contains(&cause.reason.as_str()));
    // A refusal is this build's only if it kept the build's set from being made.
    let refusal = refusal.filter(|_| current.is_empty());
    let of_build = current.iter().find_map(|set| summary::degradation(&set.status.as_ref()?.conditions));
    let verdict = of_fleet.filter(|cause| builds::current_failure(fleet).is_some_and(|it| it.reason == cause.reason));
    if let Some(cause) = verdict.or(of_fleet.and(of_build)).or(refusal) {
        return Stage::Failed(cause.message.clone());
    }
    // An annotation changes no generation, so it says more than the condition.
    let is_paused = summary::has_option(fleet, keys::PAUSED);
    match summary::condition(&status.conditions, "Progressing").map(|stage| stage.reason.as_str()) {
        Some("Complete") => Stage::Complete,
        _ if is_paused => Stage::Paused,
        Some("AwaitingTrust") => Stage::AwaitingTrust,
        Some("Canary") => builds::canary(fleet).map_or(Stage::Unobserved, Stage::Canary),
        Some("Scaling") if summary::holds(&status.conditions, "Available") => Stage::Refilling,
        _ => Stage::Progressing,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{failed_build, fleet, holds, set};

    #[test]
    fn matches_on_earlier_builds_are_not_waited_for() {
        let sets =
            [set("old", json!({"allocatedReplicas": 1, "readyReplicas": 1})), set("new", json!({"readyReplicas": 1}))];
        let progress = Progress::of(&fleet("RollingOut", json!({})), &sets);
        assert_eq!(progress, Progress { stage: Stage::Progressing, done: 1, wanted: 2, old_matches: 1 });
    }

    #[test]
    fn a_fleet_that_is_all_in_use_names_its_old_matches() {
        let fleet = fleet("Complete", json!({"spec": {"replicas": 1}}));
        let line = Progress::of(&fleet, &[set("old", json!({"allocatedReplicas": 1}))]).describe();
        assert_eq!(line, "1 match still runs an old build, and this one gets each place that comes free");
    }

    #[test]
    fn a_canary_holds_only_at_the_share_that_is_asked_for_now() {
        let stages = [json!("10"), json!("50"), json!(null)].map(|share| {
            let status = json!({"canary": {"revision": 2, "share": 10}});
            let changes = json!({"metadata": {"annotations": {keys::CANARY: share}}, "status": status});
            Progress::of(&fleet("Canary", changes), &[]).stage
        });
        assert!(matches!(stages, [Stage::Canary(_), Stage::Unobserved, Stage::Unobserved]), "{stages:?}");
    }

    #[test]
    fn a_build_that_loses_its_matches_fails_the_rollout_though_its_set_is_sound() {
        let conditions = [holds("Degraded", "LosingMatches", "3 of 3")];
        let status = json!({"conditions": conditions, "builds": [failed_build(2, "LosingMatches", "")]});
        let progress = Progress::of(&fleet("", json!({"status": status})), &[set("new", json!({}))]);
        assert_eq!(progress.stage, Stage::Failed("3 of 3".into()));
    }

    #[test]
    fn a_status_that_predates_a_change_or_an_undo_is_not_believed() {
        for metadata in [json!({"generation": 3}), json!({"annotations": {keys::UNDO: "previous"}})] {
            assert_eq!(Progress::of(&fleet("Complete", json!({"metadata": metadata})), &[]).stage, Stage::Unobserved);
        }
    }

    #[test]
    fn a_fleet_that_only_replaces_its_matches_is_refilling() {
        let conditions = [holds("Progressing", "Scaling", ""), holds("Available", "EnoughServers", "")];
        let stages = [&conditions[..], &conditions[..1]]
            .map(|conditions| Progress::of(&fleet("", json!({"status": {"conditions": conditions}})), &[]).stage);
        assert_eq!(stages, [Stage::Refilling, Stage::Progressing]);
    }

    #[test]
    fn only_the_current_build_can_fail_the_rollout() {
        let crashing = json!({"conditions": [holds("Degraded", "CrashLoop", "code 3")]});
        let fleet = fleet("", json!({"status": crashing}));
        let stages = ["new", "old"].map(|image| Progress::of(&fleet, &[set(image, crashing.clone())]).stage);
        assert_eq!(stages, [Stage::Failed("code 3".into()), Stage::Progressing]);
    }

    #[test]
    fn a_refusal_fails_the_rollout_if_it_is_of_the_builds_set_or_servers() {
        let refused = json!({"conditions": [holds("Degraded", "FailedCreate", "no")]});
        let fleet = fleet("", json!({"status": refused}));
        let stage = |sets: &[_]| Progress::of(&fleet, sets).stage;
        assert_eq!(stage(&[set("old", json!({}))]), Stage::Failed("no".into()));
        assert_eq!(stage(&[set("new", refused.clone())]), Stage::Failed("no".into()));
        assert_eq!(stage(&[set("old", refused), set("new", json!({}))]), Stage::Progressing);
    }
}
