//! A Fleet's sets: which is the active one, what each holds, and what the Fleet writes on them.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, GameServerTemplate, keys};

use super::{history::revision_of, rollout::Counts};
use crate::{
    conditions::{self, MOVING},
    options::is_draining,
    ownership::dependent_metadata,
    set::plan::MOVE_BATCHES,
};

/// The active set, and the others in the order in which they were last active.
pub(super) fn split_sets<'a>(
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
pub(super) struct Role {
    /// The number to give the set, if it should get a new one.
    pub(super) revision: Option<i64>,
    /// It is the build that a pause keeps. That is marked, since the Fleet may be scaled to 0 meanwhile.
    pub(super) is_held: bool,
}

pub(super) fn configure(set: &mut GameServerSet, fleet: &Fleet, Role { revision, is_held }: Role) {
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

pub(crate) fn new_set(fleet: &Fleet, template: &GameServerTemplate, revision: i64, replicas: i32) -> GameServerSet {
    let mut set = GameServerSet { metadata: dependent_metadata(fleet, template), ..Default::default() };
    set.labels_mut().insert(keys::FLEET.into(), fleet.name_any());
    set.spec.replicas = replicas;
    set.spec.template = template.clone();
    configure(&mut set, fleet, Role { revision: Some(revision), is_held: false });
    set
}

pub(crate) fn is_serving(servers: &[Arc<GameServer>]) -> bool {
    servers.iter().any(|server| server.state() == GameServerState::Ready || server.state().is_in_use())
}

pub(super) fn counts(set: &GameServerSet, now: Timestamp) -> Counts {
    let wanted = set.spec.replicas;
    let Some(status) = &set.status else { return Counts { wanted, is_stale: true, ..Counts::default() } };
    let cause = conditions::degradation(&status.conditions).map(|(cause, _)| cause);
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
        is_proven: conditions::is_proven(set),
        cannot_serve: conditions::cannot_serve(set, now),
        is_degraded: cause.is_some(),
        lacks_space: cause.is_some_and(|cause| cause.reason.is_lack_of_space()),
    }
}
