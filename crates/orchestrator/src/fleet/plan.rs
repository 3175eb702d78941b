//! Which sets a Fleet makes, scales and deletes in one pass.

use std::sync::Arc;

use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, fleet::StrategyType, keys};

use super::{
    history::revision_of,
    rollout::{Counts, Rollout, Sizes},
};
use crate::{
    cause::Cause,
    conditions::{self, MOVING, PROVEN},
    options::{FleetOptions, is_draining},
    ownership::dependent_metadata,
    recreate,
    set::plan::MOVE_BATCHES,
};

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
    Paused,
    AwaitingFirstReady,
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
}

/// `revision` is the number of the Fleet's template.
pub(crate) fn plan<'a>(
    fleet: &Fleet,
    revision: i64,
    sets: &'a [Arc<GameServerSet>],
    has_servers: impl Fn(&GameServerSet) -> bool,
) -> Plan<'a> {
    if is_draining(fleet) {
        return drain(sets, has_servers);
    }
    let is_paused = FleetOptions::of(fleet).is_paused;
    let (active, old) = split_sets(fleet, sets, is_paused);
    let mut strategy = fleet.spec.strategy.clone().unwrap_or_default();
    if recreate::applies_to(fleet) {
        strategy.kind = Some(StrategyType::Recreate);
    }
    let rollout = Rollout {
        replicas: fleet.spec.replicas.unwrap_or(0),
        strategy: &strategy,
        is_paused,
        active: active.map(counts).unwrap_or_default(),
        old: &old.iter().copied().map(counts).collect::<Vec<_>>(),
    };
    let sizes = rollout.sizes();

    // An empty stable set is still the build to fall back on, unless the Fleet is idle altogether.
    let spared = sizes.stable_set.filter(|_| is_paused || rollout.replicas > 0 || old.len() > 1);
    let mut actions = Vec::new();
    for (index, (set, size)) in old.iter().zip(&sizes.old).enumerate() {
        if *size == 0 && spared != Some(index) && is_drained(set) && !has_servers(set) {
            actions.push(Action::Delete(set));
        } else {
            let role = Role { revision: None, is_held: is_paused && sizes.stable_set == Some(index) };
            actions.extend(adjust(fleet, set, role, *size));
        }
    }
    let role = Role { revision: (!is_paused).then_some(revision), is_held: false };
    match active {
        Some(set) => actions.extend(adjust(fleet, set, role, sizes.active)),
        None => actions.push(Action::Create(new_set(fleet, revision, sizes.active).into())),
    }

    let mut in_service = active.into_iter().chain(old.into_iter().rev().filter(|set| set.spec.replicas > 0));
    Plan {
        actions: if fleet.metadata.deletion_timestamp.is_some() { Vec::new() } else { actions },
        stage: stage(&rollout, &sizes),
        fewest_in_service: (rollout.replicas - rollout.unavailable_of(rollout.replicas)).max(rollout.replicas.min(1)),
        cause: in_service.find_map(cause),
    }
}

/// The Fleet's `replicas` stay as they are, and its sets until all are empty, for the case that the drain is called off.
fn drain(sets: &[Arc<GameServerSet>], has_servers: impl Fn(&GameServerSet) -> bool) -> Plan<'_> {
    let staying = sets.iter().filter(|set| set.metadata.deletion_timestamp.is_none());
    let are_all_empty = staying.clone().all(|set| is_drained(set)) && !sets.iter().any(|set| has_servers(set));
    let actions = staying.filter_map(|set| match set.spec.replicas {
        0 => are_all_empty.then_some(Action::Delete(set)),
        _ => Some(Action::Scale(set, 0)),
    });
    Plan { actions: actions.collect(), stage: Stage::Draining, fewest_in_service: 0, cause: None }
}

/// The active set, and the others in the order in which they were last active.
fn split_sets<'a>(
    fleet: &Fleet,
    sets: &'a [Arc<GameServerSet>],
    is_paused: bool,
) -> (Option<&'a GameServerSet>, Vec<&'a GameServerSet>) {
    let stays = |set: &&GameServerSet| set.metadata.deletion_timestamp.is_none() && !is_draining(*set);
    let mut old: Vec<_> = sets.iter().map(Arc::as_ref).filter(stays).collect();
    old.sort_by_cached_key(|set| (set.creation_timestamp(), set.name_any()));
    let fitting = (0..old.len()).filter(|index| old[*index].spec.template.is_equivalent(&fleet.spec.template));
    // Agones rolls when only the spelling changes, and so may have left several.
    let current =
        fitting.min_by_key(|index| (old[*index].spec.replicas == 0, old[*index].spec.template != fleet.spec.template));
    // A template that came during a pause waits for its end.
    let latest = old.iter().map(|set| revision_of(set)).max();
    let is_latest = |set: &&GameServerSet| Some(revision_of(set)) == latest;
    let active = match is_paused {
        true => current.filter(|index| is_latest(&old[*index])).or_else(|| old.iter().rposition(is_latest)),
        false => current,
    };
    let active = active.map(|index| old.remove(index));
    old.sort_by_key(|set| revision_of(set));
    (active, old)
}

