//! The order in which servers are removed.

use std::sync::Arc;

use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, Priority, Scheduling};

use crate::totals::rank;

/// `load` gives the number of Ready and Allocated servers on a node, over all sets.
pub(crate) fn sort(
    servers: &mut [Arc<GameServer>],
    scheduling: Option<Scheduling>,
    priorities: &[Priority],
    load: &dyn Fn(&str) -> usize,
) {
    // A server that nobody can play on yet is always the smaller loss.
    let is_ready = |server: &GameServer| server.state() == GameServerState::Ready;
    if scheduling == Some(Scheduling::Packed) {
        // Empties the emptiest node first. `None` sorts first: such a server has no node yet.
        servers.sort_by_cached_key(|server| {
            let node = server.node_name().map(|node| (load(node), node.to_owned()));
            (is_ready(server), node, rank(server, priorities), server.name_any())
        });
    } else {
        servers.sort_by_cached_key(|server| {
            (is_ready(server), rank(server, priorities), server.creation_timestamp(), server.name_any())
        });
    }
}

#[cfg(test)]
mod tests {
    use GameServerState::{Ready, Scheduled, Starting};
    use Scheduling::{Distributed, Packed};
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    fn order(mut servers: Vec<Arc<GameServer>>, scheduling: Scheduling, priorities: Value) -> String {
        let priorities: Vec<Priority> = serde_json::from_value(priorities).unwrap();
        sort(&mut servers, Some(scheduling), &priorities, &|node| if node == "busy" { 9 } else { 1 });
        servers.iter().map(|server| server.name_any()).collect()
    }

    #[test]
    fn packed_takes_what_is_not_ready_and_then_empties_the_emptiest_node() {
        let servers = [("busy", "a", Ready), ("idle", "b", Ready), ("busy", "c", Scheduled), ("", "d", Starting)];
        let servers = servers.map(|(node, name, state)| server_on(node, name, state));
        assert_eq!(order(servers.into(), Packed, json!([])), "dcba");
    }

    #[test]
    fn distributed_takes_what_is_not_ready_and_then_the_oldest() {
        let made_at = |name, state, second| {
            changed(&server_on("n", name, state), json!({"metadata": {"creationTimestamp": at(second)}}))
        };
        let servers = vec![made_at("a", Ready, 5), made_at("b", Ready, 1), made_at("c", Scheduled, 9)];
        assert_eq!(order(servers, Distributed, json!([])), "cba");
    }

    #[test]
    fn priorities_compare_free_capacity_and_a_server_without_the_key_comes_last() {
        let with = |name, count, capacity, values: &[&str]| {
            let (rooms, players) = (json!({"count": count, "capacity": capacity}), json!({"values": values}));
            let status = json!({"counters": {"rooms": rooms}, "lists": {"players": players}});
            changed(&server_on("n", name, Ready), json!({"status": status}))
        };
        let servers =
            vec![server_on("n", "a", Ready), with("b", 1, 9, &[]), with("c", 0, 2, &[]), with("d", 8, 10, &["x"])];
        for scheduling in [Packed, Distributed] {
            let by = |order| json!([{"type": "Counter", "key": "rooms", "order": order}, {"type": "List", "key": "players"}]);
            assert_eq!(order(servers.clone(), scheduling, by("Ascending")), "dcba");
            assert_eq!(order(servers.clone(), scheduling, by("Descending")), "bdca");
        }
    }
}
