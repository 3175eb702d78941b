//! Which servers a set makes and removes in one pass.

use std::{sync::Arc, time::Duration};

use GameServerState::{Allocated, Error, Ready, RequestReady, Reserved, Unhealthy};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerSet, GameServerState, Scheduling, keys, set::GameServerSetStatus};

/// Passes are short, so that a new spec takes effect soon. Their own writes start the next.
const MOST_PER_PASS: usize = 64;
/// Past this many servers that have yet to start, more would only load the API.
const MOST_PENDING: usize = 5000;
/// A server in Error keeps its place this long, so that a lasting cause such as a quota makes no storm.
const ERROR_LINGER: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) status: GameServerSetStatus,
    pub(super) create: usize,
    pub(super) remove: Vec<Arc<GameServer>>,
    pub(super) recheck_in: Option<Duration>,
}

/// `load` gives the number of Ready and Allocated servers on a node, over all sets.
pub(super) fn plan(
    set: &GameServerSet,
    servers: &[Arc<GameServer>],
    load: impl Fn(&str) -> usize,
    now: Timestamp,
) -> Plan {
    let status = status(set, servers);
    if set.metadata.deletion_timestamp.is_some() {
        return Plan { status, ..Plan::default() };
    }

    let staying = servers.iter().filter(|server| !server.is_leaving()).cloned();
    let (mut remove, mut live): (Vec<_>, Vec<_>) = staying.partition(|server| has_failed(server, now));
    let recheck_in = live.iter().filter_map(|server| linger_left(server, now)).min();
    let wanted = usize::try_from(set.spec.replicas).unwrap_or(0);

    let pending = live.iter().filter(|server| is_pending(server.state())).count();
    let create = wanted.saturating_sub(live.len()).min(MOST_PER_PASS).min(MOST_PENDING.saturating_sub(pending));

    let surplus = live.len().saturating_sub(wanted);
    if surplus > 0 {
        live.retain(|server| !server.state().is_in_use());
        sort_for_removal(&mut live, set.spec.scheduling, load);
        remove.extend(live.into_iter().take(surplus));
    }
    remove.truncate(MOST_PER_PASS);
    Plan { status, create, remove, recheck_in }
}

fn status(set: &GameServerSet, servers: &[Arc<GameServer>]) -> GameServerSetStatus {
    let mut status = GameServerSetStatus::default();
    status.observed_generation = set.metadata.generation;
    for server in servers {
        if server.is_leaving() {
            status.shutdown_replicas += 1;
            continue;
        }
        status.replicas += 1;
        match server.state() {
            Ready => status.ready_replicas += 1,
            Reserved => status.reserved_replicas += 1,
            Allocated => status.allocated_replicas += 1,
            _ => {}
        }
    }
    status
}

fn is_pending(state: GameServerState) -> bool {
    state == Error || (state.is_before_ready() && state != RequestReady)
}

fn has_failed(server: &GameServer, now: Timestamp) -> bool {
    server.state() == Unhealthy || (server.state() == Error && linger_left(server, now).is_none())
}

fn linger_left(server: &GameServer, now: Timestamp) -> Option<Duration> {
    let errored_at = server.annotations().get(keys::ERRORED_AT).filter(|_| server.state() == Error)?;
    let left = ERROR_LINGER - now.duration_since(errored_at.parse().ok()?);
    left.is_positive().then(|| left.unsigned_abs())
}

fn sort_for_removal(servers: &mut [Arc<GameServer>], scheduling: Option<Scheduling>, load: impl Fn(&str) -> usize) {
    if scheduling == Some(Scheduling::Packed) {
        // Empties the emptiest node first. `None` sorts first: such a server has no node yet.
        servers.sort_by_cached_key(|server| {
            let node = server.node_name().map(|node| (load(node), node.to_owned()));
            (node, server.state() == Ready, server.name_any())
        });
    } else {
        servers.sort_by_cached_key(|server| (server.creation_timestamp(), server.name_any()));
    }
}

#[cfg(test)]
mod tests {
    use GameServerState::{Scheduled, Shutdown, Starting};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{CREATED, at, merged, metadata, server, server_on, server_spec};

    fn set(replicas: i32, scheduling: &str) -> GameServerSet {
        let spec = json!({"replicas": replicas, "scheduling": scheduling, "template": {"spec": server_spec("game:1")}});
        merged(json!({"metadata": metadata("set"), "spec": spec}), json!({}))
    }

    fn removed(plan: &Plan) -> Vec<String> {
        plan.remove.iter().map(|server| server.name_any()).collect()
    }

    #[test]
    fn unhealthy_and_leaving_servers_are_replaced_at_once() {
        let servers = [server_on("n", "a", Allocated), server_on("n", "b", Unhealthy), server_on("n", "c", Shutdown)];
        let plan = plan(&set(3, "Packed"), &servers, |_| 0, at(0));
        assert_eq!((plan.create, removed(&plan)), (2, vec!["b".into()]));
        assert_eq!((plan.status.replicas, plan.status.allocated_replicas, plan.status.shutdown_replicas), (2, 1, 1));
    }

    #[test]
    fn a_server_in_error_keeps_its_place_for_thirty_seconds() {
        let failed = json!({"metadata": {"annotations": {keys::ERRORED_AT: CREATED}}, "status": {"state": "Error"}});
        let servers = [Arc::new(server(failed))];
        let early = plan(&set(1, "Packed"), &servers, |_| 0, at(20));
        assert_eq!((early.create, early.remove.len(), early.recheck_in), (0, 0, Some(Duration::from_secs(10))));
        let late = plan(&set(1, "Packed"), &servers, |_| 0, at(30));
        assert_eq!((late.create, late.remove.len()), (1, 1));
    }

    #[test]
    fn packed_removal_empties_the_emptiest_node_first() {
        let servers = [
            server_on("busy", "a", Ready),
            server_on("idle", "b", Ready),
            server_on("idle", "c", Scheduled),
            server_on("", "d", Starting),
        ];
        let plan = plan(&set(0, "Packed"), &servers, |node| if node == "busy" { 9 } else { 1 }, at(0));
        assert_eq!(removed(&plan), ["d", "c", "b", "a"]);
    }

    #[test]
    fn distributed_removal_takes_the_oldest_first() {
        let younger = Arc::new(server(json!({"metadata": {"name": "a", "creationTimestamp": at(5)}})));
        let plan = plan(&set(1, "Distributed"), &[younger, server_on("n", "b", Ready)], |_| 0, at(9));
        assert_eq!(removed(&plan), ["b"]);
    }

    proptest! {
        #[test]
        fn a_pass_never_removes_a_server_in_use_and_never_overshoots(
            replicas in 0..100,
            states in prop::collection::vec(
                prop::sample::select(&[Starting, Ready, Reserved, Allocated, Unhealthy, Shutdown][..]),
                0..40,
            ),
        ) {
            let servers: Vec<_> = states.iter().enumerate().map(|(i, state)| server_on("n", &format!("s{i}"), *state)).collect();
            let plan = plan(&set(replicas, "Packed"), &servers, |_| 0, at(0));

            prop_assert!(plan.remove.iter().all(|server| !server.state().is_in_use()));
            let live = states.iter().filter(|state| !state.is_final()).count();
            let in_use = states.iter().filter(|state| state.is_in_use()).count();
            let after = live + plan.create - plan.remove.iter().filter(|server| server.state() != Unhealthy).count();
            prop_assert_eq!(after, (replicas as usize).max(in_use).min(live + MOST_PER_PASS));
        }
    }
}