#[derive(Clone, Copy)]
struct Role {
    /// The number to give the set, if it should get a new one.
    revision: Option<i64>,
    /// It is the build that a pause keeps. That is marked, since the Fleet may be scaled to 0 meanwhile.
    is_held: bool,
}

/// The settings come before the size, since scaling follows them.
fn adjust<'a>(fleet: &Fleet, set: &'a GameServerSet, role: Role, size: i32) -> Vec<Action<'a>> {
    let mut configured = set.clone();
    configure(&mut configured, fleet, role);
    let configure = (configured != *set).then(|| Action::Configure(set, configured.into()));
    configure.into_iter().chain((size != set.spec.replicas).then_some(Action::Scale(set, size))).collect()
}

fn configure(set: &mut GameServerSet, fleet: &Fleet, Role { revision, is_held }: Role) {
    set.spec.scheduling = fleet.spec.scheduling;
    set.spec.priorities = fleet.spec.priorities.clone();
    set.spec.allocation_overflow = fleet.spec.allocation_overflow.clone();
    if let Some(revision) = revision {
        set.annotations_mut().insert(keys::REVISION.into(), revision.to_string());
    }
    if is_held {
        set.annotations_mut().insert(keys::PAUSED.into(), true.to_string());
    } else if let Some(annotations) = &mut set.metadata.annotations {
        annotations.remove(keys::PAUSED);
    }
}

pub(crate) fn new_set(fleet: &Fleet, revision: i64, replicas: i32) -> GameServerSet {
    let mut set = GameServerSet { metadata: dependent_metadata(fleet, &fleet.spec.template), ..Default::default() };
    set.labels_mut().insert(keys::FLEET.into(), fleet.name_any());
    set.spec.replicas = replicas;
    set.spec.template = fleet.spec.template.clone();
    configure(&mut set, fleet, Role { revision: Some(revision), is_held: false });
    set
}

fn stage(rollout: &Rollout, sizes: &Sizes) -> Stage {
    let active = rollout.active;
    let goal = rollout.goal();
    let holds_just = |set: &Counts, size: i32| {
        let servers = size.max(set.in_use);
        !set.is_stale && (set.wanted, set.existing, set.ready + set.in_use) == (size, servers, servers)
    };
    if rollout.is_paused {
        Stage::Paused
    } else if !active.is_proven
        && (sizes.active > 0 || sizes.stable_set.is_some_and(|stable_set| sizes.old[stable_set] > 0))
    {
        Stage::AwaitingFirstReady
    } else if !rollout.old.iter().all(|set| holds_just(set, 0)) {
        Stage::RollingOut
    } else if holds_just(&active, goal) {
        Stage::Complete
    } else {
        Stage::Scaling
    }
}

fn counts(set: &GameServerSet) -> Counts {
    let wanted = set.spec.replicas;
    let Some(status) = &set.status else { return Counts { wanted, is_stale: true, ..Counts::default() } };
    let cause = cause(set);
    // A drain's replacements do not count as surge, or they could leave a rollout no room at all.
    let movers = match conditions::holding(&status.conditions, MOVING) {
        Some(_) => (status.replicas - wanted).clamp(0, wanted.unsigned_abs().div_ceil(MOVE_BATCHES).cast_signed()),
        None => 0,
    };
    Counts {
        wanted,
        is_held: set.annotations().contains_key(keys::PAUSED),
        existing: status.replicas - movers,
        ready: status.ready_replicas,
        in_use: status.allocated_replicas + status.reserved_replicas,
        is_stale: status.observed_generation != set.metadata.generation,
        // By the counts too, for a status that Agones wrote.
        is_proven: conditions::holding(&status.conditions, PROVEN).is_some()
            || status.ready_replicas + status.allocated_replicas + status.reserved_replicas > 0,
        is_degraded: cause.is_some(),
        lacks_space: cause.is_some_and(|cause| cause.reason.is_lack_of_space()),
    }
}

fn cause(set: &GameServerSet) -> Option<Cause> {
    conditions::degradation(&set.status.as_ref()?.conditions).map(|(cause, _)| cause)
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
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, fleet, merged, metadata};

    /// A settled set of the image `game:REVISION`, whose servers are all Ready.
    fn set(name: &str, revision: i64, replicas: i32, changes: Value) -> Arc<GameServerSet> {
        let set = json!(new_set(&fleet(&format!("game:{revision}"), 0), revision, replicas));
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
    fn a_drain_of_the_old_set_leaves_the_new_one_its_surge() {
        let moving =
            json!({"type": MOVING, "status": "True", "reason": "", "message": "", "lastTransitionTime": at(0)});
        let sets =
            [set("old", 1, 4, json!({"status": {"replicas": 5, "conditions": [moving]}})), set("new", 2, 0, json!({}))];
        assert_eq!(plan(&fleet("game:2", 4), 2, &sets, |_| true).actions, [Action::Scale(&sets[1], 1)]);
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
