//! Which sets a Fleet makes, scales and deletes in one pass.

use std::sync::Arc;

use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, fleet::FleetStatus, keys};
use serde_json::{Value, json};

use super::rollout::{self, Counts};
use crate::ownership::dependent_metadata;

#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    Create(Box<GameServerSet>),
    Scale(&'a GameServerSet, i32),
    /// Merges these fields into the set's spec.
    Configure(&'a GameServerSet, Value),
    Delete(&'a GameServerSet),
}

/// Old sets shrink before the active one grows, so that a failed write never widens the surge.
pub(super) fn plan<'a>(
    fleet: &Fleet,
    sets: &'a [Arc<GameServerSet>],
    has_servers: impl Fn(&GameServerSet) -> bool,
) -> Vec<Action<'a>> {
    if fleet.metadata.deletion_timestamp.is_some() {
        return Vec::new();
    }
    let mut old: Vec<_> =
        sets.iter().map(Arc::as_ref).filter(|set| set.metadata.deletion_timestamp.is_none()).collect();
    old.sort_by_cached_key(|set| (set.creation_timestamp(), set.name_any()));
    let active = old.iter().position(|set| set.spec.template.is_equivalent(&fleet.spec.template));
    let active = active.map(|position| old.remove(position));

    let sizes = rollout::sizes(
        fleet.spec.replicas.unwrap_or(0),
        &fleet.spec.strategy.clone().unwrap_or_default(),
        active.map(counts).unwrap_or_default(),
        &old.iter().copied().map(counts).collect::<Vec<_>>(),
    );

    let mut actions = Vec::new();
    for (set, size) in old.into_iter().zip(sizes.old) {
        if size != set.spec.replicas {
            actions.push(Action::Scale(set, size));
        } else if is_drained(set) && !has_servers(set) {
            actions.push(Action::Delete(set));
        }
    }
    let spec = &fleet.spec;
    match active {
        None => actions.push(Action::Create(Box::new(new_set(fleet, sizes.active)))),
        // Before any scaling, which follows these settings.
        Some(set) if (set.spec.scheduling, &set.spec.priorities) != (spec.scheduling, &spec.priorities) => {
            actions.push(Action::Configure(set, json!({"scheduling": spec.scheduling, "priorities": spec.priorities})));
        }
        Some(set) if set.spec.replicas != sizes.active => actions.push(Action::Scale(set, sizes.active)),
        Some(_) => {}
    }
    actions
}

/// `allocations` counts those since the stored status.
pub(super) fn status(fleet: &Fleet, sets: &[Arc<GameServerSet>], allocations: i64) -> FleetStatus {
    let mut status = FleetStatus::default();
    status.allocations = fleet.status.as_ref().map_or(0, |stored| stored.allocations).saturating_add(allocations);
    for set in sets.iter().filter_map(|set| set.status.as_ref()) {
        status.replicas += set.replicas;
        status.ready_replicas += set.ready_replicas;
        status.reserved_replicas += set.reserved_replicas;
        status.allocated_replicas += set.allocated_replicas;
    }
    status
}

fn counts(set: &GameServerSet) -> Counts {
    let status = set.status.clone().unwrap_or_default();
    Counts {
        wanted: set.spec.replicas,
        existing: status.replicas,
        ready: status.ready_replicas,
        in_use: status.allocated_replicas + status.reserved_replicas,
    }
}

/// Deleting a set deletes its servers, so a status from before the last scaling is not enough.
fn is_drained(set: &GameServerSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let is_current = status.observed_generation == set.metadata.generation;
        is_current && set.spec.replicas == 0 && status.replicas == 0 && status.shutdown_replicas == 0
    })
}

fn new_set(fleet: &Fleet, replicas: i32) -> GameServerSet {
    let mut set = GameServerSet { metadata: dependent_metadata(fleet, &fleet.spec.template), ..Default::default() };
    set.labels_mut().insert(keys::FLEET.into(), fleet.name_any());
    set.spec.replicas = replicas;
    set.spec.template = fleet.spec.template.clone();
    set.spec.scheduling = fleet.spec.scheduling;
    set.spec.priorities = fleet.spec.priorities.clone();
    set.spec.allocation_overflow = fleet.spec.allocation_overflow.clone();
    set
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, merged, metadata, server_spec};

    fn fleet(image: &str, replicas: i32) -> Fleet {
        let spec = json!({"replicas": replicas, "template": {"spec": server_spec(image)}});
        merged(json!({"metadata": metadata("fleet"), "spec": spec}), json!({}))
    }

    /// A settled set whose servers are all Ready.
    fn set(name: &str, image: &str, replicas: i32, changes: Value) -> Arc<GameServerSet> {
        let mut set = json!(new_set(&fleet(image, 0), replicas));
        set["metadata"] = metadata(name);
        set["metadata"]["generation"] = 2.into();
        set["status"] = json!({"observedGeneration": 2, "replicas": replicas, "readyReplicas": replicas});
        merged(set, changes)
    }

    #[test]
    fn of_two_sets_with_the_fleets_template_the_oldest_stays_active() {
        let twin = set("a", "game:1", 2, json!({"metadata": {"creationTimestamp": at(9)}}));
        let sets = [twin, set("b", "game:1", 2, json!({}))];
        assert_eq!(plan(&fleet("game:1", 2), &sets, |_| true), [Action::Scale(&sets[0], 0)]);
    }

    #[test]
    fn an_old_set_is_deleted_only_when_it_is_known_to_be_empty() {
        let deletes = |changes, has_servers| {
            let sets = [set("old", "game:1", 0, changes), set("new", "game:2", 1, json!({}))];
            plan(&fleet("game:2", 1), &sets, |_| has_servers).contains(&Action::Delete(&sets[0]))
        };
        assert!(deletes(json!({}), false));
        assert!(!deletes(json!({}), true));
        assert!(!deletes(json!({"status": {"observedGeneration": 1}}), false));
        assert!(!deletes(json!({"status": {"shutdownReplicas": 1}}), false));
    }
}
