//! Which sets a Fleet makes, scales and deletes in one pass.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use regatta_api::{Fleet, GameServerSet, GameServerTemplate, fleet::StrategyType};

use super::{
    history::revision_of,
    judgement::Judgement,
    rollout::{Counts, Rollout, Sizes, Split},
    sets::{Role, configure, counts, new_set, split_sets},
};
use crate::{
    cause::Cause,
    conditions,
    options::{FleetOptions, is_draining},
    recreate,
};

/// So many matches may reach a failed build before the allocator hears of the fallback. They win it no part of the pool.
const STRAY_MATCHES: i64 = 3;

pub(crate) struct Observed<'a, 'b> {
    pub(crate) fleet: &'b Fleet,
    pub(crate) sets: &'a [Arc<GameServerSet>],
    pub(crate) judgement: &'b Judgement,
    pub(crate) has_servers: &'b dyn Fn(&GameServerSet) -> bool,
    /// Whether one of them is Ready or in use. The set's own status may not say so yet.
    pub(crate) is_serving: &'b dyn Fn(&GameServerSet) -> bool,
    /// The template that the history keeps under a number.
    pub(crate) template_of: &'b dyn Fn(i64) -> Option<GameServerTemplate>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action<'a> {
    Create(Box<GameServerSet>),
    Scale(&'a GameServerSet, i32),
    /// The set as it was seen, and as it should be.
    Configure(&'a GameServerSet, Box<GameServerSet>),
    Delete(&'a GameServerSet),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Draining,
    FallenBack,
    Paused,
    Canary,
    AwaitingFirstReady,
    AwaitingTrust,
    RollingOut,
    Scaling,
    Complete,
}

#[derive(Debug)]
pub(crate) struct Plan<'a> {
    /// Old sets shrink before the active one grows, so that a failed write never widens the surge.
    pub(crate) actions: Vec<Action<'a>>,
    pub(crate) stage: Stage,
    /// With fewer servers in service than this, the Fleet is not available.
    pub(crate) fewest_in_service: i32,
    pub(crate) cause: Option<Cause>,
    pub(crate) serving_revision: Option<i64>,
    pub(crate) recheck_in: Option<Duration>,
}

pub(crate) fn plan<'a>(observed: &Observed<'a, '_>, now: Timestamp) -> Plan<'a> {
    let Observed { fleet, sets, judgement, has_servers, is_serving, .. } = *observed;
    if is_draining(fleet) {
        return drain(sets, has_servers);
    }
    let FleetOptions { is_paused, canary, .. } = FleetOptions::of(fleet);
    let (active, mut old) = split_sets(fleet, sets, is_paused);
    let is_stable = |set: &GameServerSet| Some(revision_of(set)) == judgement.stable_revision;
    old.sort_by_key(|set| (is_stable(set), !judgement.has_failed(revision_of(set))));
    let restored = restored_set(observed).filter(|_| !old.last().is_some_and(|set| is_stable(set)));
    let has_stable_set = restored.is_some() || old.last().is_some_and(|set| is_stable(set));

    let mut strategy = fleet.spec.strategy.clone().unwrap_or_default();
    if recreate::applies_to(fleet) {
        strategy.kind = Some(StrategyType::Recreate);
    }
    let mut old_counts: Vec<_> = old.iter().copied().chain(&restored).map(|set| counts(set, now)).collect();
    for (set, counts) in old.iter().zip(&mut old_counts) {
        counts.is_proven = counts.is_proven || is_serving(set);
    }
    if judgement.needs_stable
        && has_stable_set
        && let Some((stable, others)) = old_counts.split_last_mut()
    {
        // Its build has worked, even if this set has yet to, and the others' Ready servers are no substitute.
        stable.is_proven = true;
        stable.is_stale &= restored.is_none();
        others.iter_mut().for_each(|other| other.ready = 0);
    }
    let rollout = Rollout {
        replicas: fleet.spec.replicas.unwrap_or(0),
        strategy: &strategy,
        is_paused,
        is_trusted: judgement.is_trusted && active.is_some_and(conditions::is_proven),
        split: split(judgement, is_paused).filter(|_| has_stable_set),
        active: active.map(|set| counts(set, now)).unwrap_or_default(),
        old: &old_counts,
    };
    let sizes = rollout.sizes();

    // An empty stable set is still the build to fall back on, unless the Fleet is idle altogether.
    let is_held = is_paused || canary.is_some() || judgement.needs_stable;
    let spared = sizes.stable_set.filter(|_| is_held || rollout.replicas > 0 || old.len() > 1);
    let mut actions = Vec::new();
    for (index, (set, size)) in old.iter().zip(&sizes.old).enumerate() {
        if *size == 0 && spared != Some(index) && is_drained(set) && !has_servers(set) {
            actions.push(Action::Delete(set));
        } else {
            let role = Role { revision: None, is_held: is_paused && sizes.stable_set == Some(index) };
            actions.extend(adjust(fleet, set, role, *size));
        }
    }
    let role = Role { revision: (!is_paused).then_some(judgement.revision), is_held: false };
    match active {
        Some(set) => actions.extend(adjust(fleet, set, role, sizes.active)),
        None => {
            actions.push(Action::Create(new_set(fleet, &fleet.spec.template, judgement.revision, sizes.active).into()))
        }
    }
    if let Some(mut set) = restored {
        set.spec.replicas = sizes.old[old.len()];
        actions.push(Action::Create(set.into()));
    }

    let serving_revision = match sizes.stable_set {
        _ if judgement.needs_stable => judgement.stable_revision,
        Some(stable_set) if !rollout.is_trusted => Some(revision_of(old[stable_set])),
        // A pause leaves each build the matches that its servers come to.
        Some(_) => None,
        None => Some(role.revision.or(active.map(revision_of)).unwrap_or(judgement.revision)),
    };
    let (cause, recheck_in) = cause(judgement, active, &old, now);
    Plan {
        actions: if fleet.metadata.deletion_timestamp.is_some() { Vec::new() } else { actions },
        stage: stage(&rollout, &sizes, judgement),
        fewest_in_service: (rollout.replicas - rollout.unavailable_of(rollout.replicas)).max(rollout.replicas.min(1)),
        cause,
        serving_revision,
        recheck_in: recheck_in.into_iter().chain(judgement.recheck_in).min(),
    }
}

/// A set for the stable build, if that must serve. Its own may have gone with its last server.
fn restored_set(Observed { fleet, judgement, template_of, .. }: &Observed) -> Option<GameServerSet> {
    let revision = judgement.stable_revision.filter(|_| judgement.needs_stable)?;
    Some(new_set(fleet, &template_of(revision)?, revision, 0))
}

/// A pause holds a canary's size, but never keeps a failed build in service.
fn split(judgement: &Judgement, is_paused: bool) -> Option<Split> {
    if let Some(fallback) = judgement.fallback {
        let share =
            fallback.matches_on_failed.saturating_sub(STRAY_MATCHES).saturating_mul(100) / fallback.matches.max(1);
        return Some(Split { share: share.clamp(0, 100) as u8, is_open: fallback.last_resort });
    }
    judgement.canary.filter(|_| !is_paused).map(|canary| Split { share: canary.share, is_open: true })
}

/// Why the Fleet is degraded, and how soon a set's wait for the room of another will count.
fn cause(
    judgement: &Judgement,
    active: Option<&GameServerSet>,
    old: &[&GameServerSet],
    now: Timestamp,
) -> (Option<Cause>, Option<Duration>) {
    let is_room_coming = old.iter().filter_map(|set| set.status.as_ref()).any(|status| status.shutdown_replicas > 0);
    let in_service = active.into_iter().chain(old.iter().copied().rev().filter(|set| set.spec.replicas > 0));
    let mut causes = Vec::new();
    let mut waits = Vec::new();
    for set in in_service {
        let Some((cause, since)) = set.status.as_ref().and_then(|it| conditions::degradation(&it.conditions)) else {
            continue;
        };
        let is_handover = cause.reason.is_lack_of_space() && !old.is_empty();
        match conditions::handover_left(since, now) {
            left if is_handover && !left.is_zero() => waits.push(left),
            _ if is_handover && is_room_coming => {}
            _ => causes.push((revision_of(set), cause)),
        }
    }
    let of_stable = causes.iter().find(|(revision, _)| Some(*revision) == judgement.stable_revision);
    let failure = judgement.failure.clone().map(|failure| match of_stable {
        Some((revision, cause)) => Cause::new(
            failure.reason,
            format!("{}. Revision {revision} is degraded too. {}", failure.message, cause.message),
        ),
        None => failure,
    });
    (failure.or(causes.into_iter().next().map(|(_, cause)| cause)), waits.into_iter().min())
}

/// The Fleet's `replicas` stay as they are, and its sets until all are empty, for the case that the drain is called off.
fn drain(sets: &[Arc<GameServerSet>], has_servers: impl Fn(&GameServerSet) -> bool) -> Plan<'_> {
    let staying = sets.iter().filter(|set| set.metadata.deletion_timestamp.is_none());
    let are_all_empty = staying.clone().all(|set| is_drained(set)) && !sets.iter().any(|set| has_servers(set));
    let actions = staying.filter_map(|set| match set.spec.replicas {
        0 => are_all_empty.then_some(Action::Delete(set)),
        _ => Some(Action::Scale(set, 0)),
    });
    Plan {
        actions: actions.collect(),
        stage: Stage::Draining,
        fewest_in_service: 0,
        cause: None,
        serving_revision: None,
        recheck_in: None,
    }
}

/// The settings come before the size, since scaling follows them.
fn adjust<'a>(fleet: &Fleet, set: &'a GameServerSet, role: Role, size: i32) -> Vec<Action<'a>> {
    let mut configured = set.clone();
    configure(&mut configured, fleet, role);
    let configure = (configured != *set).then(|| Action::Configure(set, configured.into()));
    configure.into_iter().chain((size != set.spec.replicas).then_some(Action::Scale(set, size))).collect()
}

