//! The objects as the page wants them. `web/types.d.ts` describes the same shapes.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet, keys, server::GameServerStatus};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{builds, output::Tone, summary};

/// A Fleet's servers at one moment.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Sample {
    at: i64,
    desired: i32,
    allocated: i32,
    reserved: i32,
    ready: i32,
    starting: i32,
}

impl Sample {
    pub(super) fn of(fleet: &Fleet, now: Timestamp) -> Self {
        let status = fleet.status.clone().unwrap_or_default();
        let (allocated, reserved, ready) = (status.allocated_replicas, status.reserved_replicas, status.ready_replicas);
        let starting = (status.replicas - allocated - reserved - ready).max(0);
        Self { at: now.as_second(), desired: fleet.spec.replicas.unwrap_or(0), allocated, reserved, ready, starting }
    }
}

/// The degraded ones come first.
pub(super) fn fleets(
    mut fleets: Vec<Arc<Fleet>>,
    sets: &[Arc<GameServerSet>],
    autoscalers: &[Arc<FleetAutoscaler>],
    now: Timestamp,
) -> Value {
    fleets
        .sort_by_cached_key(|fleet| (summary::of_fleet(fleet).tone != Tone::Bad, fleet.namespace(), fleet.name_any()));
    let view = |fleet: &Arc<Fleet>| {
        let mut own: Vec<_> = sets.iter().map(Arc::as_ref).filter(|set| summary::is_owned_by(*set, fleet)).collect();
        own.sort_by_key(|set| std::cmp::Reverse(summary::revision(set)));
        let scales_it = |autoscaler: &&Arc<FleetAutoscaler>| {
            autoscaler.namespace() == fleet.namespace() && autoscaler.spec.fleet_name == fleet.name_any()
        };
        json!({
            "namespace": fleet.namespace(),
            "name": fleet.name_any(),
            "standing": summary::of_fleet(fleet),
            "isPaused": summary::has_option(&**fleet, keys::PAUSED),
            "undoRevision": builds::undo_revision(fleet),
            "counts": Sample::of(fleet, now),
            "generations": own.into_iter().map(|set| generation(set, fleet)).collect::<Value>(),
            "autoscalers": autoscalers.iter().filter(scales_it).map(|found| autoscaler(found)).collect::<Value>(),
        })
    };
    fleets.iter().map(view).collect()
}

fn generation(set: &GameServerSet, fleet: &Fleet) -> Value {
    let status = set.status.clone().unwrap_or_default();
    let revision = summary::revision(set);
    let (states, _) = builds::states(fleet, revision.unwrap_or(0), summary::is_current(set, fleet));
    let total =
        revision.and_then(|revision| builds::find(fleet, revision)).map(|build| build.total).unwrap_or_default();
    json!({
        "revision": revision,
        "states": states,
        "build": summary::build(&set.spec.template),
        "standing": summary::of_build(set, fleet),
        "desired": set.spec.replicas,
        "ready": status.ready_replicas,
        "allocated": status.allocated_replicas,
        "played": total.played,
        "lost": total.lost,
    })
}

fn autoscaler(autoscaler: &FleetAutoscaler) -> Value {
    let status = autoscaler.status.clone().unwrap_or_default();
    let applied = Some(status.last_applied_policy).filter(|policy| !policy.is_empty());
    json!({
        "name": autoscaler.name_any(),
        "policy": applied.unwrap_or_else(|| format!("{:?}", autoscaler.spec.policy.kind)),
        "standing": summary::of_autoscaler(autoscaler),
        "desired": status.desired_replicas,
    })
}

#[derive(Serialize)]
pub(super) struct Server<'a> {
    node: &'a str,
    namespace: &'a str,
    name: &'a str,
    fleet: &'a str,
    standing: summary::StatusSummary,
    address: String,
    seats: Vec<(&'a str, i64, i64)>,
}

/// By node.
pub(super) fn servers(servers: &[Arc<GameServer>]) -> Vec<Server<'_>> {
    let endpoint = |status: &GameServerStatus| summary::endpoint(&status.address, &status.ports);
    let views = servers.iter().map(|server| Server {
        node: server.node_name().unwrap_or_default(),
        namespace: server.metadata.namespace.as_deref().unwrap_or_default(),
        name: server.metadata.name.as_deref().unwrap_or_default(),
        fleet: summary::fleet_of(&**server),
        standing: summary::of_server(server),
        address: server.status.as_ref().map(endpoint).unwrap_or_default(),
        seats: summary::seats(server),
    });
    let mut views = Vec::from_iter(views);
    views.sort_unstable_by_key(|view| (view.node, view.namespace, view.name));
    views
}

/// Newest first.
pub(super) fn events(events: &[Event]) -> Value {
    const MAX_EVENTS: usize = 50;
    let view = |event: &Event| {
        let time = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
        json!({
            "at": time.map_or(0, |time| time.0.as_second()),
            "kind": event.involved_object.kind,
            "isWarning": event.type_.as_deref() == Some("Warning"),
            "message": event.message.as_deref().unwrap_or_default(),
        })
    };
    events.iter().rev().take(MAX_EVENTS).map(view).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::merged;

    #[test]
    fn the_page_counts_a_rooms_seats_once_and_gets_no_ticket() {
        let metadata = json!({"annotations": {keys::SEATS: "players", keys::SEAT_HOLDERS: "h 1 SECRET:ann\n"}});
        let status = json!({
            "lists": {"players": {"capacity": 4, "values": ["ann"]}},
            "counters": {"players": {"capacity": 4, "count": 1}},
        });
        let room = merged(json!({"metadata": metadata, "spec": {"template": {}}}), json!({"status": status}));
        let view = json!(servers(&[Arc::new(room)]));
        assert_eq!(view[0]["seats"], json!([["players", 1, 4]]));
        assert!(!view.to_string().contains("SECRET"), "{view}");
    }
}
