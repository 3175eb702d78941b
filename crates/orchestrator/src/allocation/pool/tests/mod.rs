mod search;

use GameServerState::{Allocated, Ready, Reserved};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{CREATED, changed, server_on};

/// The servers in the order in which they are chosen. A node's name gives its eligibility.
fn order(servers: impl IntoIterator<Item = Arc<GameServer>>, spec: Value) -> String {
    let (mut pool, request) = (Pool::default(), crate::fixtures::request(spec));
    servers.into_iter().for_each(|server| pool.set(&Key::of(&*server), Some(server)));
    let eligibility = |server: &GameServer| match server.node_name() {
        _ if server.labels().contains_key("taken") => Eligibility::Ineligible,
        Some("draining") => Eligibility::NodeLeaving,
        Some("silent") => Eligibility::NodeSuspect,
        Some("dead") => Eligibility::Ineligible,
        _ => Eligibility::Eligible,
    };
    let mut names = String::new();
    while let Some(server) = pool.choose(&request, &Routes::default(), &eligibility).cloned() {
        let taken = json!({"metadata": {"labels": {"taken": ""}}, "status": {"state": Allocated}});
        pool.set(&Key::of(&*server), Some(changed(&server, taken)));
        names += &server.name_any();
    }
    names
}

/// On the busier node `n2`, c has more room than d. On `n1`, a has as much as d, and b the least.
fn two_nodes() -> [Arc<GameServer>; 5] {
    [
        ("n1", "a", Ready, 5),
        ("n1", "b", Ready, 1),
        ("n2", "c", Ready, 9),
        ("n2", "d", Ready, 5),
        ("n2", "e", Allocated, 0),
    ]
    .map(|(node, name, state, room)| {
        changed(&server_on(node, name, state), json!({"status": {"counters": {"seats": {"capacity": room}}}}))
    })
}

#[test]
fn packed_fills_the_busiest_node_first_and_only_then_asks_the_priorities() {
    assert_eq!(order(two_nodes(), json!({})), "cdab");
    assert_eq!(order(two_nodes(), json!({"priorities": [{"type": "Counter", "key": "seats"}]})), "dcba");
}

#[test]
fn distributed_asks_the_priorities_first_and_evens_out_the_nodes_among_equals() {
    let level =
        || [("n1", "a"), ("n1", "b"), ("n2", "c"), ("n2", "d")].map(|(node, name)| server_on(node, name, Ready));
    let by = |order| json!({"scheduling": "Distributed", "priorities": [{"type": "Counter", "key": "seats", "order": order}]});
    assert_eq!(order(level(), json!({"scheduling": "Distributed"})), "acbd");
    assert_eq!(order(level(), by("Ascending")), "acbd");
    assert_eq!(order(two_nodes(), by("Descending")), "cadb");
}

#[test]
fn servers_go_in_the_order_in_which_they_turned_ready_whatever_they_write_later() {
    let at = |name, version| changed(&server_on("n", name, Ready), json!({"metadata": {"resourceVersion": version}}));
    assert_eq!(order([at("c", "7"), at("a", "10"), at("b", "9"), at("c", "11")], json!({})), "cba");
}

#[test]
fn reserved_leaving_foreign_and_dead_servers_are_no_candidates() {
    let servers = [
        server_on("n", "reserved", Reserved),
        changed(&server_on("n", "leaving", Ready), json!({"metadata": {"deletionTimestamp": CREATED}})),
        changed(&server_on("n", "foreign", Ready), json!({"metadata": {"namespace": "other"}})),
        server_on("dead", "dead", Ready),
    ];
    assert_eq!(order(servers, json!({})), "");
}

#[test]
fn a_silent_node_comes_last_even_for_joins() {
    let servers = [("silent", "a", Allocated), ("draining", "b", Ready), ("n", "c", Ready)];
    let servers = servers.map(|(node, name, state)| server_on(node, name, state));
    assert_eq!(order(servers, json!({"selectors": [{"gameServerState": Allocated}, {}]})), "cba");
}

#[test]
fn a_leaving_node_comes_last_for_joins_and_new_matches() {
    let servers = [("draining", "a", Ready), ("draining", "b", Allocated), ("n", "c", Ready), ("n", "d", Allocated)];
    let servers = servers.map(|(node, name, state)| server_on(node, name, state));
    assert_eq!(order(servers.clone(), json!({"selectors": [{"gameServerState": Allocated}, {}]})), "dcba");
    assert_eq!(order(servers, json!({"selectors": [{}, {"gameServerState": Allocated}]})), "cdab");
}

#[test]
fn a_player_gets_back_to_a_match_on_a_leaving_node_before_a_new_one() {
    let room = changed(
        &server_on("draining", "a", Allocated),
        json!({"status": {"lists": {"ids": {"values": ["ann"], "capacity": 9}}}}),
    );
    let reconnect = json!({"gameServerState": Allocated, "lists": {"ids": {"containsValue": "ann"}}});
    let by_tag = json!({"gameServerState": Allocated, "lists": {"ids": {"containsValue": "ann", "minAvailable": 1}}});
    let servers = [room, server_on("n", "b", Ready)];
    assert_eq!(
        [reconnect, by_tag].map(|first| order(servers.clone(), json!({"selectors": [first, {}]}))),
        ["ab", "ba"]
    );
}