fn stage(rollout: &Rollout, sizes: &Sizes, judgement: &Judgement) -> Stage {
    let active = rollout.active;
    let goal = rollout.goal();
    let holds_just = |set: &Counts, size: i32| {
        let servers = size.max(set.in_use);
        !set.is_stale && (set.wanted, set.existing, set.ready + set.in_use) == (size, servers, servers)
    };
    let is_trying = sizes.active > 0 || sizes.stable_set.is_some_and(|stable_set| sizes.old[stable_set] > 0);
    let replaces_another = sizes.stable_set.is_some() || judgement.stable_revision.is_some();
    if judgement.fallback.is_some() {
        Stage::FallenBack
    } else if rollout.is_paused {
        Stage::Paused
    } else if judgement.canary.is_some() {
        Stage::Canary
    } else if is_trying && !active.is_proven {
        Stage::AwaitingFirstReady
    } else if is_trying && replaces_another && !rollout.is_trusted {
        Stage::AwaitingTrust
    } else if !rollout.old.iter().all(|set| holds_just(set, 0)) {
        Stage::RollingOut
    } else if holds_just(&active, goal) {
        Stage::Complete
    } else {
        Stage::Scaling
    }
}

/// Deleting a set deletes its servers, so a status from before the last scaling is not enough.
fn is_drained(set: &GameServerSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let is_current = status.observed_generation == set.metadata.generation;
        is_current && set.spec.replicas == 0 && status.replicas == 0 && status.shutdown_replicas == 0
    })
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use regatta_api::keys;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        conditions::MOVING,
        fixtures::{at, fleet, merged, metadata},
    };

    fn plan<'a>(
        fleet: &Fleet,
        revision: i64,
        sets: &'a [Arc<GameServerSet>],
        has_servers: impl Fn(&GameServerSet) -> bool,
    ) -> Plan<'a> {
        let judgement = &Judgement { revision, is_trusted: true, ..Judgement::default() };
        super::plan(
            &Observed {
                fleet,
                sets,
                judgement,
                has_servers: &has_servers,
                is_serving: &|_| false,
                template_of: &|_| None,
            },
            at(20),
        )
    }

    /// A settled set of the image `game:REVISION`, whose servers are all Ready.
    fn set(name: &str, revision: i64, replicas: i32, changes: Value) -> Arc<GameServerSet> {
        let fleet = fleet(&format!("game:{revision}"), 0);
        let set = json!(new_set(&fleet, &fleet.spec.template, revision, replicas));
        let mut set: Value = merged(set, json!({"metadata": metadata(name)}));
        set["metadata"]["generation"] = 2.into();
        set["status"] = json!({"observedGeneration": 2, "replicas": replicas, "readyReplicas": replicas});
        merged(set, changes)
    }

    #[test]
    fn of_two_sets_with_the_fleets_template_the_oldest_stays_active() {
        let sets = [set("a", 1, 2, json!({"metadata": {"creationTimestamp": at(9)}})), set("b", 1, 2, json!({}))];
        assert_eq!(plan(&fleet("game:1", 2), 1, &sets, |_| true).actions, [Action::Scale(&sets[0], 0)]);
    }

    #[test]
    fn a_set_that_was_drained_for_its_spelling_stays_drained() {
        let sets = [set("a", 1, 0, json!({})), set("b", 1, 2, json!({"metadata": {"creationTimestamp": at(9)}}))];
        assert_eq!(plan(&fleet("game:1", 2), 1, &sets, |_| true).actions, []);
    }

    #[test]
    fn an_old_set_is_deleted_only_when_it_is_known_to_be_empty() {
        let deletes = |changes, has_servers| {
            let sets = [set("old", 1, 0, changes), set("new", 2, 1, json!({}))];
            plan(&fleet("game:2", 1), 2, &sets, |_| has_servers).actions.contains(&Action::Delete(&sets[0]))
        };
        assert!(deletes(json!({}), false));
        assert!(!deletes(json!({}), true));
        assert!(!deletes(json!({"status": {"observedGeneration": 1}}), false));
        assert!(!deletes(json!({"status": {"shutdownReplicas": 1}}), false));
    }

    #[test]
    fn a_draining_fleet_keeps_every_set_until_none_has_servers() {
        let sets = [set("playing", 1, 0, json!({})), set("current", 2, 0, json!({}))];
        assert_eq!(drain(&sets, |set| set.name_any() == "playing").actions, []);
        assert_eq!(drain(&sets, |_| false).actions, [Action::Delete(&sets[0]), Action::Delete(&sets[1])]);

        let sets = [set("old", 1, 2, json!({})), set("current", 2, 0, json!({}))];
        assert_eq!(drain(&sets, |_| false).actions, [Action::Scale(&sets[0], 0)]);
    }

    #[test]
    fn an_edit_of_the_overflow_reaches_every_set_and_removes_what_it_dropped() {
        let overflow = |labels| json!({"spec": {"allocationOverflow": {"labels": labels}}});
        let stored = overflow(json!({"open": "no", "dropped": "x"}));
        let sets = [set("old", 1, 0, stored.clone()), set("new", 2, 1, stored)];
        let edited = merged(json!(fleet("game:2", 1)), overflow(json!({"open": ""})));

        let changes = overflow(json!({"open": "", "dropped": null}));
        let configured = sets.each_ref().map(|set| Action::Configure(set, merged(json!(set), changes.clone())));
        assert_eq!(plan(&edited, 2, &sets, |_| true).actions, configured);
    }

    #[test]
    fn a_template_that_comes_during_a_pause_waits_while_scaling_goes_on() {
        let paused = merged(json!(fleet("game:2", 5)), json!({"metadata": {"annotations": {keys::PAUSED: "true"}}}));
        let sets = [set("running", 1, 3, json!({}))];
        let plan = plan(&paused, 2, &sets, |_| true);
        assert_eq!((plan.actions, plan.stage), (vec![Action::Scale(&sets[0], 5)], Stage::Paused));
    }

    #[test]
    fn an_old_set_keeps_the_pool_even_if_its_status_has_yet_to_show_its_ready_servers() {
        let sets = [
            set("old", 1, 2, json!({"status": {"readyReplicas": 0}})),
            set("new", 2, 1, json!({"status": {"readyReplicas": 0}})),
        ];
        let (fleet, judgement) = (&fleet("game:2", 2), &Judgement { revision: 2, ..Judgement::default() });
        let is_serving = &|set: &GameServerSet| set.name_any() == "old";
        let observed =
            Observed { fleet, sets: &sets, judgement, has_servers: &|_| true, is_serving, template_of: &|_| None };
        assert_eq!(super::plan(&observed, at(20)).actions, []);
    }

    #[test]
    fn a_drain_of_the_old_set_leaves_the_new_one_its_surge() {
        let moving =
            json!({"type": MOVING, "status": "True", "reason": "", "message": "", "lastTransitionTime": at(0)});
        let sets =
            [set("old", 1, 4, json!({"status": {"replicas": 5, "conditions": [moving]}})), set("new", 2, 0, json!({}))];
        assert_eq!(plan(&fleet("game:2", 4), 2, &sets, |_| true).actions, [Action::Scale(&sets[1], 1)]);
    }

    #[test]
    fn a_wait_for_the_old_builds_room_degrades_the_fleet_only_once_it_has_lasted_and_none_is_coming() {
        let is_degraded = |since, leaving| {
            let no_room = json!({"type": "Degraded", "status": "True", "reason": "NoRoom", "message": "", "lastTransitionTime": at(since)});
            let sets = [
                set("old", 1, 0, json!({"status": {"shutdownReplicas": leaving}})),
                set("new", 2, 1, json!({"status": {"readyReplicas": 0, "conditions": [no_room]}})),
            ];
            plan(&fleet("game:2", 1), 2, &sets, |_| true).cause.is_some()
        };
        assert_eq!([is_degraded(0, 0), is_degraded(-10, 1), is_degraded(-10, 0)], [false, false, true]);
    }

    #[test]
    fn the_stable_build_comes_back_to_serve_while_the_current_one_cannot_and_the_one_before_has_failed() {
        let sets = [set("failed", 2, 4, json!({})), set("stuck", 3, 1, json!({"status": {"readyReplicas": 0}}))];
        let judgement =
            &Judgement { revision: 3, stable_revision: Some(1), needs_stable: true, ..Judgement::default() };
        let (good, fleet) = (fleet("game:1", 0).spec.template, &fleet("game:3", 4));
        let observed = Observed {
            fleet,
            sets: &sets,
            judgement,
            has_servers: &|_| true,
            is_serving: &|_| false,
            template_of: &|_| Some(good.clone()),
        };

        let plan = super::plan(&observed, at(0));

        assert_eq!(plan.actions, [Action::Scale(&sets[0], 0), Action::Create(new_set(fleet, &good, 1, 0).into())]);
        assert_eq!(plan.serving_revision, Some(1));
    }

    #[test]
    fn a_pause_in_mid_rollout_prefers_neither_build() {
        let paused = merged(json!(fleet("game:2", 4)), json!({"metadata": {"annotations": {keys::PAUSED: "true"}}}));
        let sets = [set("old", 1, 3, json!({})), set("new", 2, 1, json!({}))];
        assert_eq!(
            [paused, fleet("game:2", 4)].map(|it| plan(&it, 2, &sets, |_| true).serving_revision),
            [None, Some(2)]
        );
    }

    #[test]
    fn the_fallback_is_the_set_that_was_active_last_not_the_one_made_last() {
        let undone =
            json!({"metadata": {"creationTimestamp": at(9)}, "status": {"replicas": 1, "allocatedReplicas": 1}});
        let sets = [set("restored", 3, 3, json!({})), set("undone", 2, 0, undone)];
        let plan = plan(&fleet("game:4", 8), 4, &sets, |_| true);
        assert_eq!((&plan.actions[0], plan.stage), (&Action::Scale(&sets[0], 7), Stage::AwaitingFirstReady));
    }
}
